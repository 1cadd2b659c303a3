"""Which columns of a stream of logs are its channels and its labels."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, pairwise

from msgspec.structs import replace

from agent.errors import InputError
from agent.hints import nearest
from agent.monitor.settings import BUILT_IN_ALARMS, FRAME_KEYS, MonitorSettings, SensorSettings
from agent.replay.logs.faults import MAX_LABELS, FaultColumn, fault_columns
from agent.replay.logs.json_table import ARRIVAL, LIST_CELL, JsonTable
from agent.replay.logs.log import Log
from agent.replay.logs.names import LABEL_PREFIX, fold, match, select, union, unused
from agent.replay.logs.options import Notes, ReadOptions
from agent.replay.logs.survey import Column, missing_words
from agent.replay.logs.table import LogTable

MAX_CATEGORIES = 64
_LONGEST_CATEGORY = 200
_ROW_NUMBER = re.compile(r"#|n|nr|no\.?|id|u[di]{2}|index|idx|row|seq|sample|frame|record|unnamed: 0")


@dataclass(frozen=True)
class Layout:
    """`channels` and `labels` give the column, if any, of each of `settings.inputs` and `settings.labels`.

    `named` are the labels whose column holds names, each with its name there.
    `as_frames` are the logs whose lines go to a `FrameBuilder`, exactly as in the service.
    """

    settings: MonitorSettings
    logs: list[Log]
    channels: dict[str, str]
    labels: dict[str, str]
    named: dict[str, tuple[str, FaultColumn]]
    ignored: list[str]
    as_frames: list[Log]


def lay_out(
    tables: Sequence[LogTable],
    options: ReadOptions,
    notes: Notes,
    configured: MonitorSettings | None = None,
    faults: Sequence[str] = (),
) -> Layout:
    """With no `configured` settings, they are made from the columns and from the `faults` of late labels."""
    names = [name for name in union(table.names for table in tables) if name]
    ignored = select("--ignore", options.ignore, names)
    time = select("--time", options.time, names)
    categories = select("--categories", options.categories, names)
    asset = _asset_column(options, names, time)
    channels = _found(configured.inputs, names) if configured else {}
    taken = {*ignored, *time, *channels.values(), asset}
    labels = _label_columns(names, options, configured, unavailable=taken)
    taken |= {*labels.values(), ARRIVAL}
    free = [name for name in names if name not in taken and not name.startswith(LABEL_PREFIX)]
    logs = [
        Log(table, options, names=names, free=free, time=time, categories=categories, asset=asset)
        for table in tables
    ]

    known = configured.labels if configured else []
    labels, named = _split_by_name(labels, known, logs, missing_words(options), categories, notes)

    as_frames = []
    if configured:
        settings = replace(configured, labels=union([configured.labels, list(labels)]))
        as_frames = [log for log in logs if _needs_frame_builder(log.table, configured)]
        _require_channels(configured, channels, [log for log in logs if log not in as_frames])
        channels = {channel: column for channel, column in channels.items() if column not in ignored}
        if settings.labels and not (labels or faults or as_frames):
            notes.say(f"no column is named after a label of the config: {', '.join(settings.labels):.200}")
    else:
        channels, words = _channel_columns(logs, free, categories, notes)
        every_label = union([list(labels), *([label_name(fault)] for fault in dict.fromkeys(faults))])
        as_they_stand = SensorSettings(hide_stuck=False)
        settings = MonitorSettings(list(channels), every_label, categories=words, sensors=as_they_stand)
    if len(settings.labels) > MAX_LABELS:
        raise InputError(f"there are {len(settings.labels):,} labels, and the limit is {MAX_LABELS}")
    layout = Layout(settings, logs, channels, labels, named, ignored, as_frames)
    _remark(layout, notes)
    return layout


def label_name(name: str, others: Sequence[str] = ()) -> str:
    """What a column or a work order's fault is called as a label: the monitor has alarms of its own."""
    name = name.removeprefix(LABEL_PREFIX) or name
    return unused(f"{name}_label", others, "_") if fold(name) in BUILT_IN_ALARMS else name


def _asset_column(options: ReadOptions, names: list[str], time: list[str]) -> str | None:
    if options.asset_column is None:
        return None
    chosen = select("--asset-column", [options.asset_column], names)
    if len(chosen) != 1 or chosen[0] in time:
        raise InputError("--asset-column takes the one column that names each row's machine")
    return chosen[0]


def _found(wanted: Sequence[str], names: Sequence[str]) -> dict[str, str]:
    return {name: names[index] for name, index in match(wanted, names).items()}


def _label_columns(
    names: list[str], options: ReadOptions, configured: MonitorSettings | None, unavailable: set[str | None]
) -> dict[str, str]:
    available = [name for name in names if name not in unavailable]
    known = configured.labels if configured else []
    carried = _found([LABEL_PREFIX + label for label in known], available)
    columns = _found(known, available) | {
        key.removeprefix(LABEL_PREFIX): name for key, name in carried.items()
    }
    if options.labels:
        chosen = [name for name in select("--labels", options.labels, names) if name in available]
    elif configured:
        return columns
    else:
        chosen = [name for name in available if name.startswith(LABEL_PREFIX)]
    columns = {label: name for label, name in columns.items() if name in chosen}
    for name in chosen:
        if name not in columns.values():
            columns[unused(label_name(name, names), columns, "_label")] = name
    return columns


def _split_by_name(
    columns: dict[str, str],
    known: list[str],
    logs: list[Log],
    missing: set[str],
    coded: list[str],
    notes: Notes,
) -> tuple[dict[str, str], dict[str, tuple[str, FaultColumn]]]:
    """A column that holds the names of faults gives way to a label for each."""
    held = fault_columns((columns[label] for label in columns if label not in known), logs, missing, coded)
    labels = {label: column for label, column in columns.items() if column not in held}
    uses = Counter(map(fold, chain(labels, *(found.faults for found in held.values()))))
    named = {}
    for column, found in held.items():
        for fault in found.faults:
            unclear = uses[fold(fault)] > 1 or not fault[0].isalpha()
            name = label_name(f"{column}_{fault}" if unclear else fault)
            label = unused(next((own for own in known if fold(own) == fold(name)), name), labels, "_label")
            labels[label], named[label] = column, (fault, found)
        notes.say(
            f"column {column!r} names faults, and each is a label: {', '.join(found.faults):.200}; "
            f"an empty cell is {'healthy' if found.empty_is_healthy else 'unknown'}"
        )
    return labels, named


def _needs_frame_builder(table: LogTable, settings: MonitorSettings) -> bool:
    bursts = not settings.waveforms.keys().isdisjoint(table.names)
    return isinstance(table, JsonTable) and (table.is_recording or bursts)


def _require_channels(settings: MonitorSettings, channels: dict[str, str], logs: list[Log]) -> None:
    for channel in settings.inputs if logs else ():
        if channel not in channels:
            hint = nearest(channel, logs[0].table.names)
            raise InputError(f"{logs[0].name} has no column for the config's channel {channel!r}; {hint}")


def _channel_columns(
    logs: list[Log], free: list[str], forced: list[str], notes: Notes
) -> tuple[dict[str, str], dict[str, list[str]]]:
    """Each channel's column, and the categories of those that hold text."""
    channels: dict[str, str] = {}
    categories: dict[str, list[str]] = {}
    times = set().union(*(log.time_like for log in logs))
    for name in (name for name in free if name not in times):
        columns = [column for log in logs if (column := log.column(name)) and column.kind != "empty"]
        numeric = name not in forced and any(column.kind == "number" for column in columns)
        words = (
            {} if numeric else {key: word for column in columns[::-1] for key, word in column.words.items()}
        )
        if reason := _why_left_out(columns, words, forced=name in forced):
            notes.say(f"column {name!r} is left out: {reason}")
            continue
        channel = unused(name, [*FRAME_KEYS, *free], "_column") if name in FRAME_KEYS else name
        channels[channel] = name
        if words:
            if name not in forced:
                _require_one_row_a_time(name, logs)
            categories[channel] = sorted(words.values(), key=fold)
            notes.say(f"column {name!r} holds categories: {', '.join(categories[channel]):.200}")
    if not channels:
        rows = any(column.filled for log in logs for column in log.survey.columns)
        raise InputError(f"{logs[0].name} has no " + ("column of readings" if rows else "rows of data"))
    first = [name for name in channels.values() if name in logs[0].at]
    for log in logs[1:]:
        if first and log.at.keys().isdisjoint(first):
            raise InputError(
                f"{log.name} has none of the channels of {logs[0].name}: {', '.join(first):.200}"
            )
    return channels, categories


def _require_one_row_a_time(name: str, logs: list[Log]) -> None:
    """Read as it stands, a log of several tags or machines would mix their readings in one channel."""
    for log in logs:
        if log.interleaves(name):
            raise InputError(
                f"{log.name} has a row for each {name!r} at one time; if those are machines, give "
                f"--asset-column {name!r}; if they are tags, pivot the log to a column for each channel; "
                f"or read it as it is with --categories {name!r}"
            )


def _why_left_out(columns: list[Column], words: dict[str, str], *, forced: bool) -> str | None:
    if not columns:
        return "it is empty"
    if not words:
        numbers = columns[0].numbers
        counts = len(numbers) > 2 and all(later - earlier == 1 for earlier, later in pairwise(numbers))
        return "it numbers the rows" if counts and _ROW_NUMBER.fullmatch(fold(columns[0].name)) else None
    if LIST_CELL in words:
        return "it holds lists; to use waveforms, describe them in a config"
    filled = sum(column.filled for column in columns)
    unique = not forced and len(words) > max(8, filled / 2)
    if unique or len(words) > MAX_CATEGORIES or max(map(len, words.values())) > _LONGEST_CATEGORY:
        return f"it is an id or free text, such as {columns[0].values[0]!r:.40}, not a few categories"
    return f"it is always {columns[0].values[0]!r:.40}" if len(words) == 1 and not forced else None


def _remark(layout: Layout, notes: Notes) -> None:
    """Say whatever was decided for the user."""
    for name, column in (*layout.channels.items(), *layout.labels.items()):
        if name not in layout.named and fold(name) != fold(column.removeprefix(LABEL_PREFIX)):
            notes.say(f"column {column!r} is called {name!r} here, since its own name is taken")
    for log in layout.logs:
        if log in layout.as_frames:
            continue
        for remark in log.table.remarks:
            notes.tally(remark, f"{log.name}: {remark}")
        for index, surveyed in enumerate(log.survey.columns):
            if surveyed.filled and not surveyed.name:
                notes.tally(
                    ("unnamed", index), f"{log.name}: column {index + 1} has no name, and is left out"
                )
        for name in sorted(log.time_like):
            if log.at[name] not in log.time:
                notes.tally(("time", name), f"column {name!r} is left out: it is another time")
        for name in (*layout.channels.values(), *layout.labels.values()):
            if name not in log.at:
                notes.tally(("absent", name), f"{log.name} has no column {name!r}, so it is missing there")
