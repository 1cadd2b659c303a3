"""Labels, commands and pushed configs: applied in turn, stored, answered, and only then acknowledged."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeVar
from weakref import WeakValueDictionary

from agent.diagnostics import Diagnostics
from agent.errors import InputError
from agent.link.inbox import Inbound, Receipt
from agent.link.link import Link
from agent.protocol.gate import RequestGate
from agent.protocol.requests import ConfigPush, NewLabel, Request, Result, Status, answer
from agent.service.assets.redeliveries import Delivery, delivery_of
from agent.service.control.actions import OVERTAKING, Actions, AssetRequest, Effect
from agent.service.control.command_auth import store_counter
from agent.service.control.line import Line
from agent.service.control.reconfigurer import Reconfigurer
from agent.service.outbound.outbox_sender import OutboxSender
from agent.service.outbound.reporter import Reporter
from agent.service.storage.worker import Worker
from agent.store.folder import StateFolder

MAX_UNDER_WAY = 2000
BUSY_FROM = 32  # requests that wait for their turn at an asset, whose next frames are behind them
# A 3.1.1 broker sends nothing more while 20 messages are unacknowledged, and frames must keep coming.
MAX_AWAITING_DISK = {True: 10, False: MAX_UNDER_WAY // 2}
HOLD_FOR = 1.0  # how long frames may wait for a push, and acknowledgements for any request
SLOW_AFTER = 5.0

T = TypeVar("T")


class _Patient:
    """A step that raises `OSError` while it is slow. Called again, it goes on waiting for the same try."""

    def __init__(self, step: Callable[[], Awaitable[None]]) -> None:
        self._step = step
        self._try: asyncio.Future[None] | None = None

    async def __call__(self) -> None:
        self._try = self._try or asyncio.ensure_future(self._step())
        await asyncio.wait([self._try], timeout=SLOW_AFTER)
        if not self._try.done():
            raise OSError("the disk is slow")
        done, self._try = self._try, None
        done.result()


@dataclass(eq=False)
class _Admitted:
    """The receipt of a request that is under way. A new connection brings the request again, with another."""

    receipt: Receipt
    identity: str | None

    def acknowledge(self) -> None:
        self.receipt.acknowledge()

    def step_aside(self) -> None:
        self.receipt.step_aside()


class Requests:
    def __init__(
        self,
        gate: RequestGate,
        actions: Actions,
        reconfigurer: Reconfigurer,
        folder: StateFolder,
        disk: Worker,
        link: Link,
        sender: OutboxSender,
        reporter: Reporter,
        diagnostics: Diagnostics,
    ) -> None:
        self.under_way: set[asyncio.Task[None]] = set()
        self._gate, self._actions, self._reconfigurer = gate, actions, reconfigurer
        self._folder, self._disk, self._link = folder, disk, link
        self._sender, self._reporter, self._diagnostics = sender, reporter, diagnostics
        self._admitted: dict[Delivery, _Admitted] = {}
        self._unfinished: set[str] = set()  # the identities of those whose effect is yet to be stored
        self._awaiting_disk = 0
        self._last_push: asyncio.Task[None] | None = None
        self._unapplied: Counter[str] = Counter()  # by asset
        self._lines: WeakValueDictionary[str, Line] = WeakValueDictionary()  # likewise

    @property
    def is_busy(self) -> bool:
        """Whether more requests should wait. Those for an asset that is stalled hold up no others."""
        is_draining = any(line.is_draining for line in self._lines.values())
        return is_draining or self._actions.backlog(self._unapplied) >= BUSY_FROM

    async def handle(self, message: Inbound, receipt: Receipt) -> None:
        """Return once the request has its place among its asset's frames. All else goes on meanwhile."""
        delivery = delivery_of(message)
        if message.duplicate and delivery in self._admitted:
            self._admitted[delivery].receipt = receipt
            receipt.step_aside()
            return
        admitted = self._gate.admit(
            message.topic, message.payload, retained=message.retained, now=time.monotonic()
        )
        if admitted is None or isinstance(admitted, Result):
            if admitted is None or self._answer(admitted, receipt):
                receipt.acknowledge()
        elif len(self.under_way) >= MAX_UNDER_WAY:
            refusal = answer(admitted, "refused", "too many requests wait for the disk; send it again later")
            if self._answer(refusal, receipt):
                receipt.acknowledge()
        elif isinstance(admitted, ConfigPush):
            self._last_push = self._start(partial(self._push, admitted), delivery, receipt)
            await asyncio.wait([self._last_push], timeout=HOLD_FOR)  # Frames may follow for an added asset.
        else:
            self._start(partial(self._carry_out, admitted), delivery, receipt)
            await asyncio.sleep(0)

    async def announce_counter(self) -> None:
        """The counter has moved on by itself."""
        with suppress(OSError):  # reported
            await self._store_counter()
        self._reporter.config(self._reconfigurer.active, self._gate)

    def _start(
        self, work: Callable[[_Admitted], Coroutine[None, None, None]], delivery: Delivery, receipt: Receipt
    ) -> asyncio.Task[None]:
        def finished(task: asyncio.Task[None]) -> None:
            slow.cancel()
            self.under_way.discard(task)
            self._admitted.pop(delivery, None)

        self._admitted[delivery] = admitted = _Admitted(receipt, self._gate.identity)
        if admitted.identity:
            self._unfinished.add(admitted.identity)
        slow = asyncio.get_running_loop().call_later(HOLD_FOR, self._step_aside, receipt)
        self.under_way.add(task := asyncio.create_task(work(admitted)))
        task.add_done_callback(finished)
        return task

    def _step_aside(self, receipt: Receipt) -> None:
        receipt.step_aside()
        self._link.exchange()

    async def _apply(self, request: AssetRequest) -> Effect:
        self._unapplied[request.asset] += 1
        try:
            if self._last_push and not self._last_push.done():
                await asyncio.wait([self._last_push])
            return await self._actions.apply(request)
        finally:
            self._unapplied -= Counter([request.asset])

    async def _carry_out(self, request: AssetRequest, receipt: _Admitted) -> None:
        status: Status
        details: Mapping[str, object] = {}
        line = self._lines.setdefault(request.asset, Line())
        try:
            effect = await self._when_disk_allows(
                partial(self._apply, request), receipt, line, overtaking=isinstance(request, OVERTAKING)
            )
            await self._when_disk_allows(_Patient(effect.store), receipt, Line())
            status, message = "accepted" if effect.changed else "unchanged", effect.message
            details = effect.details
        except InputError as error:
            status, message = "refused", str(error)
        except OSError as error:
            status, message = "refused", f"it cannot be stored ({error}); send it again later"
        except Exception as error:  # a request must not be able to end the service
            self._diagnostics.count("requests_failed", repr(error), trace=True)
            status, message = "refused", f"the agent failed on it: {error!r}"
        await self._conclude(request, receipt, status, message, **details)

    async def _push(self, push: ConfigPush, receipt: _Admitted) -> None:
        status: Status
        async with self._reconfigurer.changing:
            try:
                status, message = await self._reconfigurer.push(push, partial(self._use_up, receipt))
            except InputError as error:
                status, message = "refused", str(error)
            await self._conclude(push, receipt, status, message)
            await self._reconfigurer.answered()

    async def _conclude(
        self,
        request: Request,
        receipt: _Admitted,
        status: Status,
        message: str,
        **details: object,
    ) -> None:
        if not isinstance(request, NewLabel):
            try:
                await self._use_up(receipt)
            except OSError as error:
                message += f" (the command counter cannot be stored: {error.strerror})"
            self._reporter.config(self._reconfigurer.active, self._gate)
        if self._answer(answer(request, status, message, **details), receipt):
            await self._sender.written()
            receipt.acknowledge()
        self._link.exchange()

    async def _when_disk_allows(
        self, step: Callable[[], Awaitable[T]], receipt: Receipt, line: Line, *, overtaking: bool = False
    ) -> T:
        """Requests wait for a full disk or a locked file unacknowledged, and so outlast a restart too."""
        try:
            if line.length and not overtaking:
                raise OSError("earlier requests wait for the disk")
            return await step()
        except OSError as error:
            if self._awaiting_disk >= MAX_AWAITING_DISK[self._link.in_flight_limited]:
                raise
            self._postponed(error)
        self._step_aside(receipt)
        self._awaiting_disk += 1
        try:
            return await line.retry(step, self._postponed)
        finally:
            self._awaiting_disk -= 1

    def _postponed(self, error: OSError) -> None:
        self._diagnostics.count("requests_postponed", f"a request waits for the disk: {error}")

    async def _use_up(self, admitted: _Admitted) -> None:
        self._unfinished.discard(admitted.identity or "")
        await self._store_counter()

    async def _store_counter(self) -> None:
        await self._disk.run(store_counter, self._folder, self._gate.save(self._unfinished))

    def _answer(self, result: Result, receipt: Receipt) -> bool:
        """True if the answer is being stored. If not, the request is acknowledged once the broker has it."""
        if result.status == "refused":
            self._diagnostics.count(
                "requests_refused", f"refused {result.command or 'a request'}: {result.message}"
            )
        return self._reporter.result(result, then=receipt.acknowledge)
