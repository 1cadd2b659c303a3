"""Every timing in docs/benchmarks.md, one after another. Run it on a quiet machine.

python -m benchmarks.speed [FOLDER]

FOLDER holds the streams ai4i, gearbox and moa-hp-sudden. Without it, River's forest is left out.
"""

import statistics
import subprocess
import sys
import time


def help_seconds() -> float:
    times = []
    for _ in range(11):
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "agent", "--help"], check=True, stdout=subprocess.DEVNULL)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


if __name__ == "__main__":
    print(f"ihomer --help: {help_seconds():.3f} s")
    # A process each, so that one's imports and memory do not weigh on the next.
    for name, *arguments in (["learners", *sys.argv[1:]], ["replay"], ["service"], ["codecs"]):
        print(f"\n## {name}\n", flush=True)
        subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *arguments], check=True)
