"""Registers' values, and buses on which things go wrong."""

import os
import socket
import struct
import threading
from contextlib import closing, suppress

import pytest
from pymodbus import FramerType

from agent.config.checking import typed
from agent.errors import InputError
from agent.monitor.frames import FrameBuilder
from agent.monitor.monitor import Monitor
from agent.monitor.settings import BaselineSettings, MonitorSettings
from agent.sources.modbus.device import ModbusDevice
from agent.sources.modbus.registers import NO_READING, Value
from agent.sources.settings import Register, Source
from tests.sources.modbus_server import FRAME, tcp_server
from tests.sources.rtu_slave import Slaves
from tests.sources.test_readers import POLLED, reading
from tests.support.broker import free_port
from tests.support.waiting import wait_until

APART = {"a": {"address": 0}, "b": {"address": 10}, "c": {"address": 20}}


def value(**register):
    return Value("x", typed({"address": 0} | register, Register))


def device(where, **modbus):
    source = typed(where[0] | {"modbus": {"every": 0.001, "timeout": 0.1} | where[1] | modbus}, Source)
    return closing(ModbusDevice(source, source.modbus))


def poll(polled):
    with suppress(OSError):
        return next(iter(polled.read(0.01).frames), {})
    return {}


@pytest.mark.parametrize(
    ("register", "wire", "expected"),
    [
        ({"type": "float32", "byte_order": "ABCD"}, "47F12000", 123456),
        ({"type": "float32", "byte_order": "CDAB"}, "200047F1", 123456),
        ({"type": "float32", "byte_order": "BADC"}, "F1470020", 123456),
        ({"type": "float32", "byte_order": "DCBA"}, "0020F147", 123456),
        ({"type": "float32", "word_order": "little"}, "200047F1", 123456),
        ({"type": "int16", "byte_order": "BADC"}, "FEFF", -2),
        ({"type": "int16", "byte_order": "CDAB"}, "FFFE", -2),
        ({"type": "uint64", "byte_order": "DCBA"}, "0102030400000000", 0x04030201),
        ({"type": "int64", "byte_order": "CDAB"}, "FFFEFFFFFFFFFFFF", -2),
        ({"type": "int16", "scale": 0.37, "offset": 4}, "8000", NO_READING),
        ({"type": "int16", "byte_order": "DCBA"}, "FF7F", NO_READING),
        ({"type": "int16"}, "FFFF", -1),
        ({}, "FFFF", NO_READING),
        ({}, "0000", 0),
        ({"type": "uint64"}, "FF" * 8, NO_READING),
        ({"type": "int32"}, "80000000", NO_READING),
        ({"type": "float32"}, "7FC00000", NO_READING),
        ({"type": "float32", "scale": 1e-36}, "FF7FFFFF", NO_READING),
        ({"no_reading": []}, "FFFF", 65535),
        ({"no_reading": [0], "offset": -40}, "0000", NO_READING),
        ({"type": "int16", "no_reading": [0xFFFF]}, "FFFF", NO_READING),
        ({"type": "float32", "no_reading": [-999.9]}, struct.pack(">f", -999.9).hex(), NO_READING),
    ],
)
def test_a_register_s_bytes(register, wire, expected):
    assert value(**register).read(struct.unpack(f">{len(wire) // 4}H", bytes.fromhex(wire))) == expected


def test_a_counter_passes_the_end_of_its_type():
    counter, counts = value(), [65533, 65534, 65535, 65535, 0]
    assert [counter.read([count]) for count in counts] == counts


@pytest.mark.parametrize(
    ("register", "cause"),
    [
        ({"word_order": "little", "byte_order": "BADC"}, "contradicts"),
        ({"no_reading": [3276.7]}, "before `scale`"),
        ({"address": 65535, "type": "int32"}, "past the last"),
    ],
)
def test_a_register_that_cannot_work_is_refused(register, cause):
    with pytest.raises(InputError, match=cause):
        value(**register)


@pytest.mark.parametrize(("before", "lasting"), [(0, 4), (300, 4), (300, 200)])
def test_no_reading_is_a_sensor_alarm_and_nothing_else(before, lasting):
    limits = typed({"limits": {"x": {"high": 500}}, "channels": ["x", "y"]}, MonitorSettings).limits
    settings = MonitorSettings(["x", "y"], limits=limits, baseline=BaselineSettings(duration=0, frames=100))
    register, builder = value(type="int16", scale=0.37, offset=4), FrameBuilder(settings)
    for row in range(before + lasting + 50):
        raw = 0x7FFF if before <= row < before + lasting else 200 + row * 7 % 11
        builder.add({"ts": 1767225600 + 60 * row, "x": register.read([raw]), "y": row * 5 % 13})
    events = Monitor(settings).process(builder.take()).events
    assert [(event.alarm, event.active) for event in events] == [("sensor:x", True), ("sensor:x", False)]


def test_rtu_over_tcp_against_pymodbus():
    port = free_port()
    modbus = POLLED | {"host": "127.0.0.1", "port": port, "rtu_over_tcp": True, "timeout": 2}
    with reading(modbus=modbus) as (reader, frames, _):
        for _ in range(2):
            wait_until(lambda: reader.error)
            frames.clear()
            with tcp_server(port, framer=FramerType.RTU):
                wait_until(lambda: FRAME in frames)


def test_a_device_that_hangs_up_between_polls_loses_no_register():
    def serve():
        for _ in range(2):
            with server.accept()[0] as connection:
                for _ in APART:
                    connection.send(connection.recv(12)[:4] + bytes([0, 5, 1, 3, 2, 0, 7]))

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, daemon=True).start()
        where = {}, {"host": "127.0.0.1", "port": server.getsockname()[1]}
        with device(where, registers=APART, timeout=20) as polled:
            assert poll(polled) == poll(polled) == dict.fromkeys(APART, 7)


def test_a_late_reply_is_not_the_next_register_s_value(port):
    fates = iter(["late"])
    slaves = Slaves({1: {0: 100, 10: 110, 20: 120}}, lambda *_: next(fates, "prompt"))
    with slaves.on(port) as where, device(where, registers=APART) as polled:
        frames = [poll(polled) for _ in range(5)]
        assert all(frame.items() <= {"a": 100, "b": 110, "c": 120}.items() for frame in frames)
        wait_until(lambda: len(poll(polled)) == 3)


def test_the_port_is_opened_once_for_all_its_units_and_their_failures(port, monkeypatch):
    opened, real = [], os.open
    monkeypatch.setattr(
        os, "open", lambda path, *rest, **more: opened.append(path) or real(path, *rest, **more)
    )
    registers = {"a": APART["a"]}
    with (
        Slaves({1: {0: 7}}).on(port) as where,
        device(where, registers=registers, timeout=20) as alive,
        device(where, registers=registers, unit=2, timeout=0.02) as dead,
    ):
        assert [(poll(alive), poll(dead)) for _ in range(3)] == [({"a": 7}, {})] * 3
    assert opened.count(os.path.realpath(port.path)) == 1


def test_a_dead_unit_leaves_the_bus_to_the_others(port):
    slaves = Slaves({1: {0: 7}})
    with (
        slaves.on(port) as where,
        device(where, registers={"a": APART["a"]}, timeout=20) as alive,
        device(where, registers=APART, unit=2, timeout=0.2) as dead,
    ):
        for _ in range(30):
            assert (poll(alive), poll(dead)) == ({"a": 7}, {})
    assert 0 < sum(unit == 2 for unit, *_ in slaves.requests) < 15


def test_a_refused_address_does_not_blank_its_neighbours(port):
    registers = {f"r{address}": {"address": address} for address in range(5)}
    with (
        Slaves({1: {0: 0, 1: 1, 3: 3, 4: 4}}).on(port) as where,
        device(where, registers=registers, timeout=20) as polled,
    ):
        expected = ([{"r0": 0, "r1": 1, "r3": 3, "r4": 4}], ["holding 2 to 2 (r2): no such address"])
        assert polled.read(1) == polled.read(1) == expected


def test_a_block_that_is_ignored_does_not_blank_the_others(port):
    slaves = Slaves({1: {10: 110, 20: 120}}, lambda _, start: "flush" if start else "lost")
    with slaves.on(port) as where, device(where, registers=APART) as polled:
        for _ in range(6):
            wait_until(lambda: poll(polled) == {"b": 110, "c": 120})
