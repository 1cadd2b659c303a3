"""What the device publishes about its assets and its settings."""

import msgspec

from agent.config.remote import ActiveConfig
from agent.diagnostics import Diagnostics
from agent.link.publisher import Publisher
from agent.monitor.events import AlarmEvent, DriftEvent, Event
from agent.protocol.gate import RequestGate
from agent.protocol.reports import config_state, event_message
from agent.protocol.requests import Result
from agent.protocol.topics import Topics
from agent.service.assets.asset import Asset
from agent.service.outbound.outbox_sender import OutboxSender
from agent.service.storage.restore import stored_name
from agent.store.outbox import OutboxMessage

# What a full outbox drops first.
RESULT, DRIFT, HANDLING, TRANSITION = range(4)
MAX_WAITING_REFUSALS = 2000

_encode = msgspec.json.Encoder().encode


class Reporter:
    def __init__(
        self, topics: Topics, publisher: Publisher, sender: OutboxSender, diagnostics: Diagnostics
    ) -> None:
        self._topics, self._publisher = topics, publisher
        self._sender, self._diagnostics = sender, diagnostics

    def events(self, asset: Asset, events: list[Event]) -> None:
        """Store events with the alarm states that they lead to, and bring the retained topics in line."""
        messages = [
            OutboxMessage(_importance(each), *event_message(self._topics, asset.name, each))
            for each in events
        ]
        self._sender.post(messages, {stored_name(asset.name, "alarms"): asset.monitor.save("alarms")})
        self._faults(asset, {each.alarm for each in events if isinstance(each, AlarmEvent)})

    def state(self, asset: Asset) -> None:
        state = asset.monitor.state()
        self._publisher.retain(self._topics.state(asset.name), _encode(state), perishable=True)
        self._faults(asset, set(state.alarms))  # their evidence moves on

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
        for asset in assets:
            self._faults(asset, set(asset.settings.labels))
            self.state(asset)
            wanted.add(topics.state(asset.name))
            wanted.update(topics.fault(asset.name, label) for label in asset.settings.labels)
        for topic, payload in entities.items():
            self._publisher.retain(topic, payload)
        checkpoints = tuple(topics.checkpoint(asset.name) for asset in assets if asset.settings.labels)
        for topic in sorted(self._publisher.topics - wanted):
            if not topic.startswith(checkpoints):
                self._publisher.retain(topic, b"")

    def _faults(self, asset: Asset, alarms: set[str]) -> None:
        for label in asset.settings.labels:
            if label in alarms:
                self._publisher.retain(
                    self._topics.fault(asset.name, label), _encode(asset.monitor.alarm(label))
                )


def _importance(event: Event) -> int:
    if isinstance(event, DriftEvent):
        return DRIFT
    return TRANSITION if event.change in ("raised", "cleared") else HANDLING
