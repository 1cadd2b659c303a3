"""A result as tables of plain text, which the terminal and the report both show."""

import math
from dataclasses import dataclass

from agent.monitor.events import AssetState, Evidence
from agent.replay.event_scores import Alarms, Catches, FaultReport
from agent.replay.result import MachineResult, ReplayResult
from agent.replay.scorecard import AlarmSpan, Drift
from agent.times import duration, iso

_SCORES = {
    "micro_f1": "micro F1",
    "macro_f1": "macro F1",
    "macro_ap": "macro average precision",
    "hamming_loss": "Hamming loss",
    "subset_accuracy": "subset accuracy",
    "sample_accuracy": "sample accuracy",
}
_RANKING = {
    "one_error": "one-error",
    "coverage": "coverage",
    "ranking_loss": "ranking loss",
    "example_ap": "example average precision",
}
_LONGEST_UPTIME = 10 * 365 * 86400


@dataclass(frozen=True)
class ReportTable:
    """The `numeric` columns are aligned right."""

    title: str
    header: list[str]
    rows: list[list[str]]
    numeric: range = range(1, 99)


def summary(result: ReplayResult) -> list[str]:
    timed = f"time from {' and '.join(result.time_columns)}" if result.time_columns else "no time column"
    span = f"{when(result.start)} to {when(result.end)}" if result.end else "one moment"
    if not result.time_columns and result.end < _LONGEST_UPTIME:
        span = "taken as a minute apart"
    lines = [
        f"{_count(len(result.assets), 'machine')}, " * bool(result.assets)
        + f"{_count(result.frames, 'frame')}, {span} ({timed})"
        + f"; {_count(result.bad_rows, 'bad row')} skipped" * bool(result.bad_rows),
        f"{_count(len(result.channels), 'channel')}: {_some(result.channels)}",
        _context(result),
        *([f"Counters, which only count up: {_some(result.counters)}"] if result.counters else []),
        f"{_count(len(result.labels), 'label')}: {_some(result.labels)}"
        if result.labels
        else "No labels, so only the baseline judged; --labels or --orders gives scores",
    ]
    if result.model:
        learnt = _count(result.model["rows_learnt"], "row")
        lines.append(f"Learner {result.model['learner']}: {learnt} learnt, in {result.model_bytes:,} bytes")
    orders = result.work_orders
    if orders.accepted or orders.refused:
        lines.append(
            f"Work orders: {orders.accepted:,} accepted, {len(orders.refused):,} refused; "
            f"{orders.after_end:,} of them arrived after the last frame"
        )
    events = result.events
    share = f", {events.share_in_alarm:.1%} of it in alarm" if events.share_in_alarm is not None else ""
    return [*lines, f"Running time {duration(events.running_days * 86400)}{share}"]


def score_tables(result: ReplayResult) -> list[ReportTable]:
    if not result.scored_frames:
        return []
    columns = [result.scores, *result.baselines.values()]
    names = _SCORES | (_RANKING if len(result.labels) > 1 else {})
    overall = [
        [title, *(_share(scores[key]) if key in scores else "" for scores in columns)]
        for key, title in names.items()
    ]
    keys = ("precision", "recall", "f1", "ap", "hamming_loss")
    each = [
        [label, f"{scores['positives']:,}", *(_share(scores[key]) for key in keys)]
        for label, scores in result.per_label.items()
    ]
    title = (
        f"Scores over {_count(result.scored_frames, 'labelled frame')}, each predicted before it was learnt"
    )
    return [
        ReportTable(title, ["", "model", "repeat last label", "always", "never"], overall),
        ReportTable(
            "Per label",
            ["label", "true in", "precision", "recall", "F1", "avg precision", "Hamming loss"],
            each,
        ),
    ]


def event_tables(result: ReplayResult) -> list[ReportTable]:
    events = result.events
    if not events.judged_days and not events.overall.events:
        return []
    faults = [*events.faults.items(), *[("all", events.overall)] * (len(events.faults) > 1)]
    alarms = [(name, fault.alarms) for name, fault in events.faults.items()]
    alarms += [("abnormal", events.abnormal), ("any of these", events.overall.alarms)]
    alarms += [("changed, limit, warning or sensor", events.other)] * bool(events.other.raised)
    return [
        ReportTable(
            "Events caught (median warning time)",
            ["fault", "events", "by name", "by abnormal", "by either"],
            [_event_row(name, fault) for name, fault in faults],
        ),
        ReportTable(
            f"Alarms against the known faults, over {duration(events.judged_days * 86400)} of running",
            ["alarm", "raised", "false", "false per day", "wrong name", "unjudged", "time in alarm"],
            [_alarm_row(name, tally) for name, tally in alarms],
        ),
    ]


def machine_tables(result: ReplayResult) -> list[ReportTable]:
    header = ["machine", "frames", "orders", "alarms", "false", "events", "caught", "in alarm", "severity"]
    header += ["time left (80% interval)"]
    rows = [[name, *_machine_row(machine)] for name, machine in result.assets.items()]
    title = "Machines, with their severity, time left and alarms at the last frame"
    return [ReportTable(title, [*header, "active"], rows, range(1, len(header)))] if rows else []


def alarm_tables(result: ReplayResult, most: int) -> list[ReportTable]:
    alarms, machine = result.alarms[:most], ["machine"] * bool(result.assets)
    frame = range(1 + len(machine), 2 + len(machine))
    drifts = [
        [*_machine(drift), drift.kind, f"{drift.frame:,}", when(drift.ts), _some(drift.moved), drift.action]
        for drift in result.drift_alarms[:most]
    ]
    return [
        ReportTable(
            _listed("Alarms", len(alarms), result.alarm_count),
            [*machine, "alarm", "frame", "raised", "lasted", "channels behind it"],
            [[*_machine(alarm), *row] for alarm in alarms for row in _span_rows(alarm)],
            frame,
        ),
        ReportTable(
            _listed("Drift", len(drifts), result.drift_count),
            [*machine, "kind", "frame", "time", "what moved", "what was done"],
            drifts,
            frame,
        ),
    ]


def model_tables(result: ReplayResult) -> list[ReportTable]:
    if not result.model:
        return []
    channels = [
        [label, ", ".join(f"{name} {weight:.0%}" for name, weight in top) or "none yet"]
        for label, top in result.model["top_features"].items()
    ]
    tables = [
        ReportTable(
            "Channels behind each fault", ["fault", "share of the model's weight"], channels, range(0)
        )
    ]
    if clusters := result.model.get("clusters"):
        rows = [[str(number), ", ".join(cluster)] for number, cluster in enumerate(clusters, 1)]
        tables.append(ReportTable("Label clusters", ["cluster", "labels that share a tree"], rows, range(0)))
    return tables


def when(ts: float) -> str:
    """A date, or the time since the start for a log that has none."""
    return iso(ts)[:-1].replace("T", " ") if ts > _LONGEST_UPTIME else duration(ts)


def _context(result: ReplayResult) -> str:
    source = "given" if result.context_given else "found"
    if not (result.context_given or result.context) and result.baseline_progress < 1:
        source = "not known before the baseline is complete"
    return (
        f"Context (load and surroundings, never a fault): {', '.join(result.context) or 'none'} ({source}); "
        "--context NAMES or --context none overrides it"
    )


def _machine(listed: AlarmSpan | Drift) -> list[str]:
    return [listed.asset] if isinstance(listed.asset, str) else []


def _machine_row(machine: MachineResult) -> list[str]:
    overall, share, state = machine.events.overall, machine.events.share_in_alarm, machine.state
    judged = machine.events.judged_days or overall.events
    return [
        *(f"{count:,}" for count in (machine.frames, machine.work_orders.accepted, overall.alarms.raised)),
        *(
            f"{n:,}" if judged else "-"
            for n in (overall.alarms.false, overall.events, overall.by_either.caught)
        ),
        "-" if share is None else f"{share:.1%}",
        "-" if state.severity is None else f"{state.severity:.2f}",
        _time_left(state),
        _some(state.alarms, 4),
    ]


def _time_left(state: AssetState) -> str:
    if state.life_left is None or state.life_left_low is None or state.life_left_high is None:
        return "-"
    return (
        f"{duration(state.life_left)} ({duration(state.life_left_low)} to {duration(state.life_left_high)})"
    )


def _span_rows(alarm: AlarmSpan) -> list[list[str]]:
    """The alarm, and under it its escalations."""
    lasted = "to the end" if alarm.cleared is None else duration(alarm.cleared - alarm.ts)
    rows = [[alarm.alarm, f"{alarm.frame:,}", when(alarm.ts), lasted, _behind(alarm.evidence)]]
    count = alarm.escalation_count
    for number, each in enumerate(alarm.escalations, count - len(alarm.escalations) + 1):
        title = "- escalated" + f" ({number:,} of {count:,})" * (count > 1)
        rows.append([title, f"{each.frame:,}", when(each.ts), "", _behind(each.evidence)])
    return rows


def _behind(evidence: list[Evidence]) -> str:
    return "; ".join(map(_evidence, evidence[:3]))


def _event_row(name: str, fault: FaultReport) -> list[str]:
    return [name, f"{fault.events:,}", *map(_caught, (fault.by_name, fault.by_abnormal, fault.by_either))]


def _caught(catches: Catches) -> str:
    warning = catches.median_warning_seconds
    return f"{catches.caught:,}" + ("" if warning is None else f" ({duration(warning)})")


def _alarm_row(name: str, alarms: Alarms) -> list[str]:
    rate = "-" if alarms.false_per_day is None else f"{alarms.false_per_day:.3g}"
    counts = (f"{count:,}" for count in (alarms.misnamed, alarms.unjudged))
    return [name, f"{alarms.raised:,}", f"{alarms.false:,}", rate, *counts, duration(alarms.seconds)]


def _evidence(evidence: Evidence) -> str:
    value, baseline = evidence.figures()
    parts = [evidence.channel]
    parts += [value] if value else []
    parts += [f"against {baseline}"] if baseline else []
    parts += [f"({evidence.note})"] if evidence.note else []
    return " ".join(parts)


def _listed(title: str, shown: int, count: int) -> str:
    if shown < count:
        return f"{title}: the first {shown:,} of {count:,} (--events writes them all)"
    return f"{title}: {f'{count:,}' if count else 'none'}"


def _share(value: float) -> str:
    return "-" if math.isnan(value) else f"{value:.4f}"


def _count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _some(names: list[str], most: int = 12) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)
