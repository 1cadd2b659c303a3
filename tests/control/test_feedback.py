"""`dismiss`, `undo` and the question that `rebaseline` asks, against a running device."""

import os
import pty
import subprocess
import sys

import pytest

from tests.support.broker import ROOT
from tests.support.waiting import PATIENCE

PUMP = """
[assets.pump1]
channels = ["temp", "vib"]
context = []
limits.temp.high = 500
baseline = { duration = 0, frames = 400 }
"""
HOT = 85  # 15 sigmas up


@pytest.fixture
def site(make_site, broker, listener):
    """A pump that has its baseline."""
    site = make_site(broker, listener, PUMP).start()
    assert alarms_after(site, 500) == []
    yield site
    assert "Traceback" not in site.agent.log, site.agent.log


def alarms_after(site, count, **readings):
    site.feed(count, **readings)
    return site.settled()["alarms"]


def crash(site):
    site.agent.kill()
    site.start()


def on_terminal(site, line, typed=""):
    """The exit status and all that was printed."""
    ours, theirs = pty.openpty()
    os.write(ours, typed.encode())
    command = [sys.executable, "-m", "agent", *line.split(), "--config", site.agent.config]
    try:
        done = subprocess.run(
            command, stdin=theirs, cwd=ROOT, capture_output=True, text=True, timeout=PATIENCE
        )
    finally:
        os.close(ours)
        os.close(theirs)
    return done.returncode, done.stderr + done.stdout


def test_a_dismissal_and_its_undoing_each_outlast_a_kill(site):
    assert alarms_after(site, 100, temp=HOT) == ["abnormal"]
    assert site.run("dismiss pump1").startswith("accepted: dismissed abnormal;")
    crash(site)
    assert site.wait("assets/pump1/events", lambda event: event["change"] == "cleared")["alarm"] == "abnormal"
    assert alarms_after(site, 600, temp=HOT) == []

    assert "took back the last dismiss" in site.run("undo pump1")
    crash(site)
    assert alarms_after(site, 100, temp=HOT) == ["abnormal"]
    site.run("undo pump1", status=2)


def test_the_answer_names_a_shelved_alarm_and_an_episode_that_is_over(site):
    assert alarms_after(site, 100, temp=HOT) == ["abnormal"]
    site.run("shelve pump1 abnormal 30d")
    assert "dismissed abnormal;" in site.run("dismiss pump1")
    site.run("dismiss pump1 --undo")
    site.run("shelve pump1 abnormal 0")
    assert alarms_after(site, 100, temp=HOT) == ["abnormal"]
    assert alarms_after(site, 1500) == []
    assert "dismissed the last episode of abnormal" in site.run("dismiss pump1 abnormal")


def test_what_cannot_be_dismissed_is_refused(site):
    site.run("dismiss pump1", status=2)
    site.run("undo pump1", status=2)
    assert "no alarm 'abnromal'" in site.run("dismiss pump1 abnromal", status=2)
    assert "no asset 'pump9'" in site.run("dismiss pump9", status=2)
    assert "limit:temp" in alarms_after(site, 100, temp=600)
    site.run("dismiss pump1 limit:temp", status=2)
    for command in ("dismiss", "undo"):
        assert site.ask("commands", {"command": command, "asset": "pump1"})["cause"] == "unsigned"
    assert {"abnormal", "limit:temp"} <= set(alarms_after(site, 1, temp=600))


@pytest.mark.parametrize(("done", "other"), [("dismiss", "rebaseline"), ("rebaseline", "dismiss")])
def test_undo_as_an_option_takes_back_only_its_own_command(site, done, other):
    alarms_after(site, 100, temp=HOT)
    site.run(f"{done} pump1")
    assert done in site.run(f"{other} pump1 --undo", status=2)
    assert f"took back the last {done}" in site.run(f"{done} pump1 --undo")
    assert alarms_after(site, 100, temp=HOT) == ["abnormal"]


def test_rebaseline_asks_on_a_terminal_while_an_alarm_stands(site):
    alarms_after(site, 100, temp=HOT)
    for typed in ("n\n", "\n"):
        status, output = on_terminal(site, "rebaseline pump1", typed)
        assert (status, "pump1 has alarms: abnormal." in output) == (1, True)
    assert alarms_after(site, 1, temp=HOT) == ["abnormal"]

    site.run("shelve pump1 abnormal 30d")
    site.wait("assets/pump1/state", lambda state: state["shelved"] == ["abnormal"])
    status, output = on_terminal(site, "rebaseline pump1", "y\n")
    assert (status, "abnormal (shelved)" in output, "accepted" in output) == (0, True, True)


def test_rebaseline_does_not_ask_otherwise(site):
    accepted = (0, "accepted: learning a new baseline\n")
    assert on_terminal(site, "rebaseline pump1") == accepted
    site.run("undo pump1")
    assert alarms_after(site, 100, temp=HOT) == ["abnormal"]
    assert on_terminal(site, "rebaseline pump1 --yes") == accepted
    site.run("undo pump1")
    assert alarms_after(site, 100, temp=HOT) == ["abnormal"]
    assert (0, site.run("rebaseline pump1")) == accepted
    assert on_terminal(site, "rebaseline pump9")[0] == 2
