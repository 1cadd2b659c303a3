"""The report's plots, as SVG. The browser draws their text, so names in any script are shown."""

import io
import re
import warnings
from collections import Counter
from collections.abc import Callable
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, PathPatch
from matplotlib.path import Path
from matplotlib.ticker import FuncFormatter, MaxNLocator

from agent.replay.result import ReplayResult
from agent.replay.tables import when
from agent.replay.timeline import GUESSERS, Timeline
from agent.terminal import printable

MOST_CHANNELS, MOST_FAULTS = 24, 32
_SIGNAL, _RANGE, _MUTED = "#1f4e79", "#a9c6e3", "#7a828c"
_FAULT, _NAMED, _ABNORMAL, _DRIFT = "#c9ced6", "#c62828", "#ef9a1d", "#7b3fb5"
_WIDTH, _LANE, _STRIP = 12.0, 0.3, 0.72  # inches
_WINDOWS = 10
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
    """A lane for each alarm, above each channel's range, with true faults behind both."""
    series, channels = timeline.series(), _shown_channels(result)
    lanes = min(len(result.labels), MOST_FAULTS) + 1
    figure, axes = _figure(timeline, [_LANE * lanes, *[_STRIP] * len(channels)])
    faulty, alarmed = (series["faults"] == 1).any(axis=0), (series["alarms"] == 1).any(axis=0)
    _draw_lanes(axes[0], result.labels[:MOST_FAULTS], timeline, faulty)
    for strip, channel in zip(axes[1:], channels, strict=True):
        across = strip.get_xaxis_transform()
        _bars(strip, timeline, faulty, 0, 1, color="#e8eaee", transform=across, zorder=0)
        _bars(strip, timeline, alarmed, 0, 0.05, color=_ABNORMAL, transform=across)
        low, high, mean = (series[part][channel] for part in ("low", "high", "mean"))
        read, running = ~np.isnan(low), ~np.isnan(mean)
        strip.fill_between(timeline.first_rows[read], low[read], high[read], color=_RANGE, linewidth=0.6)
        strip.plot(timeline.first_rows[running], mean[running], color=_SIGNAL, linewidth=0.7)
        name = result.channels[channel]
        strip.set_ylabel(_short(name), rotation=0, ha="left", va="center")
        strip.yaxis.set_label_coords(-0.235, 0.5)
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
        strip.set_ylabel(title, rotation=0, ha="left", va="center")
        strip.yaxis.set_label_coords(-0.235, 0.5)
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


def _draw_lanes(axes: Axes, labels: list[str], timeline: Timeline, faulty: Any) -> None:
    series = timeline.series()
    lanes = [(series["faults"][lane], series["alarms"][lane], _NAMED) for lane in range(len(labels))]
    for lane, (true, alarmed, colour) in enumerate([*lanes, (faulty, series["alarms"][-1], _ABNORMAL)]):
        _bars(axes, timeline, true == 1, lane - 0.42, lane + 0.42, color=_FAULT)
        _bars(axes, timeline, alarmed == 1, lane - 0.16, lane + 0.16, color=colour)
    axes.set_yticks(range(len(labels) + 1), [*map(_short, labels), "abnormal"])
    axes.set_ylim(len(labels) + 0.55, -0.55)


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
