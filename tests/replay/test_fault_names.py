"""Label columns that hold the names of faults."""

import pytest

from agent.errors import InputError
from agent.monitor.settings import MonitorSettings


def log(*cells):
    return "temp,fault\n" + "".join(f"7{row % 3}.5,{cell}\n" for row, cell in enumerate(cells))


def test_each_name_is_a_label(read):
    got = read(log("none", "bearing", "Leak + BEARING", "", "n/a", "unknown", "OK"), labels="fault")
    assert got.labels == {"bearing": [0, 1, 1, None, None, None, 0], "Leak": [0, 0, 1, None, None, None, 0]}
    assert list(got.channels) == ["temp"] and "each is a label: bearing, Leak" in got.notes


def test_with_no_word_for_health_an_empty_cell_is_healthy(read):
    got = read(log("", "leak", ""), labels="fault")
    assert got.labels == {"leak": [0, 1, 0]} and "an empty cell is healthy" in got.notes


def test_a_name_may_first_show_late_or_in_another_log(read):
    got = read(log(*["none"] * 70_000, "leak"), log("bearing"), labels="fault")
    assert {name: rows[-3:] for name, rows in got.labels.items()} == {"bearing": [0, 0, 1], "leak": [0, 1, 0]}


def test_a_word_among_flags_is_a_bad_row_and_no_fault(read):
    with pytest.raises(InputError, match="line 4: in column 'fault', 'maybe' is not a label"):
        read(log(0, 1, "maybe"), labels="fault")


def test_codes_are_names_when_declared(read):
    with pytest.raises(InputError, match=r"'2' is not a label.*--categories"):
        read(log(0, 1, 2), labels="fault")
    got = read(log(0, 1, 2), labels="fault", categories="fault")
    assert got.labels == {"fault_1": [0, 1, 0], "fault_2": [0, 0, 1]}


def test_a_name_in_two_columns_stays_two_labels(read):
    got = read("temp,cooler,valve\n1,ok,worn\n2,worn,ok\n3,abnormal,ok\n", labels="cooler,valve")
    assert got.labels == {"abnormal_label": [0, 0, 1], "cooler_worn": [0, 1, 0], "valve_worn": [1, 0, 0]}


def test_names_are_spelt_as_in_the_config(read):
    settings = MonitorSettings(channels=["temp"], labels=["leak", "bearing"])
    got = read(log("none", "BEARING"), labels="fault", settings=settings)
    assert got.labels == {"leak": [None, None], "bearing": [0, 1]}


def test_json_lines(read):
    got = read('{"temp": 1, "fault": null}\n{"temp": 2, "fault": "leak"}\n', labels="fault")
    assert got.labels == {"leak": [0, 1]}


def test_free_text_is_refused(read):
    with pytest.raises(InputError, match="'fault' holds free text"):
        read(log(*(f"see note {row}" for row in range(300))), labels="fault")
