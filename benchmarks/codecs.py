"""CPU time of each codec and of the waveform features, at one and ten times the size, beside a peer.

Run as `python -m benchmarks.codecs`. Bytes go through `feed` in 4 KiB chunks, as a port gives them, and the
time includes shaping each frame for the monitor.
"""

import csv
import io
import json
import os
import threading
import time
import tty
from collections.abc import Callable
from contextlib import closing
from typing import Any

import msgpack
import numpy as np
import serial
from scipy import signal, stats

from agent.monitor.settings import Waveform
from agent.monitor.signals.waveform import waveform_features
from agent.sources.settings import Source
from agent.sources.shaping import Shaper
from agent.sources.topics import TopicDecoder
from firmware_bridge.binary import BinaryDecoder
from firmware_bridge.decoder import Decoder
from firmware_bridge.firmware.micropython.ihomer_link import IhomerLink
from firmware_bridge.lines import LineDecoder
from firmware_bridge.port import SerialPort

NAMES = [f"channel{number}" for number in range(30)]
WAVEFORM = Waveform(12_000, bands={"low": (10, 500)}, lines={"inner": 162, "outer": 107})
Job = Callable[[], object]
Jobs = tuple[Job, Job | None]  # ours, and the peer's


def _frames(count: int) -> list[dict[str, float]]:
    rows = np.random.default_rng(0).normal(50, 20, (count, len(NAMES))).round(2).tolist()
    return [dict(zip(NAMES, row, strict=True)) for row in rows]


def _lines(count: int, line: Callable[[dict[str, float]], str]) -> bytes:
    return "".join(f"\n{line(frame)}" for frame in _frames(count)).encode() + b"\n"


def _feeding(decoder: Callable[[], Decoder], data: bytes, count: int) -> Job:
    def job() -> None:
        feed, shape = decoder().feed, Shaper(Source()).shape_all
        assert count == sum(len(shape(feed(data[i : i + 4096])).frames) for i in range(0, len(data), 4096))

    return job


def _json(count: int) -> Jobs:
    data = _lines(count, json.dumps)
    return _feeding(LineDecoder, data, count), lambda: all(map(json.loads, data[1:].splitlines()))


def _plotter(count: int) -> Jobs:
    data = _lines(count, lambda frame: ",".join(f"{name}:{value}" for name, value in frame.items()))

    def peer() -> None:
        for line in data.decode().split():
            {name: float(value) for name, value in (pair.split(":") for pair in line.split(","))}

    return _feeding(LineDecoder, data, count), peer


def _csv(count: int) -> Jobs:
    data = _lines(count, lambda frame: ",".join(map(str, frame.values())))

    def peer() -> None:
        for row in csv.DictReader(io.StringIO(data.decode()), NAMES):
            {name: float(value) for name, value in row.items()}

    return _feeding(lambda: LineDecoder(columns=NAMES), data, count), peer


def _binary(count: int) -> Jobs:
    link = IhomerLink(wire := io.BytesIO())
    for frame in _frames(count):
        link.send(frame)
    return _feeding(BinaryDecoder, wire.getvalue(), count), None


def _messages(payloads: list[bytes], peer: Callable[[bytes], Any]) -> Jobs:
    def job() -> None:
        decode = TopicDecoder(Source(), "t").decode
        assert all(decode("t", payload, retained=False, now=0) for payload in payloads)

    return job, lambda: all(map(peer, payloads))


def _bare(count: int) -> Jobs:
    messages = [(name, str(value).encode()) for frame in _frames(count) for name, value in frame.items()]

    def job() -> None:
        decode = TopicDecoder(Source(topics={name: name for name in NAMES}), "").decode
        assert count == sum(len(decode(*sent, retained=False, now=0)) for sent in messages)

    return job, None


def _pty(count: int) -> Jobs:
    data = _lines(count, json.dumps)[1:]

    def through_pty(read: Callable[[str, Job], None]) -> None:
        board, host = os.openpty()
        tty.setraw(host)
        with open(board, "wb", buffering=0) as end, open(host, "rb"):
            port = os.ttyname(host)
            read(port, threading.Thread(target=end.write, args=(data,)).start)

    def ours(path: str, start: Job) -> None:
        shape, left = Shaper(Source()).shape_all, count
        with closing(SerialPort(path, LineDecoder())) as port:
            start()
            while left:
                left -= len(shape(port.read(1)).frames)

    def peer(path: str, start: Job) -> None:
        with serial.Serial(path) as port:
            start()
            for _ in range(count):
                json.loads(port.readline())

    return lambda: through_pty(ours), lambda: through_pty(peer)


def _waveform(count: int) -> Jobs:
    samples = np.random.default_rng(0).normal(size=count).tolist()

    def peer() -> None:
        burst = signal.detrend(samples, type="constant")
        burst.std(), np.abs(burst).max(), stats.kurtosis(burst)
        signal.periodogram(burst, WAVEFORM.rate, "hann")
        ringing = signal.sosfilt(signal.butter(4, 0.25, "highpass", output="sos"), burst)
        signal.periodogram(np.abs(signal.hilbert(ringing)), WAVEFORM.rate, "hann")

    return lambda: waveform_features("accel", samples, WAVEFORM), peer


# name -> (jobs for a size, the smaller size, what is counted, the peer)
CASES: dict[str, tuple[Callable[[int], Jobs], int, str, str]] = {
    "JSON lines over a pty": (_pty, 100, "frame", "pyserial's readline and json.loads"),
    "JSON lines": (_json, 1000, "frame", "json.loads"),
    "Serial Plotter": (_plotter, 1000, "frame", "str.split and float, unchecked"),
    "CSV": (_csv, 1000, "frame", "csv.DictReader and float"),
    "binary": (_binary, 1000, "frame", ""),
    "MQTT, JSON": (
        lambda count: _messages([json.dumps(frame).encode() for frame in _frames(count)], json.loads),
        1000,
        "frame",
        "json.loads",
    ),
    "MQTT, msgpack": (
        lambda count: _messages(list(map(msgpack.packb, _frames(count))), msgpack.unpackb),
        1000,
        "frame",
        "msgpack.unpackb, unchecked",
    ),
    "MQTT, 30 bare numbers": (_bare, 100, "frame", ""),
    "waveform features": (_waveform, 12_000, "sample", "SciPy"),
}


def _cpu_seconds(job: Job) -> float:
    """The best of three runs, on this thread alone."""
    times = []
    for _ in range(3):
        start = time.thread_time()
        job()
        times.append(time.thread_time() - start)
    return min(times)


def measure() -> dict[str, dict[str, Any]]:
    """For each case, microseconds per unit at the two sizes, and the peer's at the larger."""
    results = {}
    for name, (jobs, size, unit, peer_name) in CASES.items():
        (small, _), (large, peer) = jobs(size), jobs(10 * size)
        results[name] = {
            "unit": unit,
            "size": size,
            "us": 1e6 * _cpu_seconds(small) / size,
            "us_at_10x": 1e5 * _cpu_seconds(large) / size,
            "peer": peer_name,
            "peer_us": peer and 1e5 * _cpu_seconds(peer) / size,
        }
    return results


if __name__ == "__main__":
    print("| 30 channels | µs | at ten times the size | peer, µs |\n|---|---|---|---|")
    for case, row in measure().items():
        peer_cell = f"{row['peer_us']:.3g} ({row['peer']})" if row["peer"] else ""
        print(f"| {case} | {row['us']:.3g} a {row['unit']} | {row['us_at_10x']:.3g} | {peer_cell} |")
