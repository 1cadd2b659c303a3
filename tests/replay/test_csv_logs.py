import gzip
import re

import pytest

from agent.errors import InputError
from agent.monitor.settings import MonitorSettings
from agent.replay.logs.text import MAX_LINE

CLEAN = """\
time,temp,mode,bearing
2026-01-02 10:00:00,71.25,low,0
2026-01-02 10:01:00,1271.5,high,1
2026-01-13 10:02:00,-0.5,low,0
"""
HEADER, *ROWS = CLEAN.splitlines(keepends=True)
SEMICOLONS = CLEAN.replace(",", ";")
MANY = 70_000  # rows, which span several blocks


def flags(no, yes):
    return CLEAN.replace(",0\n", f",{no}\n").replace(",1\n", f",{yes}\n")


SAVED_AS = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": SEMICOLONS.replace(".", ","),
    "quoted decimal commas": re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', CLEAN),
    "thousands": CLEAN.replace("1271.5", '"1,271.5"'),
    "european thousands": SEMICOLONS.replace(".", ",").replace("1271", "1.271"),
    "typographic minus": CLEAN.replace("-0.5", "\u22120.5"),
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "gzip": gzip.compress(CLEAN.encode()),
    "title": "Pump 7, north hall\n\n" + CLEAN,
    "padded export details": "Site,North,,\nExported,2026-02-01,,\nRate,60,,\n,,,\n" + CLEAN,
    "group names": "when,sensors,sensors,truth\n" + CLEAN,
    "units": HEADER + "UTC,degC,,\n" + "".join(ROWS),
    "no units": HEADER + ",-,,-\n" + "".join(ROWS),
    "excel's separator line": "sep=;\n" + SEMICOLONS,
    "empty rows": "\n" + HEADER + "\n" + ROWS[0] + "  \n" + "".join(ROWS[1:]) + ",,,\n\n",
    "padded": CLEAN.replace(",", " , "),
    "quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator on rows": HEADER + "".join(ROWS).replace("\n", ",\n"),
    "joined files": HEADER + ROWS[0] + HEADER + "".join(ROWS[1:]),
    "numpy's header": "# " + CLEAN,
    "category in another case": CLEAN.replace("-0.5,low", "-0.5,LOW"),
    "true and false": flags("FALSE", "True"),
    "yes and no": flags("no", "Yes"),
    "a german spreadsheet": flags("FALSCH", "WAHR"),
    "fault names": flags("No Failure", "bearing").replace("mode,bearing", "mode,Bearing"),
    "units in the cells": re.sub(r"\.\d+", r"\g<0> °C", CLEAN),
    "per cent signs and decimal commas": re.sub(r"\.(\d+)", r",\1%", SEMICOLONS),
    "aligned with spaces": "# " + CLEAN.replace(" ", "T").replace(",", "   "),
    "nuls from a power cut": CLEAN + "\0" * 300,
    "ctrl-z": CLEAN + "\x1a",
    "1.0": flags("0.0", "1.0"),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_log_as_people_save_it_reads_as_the_clean_one(read, form):
    log = read(SAVED_AS[form], labels=" Bearing")
    assert log.ts == [1767348000, 1767348060, 1768298520]
    assert log.channels == {"temp": [71.25, 1271.5, -0.5], "mode": ["low", "high", "low"]}
    assert log.labels == {"bearing": [0, 1, 0]}


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_refused_until_named(read, encoding):
    content = "temp °C,vib\n1,2\n".encode(encoding)
    with pytest.raises(InputError, match=r"line 1.*--encoding"):
        read(content)
    assert read(content, encoding=encoding).channels == {"temp °C": [1], "vib": [2]}


@pytest.mark.parametrize(("delimiter", "mark"), [(";", "."), (";", ","), ("\t", ",")])
def test_thousands_or_fraction_needs_the_option(read, delimiter, mark):
    content = f"rpm{delimiter}on\n998{delimiter}1\n1{mark}450{delimiter}1\n"
    with pytest.raises(InputError, match=r"'rpm'.*--decimal"):
        read(content)
    assert read(content, decimal=mark).channels["rpm"] == [998, 1.45]
    assert read(content, decimal=",."[mark == ","]).channels["rpm"] == [998, 1450]


def test_empty_cells_are_missing_and_unknown(read):
    log = read("a,b,leak\n1,,\n#VALUE!,2,1\nn/a,3,\n-9999,Bad,0\n", labels="leak", missing="-9999,bad")
    assert log.channels == {"a": [1, None, None, None], "b": [None, 2, 3, None]}
    assert log.labels == {"leak": [None, 1, None, 0]}
    assert "line 3, column 'a': '#VALUE!' is read as missing (and 1 more" in log.notes


def test_a_sentinel_is_missing_among_plain_numbers(read):
    assert read("a,b\n0.1,2\n-9999.0,3\n", missing="-9999").channels["a"] == [0.1, None]


def test_columns_that_are_no_readings_are_left_out_and_named(read):
    rows = "".join(f"{row},{row + 1},P{row:04},pump,,{row % 7}\n" for row in range(50))
    log = read(",UDI,serial,asset,spare,temp\n" + rows)
    assert list(log.channels) == ["temp"]
    for remark in (
        "column 1 has no name",
        "'UDI' is left out",
        "'serial' is left out: it is an id",
        "'asset'",
        "'spare'",
    ):
        assert remark in log.notes


def test_a_category_or_a_column_may_first_show_late(read):
    log = read("temp,mode,late\n" + "20.50001,low,\n" * MANY + "21,boost,3.5\n")
    assert (log.channels["mode"][-2:], log.channels["late"][-2:]) == (["low", "boost"], [None, 3.5])


def test_a_row_for_each_tag_is_refused_unless_the_tag_is_declared(read):
    rows = (f"{1767225600 + row // 2},{('temp', 'vib')[row % 2]},{row % 7}\n" for row in range(40))
    content = "ts,tag,value\n" + "".join(rows)
    with pytest.raises(InputError, match=r"a row for each 'tag'.*--categories 'tag'"):
        read(content)
    assert list(read(content, categories="tag").channels) == ["tag", "value"]


def test_coarse_times_do_not_make_a_category_a_tag(read):
    rows = (f"{1767225600 + row // 10},{('low', 'high')[row // 3 % 2]},{row % 7}\n" for row in range(40))
    assert list(read("ts,mode,temp\n" + "".join(rows)).channels) == ["mode", "temp"]


def test_another_unit_in_a_column_is_a_bad_row(read):
    with pytest.raises(InputError, match="line 22: in column 'p', '90 kPa' is not a number"):
        read("p,q\n" + "".join(f"1.{row} bar,1\n" for row in range(20)) + "90 kPa,1\n")


@pytest.mark.parametrize("stamp", ["", "10:00:00.500 -> "])
def test_a_saved_serial_monitor_session(read, stamp):
    lines = ["load:0x3fff0030,len:1184", "temp:71.2,vib:0.4", "temp:71.3,vib:nan", "temp:71.4 vib:0.5"]
    log = read("".join(f"{stamp}{line}\r\n" for line in lines))
    assert log.channels == {"temp": [71.2, 71.3, 71.4], "vib": [0.4, None, 0.5]}
    assert log.ts == [36000.5 if stamp else None] * 3
    assert "skipped log1.csv, line 1: not name:number pairs" in log.notes


def test_numbers_can_be_declared_categories(read):
    assert read("gear,t2\n1,5\n2,5\nR,5\n", categories="gear").channels["gear"] == ["1", "2", "R"]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("1,1", "the row ends before column 'leak'"),
        ("1,1,0,7", "the row runs past the last column"),
    ],
)
@pytest.mark.parametrize("before", [3, MANY])
def test_a_bad_row_is_reported_by_line_and_column(read, row, cause, before):
    content = "a,b,leak\n" + "1.5,2.5,0\n" * before + row + "\n4,5,1\n"
    with pytest.raises(InputError, match=f"log1.csv, line {before + 2}: {cause}.*--skip-bad-rows"):
        read(content, labels="leak")
    log = read(content, labels="leak", skip_bad_rows=True)
    assert log.channels["a"] == [1.5] * before + [4]
    assert f"line {before + 2}: {cause}" in log.notes


@pytest.mark.parametrize("cell", ["ERR", "about 3", "1_0"])
@pytest.mark.parametrize("before", [3, MANY])
def test_a_bad_reading_is_reported_and_costs_only_itself(read, cell, before):
    log = read("a,b\n" + "1.5,2.5\n" * before + f"{cell},99\n4,5\n")
    assert (log.channels["a"][-2:], log.channels["b"][-2:]) == ([None, 4], [99, 5])
    assert f"line {before + 2}: in column 'a', '{cell}' is not a number" in log.notes


@pytest.mark.parametrize(("row", "cause"), [("1,7,2", "'2' is not a label"), ('"1,5",7,0', "decimal mark")])
def test_a_cell_that_may_mean_a_misread_column_stops_the_replay_or_costs_only_itself(read, row, cause):
    content = f"a,b,leak\n1.5,2,0\n2.5,2,1\n3.5,2,0\n{row}\n"
    with pytest.raises(InputError, match=f"line 5: .*{cause}.*--skip-bad-rows"):
        read(content, labels="leak")
    assert read(content, labels="leak", skip_bad_rows=True).channels["b"] == [2, 2, 2, 7]


def test_quoted_line_breaks_keep_rows_and_line_numbers(read):
    content = "a,note\n" + '1,"two\nlines"\n' * MANY
    assert len(read(content).ts) == MANY
    with pytest.raises(InputError, match=f"line {2 * MANY + 2}:"):
        read(content + "x,y,z\n")


def test_an_unclosed_quote_swallows_nothing(read):
    with pytest.raises(InputError, match="line 3: a quote is unmatched"):
        read('a,note\n1,x\n2,"12 inch\n3,y\n')


def test_several_logs_are_matched_by_name(read):
    log = read("Temp,vib\n1,2\n", "leak;VIB ;temp\n1;4,5;3\n", labels="leak")
    assert log.channels == {"Temp": [1, 3], "vib": [2, 4.5]}
    assert log.labels == {"leak": [None, 1]}
    assert "log1.csv has no column 'leak'" in log.notes


def test_globs_and_names_with_brackets_commas_and_case(read):
    log = read(
        'Air [K],Oil [K],"flow, in",P,p,fault_a,fault_b\n1,2,3,4,5,0,1\n', labels="FAULT_*", ignore="*[K]"
    )
    assert (list(log.channels), list(log.labels)) == (["flow, in", "P", "p"], ["fault_a", "fault_b"])
    assert list(read('"flow, in",P,p\n1,2,3\n', ignore="flow, in").channels) == ["P", "p"]
    assert list(read("P,p\n1,2\n", ignore="p").channels) == ["P"]


def test_names_that_the_monitor_reserves(read):
    log = read("labels,abnormal,no-data\n5,1,0\n", labels="abnormal,no-data")
    assert log.channels == {"labels_column": [5]}
    assert log.labels == {"abnormal_label": [1], "no-data_label": [0]}


def test_a_config_picks_its_columns(read):
    settings = MonitorSettings(
        channels=["mode", "TEMP"], labels=["leak", "bearing"], categories={"mode": ["High", "Low"]}
    )
    log = read(CLEAN, settings=settings)
    assert log.channels == {"mode": ["Low", "High", "Low"], "TEMP": [71.25, 1271.5, -0.5]}
    assert log.labels == {"leak": [None] * 3, "bearing": [0, 1, 0]}
    with pytest.raises(InputError, match="channel 'temp1'; the nearest is 'temp'"):
        read(CLEAN, settings=MonitorSettings(channels=["temp1"]))


REFUSED = {
    "is empty": "\n\n",
    "no rows of data": "a,b\n",
    "no row of column names": "1,2\n3,4\nx,5\n",
    "2 columns called 'a'": "a,b,a\n1,2,3\n",
    "damaged gzip": gzip.compress(CLEAN.encode())[:-12],
    "longer than": "a,b\n" + "1" * (MAX_LINE + 1),
    "more than 4,096 columns": ",".join(f"c{n}" for n in range(5000)) + "\n" + "1," * 5000,
    "a topic stands before": 'plant/pump1 {"temp": 1, "vib": 2}\n' * 3,
    "utf-16-le": CLEAN.encode("utf-16-le"),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_cannot_be_read_names_its_cause(read, cause):
    with pytest.raises(InputError, match=cause):
        read(REFUSED[cause])


def test_a_misspelt_label_or_a_foreign_log_is_refused(read):
    with pytest.raises(InputError, match="no column matches 'baering'; the nearest is 'bearing'"):
        read(CLEAN, labels="baering")
    with pytest.raises(InputError, match=r"log2\.csv has none of the channels"):
        read(CLEAN, "flow,level\n1,2\n")
