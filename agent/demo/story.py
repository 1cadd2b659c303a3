"""What the demo plays, and what it must see."""

import contextlib
from dataclasses import replace
from itertools import zip_longest

from agent.config import MqttSettings
from agent.dashboards.board import News
from agent.dashboards.screen import Screen
from agent.demo.rig import HOST, Rig
from agent.errors import RunError
from agent.operator.session import Session
from agent.protocol.reports import AlarmReport, DriftReport
from agent.protocol.topics import Topics
from agent.simulator import Scenario, simulate
from agent.simulator.live import paced
from agent.simulator.settings import asset_toml

DEVICE = "demo"
_PLANT = Scenario(duration="90d", quiet="14d", fault_every="14d", wear_time="6d", order_share=1.0)
# The seeds are those of runs with a short plot: two faults that overlap and return, and one that returns.
PUMP1 = replace(_PLANT, seed=91)
PUMP2 = replace(_PLANT, seed=268, meter_shift_at="54d")
MUST_SEE = ("a fault raised", "a fault cleared", "a drift alarm", "a checkpoint")
_FRAMES_PER_SECOND = 300
_CHECKPOINT_EVERY = 20  # seconds

_INTRODUCTION = """\
Two simulated pumps wear, fail and are repaired, from January to March.
pump1 is on a serial line, and its frames carry labels to learn from.
pump2 is on MQTT, with no labels: its first fault is only "abnormal"; after a
late work order, the second is named. On 24 February its flow meter starts
to read high. Nobody answers, so after three weeks that alarm becomes "changed".
An alarm escalates as wear grows, a lasting shift is also noted as input drift,
and a sensor's error value raises a brief alarm of its own.
"""


def play(speed: float) -> None:
    """Run the story, `speed` times as fast as usual. Raises `RunError` if part of it never showed."""
    print(_INTRODUCTION, flush=True)
    with contextlib.ExitStack() as cleanup:
        rig = Rig(cleanup)
        port = rig.start_broker()
        session = cleanup.enter_context(Session(MqttSettings(HOST, port, protocol="3.1.1")))
        screen = cleanup.enter_context(Screen(session, DEVICE))
        rig.start_agent(_config(rig, port, speed))
        seen = _feed(rig, session, screen, speed * _FRAMES_PER_SECOND)
        screen.log_table()
    if missing := [what for what in MUST_SEE if what not in seen]:
        raise RunError(f"the demo ended without {' or '.join(missing)}")
    print(f"\nSeen: {', '.join(MUST_SEE)}.")


def _config(rig: Rig, port: int, speed: float) -> str:
    return f"""\
device = "{DEVICE}"
state_dir = "state"
checkpoint_every = {_CHECKPOINT_EVERY / speed}
trust = "broker"

[mqtt]
host = "{HOST}"
port = {port}
protocol = "3.1.1"

[assets.pump1]
source = {{ serial = "{rig.serial_port}" }}
{asset_toml()}
[assets.pump2]
{asset_toml()}"""


def _feed(rig: Rig, session: Session, screen: Screen, rate: float) -> set[str]:
    seen: set[str] = set()

    def follow(duration: float) -> None:
        seen.update(map(_kind, screen.follow(duration)))

    def counted() -> dict[str, int]:
        follow(0.05)
        device = screen.board.devices.get(DEVICE)
        assets = device.assets.items() if device and device.online else ()
        return {name: asset.state.frames for name, asset in assets if asset.state}

    wired, remote = simulate(PUMP1, 1), simulate(PUMP2, 2)
    rig.wait("the agent to come online", lambda: len(counted()) == 2)
    # Each pump has its own gaps, so one may run out of frames before the other.
    for line, message in zip_longest(paced(wired, rate, labelled=True), paced(remote, rate, labelled=False)):
        if line:
            rig.write_serial(line.lines)
        if message:
            message.publish(session, Topics(DEVICE), remote.name)
        follow(0)
    sent = {pump.name: len(pump.ts) for pump in (wired, remote)}
    rig.wait("the agent to take the last frames", lambda: counted() == sent)
    return seen


def _kind(news: News) -> str:
    if isinstance(news.what, AlarmReport):
        return f"a {news.what.kind} {news.what.change}"
    return "a drift alarm" if isinstance(news.what, DriftReport) else "a checkpoint"
