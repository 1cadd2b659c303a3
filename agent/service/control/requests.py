"""Labels, commands and pushed configs: applied in turn, stored, answered, and only then acknowledged."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

from agent.diagnostics import Diagnostics
from agent.errors import InputError
from agent.link.inbox import Inbound, Receipt
from agent.link.link import Link
from agent.protocol.gate import RequestGate
from agent.protocol.requests import ConfigPush, NewLabel, Request, Result, Status, answer
from agent.service.control.actions import Actions
from agent.service.control.command_auth import store_counter
from agent.service.control.reconfigurer import Reconfigurer
from agent.service.outbound.outbox_sender import OutboxSender
from agent.service.outbound.reporter import Reporter
from agent.service.storage.worker import Worker
from agent.store.folder import StateFolder

MAX_UNDER_WAY = 64
# A 3.1.1 broker sends nothing more while 20 messages are unacknowledged, and frames must keep coming.
MAX_AWAITING_DISK = 10
RETRY_AFTER = 2.0

T = TypeVar("T")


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
        self._awaiting_disk = 0

    async def handle(self, message: Inbound, receipt: Receipt) -> None:
        """Return once the request has been applied. Frames go on while it is stored."""
        admitted = self._gate.admit(
            message.topic, message.payload, retained=message.retained, now=time.monotonic()
        )
        if admitted is None or isinstance(admitted, Result):
            if admitted:
                self._refuse(admitted)
            receipt.acknowledge()
        elif isinstance(admitted, ConfigPush):
            await self._push(admitted, receipt)
        else:
            if len(self.under_way) >= MAX_UNDER_WAY:
                await asyncio.wait(self.under_way, return_when=asyncio.FIRST_COMPLETED)
            task = asyncio.create_task(self._carry_out(admitted, receipt))
            self.under_way.add(task)
            task.add_done_callback(self.under_way.discard)
            await asyncio.sleep(0)  # The task applies it before it first waits.

    async def _carry_out(self, request: Request, receipt: Receipt) -> None:
        status: Status
        try:
            effect = await self._when_disk_allows(partial(self._actions.apply, request), receipt)
            await self._when_disk_allows(effect.store, receipt)
            status, message = "accepted" if effect.changed else "unchanged", effect.message
        except InputError as error:
            status, message = "refused", str(error)
        except OSError as error:
            status, message = "refused", f"it cannot be stored ({error}); send it again later"
        except Exception as error:  # a request must not be able to end the service
            self._diagnostics.count("requests_failed", repr(error), trace=True)
            status, message = "refused", f"the agent failed on it: {error!r}"
        await self._conclude(request, receipt, status, message)

    async def _push(self, push: ConfigPush, receipt: Receipt) -> None:
        status: Status
        try:
            status, message = await self._reconfigurer.push(push, self._store_counter)
        except InputError as error:
            status, message = "refused", str(error)
        await self._conclude(push, receipt, status, message)
        await self._reconfigurer.answered()

    async def _conclude(self, request: Request, receipt: Receipt, status: Status, message: str) -> None:
        if not isinstance(request, NewLabel):
            try:
                await self._store_counter()
            except OSError as error:
                message += f" (the command counter cannot be stored: {error.strerror})"
            self._reporter.config(self._reconfigurer.active, self._gate)
        result = answer(request, status, message)
        if status == "refused":
            self._refuse(result)
        else:
            self._reporter.result(result)
            await self._sender.written()
        receipt.acknowledge()
        self._link.exchange()

    async def _when_disk_allows(self, step: Callable[[], Awaitable[T]], receipt: Receipt) -> T:
        """While the disk is full, a few requests wait unacknowledged, and so outlast a restart too."""
        while True:
            try:
                return await step()
            except OSError as error:
                if self._awaiting_disk >= MAX_AWAITING_DISK:
                    raise
                self._diagnostics.count("requests_postponed", f"a request waits for the disk: {error}")
            receipt.step_aside()
            self._link.exchange()
            self._awaiting_disk += 1
            try:
                await asyncio.sleep(RETRY_AFTER)
            finally:
                self._awaiting_disk -= 1

    async def _store_counter(self) -> None:
        await self._disk.run(store_counter, self._folder, self._gate.save())

    def _refuse(self, result: Result) -> None:
        self._diagnostics.count(
            "requests_refused", f"refused {result.command or 'a request'}: {result.message}"
        )
        self._reporter.result(result)
