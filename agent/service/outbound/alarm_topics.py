"""The retained topic of each of an asset's alarms."""

from collections.abc import Callable, Iterable

from agent.link.publisher import Publisher
from agent.monitor.events import AlarmStatus, AssetState
from agent.monitor.monitor import Monitor
from agent.monitor.settings import MonitorSettings
from agent.protocol.topics import Topics
from agent.service.outbound.shortening import shortened

MAX_QUIET = 32


class AlarmTopics:
    """Of the channels' alarms, at most `MAX_QUIET` have a topic while they are neither active nor shelved.

    Every topic is sent again at each connect, and an asset may have thousands of channels.
    """

    def __init__(
        self, asset: str, topics: Topics, publisher: Publisher, encode: Callable[[AlarmStatus], bytes]
    ) -> None:
        self._asset, self._topics, self._publisher, self._encode = asset, topics, publisher, encode
        self._of_asset: dict[str, str] = {}  # alarm -> topic
        self._of_channels: set[str] = set()
        self._standing: dict[str, str] = {}
        self._quiet: dict[str, str] = {}  # the one that has been quiet for longest is first
        self._settings: MonitorSettings | None = None
        self._revision = -1

    @property
    def in_use(self) -> list[str]:
        return [*self._of_asset.values(), *self._standing.values(), *self._quiet.values()]

    def refresh(self, monitor: Monitor) -> None:
        """Publish the alarms that the monitor has now, and clear the topics of those that have gone."""
        self._settings, before = monitor.settings, set(self.in_use)
        labels, names, state = monitor.settings.labels, monitor.alarm_names, monitor.state()
        self._of_asset = {
            name: (self._topics.fault if name in labels else self._topics.alarm)(self._asset, name)
            for name in names
            if name in labels or ":" not in name
        }
        of_channels = [name for name in names if name not in self._of_asset]
        self._of_channels = set(of_channels)
        limits_first = sorted(of_channels, key=lambda name: name.startswith("sensor:"))
        quiet = [*self._quiet, *self._standing, *limits_first]
        standing = {*state.alarms, *state.shelved}
        quiet = [name for name in dict.fromkeys(quiet) if name in self._of_channels and name not in standing]
        self._standing, self._quiet = {}, {}
        self.publish(monitor, [*self._of_asset, *quiet[:MAX_QUIET], *standing])
        for topic in sorted(before - set(self.in_use)):
            self._publisher.retain(topic, b"")

    def follow(self, monitor: Monitor, state: AssetState) -> None:
        """Call each tick, since evidence moves on, and a shelved alarm rises and clears without an event."""
        revision, before = monitor.revision("alarms"), self._revision
        self._revision = revision
        standing = [*state.alarms, *state.shelved]
        if revision == before:
            self.publish(monitor, [name for name in standing if name in self._of_asset])
        else:
            self.publish(monitor, [*self._of_asset, *self._quiet, *self._standing, *standing])

    def publish(self, monitor: Monitor, names: Iterable[str]) -> None:
        if monitor.settings is not self._settings:
            self.refresh(monitor)
        for name in dict.fromkeys(names):
            if name in self._of_asset:
                self._retain(self._of_asset[name], monitor.alarm(name))
            elif name in self._of_channels:  # else its setting has gone
                self._publish_of_channel(monitor.alarm(name))
        while len(self._quiet) > MAX_QUIET:
            self._publisher.retain(self._quiet.pop(next(iter(self._quiet))), b"")

    def _publish_of_channel(self, status: AlarmStatus) -> None:
        name = status.alarm
        stands = status.active or status.state == "shelved"
        now_in, other = (self._standing, self._quiet) if stands else (self._quiet, self._standing)
        if name not in now_in:
            other.pop(name, "")
            now_in[name] = self._topics.alarm(self._asset, name)
        self._retain(now_in[name], status)

    def _retain(self, topic: str, status: AlarmStatus) -> None:
        self._publisher.retain(topic, shortened(self._encode(status), self._publisher.room(topic)))
