"""The `health` report: sent within a second of any new trouble, and otherwise now and then."""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from itertools import zip_longest
from pathlib import Path

from agent import __version__
from agent.diagnostics import Diagnostics
from agent.link.publisher import Publisher
from agent.protocol.abridging import fitted, health_forms
from agent.protocol.reports import AssetHealth, Health
from agent.service.assets.asset import Asset

EVERY = 10.0

# Listed from the start, so that a dashboard can rely on them.
_COUNTERS = dict.fromkeys(
    ("frames_dropped", "outbox_dropped", "publishes_refused", "saves_failed", "files_set_aside"), 0
)
_ASSET_COUNTERS = dict.fromkeys(("frames_refused", "frames_dropped"), 0)


class HealthReporter:
    def __init__(
        self, topic: str, publisher: Publisher, diagnostics: Diagnostics, redact: Callable[[str], str]
    ) -> None:
        self._redact = redact
        self._topic, self._publisher, self._diagnostics = topic, publisher, diagnostics
        self._started = self._sent_at = time.monotonic()
        self._frames: dict[str, int] = {}
        self._news: object = None

    def tick(
        self, assets: list[Asset], counters: Mapping[str, int], outbox: int, *, force: bool = False
    ) -> None:
        now = time.monotonic()
        counters = _COUNTERS | dict(self._diagnostics.counters) | dict(counters)
        problems = _in_turns([*_by_kind(self._diagnostics.problems), *map(_problems, assets)])
        max_bytes = self._publisher.room(self._topic)
        news = (
            max_bytes,
            counters,
            problems,
            outbox > 0,
            [(dict(each.diagnostics.counters), _connected(each)) for each in assets],
        )
        if news == self._news and now - self._sent_at < EVERY and not force:
            return
        each_asset = {asset.name: self._asset_health(asset, now) for asset in assets}
        health = Health(
            version=__version__,
            ts=time.time(),
            uptime=round(now - self._started, 1),
            memory_bytes=int(Path("/proc/self/statm").read_bytes().split()[1]) * os.sysconf("SC_PAGE_SIZE"),
            frames_per_second=round(sum(each.frames_per_second for each in each_asset.values()), 2),
            outbox=outbox,
            counters=counters,
            problems=[self._redact(text) for text in problems],
            assets=each_asset,
        )
        self._publisher.retain(self._topic, fitted(health_forms(health), max_bytes), perishable=True)
        self._news, self._sent_at = news, now
        self._frames = {name: each.frames for name, each in each_asset.items()}

    def _asset_health(self, asset: Asset, now: float) -> AssetHealth:
        monitor = asset.monitor
        new_frames = monitor.frames - self._frames.get(asset.name, monitor.frames)
        return AssetHealth(
            frames=monitor.frames,
            frames_per_second=round(new_frames / max(now - self._sent_at, 1e-3), 2),
            model_bytes=monitor.model.nbytes if monitor.model else 0,
            connected=_connected(asset),
            counters=_ASSET_COUNTERS | asset.counters,
        )


def _connected(asset: Asset) -> bool | None:
    return asset.feed.reader.connected if asset.feed.reader else None


def _problems(asset: Asset) -> list[str]:
    reader = asset.feed.reader
    unplugged = [f"{asset.name}: cannot read its source: {reader.error}"] if reader and reader.error else []
    return [*asset.problems, *unplugged]


def _by_kind(problems: Mapping[str, str]) -> Iterable[list[str]]:
    """One cause, such as a full disk, can make the device a problem for each file, topic or asset."""
    kinds = defaultdict(list)
    for key, text in problems.items():
        kinds[key.partition("_")[0]].append(text)  # The key begins with the name of its counter.
    return kinds.values()


def _in_turns(groups: Iterable[list[str]]) -> list[str]:
    """The first problem of each, then the second, so that none crowds out the rest of a list that is cut."""
    return [text for turn in zip_longest(*groups) for text in turn if text]
