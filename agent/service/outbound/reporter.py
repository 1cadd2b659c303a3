"""What the device publishes about its assets and its settings."""

import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from agent.config.remote import ActiveConfig
from agent.diagnostics import Diagnostics
from agent.link.publisher import Publisher
from agent.monitor.events import AlarmEvent, AlarmStatus, AssetState, DriftEvent, Event
from agent.protocol.abridging import config_state_forms, fitted, state_forms
from agent.protocol.gate import RequestGate
from agent.protocol.limits import REFUSAL_RATE, RateLimit
from agent.protocol.redaction import Redactor
from agent.protocol.reports import ConfigState, config_state, event_message
from agent.protocol.requests import Result
from agent.protocol.topics import Topics
from agent.protocol.wording import WORSE
from agent.service.assets.asset import Asset
from agent.service.outbound.alarm_log import AlarmLog
from agent.service.outbound.alarm_topics import AlarmTopics
from agent.service.outbound.outbox_sender import OutboxSender
from agent.service.outbound.shortening import shortened
from agent.service.outbound.trend_publisher import TrendPublisher
from agent.service.storage.restore import stored_name
from agent.store.outbox import OutboxMessage
from agent.times import seconds

# What a full outbox drops first.
RESULT, DRIFT, HANDLING, TRANSITION = range(4)
# Of answers that are not stored and wait for the broker. An alarm may have to queue behind the first number.
BUSY_FROM, MAX_WAITING_ANSWERS = 20, 2000

Status = TypeVar("Status", bound=AlarmStatus)

_encode = msgspec.json.Encoder().encode


class Reporter:
    def __init__(
        self, topics: Topics, publisher: Publisher, sender: OutboxSender, diagnostics: Diagnostics
    ) -> None:
        self._topics, self._publisher = topics, publisher
        self._sender, self._diagnostics = sender, diagnostics
        self._trends = TrendPublisher(topics, publisher)
        self._redactor = Redactor()
        self._alarm_topics: dict[str, AlarmTopics] = {}
        self._refreshes_due: set[str] = set()
        self._logs: dict[str, AlarmLog] = {}
        self._waiting_answers = 0
        self._extra_stored = RateLimit(*REFUSAL_RATE)  # answers that junk could cause
        self._config: tuple[ConfigState, int] | None = None  # with the size limit that it was fitted to

    @property
    def is_busy(self) -> bool:
        """Whether more requests should wait until the broker has the answers to earlier ones."""
        return self._waiting_answers >= BUSY_FROM

    def redact(self, text: str) -> str:
        """All text about a failure passes through here on its way to the broker."""
        return self._redactor(text)

    def events(self, asset: Asset, events: list[Event]) -> None:
        """Store events with the alarm states that they lead to, and bring the retained topics in line."""
        self.post_events(asset.name, events, asset.monitor.save("alarms"))
        transitions = [each for each in events if isinstance(each, AlarmEvent)]
        if alarm_topics := self._alarm_topics.get(asset.name):
            alarm_topics.publish(asset.monitor, [each.alarm for each in transitions])
        if any(each.change in WORSE for each in transitions):
            self._trends.publish(asset)

    def post_events(self, name: str, events: list[Event], alarms: bytes) -> None:
        """Log and store the events of an asset, which may have been removed."""
        messages = []
        for event in events:
            if isinstance(event, AlarmEvent):
                if name not in self._logs:
                    self._logs[name] = AlarmLog(name)
                self._logs[name].add(event, time.monotonic())
                event = self._redacted(event)
            messages.append(OutboxMessage(_importance(event), *event_message(self._topics, name, event)))
        self._sender.post(messages, {stored_name(name, "alarms"): alarms})

    def state(self, asset: Asset) -> None:
        state = asset.state()
        self.retain_state(asset.name, state)
        if asset.is_away:
            return
        if asset.name in self._refreshes_due:
            self.refresh(asset)
        if alarm_topics := self._alarm_topics.get(asset.name):
            alarm_topics.follow(asset.monitor, state)
        self._trends.publish_if_due(asset)
        asset.log_context(state)

    def retain_state(self, name: str, state: AssetState) -> None:
        topic = self._topics.state(name)
        payload = fitted(state_forms(state), self._publisher.room(topic))
        self._publisher.retain(topic, payload, perishable=True)

    def refresh(self, asset: Asset) -> None:
        """Bring an asset's retained topics in line after a change that events may not tell of."""
        if asset.name not in self._alarm_topics:
            self._alarm_topics[asset.name] = AlarmTopics(
                asset.name, self._topics, self._publisher, lambda status: _encode(self._redacted(status))
            )
        if asset.is_away:
            self._refreshes_due.add(asset.name)
            return
        self._refreshes_due.discard(asset.name)
        self._alarm_topics[asset.name].refresh(asset.monitor)
        self._trends.publish(asset)
        self.state(asset)

    def result(self, result: Result, then: Callable[[], None] = lambda: None) -> bool:
        """True if the answer goes through the outbox. If not, `then` is called once the broker has had it.

        Refusals and lessons are not stored, so that they cannot wear the disk. The answers to a few repeats
        are: the broker repeats a request after a crash, and the true answer must come first.
        """
        payload = _encode(replace(result, message=self.redact(result.message)))
        if result.cause == "repeat" or (result.command, result.status) == ("label", "unchanged"):
            is_stored = self._extra_stored.allow(time.monotonic())
        else:
            is_stored = result.status != "refused" and result.part is None and result.lessons is None
        if is_stored:
            self._sender.post([OutboxMessage(RESULT, self._topics.result, payload)])
        elif self._waiting_answers < MAX_WAITING_ANSWERS:
            self._waiting_answers += 1
            topic, done = self._topics.result, partial(self._answered, payload, then)
            self._publisher.send(topic, shortened(payload, self._publisher.room(topic)), done)
        else:  # Never acknowledged, it comes again on the next connection.
            self._diagnostics.counters["refusals_unsent"] += 1
        return is_stored

    def config(self, active: ActiveConfig, gate: RequestGate) -> None:
        self._retain_config(config_state(active, gate))

    def tick(self) -> None:
        if self._config and self._config[1] != self._publisher.room(self._topics.config_state):
            self._retain_config(self._config[0])
        for alarm_log in self._logs.values():
            alarm_log.tick(time.monotonic())

    def flush_log(self) -> None:
        for alarm_log in self._logs.values():
            alarm_log.flush()

    def layout(self, active: ActiveConfig, assets: list[Asset]) -> None:
        """Publish every retained topic that the config calls for, and clear those that it no longer does."""
        topics, entities, configured = self._topics, {}, active.config.assets
        self._redactor = Redactor(active)
        for name in self._logs.keys() - configured.keys():
            self._logs.pop(name).flush()
        self._alarm_topics = {name: each for name, each in self._alarm_topics.items() if name in configured}
        if active.config.home_assistant:
            from agent.dashboards.home_assistant import discovery

            entities = discovery(active.config)
        wanted = {topics.status, topics.health, topics.config_state, *entities}
        wanted.update(self._trends.configure(seconds(active.config.trend_every), assets))
        for asset in assets:
            self.refresh(asset)
            wanted.update([topics.state(asset.name), *self._alarm_topics[asset.name].in_use])
        for topic, payload in entities.items():
            self._publisher.retain(topic, payload)
        unstarted = configured.keys() - {asset.name for asset in assets}
        kept = [f"{topics.asset(name)}/" for name in unstarted]
        kept += [topics.checkpoint(asset.name) for asset in assets if asset.settings.labels]
        for topic in sorted(self._publisher.topics - wanted):
            if not topic.startswith(tuple(kept)):
                self._publisher.retain(topic, b"")

    def _retain_config(self, state: ConfigState) -> None:
        max_bytes = self._publisher.room(self._topics.config_state)
        self._config = state, max_bytes
        self._publisher.retain(self._topics.config_state, fitted(config_state_forms(state), max_bytes))

    def _answered(self, payload: bytes, then: Callable[[], None], taken: bool) -> None:
        self._waiting_answers -= 1
        if not taken and self._extra_stored.allow(time.monotonic()):  # The outbox will try again.
            self._sender.post([OutboxMessage(RESULT, self._topics.result, payload)])
        elif not taken:
            self._diagnostics.counters["refusals_unsent"] += 1
        then()

    def _redacted(self, status: Status) -> Status:
        if status.kind != "not-judged":  # the only evidence that may quote a failure
            return status
        evidence = [replace(each, note=each.note and self.redact(each.note)) for each in status.evidence]
        return replace(status, evidence=evidence)


def _importance(event: Event) -> int:
    if isinstance(event, DriftEvent):
        return DRIFT
    return TRANSITION if event.change in (*WORSE, "cleared") else HANDLING
