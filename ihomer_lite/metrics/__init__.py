"""Multi-label scores over a stream, in constant memory.

Every `update` takes a batch of rows. `truth` is (n, labels) of 0, 1 and NaN, and an unknown (NaN) label
is left out of every score. A score that is not defined, such as recall with no positives, is NaN.

>>> scores = Scores(["bearing", "leak"])
>>> scores.update([[1, 0], [0, 1]], probabilities=[[0.9, 0.2], [0.1, 0.4]], decisions=[[1, 0], [0, 0]])
>>> round(scores.summary()["micro_f1"], 3), scores.summary()["macro_ap"]
(0.667, 1.0)
"""

from ihomer_lite.metrics.decisions import DecisionScores
from ihomer_lite.metrics.last_label import LastLabel
from ihomer_lite.metrics.scores import Scores

__all__ = ["DecisionScores", "LastLabel", "Scores"]
