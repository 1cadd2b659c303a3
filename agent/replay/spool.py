"""A fleet's rows on disk, sorted by machine, so that memory does not grow with the log."""

import sqlite3
from array import array
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing

import numpy as np

from agent.errors import InputError
from agent.monitor.frames import Floats, Frames
from agent.monitor.settings import MonitorSettings
from agent.replay.logs.machines import MAX_MACHINES, in_natural_order, rows_by_machine
from agent.replay.logs.rows import Batch

_BATCH_ROWS = 512


class Spool:
    """Named queues of bytes in one temporary file. Each can be read any number of times."""

    def __init__(self, cleanup: ExitStack) -> None:
        self._db = cleanup.enter_context(closing(sqlite3.connect("")))
        self._db.executescript("CREATE TABLE chunks (queue, data); CREATE INDEX queues ON chunks (queue)")

    def add(self, queue: str, data: bytes) -> None:
        try:
            self._db.execute("INSERT INTO chunks VALUES (?, ?)", (queue, data))
        except sqlite3.OperationalError as error:
            raise InputError(
                f"cannot write a temporary file: {error}; set TMPDIR to a roomy folder"
            ) from error

    def read(self, queue: str) -> Iterator[bytes]:
        query = "SELECT data FROM chunks WHERE queue = ? ORDER BY rowid"
        return (data for (data,) in self._db.execute(query, (queue,)))


class FleetLog:
    """Each machine's frames, in batches that do not depend on how the log mixed the machines."""

    def __init__(self, settings: MonitorSettings, cleanup: ExitStack) -> None:
        self._spool, self._inputs = Spool(cleanup), len(settings.inputs)
        self._width = 2 + self._inputs + len(settings.labels)
        self._numbers: dict[str, int] = {}
        self.rows = Counter[str]()

    @property
    def names(self) -> list[str]:
        return in_natural_order(self.rows)

    def add(self, batch: Batch) -> None:
        frames = batch.frames
        table = np.column_stack([frames.ts, frames.arrival, frames.readings, frames.labels])
        for name, rows in rows_by_machine(batch.machines).items():
            if self._numbers.setdefault(name, len(self._numbers)) >= MAX_MACHINES:
                raise InputError(
                    f"--asset-column names more than {MAX_MACHINES:,} machines, which is the limit; "
                    "check that it is the right column, or split the log"
                )
            self.rows[name] += len(rows)
            for start in range(0, len(rows), _BATCH_ROWS):
                self._spool.add(name, table[rows[start : start + _BATCH_ROWS]].tobytes())
        self._spool.add("", array("H", map(self._numbers.__getitem__, batch.machines)).tobytes())

    def frames(self, name: str) -> Iterator[Frames]:
        held, size = bytearray(), 8 * self._width * _BATCH_ROWS
        for chunk in self._spool.read(name):
            held += chunk
            if len(held) >= size:
                yield self._frames(np.frombuffer(held[:size]))
                del held[:size]
        if held:
            yield self._frames(np.frombuffer(held))

    def machines(self) -> Iterator[str]:
        """Each row's machine, in the order of the log."""
        names = list(self._numbers)
        return (names[number] for chunk in self._spool.read("") for number in array("H", chunk))

    def _frames(self, values: Floats) -> Frames:
        table = values.reshape(-1, self._width)
        readings, labels = np.hsplit(table[:, 2:], [self._inputs])
        return Frames(*map(np.ascontiguousarray, (table[:, 0], table[:, 1], readings, labels)))
