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
    lines = [[folder.name, *scores(folder, read_orders(folder), seed)] for folder in folders]
    header = ["set", "micro F1", "precision", "macro average precision"]
    return f"## One order for each fault\n\n{markdown(header, lines)}"


def scores(folder: Path, orders: list[dict[str, str]], seed: int) -> list[float]:
    """Micro F1, precision and macro average precision."""
    (faults, rows, truth), predicted = read_truth(folder), predictions(folder, orders, seed)
    named, chances = (np.column_stack([predicted[x + end][rows] for x in faults]) for end in ("", "_p"))
    decided = (score(truth, named > 0, average="micro") for score in (f1_score, precision_score))
    return [*map(float, decided), float(average_precision_score(truth, chances))]


def untaught(folder: Path, seed: int) -> str:
    """Each fault is left out of the orders in turn, with every order that it has a part in."""
    (faults, rows, truth), orders, lines = read_truth(folder), read_orders(folder), []
    for column, fault in enumerate(faults):
        predicted = predictions(folder, [x for x in orders if fault not in x["fault"].split("+")], seed)
        own, others = truth[:, column], [(place, x) for place, x in enumerate(faults) if x != fault]
        wrong = np.array([(predicted[name][rows] > 0) & ~truth[:, place] for place, name in others])[:, own]
        most = others[wrong.sum(axis=1).argmax()][1] if wrong.any() else None
        lines.append([fault, f"{wrong.any(axis=0).mean():.1%}", most])
    header = ["untaught fault", "rows with a wrong name", "most often"]
    return f"## {folder.name}, with each fault untaught in turn\n\n{markdown(header, lines)}"


def read_truth(folder: Path) -> tuple[list[str], np.ndarray, np.ndarray]:
    names, table = read_table(folder / "truth.csv.gz")
    return names[1:], table[:, 0].astype(int), table[:, 1:] > 0


def read_orders(folder: Path) -> list[dict[str, str]]:
    with (folder / "orders.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def predictions(folder: Path, orders: list[dict[str, str]], seed: int) -> np.ndarray:
    with TemporaryDirectory() as scratch:
        table, out = Path(scratch, "orders.csv"), Path(scratch, "predictions.csv")
        with table.open("w", newline="") as file:
            writer = csv.DictWriter(file, list(orders[0]))
            writer.writeheader()
            writer.writerows(orders)
        replay(Job(logs=(folder / "log.csv.gz",), orders=table, predictions=out, seed=seed))
        return np.genfromtxt(out, delimiter=",", names=True)
