"""How an order on one machine teaches others of its kind.

What the sisters have taught is compared with what a machine has borrowed, and no events are passed. So the
work may be cut short anywhere or done twice, and needs nothing stored of its own.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import islice

from msgspec.structs import replace

from agent.monitor.faults.borrowed import Borrowed
from agent.monitor.faults.lessons import Heading, Lesson
from agent.monitor.monitor import Monitor

MOST_GIVEN = 32  # of one machine's lessons, the newest
MOST_BORROWED = 256
# For each set of faults. More would add little, and a group's training would grow as its size squared.
MOST_NAMING = 6


def lessons_given(name: str, monitor: Monitor) -> list[Lesson]:
    """What the machine `name` has for its sisters."""
    newest = islice(monitor.lessons(), MOST_GIVEN)
    return [replace(lesson, heading=replace(lesson.heading, origin=name)) for lesson in newest]


def learn_from(monitor: Monitor, lessons: Iterable[Lesson]) -> bool:
    """Bring a monitor into step with all that its sisters give. False if it was."""
    by_key = {lesson.heading.key: lesson for lesson in lessons}
    return take(monitor, choose(monitor.borrowed, [each.heading for each in by_key.values()]), by_key)


def choose(borrowed: Borrowed, given: Iterable[Heading]) -> list[Heading]:
    """What to hold of the sisters' lessons. Beyond `MOST_NAMING`, only their run-ups.

    Those that teach a name keep their places, since the model must relearn whenever one goes.
    """
    naming = {key for key, heading in borrowed.headings.items() if heading.shown_on}
    fitting = [heading for heading in given if not borrowed.objection(heading)]
    fitting.sort(key=lambda heading: (heading.key not in naming, -heading.label.span[1], heading.key))
    whole: list[Heading] = []
    run_ups: list[Heading] = []
    taken: Counter[frozenset[str]] = Counter()
    for heading in fitting:
        if heading.shown_on and taken[faults := heading.faults] < MOST_NAMING:
            taken[faults] += 1
            whole.append(heading)
        elif heading.has_run_up and len(run_ups) < MOST_BORROWED:
            run_ups.append(replace(heading, shown_on=()))
    return (whole + run_ups)[:MOST_BORROWED]


def take(monitor: Monitor, chosen: list[Heading], lessons: Mapping[str, Lesson]) -> bool:
    """Hold the `chosen` in place of the sisters' other lessons. One that `lessons` lacks stays as it is."""
    borrowed, keys = monitor.borrowed, {heading.key for heading in chosen}
    new = [lessons[each.key].under(each) for each in borrowed.lacking(chosen) if each.key in lessons]
    withdrawn = [key for key, heading in borrowed.headings.items() if not (heading.is_copy or key in keys)]
    return monitor.borrow(filter(None, new), withdrawn)
