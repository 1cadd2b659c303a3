"""What the codecs share: bytes in, frames and refusals out, and no I/O."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

Frame = dict[str, Any]

MAX_BYTES = 2**20  # of one line, packet or message
MAX_FIELDS = 4096


class Refusal(ValueError):
    """Input that gives no frame; the message names the cause."""


class Decoded(NamedTuple):
    frames: list[Frame]
    refusals: list[str]


def excerpt(data: bytes | str) -> str:
    """The start of some input, quoted so that it is safe in a log or a terminal."""
    return repr(data[:60]).removeprefix("b") + ("..." if len(data) > 60 else "")


class Decoder(ABC):
    """Cuts a stream at a delimiter. The result does not depend on how the stream is chunked."""

    delimiter: bytes

    def __init__(self) -> None:
        self.counters = {"bytes": 0, "oversize": 0}
        self.restart()

    def restart(self) -> None:
        """The stream was broken off, and may resume at any byte."""
        self._tail = bytearray()

    def feed(self, data: bytes) -> Decoded:
        self.counters["bytes"] += len(data)
        decoded = Decoded([], [])
        *pieces, rest = data.split(self.delimiter)
        if pieces and self._tail:
            pieces[0] = bytes(self._tail) + pieces[0]
            self._tail.clear()
        self._tail += rest[: MAX_BYTES + 1 - len(self._tail)]
        for piece in pieces:
            try:
                if len(piece) > MAX_BYTES:
                    self.counters["oversize"] += 1
                    raise Refusal(f"longer than {MAX_BYTES} bytes")
                self._decode(piece, decoded)
            except Refusal as refusal:
                decoded.refusals.append(f"{refusal}: {excerpt(piece)}")
        return decoded

    @abstractmethod
    def _decode(self, piece: bytes, decoded: Decoded) -> None:
        """Add the frames of one piece, which may be empty, or raise `Refusal`."""
