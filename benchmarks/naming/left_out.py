"""What each part of naming is worth, found by switching it off."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from benchmarks.naming.recordings import predictions, read_orders, read_truth, scores
from benchmarks.streams import markdown

_TOGETHER, _NAMING = "agent.monitor.faults.orders.together", "agent.monitor.faults.naming.Naming.name"


def _all_companions() -> AbstractContextManager[Any]:
    return patch(_TOGETHER, lambda sets: np.ones((sets.shape[1],) * 2, bool))


def _no_companions() -> AbstractContextManager[Any]:
    return patch(_TOGETHER, lambda sets: np.eye(sets.shape[1], dtype=bool))


_WITHOUT: dict[str, Callable[[], AbstractContextManager[Any]]] = {
    "nothing": nullcontext,
    "the signatures": lambda: patch(_NAMING),
    "the learner": lambda: patch(
        "ihomer_lite.Learner.seen", property(lambda x: np.zeros(len(x.labels), bool))
    ),
    "other faults as absent": _all_companions,
    "the label clusters": _no_companions,
}


def each_part(folders: list[Path], seed: int) -> str:
    lines = []
    for part, switch_off in _WITHOUT.items():
        with switch_off():
            found = [scores(folder, read_orders(folder), seed) for folder in folders]
        lines.append([part, *(", ".join(f"{score:.2f}" for score in each) for each in found)])
    table = markdown(["left out", *(folder.name for folder in folders)], lines)
    second = []
    for part in ("nothing", "the label clusters"):
        with _WITHOUT[part]():
            second.append([part, *(f"{_companion_named(folder, seed):.0%}" for folder in folders)])
    return (
        f"## Leaving out each part: micro F1, precision, macro average precision\n\n{table}\n\n"
        "## A companion that the last of three orders omits: the share of later rows that name it\n\n"
        + markdown(["left out", *(folder.name for folder in folders)], second)
    )


def _companion_named(folder: Path, seed: int) -> float:
    """Each fault of the first three orders gets a second name, which two thirds of its episode report."""
    (faults, rows, truth), orders = read_truth(folder), read_orders(folder)
    thirds = []
    for order in orders[:3]:
        start, end = (datetime.fromisoformat(order[key]) for key in ("start", "end"))
        for part in range(3):
            times = {"start": start + (end - start) * part / 3, "end": start + (end - start) * (part + 1) / 3}
            named = order["fault"] + f"+with_{order['fault']}" * (part < 2)
            written = {key: time.isoformat(" ", "seconds") for key, time in times.items()}
            thirds.append(order | written | {"id": f"{order['id']}-{part}", "fault": named})
    predicted = predictions(folder, thirds + orders[3:], seed)
    alone = truth & (truth.sum(axis=1, keepdims=True) == 1)
    named_rows = [
        predicted[f"with_{x['fault']}"][rows[alone[:, faults.index(x["fault"])]]] for x in orders[:3]
    ]
    return float(np.concatenate(named_rows).mean())
