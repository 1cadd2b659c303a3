"""What the baseline keeps for each channel from one frame to the next."""

import math
from collections.abc import Sequence

import numpy as np

from agent.monitor.baseline.tracker_kernel import TESTS
from agent.monitor.frames import Floats
from agent.monitor.saving import Table

# Stored in this order. A pair is the low side and the high side, or the departure and its unexplained part.
_LAYOUT = {
    "averages": (TESTS,),
    "accepted": (2, TESTS),
    "peaks": (2, TESTS),
    "sums": (2,),
    "cut": (2,),
    **dict.fromkeys(("count", "waited", "latest", "previous", "shift", "changed", "least", "inherited"), ()),
    **dict.fromkeys(("troubled", "troubled_since", "troubled_at", "back_at", "withheld_at", "run_up"), ()),
    **dict.fromkeys(("judged", "learnt_at", "learnt_from"), ()),
}
_ROWS = sum(map(math.prod, _LAYOUT.values()))


class ChannelState:
    """Named rows of one table, with a column for each channel. All start as 0. Times are the asset's age."""

    averages: Floats  # of each test, as of the last step
    accepted: Floats  # how far each test may go before its limit begins: what was dismissed, or an old level
    peaks: Floats  # of each test, in the latest trouble
    sums: Floats  # over the present step
    cut: Floats  # the last value, if it was far out
    count: Floats  # readings in the present step
    waited: Floats  # steps since one had a reading
    latest: Floats  # the last departure
    previous: Floats  # the last step's mean departure
    shift: Floats  # added to the expected value, for a level that was adopted
    changed: Floats  # the part of the shift that nobody has answered for
    least: Floats  # no limit is narrower than this, for the sensor's resolution
    inherited: Floats  # nor at first than this, the limit of a migrated baseline
    troubled: Floats
    troubled_since: Floats
    troubled_at: Floats
    back_at: Floats  # when it was last where it should be; later rows are not learnt
    withheld_at: Floats  # when it was last out of limits, even if that was accepted
    run_up: Floats  # from when rows are to be withdrawn at the next review, or 0
    judged: Floats  # 1 once it has a baseline
    learnt_at: Floats  # when its first baseline was complete
    learnt_from: Floats  # the running time at which that began

    def __init__(self, names: Sequence[str], saved: Table | None = None) -> None:
        if saved and len(saved.rows) != _ROWS:
            raise ValueError(f"a baseline's state has {len(saved.rows)} rows, not {_ROWS}")
        self.table = Table(list(names), saved.under(names, 0) if saved else np.zeros((_ROWS, len(names))))
        start = 0
        for name, shape in _LAYOUT.items():
            end = start + math.prod(shape)
            setattr(self, name, self.table.rows[start:end].reshape(*shape, len(names)))
            start = end
