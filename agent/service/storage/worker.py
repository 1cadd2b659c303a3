"""Threads for work that would stall the loop."""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

STUCK_AFTER = 300.0

T = TypeVar("T")


class Worker:
    """Starts jobs in order. With one thread they run one at a time; more are started only when needed."""

    def __init__(self, name: str, threads: int = 1) -> None:
        self._threads = ThreadPoolExecutor(threads, name)
        self._busy_since: dict[int, float] = {}

    @property
    def is_stuck(self) -> bool:
        return any(time.monotonic() - since > STUCK_AFTER for since in list(self._busy_since.values()))

    async def run(self, job: Callable[..., T], *arguments: object) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, self._timed, job, *arguments)

    def _timed(self, job: Callable[..., T], *arguments: object) -> T:
        self._busy_since[threading.get_ident()] = time.monotonic()
        try:
            return job(*arguments)
        finally:
            del self._busy_since[threading.get_ident()]
