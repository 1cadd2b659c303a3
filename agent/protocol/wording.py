"""Alarms in a few words, for the log and for `watch`. The result may hold any character."""

from agent.monitor.events import AlarmEvent, Evidence

WORSE = ("raised", "escalated")
_CHANNELS_NAMED = 2


def transition(event: AlarmEvent) -> str:
    said = f"{event.alarm} {event.change}"
    if event.change in WORSE and event.evidence:
        said += ": " + ", ".join(map(_evidence, event.evidence[:_CHANNELS_NAMED]))
    return said


def number(value: float) -> str:
    return f"{value:.0f}" if 100 <= abs(value) < 1e9 else f"{value:.3g}"


def _evidence(evidence: Evidence) -> str:
    value, usual = evidence.value, evidence.baseline
    show = repr if value is not None and usual is not None and number(value) == number(usual) else number
    said = evidence.channel if value is None else f"{evidence.channel} {show(value)}"
    if evidence.note:
        return f"{said} ({evidence.note})" if said else evidence.note
    return said if usual is None else f"{said} (usually {show(usual)})"
