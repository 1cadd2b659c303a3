import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.broker import ROOT
from tests.support.waiting import PATIENCE, wait_until


@pytest.fixture
def demo(tmp_path):
    """Starts the demo, and afterwards checks that it left no file or process behind."""
    started = []

    def start(*options):
        command = [sys.executable, "-m", "agent", "demo", *options]
        environment = {**os.environ, "TMPDIR": str(tmp_path)}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        process = subprocess.Popen(command, cwd=ROOT, env=environment, **pipes)
        listing = Path(f"/proc/{process.pid}/task/{process.pid}/children")
        started.append(process)
        wait_until(lambda: len(listing.read_text().split()) == 2, "the broker and the agent")
        process.children = list(map(int, listing.read_text().split()))
        return process

    yield start
    for process in started:
        process.terminate()
        process.wait(PATIENCE)
        assert not any(Path(f"/proc/{child}").exists() for child in process.children)
    assert not list(tmp_path.iterdir())


def test_the_demo_shows_faults_drift_and_a_checkpoint_and_ends(demo):
    process = demo("--speed", "5")
    output, errors = process.communicate(timeout=5 * PATIENCE)
    assert process.returncode == 0, errors
    for line in (
        "pump1  bearing raised",
        "pump1  bearing cleared",
        "pump2  cavitation raised",
        "pump2  input drift in flow",
        "pump2  changed raised",
        "checkpoint of",
    ):
        assert line in output
    # One trouble is one alarm. pump1's seven faults overlap into five spells; pump2 has two and its meter.
    assert output.count("pump1  abnormal raised") <= 5
    assert output.count("pump1  bearing raised") == 3
    assert output.count("pump2  abnormal raised") == 3
    assert output.count("pump2  cavitation raised") == 1
    assert "\x1b" not in output


def test_ctrl_c_cleans_up(demo):
    process = demo()
    process.send_signal(signal.SIGINT)
    assert "Traceback" not in process.communicate(timeout=PATIENCE)[1]


def test_the_demo_fails_when_the_agent_dies(demo):
    process = demo()
    os.kill(process.children[1], signal.SIGKILL)
    assert "the agent ended" in process.communicate(timeout=PATIENCE)[1]
    assert process.returncode == 1
