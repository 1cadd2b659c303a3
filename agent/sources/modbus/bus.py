"""An RS-485 bus, on a port or behind a serial converter, which the assets on it share."""

import os
import socket
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from agent.sources.settings import Modbus, Source
from agent.times import seconds
from firmware_bridge.port import RawPort

_DEAD_SOCKET_TIMEOUTS = 10


class Converter:
    """A TCP connection that carries a serial line's bytes. Like a `RawPort`, it closes on an error."""

    def __init__(self, host: str, port: int, timeout: float) -> None:
        self._address, self._timeout = (host, port), timeout
        self._socket: socket.socket | None = None
        self._unanswered = 0

    def open(self) -> None:
        # A converter that has lost power does not say so.
        if self._unanswered >= _DEAD_SOCKET_TIMEOUTS:
            self.close()
        if not self._socket:
            try:
                self._socket = socket.create_connection(self._address, self._timeout)
            except (OSError, UnicodeError) as error:
                raise OSError("cannot connect") from error

    def read(self, timeout: float) -> bytes:
        with self._connection(timeout) as connection:
            try:
                data = connection.recv(4096)
            except (TimeoutError, BlockingIOError):
                return b""
            if not data:
                raise ConnectionResetError
            self._unanswered = 0
            return data

    def write(self, data: bytes) -> None:
        with self._connection(self._timeout) as connection:
            connection.sendall(data)
        self._unanswered += 1

    def close(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket, self._unanswered = None, 0

    @contextmanager
    def _connection(self, timeout: float) -> Iterator[socket.socket]:
        assert self._socket
        try:
            self._socket.settimeout(timeout)
            yield self._socket
        except OSError as error:
            self.close()
            raise OSError("the converter closed the connection") from error


@dataclass(eq=False)
class Sent:
    """A request, by what its reply will show. `size` is in bytes."""

    unit: int
    function: int
    size: int
    expires: float


class Bus:
    """The line stays open while any asset uses it, since opening a port resets many boards."""

    def __init__(self, line: RawPort | Converter) -> None:
        self.line = line
        self.unanswered: list[Sent] = []  # oldest first
        self.received = b""  # the start of a reply
        self.users: dict[object, bool] = {}  # whether each is failing
        self._queue: deque[object] = deque()
        self._changed = threading.Condition()

    @contextmanager
    def turn(self) -> Iterator[None]:
        """First come, first served: with a plain lock, one thread can keep the bus."""
        ticket = object()
        with self._changed:
            self._queue.append(ticket)
            self._changed.wait_for(lambda: self._queue[0] is ticket)
        try:
            yield
        finally:
            with self._changed:
                self._queue.popleft()
                self._changed.notify_all()

    def leave(self, user: object) -> None:
        with self.turn():
            self.users.pop(user, None)
            if not self.users:
                self.line.close()


# A bus outlives its users, so that a reply to one is not taken by the next after a change of config.
_BUSES: dict[object, Bus] = {}


def find_bus(source: Source, modbus: Modbus) -> Bus:
    """Look again for each request: a link in /dev/serial names another device after replugging."""
    if source.serial:
        path = os.path.realpath(source.serial)
        return _BUSES.get(path) or _BUSES.setdefault(path, Bus(RawPort(path)))
    address = (str(modbus.host), modbus.port)
    return _BUSES.get(address) or _BUSES.setdefault(
        address, Bus(Converter(*address, seconds(modbus.timeout)))
    )
