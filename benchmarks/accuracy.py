"""The learners beside River's on a folder of streams, as Markdown.

python -m benchmarks.accuracy FOLDER --targets targets.csv --jobs 2 --peer-cache peers.json

A stream is NAME.csv.gz, with labels in its `fault_*` columns. Every row is predicted, then learnt late.
"""

import argparse
import csv
import json
import resource
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor, as_completed
from functools import lru_cache, partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import river

from benchmarks import peers
from benchmarks.streams import SUFFIX, load, markdown, synthetic
from ihomer_lite import LEARNERS, LateLabels, from_bytes
from ihomer_lite.base import DEFAULT_BUDGET
from ihomer_lite.ihomer import PARTS

BUDGETS = {
    "256 KiB": 2**18,
    "512 KiB": 2**19,
    "1 MiB": 2**20,
    "2 MiB": 2**21,
    "4 MiB": 2**22,
    "16 MiB": 2**24,
}
COMPACT_STREAM, COMPACT_ROWS = "gearbox", 2000
ALONE = "ihomer-paper"
SCORES = {"micro_f1": "F1", "macro_ap": "AP"}
LONG_RUN, BATCH = 5_000_000, 10_000
Source = tuple[Path, str, int]  # what `load` takes
Result = dict[str, Any]

_load = lru_cache(maxsize=1)(load)


def run_learner(source: Source, learner: str, budget: int, without: tuple[str, ...], seed: int) -> Result:
    """Scores and drifts; nothing if the stream does not fit the budget."""
    stream = _load(*source)
    try:
        model = stream.new(
            learner, memory_budget=budget, seed=seed, **{"without": without} if without else {}
        )
    except ValueError as error:
        if "too small" not in str(error):
            raise
        return {}
    probabilities, decisions = model.test_then_train(stream.X, stream.Y, stream.delay)
    at_half = stream.score(probabilities, probabilities > 0.5)["micro_f1"]
    return stream.score(probabilities, decisions) | {"f1_at_half": at_half, "drifts": model.take_drifts()}


def run_peer(source: Source, peer: str) -> Result:
    return peers.run(peer, _load(*source))


def run_compact(source: Source, learner: str, seed: int) -> list[float]:
    """The sizes in KiB of both kinds of checkpoint, and what the compact one loses on the last rows."""
    stream, losses = _load(*source), []
    cut = len(stream.X) - min(COMPACT_ROWS, len(stream.X) // 2)
    X, Y, rest = stream.X[cut:], stream.Y[cut:], slice(cut, None)
    for delay, learns in ((stream.delay, False), (stream.delay, True), (0, True)):
        model = stream.new(learner, seed=seed)
        model.test_then_train(stream.X[:cut], stream.Y[:cut], delay)
        checkpoints = model.to_bytes(), model.to_bytes(compact=True)
        full, compact = (
            stream.score(*(twin.test_then_train(X, Y, delay) if learns else twin.predict(X)), rest)
            for twin in map(from_bytes, checkpoints)
        )
        losses += [full[score] - compact[score] for score in SCORES]
    return [*(len(data) / 1024 for data in checkpoints), *losses]


def run_long(learner: str) -> list[Any]:
    """The process's peak memory after each fifth of a long stream, in MiB."""
    model = synthetic(1, 12, 4).new(learner)
    late, peaks = LateLabels(model), []
    for start in range(0, LONG_RUN, BATCH):
        batch = synthetic(BATCH, 12, 4, seed=start)
        labels = np.roll(batch.Y, start // 100_000, axis=1)  # the meaning changes now and then
        late.step(batch.X, labels, np.arange(start - 199, start + BATCH - 199).clip(0))
        if (start + BATCH) % (LONG_RUN // 5) == 0:
            peaks.append(f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.1f}")
    return [learner, *peaks]


class Report:
    """Each public method gives one section."""

    def __init__(self, options: argparse.Namespace, pool: ProcessPoolExecutor) -> None:
        self._options, self._pool = options, pool
        self._targets: dict[str, dict[str, str]] = {}
        if options.targets:
            with options.targets.open(encoding="utf-8-sig", newline="") as file:
                self._targets = {row["stream"]: row for row in csv.DictReader(file)}
        found = sorted(path.name.removesuffix(SUFFIX) for path in options.folder.glob("*" + SUFFIX))
        self._streams = options.streams or [
            name for name in self._targets | dict.fromkeys(found) if name in found
        ]
        if missing := [name for name in self._streams or ["*"] if name not in found]:
            raise SystemExit(f"{options.folder} has no {missing[0]}{SUFFIX}")
        self._runs: dict[tuple[Any, ...], Future[Result]] = {}

    def scores(self) -> str:
        runs = self._each_learner()
        results = self._peer_results()
        for name in self._streams:
            results[name] = {learner: run.result() for learner, run in runs[name].items()} | results[name]
        columns, text = [*LEARNERS, *peers.PEERS], []
        for title, score in (("Macro average precision", "macro_ap"), ("Micro F1", "micro_f1")):
            rows = []
            for name in self._streams:
                cells = [results[name][column].get(score, "not run") for column in columns]
                target = self._targets.get(name, {}).get(score)
                verdict = target and target + ("" if cells[0] >= float(target) else " (missed)")
                rows.append([name, self._source(name)[2], verdict, *cells])
            text.append(f"### {title}\n\n" + markdown(["stream", "delay", "target", *columns], rows))
        return "\n\n".join(text)

    def drift(self) -> str:
        rows = [
            [name, *(_alarms(run.result()["drifts"]) for run in runs.values())]
            for name, runs in self._each_learner().items()
        ]
        return "### Drift alarms\n\n" + markdown(["stream", *LEARNERS], rows)

    def seeds(self) -> str:
        rows = []
        for name in self._streams:
            runs = [self._run(name, seed=seed) for seed in range(self._options.seeds)]
            row: list[Any] = [name]
            for score in SCORES:
                values = [run.result()[score] for run in runs]
                row += [self._targets.get(name, {}).get(score), fmean(values), min(values)]
            rows.append(row)
        header = [f"{score} {kind}" for score in SCORES.values() for kind in ("target", "mean", "least")]
        return f"### Over {self._options.seeds} seeds\n\n" + markdown(["stream", *header], rows)

    def parts(self) -> str:
        return "### Leaving out each part\n\n" + self._left_out("ihomer", list(zip(PARTS)))

    def alone(self) -> str:
        text = "### Leaving out parts of iHOMER+ alone\n\n"
        text += self._left_out(ALONE, [("clusters",), ("views",), ("clusters", "views")])
        mlhat = {}
        if self._options.mlhat:
            with self._options.mlhat.open(encoding="utf-8-sig", newline="") as file:
                mlhat = {row["stream"]: row for row in csv.DictReader(file) if row["peer"] == "mlhat"}
        rows = []
        for name in self._streams:
            ours, theirs = self._run(name, ALONE).result(), mlhat.get(name, {})
            figures = [ours["macro_ap"], theirs.get("macro_ap"), ours["f1_at_half"], theirs.get("micro_f1")]
            rows.append([name, *figures, ours["micro_f1"], theirs.get("micro_f1_best_threshold")])
        header = ["AP", "MLHAT's", "F1 at 0.5", "MLHAT's", "F1, learnt thresholds", "MLHAT's, best threshold"]
        return f"{text}\n\n### Beside the authors' MLHAT code\n\n" + markdown(["stream", *header], rows)

    def budgets(self) -> str:
        runs = {name: [self._run(name, budget=size) for size in BUDGETS.values()] for name in self._streams}
        rows = [
            [name, *(run.result().get("macro_ap", "refused") for run in row)] for name, row in runs.items()
        ]
        if fitting := [row[1:] for row in rows if "refused" not in row]:
            rows.append(
                [f"mean of the {len(fitting)} that always fit", *map(fmean, zip(*fitting, strict=True))]
            )
        return "### Memory budgets\n\n" + markdown(["stream", *BUDGETS], rows)

    def compact(self) -> str:
        name = COMPACT_STREAM if COMPACT_STREAM in self._streams else self._streams[0]
        rows = []
        for learner in LEARNERS:
            run = partial(run_compact, self._source(name), learner)
            results = np.array(list(self._pool.map(run, range(self._options.seeds))))
            losses = [f"{loss.mean():z.3f} ({loss.max():z.3f})" for loss in results.T[2:]]
            rows.append([learner, *map(round, results[0, :2]), *losses])
        ways = [f"{score}, {way}" for way in ("frozen", "delay", "no delay") for score in SCORES.values()]
        header = ["learner", "full, KiB", "compact, KiB", *ways]
        return f"### Compact checkpoints on {name}\n\n" + markdown(header, rows)

    def memory(self) -> str:
        with ProcessPoolExecutor(self._options.jobs, max_tasks_per_child=1) as fresh:
            rows = list(fresh.map(run_long, LEARNERS))
        header = ["peak MiB after", *(f"{LONG_RUN * fifth // 5:,} rows" for fifth in range(1, 6))]
        return "### Process memory\n\n" + markdown(header, rows)

    def _source(self, name: str) -> Source:
        return self._options.folder, name, int(self._targets.get(name, {}).get("label_delay") or 0)

    def _run(
        self,
        name: str,
        learner: str = "ihomer",
        budget: int = DEFAULT_BUDGET,
        without: tuple[str, ...] = (),
        seed: int = 0,
    ) -> Future[Result]:
        """Sections share the runs that they have in common."""
        key = self._source(name), learner, budget, without, seed
        if key not in self._runs:
            self._runs[key] = self._pool.submit(run_learner, *key)
        return self._runs[key]

    def _left_out(self, learner: str, choices: list[tuple[str, ...]]) -> str:
        runs = {
            name: [self._run(name, learner, without=parts) for parts in [(), *choices]]
            for name in self._streams
        }
        scores = {name: np.array([run.result()["macro_ap"] for run in row]) for name, row in runs.items()}
        scores["mean"] = np.mean(list(scores.values()), axis=0)
        rows = [
            [name, whole, *(f"{score - whole:+z.3f}" for score in rest)]
            for name, (whole, *rest) in scores.items()
        ]
        return markdown(["stream", "whole", *map(" and ".join, choices)], rows)

    def _each_learner(self) -> dict[str, dict[str, Future[Result]]]:
        return {name: {learner: self._run(name, learner) for learner in LEARNERS} for name in self._streams}

    def _peer_results(self) -> dict[str, dict[str, Result]]:
        path = self._options.peer_cache
        cache = json.loads(path.read_text()) if path and path.exists() else {}

        def key(name: str, peer: str) -> str:
            return f"{name}, delay {self._source(name)[2]}, {peer} {river.__version__}"

        runs = {
            self._pool.submit(run_peer, self._source(name), peer): key(name, peer)
            for name in self._streams
            for peer in self._options.run_peers
            if key(name, peer) not in cache
        }
        for run in as_completed(runs):
            cache[runs[run]] = run.result()
            if path:  # after each, so that an interrupted run keeps what it has
                path.write_text(json.dumps(cache, indent=1))
        return {
            name: {peer: cache.get(key(name, peer), {}) for peer in peers.PEERS} for name in self._streams
        }


def _alarms(drifts: list[Any]) -> str:
    """The rows at which each kind was raised, or a count if they are many."""
    texts = []
    for kind in sorted({drift.kind for drift in drifts}):
        rows = [str(drift.row) for drift in drifts if drift.kind == kind]
        texts.append(f"{kind} at {', '.join(rows)}" if len(rows) <= 4 else f"{kind} {len(rows)} times")
    return "; ".join(texts) or "none"


SECTIONS: dict[str, Callable[[Report], str]] = {
    section.__name__: section
    for section in (
        Report.scores,
        Report.seeds,
        Report.drift,
        Report.parts,
        Report.alone,
        Report.budgets,
        Report.compact,
        Report.memory,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    option = parser.add_argument
    option("folder", type=Path)
    option("--targets", type=Path, help="a CSV of stream, label_delay, micro_f1, macro_ap; else no delay")
    option("--streams", nargs="+", help="default: all in the folder")
    option(
        "--sections", nargs="+", choices=SECTIONS, default=[*SECTIONS][:-1], help="default: all but memory"
    )
    option("--memory", action="store_true", help=f"add the memory section, of {LONG_RUN:,} rows a learner")
    option("--seeds", type=int, default=10, help="for the sections seeds and compact")
    option("--mlhat", type=Path, help="a CSV of results of the authors' MLHAT code, for the section alone")
    option("--jobs", type=int, default=1, help="processes to run at once")
    option("--peer-cache", type=Path, help="keeps River's results between runs")
    option(
        "--run-peers", nargs="*", choices=peers.PEERS, default=[*peers.PEERS], help="others: from the cache"
    )
    options = parser.parse_args()
    with ProcessPoolExecutor(options.jobs) as pool:
        report = Report(options, pool)
        for section in dict.fromkeys(options.sections + ["memory"] * options.memory):
            print(SECTIONS[section](report), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
