"""The files that a replay writes. None replaces an input, or an older file before it is complete."""

import csv
import heapq
import io
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain, combinations, product
from pathlib import Path
from typing import IO

import msgspec
import numpy as np

from agent.errors import InputError
from agent.monitor.outcome import Outcome
from agent.replay.job import Job
from agent.replay.logs.names import unused
from agent.replay.spool import FleetLog, Spool

_ENCODER = msgspec.json.Encoder()
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def require_distinct_files(job: Job) -> None:
    outputs = [path for path in (job.predictions, job.events, job.report, job.save_model) if path]
    inputs = [path for path in (*job.logs, job.orders, job.config, job.model) if path]
    for output, other in (*product(outputs, inputs), *combinations(outputs, 2)):
        linked = output.exists() and other.exists() and output.samefile(other)
        if (linked or os.path.realpath(output) == os.path.realpath(other)) and not output.is_char_device():
            raise InputError(
                f"writing {output} would overwrite {other}, which this replay uses; choose another name"
            )


@contextmanager
def writing(path: Path) -> Iterator[IO[bytes]]:
    """The file takes its name only if the block ends well. A pipe or a device is written directly."""
    direct = path.exists() and not path.is_file()
    target = path if direct else Path(os.path.realpath(path))
    partial = path if direct else target.with_name(f".ihomer-{os.urandom(6).hex()}.partial")
    try:
        file = partial.open("wb")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
    try:
        with file:
            yield file
        if not direct:
            partial.replace(target)
    finally:
        if not direct:
            partial.unlink(missing_ok=True)


class RowFiles:
    """`--predictions` and `--events`, written as the frames are played."""

    _LAST_COLUMNS: tuple[str, ...] = ("severity", "life_left", "life_left_low", "life_left_high")

    def __init__(
        self, predictions: IO[bytes] | None, events: IO[bytes] | None, labels: Sequence[str]
    ) -> None:
        self._predictions, self._events = predictions, events
        if predictions:
            predictions.write(_header(labels, self._LAST_COLUMNS))

    def add(self, machine: str, outcome: Outcome) -> None:
        if self._predictions:
            self._predictions.write(_rows(outcome))
        if self._events:
            self._events.write(_ENCODER.encode_lines(outcome.events))


class FleetRowFiles(RowFiles):
    """Machines are played out of turn, so their lines wait on disk until `finish` puts them in order."""

    _LAST_COLUMNS = (*RowFiles._LAST_COLUMNS, "asset")

    def __init__(
        self,
        predictions: IO[bytes] | None,
        events: IO[bytes] | None,
        labels: Sequence[str],
        cleanup: ExitStack,
    ) -> None:
        super().__init__(predictions, events, labels)
        self._row_spool, self._event_spool = Spool(cleanup), Spool(cleanup)

    def add(self, machine: str, outcome: Outcome) -> None:
        if self._predictions:
            self._row_spool.add(machine, _rows(outcome).replace(b"\n", b"," + _text_row([machine])))
        if self._events and outcome.events:
            named = ({"asset": machine} | msgspec.structs.asdict(event) for event in outcome.events)
            self._event_spool.add(machine, _ENCODER.encode_lines(named))

    def finish(self, log: FleetLog) -> None:
        """Predictions follow the rows of the log, and events their times."""
        if self._predictions:
            rows = {name: _lines(self._row_spool, name) for name in log.names}
            self._predictions.writelines(next(rows[name]) for name in log.machines())
        if self._events:
            events = (_lines(self._event_spool, name) for name in log.names)
            self._events.writelines(heapq.merge(*events, key=lambda line: msgspec.json.decode(line)["ts"]))


def _lines(spool: Spool, machine: str) -> Iterator[bytes]:
    return chain.from_iterable(map(io.BytesIO, spool.read(machine)))


def _header(labels: Sequence[str], last: Sequence[str]) -> bytes:
    """New columns go last, so that programs which count columns keep working. A label wins a clash."""
    taken = [*labels, "abnormal"]
    names = []
    for label in labels:
        taken.append(unused(f"{label}_p", taken, "_"))
        names += [label, taken[-1]]
    return _text_row([unused("ts", taken, "_"), *names, "abnormal", *(unused(n, taken, "_") for n in last)])


def _text_row(cells: Sequence[str]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerow(
        "'" * cell.startswith(_FORMULA_STARTS) + cell for cell in cells
    )
    return text.getvalue().encode()


def _rows(outcome: Outcome) -> bytes:
    pairs = zip(outcome.decisions.T * 1, outcome.probabilities.T, strict=True)
    columns = [outcome.ts, *(column for pair in pairs for column in pair)]
    columns += [outcome.abnormal * 1, np.round(outcome.severity, 4), *outcome.life_left.T]
    # JSON's encoder writes exact floats several times faster than `repr`. NaN becomes an empty cell.
    lines = _ENCODER.encode_lines(zip(*(column.tolist() for column in columns), strict=True))
    return lines.translate(None, b"[]null")
