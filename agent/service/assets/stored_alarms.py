"""The stored alarm states of assets that have no monitor: those that were removed, or cannot start."""

from collections.abc import Mapping

import msgspec

from agent.monitor.alarms.alarm_set import SavedAlarmSet
from agent.monitor.events import AlarmEvent, AssetState, Event
from agent.monitor.saving import FORMATS, pack, unpack
from agent.service.storage.restore import stored_name


def assets_with_alarms(values: Mapping[str, bytes]) -> dict[str, bytes]:
    """Each asset's alarm states, from among the values that are stored with the outbox."""
    parts = ((name.split("/"), name, value) for name, value in values.items())
    return {
        path[1]: value for path, name, value in parts if path[1:] and name == stored_name(path[1], "alarms")
    }


def cleared(stored: bytes, now: float, frame: int) -> tuple[list[Event], bytes]:
    """The events that clear every alarm, and the states that agree with them. Shelves stay."""
    saved = _unpacked(stored)
    if not saved or not any(alarm.raised for alarm in saved.alarms):
        return [], stored
    events: list[Event] = []
    for alarm in saved.alarms:
        ts = max(now, alarm.since or now)
        if change := alarm.clear(ts):
            status = msgspec.structs.asdict(alarm.status(None))
            events.append(AlarmEvent(**status, change=change, ts=ts, frame=frame))
    saved.streaks, saved.streak_seconds = {}, {}
    return events, pack(saved, FORMATS["alarms"])


def unstarted_state(stored: bytes | None) -> AssetState:
    """Its alarms stand, since nothing says that their causes have gone."""
    saved = _unpacked(stored) if stored else None
    active = [alarm.name for alarm in saved.alarms if alarm.active] if saved else []
    return AssetState(condition="not-judged", frames=0, ts=None, progress=0, probabilities={}, alarms=active)


def _unpacked(stored: bytes) -> SavedAlarmSet | None:
    try:
        return unpack(stored, SavedAlarmSet, FORMATS["alarms"])
    except ValueError:  # Damage is reported if the asset is ever started.
        return None
