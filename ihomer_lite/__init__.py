"""Online multi-label learners in fixed memory: arrays in, probabilities out."""

from ihomer_lite.ahbag import AHBag
from ihomer_lite.base import Drift, LateLabels, Learner
from ihomer_lite.checkpoint import NewerFormatError
from ihomer_lite.extras import Extra
from ihomer_lite.granular_knn import GranularKNN
from ihomer_lite.ihomer import IHomerPlus
from ihomer_lite.life import RunUps
from ihomer_lite.mlfsgd import MLFSGD
from ihomer_lite.paper import PaperIHomer
from ihomer_lite.signatures import Signatures
from ihomer_lite.stored import LEARNERS, StoredModel, from_bytes

__all__ = [
    "LEARNERS",
    "MLFSGD",
    "AHBag",
    "Drift",
    "Extra",
    "GranularKNN",
    "IHomerPlus",
    "LateLabels",
    "Learner",
    "NewerFormatError",
    "PaperIHomer",
    "RunUps",
    "Signatures",
    "StoredModel",
    "from_bytes",
]
