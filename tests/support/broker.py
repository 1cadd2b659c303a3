"""A broker as a process, on a free loopback port."""

import getpass
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

from tests.support.waiting import wait_until

ROOT = Path(__file__).parents[2]
MOSQUITTO = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Broker:
    """Mosquitto, or amqtt. `settings` are further lines of mosquitto.conf.

    Mosquitto keeps sessions and retained messages across `stop`, and loses them at `kill`.
    """

    host = "127.0.0.1"

    def __init__(self, folder, settings="", *, amqtt=not MOSQUITTO):
        self.folder, self.settings, self.amqtt = Path(folder), settings, amqtt
        self.folder.mkdir(parents=True, exist_ok=True)
        self.port = free_port()
        self.process = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    def start(self):
        with (self.folder / "broker.log").open("ab") as log:
            self.process = subprocess.Popen(self._command(), cwd=ROOT, stdout=log, stderr=log)
        wait_until(self._listening, "the broker to listen")
        return self

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def restart(self, settings=""):
        self.stop()
        self.settings = settings
        self.start()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    @property
    def log(self):
        return (self.folder / "broker.log").read_text()

    def _command(self):
        if self.amqtt:
            return [sys.executable, "-m", "agent.simulator.broker", str(self.port)]
        defaults = {
            "user": getpass.getuser(),
            "allow_anonymous": "true",
            "persistence": "true",
            "persistence_location": f"{self.folder}/",
            "max_queued_messages": 200_000,
            "set_tcp_nodelay": "true",
        }
        given = {line.split()[0] for line in self.settings.splitlines() if line.strip()}
        lines = [f"{key} {value}" for key, value in defaults.items() if key not in given]
        config = self.folder / "mosquitto.conf"
        config.write_text("\n".join([*lines, f"listener {self.port} {self.host}", self.settings, ""]))
        return [MOSQUITTO, "-c", str(config)]

    def _listening(self):
        assert self.process.poll() is None, self.log
        with socket.socket() as probe:
            return probe.connect_ex((self.host, self.port)) == 0
