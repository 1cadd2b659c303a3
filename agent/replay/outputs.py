"""The files that a replay writes. None replaces an input, or an older file before it is complete."""

import csv
import io
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import combinations, product
from pathlib import Path
from typing import IO

import msgspec
import numpy as np

from agent.errors import InputError
from agent.monitor.outcome import Outcome
from agent.replay.job import Job
from agent.replay.logs.names import unused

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


def predictions_header(labels: Sequence[str]) -> bytes:
    """`ts`, each label's decision and probability, `abnormal` and `severity`. A label wins a clash."""
    taken = [*labels, "abnormal"]
    names = []
    for label in labels:
        taken.append(unused(f"{label}_p", taken, "_"))
        names += [label, taken[-1]]
    names = [unused("ts", taken, "_"), *names, "abnormal", unused("severity", taken, "_")]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerow(
        "'" * name.startswith(_FORMULA_STARTS) + name for name in names
    )
    return text.getvalue().encode()


def predictions_rows(outcome: Outcome) -> bytes:
    pairs = zip(outcome.decisions.T * 1, outcome.probabilities.T, strict=True)
    columns = [outcome.ts, *(column for pair in pairs for column in pair)]
    columns += [outcome.abnormal * 1, np.round(outcome.severity, 4)]
    # JSON's encoder writes exact floats several times faster than `repr`.
    return _ENCODER.encode_lines(zip(*(column.tolist() for column in columns), strict=True)).translate(
        None, b"[]"
    )


def event_lines(outcome: Outcome) -> bytes:
    return _ENCODER.encode_lines(outcome.events)
