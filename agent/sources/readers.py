"""Threads that read a serial port or poll a Modbus device."""

import logging
import threading
from collections.abc import Callable, Collection
from importlib import import_module
from typing import Protocol

from agent.errors import InputError
from agent.sources.settings import Source
from agent.sources.shaping import Shaper
from firmware_bridge.binary import BinaryDecoder
from firmware_bridge.decoder import Decoded, Decoder, Frame
from firmware_bridge.lines import LineDecoder
from firmware_bridge.port import SerialPort

log = logging.getLogger(__name__)

_READ_SECONDS = 0.25  # the longest that a stop goes unnoticed
_RETRY_SECONDS = 0.5


class InputDevice(Protocol):
    def read(self, timeout: float) -> Decoded:
        """What arrives within `timeout`. Connects if need be, and raises OSError with the cause."""

    def close(self) -> None: ...


class Reader(threading.Thread):
    """Reads until it is stopped, and reconnects for ever. The callbacks run on this thread."""

    def __init__(
        self,
        name: str,
        device: InputDevice,
        shaper: Shaper,
        counters: dict[str, int],
        on_frames: Callable[[list[Frame]], None],
        on_refusal: Callable[[str], None],
    ) -> None:
        super().__init__(name=name, daemon=True)
        self._device, self._shaper = device, shaper
        self._on_frames, self._on_refusal = on_frames, on_refusal
        self._stopping = threading.Event()
        self.tried = threading.Event()  # set once the first try to connect is over
        self.logs_first_try = True  # off for a caller that reports it
        self.connected = False
        self.error: str | None = None  # why it is not connected
        self.counters = counters
        self.counters |= {"frames": 0, "refused": 0, "connects": 0}

    def stop(self) -> None:
        """Return once the port is free for another reader, or after two seconds."""
        self._stopping.set()
        if self.is_alive() and threading.current_thread() is not self:
            self.join(2)

    def run(self) -> None:
        try:
            while not self._stopping.is_set():
                try:
                    decoded = self._device.read(_READ_SECONDS if self.connected else 0)
                except OSError as error:
                    self._note_state(str(error))
                    self._stopping.wait(_RETRY_SECONDS)
                else:
                    if not self.connected:
                        self._note_state(None)
                    self._deliver(decoded)
        finally:
            self.connected = False
            self._device.close()
            self.tried.set()

    def _note_state(self, error: str | None) -> None:
        if error and error != self.error and (self.logs_first_try or self.tried.is_set()):
            log.warning("%s: %s", self.name, error)
        elif not error:
            self.counters["connects"] += 1
            log.info("%s: connected", self.name)
        self.connected, self.error = error is None, error
        self.tried.set()

    def _deliver(self, decoded: Decoded) -> None:
        frames, refusals = self._shaper.shape_all(decoded)
        self.counters["frames"] += len(frames)
        self.counters["refused"] += len(refusals)
        for refusal in refusals:
            self._on_refusal(refusal)
        if frames:
            self._on_frames(frames)


def require_startable(source: Source) -> None:
    """Raise `InputError` if this installation lacks what the source needs. Nothing is opened."""
    if source.modbus:
        try:
            import_module("agent.sources.modbus.device")
        except ImportError as error:
            raise InputError("a Modbus source needs pymodbus: pip install 'ihomer-edge[modbus]'") from error


def open_reader(
    source: Source,
    on_frames: Callable[[list[Frame]], None],
    on_refusal: Callable[[str], None],
    categories: Collection[str] = (),
) -> Reader | None:
    """A reader that is yet to be started, or None for a source on MQTT.

    Pass the asset's `categories`, or a category such as "off" is read as a number.
    """
    shaper = Shaper(source, categories)
    if source.modbus:
        require_startable(source)
        from agent.sources.modbus.device import ModbusDevice

        device = ModbusDevice(source, source.modbus)
        return Reader(device.name, device, shaper, {}, on_frames, on_refusal)
    if source.serial:
        decoder: Decoder = (
            BinaryDecoder() if source.format == "binary" else LineDecoder(source.format, source.columns)
        )
        port = SerialPort(source.serial, decoder, source.baud, source.parity, source.stop_bits)
        return Reader(source.serial, port, shaper, decoder.counters, on_frames, on_refusal)
    return None
