"""Replay as a whole process against the learner alone, its memory, its readers and its report.

python -m benchmarks.replay [--rows N]
"""

import argparse
import gzip
import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np

from agent.monitor.frames import Floats
from agent.replay.logs.layout import lay_out
from agent.replay.logs.options import Notes, ReadOptions
from agent.replay.logs.stream import LogStream
from agent.replay.logs.survey import open_table
from agent.replay.logs.text import LogFile
from ihomer_lite import IHomerPlus

CHANNELS = [f"c{number}" for number in range(30)]
LABELS = [f"fault_{number}" for number in range(8)]
_CHUNK, _RUN = 10_000, 200
# `ru_maxrss` would start from this parent's peak, so the child reads its own from /proc.
_MEASURED = """\
import atexit, re, runpy, sys, time
peak = lambda: re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
atexit.register(lambda: print(time.process_time(), peak(), file=sys.stderr))
runpy.run_module("agent", run_name="__main__")
"""


def chunks(rows: int) -> Iterator[tuple[Floats, Floats, Floats]]:
    """Times, readings and labels. Each fault comes in runs, a tenth of the time, and moves a few channels."""
    rng = np.random.default_rng(0)
    effects = rng.normal(size=(len(LABELS), len(CHANNELS))) * (rng.random((len(LABELS), len(CHANNELS))) < 0.2)
    for first in range(0, rows, _CHUNK):
        labels = (rng.random((_CHUNK // _RUN, len(LABELS))) < 0.1).repeat(_RUN, axis=0)
        readings = (50 + 2 * labels @ effects + rng.normal(size=(_CHUNK, len(CHANNELS)))).round(3)
        left = rows - first
        yield 1767225600.0 + first + np.arange(_CHUNK)[:left], readings[:left], labels[:left] * 1.0


def write_csv(path: Path, rows: int) -> Path:
    with path.open("wb") as file:
        file.write(",".join(["ts", *CHANNELS, *LABELS]).encode() + b"\n")
        for ts, readings, labels in chunks(rows):
            table = zip(ts.tolist(), readings.tolist(), labels.astype(int).tolist(), strict=True)
            file.write(msgspec.json.Encoder().encode_lines(table).translate(None, b"[]"))
    return path


def learner_seconds(rows: int) -> float:
    model, spent = IHomerPlus(features=CHANNELS, labels=LABELS), 0.0
    for _, readings, labels in chunks(rows):
        start = time.process_time()
        model.test_then_train(readings, labels)
        spent += time.process_time() - start
    return spent


def replay_process(log: Path, *options: str) -> tuple[float, float]:
    """CPU seconds and peak MiB."""
    command = [sys.executable, "-c", _MEASURED, "replay", str(log), "--labels", "fault_*", "--json", *options]
    seconds, kibibytes = subprocess.run(command, capture_output=True, check=True).stderr.split()[-2:]
    return float(seconds), int(kibibytes) / 1024


def other_forms(log: Path, rows: int) -> dict[str, Path]:
    paths = {form: log.with_name(form) for form in ("gzip", "european", "gaps", "jsonl")}
    with log.open("rb") as plain, gzip.open(paths["gzip"], "wb", 1) as packed:
        shutil.copyfileobj(plain, packed)
    header, *lines = log.read_text().splitlines()
    dated = (
        time.strftime("%d.%m.%Y %H:%M:%S;", time.gmtime(float(ts))) + rest.replace(",", ";").replace(".", ",")
        for ts, rest in (line.split(",", 1) for line in lines)
    )
    paths["european"].write_text("\n".join([header.replace(",", ";"), *dated]))
    paths["gaps"].write_text(log.read_text().replace(",50.0,", ",,").replace(",49.5,", ",n/a,"))
    with paths["jsonl"].open("wb") as file:
        for chunk in chunks(rows):
            frames = (
                dict(zip(["ts", *CHANNELS, *LABELS], row, strict=True))
                for row in np.column_stack(chunk).tolist()
            )
            file.write(msgspec.json.Encoder().encode_lines(frames))
    return paths


def reading_seconds(log: Path) -> float:
    start, options, notes = time.process_time(), ReadOptions(labels=("fault_*",)), Notes()
    for _ in LogStream(lay_out([open_table(LogFile(log.name, log))], options, notes), options, notes):
        pass
    return time.process_time() - start


def measure(rows: int = 1_000_000) -> dict[str, float]:
    """Times are CPU seconds. `small` is a tenth of `rows`."""
    found: dict[str, float] = {"rows": rows}
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "report.html")
        for size, count in (("small", rows // 10), ("large", rows)):
            log = write_csv(Path(scratch, f"{size}.csv"), count)
            found[f"{size}_learner_seconds"] = learner = learner_seconds(count)
            found[f"{size}_replay_seconds"], found[f"{size}_peak_mib"] = seconds, _ = replay_process(log)
            found[f"{size}_times_the_learner"] = seconds / learner
            found[f"{size}_with_report_seconds"], _ = replay_process(log, "--report", str(report))
            found[f"{size}_report_kib"] = report.stat().st_size / 1024
        small = Path(scratch, "small.csv")
        for form, path in ({"csv": small} | other_forms(small, rows // 10)).items():
            found[f"reading_{form}_us_per_row"] = reading_seconds(path) / (rows // 10) * 1e6
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    figures = measure(parser.parse_args().rows)
    print(json.dumps({name: round(figure, 2) for name, figure in figures.items()}, indent=2))
