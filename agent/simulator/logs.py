"""A simulated run as files."""

import csv
from collections.abc import Iterable
from typing import IO

import msgspec

from agent.simulator.machine import Machine
from agent.simulator.pump import FAULTS
from agent.simulator.wear import WorkOrder
from agent.times import iso

_CHUNK = 8192


def write_csv(machine: Machine, file: IO[bytes], *, labelled: bool) -> None:
    faults = FAULTS if labelled else ()
    file.write(",".join(["ts", *machine.channels, *faults]).encode() + b"\n")
    for first in range(0, len(machine.ts), _CHUNK):
        rows = slice(first, first + _CHUNK)
        columns = [machine.ts[rows], *machine.readings[rows].T, *machine.labels[rows, : len(faults)].T * 1]
        # A JSON array of numbers is a CSV row in brackets, and is encoded many times faster.
        lines = msgspec.json.Encoder().encode_lines(
            zip(*(column.tolist() for column in columns), strict=True)
        )
        file.write(lines.translate(None, b"[]").replace(b"null", b""))  # a missing reading is an empty cell


def write_jsonl(machine: Machine, file: IO[bytes], *, labelled: bool) -> None:
    file.writelines(msgspec.json.encode(frame) + b"\n" for frame in machine.frame_objects(labelled=labelled))


def write_orders(orders: Iterable[WorkOrder], file: IO[str]) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(["id", "start", "end", "fault", "arrived"])
    writer.writerows([o.id, iso(o.start), iso(o.end), o.fault, iso(o.arrived)] for o in orders)
