"""How well the alarms work with default settings, and what the baseline costs.

python -m benchmarks.alarms [PARTS...] [--skab FOLDER] [--tep FOLDER] [--seed N] [--runs N] [--orders STYLE]
"""

import argparse
import sys
import time
from functools import partial
from pathlib import Path

from benchmarks.alarms import cost, creep, logbook, rates, recordings, steady, year

RECORDED = {"skab": recordings.skab, "tep": recordings.tep}
REPEATED = {
    "noise": steady.steady_noise,
    "slow": steady.slow_channels,
    "creep": creep.year_long_ramp,
    "rates": rates.frame_rates,
    "year": year.simulated_year,
    "episodes": logbook.found_episodes,
}
SINGLE = {"size": cost.size, "stalls": cost.stalls}


def main() -> None:
    known = [*RECORDED, *REPEATED, *SINGLE]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", help=f"by default all that have their data: {', '.join(known)}")
    parser.add_argument("--skab", type=Path, help="SKAB's data folder")
    parser.add_argument("--tep", type=Path, help="Tennessee Eastman, as log.csv.gz and truth.csv.gz")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--runs", type=int, help="machines for each row, in place of each part's own number")
    parser.add_argument(
        "--orders", choices=logbook.STYLES, default="interval", help="how the year's are written"
    )
    arguments = parser.parse_intermixed_args()
    if arguments.runs is not None and arguments.runs < 1:
        parser.error("--runs must be at least 1")

    folders = {name: folder for name in RECORDED if (folder := getattr(arguments, name))}
    runs = {"runs": arguments.runs} if arguments.runs else {}
    parts = {name: partial(RECORDED[name], folder) for name, folder in folders.items()}
    parts |= {name: partial(part, arguments.seed, **runs) for name, part in REPEATED.items()}
    parts["year"] = partial(parts["year"], orders=arguments.orders)
    parts |= {name: partial(part, arguments.seed) for name, part in SINGLE.items()}
    for name, folder in folders.items():
        if not folder.is_dir():
            parser.error(f"--{name}: {folder} is not a folder")
    for name in arguments.parts:
        if name not in known:
            parser.error(f"there is no part {name!r}; choose from {', '.join(known)}")
        if name not in parts:
            parser.error(f"{name} needs --{name} FOLDER")
    for name in arguments.parts or parts:
        began = time.perf_counter()
        print(parts[name](), end="\n\n", flush=True)
        print(f"{name} took {time.perf_counter() - began:.0f} s", end="\n\n", file=sys.stderr)


if __name__ == "__main__":
    main()
