"""Megabytes written on each of several days by one asset at 1 Hz: python -m benchmarks.writes [DAYS]"""

import sys
import tempfile

from tests.support.writes import writes_by_hour


def measure(days=16):
    """Every frame carries labels, so the model is always changing. The figure levels off in two weeks."""
    with tempfile.TemporaryDirectory() as folder:
        hours = writes_by_hour(folder, 24 * days)
    return [round(sum(hours[24 * day : 24 * day + 24]) / 1e6, 1) for day in range(days)]


if __name__ == "__main__":
    for day, megabytes in enumerate(measure(*map(int, sys.argv[1:])), 1):
        print(f"day {day}: {megabytes} MB")
