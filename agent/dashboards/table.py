"""A board as a table, and news as lines. All that came from the broker is shown as plain text."""

from collections.abc import Iterator
from itertools import compress
from operator import itemgetter

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from agent.dashboards.board import AssetView, Board, DeviceView, News
from agent.monitor.events import AssetState
from agent.protocol.limits import MAX_MESSAGE_LENGTH
from agent.protocol.reports import AlarmReport, DriftReport
from agent.protocol.wording import transition
from agent.terminal import printable
from agent.times import CALENDAR_END, duration, iso

_COLUMNS = ("Asset", "Condition", "Severity", "Time left", "Alarms", "Frames", "Time (UTC)", "Drift", "Model")
_TIME_LEFT = _COLUMNS.index("Time left")
_STYLES = {
    "alarm": "bold red",
    "warning": "bold yellow",
    "offline": "magenta",
    "no-data": "yellow",
    "not-judged": "bold yellow",
    "shelved": "yellow",
    "unfamiliar": "cyan",
    "learning": "cyan",
    "normal": "green",
    "stopped": "dim",
}
_CHANGE_STYLES = {"raised": "red", "escalated": "bold red", "cleared": "green"}
_UNWATCHED = ("offline", "no-data", "not-judged")
_LONGEST = 300
_ALARMS_NAMED = 6


def board_table(board: Board) -> RenderableType:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    rows = [row for name, device in board.devices.items() for row in _rows(name, device)]
    # The time left takes width only while some asset has one.
    timed = any(cell.plain for _, cells in rows for cell in cells[_TIME_LEFT : _TIME_LEFT + 1])
    shown = [timed or place != _TIME_LEFT for place in range(len(_COLUMNS))]
    for column in compress(_COLUMNS, shown):
        numeric = column in ("Severity", "Frames", "Model")
        table.add_column(column, justify="right" if numeric else "left", overflow="fold")
    for _, cells in sorted(rows, key=itemgetter(0)):
        table.add_row(*compress(cells, shown))
    notes = [
        plain(
            f"{name}{' (offline)' if device.online is False else ''}: {problem}", "yellow", MAX_MESSAGE_LENGTH
        )
        for name, device in sorted(board.devices.items())
        for problem in (device.health.problems if device.health else ())
    ]
    if not rows:
        notes.append(Text("No device has been heard yet.", "dim"))
    if board.passed_over:
        notes.append(Text(f"Messages that could not be read: {board.passed_over:,}", "dim"))
    return Group(table, *notes)


def news_line(news: News) -> Text:
    what = news.what
    if isinstance(what, AlarmReport):
        said, style = transition(what), _CHANGE_STYLES.get(what.change, "")
        if what.kind == "warning":
            style = style.replace("red", "yellow")
    elif isinstance(what, DriftReport):
        said, style = f"{what.kind} drift in {', '.join(what.moved)}: {what.action}", "yellow"
    else:
        said, style = f"checkpoint of {_size(what.size)}", "cyan"
    return Text.assemble(
        moment(what.ts), "  ", plain(f"{news.device}/{news.asset}"), "  ", plain(said, style)
    )


def plain(text: str, style: str = "", longest: int = _LONGEST) -> Text:
    """Neither markup nor terminal codes have any effect."""
    return Text(printable(text[:longest]), style)


def moment(ts: float | None) -> str:
    return iso(ts)[:16].replace("T", " ") if ts is not None and 0 <= ts <= CALENDAR_END else ""


def _rows(name: str, device: DeviceView) -> Iterator[tuple[tuple[int, bool, float, str], list[Text]]]:
    """Each with its place in the order. A device that has no assets yet gets a row of its own."""
    assets = {f"{name}/{key}": asset for key, asset in device.assets.items() if asset.state}
    for title, asset in (assets or {name: AssetView()}).items():
        state = asset.state
        shown = condition = _condition(device, state)
        if state and condition == "learning":
            shown += f" {min(state.progress, 0.99):.0%}"
        cells = [plain(title), plain(shown, _STYLES.get(condition, "")), *_details(asset)]
        within = (not state.unacknowledged, -(state.severity or 0)) if state else (True, 0)
        yield (_urgency(condition, state), *within, title), cells


def _condition(device: DeviceView, state: AssetState | None) -> str:
    if device.online is False:
        return "offline"
    if state is None:
        return "online"
    if state.shelved and state.condition in ("normal", "learning"):
        return "shelved"
    # With a whole baseline, it is learning only because it has not met such load or surroundings before.
    return "unfamiliar" if state.condition == "learning" and state.progress >= 1 else state.condition


def _urgency(condition: str, state: AssetState | None) -> int:
    """What needs a person comes first, since a large plant does not fit on one screen.

    It goes by the alarms, which the condition hides while the machine is stopped or silent.
    """
    alarms = [alarm for alarm in state.alarms if alarm not in _UNWATCHED] if state else []
    needs = [
        any(not alarm.startswith("warning:") for alarm in alarms),
        bool(alarms),
        condition in _UNWATCHED or bool(state and state.alarms),
        bool(state and state.shelved),
        True,
    ]
    return needs.index(True)


def _details(asset: AssetView) -> list[Text]:
    if (state := asset.state) is None:
        return []
    is_mild = all(alarm.startswith("warning:") for alarm in state.alarms)
    return [
        plain("" if state.severity is None else _severity(state.severity)),
        plain(_time_left(state)),
        plain(_alarms(state), "yellow" if is_mild else "red", MAX_MESSAGE_LENGTH),
        plain(f"{state.frames:,}"),
        plain(moment(state.ts)),
        plain(asset.drift.kind if asset.drift else "", "yellow"),
        plain(_size(asset.checkpoint.size) if asset.checkpoint else ""),
    ]


def _alarms(state: AssetState) -> str:
    """Those that await acknowledgement are first."""
    chances, awaiting = state.probabilities, state.unacknowledged
    marks = {alarm: "" for alarm in state.alarms if alarm in awaiting}
    marks |= {alarm: " (acknowledged)" for alarm in state.alarms if alarm not in awaiting}
    marks |= dict.fromkeys(state.shelved, " (shelved)")
    marks |= {alarm: " (returned)" for alarm in awaiting if alarm not in marks}
    named = [
        alarm + (f" {chances[alarm]:.0%}" if alarm in chances and alarm in state.alarms else "") + mark
        for alarm, mark in list(marks.items())[:_ALARMS_NAMED]
    ]
    return ", ".join(named) + (f" and {len(marks) - len(named)} more" if len(marks) > len(named) else "")


def _severity(severity: float) -> str:
    return format(severity, ".2f" if severity < 100 else ".0f" if severity < 1e9 else ".3g")


def _time_left(state: AssetState) -> str:
    times = state.life_left, state.life_left_low, state.life_left_high
    known = [duration(time) for time in times if time is not None and 0 <= time < 1e12]
    return "{} ({} to {})".format(*known) if len(known) == len(times) else ""


def _size(size: int) -> str:
    return f"{-(-size // 1000):,} kB"
