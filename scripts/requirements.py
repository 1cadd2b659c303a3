"""Print the project's requirements and those of the named extras, to install them without a build.

`build` names what the build needs. With `--lowest`, each is pinned to its lower bound.
"""

import argparse
import re
import tomllib
from pathlib import Path

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("extras", nargs="*")
parser.add_argument("--lowest", action="store_true")
arguments = parser.parse_args()

pyproject = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
project = pyproject["project"]
extras = project["optional-dependencies"] | {"build": pyproject["build-system"]["requires"]}
for line in project["dependencies"] + [line for name in arguments.extras for line in extras[name]]:
    if line.startswith(project["name"]):
        continue
    if arguments.lowest and ">=" not in line:
        parser.error(f"{line} has no lower bound")
    print(re.sub(">=", "==", line, count=1) if arguments.lowest else line)
