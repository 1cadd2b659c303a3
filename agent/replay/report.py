"""A replay as one HTML page that needs nothing else."""

from collections.abc import Sequence
from html import escape
from pathlib import Path

from msgspec.structs import replace

from agent.replay import plots, tables
from agent.replay.result import ReplayResult
from agent.replay.timeline import Timeline
from agent.replay.totals import Plotted
from agent.terminal import printable

_MOST_LISTED = 100
_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2430; background: #fff;
  max-width: 1150px; margin: 1.5rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.5rem; margin-bottom: .4rem }
h2 { font-size: 1.02rem; margin: 1.5rem 0 .4rem }
p { margin: .1rem 0; color: #4a5462 }
svg { width: 100%; height: auto }
.tables { display: flex; flex-wrap: wrap; gap: 0 2.5rem }
section { max-width: 100%; overflow-x: auto }
table { border-collapse: collapse; font-size: 14px; overflow-wrap: normal }
th, td { padding: .2rem .9rem .2rem 0; text-align: left; border-bottom: 1px solid #e3e6ea }
th { color: #4a5462; font-weight: 600 }
.number { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums }
</style>
"""


def page(logs: Sequence[str], result: ReplayResult, plotted: Sequence[Plotted]) -> str:
    title = _text(f"Replay of {Path(logs[0]).name}" + f" and {len(logs) - 1} more" * (len(logs) > 1))
    parts = [
        f"{_HEAD}<title>{title}</title>\n<h1>{title}</h1>",
        *map(_paragraph, tables.summary(result)),
        _tables(tables.event_tables(result)),
    ]
    if result.assets:
        parts.append(_tables(tables.machine_tables(result)))
    if len(plotted) < len(result.assets):
        parts.append(
            _paragraph(
                f"The {len(plotted)} machines that were in alarm for most of their time are plotted. "
                "To plot another, replay a log that holds only its rows."
            )
        )
    for each in plotted:
        parts += [
            _heading("Signals, severity, alarms and true faults", each),
            *map(_paragraph, _left_out(result, each.timeline)),
            plots.svg(plots.signals, _narrowed(result, each), each.timeline),
        ]
    parts.append(_tables(tables.score_tables(result)))
    for each in (each for each in plotted if each.result.scored_frames):
        parts += [
            _heading("Scores over time", each),
            plots.svg(plots.scores, _narrowed(result, each), each.timeline),
        ]
    parts += [_tables(tables.model_tables(result)), _tables(tables.alarm_tables(result, _MOST_LISTED))]
    if result.notes:
        parts += ["<h2>Notes</h2>", *map(_paragraph, result.notes)]
    return "\n".join(parts) + "\n</html>\n"


def _heading(title: str, machine: Plotted) -> str:
    return f"<h2>{_text(title + f': {machine.name}' * bool(machine.name))}</h2>"


def _narrowed(result: ReplayResult, machine: Plotted) -> ReplayResult:
    return replace(result, context=machine.result.context, alarms=machine.alarms, drift_alarms=machine.drifts)


def _left_out(result: ReplayResult, timeline: Timeline) -> list[str]:
    remarks = []
    if timeline.rows_per_point > 1:
        remarks.append(
            f"Each point is {timeline.rows_per_point:,} frames: their range, their mean while running, "
            "and their highest severity."
        )
    if len(result.channels) > plots.MOST_CHANNELS:
        remarks.append(f"The {plots.MOST_CHANNELS} channels most often behind an alarm are shown.")
    if len(result.labels) > plots.MOST_FAULTS:
        remarks.append(f"The first {plots.MOST_FAULTS} faults are shown.")
    return remarks


def _tables(parts: list[tables.ReportTable]) -> str:
    return f'<div class="tables">{"".join(map(_table, parts))}</div>'


def _table(table: tables.ReportTable) -> str:
    rows = [_row("th", table.header, table.numeric), *(_row("td", row, table.numeric) for row in table.rows)]
    body = f"<table>{''.join(rows)}</table>" if table.rows else ""
    return f"<section><h2>{_text(table.title)}</h2>{body}</section>\n"


def _row(tag: str, cells: list[str], numeric: range) -> str:
    kinds = (' class="number"' * (index in numeric) for index in range(len(cells)))
    return (
        "<tr>"
        + "".join(f"<{tag}{kind}>{_text(cell)}</{tag}>" for kind, cell in zip(kinds, cells, strict=True))
        + "</tr>\n"
    )


def _paragraph(text: str) -> str:
    return f"<p>{_text(text)}</p>"


def _text(text: str) -> str:
    return escape(printable(text))
