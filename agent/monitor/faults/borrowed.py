"""The lessons that an asset has from other machines. Their rows stay in its history."""

from collections.abc import Iterable

from agent.errors import InputError
from agent.monitor.faults.history import History
from agent.monitor.faults.labels import Label
from agent.monitor.faults.lessons import Heading, Lesson
from agent.monitor.saving import Table
from agent.monitor.settings import MonitorSettings


class Borrowed:
    """`headings` is replaced and never changed, so any thread may read it."""

    def __init__(self, settings: MonitorSettings, history: History | None) -> None:
        self._labels, self._history = set(settings.labels), history
        self._channels = set(settings.numeric_signals) - set(settings.context or ())
        self.revision = 0
        self._take_stock()

    def objection(self, heading: Heading) -> str | None:
        """Why this asset cannot learn the lesson."""
        if not self._history:
            return "the asset keeps no history"
        # With one of two faults unknown here, the other would be learnt with both their symptoms.
        if unknown := heading.faults - self._labels:
            return f"the asset's labels lack {', '.join(sorted(unknown))}"
        # Without those channels the rows look healthy, and would teach that health is the fault.
        if missing := [name for name in heading.shown_on if name not in self._channels]:
            return f"the fault showed on {', '.join(missing)}, which it does not watch"
        return None

    def lacking(self, headings: Iterable[Heading]) -> list[Heading]:
        return [heading for heading in headings if self.headings.get(heading.key) != heading]

    def standing(self) -> dict[str, Label]:
        """The lessons that teach a name. One that changes gets another key."""
        return {key: self._label(key, heading) for key, heading in self._naming.items()}

    def rows(self, key: str) -> Table:
        rows = self._lesson(self._naming[key]).rows
        assert rows
        return rows

    def run_ups(self) -> dict[str, Label]:
        """The lessons that tell the time left. One that changes gets another key."""
        return {key: self._label(key, heading) for key, heading in self._timing.items()}

    def run_up(self, key: str) -> Table:
        run_up = self._lesson(self._timing[key]).run_up
        assert run_up
        return run_up

    def change(self, lessons: Iterable[Lesson], withdrawn: Iterable[str]) -> bool:
        """All of it or none. False if nothing was new."""
        changes: dict[str, Lesson | None] = {key: None for key in withdrawn if key in self.headings}
        for lesson in lessons:
            if objection := self.objection(heading := lesson.heading):
                raise InputError(f"lesson {heading.label.id!r} does not fit: {objection}")
            if self.headings.get(heading.key) != heading or heading.key in changes:
                changes[heading.key] = lesson
        if changes and self._history:
            self._history.write_lessons(changes)
            self.revision += 1
            self._take_stock()
        return bool(changes)

    def _take_stock(self) -> None:
        self.headings = {each.key: each for each in self._history.headings()} if self._history else {}
        # By digest, so that a lesson which came both from a sister and as a copy counts once.
        usable = [(f"lesson-{h.digest}", h) for h in self.headings.values() if not self.objection(h)]
        self._naming = {key: heading for key, heading in usable if heading.shown_on}
        self._timing = {key: heading for key, heading in usable if heading.has_run_up}

    def _label(self, key: str, heading: Heading) -> Label:
        known = {fault: present for fault, present in heading.label.labels.items() if fault in self._labels}
        return Label(key, *heading.label.span, known)

    def _lesson(self, heading: Heading) -> Lesson:
        assert self._history
        return self._history.lesson(heading.key)
