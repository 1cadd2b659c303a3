"""What `config check` passes, `run` starts, and an asset that cannot start does not stop the others."""

import sys

import pytest
from click.testing import CliRunner
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule

from agent.cli import main
from agent.config import load_config
from agent.errors import InputError
from ihomer_lite import IHomerPlus
from tests.support.pump import Pump
from tests.support.registry import Assets
from tests.support.site import LIMITED, Site
from tests.support.waiting import wait_until

PUMP = {"channels": ["temp", "vib"], "labels": ["leak"], "learner": {"memory_budget": 2**18}}
SOUND = [PUMP, PUMP | {"initial_model": "fits.model"}, PUMP | {"horizon": "1h"}, {"channels": ["rpm"]}]
BROKEN = [
    PUMP | {"learner": {"memory_budget": 100}},
    *(PUMP | {"initial_model": name} for name in ("other.model", "ihomer.toml", "state")),
    {"channels": ["rpm"], "initial_model": "fits.model"},
]
CONFIGS = st.dictionaries(st.sampled_from("abc"), st.sampled_from(SOUND * 2 + BROKEN), max_size=3)


def check(file, *options):
    return CliRunner().invoke(main, ["config", "check", str(file), *options], catch_exceptions=False)


class Device(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.assets, self.in_force = Assets(), None
        for name, channels in (("fits", PUMP["channels"]), ("other", ["flow"])):
            model = IHomerPlus(channels, PUMP["labels"], memory_budget=2**18)
            (self.assets.folder / f"{name}.model").write_bytes(model.to_bytes())

    def write(self, assets):
        self.assets.write(assets)
        result, broken = check(self.assets.file), {name for name in assets if assets[name] in BROKEN}
        assert {name for name in assets if f"asset {name}: " in result.stderr} == broken
        assert result.exit_code == (2 if broken else 0)
        return broken

    def expect(self, assets):
        registry, broken = self.assets.registry, {name for name in assets if assets[name] in BROKEN}
        assert (registry.assets.keys(), registry.unstarted.keys()) == (assets.keys() - broken, broken)
        assert {problem.split(":")[0] for problem in self.assets.diagnostics.problems.values()} == broken
        self.in_force = assets

    @rule(assets=CONFIGS)
    def start(self, assets):
        self.write(assets)
        self.assets.run(self.assets.start())
        self.expect(assets)

    @precondition(lambda self: self.in_force is not None)
    @rule(changes=CONFIGS, removed=st.sampled_from("abcd"))
    def reload(self, changes, removed):
        assets = {name: each for name, each in (self.in_force | changes).items() if name != removed}
        changed = {name for name in assets if assets[name] != self.in_force.get(name)}
        before = {name: asset.monitor for name, asset in self.assets.registry.assets.items()}
        if self.write(assets) & changed:
            with pytest.raises(InputError):
                self.assets.run(self.assets.reload())
            assets, changed = self.in_force, set()
        else:
            self.assets.run(self.assets.reload())
        self.expect(assets)
        for name, asset in self.assets.registry.assets.items():
            assert (asset.monitor is before.get(name)) == (name not in changed)

    def teardown(self):
        self.assets.close()


TestDevice = Device.TestCase
TestDevice.settings = settings(
    max_examples=8, stateful_step_count=10, derandomize=True, deadline=None, phases=[Phase.generate]
)


@pytest.mark.parametrize(
    ("text", "cause", "status_elsewhere"),
    [
        ('mqtt = { username = "u", password_file = "gone" }', "password_file", 0),
        ('mqtt.ca_file = "ihomer.toml"', "ca_file", 2),
        ('state_dir = "ihomer.toml/state"', "is not a folder", 0),
        ('assets.a = { channels = ["x"], labels = ["y"], initial_model = "gone" }', "initial_model", 0),
    ],
)
def test_check_refuses_files_that_a_start_could_not_use(tmp_path, text, cause, status_elsewhere):
    (file := tmp_path / "ihomer.toml").write_text(f'device = "pi"\n{text}')
    result = check(file)
    assert result.exit_code == 2 and cause in result.stderr
    assert check(file, "--elsewhere").exit_code == status_elsewhere


def test_check_names_the_missing_modbus_extra(tmp_path, monkeypatch):
    for name in ["pymodbus", *(name for name in sys.modules if name.startswith("pymodbus"))]:
        monkeypatch.setitem(sys.modules, name, None)
    for name in [name for name in sys.modules if name.startswith("agent.sources.modbus.")]:
        monkeypatch.delitem(sys.modules, name)
    (file := tmp_path / "ihomer.toml").write_text(
        'device = "pi"\n[assets.a]\nchannels = ["x"]\n'
        'source.modbus = { host = "127.0.0.1", registers.x = { address = 1 } }'
    )
    result = check(file)
    assert result.exit_code == 2 and "ihomer-edge[modbus]" in result.stderr
    assert check(file, "--elsewhere").exit_code == 0


def test_check_lists_derived_channels_context_and_limits(tmp_path):
    (file := tmp_path / "ihomer.toml").write_text(
        'device = "pi"\n[assets.a]\nchannels = ["temp", "air"]\ncontext = ["air"]\n'
        'derived.rise = "temp - air"\nlimits.rise = { warn_high = 30, high = 42.5 }'
    )
    for line in ("derived rise = temp - air", "context air", "limits of rise: warn_high 30, high 42.5"):
        assert line in check(file).stdout


def test_the_default_budget_grows_to_hold_the_most_labels(tmp_path):
    channels, labels = (
        [f"{kind}{number}" for number in range(count)] for kind, count in (("c", 30), ("l", 256))
    )
    text = f'device = "pi"\n[assets.a]\nchannels = {channels}\nlabels = {labels}\n'
    (file := tmp_path / "ihomer.toml").write_text(text)
    assert check(file).exit_code == 0 and load_config(file).assets["a"].learner.memory_budget > 2**22
    file.write_text(f"{text}learner.memory_budget = {2**22}")
    assert "would do" in check(file).stderr


def test_an_asset_that_cannot_start_says_why_keeps_its_alarms_and_is_tried_again(agent, listener):
    other = LIMITED.replace("pump1", "pump2")
    agent.configure(LIMITED + other)
    site, pump = Site(agent, listener).start(), Pump()
    site.teach(pump.lesson(5) + pump.run(5, temp=60))
    agent.stop()
    model = agent.folder / "seed.model"
    agent.configure(f'{LIMITED}learner.name = "mlfsgd"\n{other}initial_model = "{model}"')
    site.start().problem("pump1: cannot start")
    state = site.wait("assets/pump1/state", lambda state: state["condition"] == "not-judged")
    assert "limit:temp" in state["alarms"] and "assets/pump1/checkpoint" in site.retained()
    assert "learner.name is mlfsgd" in site.command("ack")["message"]

    model.write_bytes(IHomerPlus(["temp", "vib"], ["bearing", "leak"]).to_bytes())
    site.health(lambda health: list(health["assets"]) == ["pump2"])
    site.send(pump.overheat(), "pump2")
    site.events("limit:temp", 2, "pump2")
    assert site.push(assets={"pump1": {"learner": {"name": "ihomer"}}})["status"] == "accepted"
    site.send(pump.run(12))
    assert [event["change"] for event in site.events("limit:temp", 2)] == ["raised", "cleared"]
    wait_until(lambda: not site.heard("health")[-1]["problems"])
