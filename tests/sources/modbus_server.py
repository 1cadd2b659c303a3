"""pymodbus's own server, over TCP or at the far end of a pty."""

import asyncio
import os
import threading
from contextlib import contextmanager

from pymodbus.server import ModbusSerialServer, ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice

from tests.support.port import Port

REGISTERS = """
temp = { address = 0, type = "int16", scale = 0.5, offset = 100 }
vib = { address = 1, type = "float32" }
swapped = { address = 3, type = "float32", word_order = "little" }
hours = { address = 5, type = "uint32" }
amps = { address = 7, table = "input" }
run = { address = 1, table = "coil" }
"""
FRAME = {"temp": 71.5, "vib": 0.5, "swapped": 1.5, "hours": 65538, "amps": 1, "run": 1}


def _device(unit):
    holding = [2**16 - 57, 0x3F00, 0, 0, 0x3FC0, 1, 2]
    bits = [[SimData(0, values=[False, True] * 8, datatype=DataType.BITS)] for _ in range(2)]
    words = [[SimData(at, values=v, datatype=DataType.REGISTERS)] for at, v in ((0, holding), (7, [unit]))]
    return SimDevice(unit, (*bits, *words))


@contextmanager
def _serving(kind, **where):
    async def start():
        server = kind([_device(1), _device(2)], **where)
        await server.serve_forever(background=True)
        return server

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(start())
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield loop
    finally:
        asyncio.run_coroutine_threadsafe(server.shutdown(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def tcp_server(port, **options):
    """Units 1 and 2, which differ in `amps`."""
    return _serving(ModbusTcpServer, address=("127.0.0.1", port), **options)


@contextmanager
def rtu_server(port):
    """The same on a bus, whose other end is `port`."""
    with Port(f"{port.path}-device") as device, _serving(ModbusSerialServer, port=str(device.path)) as loop:
        ends = (port._ends[0], device._ends[0])
        for one, other in (ends, ends[::-1]):
            loop.call_soon_threadsafe(
                loop.add_reader, one, lambda a=one, b=other: os.write(b, os.read(a, 512))
            )
        yield
