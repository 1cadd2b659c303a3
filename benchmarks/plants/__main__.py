"""Alarms on real machines: the product with default settings, and simple peers on the same logs and wear.

python -m benchmarks.plants FOLDER [SETS...] [--seed N] [--no-peers]

FOLDER has a folder for each set, with a MACHINE.csv.gz for each machine (ts, then its channels) and an
events.csv (asset, start, end, fault). With +context, detectors are told the load and weather channels.
"""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.plants import measures, peers
from benchmarks.plants.detection import Detector, product
from benchmarks.plants.logs import PLANTS, matching, read_logs
from benchmarks.plants.wear import plant_wear
from benchmarks.streams import markdown

SETS = [
    "turbines",
    "turbines+context",
    "compressors",
    "vehicles",
    "vehicles+context",
    "bearings",
    "one-temperature",
]


def compare(folder: Path, name: str, detectors: dict[str, Detector], seed: int) -> str:
    kind = name.removesuffix("+context")
    plant, logs, rng = PLANTS[kind], read_logs(folder / kind), np.random.default_rng(seed)
    records = {title: measures.Record(plant, detector) for title, detector in detectors.items()}
    for log in logs:
        worn = plant_wear(log, plant, rng)
        context = matching(log.channels, plant.context) if name != kind else []
        for record in records.values():
            record.add(log, worn, context)
    table = markdown(measures.HEADER, ([title, *record.cells()] for title, record in records.items()))
    rows, days = sum(len(log.ts) for log in logs), next(iter(records.values())).healthy_days
    return f"## {name}\n\nMachines: {len(logs)}. Rows: {rows:,}. Healthy days: {days:,}.\n\n{table}\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("sets", nargs="*", help=f"by default all: {', '.join(SETS)}")
    parser.add_argument("--seed", type=int, default=0, help="moves the planted wear")
    parser.add_argument("--no-peers", action="store_true", help="measure only the product")
    arguments = parser.parse_intermixed_args()
    for name in (names := arguments.sets or SETS):
        if name not in SETS:
            parser.error(f"there is no set {name!r}; choose from {', '.join(SETS)}")
        if not (events := arguments.folder / name.removesuffix("+context") / "events.csv").exists():
            parser.error(f"{events} does not exist")
    detectors = {"ihomer": product} | ({} if arguments.no_peers else peers.PEERS)
    for name in names:
        print(compare(arguments.folder, name, detectors, arguments.seed), flush=True)
    print(measures.LEGEND, *([] if arguments.no_peers else [peers.SETTINGS]), sep="\n\n")


if __name__ == "__main__":
    main()
