import csv
import json
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest

from agent.replay.logs.machines import MAX_MACHINES
from ihomer_lite import from_bytes
from tests.replay.test_command import Page, ihomer, replay

START, HOUR = 1_767_225_600, 3600
HEADER = ["ts", "unit", "temp", "vib", "flow"]
ORDERS = ["id", "asset", "start", "end", "fault", "arrived"]
FLEET = ("--asset-column", "unit", "--baseline-rows", 100, "--context", "none")
CONFIG = 'device = "site"\n[assets.pump]\nchannels = ["temp", "vib", "flow"]\nlabels = ["hot"]\n'


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def machine(name, rows, hot=(), shaky=(), level=50):
    """Hourly rows, with the faults in those ranges of them."""
    readings = np.random.default_rng([*name.encode(), rows]).normal(level, 1, (rows, 3))
    for channel, spans in enumerate((hot, shaky)):
        for start, end in spans:
            readings[start:end, channel] += 12
    return [[at(row), name, *values] for row, values in enumerate(readings.round(2).tolist())]


def at(row):
    return START + row * HOUR


def write(name, header, rows):
    with open(name, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return name


def interleaved(rows):
    return sorted(rows, key=lambda row: row[0])


def predictions(path="out.csv"):
    with open(path, encoding="utf-8") as file:
        return list(csv.DictReader(file))


def named(fault, asset, start, end):
    """The share of those rows of a machine in which the fault was named."""
    return np.mean([int(row[fault]) for row in predictions() if row["asset"] == asset][start:end])


def test_each_machine_is_judged_as_if_it_were_alone_and_rows_keep_their_order():
    machines = {"a": machine("a", 700, hot=[(600, 650)]), "b": machine("b", 250, level=900)}
    rows = interleaved(machines["a"] + machines["b"])
    result = replay(write("log.csv", HEADER, rows), *FLEET, "--predictions", "out.csv", "--events", "events")
    together = predictions()
    assert [(float(row["ts"]), row["asset"]) for row in together] == [tuple(row[:2]) for row in rows]
    for name, own in machines.items():
        alone = replay(write("one.csv", HEADER, own), *FLEET[2:], "--predictions", "one.out")
        assert [row | {"asset": name} for row in predictions("one.out")] == [
            row for row in together if row["asset"] == name
        ]
        assert result["assets"][name]["events"] == alone["events"]
    events = map(json.loads, Path("events").read_text().splitlines())
    assert {event["asset"] for event in events} == {alarm["asset"] for alarm in result["alarms"]} == {"a"}
    assert (result["frames"], result["channels"], result["notes"]) == (950, HEADER[2:], [])
    assert result["events"]["running_days"] == pytest.approx(948 / 24)


def sisters(arrived):
    """`early` is hot and its log ends. `late` runs at another level, and is hot twice."""
    rows = machine("early", 330, hot=[(250, 300)]) + machine("late", 700, [(400, 440), (600, 640)], level=80)
    write("orders.csv", ORDERS, [["wo", "early", at(250), at(299), "hot", at(arrived)]])
    return rows


@pytest.mark.parametrize(("arrived", "first_named"), [(310, True), (500, False)])
def test_a_sister_has_a_lesson_only_once_its_order_has_arrived(arrived, first_named):
    log = write("log.csv", HEADER, sisters(arrived))
    replay(log, *FLEET, "--orders", "orders.csv", "--predictions", "out.csv")
    untaught = {row["hot_p"] for row in predictions() if float(row["ts"]) <= at(arrived)}
    assert len(untaught) == 1
    assert (named("hot", "late", 400, 440) > 0.7) == first_named
    assert named("hot", "late", 600, 640) > 0.7


def test_the_config_can_keep_sisters_apart():
    Path("pump.toml").write_text(CONFIG + "learn_with_sisters = false\n")
    options = "--config", "pump.toml", "--orders", "orders.csv", "--predictions", "out.csv"
    replay(write("log.csv", HEADER, sisters(310)), *FLEET, *options)
    assert named("hot", "late", 0, 700) == 0


def test_stacked_interleaved_split_and_json_logs_give_one_result():
    rows = sisters(310)
    Path("log.jsonl").write_text(
        "".join(json.dumps(dict(zip(HEADER, row, strict=True))) + "\n" for row in rows)
    )
    mixed = interleaved(rows)
    layouts = [
        [write("stacked.csv", HEADER, rows)],
        [write("first.csv", HEADER, mixed[:501]), write("second.csv", HEADER, mixed[501:])],
        ["log.jsonl"],
    ]
    outputs = "--predictions", "out.csv", "--events", "events", "--save-model", "model"
    found = []
    for logs in layouts:
        result = replay(*logs, *FLEET, "--orders", "orders.csv", *outputs)
        lines = sorted(Path("out.csv").read_text().splitlines())
        found.append((result, lines, Path("events").read_text(), Path("model").read_bytes()))
    assert found[0] == found[1] == found[2]


def names_both_faults_on_a_new_machine():
    log = write("new.csv", HEADER, machine("new", 500, hot=[(300, 340)], shaky=[(420, 460)], level=20))
    replay(log, *FLEET, "--model", "model", "--predictions", "out.csv")
    assert min(named("hot", "new", 300, 340), named("shaky", "new", 420, 460)) > 0.7
    assert max(named("hot", "new", 380, 500), named("shaky", "new", 150, 400)) < 0.1


@pytest.mark.parametrize("together", ["true", "false"])
def test_the_saved_model_has_the_orders_of_machines_that_ended_first_or_last(together):
    Path("pump.toml").write_text(
        CONFIG.replace('"hot"', '"hot", "shaky"') + f"learn_with_sisters = {together}"
    )
    rows = machine("a", 300, hot=[(250, 300)]) + machine("b", 400) + machine("c", 310, shaky=[(250, 300)])
    orders = [["1", "a", at(250), at(299), "hot", ""], ["1", "c", at(250), at(299), "shaky", at(900)]]
    options = "--config", "pump.toml", "--orders", "orders.csv", "--save-model", "model"
    write("orders.csv", ORDERS, orders)
    replay(write("log.csv", HEADER, rows), *FLEET, *options)
    names_both_faults_on_a_new_machine()


@pytest.mark.parametrize("length", [350, 450], ids=["shorter", "longest"])
def test_the_saved_model_has_one_machines_order_and_anothers_labelled_frames(length):
    rows = machine("a", 300, hot=[(250, 300)]) + machine("b", 400) + machine("c", length, shaky=[(250, 320)])
    rows = [[*row, int(row[3] > 56) if row[1] == "c" else ""] for row in rows]
    write("orders.csv", ORDERS, [["1", "a", at(250), at(299), "hot", ""]])
    options = "--labels", "shaky", "--orders", "orders.csv", "--save-model", "model"
    replay(write("log.csv", [*HEADER, "shaky"], rows), *FLEET, *options)
    names_both_faults_on_a_new_machine()


def test_the_saved_model_has_every_machines_labelled_frames():
    rows = machine("a", 400, hot=[(250, 320)]) + machine("b", 400, shaky=[(250, 320)])
    rows = [[*row, int(row[2] > 56), int(row[3] > 56)] for row in rows]
    log = write("log.csv", [*HEADER, "hot", "shaky"], rows)
    result = replay(log, *FLEET, "--labels", "hot,shaky", "--save-model", "model")
    assert (result["scored_frames"], result["per_label"]["hot"]["positives"]) == (800, 70)
    assert from_bytes(Path("model").read_bytes()).rows_learnt == 800
    names_both_faults_on_a_new_machine()


def test_orders_find_their_machines_or_are_reported():
    rows = (
        machine("007", 300, hot=[(250, 300)]) + machine("Fan", 300) + machine("spare", 300, hot=[(200, 250)])
    )
    orders = [[1, asset, at(250), at(299), "hot", ""] for asset in ("007", "7", "FAN", "")]
    result = replay(write("log.csv", HEADER, rows), *FLEET, "--orders", write("orders.csv", ORDERS, orders))
    assert [each["work_orders"]["accepted"] for each in result["assets"].values()] == [1, 1, 0]
    assert (result["work_orders"]["accepted"], len(result["work_orders"]["refused"])) == (2, 2)
    assert "no machine '7' (the nearest is '007'), nor 1 more" in result["notes"][0]
    overall = result["events"]["overall"]
    assert (overall["events"], overall["by_abnormal"]["caught"], overall["alarms"]["false"]) == (2, 1, 1)
    write("orders.csv", ["id", "start", "end", "fault"], [[1, at(250), at(299), "hot"]])
    assert "names each order's machine" in refusal("log.csv", *FLEET, "--orders", "orders.csv")


@pytest.mark.parametrize("rows", [300, 400], ids=["after the last row", "between two rows"])
def test_an_order_with_one_time_is_an_event_though_no_row_has_that_time(rows):
    log = write("log.csv", HEADER, machine("a", rows, hot=[(250, 300)]))
    orders = [[1, "a", at(299.5), at(299.5), "hot", ""], [2, "a", at(99_999), at(99_999), "hot", ""]]
    result = replay(log, *FLEET[2:], "--orders", write("orders.csv", ORDERS, orders))
    overall = result["events"]["overall"]
    assert (overall["events"], overall["by_abnormal"]["caught"], overall["alarms"]["false"]) == (1, 1, 0)
    assert overall["by_abnormal"]["median_warning_seconds"] == at(299.5) - result["alarms"][0]["ts"]


def test_a_name_that_rises_after_an_order_with_one_time_is_not_false_while_its_trouble_lasts():
    log = write("log.csv", HEADER, machine("a", 500, hot=[(250, 330), (420, 450)]))
    write("orders.csv", ORDERS, [[1, "a", at(280), at(280), "hot", ""]])
    alarms = replay(log, *FLEET, "--orders", "orders.csv")["events"]["faults"]["hot"]["alarms"]
    assert (alarms["raised"], alarms["unjudged"], alarms["false"]) == (2, 1, 1)


def test_machines_names_stay_text():
    names = ["007", "7", "7.0", "=cmd()", "<script>x", 'a, "b"', "NA", "null [1]", "pump 2", "pump 10"]
    log = write("log.csv", HEADER, [row for name in names for row in machine(name, 3)])
    shown = ihomer("replay", log, *FLEET, "--predictions", "out.csv", "--report", "r.html").stdout
    assert [row["asset"] for row in predictions()[::3]] == [name.replace("=", "'=") for name in names]
    page = Page(Path("r.html").read_text("utf-8"))
    assert all(f"\n{name} " in shown and name in page.text for name in names)
    assert shown.index("\npump 2 ") < shown.index("\npump 10 ")
    assert ("script" in page.tags, page.tags.count("svg")) == (False, 4)


def refusal(*arguments):
    return ihomer("replay", *arguments, status=2).stderr


def test_a_row_of_no_machine_is_a_bad_row():
    log = write("log.csv", HEADER, machine("a", 3) + machine(" ", 1) + machine("b", 2))
    assert "line 5: column 'unit' is empty" in refusal(log, *FLEET)
    assert replay(log, *FLEET, "--skip-bad-rows", "--predictions", "out.csv")["bad_rows"] == 1
    assert [row["asset"] for row in predictions()] == list("aaabb")


def test_a_recording_is_split_by_a_nested_key():
    frames = [{"ts": at(0), "temp": 1}, *({"ts": at(0), "temp": 1, "on": {"id": id}} for id in (7, "b", 7))]
    lines = [{"ihomer_recording": 1}, *frames]
    Path("log.jsonl").write_text("\n".join(map(json.dumps, lines)))
    Path("pump.toml").write_text(CONFIG)
    result = replay("log.jsonl", "--config", "pump.toml", "--asset-column", "on.id")
    assert ({name: each["frames"] for name, each in result["assets"].items()}, result["bad_rows"]) == (
        {"7": 2, "b": 1},
        1,
    )


def test_what_cannot_be_a_fleet_is_refused():
    log = write("log.csv", HEADER, interleaved(machine("a", 30) + machine("b", 30)))
    assert "--asset-column 'unit'" in refusal(log)
    assert "the nearest is 'unit'" in refusal(log, "--asset-column", "units")
    assert "takes the one column" in refusal(log, "--asset-column", "t*")
    assert "asset of --config" in refusal(log, *FLEET, "--asset", "a")
    assert "belong to no machine" in refusal(log, write("bare.csv", ["ts", "temp"], [[START, 1]]), *FLEET)
    write("many.csv", HEADER, [[START, name, 1, 2, 3] for name in range(MAX_MACHINES + 1)])
    assert "more than 1,000 machines" in refusal("many.csv", *FLEET)
    write("few.csv", HEADER, [[START, name, 1, 2, 3] for name in range(8)])
    write("orders.csv", ORDERS, [[1, name, START, START, "hot", ""] for name in range(8)])
    options = "--orders", "orders.csv", "--memory-budget", 2**30
    assert f"--memory-budget {2**29} or less" in refusal("few.csv", *FLEET, *options)


def times(rows, name="time"):
    replay(
        write("log.csv", ["unit", name, "temp"], [[*row, 1] for row in rows]),
        *FLEET[:2],
        "--predictions",
        "out.csv",
    )
    return [float(row["ts"]) for row in predictions()]


def test_midnight_is_passed_by_each_machine_for_itself():
    rows = [("a", "23:00:00"), ("a", "01:00:00"), ("b", "00:30:00"), ("b", "22:00:00"), ("c", "02:00:00")]
    assert times(rows) == [23 * HOUR, 25 * HOUR, HOUR / 2, 22 * HOUR, 2 * HOUR]


def test_the_step_from_one_machine_to_the_next_settles_no_date():
    rows = [("a", "01/02/2026 22:00"), ("a", "01/02/2026 23:00"), ("b", "02/02/2026 01:00")]
    rows += [("b", "02/02/2026 23:30"), ("b", "02/03/2026 00:30")]
    assert times(rows)[0] == datetime(2026, 1, 2, 22, tzinfo=UTC).timestamp()


def test_times_are_in_order_if_each_machines_are():
    rows = [(name, 1000 * (50 - name) + step) for step in range(4) for name in range(50)]
    assert times(rows, "t") == [time for _, time in rows]
    backwards = [(name, at(9 - step) + name) for step in range(9) for name in range(30)]
    assert "newest row is first" in refusal(
        write("log.csv", ["unit", "ts", "temp"], [[*row, 1] for row in backwards]), *FLEET
    )


def test_orders_may_add_a_fault_to_a_saved_model():
    for fault, start in (("hot", ()), ("shaky", ("--model", "hot"))):
        log = write("log.csv", HEADER, machine("a", 400, **{fault: [(250, 300)]}))
        orders = write("orders.csv", ORDERS, [["1", "a", at(250), at(299), fault, ""]])
        replay(log, *FLEET, *start, "--orders", orders, "--save-model", fault)
    Path("shaky").rename("model")
    names_both_faults_on_a_new_machine()
