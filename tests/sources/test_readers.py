"""The reader threads, on a pty and against pymodbus's server."""

import socket
import tomllib
from contextlib import contextmanager

from agent.config.checking import typed
from agent.sources.readers import open_reader
from agent.sources.settings import Source
from tests.sources.modbus_server import FRAME, REGISTERS, rtu_server, tcp_server
from tests.support.broker import free_port
from tests.support.waiting import wait_until

POLLED = {"registers": tomllib.loads(REGISTERS), "every": 0.02, "timeout": 20}


@contextmanager
def reading(**source):
    frames, refusals = [], []
    reader = open_reader(typed(source, Source), frames.extend, refusals.append)
    reader.start()
    try:
        yield reader, frames, refusals
    finally:
        reader.stop()
        wait_until(lambda: not reader.is_alive())


def test_a_source_on_mqtt_has_no_reader():
    assert open_reader(Source(topic="t"), print, print) is None


def test_a_port_that_is_missing_then_plugged_unplugged_and_replugged(port):
    port.unplug()
    with reading(serial=str(port.path)) as (reader, frames, refusals):
        assert "no such port" in wait_until(lambda: reader.error)
        port.plug().write(b'{"temp": 1}\nhello\n{"temp": 2}\n{"temp": 3')
        wait_until(lambda: len(frames) == 2)
        port.unplug()
        wait_until(lambda: not reader.connected)
        port.plug().write(b"3}\ntemp:4\n")
        wait_until(lambda: len(frames) == 3)
        assert frames == [{"temp": 1}, {"temp": 2}, {"temp": 4}] and len(refusals) == 2
        assert reader.counters["connects"] == 2


def test_a_port_has_one_reader_and_passes_to_the_next(port):
    with reading(serial=str(port.path)) as (first, _, _):
        wait_until(lambda: first.connected)
        with reading(serial=str(port.path)) as (second, _, _):
            assert "holds the port" in wait_until(lambda: second.error)
            first.stop()
            wait_until(lambda: second.connected)


def test_modbus_tcp_outlives_its_server():
    port = free_port()
    with reading(modbus=POLLED | {"host": "127.0.0.1", "port": port, "timeout": 2}) as (reader, frames, _):
        for _ in range(2):
            wait_until(lambda: reader.error)
            frames.clear()
            with tcp_server(port):
                wait_until(lambda: FRAME in frames)


def test_a_refused_register_is_named_and_the_others_are_read():
    port, registers = free_port(), POLLED["registers"] | {"ghost": {"address": 900}}
    modbus = POLLED | {"host": "127.0.0.1", "port": port, "registers": registers}
    with tcp_server(port), reading(modbus=modbus) as (_, frames, refusals):
        assert wait_until(lambda: frames)[0] == FRAME
        assert refusals[0] == "holding 900 to 900 (ghost): no such address"


def test_junk_from_a_modbus_device_is_logged_once(caplog):
    with socket.create_server(("127.0.0.1", 0)) as server:
        modbus = POLLED | {"host": "127.0.0.1", "port": server.getsockname()[1], "timeout": 0.5}
        with reading(modbus=modbus) as (reader, frames, _):
            for _ in range(2):
                with server.accept()[0] as device:
                    device.send(device.recv(99)[:4] + b"\0\3\1\x63\0")
            assert wait_until(lambda: reader.error) == "no valid answer" and not frames
            assert [record.name for record in caplog.records] == ["agent.sources.readers"]


def test_two_units_share_one_rtu_bus(port):
    with (
        rtu_server(port),
        reading(serial=str(port.path), modbus=POLLED) as (one, first, _),
        reading(serial=str(port.path), modbus=POLLED | {"unit": 2}) as (two, second, _),
    ):
        wait_until(lambda: len(first) > 2 and len(second) > 2)
        assert first[:3] == [FRAME] * 3 and second[:3] == [FRAME | {"amps": 2}] * 3
        assert one.counters["connects"] == two.counters["connects"] == 1
