"""Hints for error messages."""

from collections.abc import Iterable
from difflib import get_close_matches


def nearest(name: str, known: Iterable[str]) -> str:
    """A hint at the known name that was probably meant."""
    by_case = {candidate.lower(): candidate for candidate in known}
    closest = get_close_matches(name[:80].lower(), by_case, n=1, cutoff=0)
    return f"the nearest is {by_case[closest[0]]!r}" if closest else "there are none"
