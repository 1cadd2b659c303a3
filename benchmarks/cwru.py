"""Waveform features on the Case Western Reserve University bearing recordings.

Run as `python -m benchmarks.cwru FOLDER`. The folder holds normal.npy, inner-race.npy, outer-race.npy and
ball.npy: drive-end acceleration at 1,797 rpm, read as 12 kHz. Both halves of a recording come from one
bearing, so this shows that the features separate the faults, and not how they carry to another machine.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agent.monitor.frames import FrameBuilder, Frames
from agent.monitor.monitor import Monitor
from agent.monitor.settings import MonitorSettings, Waveform
from agent.monitor.signals.waveform import waveform_features

RATE, BURST = 12_000, 2048
FAULTS = ["inner-race", "outer-race", "ball"]
LINES = {"inner": 162.2, "outer": 107.4, "ball": 141.2}  # from the bearing's geometry and the shaft's speed
SETTINGS = MonitorSettings(labels=FAULTS, waveforms={"accel": Waveform(RATE, lines=LINES)})
Recording = NDArray[np.floating[Any]]


def strongest_line(recording: Recording) -> tuple[float, float]:
    """The envelope's strongest line between 40 and 300 Hz, and its level over the median one."""
    hertz = np.arange(40, 300, 0.25)
    waveform = Waveform(RATE, lines={str(line): float(line) for line in hertz})
    levels = np.array(waveform_features("accel", recording, waveform)[-len(hertz) :])
    best = levels.argmax()
    plateau = (levels > 0.9 * levels[best]) & (abs(hertz / hertz[best] - 1) < 0.05)  # a line's reach is 2%
    return float(hertz[plateau].mean()), float(levels[best] / np.median(levels))


def _frames(bursts: list[tuple[str, Recording]], *, labelled: bool) -> Frames:
    builder = FrameBuilder(SETTINGS)
    for state, burst in bursts:
        labels = {fault: fault == state for fault in FAULTS} if labelled else None
        builder.add({"accel": burst, "labels": labels})
    return builder.take()


def _bursts(recordings: dict[str, Recording], half: int) -> list[tuple[str, Recording]]:
    """One half of each recording, cut into bursts, one recording after the other."""
    halves = {state: np.array_split(recording, 2)[half] for state, recording in recordings.items()}
    return [
        (state, samples[start : start + BURST])
        for state, samples in halves.items()
        for start in range(0, len(samples) - BURST + 1, BURST)
    ]


def measure(folder: Path) -> dict[str, dict[str, float]]:
    """Teach a monitor the first halves, then show it the second halves, shuffled and without labels."""
    recordings = {state: np.load(folder / f"{state}.npy") for state in ["normal", *FAULTS]}
    monitor, tests = Monitor(SETTINGS), _bursts(recordings, 1)
    monitor.process(_frames(_bursts(recordings, 0), labelled=True))
    tests = [tests[index] for index in np.random.default_rng(0).permutation(len(tests))]
    decisions = monitor.process(_frames(tests, labelled=False)).decisions
    results = {}
    for state, recording in recordings.items():
        rows = decisions[[shown == state for shown, _ in tests]]
        right = (rows == [fault == state for fault in FAULTS]).all(axis=1)
        hertz, contrast = strongest_line(recording)
        results[state] = {
            "line_hz": hertz,
            "contrast": contrast,
            "right": right.sum().item(),
            "bursts": len(rows),
        }
    return results


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    print("| recording | strongest envelope line | over the median line | bursts named exactly |")
    print("|---|---|---|---|")
    for name, row in measure(Path(sys.argv[1])).items():
        print("| {} | {line_hz:.1f} Hz | {contrast:.1f}x | {right} of {bursts} |".format(name, **row))
