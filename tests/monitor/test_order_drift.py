"""Work orders show drift: a known trouble has become another fault, or faults keep other company."""

import pytest
from msgspec.structs import replace

from ihomer_lite import StoredModel
from tests.support.naming import BEARING, LEAK, UNKNOWN, Workshop, taught

CONCEPT = ("concept", ["bearing", "leak"])


def swapped(shop):
    """The two faults have changed places. Returns the orders that say so."""
    orders = [shop.teach("leak", **BEARING), shop.teach("bearing", **LEAK)]
    shop.run(100)
    return orders


def verdicts(shop):
    return [shop.names(**BEARING), shop.names(**LEAK)]


def test_steady_orders_raise_no_advisory():
    shop, looks = Workshop(), {"bearing": BEARING, "leak": LEAK, "clog": UNKNOWN}
    for _ in range(9):
        faults = shop.rng.choice(list(looks), shop.rng.choice([1, 1, 1, 2]), replace=False).tolist()
        strength = shop.rng.uniform(0.7, 2)
        shop.teach(*faults, **{name: by * strength for x in faults for name, by in looks[x].items()})
    shop.run(100)
    assert shop.advisories == []


def test_mistaken_orders_are_no_drift_while_others_between_them_are_right():
    shop = taught()
    for fault in ("leak", "bearing", "leak", "bearing"):
        shop.teach(fault, **BEARING)
    shop.run(100)
    assert shop.advisories == []


@pytest.mark.parametrize("pushed", [False, True])
def test_a_change_of_meaning_is_advised_once_and_the_names_follow(pushed):
    shop = taught()
    if pushed:
        model, shop = StoredModel(shop.monitor.model.to_bytes()), Workshop(seed=1)
        shop.monitor.adopt(model)
    swapped(shop)
    assert shop.advisories == [CONCEPT]
    assert verdicts(shop) == [{"leak"}, {"bearing"}]
    swapped(shop)
    swapped(shop)
    assert shop.advisories == [CONCEPT]


def test_the_evidence_and_what_was_set_aside_outlast_restarts_and_a_pushed_model():
    shop = taught()
    for fault, shifts in (("leak", BEARING), ("bearing", LEAK)):
        shop.teach(fault, **shifts)
        shop.restart()
    shop.run(100)
    shop.monitor.adopt(StoredModel(shop.monitor.model.to_bytes()))
    shop.restart()
    assert verdicts(shop) == [{"leak"}, {"bearing"}]
    assert shop.advisories == [CONCEPT]
    assert shop.monitor.label_report("wo-1")[1:] == (
        "nothing",
        "it is set aside, as 'wo-3' and 'wo-4' name its trouble otherwise",
    )
    assert [lesson.heading.label.id for lesson in shop.monitor.lessons()] == ["wo-4", "wo-3"]


def test_correcting_the_orders_brings_back_those_that_were_set_aside():
    shop = taught()
    first, second = swapped(shop)
    shop.monitor.retract(first.id)
    shop.monitor.amend(replace(second, labels={"leak": True}))
    assert verdicts(shop) == [{"bearing"}, {"leak"}]
    assert shop.monitor.label_report("wo-1").outcome == "taught"
    assert shop.advisories == [CONCEPT]


def test_faults_that_have_come_to_occur_together_are_advised_once():
    shop = Workshop()
    for _ in range(5):
        shop.teach("bearing", **BEARING)
        shop.teach("leak", **LEAK)
    for _ in range(10):
        shop.teach("bearing", "leak", **BEARING, **LEAK)
    assert shop.names(**BEARING, **LEAK) == {"bearing", "leak"}
    assert verdicts(shop) == [{"bearing"}, {"leak"}]
    assert shop.advisories == [("labels", ["bearing", "leak"])]


def test_a_change_that_shows_on_a_third_fault_later_is_still_one_change():
    shop = taught()
    shop.teach("clog", **UNKNOWN)
    for fault, shifts in (("bearing", LEAK), ("leak", UNKNOWN), ("clog", BEARING)):
        shop.teach(fault, **shifts)
    assert [shop.names(**shifts) for shifts in (LEAK, UNKNOWN, BEARING)] == [{"bearing"}, {"leak"}, {"clog"}]
    assert [kind for kind, _ in shop.advisories] == ["concept"]


def test_two_orders_for_one_trouble_do_not_contradict_each_other():
    shop = taught()
    for _ in range(2):
        times = shop.trouble(**BEARING)
        shop.order(times, "leak")
        shop.order(times, "bearing")
    shop.run(100)
    assert shop.advisories == []
