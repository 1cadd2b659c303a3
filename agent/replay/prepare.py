"""From a job to the stream, the settings and the work orders that it needs."""

import shutil
import sys
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from tempfile import NamedTemporaryFile

from msgspec.structs import replace

from agent.config import load_config
from agent.errors import InputError
from agent.hints import nearest
from agent.monitor.faults.labels import Label
from agent.monitor.settings import MonitorSettings
from agent.replay.job import Job
from agent.replay.logs.layout import Layout, label_name, lay_out
from agent.replay.logs.names import fold, match, select
from agent.replay.logs.options import Notes
from agent.replay.logs.stream import LogStream
from agent.replay.logs.survey import open_table
from agent.replay.logs.text import LogFile
from agent.replay.orders import HEALTHY, Order, read_orders
from ihomer_lite import Learner, from_bytes


@dataclass(frozen=True)
class Prepared:
    """`orders` are each machine's, in order of arrival; a log of one machine has them under "".

    `recorded` are the late labels inside recordings, and `model` is the checkpoint to start from.
    """

    layout: Layout
    stream: LogStream
    settings: MonitorSettings
    model: bytes | None
    orders: dict[str, list[tuple[float, Label]]]
    recorded: list[Label]

    def address_orders(self, machines: list[str], notes: Notes) -> list[str]:
        """File each order under its machine as the log spells it. Returns a refusal for each of the rest."""
        orders, spellings, absent = self.orders, defaultdict(list), []
        for name in machines:
            spellings[fold(name)].append(name)
        for alike in (alike for alike in spellings.values() if len(alike) > 1):
            notes.tally("alike", f"{' and '.join(map(repr, alike)):.200} are taken for different machines")
        for name in [name for name in orders if name not in spellings[fold(name)]]:
            if len(alike := spellings[fold(name)]) == 1:
                orders[alike[0]] = sorted(orders.get(alike[0], []) + orders.pop(name), key=itemgetter(0))
            else:
                absent.append(name)
        refused = [f"{name}: {label.id}: no such machine" for name in absent for _, label in orders[name]]
        if refused:
            others = f", nor {len(absent) - 1:,} more" * (len(absent) > 1)
            notes.say(
                f"{len(refused):,} of the orders cannot be used: the log has no machine {absent[0]!r:.60} "
                f"({nearest(absent[0], machines)}){others}"
            )
        return refused


def prepare(job: Job, notes: Notes, cleanup: ExitStack) -> Prepared:
    asset, configured = _configured(job)
    checkpoint, model = _load_model(job.model) if job.model else (None, None)
    tables = [open_table(_rereadable(path, job, cleanup), configured) for path in job.logs]
    orders = []
    if job.orders:
        file = _rereadable(job.orders, job, cleanup)
        orders = read_orders(file, notes, job.reading.date_order, asset, job.reading.asset_column)
    recorded = [label for table in tables for label in table.late_labels]
    faults = [name for label in recorded + [order.label for order in orders] for name in label.labels]
    faults = [*(model.labels if model else ()), *(name for name in faults if name != HEALTHY)]
    layout = lay_out(tables, job.reading, notes, configured, faults)

    settings = _with_options(layout.settings, job, model)
    if model and orders and not job.config and set(model.labels) < set(settings.labels):
        checkpoint = model.reshaped(labels=settings.labels).to_bytes()  # The orders name a new fault.
    timed: dict[str, list[tuple[float, Label]]] = {}
    for order in sorted(orders, key=lambda order: _arrival(order, job)):
        timed.setdefault(order.asset, []).append((_arrival(order, job), _named(order.label, settings)))
    if job.save_model and not settings.labels:
        raise InputError("--save-model: there is no model without labels; give --labels or --orders")
    return Prepared(layout, LogStream(layout, job.reading, notes), settings, checkpoint, timed, recorded)


def _configured(job: Job) -> tuple[str | None, MonitorSettings | None]:
    if not job.config:
        if job.asset and job.reading.asset_column:
            raise InputError(
                "with --asset-column, --asset picks the asset of --config that all machines follow"
            )
        if job.asset and not job.orders:
            raise InputError("--asset picks an asset of --config or of --orders, and neither is given")
        return job.asset, None
    assets = load_config(job.config).assets
    name = job.asset or (next(iter(assets)) if len(assets) == 1 else None)
    if name not in assets:
        raise InputError(
            f"{job.config}: pick one of its assets with --asset: {', '.join(assets) or 'it has none'}"
        )
    return name, assets[name]


def _load_model(path: Path) -> tuple[bytes, Learner]:
    try:
        return (checkpoint := path.read_bytes()), from_bytes(checkpoint)
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is not a usable model file: {error}") from error


def _rereadable(path: Path, job: Job, cleanup: ExitStack) -> LogFile:
    """A log is surveyed before it is read, so a pipe is first copied to a temporary file."""
    if str(path) != "-" and not path.is_fifo():
        return LogFile(str(path), path, job.reading.encoding)
    copy = cleanup.enter_context(NamedTemporaryFile(prefix="ihomer-"))  # noqa: SIM115
    source = sys.stdin.buffer if str(path) == "-" else cleanup.enter_context(path.open("rb"))
    shutil.copyfileobj(source, copy)
    copy.flush()
    return LogFile("standard input" if str(path) == "-" else str(path), Path(copy.name), job.reading.encoding)


def _with_options(settings: MonitorSettings, job: Job, model: Learner | None) -> MonitorSettings:
    learner = settings.learner
    if model and not job.config:
        learner = replace(
            learner, name=model.name, memory_budget=model.memory_budget, max_depth=model.max_depth
        )
    given = {"name": job.learner, "memory_budget": job.memory_budget, "seed": job.seed}
    learner = replace(learner, **{key: value for key, value in given.items() if value is not None})
    if model and model.name != learner.name:
        raise InputError(f"{job.model} holds a model of the learner {model.name}, not of {learner.name}")
    baseline = settings.baseline
    if job.baseline_rows:
        baseline = replace(baseline, frames=job.baseline_rows, duration=0)
    context = _context(job.context, settings.signals) if job.context else settings.context
    return replace(settings, learner=learner, baseline=baseline, context=context)


def _context(given: Sequence[str], channels: list[str]) -> list[str]:
    chosen = select("--context", [text for text in given if fold(text) != "none"], channels, "channel")
    if chosen == channels:
        raise InputError("--context names every channel, which leaves none to be judged")
    return chosen


def _arrival(order: Order, job: Job) -> float:
    if order.arrived is None and job.label_delay and isinstance(job.label_delay, int):
        raise InputError(
            f"order {order.label.id!r} has no time of arrival, so --label-delay must be a duration, like 3d"
        )
    return order.arrived or order.label.span[1] + job.label_delay


def _named(label: Label, settings: MonitorSettings) -> Label:
    """The label with its faults spelt as the monitor has them."""
    found = {_spelt(name, settings.labels): value for name, value in label.labels.items() if name != HEALTHY}
    return replace(
        label, labels=dict.fromkeys(settings.labels if HEALTHY in label.labels else (), False) | found
    )


def _spelt(fault: str, labels: Sequence[str]) -> str:
    found = match([label_name(fault)], labels)
    return labels[found[label_name(fault)]] if found else fault
