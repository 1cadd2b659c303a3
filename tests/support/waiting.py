"""Waiting on conditions, with a limit generous enough for a loaded machine."""

import time

PATIENCE = 60


def wait_until(condition, what="the condition", timeout=PATIENCE):
    """Poll `condition` and return its first true value."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(0.02)
    return result
