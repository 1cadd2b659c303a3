"""Online multi-label learners in fixed memory: arrays in, probabilities out."""

from ihomer_lite import checkpoint
from ihomer_lite.ahbag import AHBag
from ihomer_lite.base import Drift, LateLabels, Learner
from ihomer_lite.granular_knn import GranularKNN
from ihomer_lite.ihomer import IHomerPlus
from ihomer_lite.mlfsgd import MLFSGD

__all__ = [
    "LEARNERS",
    "MLFSGD",
    "AHBag",
    "Drift",
    "GranularKNN",
    "IHomerPlus",
    "LateLabels",
    "Learner",
    "from_bytes",
]

LEARNERS: dict[str, type[Learner]] = {
    learner.name: learner for learner in (IHomerPlus, AHBag, MLFSGD, GranularKNN)
}


def from_bytes(data: bytes, max_budget: int | None = None) -> Learner:
    """Load a checkpoint. Anything wrong with it raises ``ValueError``.

    With ``max_budget``, a model with a larger ``memory_budget`` is refused before it is allocated.
    """
    settings, stored = checkpoint.read(data)
    name, budget = settings.get("learner"), settings.get("memory_budget")
    if not isinstance(name, str) or name not in LEARNERS:
        raise ValueError(f"the checkpoint is of an unknown learner, {name!r:.40}")
    if max_budget is not None and isinstance(budget, int) and budget > max_budget:
        raise ValueError(f"the checkpoint's memory_budget is {budget} bytes, over the limit of {max_budget}")
    return LEARNERS[name]._restored(settings, stored)
