"""Work orders as maintenance systems write them."""

import pytest

from agent.errors import InputError
from agent.monitor.faults.labels import Label
from agent.protocol.requests import parse_command, parse_label

SENT = {"id": 17, "start": "2026-01-01", "end": "2026-01-01", "labels": {"bearing": 1, "leak": 0}}
MEANT = Label("17", 1767225600, 1767225600 + 86399, {"bearing": True, "leak": False})


def test_a_numbered_order_for_one_whole_day():
    assert parse_label(SENT) == MEANT
    assert parse_command({"command": "amend", "asset": "pump1", "label": SENT}).label == MEANT


def test_a_time_of_day_is_kept():
    assert parse_label(SENT | {"end": "2026-01-02T00:00"}).end == 1767225600 + 86400


@pytest.mark.parametrize("wrong", [{"id": True}, {"labels": {"leak": 2}}, {"labels": {"leak": [1]}}])
def test_what_is_unclear_is_still_refused(wrong):
    with pytest.raises(InputError, match="expected"):
        parse_label(SENT | wrong)
