"""Recorded faults through `replay`. Each comes once with its order, and the later rows are scored."""

import csv
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.metrics import average_precision_score, f1_score, precision_score

from agent.replay.job import Job
from agent.replay.run import replay
from benchmarks.logged import read_table
from benchmarks.streams import markdown


def taught(folders: list[Path], seed: int) -> str:
    lines = []
    for folder in folders:
        faults, rows, truth = _truth(folder)
        predicted = _predictions(folder, _orders(folder), seed)
        named, chances = (np.column_stack([predicted[x + end][rows] for x in faults]) for end in ("", "_p"))
        scores = (score(truth, named > 0, average="micro") for score in (f1_score, precision_score))
        lines.append([folder.name, len(faults), *map(float, scores), average_precision_score(truth, chances)])
    header = ["set", "faults", "micro F1", "precision", "macro average precision"]
    return f"## One order for each fault\n\n{markdown(header, lines)}"


def untaught(folder: Path, seed: int) -> str:
    """Each fault is left out of the orders in turn, with every order that it has a part in."""
    (faults, rows, truth), orders, lines = _truth(folder), _orders(folder), []
    for column, fault in enumerate(faults):
        predicted = _predictions(folder, [x for x in orders if fault not in x["fault"].split("+")], seed)
        own, others = truth[:, column], [(place, x) for place, x in enumerate(faults) if x != fault]
        wrong = np.array([(predicted[name][rows] > 0) & ~truth[:, place] for place, name in others])[:, own]
        most = others[wrong.sum(axis=1).argmax()][1] if wrong.any() else None
        lines.append([fault, f"{wrong.any(axis=0).mean():.1%}", most])
    header = ["untaught fault", "rows with a wrong name", "most often"]
    return f"## {folder.name}, with each fault untaught in turn\n\n{markdown(header, lines)}"


def _truth(folder: Path) -> tuple[list[str], np.ndarray, np.ndarray]:
    names, table = read_table(folder / "truth.csv.gz")
    return names[1:], table[:, 0].astype(int), table[:, 1:] > 0


def _orders(folder: Path) -> list[dict[str, str]]:
    with (folder / "orders.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def _predictions(folder: Path, orders: list[dict[str, str]], seed: int) -> np.ndarray:
    with TemporaryDirectory() as scratch:
        table, out = Path(scratch, "orders.csv"), Path(scratch, "predictions.csv")
        with table.open("w", newline="") as file:
            writer = csv.DictWriter(file, list(orders[0]))
            writer.writeheader()
            writer.writerows(orders)
        replay(Job(logs=(folder / "log.csv.gz",), orders=table, predictions=out, seed=seed))
        return np.genfromtxt(out, delimiter=",", names=True)
