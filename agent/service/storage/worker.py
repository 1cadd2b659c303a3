"""A thread for work that would stall the loop."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

STUCK_AFTER = 300.0

T = TypeVar("T")


class Worker:
    """Runs jobs one at a time, in order."""

    def __init__(self, name: str) -> None:
        self._thread = ThreadPoolExecutor(1, name)
        self._busy_since: float | None = None

    @property
    def is_stuck(self) -> bool:
        since = self._busy_since
        return since is not None and time.monotonic() - since > STUCK_AFTER

    async def run(self, job: Callable[..., T], *arguments: object) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, self._timed, job, *arguments)

    def _timed(self, job: Callable[..., T], *arguments: object) -> T:
        self._busy_since = time.monotonic()
        try:
            return job(*arguments)
        finally:
            self._busy_since = None
