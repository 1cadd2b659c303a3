"""Logging in to the broker with the best MQTT version that it speaks."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from paho.mqtt.enums import MQTTProtocolVersion

from agent.link.connection import Connection

ANSWER_WITHIN = 20.0
_TRY_OLDER_AFTER = 1.0
_NOT_THE_VERSION = (
    "Bad user name or password",
    "Not authorized",
    "Banned",
    "Server unavailable",
    "Server busy",
)

Dial = Callable[[MQTTProtocolVersion], Awaitable[Connection]]


async def log_in(
    dial: Dial, best: MQTTProtocolVersion, older: MQTTProtocolVersion | None = None
) -> Connection:
    """An accepted connection, or `OSError` with the cause.

    A 3.1.1 broker may refuse version 5, hang up, or misread it and wait for more. So after a short silence
    the older version is tried beside it. If the first is answered after all, the broker was only slow.
    """
    first = await dial(best)
    await until_any(first.answer, first.ended, timeout=_TRY_OLDER_AFTER if older else ANSWER_WITHIN)
    if not older or first.refusal is None or first.refusal in _NOT_THE_VERSION:
        return _accepted(first)
    try:
        second = await dial(older)
        await until_any(second.answer, second.ended)
    finally:
        first.end("another version was tried")
    if first.refusal is None:
        second.end("the broker speaks the better version")
        return await log_in(dial, best)
    return _accepted(second)


async def until_any(*futures: asyncio.Future[Any], timeout: float = ANSWER_WITHIN) -> None:
    await asyncio.wait(futures, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)


def _accepted(connection: Connection) -> Connection:
    if refusal := connection.refusal:
        connection.end(refusal)
        raise ConnectionRefusedError(refusal)
    return connection
