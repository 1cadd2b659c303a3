"""The life of one alarm, after ISA-18.2: raised, acknowledged, returned to normal, shelved."""

import msgspec

from agent.monitor.events import AlarmChange, AlarmKind, AlarmState, AlarmStatus, Evidence

# (raised, acknowledged) -> state, unless shelved
_STATES: dict[tuple[bool, bool], AlarmState] = {
    (False, True): "normal",
    (True, False): "unacknowledged",
    (True, True): "acknowledged",
    (False, False): "returned",
}


class Alarm(msgspec.Struct):
    """Each method returns the change to report, or None."""

    name: str
    kind: AlarmKind
    raised: bool = False
    acknowledged: bool = True
    since: float | None = None
    shelved_until: float | None = None
    shelved_for: float = 0
    evidence: list[Evidence] = []

    @property
    def active(self) -> bool:
        return self.raised and not self.shelved_for

    def status(self, probability: float | None) -> AlarmStatus:
        return AlarmStatus(
            alarm=self.name,
            kind=self.kind,
            active=self.active,
            state="shelved" if self.shelved_for else _STATES[self.raised, self.acknowledged],
            since=self.since,
            probability=probability,
            shelved_until=self.shelved_until,
            evidence=self.evidence,
        )

    def rise(self, ts: float, evidence: list[Evidence]) -> AlarmChange | None:
        self.raised, self.acknowledged, self.since, self.evidence = True, False, ts, evidence
        return None if self.shelved_for else "raised"

    def escalate(self, evidence: list[Evidence]) -> AlarmChange | None:
        """Whoever acknowledged it did so for a lesser trouble, so it needs acknowledging again."""
        self.acknowledged, self.evidence = False, evidence
        return None if self.shelved_for else "escalated"

    def clear(self, ts: float) -> AlarmChange | None:
        if not self.raised:
            return None
        self.raised, self.since, self.evidence = False, ts, []
        return None if self.shelved_for else "cleared"

    def acknowledge(self) -> AlarmChange | None:
        if self.acknowledged:
            return None
        self.acknowledged = True
        return "acknowledged"

    def shelve(self, ts: float | None, seconds: float) -> AlarmChange:
        """With no time known yet, the shelf runs from the first frame."""
        self.shelved_for, self.shelved_until = seconds, None if ts is None else ts + seconds
        return "shelved"

    def unshelve(self) -> AlarmChange | None:
        if not self.shelved_for:
            return None
        self.shelved_for, self.shelved_until, self.acknowledged = 0, None, not self.raised
        return "unshelved"

    def expire(self, ts: float) -> AlarmChange | None:
        if self.shelved_until is None:
            self.shelved_until = ts + self.shelved_for
        return self.unshelve() if ts >= self.shelved_until else None
