from datetime import UTC, datetime, timedelta, timezone

import pytest

from agent.errors import InputError

MOMENTS = [datetime(2026, 1, day, hour, 5, tzinfo=UTC) for day, hour in ((2, 0), (2, 12), (31, 15))]
UNIX = [moment.timestamp() for moment in MOMENTS]


def log(cells, name="when"):
    return f"{name};temp\n" + "".join(f"{cell};{row % 3}\n" for row, cell in enumerate(cells))


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y-%m-%d %H:%M:%S.000 UTC",
        "%Y/%m/%d %H:%M",
        "%d/%m/%Y %H:%M",
        "%m/%d/%Y %I:%M:%S %p",
        "%m/%d/%y %H:%M",
        "%d.%m.%Y, %H:%M:%S,0",
        "%d-%b-%y %H:%M",
        "%a, %d %B %Y %H:%M:%S GMT",
        "%b %d, %Y %H:%M",
        "%Y%m%dT%H%M%S",
        "%a %b %e %H:%M:%S %Y",
        "%H:%M:%S %d/%m/%Y",
    ],
)
def test_written_dates(read, form):
    got = read(log(moment.strftime(form) for moment in MOMENTS))
    assert (got.ts, list(got.channels)) == (UNIX, ["temp"])


@pytest.mark.parametrize("form", ["%Y-%m-%dT%H:%M:%S%z", "%d/%m/%Y %H:%M %z"])
def test_zones(read, form):
    zone = timezone(-timedelta(hours=3, minutes=30))
    assert read(log(moment.astimezone(zone).strftime(form) for moment in MOMENTS)).ts == UNIX


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("ts", UNIX),
        ("Timestamp", [int(ts * 1000) for ts in UNIX]),
        ("created_at", [int(ts) * 10**9 for ts in UNIX]),
        ("Date", [ts / 86400 + 25569 for ts in UNIX]),
        ("time", [moment.strftime("%Y%m%d%H%M%S") for moment in MOMENTS]),
    ],
)
def test_numbers_as_dates(read, name, cells):
    got = read(log(cells, name))
    assert (got.ts, list(got.channels)) == (UNIX, ["temp"])


@pytest.mark.parametrize("form", ["%d.%m.%Y;%H:%M:%S", "%Y%m%d;%H:%M", "%m/%d/%Y;%I:%M %p"])
def test_separate_date_and_time_columns(read, form):
    got = read(log((moment.strftime(form) for moment in MOMENTS), "Date;Time"))
    assert (got.ts, list(got.channels)) == (UNIX, ["temp"])


def test_times_that_have_no_date(read):
    assert read(log(["23:59:00", "23:59:30", "00:00:10", "n/a"])).ts == [86340, 86370, 86410, None]
    assert read(log([0, 500, 1000], "millis")).ts == [0, 0.5, 1]
    assert read(log([0, 2, 4], "Time (min)")).ts == [0, 120, 240]
    assert read(log([0, 2, 4], "cycle"), time="cycle", time_unit="h").ts == [0, 7200, 14400]


def test_a_reading_with_a_name_like_time_stays_a_channel(read):
    assert list(read(log([5, 3, 8, 2], "time")).channels) == ["time", "temp"]
    assert list(read(log([20.1, 20.2, 20.5, 20.6], "T")).channels) == ["T", "temp"]


def test_a_second_time_is_not_learnt_either(read):
    got = read(log((f"{row};{moment.isoformat()}" for row, moment in enumerate(MOMENTS)), "uptime;logged"))
    assert (got.ts, list(got.channels)) == (UNIX, ["temp"])


def test_day_and_month_in_doubt_need_the_option(read):
    content = log(["01/02/2026 10:00", "03/02/2026 10:00"])
    with pytest.raises(
        InputError, match=r"'01/02/2026 10:00' could be day-first or month-first.*--date-order"
    ):
        read(content)
    assert read(content, date_order="month-first").ts[0] == datetime(2026, 1, 2, 10, tzinfo=UTC).timestamp()
    assert read(content, date_order="day-first").ts[0] == datetime(2026, 2, 1, 10, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    "logs",
    [
        [["01/02/2026 00:05"] * 40_000 + ["01/13/2026 00:05"]],
        [["01/02/2026 00:05", "01/02/2026 23:55", "01/03/2026 00:05"]],
        [["01/02/2026 00:05"], ["01/13/2026 00:05"]],
    ],
    ids=["a late row", "midnight", "another log"],
)
def test_the_data_settles_day_and_month(read, logs):
    assert read(*map(log, logs)).ts[0] == UNIX[0]


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (UNIX[::-1], "newest row is first"),
        ([moment.isoformat() for moment in MOMENTS[::-1]], "newest row is first"),
        (["2026-01-01", "2026-01-02", "01/03/2026"], "line 4: in column 'time'"),
        ([46024.25, 46024.5], "--time-unit spreadsheet"),
        (["2 juin 2026", "3 juin 2026"], "not a known form of time"),
        (["2026-02-27", "2026-02-28", "2026-02-30"], "line 4: in column 'time', '2026-02-30' is not a time"),
    ],
)
def test_times_that_cannot_be_trusted_are_refused(read, cells, cause):
    with pytest.raises(InputError, match=cause):
        read(log(cells, "time"))


def test_a_short_year_comes_first_if_the_option_or_midnight_says_so(read):
    march_2 = datetime(2026, 3, 2, 23, tzinfo=UTC).timestamp()
    with pytest.raises(InputError, match="could be day-first or year-first"):
        read(log(["26/03/02 23:00"]))
    assert read(log(["26/03/02 23:00"]), date_order="year-first").ts == [march_2]
    assert read(log(["26/03/02 23:00", "26/03/03 00:00"])).ts[0] == march_2
    assert read(log(["02/03/26 23:00", "14/03/26 12:00"])).ts[0] == march_2


@pytest.mark.parametrize(
    ("name", "cell"), [("logged", "2026-01-02 14:05 CET"), ("Date;Time", "2026-01-02;14:05 CET")]
)
def test_a_named_zone_is_not_passed_over(read, name, cell):
    with pytest.raises(InputError, match="names the zone CET"):
        read(log([cell], name))


def test_a_month_in_capitals_is_no_zone(read):
    assert read(log(["02 JAN 2026"])).ts == [UNIX[0] - 300]
