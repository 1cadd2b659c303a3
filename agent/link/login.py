"""Logging in to the broker with the best MQTT version that it speaks, and the best will that it takes."""

import asyncio
from collections.abc import Awaitable
from typing import Any, Protocol

from paho.mqtt.enums import MQTTProtocolVersion

from agent.link.connection import Connection, Will

ANSWER_WITHIN = 20.0
_TRY_OLDER_AFTER = 1.0
_NOT_THE_WILL = ("Bad user name or password", "Banned", "Server busy")
_NOT_THE_VERSION = (
    *_NOT_THE_WILL,
    "Not authorized",
    "Server unavailable",
    "Retain not supported",
    "QoS not supported",
)
_WILLS = (Will(1, True), Will(1, False), Will(0, True), Will(0, False))  # the best first
_TRIES = 3  # for each will, so that a bad link is not taken for a refusal


class Dial(Protocol):
    def __call__(
        self, protocol: MQTTProtocolVersion, will: Will | None, *, trial: bool = False
    ) -> Awaitable[Connection]:
        """A `trial` leaves the session's messages with the broker."""


async def log_in(
    dial: Dial, best: MQTTProtocolVersion, older: MQTTProtocolVersion | None = None
) -> Connection:
    """An accepted connection, or `OSError` with the cause.

    A broker may turn a login down for its will alone, and under 3.1.1 just hangs up. A trial without a will
    shows whether that is so.
    """
    first = await _best_version(dial, _WILLS[0], best, older)
    if first.refusal is None or first.refusal in _NOT_THE_WILL or first.is_unanswered:
        return _accepted(first)
    trial = await _best_version(dial, None, best, older, trial=True)
    if trial.refusal:
        trial.end(trial.refusal)
        return _accepted(first)
    trial.disconnect()
    protocol = trial.client.protocol
    for will in _WILLS:
        if will.qos <= trial.features.qos and will.retain <= trial.features.retain:
            for _ in range(_TRIES):
                connection = await _best_version(dial, will, protocol)
                if connection.refusal is None or connection.is_unanswered:
                    return _accepted(connection)
                if connection.answer.done():
                    break
    return _accepted(await _best_version(dial, None, protocol))


async def until_any(*futures: asyncio.Future[Any], timeout: float = ANSWER_WITHIN) -> None:
    await asyncio.wait(futures, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)


async def _best_version(
    dial: Dial,
    will: Will | None,
    best: MQTTProtocolVersion,
    older: MQTTProtocolVersion | None = None,
    *,
    trial: bool = False,
) -> Connection:
    """A 3.1.1 broker may refuse version 5, hang up, or misread it and wait for more.

    So after a short silence the older version is tried beside it. If the first is answered after all, the
    broker was only slow.
    """
    first = await dial(best, will, trial=trial)
    await until_any(first.answer, first.ended, timeout=_TRY_OLDER_AFTER if older else ANSWER_WITHIN)
    if not older or first.refusal is None or first.refusal in _NOT_THE_VERSION:
        return first
    try:
        second = await dial(older, will, trial=trial)
        await until_any(second.answer, second.ended)
    finally:
        first.end("another version was tried")
    if first.refusal is None:
        second.end("the broker speaks the better version")
        return await _best_version(dial, will, best, trial=trial)
    return second


def _accepted(connection: Connection) -> Connection:
    if refusal := connection.refusal:
        connection.end(refusal)
        raise ConnectionRefusedError(refusal)
    return connection
