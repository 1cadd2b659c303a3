"""Keeps in order the requests that wait for the disk, so that no retraction overtakes its label."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

RETRY_AFTER = 2.0

T = TypeVar("T")


class Line:
    def __init__(self) -> None:
        self.length = 0
        self.is_draining = False
        self._front = asyncio.Lock()

    async def retry(self, step: Callable[[], Awaitable[T]], on_failure: Callable[[OSError], None]) -> T:
        """Once those before it are through, try `step` until it raises no `OSError`."""
        self.length += 1
        try:
            async with self._front:
                while True:
                    if not self.is_draining:
                        await asyncio.sleep(RETRY_AFTER)
                    self.is_draining = True
                    try:
                        return await step()
                    except OSError as error:
                        self.is_draining = False
                        on_failure(error)
        finally:
            self.length -= 1
            self.is_draining &= self.length > 0
