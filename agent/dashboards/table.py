"""A board as a table, and news as lines. All that came from the broker is shown as plain text."""

from collections.abc import Iterator
from operator import itemgetter

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from agent.dashboards.board import AssetView, Board, DeviceView, News
from agent.monitor.events import AssetState, Evidence
from agent.protocol.reports import AlarmReport, DriftReport
from agent.terminal import printable
from agent.times import CALENDAR_END, iso

_COLUMNS = ("Asset", "Condition", "Severity", "Alarms", "Frames", "Time (UTC)", "Drift", "Model")
_STYLES = {
    "alarm": "bold red",
    "warning": "bold yellow",
    "offline": "magenta",
    "no-data": "yellow",
    "shelved": "yellow",
    "learning": "cyan",
    "normal": "green",
    "stopped": "dim",
}
_CHANGE_STYLES = {"raised": "red", "escalated": "bold red", "cleared": "green"}
_LONGEST = 300


def board_table(board: Board) -> RenderableType:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for column in _COLUMNS:
        numeric = column in ("Severity", "Frames", "Model")
        table.add_column(column, justify="right" if numeric else "left", overflow="fold")
    rows = [row for name, device in board.devices.items() for row in _rows(name, device)]
    for _, cells in sorted(rows, key=itemgetter(0)):
        table.add_row(*cells)
    notes = [
        plain(f"{name}: {problem}", "yellow")
        for name, device in sorted(board.devices.items())
        for problem in (device.health.problems if device.health and device.online else ())
    ]
    if not rows:
        notes.append(Text("No device has been heard yet.", "dim"))
    if board.passed_over:
        notes.append(Text(f"Messages that could not be read: {board.passed_over:,}", "dim"))
    return Group(table, *notes)


def news_line(news: News) -> Text:
    what = news.what
    if isinstance(what, AlarmReport):
        said, style = f"{what.alarm} {what.change}", _CHANGE_STYLES.get(what.change, "")
        if what.kind == "warning":
            style = style.replace("red", "yellow")
        if what.change in ("raised", "escalated") and what.evidence:
            said += ": " + ", ".join(map(_evidence, what.evidence[:2]))
    elif isinstance(what, DriftReport):
        said, style = f"{what.kind} drift in {', '.join(what.moved)}: {what.action}", "yellow"
    else:
        said, style = f"checkpoint of {_size(what.size)}", "cyan"
    return Text.assemble(
        moment(what.ts), "  ", plain(f"{news.device}/{news.asset}"), "  ", plain(said, style)
    )


def plain(text: str, style: str = "") -> Text:
    """Neither markup nor terminal codes have any effect."""
    return Text(printable(text[:_LONGEST]), style)


def moment(ts: float | None) -> str:
    return iso(ts)[:16].replace("T", " ") if ts is not None and 0 <= ts <= CALENDAR_END else ""


def _rows(name: str, device: DeviceView) -> Iterator[tuple[tuple[int, float, str], list[Text]]]:
    """Each with its place in the order. A device that has no assets yet gets a row of its own."""
    assets = {f"{name}/{key}": asset for key, asset in device.assets.items() if asset.state}
    for title, asset in (assets or {name: AssetView()}).items():
        state = asset.state
        shown = condition = _condition(device, state)
        if state and condition == "learning":
            shown += f" {state.progress:.0%}"
        cells = [plain(title), plain(shown, _STYLES.get(condition, "")), *_details(asset)]
        yield (_urgency(condition, state), -(state.severity or 0) if state else 0, title), cells


def _condition(device: DeviceView, state: AssetState | None) -> str:
    if device.online is False:
        return "offline"
    if state is None:
        return "online"
    return "shelved" if state.condition == "normal" and state.shelved else state.condition


def _urgency(condition: str, state: AssetState | None) -> int:
    """What needs a person comes first, since a large plant does not fit on one screen.

    It goes by the alarms, which the condition hides while the machine is stopped or silent.
    """
    alarms = [alarm for alarm in state.alarms if alarm != "no-data"] if state else []
    needs = [
        any(not alarm.startswith("warning:") for alarm in alarms),
        bool(alarms),
        condition in ("offline", "no-data"),
        bool(state and state.shelved),
        True,
    ]
    return needs.index(True)


def _details(asset: AssetView) -> list[Text]:
    if (state := asset.state) is None:
        return []
    chances = state.probabilities
    alarms = [f"{alarm} {chances[alarm]:.0%}" if alarm in chances else alarm for alarm in state.alarms]
    alarms += [f"{alarm} (shelved)" for alarm in state.shelved]
    is_mild = all(alarm.startswith("warning:") for alarm in state.alarms)
    return [
        plain("" if state.severity is None else _severity(state.severity)),
        plain(", ".join(alarms), "yellow" if is_mild else "red"),
        plain(f"{state.frames:,}"),
        plain(moment(state.ts)),
        plain(asset.drift.kind if asset.drift else "", "yellow"),
        plain(_size(asset.checkpoint.size) if asset.checkpoint else ""),
    ]


def _evidence(evidence: Evidence) -> str:
    said = evidence.channel if evidence.value is None else f"{evidence.channel} {_number(evidence.value)}"
    if evidence.note:
        return f"{said} ({evidence.note})"
    return said if evidence.baseline is None else f"{said} (usually {_number(evidence.baseline)})"


def _severity(severity: float) -> str:
    return f"{severity:.2f}" if severity < 100 else _number(severity)


def _number(value: float) -> str:
    return f"{value:.0f}" if 100 <= abs(value) < 1e9 else f"{value:.3g}"


def _size(size: int) -> str:
    return f"{-(-size // 1000):,} kB"
