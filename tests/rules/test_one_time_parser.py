"""Every entry point gives the same instant for the same text, or refuses it."""

import json
import random
from datetime import UTC, datetime, timedelta, timezone

import msgspec
import pytest

from agent.errors import InputError
from agent.monitor.faults.labels import Label
from agent.monitor.frames import FrameBuilder
from agent.monitor.settings import MonitorSettings
from agent.protocol.requests import parse_command, parse_label
from agent.replay.logs.options import Notes
from agent.replay.logs.text import LogFile
from agent.replay.orders import read_orders
from tests.support.logs import read_logs

LATE, LEAK = 4_090_000_000, {"leak": True}
CLEAR = [
    *("%Y-%m-%dT%H:%M:%S%z", "%Y-%m-%d %H:%M:%S.000 %z", "%Y%m%d_%H%M%S%z", "%a, %d %b %Y %H:%M:%S %z"),
    *("%Y-%m-%d %H:%M", "%Y/%m/%d %H:%M UTC", "%d.%m.%Y %H:%M", "%b %d, %Y %I:%M %p", "%a %b %e %H:%M:%S %Y"),
    *("%Y%m%d%H%M", "%Y%m%d%H%M%S", "%Y%m%d_%H%M", "%d-%b-%y %H:%M", "%Y-%m-%d %H:%M:%S:000"),
    *("%Y-%m-%d", "%Y%m%d", "%d %B %Y", "%G-W%V-%u"),
]
IN_ORDER = {
    "day-first": ["%d/%m/%Y %H:%M", "%d-%m-%y %H:%M", "%d/%m/%y", "%d.%m.%y %H:%M"],
    "month-first": ["%m/%d/%Y %I:%M %p", "%m/%d/%y %H:%M", "%m-%d-%Y"],
    "year-first": ["%y/%m/%d %H:%M", "%y/%m/%d", "%y-%m-%d %H:%M", "%y.%m.%d %H:%M"],
}
ONLY_WHEN_TOLD = {"month-first": ["%m.%d.%Y %H:%M"], "year-first": ["%y-%b-%d %H:%M"]}
NEVER = [
    *("%Y-%m-%d %H:%M CET", "%Y-%m-%dT%H:%M:%SPST", "%d %b %Y %I:%M %p EST", "%a %b %d %H:%M:%S CEST %Y"),
    *("%Y-%m-%d %H:%M Europe/Berlin", "%Y-%m-%dT%H:%M+01:00[Europe/Berlin]", "%Y-%m-%d %H:%M (IST)"),
    *("%Y-%m-%d+01:00", "%Y-%m-%d-05:00", "%Y-%m-%d %H.%M", "%Y-%m-%d 25:%M", "%Y-02-30"),
]


def label(start, end=LATE):
    return {"id": "wo", "start": start, "end": end, "labels": LEAK}


def frame_time(ts):
    builder = FrameBuilder(MonitorSettings(channels=["temp"]))
    builder.add({"ts": ts, "temp": 1})
    return builder.take().ts[0]


@pytest.fixture
def entry_points(tmp_path):
    def log(text, order):
        return read_logs(tmp_path, f"time;temp\n{text};1\n", date_order=order).ts[0]

    def json_log(text, order):
        return read_logs(tmp_path, json.dumps({"ts": text, "temp": 1}), date_order=order).ts[0]

    def orders(text, order):
        (path := tmp_path / "orders.csv").unlink(missing_ok=True)
        path.write_text(f"id;start;end;fault\nwo;{text};{LATE};leak\n")
        return read_orders(LogFile(path.name, path), Notes(), order)[0].label.start

    def amend(text):
        return parse_command({"command": "amend", "asset": "pump1", "label": label(text)}).label.start

    tables = {"log": log, "JSON log": json_log, "orders": orders}
    messages = {
        "label": lambda text: parse_label(label(text)).start,
        "amend": amend,
        "Label": lambda text: Label(**label(text)).start,
        "frame": frame_time,
    }

    def read(text, order=None):
        """What each makes of `text`; None is a refusal. Only the tables can be told an `order`."""
        found = {}
        for name, reader in (tables if order else tables | messages).items():
            try:
                found[name] = reader(text, order) if name in tables else reader(text)
            except InputError:
                found[name] = None
        if text.isdigit() and len(text) == 8 and not order:
            assert found.pop("frame") == int(text)  # a board's millis()
        return found

    return read


def written(forms, seed, each=4):
    """Random times in each form, beside the instants that they mean."""
    rng = random.Random(seed)
    for form in forms * each:
        zone = timezone(timedelta(minutes=30 * rng.randint(-22, 26))) if "%z" in form else UTC
        day = datetime(rng.randint(2002, 2060), rng.randint(1, 12), rng.randint(1, 28), tzinfo=zone)
        moment = day + timedelta(minutes=rng.randrange(1440) * ("%M" in form))
        yield moment.strftime(form), moment.timestamp()


def test_a_clear_time_is_the_same_everywhere(entry_points):
    unix = [(f"{time * scale:.0f}", time) for _, time in written(["%M"], 0) for scale in (1, 1e3, 1e6, 1e9)]
    for text, meant in [*written(CLEAR, 1), *unix]:
        assert set((found := entry_points(text)).values()) == {meant}, (text, found)


@pytest.mark.parametrize("order", IN_ORDER)
def test_an_order_is_obeyed_and_never_guessed(entry_points, order):
    for text, meant in written(IN_ORDER[order] + ONLY_WHEN_TOLD.get(order, []), 2):
        assert set((found := entry_points(text, order)).values()) == {meant}, (text, found)
    for text, meant in written(IN_ORDER[order], 3, each=8):
        assert set((found := entry_points(text)).values()) in ({meant}, {None}), (text, found)


def test_a_named_zone_or_a_broken_time_is_refused_everywhere(entry_points):
    for text, _ in written(NEVER, 4, each=2):
        assert set((found := entry_points(text)).values()) == {None}, (text, found)


def test_a_mistyped_time_is_never_read_in_two_ways(entry_points):
    rng = random.Random(5)
    for text, _ in written(CLEAR + [form for forms in IN_ORDER.values() for form in forms], 5, each=8):
        at = rng.randrange(len(text))
        text = text[:at] + rng.choice(["", *"0123 -/.:TZ"]) + text[at + rng.randint(0, 1) :]
        # What is smaller is an uptime, or counts from the start of a log.
        dated = {time for time in entry_points(text).values() if time is not None and 1e9 <= time <= 4.1e9}
        assert len(dated) <= 1, text


@pytest.mark.parametrize("spelling", [int, float, str])
def test_a_labels_number_is_a_date_or_is_refused(spelling):
    day = datetime(2026, 1, 3, tzinfo=UTC).timestamp()
    assert parse_label(label(spelling(20260103), spelling(20260103))).span == (day, day + 86399)
    for number in (202601031400, 20260103140000):
        assert parse_label(label(spelling(number))).start == frame_time(spelling(number)) == day + 14 * 3600
    for number in (0, -1, 2026, 46025, 202601, 260103, 3012026, 20261303, 999_999_999, 260103140000):
        with pytest.raises(InputError, match="write"):
            parse_label(label(spelling(number)))
        assert frame_time(spelling(number)) == number


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("03/04/2026", "ambiguous; write 2026-03-04 or 2026-04-03"),
        ("2026-01-03 14:00 CET", "write its offset"),
    ],
)
def test_a_refusal_says_what_to_write(text, advice):
    for read in (frame_time, lambda text: parse_label(label(text))):
        with pytest.raises(InputError, match=advice):
            read(text)


def test_a_stored_label_from_1970_opens_unchanged():
    stored = msgspec.msgpack.encode(label(20260103.0, 1767225600.0))
    assert msgspec.msgpack.decode(stored, type=Label).span == (20260103, 1767225600)
