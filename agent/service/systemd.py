"""Telling systemd that the service is ready and alive. Outside systemd, this does nothing."""

import asyncio
import os
import socket
from collections.abc import Callable
from contextlib import suppress


def notify(message: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock:
            sock.sendto(
                message.encode(), socket.MSG_DONTWAIT, "\0" + address[1:] if address[0] == "@" else address
            )


async def feed_watchdog(is_working: Callable[[], bool]) -> None:
    """Runs on the work loop, so a loop that is stuck gets the service restarted."""
    interval = int(os.environ.get("WATCHDOG_USEC", 0)) / 1e6 / 4
    while interval:
        if is_working():
            notify("WATCHDOG=1")
        await asyncio.sleep(interval)
