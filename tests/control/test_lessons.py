"""Sisters on one device, and lessons copied to another, with the agents as processes."""

import re

from tests.support.pump import Pump
from tests.support.waiting import wait_until

TEMPLATE = """
[templates.pump]
channels = ["temp", "vib"]
labels = ["bearing", "leak"]
context = []
baseline = { duration = 0, frames = 200 }
learner.memory_budget = 524288
[assets]
pump1.template = "pump"
pump2.template = "pump"
"""
FAN = 'fan1 = { template = "pump", channels = ["temp", "amps"] }\n'


class Plant:
    """A device's pumps, each with a level of `vib` of its own."""

    def __init__(self, site, *assets):
        self.site, self.pumps = site, {}
        for asset in assets:
            self.add(asset)

    def add(self, asset):
        self.pumps[asset] = Pump(seed=len(self.pumps) + 10 * len(self.site.agent.device))
        self.run(asset, 500)

    def run(self, asset, count, vib=0):
        pump = self.pumps[asset]
        frames = pump.run(count, vib=vib + list(self.pumps).index(asset))
        self.site.listener.publish(self.site.agent.topic(f"assets/{asset}/frames"), frames)
        return frames

    def order(self, asset, name):
        frames = self.run(asset, 60, vib=2)
        self.run(asset, 200)
        self.settled(asset)
        return self.site.run(
            f"label send {asset} bearing --id {name} --start {frames[0]['ts']} --end {frames[-1]['ts']}"
        )

    def settled(self, asset):
        return self.site.wait(
            f"assets/{asset}/state", lambda state: state["frames"] == self.pumps[asset].sent
        )

    def names_bearing(self, asset):
        self.run(asset, 200)
        self.run(asset, 40, vib=2)
        return "bearing" in self.settled(asset)["alarms"]

    def holds(self, asset, *lines):
        wait_until(lambda: self.site.run(f"lesson list {asset}").splitlines() == list(lines), str(lines))


def test_sisters_follow_an_order_through_a_kill_a_new_sister_and_the_switch(make_site, broker, listener):
    site = make_site(broker, listener, TEMPLATE + FAN).start()
    plant, borrowed = Plant(site, "pump1"), "wo-17: bearing (from pump1)"
    assert plant.order("pump1", "wo-17").endswith(
        "it also teaches pump2; it does not teach fan1: the fault showed on vib, which it does not watch\n"
    )
    site.agent.kill()
    site.agent.configure(TEMPLATE + FAN + 'pump3.template = "pump"\n')
    site.start()
    plant.add("pump2")
    plant.add("pump3")
    plant.holds("pump2", borrowed)
    plant.holds("pump3", borrowed)
    assert plant.names_bearing("pump3")

    site.push("assets.pump3.learn_with_sisters = false")
    plant.holds("pump3", "pump3 has no lessons")
    assert not plant.names_bearing("pump3")
    site.agent.stop()
    counters = {
        name: each["counters"]
        for name, each in listener.values(site.agent.topic("health"))[-1]["assets"].items()
    }
    assert (counters["pump2"]["lessons_borrowed"], counters["fan1"]["lessons_passed_over"]) == (1, 1)

    # The giver has lost its model, and gets no frame.
    for file in (site.agent.state_dir / "assets/pump1").glob("learning*"):
        file.unlink()
    site.start().push("assets.pump3.learn_with_sisters = true")
    plant.holds("pump3", borrowed)
    assert plant.names_bearing("pump2")

    site.run("label retract pump1 --id wo-17")
    plant.holds("pump2", "pump2 has no lessons")
    assert "Traceback" not in site.agent.log


def test_a_lesson_is_copied_past_failures_and_withdrawn(make_site, broker, listener, ihomer):
    source = make_site(broker, listener, TEMPLATE).start()
    target = make_site(broker, listener, TEMPLATE + FAN, name="site2", device="site2")
    for folder, name in ((target.agent.folder, "command.key"), (source.agent.folder, "site2.key")):
        (folder / name).write_text("another-key-for-the-other-device")
    home, away = Plant(source, "pump1"), Plant(target.start(), "pump1", "pump2")

    def lesson(line, status=0):
        result = ihomer(f"lesson {line}", IHOMER_CONFIG=str(source.agent.config))
        assert result.exit_code == status, result.output
        return result.output

    assert "has no lessons" in lesson("copy pump1 --to site2/pump1", 2)
    home.order("pump1", "wo-17")
    assert "no such label" in lesson("copy pump1 --id wo-18 --to site2/pump1", 2)
    said = lesson(
        "copy pump1 --id wo-17 --to site2/fan1 --to site2/pump9 --to 'site2/pump?' --to 'site2/x*'", 1
    )
    assert re.findall(r"^site2/(\S+): (\w+)", said, re.MULTILINE) == [
        ("fan1", "refused"),
        ("pump9", "refused"),
        ("pump1", "accepted"),
        ("pump2", "accepted"),
        ("x*", "it"),
    ]
    assert "showed on vib" in said
    assert "3 of 5 targets failed" in said
    assert lesson("copy pump1 --to 's*/pump*'").count(": unchanged: ") == 2
    assert away.names_bearing("pump2")
    assert [each.topic for each in listener.heard if b'"part":' in each.payload] == 2 * [
        source.agent.topic("commands/result")
    ]

    target.agent.stop()
    said = lesson("withdraw pump1 --from site2/pump2 --from pump2", 1)
    assert "site2/pump2: site2 is offline; the broker has queued" in said
    assert "pi-01/pump2: unchanged" in said
    target.start()
    away.holds("pump2", "pump2 has no lessons")
    away.holds("pump1", "wo-17: bearing (from pi-01/pump1)")
    assert not away.names_bearing("pump2")

    source.agent.configure(TEMPLATE, top="publish_checkpoints = false")
    source.agent.stop()
    source.start()
    assert "no lesson leaves it" in lesson("copy pump1 --to site2/pump2", 2)
    assert "Traceback" not in source.agent.log + target.agent.log
