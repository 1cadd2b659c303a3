"""What the device publishes about its assets and its settings."""

import msgspec

from agent.config.remote import ActiveConfig
from agent.diagnostics import Diagnostics
from agent.link.publisher import Publisher
from agent.monitor.events import BASELINE_ALARMS, AlarmEvent, DriftEvent, Event
from agent.protocol.gate import RequestGate
from agent.protocol.reports import config_state, event_message, state_payload
from agent.protocol.requests import Result
from agent.protocol.topics import Topics
from agent.service.assets.asset import Asset
from agent.service.outbound.outbox_sender import OutboxSender
from agent.service.outbound.trend_publisher import TrendPublisher
from agent.service.storage.restore import stored_name
from agent.store.outbox import OutboxMessage
from agent.times import seconds

# What a full outbox drops first.
RESULT, DRIFT, HANDLING, TRANSITION = range(4)
MAX_WAITING_REFUSALS = 2000
_WORSE = ("raised", "escalated")

_encode = msgspec.json.Encoder().encode


class Reporter:
    def __init__(
        self, topics: Topics, publisher: Publisher, sender: OutboxSender, diagnostics: Diagnostics
    ) -> None:
        self._topics, self._publisher = topics, publisher
        self._sender, self._diagnostics = sender, diagnostics
        self._trends = TrendPublisher(topics, publisher)

    def events(self, asset: Asset, events: list[Event]) -> None:
        """Store events with the alarm states that they lead to, and bring the retained topics in line."""
        messages = [
            OutboxMessage(_importance(each), *event_message(self._topics, asset.name, each))
            for each in events
        ]
        self._sender.post(messages, {stored_name(asset.name, "alarms"): asset.monitor.save("alarms")})
        transitions = [each for each in events if isinstance(each, AlarmEvent)]
        self._alarms(asset, {each.alarm for each in transitions})
        if any(each.change in _WORSE for each in transitions):
            self._trends.publish(asset)

    def state(self, asset: Asset) -> None:
        state = asset.monitor.state()
        self._publisher.retain(self._topics.state(asset.name), state_payload(state), perishable=True)
        self._alarms(asset, {*state.alarms, *state.shelved})  # their evidence moves on
        self._trends.publish_if_due(asset)
        asset.log_context(state)

    def refresh(self, asset: Asset) -> None:
        """Bring an asset's retained topics in line after a change that events may not tell of."""
        self._alarms(asset, set(self._alarm_topics(asset)))
        self._trends.publish(asset)
        self.state(asset)

    def result(self, result: Result) -> None:
        """Refusals are not stored, so that junk cannot wear the disk.

        That of a repeat is: the broker repeats a request after a crash, and the true answer must come first.
        """
        if result.status != "refused" or result.cause == "repeat":
            self._sender.post([OutboxMessage(RESULT, self._topics.result, _encode(result))])
        elif len(self._publisher) < MAX_WAITING_REFUSALS:
            self._publisher.send(self._topics.result, _encode(result))
        else:
            self._diagnostics.counters["refusals_unsent"] += 1

    def config(self, active: ActiveConfig, gate: RequestGate) -> None:
        self._publisher.retain(self._topics.config_state, _encode(config_state(active, gate)))

    def layout(self, active: ActiveConfig, assets: list[Asset]) -> None:
        """Publish every retained topic that the config calls for, and clear those that it no longer does."""
        topics, entities = self._topics, {}
        if active.config.home_assistant:
            from agent.dashboards.home_assistant import discovery

            entities = discovery(active.config)
        wanted = {topics.status, topics.health, topics.config_state, *entities}
        wanted.update(self._trends.configure(seconds(active.config.trend_every), assets))
        for asset in assets:
            self.refresh(asset)
            wanted.update([topics.state(asset.name), *self._alarm_topics(asset).values()])
        for topic, payload in entities.items():
            self._publisher.retain(topic, payload)
        checkpoints = tuple(topics.checkpoint(asset.name) for asset in assets if asset.settings.labels)
        for topic in sorted(self._publisher.topics - wanted):
            if not topic.startswith(checkpoints):
                self._publisher.retain(topic, b"")

    def _alarms(self, asset: Asset, names: set[str]) -> None:
        for name, topic in self._alarm_topics(asset).items() if names else ():
            if name in names:
                self._publisher.retain(topic, _encode(asset.monitor.alarm(name)))

    def _alarm_topics(self, asset: Asset) -> dict[str, str]:
        """The alarms that have a retained topic of their own."""
        topics = {name: self._topics.alarm(asset.name, name) for name in BASELINE_ALARMS}
        return topics | {label: self._topics.fault(asset.name, label) for label in asset.settings.labels}


def _importance(event: Event) -> int:
    if isinstance(event, DriftEvent):
        return DRIFT
    return TRANSITION if event.change in (*_WORSE, "cleared") else HANDLING
