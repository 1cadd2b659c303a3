import csv
import json
import os
import pty
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pytest
from click.testing import CliRunner
from sklearn import metrics as sk

from agent.cli import main
from agent.simulator.pump import FAULTS
from ihomer_lite import LEARNERS, IHomerPlus, from_bytes

LABELS = ("--labels", ",".join(FAULTS))
LIFE = ("life_left", "life_left_low", "life_left_high")
SEASON = (
    "--plain",
    "--duration",
    "90d",
    "--interval",
    "20m",
    "--fault-every",
    "10d",
    "--wear-time",
    "4d",
    "--order-share",
    1,
)


def ihomer(*arguments, status=0, stdin=None):
    done = CliRunner().invoke(main, list(map(str, arguments)), input=stdin, catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done


def replay(*arguments):
    return json.loads(ihomer("replay", *arguments, "--json").stdout)


def columns(path):
    with open(path, encoding="utf-8") as file:
        names, *rows = csv.reader(file)
    return dict(zip(names, np.array([[cell or "nan" for cell in row] for row in rows], float).T, strict=True))


def stack(table, names):
    return np.column_stack([table[name] for name in names])


@pytest.fixture(scope="module")
def plant(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plant")
    ihomer("simulate", folder / "labelled.csv", *SEASON, "--write-config", folder / "pump.toml")
    ihomer("simulate", folder / "labelled.jsonl", *SEASON)
    ihomer("simulate", folder / "bare.csv", *SEASON, "--unlabelled", "--orders", folder / "orders.csv")
    return folder


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes rows as a CSV file, in a working folder of the test's own."""
    monkeypatch.chdir(tmp_path)

    def write(name, header, rows):
        with open(name, "w", encoding="utf-8") as file:
            csv.writer(file).writerows([header, *rows])
        return name

    return write


def hot_and_noise(rows=600):
    rng = np.random.default_rng(0)
    hot = (np.arange(rows) % 200 >= 160) * 1
    return [[row, 20 + 10 * flag + rng.normal(), rng.normal(), flag] for row, flag in enumerate(hot)]


def test_the_scores_are_scikit_learns_on_the_predictions(plant, tmp_path):
    result = replay(plant / "labelled.csv", *LABELS, "--predictions", tmp_path / "out.csv")
    log, out = columns(plant / "labelled.csv"), columns(tmp_path / "out.csv")
    faults = [fault for fault in FAULTS if log[fault].any()]
    truth, said = stack(log, FAULTS), stack(out, FAULTS)
    assert result["frames"] == len(out["abnormal"]) == 6480
    assert np.array_equal(out["ts"], log["ts"])
    assert result["micro_f1"] == pytest.approx(sk.f1_score(truth, said, average="micro"))
    assert result["hamming_loss"] == pytest.approx(sk.hamming_loss(truth, said))
    assert result["subset_accuracy"] == pytest.approx(sk.accuracy_score(truth, said))
    assert result["macro_ap"] == pytest.approx(
        sk.average_precision_score(stack(log, faults), stack(out, [f"{fault}_p" for fault in faults]))
    )
    assert result["micro_f1"] > 2 * result["baselines"]["always"]["micro_f1"]
    assert 0 < result["model_bytes"] <= 4 * 2**20


@pytest.mark.parametrize("learner", LEARNERS)
def test_without_a_config_it_is_the_learner_on_the_columns_as_they_stand(write, learner):
    rows = hot_and_noise()
    log = write("log.csv", ["ts", "temp", "noise", "hot"], rows)
    replay(log, "--labels", "hot", "--label-delay", 7, "--learner", learner, "--predictions", "out.csv")
    table = np.array(rows)
    expected, _ = LEARNERS[learner](features=["temp", "noise"], labels=["hot"]).test_then_train(
        table[:, 1:3], table[:, 3:], delay=7
    )
    assert columns("out.csv")["hot_p"] == pytest.approx(expected[:, 0])
    assert np.array_equal(columns("out.csv")["ts"], table[:, 0])


def test_no_label_reaches_its_own_prediction(write):
    rng = np.random.default_rng(0)
    log = write(
        "log.csv", ["a", "b", "coin"], np.column_stack([rng.normal(size=(3000, 2)), rng.random(3000) < 0.2])
    )
    result = replay(log, "--labels", "coin")
    assert result["macro_ap"] < result["baselines"]["always"]["macro_ap"] + 0.03


def test_a_delay_in_rows_or_in_time_holds_back_the_model_and_the_last_label_alike(plant):
    rows, hours = (replay(plant / "labelled.csv", *LABELS, "--label-delay", delay) for delay in (72, "24h"))
    assert rows == hours
    truth = stack(columns(plant / "labelled.csv"), FAULTS)
    last = np.vstack([np.zeros((73, len(FAULTS))), truth[:-73]])
    assert rows["baselines"]["last_label"]["micro_f1"] == pytest.approx(
        sk.f1_score(truth, last, average="micro")
    )
    assert rows["model"]["rows_learnt"] == len(truth) - 72


def test_json_lines_several_logs_and_a_pipe_give_the_one_logs_result(plant, tmp_path):
    header, *lines = (plant / "labelled.csv").read_text().splitlines(keepends=True)
    (tmp_path / "first.csv").write_text(header + "".join(lines[:1234]))
    config = ("--config", plant / "pump.toml")
    whole = replay(plant / "labelled.csv", *config)
    piped = ihomer(
        "replay", tmp_path / "first.csv", "-", *config, "--json", stdin=header + "".join(lines[1234:])
    )
    for other in (replay(plant / "labelled.jsonl", *config), json.loads(piped.stdout)):
        assert (other["alarms"], other["events"]) == (whole["alarms"], whole["events"])
        assert other["macro_ap"] == pytest.approx(whole["macro_ap"])


def test_with_no_labels_alarms_are_listed_with_their_channels(write):
    log = write("log.csv", ["ts", "temp", "noise"], [row[:3] for row in hot_and_noise()])
    assert "--baseline-rows" in ihomer("replay", log).stderr
    result = replay(log, "--baseline-rows", 150, "--predictions", "out.csv", "--events", "events.jsonl")
    first = result["alarms"][0]
    assert (first["alarm"], first["evidence"][0]["channel"]) == ("abnormal", "temp")
    assert 160 <= first["frame"] == first["ts"] == columns("out.csv")["abnormal"].argmax() < 170
    assert (result["micro_f1"], result["model_bytes"]) == (None, 0)
    with open("events.jsonl") as events:
        assert json.loads(next(events))["frame"] == first["frame"]


def test_a_change_of_meaning_is_listed_as_concept_drift(write):
    readings = np.random.default_rng(0).normal(size=(6000, 2))
    faults = np.vstack([readings[:3000] > 0.5, readings[3000:, ::-1] > 0.5])
    log = write("log.csv", ["a", "b", "fault_a", "fault_b"], np.hstack([readings, faults]))
    drift = replay(log, "--labels", "fault_*")["drift_alarms"][0]
    assert (drift["kind"], 3000 <= drift["frame"] < 3800) == ("concept", True)


def test_a_lasting_shift_is_listed_as_drift(write):
    readings = np.random.default_rng(0).normal(size=(6000, 2))
    readings[3000:, 1] += 8
    (drift,) = replay(write("log.csv", ["a", "b"], readings))["drift_alarms"]
    assert (drift["kind"], drift["moved"]) == ("input", ["b"])
    assert drift["frame"] >= 3000


def test_a_fault_is_named_only_after_its_work_order_has_arrived(plant):
    result = replay(plant / "bare.csv", "--config", plant / "pump.toml", "--orders", plant / "orders.csv")
    with open(plant / "orders.csv") as file:
        orders = list(csv.DictReader(file))
    named = [alarm for alarm in result["alarms"] if alarm["alarm"] in FAULTS]
    for alarm in named:
        arrivals = [order["arrived"] for order in orders if order["fault"] == alarm["alarm"]]
        assert np.datetime64(int(alarm["ts"]), "s") > np.datetime64(min(arrivals)[:-1])
    overall, fate = result["events"]["overall"], result["work_orders"]
    assert overall["by_either"]["caught"] >= overall["by_name"]["caught"] > 0
    assert fate["accepted"] == len(orders)


def test_orders_without_arrival_times_wait_for_the_delay_and_refusals_are_reported(write):
    start = 1767225600
    log = write("log.csv", ["ts", "temp"], [[start + 60 * row[0], row[1]] for row in hot_and_noise()])
    rows = [
        ["wo-1", start + 160 * 60, start + 199 * 60, "abnormal"],
        ["old", start - 999, start - 99, "Abnormal"],
    ]
    options = (
        log,
        "--orders",
        write("orders.csv", ["id", "start", "end", "fault"], rows),
        "--baseline-rows",
        100,
    )
    soon, late = (
        replay(*options, "--label-delay", "1h"),
        replay(*options, "--label-delay", "9h", "--save-model", "m"),
    )
    assert soon["labels"] == ["abnormal_label"]
    assert (soon["work_orders"]["accepted"], late["work_orders"]["after_end"]) == (1, 1)
    replay(log, "--model", "m", "--baseline-rows", 100, "--predictions", "out.csv")
    named = columns("out.csv")["abnormal_label"]
    assert named[170:200].all() and not named[:160].any()
    assert "'old'" in soon["work_orders"]["refused"][0]
    assert "must be a duration" in ihomer("replay", *options, "--label-delay", 5, status=2).stderr
    assert "need a log with dates" in ihomer("replay", *options, "--ignore", "ts", status=2).stderr


def test_a_saved_model_names_faults_in_a_log_that_has_no_labels(write):
    rows = hot_and_noise()
    taught = write("taught.csv", ["ts", "temp", "noise", "hot"], rows)
    replay(taught, "--labels", "hot", "--baseline-rows", 100, "--save-model", "pump.model")
    with open("pump.model", "rb") as file:
        assert isinstance(from_bytes(file.read()), IHomerPlus)
    bare = write("bare.csv", ["ts", "temp", "noise"], [row[:3] for row in rows])
    replay(bare, "--model", "pump.model", "--baseline-rows", 100, "--predictions", "out.csv")
    assert sk.f1_score(np.array(rows)[:, 3], columns("out.csv")["hot"]) > 0.9
    assert (
        "only in the model: noise"
        in ihomer("replay", bare, "--model", "pump.model", "--ignore", "noise", status=2).stderr
    )
    assert "not a usable model" in ihomer("replay", bare, "--model", taught, status=2).stderr


def test_one_of_several_assets_must_be_picked(plant, tmp_path):
    config = tmp_path / "two.toml"
    config.write_text((plant / "pump.toml").read_text() + '[assets.fan]\nchannels = ["speed"]\n')
    assert "--asset: pump1, fan" in ihomer("replay", plant / "bare.csv", "--config", config, status=2).stderr
    assert replay(plant / "bare.csv", "--config", config, "--asset", "fan")["channels"] == ["speed"]


@pytest.mark.parametrize("option", ["--predictions", "--events", "--report", "--save-model"])
@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_an_output_never_overwrites_an_input(write, tmp_path, option, link):
    log = write("log.csv", ["temp", "hot"], [[1, 0]])
    link(log, "alias.csv")
    assert "would overwrite" in ihomer("replay", log, "--labels", "hot", option, "alias.csv", status=2).stderr
    assert (tmp_path / log).read_text() == "temp,hot\n1,0\n"


def test_a_failed_replay_leaves_an_earlier_output_as_it_was(write, tmp_path):
    log, out = write("log.csv", ["temp"], [[1], [2], ["warm"]]), write("out.csv", ["earlier"], [])
    assert "line 4" in ihomer("replay", log, "--predictions", out, status=2).stderr
    assert (sorted(os.listdir()), (tmp_path / out).read_text()) == ([log, out], "earlier\n")
    assert replay(log, "--skip-bad-rows")["bad_rows"] == 1


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links += [value for name, value in attrs if name.endswith(("href", "src")) and value[0] != "#"]

    def handle_data(self, data):
        self.text += data


def test_users_names_stay_text_everywhere(write, tmp_path):
    names = ["<script>x</script>", "$\\bad$ [red]温度\x1b[2J", "=cmd()"]
    log = write("log.csv", names, [row[1:] for row in hot_and_noise()])
    done = ihomer(
        "replay",
        log,
        "--labels",
        "=cmd()",
        "--baseline-rows",
        100,
        "--report",
        "r.html",
        "--predictions",
        "out.csv",
    )
    shown = [name.replace("\x1b", "\\u001b") for name in names]
    page = Page((tmp_path / "r.html").read_text("utf-8"))
    assert all(name in done.stdout and name in page.text for name in shown)
    assert "\x1b" not in done.output
    assert ("script" in page.tags, page.tags.count("svg"), page.links) == (False, 2, [])
    assert list(columns("out.csv")) == ["ts", "'=cmd()", "'=cmd()_p", "abnormal", "severity", *LIFE]
    for section in (
        "Events caught",
        "Scores over time",
        "Per label",
        "Label clusters",
        "Channels behind each fault",
    ):
        assert section in page.text


def test_any_label_name_gets_its_own_columns(write):
    log = write("log.csv", ["temp", "abnormal", "a", "a_p", "ts", "severity"], [[1, 0, 1, 0, 1, 0]])
    replay(log, "--labels", "abnormal,a,a_p,ts,severity", "--predictions", "out.csv")
    assert list(columns("out.csv")) == [
        *("ts_", "abnormal_label", "abnormal_label_p", "a", "a_p_", "a_p", "a_p_p", "ts", "ts_p"),
        *("severity", "severity_p", "abnormal", "severity_", *LIFE),
    ]


@pytest.mark.parametrize(
    "rows", [[[1, "", 0]], [["inf", 1e308, 1], ["", -1e308, ""], [1, 1, 1]]], ids=["one", "wild"]
)
def test_a_report_of_next_to_nothing(write, tmp_path, rows):
    replay(write("log.csv", ["a", "b", "c"], rows), "--labels", "c", "--report", "r.html")
    assert "svg" in Page((tmp_path / "r.html").read_text("utf-8")).tags


def test_a_report_without_matplotlib_says_what_to_install(plant, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    done = ihomer("replay", plant / "bare.csv", "--report", tmp_path / "r.html", status=2)
    assert "ihomer-edge[report]" in done.stderr


def test_progress_goes_to_a_terminal_and_leaves_the_json_alone(write, pytestconfig, tmp_path):
    log = tmp_path / write("log.csv", ["temp"], [[1], [2]])
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "agent", "replay", log, "--json"]
    done = subprocess.run(
        command,
        stdout=subprocess.PIPE,
        stderr=theirs,
        cwd=pytestconfig.rootpath,
        env=os.environ | {"TERM": "xterm"},
    )
    assert json.loads(done.stdout)["frames"] == 2
    assert b"Replaying" in os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)


def test_scores_with_no_false_label_are_called_empty(tmp_path):
    log = tmp_path / "log.csv"
    for healthy, warned in (("", True), ("0", False)):
        log.write_text("temp,leak\n" + f"70,{healthy}\n80,1\n" * 10)
        assert ("no label is ever false" in ihomer("replay", log, "--labels", "leak").stderr) == warned
