"""Where an asset's frames come from."""

import re
from typing import Annotated, Literal

from msgspec import Meta, field

from agent.errors import InputError
from agent.monitor.settings import MAX_INPUTS, Name, Section
from agent.times import Duration, seconds

Topic = Annotated[str, Meta(min_length=1, max_length=1024)]

_LEVEL = r"[^/+#]*"
_TOPIC = re.compile(rf"{_LEVEL}(/{_LEVEL})*")
_FILTER = re.compile(rf"((\+|{_LEVEL})/)*(\+|#|{_LEVEL})")


class Register(Section, frozen=True):
    """One Modbus value, read as `raw * scale + offset`. `address` counts from 0, as on the wire.

    `no_reading` are the raw values that the device sends when it has none; left out, the ends of the type.
    """

    address: Annotated[int, Meta(ge=0, le=65535)]
    table: Literal["holding", "input", "coil", "discrete"] = "holding"
    type: Literal["int16", "uint16", "int32", "uint32", "int64", "uint64", "float32", "float64"] = "uint16"
    word_order: Literal["big", "little"] = "big"
    scale: float = 1.0
    offset: float = 0.0
    byte_order: Literal["ABCD", "CDAB", "BADC", "DCBA"] | None = None
    no_reading: Annotated[list[int | float], Meta(max_length=32)] | None = None

    @property
    def is_bit(self) -> bool:
        return self.table in ("coil", "discrete")

    @property
    def width(self) -> int:
        """In addresses."""
        return 1 if self.is_bit else int(self.type[-2:]) // 16

    def __post_init__(self) -> None:
        if self.word_order == "little" and self.byte_order in ("ABCD", "BADC"):
            raise InputError(f'word_order = "little" contradicts byte_order {self.byte_order}; give only one')
        if self.address + self.width > 2**16:
            raise InputError(f"a {self.type} at address {self.address} runs past the last register")
        bits = 16 * self.width
        for raw in self.no_reading or ():
            if "int" in self.type and not (-(2 ** (bits - 1)) <= raw < 2**bits and raw == int(raw)):
                raise InputError(f"no_reading has {raw}, which no {self.type} holds; give it before `scale`")


class Modbus(Section, frozen=True):
    """A device that is polled: over TCP at `host`, or else over RTU on the source's `serial` port."""

    registers: Annotated[dict[Name, Register], Meta(min_length=1, max_length=MAX_INPUTS)]
    host: Name | None = None
    port: Annotated[int, Meta(ge=1, le=65535)] = 502
    unit: Annotated[int, Meta(ge=0, le=255)] = 1
    every: Duration = "1s"
    timeout: Duration = "1s"
    rtu_over_tcp: bool = False

    def __post_init__(self) -> None:
        if self.rtu_over_tcp and not self.host:
            raise InputError("rtu_over_tcp needs the host of the serial converter")
        if min(seconds(self.every), seconds(self.timeout)) < 0.001:
            raise InputError("every and timeout must be at least 0.001 seconds")


class Source(Section, frozen=True):
    """One of `serial`, `modbus`, `topic` and `topics`. With none, it is the asset's own `frames` topic.

    `columns` names the values of rows, `topics` gives each channel a topic, and `fields` gives a channel
    the name or tag id that the sender uses for it. `good_quality` adds to the qualities known to be good.
    """

    serial: Annotated[str, Meta(min_length=1, max_length=1024)] | None = None
    baud: Annotated[int, Meta(ge=50, le=20_000_000)] = 115200
    parity: Literal["N", "E", "O"] = "N"
    stop_bits: Literal[1, 2] = 1
    format: Literal["auto", "json", "csv", "plotter", "binary"] = "auto"
    columns: Annotated[list[Name], Meta(max_length=MAX_INPUTS)] = field(default_factory=list)
    modbus: Modbus | None = None
    topic: Topic | None = None
    topics: Annotated[dict[Name, Topic], Meta(max_length=256)] = field(default_factory=dict)
    stale_after: Duration = "5m"
    fields: Annotated[dict[Name, Name], Meta(max_length=MAX_INPUTS)] = field(default_factory=dict)
    good_quality: Annotated[list[int | Name], Meta(max_length=32)] = field(default_factory=list)

    def local_only(self) -> bool:
        """Whether it names a port or a host, which remote config may never set or change."""
        return self.serial is not None or self.modbus is not None

    def __post_init__(self) -> None:
        seconds(self.stale_after)
        if self.local_only() + bool(self.topic) + bool(self.topics) > 1:
            raise InputError("a source is one of serial, modbus, topic and topics")
        if self.modbus and bool(self.modbus.host) == bool(self.serial):
            raise InputError("modbus needs either modbus.host (TCP) or serial (RTU)")
        if (self.columns or self.format != "auto") and (self.modbus or not self.serial):
            raise InputError("format and columns are for a board on a serial port")
        if len(set(self.columns)) < len(self.columns):
            raise InputError("columns has a name twice")
        if self.topic is not None:
            _require_topic(self.topic, _FILTER, "+ stands for a whole level, and # for the last")
        for topic in self.topics.values():
            _require_topic(topic, _TOPIC, "a channel's topic has no + or #")


def _require_topic(topic: str, pattern: re.Pattern[str], rule: str) -> None:
    if not topic or not topic.isprintable():
        raise InputError(f"{topic!r:.80} is not a topic: it must be printable text")
    if not pattern.fullmatch(topic):
        raise InputError(f"{topic!r:.80} is not a topic: {rule}")
