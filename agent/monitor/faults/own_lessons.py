"""Makes a lesson of what one of the asset's own orders has taught."""

from hashlib import blake2b

import numpy as np

from agent.monitor.baseline.robust import counts, mean
from agent.monitor.faults.departures import DEPARTURE
from agent.monitor.faults.labels import Label
from agent.monitor.faults.lessons import MOST_SHOWN, Heading, Lesson
from agent.monitor.saving import Table, pack
from ihomer_lite.state import LARGEST_READING


def lesson_of(label: Label, episode: Table, rows: Table | None, run_up: Table | None) -> Lesson | None:
    """With no origin as yet. None if the order has taught nothing."""
    rows, run_up = (_single(table) if table and len(table.rows) else None for table in (rows, run_up))
    if not (rows or run_up):
        return None
    # Not of `rows`: they may shift whenever the model relearns, and sisters would make each other do so.
    digest = blake2b(pack((label, episode)), digest_size=12).hexdigest()
    return Lesson(Heading("", label, digest, _shown_on(rows) if rows else (), bool(run_up)), rows, run_up)


def _single(table: Table) -> Table:
    return Table(table.names, table.rows.clip(-LARGEST_READING, LARGEST_READING).astype(np.float32))


def _shown_on(rows: Table) -> tuple[str, ...]:
    """The channels whose mean square departure lies furthest from 1, which it is in health."""
    names = [name for name in rows.names if name.endswith(DEPARTURE)]
    departures = rows.under(names)
    sizes = np.where(counts(departures), np.abs(mean(departures**2) - 1), 0)
    leading = [c for c in np.argsort(-sizes, kind="stable")[:MOST_SHOWN] if sizes[c] >= sizes.max() / 4]
    return tuple(names[c].removesuffix(DEPARTURE) for c in leading)
