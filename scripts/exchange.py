"""Swap checkpoints between architectures: ``exchange.py write|read FOLDER``, run by arm.sh on each."""

import platform
import sys
from pathlib import Path

import numpy as np

from ihomer_lite import LEARNERS, from_bytes

FEATURES, LABELS = list("abcdef"), ["high", "ring", "both"]
TOLERANCE = 1e-3  # sums are ordered and fused differently on each architecture


def stream(rows: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    X = np.random.default_rng(seed).normal(size=(rows, len(FEATURES)))
    high, ring = X[:, 0] > 0.5, np.hypot(X[:, 1], X[:, 2]) > 1.5
    return X, np.column_stack([high, ring, high & ring])


def write(folder: Path) -> None:
    """Each learner's full and compact checkpoint, beside what it predicts here."""
    for name, learner in LEARNERS.items():
        model = learner(FEATURES, LABELS)
        model.learn(*stream(3000, seed=0))
        for form in ("full", "compact"):
            path = folder / f"{platform.machine()}-{name}-{form}.model"
            path.write_bytes(model.to_bytes(compact=form == "compact"))
            np.save(
                path.with_suffix(".npy"), from_bytes(path.read_bytes()).predict(stream(200, seed=1)[0])[0]
            )


def read(folder: Path) -> None:
    """Every checkpoint must predict as it did where it was made, and go on learning."""
    gaps, scores = {}, {}
    for path in sorted(folder.glob("*.model")):
        model = from_bytes(path.read_bytes())
        probabilities, _ = model.predict(stream(200, seed=1)[0])
        gaps[path.stem] = np.abs(probabilities - np.load(path.with_suffix(".npy"))).max()
        X, Y = stream(500, seed=2)
        scores[path.stem] = (model.test_then_train(X, Y)[1][:, 0] == Y[:, 0]).mean()
    print(
        f"{platform.machine()} read {len(gaps)} checkpoints; probabilities differ by {max(gaps.values()):.1e}"
    )
    if failed := [name for name in gaps if not (gaps[name] <= TOLERANCE and scores[name] > 0.85)]:
        sys.exit(
            "\n".join(f"{name}: off by {gaps[name]:.1e}, then {scores[name]:.0%} right" for name in failed)
        )


{"write": write, "read": read}[sys.argv[1]](Path(sys.argv[2]))
