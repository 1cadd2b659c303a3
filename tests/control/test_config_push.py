"""Remote config, against the agent as a process."""

import tomllib

from agent.protocol.signing import sign

SLOWER = "assets.pump1.alarms.on_delay = 9"


def alarms(site):
    return tomllib.loads(site.run("config show"))["assets"]["pump1"]["alarms"]


def test_a_push_takes_effect_survives_a_restart_and_yields_to_a_later_edit(site, ihomer):
    assert "assets.pump1.alarms.on_delay" in site.push(f"{SLOWER}\nassets.pump1.alarms.off_delay = 50")
    site.feed(8, temp=600)
    assert site.settled()["alarms"] == []
    site.feed(1, temp=600)
    assert site.settled()["alarms"] == ["limit:temp"]
    assert site.push(SLOWER).startswith("unchanged: ")
    assert site.push(site.run("config show")).startswith("unchanged: ")

    site.agent.kill()
    assert alarms(site.start())["on_delay"] == 9
    site.agent.configure(site.pump + "alarms.on_delay = 4")
    site.agent.reload()
    site.wait("config/state", lambda state: state["settings"]["assets"]["pump1"]["alarms"]["on_delay"] == 4)
    assert alarms(site)["off_delay"] == 50

    assert ihomer(f"config push {site.agent.config}").exit_code == 0  # the file says how to reach its device
    assert alarms(site)["off_delay"] == 10


def test_bad_stale_replayed_and_forged_configs_change_nothing(site, tmp_path):
    site.push("version = 4\nassets.pump1.alarms.on_delay = 2")
    (captured,) = [heard.payload for heard in site.listener.heard if heard.topic.endswith("config/set")]
    site.push(f"version = 5\n{SLOWER}")

    assert "the nearest is 'on_delay'" in site.push("assets.pump1.alarms.on_dely = 1", status=2)
    assert "'flow'" in site.push("assets.pump1.limits.flow.high = 1", status=2)
    assert "older than version 5" in site.push("version = 3\nassets.pump1.alarms.on_delay = 1", status=2)
    assert "trust: local only" in site.push('trust = "broker"', status=2)
    assert "local only" in site.push(f'assets.pump1.source.serial = "{tmp_path}/tty"', status=2)
    # The listener may hear the last refusal later than the command did.
    replayed = site.ask("config/set", captured, lambda result: result.get("cause") != "invalid")
    assert replayed["cause"] == "repeat"
    assert "not signed" in site.ask("config/set", {"assets": {"pump1": None}})["message"]
    state = site.listener.values(site.agent.topic("config/state"))[-1]
    forged = sign(
        b"a guess at the key", site.agent.topic("config/set"), state["epoch"], state["counter"] + 1, b"{}"
    )
    assert site.ask("config/set", forged)["cause"] == "signature"

    assert alarms(site)["on_delay"] == 9
    assert site.run("config show").startswith("# Version 5.")


def test_a_config_that_cannot_be_applied_is_rolled_back(site):
    site.teach_bearing()
    assert "rolled-back" in site.push(f"{SLOWER}\nassets.pump1.learner.memory_budget = 100", status=1)
    assert "rolled-back" in site.push('assets.pump1.learner.name = "mlfsgd"', status=1)
    assert alarms(site)["on_delay"] == 3
    assert site.names_bearing(vib=3.0)


def test_a_new_label_channel_and_asset_keep_what_was_learnt(site):
    site.teach_bearing()
    site.push(
        """
        assets.pump1 = { channels = ["flow", "temp", "vib"], labels = ["rust", "bearing", "leak"] }
        assets.fan.channels = ["rpm"]
        """
    )
    assert not site.names_bearing(flow=5.0)
    assert site.names_bearing(vib=3.0, flow=5.0)
    assert "rust" in site.settled()["probabilities"]
    site.listener.publish(site.agent.topic("assets/fan/frames"), {"rpm": 1450})
    site.wait("assets/fan/state", lambda state: state["frames"] == 1)


def test_a_device_without_a_key_runs_and_refuses(make_site, broker, listener, tmp_path):
    site = make_site(broker, listener)
    (site.agent.folder / "command.key").rename(tmp_path / "elsewhere.key")
    site.start().feed(1)
    site.settled()
    assert "not signed" in site.run("rebaseline pump1", status=2)
    assert "no command key" in site.run(
        f"rebaseline pump1 --command-key-file {tmp_path}/elsewhere.key", status=2
    )
