"""Print the project's requirements and those of the named extras, to install them without a build."""

import sys
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
extras = [line for name in sys.argv[1:] for line in project["optional-dependencies"][name]]
print(*(line for line in project["dependencies"] + extras if not line.startswith(project["name"])), sep="\n")
