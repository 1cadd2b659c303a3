"""A log file as lines of text, within limits."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from agent.errors import InputError

MAX_LINE = 2**23  # characters; a frame with waveform bursts is one line
_BLOCK = 2**19
_UNDECODED = re.compile("[\udc80-\udcff]")


@dataclass(frozen=True)
class LogFile:
    """`name` is what the user called it; `path` can be read more than once."""

    name: str
    path: Path
    encoding: str = "utf-8"

    @contextmanager
    def lines(self) -> Iterator["Lines"]:
        try:
            raw = self.path.open("rb")
        except OSError as error:
            raise InputError(f"{self.name}: {error.strerror}") from error
        with raw:
            binary = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
            try:
                codec = "utf-8-sig" if codecs.lookup(self.encoding).name == "utf-8" else self.encoding
                text = io.TextIOWrapper(binary, codec, errors="surrogateescape")
            except LookupError:
                raise InputError(f"--encoding {self.encoding!r} is not a text encoding") from None
            yield Lines(self, raw, text)

    def error(self, line: int, cause: str) -> InputError:
        return InputError(f"{self.name}, line {line}: {cause}")


class Lines:
    """Lines without their ends, a block or one at a time. `count` is how many have been handed out."""

    def __init__(self, file: LogFile, raw: IO[bytes], text: IO[str]) -> None:
        self._file, self._raw, self._text = file, raw, text
        self.count = 0

    @property
    def bytes_read(self) -> int:
        return self._raw.tell()

    def __iter__(self) -> Iterator[str]:
        while lines := self.block(0):
            yield lines[0]

    def block(self, size: int = _BLOCK) -> list[str]:
        """The next `size` characters and the rest of that line; nothing at the end of the file."""
        try:
            text = self._text.read(size) + self._text.readline(MAX_LINE + 1)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"{self._file.name} is a damaged gzip file: {error}") from error
        except UnicodeError as error:
            raise self._not_text(self.count + 1) from error
        if not text.isascii() and (byte := _UNDECODED.search(text)):
            raise self._not_text(self.count + 1 + text.count("\n", 0, byte.start()))
        lines = text.removesuffix("\n").split("\n") if text else []
        self.count += len(lines)
        if lines and len(lines[-1]) > MAX_LINE:
            raise self._file.error(self.count, f"the line is longer than {MAX_LINE:,} characters")
        return lines

    def _not_text(self, line: int) -> InputError:
        return self._file.error(
            line,
            f"this is not {self._file.encoding} text; name its encoding with --encoding, such as cp1252 or "
            "utf-16, or save a workbook as CSV",
        )
