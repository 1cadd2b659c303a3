"""A serial port that is opened when it is needed, and again after it has gone.

All that needs POSIX, or more of pyserial than its documented interface, is here.
"""

import errno
import os
import select
import termios
from collections.abc import Iterator
from contextlib import contextmanager

import serial

from firmware_bridge.decoder import Decoded, Decoder

_WRITE_SECONDS = 1.0
_ADVICE = {
    errno.ENOENT: "no such port; `ls /dev/serial/by-id` lists those that are plugged in",
    errno.EACCES: "permission denied; the user needs the port's group, usually dialout",
    errno.EAGAIN: "another process, such as the service, holds the port",
}


class _Serial(serial.Serial):
    def _reset_input_buffer(self) -> None:
        """Keep what arrived before the port was opened: the decoders can tell a cut frame."""


class RawPort:
    """Its errors are OSErrors that give the cause without the path, and leave the port closed."""

    def __init__(self, path: str, baud: int = 115200, parity: str = "N", stop_bits: int = 1) -> None:
        self._serial = _Serial(exclusive=True, write_timeout=_WRITE_SECONDS)
        self._serial.port = path
        self.configure(baud, parity, stop_bits)

    def configure(self, baud: int, parity: str, stop_bits: int) -> None:
        """An open port stays open."""
        with self._closing_on_error():
            self._serial.apply_settings({"baudrate": baud, "parity": parity, "stopbits": stop_bits})

    def open(self) -> bool:
        """Open the port if it is closed, and say whether it was."""
        if self._serial.is_open:
            return False
        with self._closing_on_error():
            self._serial.open()
        return True

    def read(self, timeout: float) -> bytes:
        """What arrives first within `timeout` seconds."""
        # Two system calls a chunk. pyserial's read takes five, and each hands the GIL to a busy thread.
        descriptor = self._serial.fileno()
        try:
            if not select.select([descriptor], [], [], timeout)[0]:
                return b""
            if data := os.read(descriptor, 65536):
                return data
            raise OSError("the port was unplugged, or another program is reading it")
        except OSError:
            self.close()
            raise

    def write(self, data: bytes) -> None:
        with self._closing_on_error():
            self._serial.write(data)

    def close(self) -> None:
        self._serial.close()

    @contextmanager
    def _closing_on_error(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, termios.error) as error:
            self.close()
            number = getattr(error, "errno", None)
            cause = os.strerror(number) if number else "the port is gone, or refuses its settings or data"
            raise OSError(_ADVICE.get(number or 0, cause)) from error


class SerialPort:
    """Frames from the board at `path`. Silence never closes the port, since opening resets many boards."""

    def __init__(
        self, path: str, decoder: Decoder, baud: int = 115200, parity: str = "N", stop_bits: int = 1
    ) -> None:
        self.decoder = decoder
        self._port = RawPort(path, baud, parity, stop_bits)

    def open(self) -> None:
        """Do nothing if the port is open. Raises OSError with the cause."""
        if self._port.open():
            self.decoder.restart()

    def read(self, timeout: float) -> Decoded:
        """What arrives first within `timeout` seconds. After an OSError, the next call reopens."""
        self.open()
        return self.decoder.feed(self._port.read(timeout))

    def close(self) -> None:
        self._port.close()
