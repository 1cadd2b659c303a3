"""The report's plots, as SVG. The browser draws their text, so names in any script are shown."""

import io
import re
import warnings
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, PathPatch
from matplotlib.path import Path
from matplotlib.ticker import FuncFormatter, MaxNLocator

from agent.monitor.frames import Floats
from agent.replay.result import ReplayResult
from agent.replay.tables import when
from agent.replay.timeline import GUESSERS, Timeline
from agent.terminal import printable

MOST_CHANNELS, MOST_FAULTS = 24, 32
_SIGNAL, _RANGE, _MUTED = "#1f4e79", "#a9c6e3", "#7a828c"
_FAULT, _NAMED, _ABNORMAL, _DRIFT = "#c9ced6", "#c62828", "#ef9a1d", "#7b3fb5"
_WIDTH, _LANE, _STRIP = 12.0, 0.3, 0.72  # inches
_WINDOWS = 10
_HIGHEST_SEVERITY = 1000
_PATH, _SPARE_DIGITS = (
    re.compile('<path d="[^"]*"'),
    re.compile(r"(?<=\.\d)\d+"),
)  # a tenth of a point will do
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "ihomer",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": _MUTED,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
}


class _Lane(NamedTuple):
    name: str
    true: Floats
    alarmed: Floats
    colour: str


def svg(draw: Callable[[ReplayResult, Timeline], Figure], result: ReplayResult, timeline: Timeline) -> str:
    text = io.StringIO()
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        warnings.filterwarnings("ignore", "Glyph")
        draw(result, timeline).savefig(
            text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
        )
    markup = "<svg" + text.getvalue().partition("<svg")[2]
    return _PATH.sub(lambda path: _SPARE_DIGITS.sub("", path[0]), markup)


def signals(result: ReplayResult, timeline: Timeline) -> Figure:
    """A lane for each alarm, above the severity and each channel's range, with true faults behind all."""
    series, channels = timeline.series(), _shown_channels(result)
    faulty = (series["faults"] == 1).any(axis=0)
    lanes = _lanes(result.labels[:MOST_FAULTS], series, faulty)
    alarmed = (np.vstack([series["alarms"], series["changed"]]) == 1).any(axis=0)
    figure, axes = _figure(timeline, [_LANE * len(lanes), 1.5 * _STRIP, *[_STRIP] * len(channels)])
    _draw_lanes(axes[0], lanes, timeline)
    _draw_severity(axes[1], timeline, series["severity"][0])
    for strip in axes[1:]:
        across = strip.get_xaxis_transform()
        _bars(strip, timeline, faulty, 0, 1, color="#e8eaee", transform=across, zorder=0)
        _bars(strip, timeline, alarmed, 0, 0.05, color=_ABNORMAL, transform=across)
    for strip, channel in zip(axes[2:], channels, strict=True):
        low, high, mean = (series[part][channel] for part in ("low", "high", "mean"))
        read, running = ~np.isnan(low), ~np.isnan(mean)
        strip.fill_between(timeline.first_rows[read], low[read], high[read], color=_RANGE, linewidth=0.6)
        strip.plot(timeline.first_rows[running], mean[running], color=_SIGNAL, linewidth=0.7)
        name = result.channels[channel]
        _title(strip, _short(name) + "\n(context)" * (name in result.context))
        strip.yaxis.set_major_locator(MaxNLocator(3))
        if 0 < len(words := timeline.settings.categories.get(name, [])) <= 4:
            strip.set_yticks(range(len(words)), [_short(word, 8) for word in words])
    for strip in axes:
        _mark_drift(strip, result)
    keys = {"true fault": _FAULT, "named alarm": _NAMED, "abnormal, or any alarm": _ABNORMAL}
    handles = [Patch(color=colour, label=label) for label, colour in keys.items()]
    figure.legend(
        handles=[*handles, Line2D([], [], color=_DRIFT, ls="--", label="drift")], loc="upper right", ncols=4
    )
    return figure


def scores(result: ReplayResult, timeline: Timeline) -> Figure:
    figure, axes = _figure(timeline, [1.5, 1.5])
    window = max(1, len(timeline.first_rows) // _WINDOWS)
    titles = ("micro F1 so far", f"over the last\n{window * timeline.rows_per_point:,} frames")
    for strip, title, curves in zip(axes, titles, timeline.micro_f1(window), strict=True):
        for name, curve, colour in zip(GUESSERS, curves, (_SIGNAL, _ABNORMAL, _MUTED), strict=True):
            strip.plot(timeline.first_rows, curve, color=colour, label=name, linewidth=1.3)
        strip.set_ylim(-0.03, 1.03)
        _title(strip, title)
        _mark_drift(strip, result)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="upper right", ncols=3)
    return figure


def _figure(timeline: Timeline, heights: list[float]) -> tuple[Figure, list[Axes]]:
    """Strips over frame numbers, so that gaps and steps in a log's time take no room."""
    top, bottom = 0.35, 0.5
    height = sum(heights) * 1.15 + top + bottom
    figure = Figure((_WIDTH, height))
    margins = {
        "left": 0.19,
        "right": 0.99,
        "top": 1 - top / height,
        "bottom": bottom / height,
        "hspace": 0.15,
    }
    axes = list(
        figure.subplots(len(heights), height_ratios=heights, gridspec_kw=margins, squeeze=False)[:, 0]
    )
    times = timeline.series()["ts"][0]

    def tick(row: float, position: int) -> str:
        return f"{row:,.0f}\n{when(float(np.interp(row, timeline.first_rows, times)))}"

    for strip in axes:
        strip.set_xlim(0, timeline.rows)
        strip.set_xticks([])
    axes[-1].xaxis.set_major_locator(MaxNLocator(7, integer=True, prune="upper"))
    axes[-1].xaxis.set_major_formatter(FuncFormatter(tick))
    return figure, axes


def _title(strip: Axes, title: str) -> None:
    strip.set_ylabel(title, rotation=0, ha="left", va="center")
    strip.yaxis.set_label_coords(-0.235, 0.5)


def _lanes(labels: list[str], series: dict[str, Floats], faulty: Any) -> list[_Lane]:
    lanes = [
        _Lane(_short(label), series["faults"][lane], series["alarms"][lane], _NAMED)
        for lane, label in enumerate(labels)
    ]
    lanes.append(_Lane("abnormal", faulty, series["alarms"][-1], _ABNORMAL))
    if series["changed"].any():
        lanes.append(_Lane("changed", faulty, series["changed"][0], _ABNORMAL))
    return lanes


def _draw_lanes(axes: Axes, lanes: list[_Lane], timeline: Timeline) -> None:
    for lane, (_, true, alarmed, colour) in enumerate(lanes):
        _bars(axes, timeline, true == 1, lane - 0.42, lane + 0.42, color=_FAULT)
        _bars(axes, timeline, alarmed == 1, lane - 0.16, lane + 0.16, color=colour)
    axes.set_yticks(range(len(lanes)), [lane.name for lane in lanes])
    axes.set_ylim(len(lanes) - 0.45, -0.55)


def _draw_severity(strip: Axes, timeline: Timeline, severity: Floats) -> None:
    """Logarithmic above the limit, so that one gross fault does not flatten the approach to it."""
    shown = np.minimum(severity, _HIGHEST_SEVERITY)
    strip.plot(timeline.first_rows, shown, color=_SIGNAL, linewidth=0.9)
    strip.axhline(1, color=_ABNORMAL, linewidth=0.8)
    strip.set_yscale("symlog", linthresh=1)
    top = 1.3 * float(np.fmax.reduce(shown, initial=2))
    ticks = [tick for tick in (0, 1, *([2, 5] * (top < 20)), 10, 100, 1000) if tick < top]
    strip.set_yticks(ticks, [f"{tick:,}" for tick in ticks])
    strip.set_ylim(0, top)
    _title(strip, "severity\n(1 is the limit)")


def _bars(axes: Axes, timeline: Timeline, flags: Any, low: float, high: float, **style: Any) -> None:
    """A bar over each run of flagged points. As one path, they take a tenth of the bytes."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)) * timeline.rows_per_point
    rows = edges.repeat(2).reshape(-1, 4)
    corners = np.stack([rows, np.broadcast_to([low, high, high, low], rows.shape)], axis=-1)
    axes.add_artist(PathPatch(Path.make_compound_path_from_polys(corners), linewidth=0.5, **style))


def _mark_drift(axes: Axes, result: ReplayResult) -> None:
    rows = [drift.frame for drift in result.drift_alarms]
    axes.vlines(rows, 0, 1, _DRIFT, "dashed", linewidth=0.9, transform=axes.get_xaxis_transform())


def _shown_channels(result: ReplayResult) -> list[int]:
    """Of too many to plot, those most often behind an alarm."""
    blamed = Counter(evidence.channel for alarm in result.alarms for evidence in alarm.evidence)
    ranked = sorted(range(len(result.channels)), key=lambda channel: -blamed[result.channels[channel]])
    return sorted(ranked[:MOST_CHANNELS])


def _short(name: str, most: int = 28) -> str:
    """Long names often differ only at the end, so the middle goes."""
    name = printable(name)
    return name if len(name) <= most else f"{name[: most // 2]}\u2026{name[1 - most // 2 :]}"
