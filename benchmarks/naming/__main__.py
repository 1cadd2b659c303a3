import argparse
from pathlib import Path

from benchmarks import naming
from benchmarks.naming import left_out, recordings, repairs

PARTS = ("sets", "parts", "untaught", "repairs")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=naming.__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", help=f"by default all: {', '.join(PARTS)}")
    parser.add_argument("--data", type=Path, help="without it, only repairs is run")
    parser.add_argument("--seed", type=int, default=0, help="of the learner, and of the simulated pumps")
    arguments = parser.parse_intermixed_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()!r}; choose from {', '.join(PARTS)}")
    parts, seed = arguments.parts or PARTS, arguments.seed
    folders = sorted(path.parent for path in arguments.data.glob("*/truth.csv.gz")) if arguments.data else []
    if folders and "sets" in parts:
        print(recordings.taught(folders, seed), end="\n\n", flush=True)
    if folders and "parts" in parts:
        print(left_out.each_part(folders, seed), end="\n\n", flush=True)
    for folder in folders if "untaught" in parts else ():
        print(recordings.untaught(folder, seed), end="\n\n", flush=True)
    if "repairs" in parts:
        print(repairs.from_repair_times(seed))


if __name__ == "__main__":
    main()
