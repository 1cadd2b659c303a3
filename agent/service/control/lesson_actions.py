"""The commands behind `ihomer lesson`. Each uses the monitor, and may read or write the history."""

from itertools import islice

from agent.errors import InputError
from agent.monitor.faults.lessons import Heading
from agent.monitor.monitor import Monitor
from agent.protocol.checkpoints import PUSHED_PART_BYTES, sha256
from agent.protocol.lessons import exported, imported
from agent.protocol.requests import FetchedPart, FetchLesson, LessonSummary, WithdrawLessons

MOST_COPIES = 128  # that one asset holds, and of its own that are listed


def summaries(monitor: Monitor) -> list[LessonSummary]:
    """Its own lessons, newest first, and then those that it has borrowed."""
    monitor.resume()
    own = [lesson.heading for lesson in islice(monitor.lessons(), MOST_COPIES)]
    return [
        LessonSummary(id=each.label.id, faults=sorted(each.faults), origin=each.origin or None)
        for each in (*own, *monitor.borrowed.headings.values())
    ]


def fetch(monitor: Monitor, request: FetchLesson, origin: str) -> FetchedPart:
    monitor.resume()
    if not (lesson := monitor.lesson(request.label_id)):
        raise InputError(
            f"label {request.label_id} gives no lesson: {monitor.why_no_lesson(request.label_id)}"
        )
    data = exported(lesson, origin)
    starts = range(0, len(data), PUSHED_PART_BYTES)
    if request.index >= len(starts):
        raise InputError(f"the lesson has only {len(starts)} parts")
    start = starts[request.index]
    return FetchedPart(sha256=sha256(data), parts=len(starts), data=data[start : start + PUSHED_PART_BYTES])


def add(monitor: Monitor, data: bytes, own_name: str) -> tuple[bool, str]:
    """Whether the lesson was new, and the answer."""
    lesson = imported(data)
    heading, copies = lesson.heading, _copies(monitor)
    if heading.origin == own_name:
        raise InputError(f"lesson {heading.label.id} is this asset's own")
    if heading.key not in copies and len(copies) >= MOST_COPIES:
        raise InputError(f"the asset has {MOST_COPIES} copied lessons, the most that it keeps; withdraw one")
    changed = monitor.borrow([lesson])
    what = f"{', '.join(sorted(heading.faults))} from lesson {heading.label.id} of {heading.origin}"
    return changed, f"it learns {what}" if changed else f"it had already learnt {what}"


def withdraw(monitor: Monitor, request: WithdrawLessons) -> tuple[bool, str]:
    """Whether there was any, and the answer."""
    named = {
        key: heading.label.id
        for key, heading in _copies(monitor).items()
        if heading.origin == request.origin and request.label_id in (None, heading.label.id)
    }
    if not monitor.borrow([], named):
        return False, f"it has no such lesson of {request.origin}"
    return True, f"it forgets what {request.origin} taught it by {', '.join(named.values())}"


def _copies(monitor: Monitor) -> dict[str, Heading]:
    return {key: heading for key, heading in monitor.borrowed.headings.items() if heading.is_copy}
