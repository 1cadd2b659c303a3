"""The live view of `watch` and `demo`. Where output is no terminal, it is a log of the news instead."""

import math
import time
from collections import deque
from typing import Self

from paho.mqtt.client import MQTTMessage
from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from agent.dashboards.board import Board, News, filters
from agent.dashboards.table import board_table, news_line, plain
from agent.operator.session import Session

_REDRAW_EVERY = 0.25
_NEWS_SHOWN = 10
_LOG_WIDTH = 160
_QUIET, _LONGEST_WAIT = 1.0, 10.0


class Screen:
    """Follows one device on the session's broker, or all. Within `with`, a terminal shows the live table."""

    def __init__(self, session: Session, device: str | None = None) -> None:
        self.board = Board()
        self._session = session
        self._console = Console(highlight=False)
        self._live = Live(console=self._console, auto_refresh=False)
        self._is_live = self._console.is_terminal and not self._console.is_dumb_terminal
        if not self._console.is_terminal:
            self._console.width = _LOG_WIDTH
        self._recent: deque[Text] = deque(maxlen=_NEWS_SHOWN)
        self._unshown: list[News] = []
        self._drawn_at, self._changed = -math.inf, True
        self._connected = True
        session.subscribe(*filters(device))

    def __enter__(self) -> Self:
        if self._is_live:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live.is_started:
            self._draw()
            self._live.stop()

    def catch_up(self) -> None:
        """Take in the retained messages. No mark ends them, so wait until they have stopped coming."""
        give_up = time.monotonic() + _LONGEST_WAIT
        quiet_at = time.monotonic() + _QUIET
        while (left := min(quiet_at, give_up) - time.monotonic()) > 0:
            if message := self._session.receive(left):
                self._hear(message)
                if message.retain:
                    quiet_at = time.monotonic() + _QUIET

    def follow(self, duration: float) -> list[News]:
        """Show what comes within `duration` seconds, or is waiting already, and return the news."""
        deadline = time.monotonic() + duration
        while message := self._session.receive(deadline - time.monotonic()):
            self._hear(message)
            if time.monotonic() > deadline + _REDRAW_EVERY:  # a flood must not freeze the screen
                break
        news, self._unshown = self._unshown, []
        for item in news:
            self._show(news_line(item))
        if self._connected != self._session.connected:
            self._connected = not self._connected
            change = "is back" if self._connected else "is lost; trying again"
            self.say(f"The broker at {self._session.broker} {change}.")
        if self._is_live and self._changed and time.monotonic() - self._drawn_at >= _REDRAW_EVERY:
            self._draw()
        return news

    def say(self, text: str) -> None:
        """Add a line of one's own to the news."""
        self._show(plain(text, "bold"))

    def log_table(self) -> None:
        """Print the table as it stands, unless it is live."""
        if not self._live.is_started:
            self._console.print(board_table(self.board))

    def _hear(self, message: MQTTMessage) -> None:
        self._changed = True
        if news := self.board.hear(message.topic, bytes(message.payload), retained=message.retain):
            self._unshown.append(news)

    def _show(self, line: Text) -> None:
        if self._is_live:
            line.no_wrap, line.overflow = True, "ellipsis"
            self._recent.append(line)
            self._changed = True
        else:
            self._console.print(line, soft_wrap=True)

    def _draw(self) -> None:
        parts = [board_table(self.board), Text(), *self._recent]
        if not self._connected:
            parts.insert(0, Text("No connection to the broker: this table is out of date.", "bold red"))
        self._live.update(Group(*parts), refresh=True)
        self._drawn_at, self._changed = time.monotonic(), False
