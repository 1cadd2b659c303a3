"""Takes back the dismissals that a known fault proves wrong, and keeps them for a retraction."""

import msgspec
import numpy as np

from agent.monitor.baseline.channel_state import ChannelState
from agent.monitor.baseline.known_faults import Interval, KnownFaults
from agent.monitor.frames import Floats
from agent.monitor.saving import Table

_MOST_ORDERS = 16


class Revoked(msgspec.Struct):
    """The rows of `ChannelState.accepted` that an order took back. Frames' own labels have no `interval`."""

    interval: Interval | None
    accepted: Table


def revoke(
    revoked: dict[str, Revoked],
    state: ChannelState,
    order: str,
    interval: Interval | None,
    channels: np.ndarray,
) -> None:
    """`order` also takes its share in what other orders have taken back, so that it outlasts them."""
    if not channels.any():
        return
    taken = np.maximum(_accepted(state), _held(revoked, state)) * channels
    if not taken.any():
        return
    if earlier := revoked.pop(order, None):
        taken = np.maximum(taken, earlier.accepted.under(state.table.names, 0))
    revoked[order] = Revoked(interval, Table(state.table.names, taken))
    state.accepted[..., channels] = 0
    if len(revoked) > _MOST_ORDERS:
        del revoked[next(iter(revoked))]


def restore(revoked: dict[str, Revoked], state: ChannelState, known: KnownFaults) -> None:
    """Give back what was taken only by orders that have since been retracted or amended."""
    changed = [order for order, each in revoked.items() if known.orders.get(order) != each.interval]
    freed = _held({order: revoked.pop(order) for order in changed}, state)
    np.maximum(_accepted(state), freed * ~_held(revoked, state).any(axis=0), out=_accepted(state))


def _accepted(state: ChannelState) -> Floats:
    return state.accepted.reshape(-1, len(state.table.names))


def _held(revoked: dict[str, Revoked], state: ChannelState) -> Floats:
    tables = [each.accepted.under(state.table.names, 0) for each in revoked.values()]
    result: Floats = np.max([np.zeros(_accepted(state).shape), *tables], axis=0)
    return result
