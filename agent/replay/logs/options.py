"""What a user can say about how to read a log, and what the reader says back."""

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """`labels`, `ignore`, `categories` and `time` are names or globs, comma separated."""

    labels: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    time: tuple[str, ...] = ()
    asset_column: str | None = None
    missing: tuple[str, ...] = ()
    encoding: str = "utf-8"
    decimal: str | None = None
    date_order: str | None = None
    time_unit: str | None = None
    skip_bad_rows: bool = False


class Notes:
    """All that was left out, read as missing or refused. Each is shown at once, and the first are kept."""

    _KEPT = 200

    def __init__(self, show: Callable[[str], None] = lambda text: None) -> None:
        self._show = show
        self._counts: Counter[Hashable] = Counter()
        self._first: dict[Hashable, str] = {}
        self.kept: list[str] = []

    def say(self, text: str) -> None:
        self._show(text)
        if len(self.kept) < self._KEPT:
            self.kept.append(text)

    def tally(self, topic: Hashable, text: str) -> None:
        """Count something that may happen on every row; `finish` gives its first case and the count."""
        self._counts[topic] += 1
        self._first.setdefault(topic, text)

    def finish(self) -> None:
        for topic, count in self._counts.items():
            self.say(self._first[topic] + f" (and {count - 1:,} more like it)" * (count > 1))
        self._counts.clear()
