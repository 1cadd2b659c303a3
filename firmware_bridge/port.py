"""A serial port that is opened when it is needed, and again after it has gone."""

import errno
import os
import select
import termios

import serial

from firmware_bridge.decoder import Decoded, Decoder

_ADVICE = {
    errno.ENOENT: "no such port; `ls /dev/serial/by-id` lists those that are plugged in",
    errno.EACCES: "permission denied; the user needs the port's group, usually dialout",
    errno.EAGAIN: "another process, such as the service, holds the port",
}


class _Serial(serial.Serial):
    def _reset_input_buffer(self) -> None:
        """Keep what arrived before the port was opened: the decoders can tell a cut frame."""


class SerialPort:
    """Frames from the board at `path`. Silence never closes the port, since opening resets many boards."""

    def __init__(
        self, path: str, decoder: Decoder, baud: int = 115200, parity: str = "N", stop_bits: int = 1
    ) -> None:
        self.decoder = decoder
        self._serial = _Serial(baudrate=baud, parity=parity, stopbits=stop_bits, exclusive=True)
        self._serial.port = path

    def open(self) -> None:
        """Do nothing if the port is open. Raises OSError with the cause."""
        if self._serial.is_open:
            return
        try:
            self._serial.open()
        except (OSError, ValueError, termios.error) as error:
            raise OSError(_ADVICE.get(getattr(error, "errno", 0), str(error))) from error
        self.decoder.restart()

    def read(self, timeout: float) -> Decoded:
        """What arrives first within `timeout` seconds. After an OSError, the next call reopens."""
        self.open()
        try:
            return self.decoder.feed(self._read(timeout))
        except OSError:
            self.close()
            raise

    def _read(self, timeout: float) -> bytes:
        # Two system calls a chunk. pyserial's read takes five, and each hands the GIL to a busy thread.
        descriptor = self._serial.fileno()
        if not select.select([descriptor], [], [], timeout)[0]:
            return b""
        if data := os.read(descriptor, 65536):
            return data
        raise OSError("the port was unplugged, or another program is reading it")

    def close(self) -> None:
        self._serial.close()
