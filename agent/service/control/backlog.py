"""Lets frames overtake a burst of requests, such as a backfill of work orders."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable

from agent.link.inbox import Inbound
from agent.protocol.limits import RateLimit

IN_TURN_RATE = (20, 100)  # requests a second, and the burst, that keep their place among the frames
MAX_BYTES = 16 * 2**20
_OVERHEAD = 250  # the memory that a message takes beside its payload
_POLL = 0.002, 0.25


class RequestBacklog:
    """Requests stay in order, and unacknowledged until they are handled, so the broker keeps them too.

    While `is_busy`, earlier requests have yet to be applied, or their answers to reach the broker.
    """

    def __init__(self, handle: Callable[[Inbound], Awaitable[None]], is_busy: Callable[[], bool]) -> None:
        self._handle, self._is_busy = handle, is_busy
        self._waiting: deque[Inbound] = deque()
        self._bytes = 0
        self._in_turn = RateLimit(*IN_TURN_RATE)
        self._wake = asyncio.Event()

    async def take(self, message: Inbound) -> None:
        if not self._waiting and not self._is_busy() and self._in_turn.allow(time.monotonic()):
            await self._handle(message)
            return
        assert message.receipt
        message.receipt.step_aside()
        self._waiting.append(message)
        self._bytes += len(message.payload) + _OVERHEAD
        self._wake.set()
        while self._bytes > MAX_BYTES:  # Now the frames have to wait.
            await self._handle_oldest()

    async def run(self) -> None:
        pause = _POLL[0]
        while True:
            if not self._waiting:
                self._wake.clear()
                await self._wake.wait()
            elif self._is_busy():
                await asyncio.sleep(pause)
                pause = min(2 * pause, _POLL[1])
            else:
                pause = _POLL[0]
                await self._handle_oldest()
                # While more are coming in, leave the loop time to reach the frames behind them.
                await asyncio.sleep(pause if self._wake.is_set() else 0)
                self._wake.clear()

    def abandon(self) -> None:
        """At a stop. The broker sends the next run what has not been acknowledged."""
        self._waiting.clear()
        self._bytes = 0

    async def _handle_oldest(self) -> None:
        message = self._waiting.popleft()
        self._bytes -= len(message.payload) + _OVERHEAD
        await self._handle(message)
