import json

from click.testing import CliRunner

from agent.cli import main
from tests.support.pump import Pump
from tests.support.site import Site


def test_a_model_saved_by_replay_names_a_fault_on_a_device_that_never_had_a_label(agent, listener, tmp_path):
    log, model, config = tmp_path / "last-year.jsonl", tmp_path / "pump.model", ("--config", agent.config)
    log.write_text("\n".join(map(json.dumps, Pump().lesson(60))))
    site = Site(agent, listener).start()
    for arguments in (("replay", log, "--save-model", model), ("checkpoint", "push", "pump1", model)):
        done = CliRunner().invoke(main, list(map(str, (*arguments, *config))))
        assert done.exit_code == 0, done.output

    pump = Pump(seed=1)
    site.send([pump.run(1500) + pump.run(30, vib=2)])
    (raised,) = site.events("bearing", 1)
    assert raised["active"] and raised["ts"] >= pump.now - 30 * pump.interval
