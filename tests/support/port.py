"""A pty that stands in for a USB serial port."""

import json
import os
import tty
from pathlib import Path


class Port:
    """The board's end. The agent opens `path`, a link that comes and goes as those in /dev/serial do."""

    def __init__(self, path):
        self.path = Path(path)
        self._ends = ()

    def __enter__(self):
        return self.plug()

    def __exit__(self, *_):
        self.unplug()

    def plug(self):
        self._ends = os.openpty()
        tty.setraw(self._ends[1])
        self.path.symlink_to(os.ttyname(self._ends[1]))
        return self

    def unplug(self):
        self.path.unlink(missing_ok=True)
        for end in self._ends:
            os.close(end)
        self._ends = ()

    def write(self, data):
        """Blocks while the reader is behind."""
        with open(self._ends[0], "wb", closefd=False) as board:
            board.write(data)

    def send(self, frames):
        self.write("".join(json.dumps(frame) + "\n" for frame in frames).encode())
