"""Polling one Modbus unit, so that what it refuses or ignores costs nothing else."""

import time
from typing import Protocol

from agent.sources.modbus.registers import Block, Reply, Request, Value, blocks
from agent.sources.modbus.rtu import RtuUnit
from agent.sources.modbus.tcp import TcpUnit
from agent.sources.settings import Modbus, Source
from agent.times import seconds
from firmware_bridge.decoder import Decoded, Frame

_RETRY_SECONDS = 1.0  # A converter may hang up when idle, which must not cost a slow poll its turn.
_IGNORED_TIMEOUTS = 10  # the wait between tries of a block that is ignored while others are answered
_EXCEPTIONS = {
    0: "a short answer",
    1: "no such table",
    2: "no such address",
    4: "device failure",
    6: "busy",
    10: "the gateway has no path to the unit",
    11: "the unit does not answer its gateway",
}
_ABOUT_AN_ADDRESS = (2, 3, 4)


class Unit(Protocol):
    def ask(self, request: Request) -> Reply | None:
        """None if no valid reply came in time. Raises OSError where the unit cannot be reached."""

    def pause(self, failures: int) -> float:
        """Note how many polls in a row got no answer, and say how long to leave the line to others."""

    def close(self) -> None: ...


class ModbusDevice:
    def __init__(self, source: Source, modbus: Modbus) -> None:
        self._every, self._timeout = seconds(modbus.every), seconds(modbus.timeout)
        self._blocks = blocks(Value(channel, register) for channel, register in modbus.registers.items())
        self._ignored: dict[Block, int] = {}  # how often in a row, with the one to try next first
        self._due = self._ignored_due = 0.0
        self._failure: str | None = None
        self._failures = 0
        self._unit: Unit = (
            RtuUnit(source, modbus) if source.serial or modbus.rtu_over_tcp else TcpUnit(modbus)
        )
        self.name = f"{source.serial or f'{modbus.host}:{modbus.port}'} unit {modbus.unit}"

    def read(self, timeout: float) -> Decoded:
        time.sleep(min(timeout, max(0, self._due - time.monotonic())))
        now = time.monotonic()
        if now >= self._due:
            self._due = self._due + self._every if now - self._due < self._every else now + self._every
            try:
                decoded = self._poll()
            except OSError as error:
                self._failure, self._failures = str(error), self._failures + 1
                now, pause = time.monotonic(), self._unit.pause(self._failures)
                self._due = max(min(self._due, now + _RETRY_SECONDS), now + pause)
            else:
                self._failure, self._failures = None, 0
                self._unit.pause(0)
                return decoded
        if self._failure:
            raise OSError(self._failure)
        return Decoded([], [])

    def close(self) -> None:
        self._unit.close()

    def _poll(self) -> Decoded:
        """Read the blocks that answered last time, then the others, until two in a row do not answer."""
        frame: Frame = {}
        refusals: list[str] = []
        to_read = [block for block in self._blocks if block not in self._ignored]
        retry_all = not to_read or time.monotonic() >= self._ignored_due
        to_read += [block for block, tries in self._ignored.items() if retry_all or tries < 3]
        answered, timeouts = False, 0
        while to_read and timeouts < 2:
            block = to_read.pop(0)
            try:
                reply = self._unit.ask(block.request)
            except OSError:
                if not answered:
                    raise
                break
            if reply is None:
                timeouts += 2 if block in self._ignored else 1
                self._ignored[block] = self._ignored.pop(block, 0) + 1
                self._ignored_due = time.monotonic() + _IGNORED_TIMEOUTS * self._timeout
                refusals.append(f"{block}: no answer")
                continue
            answered, timeouts = True, 0
            self._ignored.pop(block, None)
            if reply.exception is None:
                frame |= block.frame(reply.words)
            elif reply.exception in _ABOUT_AN_ADDRESS and len(block.values) > 1:
                to_read[:0] = self._split(block)
            else:
                refusals.append(
                    f"{block}: {_EXCEPTIONS.get(reply.exception, f'exception {reply.exception}')}"
                )
        if not answered:
            raise OSError("no valid answer")
        return Decoded([frame] if frame else [], refusals)

    def _split(self, block: Block) -> list[Block]:
        """One bad address has the device refuse its neighbours too, so they are asked for apart."""
        at = self._blocks.index(block)
        self._blocks[at : at + 1] = halves = block.halves()
        return halves
