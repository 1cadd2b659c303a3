"""Modbus TCP, where a transaction's number ties each reply to its request."""

import logging
import time

from pymodbus.client import ModbusTcpClient
from pymodbus.exceptions import ModbusException

from agent.sources.modbus.registers import Reply, Request
from agent.sources.settings import Modbus
from agent.times import seconds

# pymodbus logs every failed poll, and its TCP client's loop a traceback too. The reader logs each change.
logging.getLogger("pymodbus").setLevel(logging.CRITICAL)
logging.getLogger("asyncio").addFilter(
    lambda record: not (record.exc_info and isinstance(record.exc_info[1], ModbusException))
)


class TcpUnit:
    def __init__(self, modbus: Modbus) -> None:
        self._unit = modbus.unit
        self._timeout = timeout = seconds(modbus.timeout)
        self._used = False  # whether this connection has had an answer
        self._client = ModbusTcpClient(str(modbus.host), port=modbus.port, timeout=timeout, retries=0)

    def ask(self, request: Request) -> Reply | None:
        read = {
            "holding": self._client.read_holding_registers,
            "input": self._client.read_input_registers,
            "coil": self._client.read_coils,
            "discrete": self._client.read_discrete_inputs,
        }[request.table]
        if not self._client.connect():
            raise OSError("cannot connect")
        began = time.monotonic()
        try:
            reply = read(request.start, count=request.size, device_id=self._unit)
        except (ModbusException, OSError, ValueError):
            hung_up = self._used and time.monotonic() - began < self._timeout  # as devices do when idle
            self.close()  # Some gateways do not keep the numbers, so a late reply must go with the socket.
            return self.ask(request) if hung_up else None
        self._used = True
        words = getattr(reply, "bits" if request.table in ("coil", "discrete") else "registers", [])
        if reply.isError() or len(words) < request.size:
            return Reply(exception=getattr(reply, "exception_code", 0))
        return Reply(words)

    def pause(self, failures: int) -> float:
        return 0

    def close(self) -> None:
        self._client.close()
        self._used = False
