"""Short public recordings, in which each faulty row is known."""

from pathlib import Path

import numpy as np

from agent.monitor.monitor import Monitor
from agent.monitor.settings import BaselineSettings, MonitorSettings
from agent.times import instant
from benchmarks.logged import logged, read_table
from benchmarks.streams import markdown

_SKAB_BASELINE_ROWS = 400
_TEP_LEAD_ROWS, _TEP_RUN_ROWS, _TEP_INTERVAL = 500, 960, 180


def skab(folder: Path) -> str:
    baseline = BaselineSettings(duration=0, frames=_SKAB_BASELINE_ROWS)
    alarms, truths = [], []
    for path in sorted(folder.glob("*/*.csv")):
        names, table = read_table(path, delimiter=";", first=instant)
        if "anomaly" not in names:
            continue
        label = names.index("anomaly")
        monitor = Monitor(MonitorSettings(channels=names[1:label], baseline=baseline))
        alarms.append(monitor.process(logged(table[:, 0], table[:, 1:label])).abnormal[_SKAB_BASELINE_ROWS:])
        truths.append(table[_SKAB_BASELINE_ROWS:, label] > 0)
    return _scores(f"SKAB: the first {_SKAB_BASELINE_ROWS} rows of each run are its baseline", alarms, truths)


def tep(folder: Path) -> str:
    names, log = read_table(folder / "log.csv.gz", first=instant)
    truth = read_table(folder / "truth.csv.gz")[1].astype(int)
    ts = log[0, 0] + _TEP_INTERVAL * np.arange(_TEP_LEAD_ROWS + _TEP_RUN_ROWS)
    alarms, truths = [], []
    for run in np.split(truth, len(truth) // _TEP_RUN_ROWS):
        readings = np.vstack([log[:_TEP_LEAD_ROWS, 1:], log[run[:, 0], 1:]])
        outcome = Monitor(MonitorSettings(channels=names[1:])).process(logged(ts, readings))
        alarms.append(outcome.abnormal[_TEP_LEAD_ROWS:])
        truths.append(run[:, 1:].any(axis=1))
    return _scores(f"Tennessee Eastman: each test run follows {_TEP_LEAD_ROWS} sound rows", alarms, truths)


def _scores(title: str, alarms: list[np.ndarray], truths: list[np.ndarray]) -> str:
    alarm, faulty = np.concatenate(alarms), np.concatenate(truths)
    f1 = 2 * (alarm & faulty).sum() / (alarm.sum() + faulty.sum())
    row = [len(alarms), f"{alarm[faulty].mean():.1%}", f"{alarm[~faulty].mean():.1%}", f1]
    return f"## {title}\n\n" + markdown(["runs", "faulty rows in alarm", "sound rows in alarm", "F1"], [row])
