import zlib
from dataclasses import dataclass

import msgpack
import numpy as np
import pytest

from ihomer_lite import Extra, IHomerPlus, StoredModel, from_bytes


@dataclass(frozen=True, eq=False)
class Notes(Extra):
    name = "notes"
    labels: tuple[str, ...]
    values: np.ndarray

    def __post_init__(self):
        super().__post_init__()
        if len(self.values) != len(self.labels):
            raise ValueError("notes need a row for each label")

    def without_labels(self, labels):
        kept = [i for i, name in enumerate(self.labels) if name not in labels]
        return Notes(tuple(self.labels[i] for i in kept), self.values[kept])


def notes(width=3):
    return Notes(("a", "b"), np.arange(2 * width, dtype="f4").reshape(2, width))


def taught(**settings):
    model, X = IHomerPlus(["x", "y"], ["a", "b"], **settings), np.random.default_rng(0).normal(size=(200, 2))
    model.learn(X, X > 0)
    return model


@pytest.mark.parametrize(
    "copied",
    [
        lambda model: from_bytes(model.to_bytes()),
        lambda model: from_bytes(model.to_bytes(compact=True)),
        lambda model: from_bytes(b"".join(model.snapshot())),
        lambda model: model.reshaped(features=["z"], memory_budget=2**18),
        lambda model: StoredModel(model.to_bytes()).reshaped(labels=["c"]),
    ],
)
def test_an_extra_goes_wherever_its_model_does(copied):
    model = taught()
    before = model.nbytes
    model.attach(notes())
    found = copied(model).extra(Notes)
    assert (found.labels, found.values.tolist()) == (("a", "b"), notes().values.tolist())
    assert model.nbytes == before + notes().nbytes


def test_an_extra_forgets_labels_with_its_model_and_leaves_no_trace_when_detached():
    model = taught()
    plain = model.to_bytes()
    model.attach(notes())
    assert model.without_labels(["a"]).extra(Notes).labels == ("b",)
    model.detach(Notes)
    assert model.to_bytes() == plain and msgpack.unpackb(plain)[1] == 1


def test_a_model_that_fills_its_budget_makes_room_and_resumes_exactly():
    model, large = taught(memory_budget=2**18), notes(8000)
    with pytest.raises(ValueError, match="has room for"):
        model.attach(large)
    smaller = model.with_room(large.nbytes)
    smaller.attach(large)
    assert smaller.nbytes <= 2**18 and smaller.with_room(large.nbytes) is smaller
    assert smaller.predict([[2, -2]])[1].tolist() == [[True, False]]
    assert from_bytes(smaller.to_bytes()).to_bytes() == smaller.to_bytes()


@pytest.mark.parametrize(
    "change",
    [
        lambda settings: settings["extras"]["notes"].update(labels=["a"]),
        lambda settings: settings["extras"]["notes"].update(labels=[1, 2]),
        lambda settings: settings["extras"]["notes"].pop("values"),
        lambda settings: settings["extras"]["notes"]["values"].update(shape=[2, 4]),
        lambda settings: settings["extras"]["notes"]["values"].update(type="object"),
        lambda settings: settings["extras"]["notes"]["values"].update(data=np.full(6, np.inf, "f4").data),
        lambda settings: settings.update(extras={"unknown": {}}),
        lambda settings: settings.update(extras=[]),
        lambda settings: settings.update(reserve=-1),
    ],
)
def test_an_extra_is_checked_when_it_is_loaded(change):
    model = taught(memory_budget=2**18).with_room(100)
    model.attach(notes())
    parts = msgpack.unpackb(model.to_bytes())
    change(parts[2])
    body = msgpack.packb(parts)[:-4]
    with pytest.raises(ValueError, match="settings are not valid"):
        StoredModel(body + zlib.crc32(body).to_bytes(4))
