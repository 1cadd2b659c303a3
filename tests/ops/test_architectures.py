"""The service under each interpreter that `IHOMER_PYTHONS` lists, by default only this one.

scripts/arm.sh lists its emulated ones. The broker, the board and the operator always run natively.
"""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.released.machine import Machine
from tests.released.test_v1 import ORDER, STATES, V1
from tests.sources.modbus_server import FRAME, REGISTERS, tcp_server
from tests.support.broker import free_port
from tests.support.pump import Pump
from tests.support.site import LIMITED, Site, on_port

PYTHONS = os.environ.get("IHOMER_PYTHONS", sys.executable).split(":")
each_python = pytest.mark.parametrize("python", PYTHONS, ids=lambda path: Path(path).parent.name)

YEAR_2040 = 2_208_988_800  # past the last second of a 32-bit time_t
QUICK = "baseline = { duration = '6h', frames = 400 }\n"


@pytest.fixture
def site(agent, listener):
    site = Site(agent, listener)
    yield site
    agent.stop()
    assert "Traceback" not in agent.log, agent.log
    assert not list(agent.state_dir.rglob("*.damaged*"))


def start(site, python):
    site.start(launcher=(python, "-m", "agent"))


def changes(site, alarm, count, asset="pump1"):
    return [event["change"] for event in site.events(alarm, count, asset)]


@each_python
def test_both_inputs_alarms_a_label_a_command_and_a_kill(port, site, python):
    site.agent.configure(LIMITED + QUICK + on_port(port, LIMITED.replace("pump1", "pump2")))
    start(site, python)
    health = site.health(lambda health: health["assets"]["pump2"]["connected"])
    assert 2**24 < health["memory_bytes"] < 2**31

    pump, wired = Pump(1), Pump(2)
    port.send(wired.run(20) + wired.overheat())
    assert changes(site, "limit:temp", 2, "pump2") == ["raised", "cleared"]

    site.send([pump.run(600), fault := pump.run(80, vib=2), pump.run(200)])
    site.counted(pump.sent)
    assert site.label(pump.work_order("wo-1", fault, bearing=True))["status"] == "accepted"
    site.send([pump.run(200), pump.run(40, vib=2)])
    assert "bearing" in site.counted(pump.sent)["alarms"]
    assert site.command("ack", alarm="bearing")["status"] == "accepted"

    site.agent.kill()
    start(site, python)
    assert site.label(pump.work_order("wo-1", fault, bearing=True))["status"] == "unchanged"
    assert site.command("ack", alarm="bearing")["status"] == "unchanged"
    site.send([pump.run(200)])
    site.wait(
        "assets/pump1/events", lambda event: (event["alarm"], event["change"]) == ("bearing", "cleared")
    )


@each_python
def test_times_after_2038_and_readings_past_32_bits(site, python):
    pump = Pump()
    pump.sent = first = int(YEAR_2040 - pump.now) // 60
    site.agent.configure(LIMITED + QUICK)
    start(site, python)
    frames = pump.run(500) + pump.run(4, temp=2**40) + pump.run(12)
    site.send([[frame | {"ts": int(frame["ts"]) * 1000} for frame in frames]])
    assert site.counted(pump.sent - first)["ts"] == frames[-1]["ts"]
    assert changes(site, "limit:temp", 2) == ["raised", "cleared"]

    order = {
        "id": "wo-1",
        "start": "2040-01-01T01:00+01:00",
        "end": "2040-01-01 03:00",
        "labels": {"leak": 0},
    }
    assert site.label(order)["status"] == "accepted"
    refusal = site.label(order | {"id": "wo-2", "start": "2039-01-01", "end": "2039-01-02"})
    assert "2039-01-01" in refusal["message"]
    assert site.command("shelve", alarm="limit:temp", duration="1d")["status"] == "accepted"


@each_python
def test_modbus_registers_keep_their_values(site, python):
    address = f'host = "127.0.0.1"\nport = {(port := free_port())}\nevery = 0.2\n'
    site.agent.configure(
        f"[assets.pump1]\nchannels = {list(FRAME)}\n[assets.pump1.source.modbus]\n{address}"
        f"[assets.pump1.source.modbus.registers]\n{REGISTERS}"
    )
    with tcp_server(port):
        start(site, python)
        trend = site.wait("assets/pump1/trend")
    assert {name: trend["channels"][name]["reading"] for name in FRAME} == FRAME


def test_the_released_folder_is_handed_from_each_interpreter_to_the_next(site):
    shutil.copytree(V1 / "state", site.agent.state_dir)
    config = (V1 / "ihomer.toml").read_text()
    site.agent.config.write_text(re.sub(r"(?m)^port = \d+$", f"port = {site.broker.port}", config))
    pump = Machine(seed=7, sent=STATES["pump1"]["frames"])
    left, order = STATES["pump1"], ORDER

    for turn, python in enumerate([*PYTHONS, sys.executable]):
        if turn:
            site.agent.stop()
        start(site, python)
        found = site.counted(pump.sent)
        assert [found[key] for key in ("ts", "alarms")] == [left[key] for key in ("ts", "alarms")]
        assert site.label(order)["status"] == "unchanged"

        site.send([healthy := pump.run(150)])
        assert site.counted(pump.sent)["alarms"] == []
        order = {"id": f"check-{turn}", "start": healthy[100]["ts"], "end": healthy[-1]["ts"]}
        assert site.label(order := order | {"labels": {"leak": False}})["status"] == "accepted"
        site.send([pump.run(60, vib=2)])
        left = site.counted(pump.sent)
        assert "bearing" in left["alarms"]
    assert [health["problems"] for health in site.heard("health") if health["problems"]] == []
