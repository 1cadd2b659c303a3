"""Acknowledging frames only once what they caused is stored, so that a kill loses no excursion."""

import asyncio
import time
from collections import Counter
from collections.abc import Container, Mapping
from dataclasses import dataclass
from functools import partial

from agent.diagnostics import Diagnostics
from agent.link.inbox import Inbound, Receipt
from agent.link.link import Link
from agent.protocol.limits import RateLimit
from agent.service.assets.asset import Asset
from agent.service.assets.redeliveries import Delivery, Progress, Redeliveries, delivery_of
from agent.service.outbound.outbox_sender import OutboxSender
from agent.service.storage.restore import stored_name
from firmware_bridge.decoder import Frame

MAX_HELD = 12  # more than the default delays, and fewer than the 20 that a 3.1.1 broker keeps in flight
MAX_HELD_IN_BACKLOG = 4096
QUIET_FOR = 1.5
STREAK_WRITES = (1 / 300, 500)  # for each second or message, whichever are more, and the burst
STALLED_AFTER = 2.0
MAX_UNFINISHED = 1000  # behind an asset that is slow, where the broker's window is large
_LOOK_EVERY = 0.05
_SMALL_WINDOW_FOR = 600.0


@dataclass(slots=True)
class _Unfinished:
    receipt: Receipt
    delivery: Delivery
    # For each asset: the message's frames, and how many the asset had been given with the last of them.
    shares: list[tuple[Asset, int, int]]
    is_whole: bool


class Acknowledger:
    """Frames that caused events are acknowledged after the write, and those that caused nothing at once.

    Frames that only lengthen a limit's debounce streak are held back. Most streaks soon end in an event or
    in nothing, and so cost no write. One that lasts is stored, as far as the budget for writes allows.
    """

    def __init__(
        self, assets: Mapping[str, Asset], link: Link, sender: OutboxSender, diagnostics: Diagnostics
    ) -> None:
        self._assets, self._link, self._sender, self._diagnostics = assets, link, sender, diagnostics
        self._redeliveries = Redeliveries(sender.values)
        self._unfinished: dict[Delivery, _Unfinished] = {}
        self._held: list[Receipt] = []
        self._given: Counter[str] = Counter()
        self._progress: dict[str, tuple[int, float]] = {}  # of an asset that is behind, and since when
        self._streaks: dict[str, bytes] = {}  # as stored
        self._touched: set[str] = set()  # the assets whose streaks may differ from that
        self._unstored: set[str] = set()  # and those whose streaks did, when last seen
        self._writes, self._messages, self._started = RateLimit(*STREAK_WRITES), 0, time.monotonic()
        self._heard_at = self._small_window_until = 0.0
        self._held_at_silence = 0
        self._timer: asyncio.TimerHandle | None = None
        sender.before_write = self._post_state

    def is_repeat(self, message: Inbound) -> bool:
        """Whether these frames have been given to their assets before. If so, `add` it with none."""
        if not (message.duplicate and message.receipt):
            return False
        delivery = delivery_of(message)
        return delivery in self._unfinished or self._redeliveries.is_finished(delivery)

    def add(
        self,
        message: Inbound,
        shares: list[tuple[Asset, list[Frame]]],
        arrival: float,
        *,
        is_last: bool = True,
    ) -> None:
        """Give each asset its frames of a message, less those that an earlier run got through.

        Unless this `is_last`, the shares of other assets follow.
        """
        if not message.receipt:
            for asset, frames in shares:
                self._give(asset, frames, arrival)
            return
        delivery, given = delivery_of(message), []
        for asset, frames in shares:
            if asset.name not in self._streaks:
                self._streaks[asset.name] = asset.streaks
            done = self._redeliveries.resume(delivery, asset.name, duplicate=message.duplicate)
            self._give(asset, frames[done:] if done else frames, arrival)
            self._touched.add(asset.name)
            given.append((asset, len(frames), self._given[asset.name]))
        if earlier := self._unfinished.pop(delivery, None):  # or it came on a connection that has ended
            given = earlier.shares + given
        self._unfinished[delivery] = _Unfinished(message.receipt, delivery, given, is_last)
        self._messages += 1
        self._heard_at = time.monotonic()

    def settle(self, *, backlog: bool = False) -> None:
        """Call once the events of the frames are posted. `backlog` says that more messages are at hand."""
        self._collect()
        if self._held and not self._awaits_streak(backlog):
            self._sender.after_write(partial(self._acknowledge, self._held))
            self._held = []
        if (self._held or self._unfinished) and not self._timer:
            self._timer = asyncio.get_running_loop().call_later(_LOOK_EVERY, self._look_again)

    def _give(self, asset: Asset, frames: list[Frame], arrival: float) -> None:
        asset.add(frames, arrival)
        self._given[asset.name] += len(frames)

    def _look_again(self) -> None:
        self._timer = None
        self.settle()
        self._link.exchange()

    def _collect(self) -> None:
        """Move on the messages whose frames are all through. The others must not hold up later ones."""
        unfinished, self._unfinished = self._unfinished, {}
        for message in unfinished.values():
            if not message.is_whole:
                self._unfinished[message.delivery] = message
                continue
            for asset, _, end in message.shares:
                if (
                    asset.waiting
                    and self._through(asset) < end
                    and not self._note_stall(asset, len(unfinished))
                ):
                    message.receipt.step_aside()
                    self._unfinished[message.delivery] = message
                    break
            else:
                self._redeliveries.finish(message.delivery)
                self._held.append(message.receipt)

    def _through(self, asset: Asset) -> int:
        return self._given[asset.name] - asset.waiting

    def _note_stall(self, asset: Asset, unfinished: int) -> bool:
        """True once an asset has stopped working off its frames, which would fill the broker's window."""
        through, now = self._through(asset), time.monotonic()
        if asset.name not in self._progress or self._progress[asset.name][0] != through:
            self._progress[asset.name] = through, now
        is_pressing = self._link.in_flight_limited or unfinished > MAX_UNFINISHED or asset.is_stalled
        return is_pressing and now - self._progress[asset.name][1] > STALLED_AFTER

    def _awaits_streak(self, backlog: bool) -> bool:
        """True while holding on may save a write. If it will not, the streaks are posted."""
        self._compare_streaks()
        if not self._unstored or self._sender.has_unwritten:
            return False
        now, held = time.monotonic(), len(self._held)
        if now - self._heard_at > QUIET_FOR:
            # Silence at the same count twice: the broker's window is that small, or the sender is slow.
            if held == self._held_at_silence:
                self._small_window_until = now + _SMALL_WINDOW_FOR
            self._held_at_silence = held
        elif self._link.accepting:
            most = self._held_at_silence if now < self._small_window_until else MAX_HELD
            if held < (MAX_HELD_IN_BACKLOG if backlog else most):
                return True
        if self._writes.allow(max(now - self._started, self._messages)):
            self._post_state(())
        else:
            self._diagnostics.counters["streaks_unstored"] += 1
        return False

    def _compare_streaks(self) -> None:
        for name in self._touched | self._unstored:
            asset = self._assets.get(name)
            if not (asset and asset.waiting):
                self._touched.discard(name)
            if asset and asset.streaks != self._streaks[name]:
                self._unstored.add(name)
            else:
                self._unstored.discard(name)

    def _post_state(self, posted: Container[str]) -> None:
        """Make the alarm states and the record of deliveries agree, as of this moment."""
        self._collect()
        if not self._streaks:
            return
        begun = [
            Progress(message.delivery, asset.name, min(frames, done))
            for message in self._unfinished.values()
            for asset, frames, end in message.shares
            if (done := frames - end + self._through(asset)) > 0
        ]
        values = self._redeliveries.take_changes(begun)
        for name in self._streaks.keys() & self._assets.keys():
            asset, key = self._assets[name], stored_name(name, "alarms")
            if key in posted or asset.streaks != self._streaks[name]:
                values[key], self._streaks[name] = asset.saved_alarms(), asset.streaks
        self._sender.post(values=values)

    def _acknowledge(self, receipts: list[Receipt]) -> None:
        for receipt in receipts:
            receipt.acknowledge()
        self._link.exchange()
