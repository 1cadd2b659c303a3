"""Polling a Modbus device, over TCP or RTU."""

import logging
import math
import os
import termios
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from pymodbus.client import ModbusSerialClient, ModbusTcpClient
from pymodbus.exceptions import ModbusException

from agent.sources.settings import Modbus, Register, Source
from agent.times import seconds
from firmware_bridge.decoder import Decoded, Frame

# pymodbus logs every failed poll, and its TCP client's loop a traceback too. The reader logs each change.
logging.getLogger("pymodbus").setLevel(logging.CRITICAL)
logging.getLogger("asyncio").addFilter(
    lambda record: not (record.exc_info and isinstance(record.exc_info[1], ModbusException))
)

_MAX_BLOCK = 120  # registers in one request; the protocol allows 125
_RETRY_SECONDS = 1.0  # Devices hang up on an idle client, which must not cost a slow poll its turn.
_BITS = ("coil", "discrete")
_EXCEPTIONS = {0: "a short answer", 1: "no such table", 2: "no such address", 4: "device failure", 6: "busy"}

# The assets on one RS-485 bus take turns, and each holds the port for its turn only.
_BUSES: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)


@dataclass
class _Block:
    """Neighbouring registers, read in one request. Gaps are never read: many devices refuse them."""

    table: str
    start: int
    end: int
    registers: dict[str, Register]


class ModbusDevice:
    def __init__(self, source: Source, modbus: Modbus) -> None:
        self._unit, self._every = modbus.unit, seconds(modbus.every)
        self._blocks = _blocks(modbus.registers)
        self._due = 0.0
        self._failure: str | None = None
        self._rtu = source.serial is not None
        self._client: ModbusSerialClient | ModbusTcpClient
        timeout = seconds(modbus.timeout)
        if source.serial:
            self._client = ModbusSerialClient(
                source.serial,
                baudrate=source.baud,
                parity=source.parity,
                stopbits=source.stop_bits,
                timeout=timeout,
                retries=0,
            )
            self._turn = _BUSES[os.path.realpath(source.serial)]
        else:
            self._client = ModbusTcpClient(str(modbus.host), port=modbus.port, timeout=timeout, retries=0)
            self._turn = threading.Lock()
        self.name = f"{source.serial or f'{modbus.host}:{modbus.port}'} unit {modbus.unit}"

    def read(self, timeout: float) -> Decoded:
        time.sleep(min(timeout, max(0, self._due - time.monotonic())))
        now = time.monotonic()
        if now >= self._due:
            self._due = self._due + self._every if now - self._due < self._every else now + self._every
            try:
                self._failure = None
                return self._poll()
            except (ModbusException, OSError, ValueError, termios.error) as error:
                self.close()
                self._due = min(self._due, time.monotonic() + _RETRY_SECONDS)
                self._failure = "no valid answer" if isinstance(error, ModbusException) else str(error)
        if self._failure:
            raise OSError(self._failure)
        return Decoded([], [])

    def close(self) -> None:
        self._client.close()

    def _poll(self) -> Decoded:
        frame: Frame = {}
        refusals: list[str] = []
        with self._turn:
            try:
                if not self._client.connect():
                    raise OSError("cannot open the port" if self._rtu else "cannot connect")
                for block in self._blocks:
                    frame |= self._read_block(block, refusals)
            finally:
                if self._rtu:
                    self.close()
        return Decoded([frame] if frame else [], refusals)

    def _read_block(self, block: _Block, refusals: list[str]) -> Frame:
        request = {
            "holding": self._client.read_holding_registers,
            "input": self._client.read_input_registers,
            "coil": self._client.read_coils,
            "discrete": self._client.read_discrete_inputs,
        }[block.table]
        count = block.end - block.start
        reply = request(block.start, count=count, device_id=self._unit)
        words = getattr(reply, "bits" if block.table in _BITS else "registers", [])
        if reply.isError() or len(words) < count:
            code = getattr(reply, "exception_code", 0)
            cause = _EXCEPTIONS.get(code, f"exception {code}")
            names = ", ".join(block.registers)
            refusals.append(f"{block.table} {block.start} to {block.end - 1} ({names:.120}): {cause}")
            return {}
        return {
            name: _value(register, words[register.address - block.start :][: _width(register)])
            for name, register in block.registers.items()
        }


def _width(register: Register) -> int:
    return 1 if register.table in _BITS else int(register.type[-2:]) // 16


def _value(register: Register, words: Sequence[int]) -> float | None:
    raw: object = words[0]
    if register.table not in _BITS:
        data_type = ModbusTcpClient.DATATYPE[register.type.upper()]
        raw = ModbusTcpClient.convert_from_registers(list(words), data_type, register.word_order)
    assert isinstance(raw, int | float)
    value = raw * register.scale + register.offset
    return value if math.isfinite(value) else None


def _blocks(registers: dict[str, Register]) -> list[_Block]:
    blocks: list[_Block] = []
    for name, register in sorted(registers.items(), key=lambda item: (item[1].table, item[1].address)):
        end = register.address + _width(register)
        last = blocks[-1] if blocks else None
        if last and last.table == register.table and register.address <= last.end <= last.start + _MAX_BLOCK:
            last.end = max(last.end, end)
            last.registers[name] = register
        else:
            blocks.append(_Block(register.table, register.address, end, {name: register}))
    return blocks
