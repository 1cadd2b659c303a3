"""The agent as a process, with the test in systemd's place."""

import os
import signal
import socket
import subprocess
import sys
import uuid
from pathlib import Path

from tests.support.broker import ROOT
from tests.support.waiting import PATIENCE, wait_until

PUMP = """
[assets.pump1]
channels = ["temp", "vib"]
labels = ["bearing", "leak"]
"""


class Agent:
    """`ihomer run` for one device. `assets`, `top` and `mqtt` are TOML, each put where it belongs."""

    def __init__(self, folder, broker, assets=PUMP, *, top="", mqtt="", device="pi-01"):
        self.folder, self.broker, self.device = Path(folder), broker, device
        self.folder.mkdir(parents=True, exist_ok=True)
        self.config, self.state_dir = self.folder / "ihomer.toml", self.folder / "state"
        self.process = None
        self._notify_name = f"ihomer-test-{uuid.uuid4().hex}"
        self._notify = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._notify.bind(f"\0{self._notify_name}")
        self._notify.setblocking(False)
        self._notified = []
        self.configure(assets, top=top, mqtt=mqtt)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process:
            self.kill()
        self._notify.close()

    def configure(self, assets=PUMP, *, top="", mqtt=""):
        self.config.write_text(
            f'device = "{self.device}"\nstate_dir = "{self.state_dir}"\n{top}\n'
            f'[mqtt]\nhost = "{self.broker.host}"\nport = {self.broker.port}\n{mqtt}\n{assets}'
        )

    def topic(self, rest):
        return f"ihomer/{self.device}/{rest}"

    def start(self, *options, wait=True, env=None, launcher=(sys.executable, "-m", "agent")):
        """Start, and `wait` until ready. It is subscribed a little later, once `status` says `online`."""
        self.notifications.clear()
        with (self.folder / "agent.log").open("ab") as log:
            self.process = subprocess.Popen(
                [*launcher, "run", "--config", str(self.config), *map(str, options)],
                cwd=ROOT,
                env={**os.environ, "NOTIFY_SOCKET": f"@{self._notify_name}", **(env or {})},
                stdout=log,
                stderr=log,
            )
        if wait:
            wait_until(self._ready, "the agent to be ready")
        return self

    def online(self, listener, *options, **more):
        """Start, and wait until `listener` hears that this run is subscribed."""
        before = len(listener.heard)
        self.start(*options, **more)
        listener.wait(self.topic("status"), lambda status: status == b"online", after=before)
        return self

    def stop(self):
        self.process.terminate()
        assert self.process.wait(PATIENCE) == 0, self.log

    def kill(self):
        self.process.kill()
        self.process.wait()

    def reload(self):
        self.process.send_signal(signal.SIGHUP)

    def memory(self, field="VmRSS"):
        """Bytes: resident now, or with `VmHWM` at the peak."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition(f"{field}:")[2].split()[0]) * 1024

    @property
    def log(self):
        return (self.folder / "agent.log").read_text()

    @property
    def notifications(self):
        """The lines that systemd would have had from this run."""
        try:
            while True:
                self._notified += self._notify.recv(4096).decode().splitlines()
        except BlockingIOError:
            return self._notified

    def _ready(self):
        assert self.process.poll() is None, self.log
        return "READY=1" in self.notifications
