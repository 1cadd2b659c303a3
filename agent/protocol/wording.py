"""Alarms in a few words, for the log and for `watch`. The result may hold any character."""

from agent.monitor.events import AlarmEvent, Evidence

WORSE = ("raised", "escalated")
_CHANNELS_NAMED = 2


def transition(event: AlarmEvent) -> str:
    said = f"{event.alarm} {event.change}"
    if event.change in WORSE and event.evidence:
        said += ": " + ", ".join(map(_evidence, event.evidence[:_CHANNELS_NAMED]))
    return said


def _evidence(evidence: Evidence) -> str:
    value, usual = evidence.figures()
    said = evidence.channel if value is None else f"{evidence.channel} {value}"
    if evidence.note:
        return f"{said} ({evidence.note})" if said else evidence.note
    return said if usual is None else f"{said} (usually {usual})"
