"""The demo's stand-ins for a site: a broker, a serial line and a device, all gone when it ends."""

import contextlib
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import time
import tty
from collections.abc import Callable
from pathlib import Path

from agent.errors import RunError

HOST = "127.0.0.1"
_PATIENCE = 120.0  # a small Pi with a cold disk cache is slow to start anything


class Rig:
    """The agent opens `serial_port`. Every wait ends with a `RunError` if a process has died."""

    def __init__(self, cleanup: contextlib.ExitStack) -> None:
        self._cleanup = cleanup
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._interrupted = False
        # Noted now and raised at the next wait, so that none lands between a process's start and its record.
        for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            cleanup.callback(signal.signal, ending, signal.signal(ending, self._interrupt))
        self.folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="ihomer-demo-")))
        self._board, port = os.openpty()
        cleanup.callback(os.close, self._board)
        cleanup.callback(os.close, port)
        tty.setraw(port)
        os.set_blocking(self._board, False)
        self.serial_port = os.ttyname(port)

    def start_broker(self) -> int:
        """Returns its port, once it listens."""
        with socket.create_server((HOST, 0)) as probe:
            port: int = probe.getsockname()[1]

        def listening() -> bool:
            with socket.socket() as client:
                return client.connect_ex((HOST, port)) == 0

        self._start("broker", "agent.simulator.broker", str(port))
        self.wait("the broker to start", listening)
        return port

    def start_agent(self, config: str) -> None:
        path = self.folder / "ihomer.toml"
        path.write_text(config)
        self._start("agent", "agent", "run", "--config", str(path))

    def write_serial(self, data: bytes) -> None:
        while data:
            self.wait("the agent to read its port", lambda: select.select([], [self._board], [], 0.5)[1])
            data = data[os.write(self._board, data) :]

    def wait(self, what: str, done: Callable[[], object]) -> None:
        deadline = time.monotonic() + _PATIENCE
        while time.monotonic() < deadline:
            self._check()
            if done():
                return
            time.sleep(0.02)
        raise RunError(f"waited {_PATIENCE:.0f} s for {what}")

    def _check(self) -> None:
        if self._interrupted:
            raise KeyboardInterrupt
        for name, process in self._processes.items():
            if process.poll() is not None:
                log = (self.folder / f"{name}.log").read_text(errors="replace")
                raise RunError(f"the {name} ended with status {process.returncode}\n{log[-2000:]}")

    def _interrupt(self, *_: object) -> None:
        self._interrupted = True

    def _start(self, name: str, module: str, *arguments: str) -> None:
        with (self.folder / f"{name}.log").open("wb") as log:
            # In a group of its own, so that Ctrl-C reaches the demo alone, which then ends things in order.
            process = subprocess.Popen(
                [sys.executable, "-m", module, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,
            )
        self._processes[name] = process
        # Its state is thrown away, so there is nothing to save first.
        self._cleanup.callback(process.wait)
        self._cleanup.callback(process.kill)
