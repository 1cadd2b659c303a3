"""What CSV and JSON Lines files have in common: named columns, read in blocks."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from agent.errors import InputError
from agent.monitor.faults.labels import Label
from agent.monitor.frames import Floats
from agent.replay.logs.text import LogFile

MAX_COLUMNS = 4096
MAX_NAME = 180

Cells = Sequence[str] | Floats


@dataclass
class Block:
    """Some rows, column by column. `refused` gives the line and cause of each row that is not among them."""

    lines: Sequence[int]
    columns: Sequence[Cells]
    refused: list[tuple[int, str]] = field(default_factory=list)
    labels_after: list[Label] = field(default_factory=list)  # in a recording, those that arrived next
    bytes_read: int = 0


class LogTable(ABC):
    """A file that can be read any number of times. `remarks` say what in it is passed over."""

    delimiter = ""
    is_recording = False
    skips_bad_rows = False  # true of what a source sent, where the service would skip them too
    late_labels: Sequence[Label] = ()

    def __init__(self, file: LogFile, names: list[str]) -> None:
        self.file, self.names = file, names
        self.remarks: list[str] = []
        if len(names) > MAX_COLUMNS:
            raise InputError(f"{file.name} has more than {MAX_COLUMNS:,} columns")
        for name, count in Counter(names).items():
            if len(name) > MAX_NAME:
                raise InputError(f"{file.name}: the name {name!r:.40}... is over {MAX_NAME} characters long")
            if count > 1 and name:
                raise InputError(f"{file.name} has {count} columns called {name!r}; rename all but one")

    @abstractmethod
    def blocks(self, numeric: Collection[int] = ()) -> Iterator[Block]:
        """A column is text, but one in `numeric` may be an array, where the file itself has numbers."""

    def texts(self, columns: Sequence[int]) -> Iterator[str]:
        """Each row's cells in these columns, joined by a space."""
        for block in self.blocks():
            yield from joined(block, columns)


def joined(block: Block, columns: Sequence[int]) -> list[str]:
    return list(map(" ".join, zip(*(block.columns[column] for column in columns), strict=True)))
