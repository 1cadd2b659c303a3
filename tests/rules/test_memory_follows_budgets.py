"""Memory follows the configured budgets, never a message's shape or a change of config."""

import random
import signal
import tracemalloc
from contextlib import closing, contextmanager

import pytest

from tests.support.registry import Assets
from tests.support.site import Site

BUDGET = 2**21
PUMPS = [f"pump{number}" for number in range(8)]
WIDE = {"channels": [f"c{number}" for number in range(512)], "context": []}


@contextmanager
def growth_under(limit):
    tracemalloc.reset_peak()
    before, _ = tracemalloc.get_traced_memory()
    yield
    assert tracemalloc.get_traced_memory()[1] - before < limit


class Device(Assets):
    def __init__(self):
        super().__init__()
        self.changes = 0
        self.configure(["temp"], BUDGET)
        self.run(self.start())

    def configure(self, channels, budget):
        self.changes += 1
        pump = {"channels": channels, "labels": ["leak"], "learner": {"memory_budget": budget}}
        self.write({"wide": WIDE} | dict.fromkeys(PUMPS, pump | {"horizon": self.changes}))

    def message(self, count, readings):
        frames = [{f"c{each}": number % 7 for each in range(readings)} for number in range(count)]
        monitor = self.registry.assets["wide"].monitor
        before = monitor.frames
        with growth_under(40e6):  # As one array, 10,000 frames would take that much.
            self.run(self.feed("wide", frames))
        assert monitor.frames == before + count

    def change_every_pump(self, channels, budget):
        self.configure(channels, budget)
        with growth_under(3 * self.registry.assets["pump0"].monitor.model.nbytes + 2**20):
            self.run(self.reload())


def test_a_random_walk_over_messages_and_changes_of_config():
    chance = random.Random(0)
    tracemalloc.start()
    try:
        with closing(Device()) as device:
            steps = [(device.message, count, chance.choice([1, 3, 40])) for count in (1, 300, 10_000)]
            steps += [
                (device.change_every_pump, channels, BUDGET - chance.randrange(2**16))
                for channels in (["temp"], ["temp", "vib"], ["vib"])
            ]
            for step, *arguments in chance.sample(steps, len(steps)):
                step(*arguments)
    finally:
        tracemalloc.stop()


@pytest.mark.mosquitto
def test_a_long_message_for_many_assets_is_not_decoded_for_all_at_once(agent, listener):
    names = [f"pump{number}" for number in range(24)]
    agent.configure("".join(f'[assets.{name}]\nchannels = ["t"]\nsource.topic = "all"\n' for name in names))
    site = Site(agent, listener).start()
    before = agent.memory("VmHWM")
    listener.publish("all", [{"t": 1, "spectrum": [0.5] * 1000}] * 150)  # 5 MB for each, once decoded
    for name in names:
        site.counted(150, name)
    assert agent.memory("VmHWM") - before < 50e6


@pytest.mark.mosquitto
def test_long_messages_to_many_assets_wait_with_the_broker(agent, listener):
    names = [f"pump{number}" for number in range(24)]
    agent.configure("".join(f'[assets.{name}]\nchannels = ["t"]\n' for name in names))
    site = Site(agent, listener).start()
    before = agent.memory("VmHWM")
    agent.process.send_signal(signal.SIGSTOP)
    for name in names:
        site.send([[{"t": 1}] * 30_000], name)
    agent.process.send_signal(signal.SIGCONT)
    for name in names:
        site.counted(30_000, name)
    assert agent.memory("VmHWM") - before < 55e6
