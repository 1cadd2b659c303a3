"""River's learners, one for each label and at their defaults, run test-then-train like ours."""

import pickle
import time
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
from river import forest, linear_model, preprocessing, tree

from benchmarks.streams import Stream

PEERS: dict[str, Callable[[], Any]] = {
    "river-arf": lambda: forest.ARFClassifier(seed=0),
    "river-hat": lambda: tree.HoeffdingAdaptiveTreeClassifier(seed=0),
    "river-logistic": lambda: preprocessing.StandardScaler() | linear_model.LogisticRegression(),
}


def run(peer: str, stream: Stream) -> dict[str, float]:
    """The peer's scores, its CPU seconds (without making the dicts), and the size of its pickle."""
    models = {label: PEERS[peer]() for label in stream.labels}
    probabilities = np.zeros(stream.Y.shape)
    waiting: deque[tuple[dict[str, float], dict[str, bool]]] = deque()
    rows = list(stream.dicts())
    start = time.process_time()
    for index, row in enumerate(rows):
        probabilities[index] = [model.predict_proba_one(row[0]).get(True, 0) for model in models.values()]
        waiting.append(row)
        if len(waiting) > stream.delay:
            x, y = waiting.popleft()
            for label, truth in y.items():
                models[label].learn_one(x, truth)
    cost = {"seconds": time.process_time() - start, "bytes": len(pickle.dumps(models))}
    return stream.score(probabilities, probabilities > 0.5) | cost
