"""Keeps a failure in one part of a monitor from stopping the others, and from going unseen."""

from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")
OnFailure = Callable[[Exception], None]

# Some work is done only every few hours, so one good frame does not show that a failure is over.
_REPORTED_FOR = 86400.0


class Failures:
    """Without `on_failure`, a failure is raised."""

    def __init__(self) -> None:
        self.on_failure: OnFailure | None = None
        self.now = 0.0  # steady time
        self._latest: dict[str, tuple[float, str]] = {}

    def attempt(self, part: str, work: Callable[..., T], *arguments: Any) -> T | None:
        """What `work` returns, or None if it fails."""
        try:
            return work(*arguments)
        except Exception as error:
            if not self.on_failure:
                raise
            self._latest[part] = self.now, type(error).__name__
            self.on_failure(error)
            return None

    @property
    def problems(self) -> dict[str, str]:
        return {
            f"{part} failed": f"the {part} has failed within the last day ({cause}), and may have missed a "
            "trouble; limits and sensors are still judged, and the device's log has the details"
            for part, (when, cause) in self._latest.items()
            if self.now - when < _REPORTED_FOR
        }
