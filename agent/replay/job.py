"""Everything that one replay is asked to do."""

from dataclasses import dataclass, field
from pathlib import Path

from agent.errors import InputError
from agent.replay.logs.options import ReadOptions
from agent.times import seconds


@dataclass(frozen=True, kw_only=True)
class Job:
    """The fields are the options of `ihomer replay`. A `label_delay` is rows if an int, and else seconds."""

    logs: tuple[Path, ...]
    reading: ReadOptions = field(default_factory=ReadOptions)
    label_delay: int | float = 0
    learner: str | None = None
    memory_budget: int | None = None
    seed: int | None = None
    baseline_rows: int | None = None
    context: tuple[str, ...] = ()
    config: Path | None = None
    asset: str | None = None
    orders: Path | None = None
    model: Path | None = None
    save_model: Path | None = None
    predictions: Path | None = None
    events: Path | None = None
    report: Path | None = None


def parse_delay(text: str) -> int | float:
    """A bare whole number is rows, and a number with a unit is a duration."""
    text = text.strip()
    if text.isdecimal() and len(text) < 10:
        return int(text)
    try:
        if text[-1:].isalpha():
            return seconds(text)
    except InputError:
        pass
    raise InputError(
        f"--label-delay {text!r:.40} is neither a number of rows nor a duration such as 90s or 3d"
    )
