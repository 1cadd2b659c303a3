"""Each asset's `trend`. The next one replaces it, so it never goes through the outbox."""

import math
import time

from agent.link.publisher import Publisher
from agent.protocol.reports import trend_payload
from agent.protocol.topics import Topics
from agent.service.assets.asset import Asset


class TrendPublisher:
    def __init__(self, topics: Topics, publisher: Publisher) -> None:
        self._topics, self._publisher = topics, publisher
        self._every = 0.0
        self._sent: dict[str, tuple[float, int]] = {}  # asset -> when, and after how many frames

    def configure(self, every: float, assets: list[Asset]) -> list[str]:
        """Returns the topics in use: none if `every` is 0."""
        names = [asset.name for asset in assets] if every else []
        self._every, self._sent = every, {name: self._sent[name] for name in names if name in self._sent}
        return [self._topics.trend(name) for name in names]

    def publish_if_due(self, asset: Asset) -> None:
        sent_at, frames = self._sent.get(asset.name, (-math.inf, 0))
        if asset.monitor.frames != frames and time.monotonic() - sent_at >= self._every:
            self.publish(asset)

    def publish(self, asset: Asset) -> None:
        if self._every and (trend := asset.monitor.trend()):
            self._publisher.retain(self._topics.trend(asset.name), trend_payload(trend), perishable=True)
            self._sent[asset.name] = time.monotonic(), asset.monitor.frames
