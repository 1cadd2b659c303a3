"""Compile every ``*_kernel.py`` with Cython. All other metadata is in pyproject.toml.

With ``IHOMER_CHECKED=1`` in the environment, the kernels check every index. That build is for tests.
"""

import os
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

CHECKED = os.environ.get("IHOMER_CHECKED") == "1"
BUILD = "build/checked" if CHECKED else "build"
KERNELS = sorted(path for package in ("agent", "ihomer_lite") for path in Path(package).rglob("*_kernel.py"))
# No -march=native (wheels travel) and no -ffinite-math-only (NaN means "missing").
FLAGS = ["-O1" if CHECKED else "-O3", "-g0", "-fno-math-errno"]
# The learners' sums of floats vectorise only if they may be reordered.
LEARNER_FLAGS = ["-fassociative-math", "-fno-signed-zeros", "-fno-trapping-math"]
# Cython's memoryview support, compiled once instead of into each kernel.
RUNTIME = "ihomer_lite.stages._runtime"


def extensions(package, flags):
    return [
        Extension(".".join(path.with_suffix("").parts), [str(path)], extra_compile_args=flags)
        for path in KERNELS
        if path.parts[0] == package
    ]


directives = {
    "language_level": 3,
    "boundscheck": CHECKED,
    "wraparound": False,
    "initializedcheck": CHECKED,
    "cdivision": True,
}
runtime = Extension(RUNTIME, [f"{BUILD}/ihomer_lite/stages/_runtime.c"], extra_compile_args=["-O2", "-g0"])
Path(runtime.sources[0]).parent.mkdir(parents=True, exist_ok=True)

setup(
    ext_modules=cythonize(
        extensions("agent", FLAGS),
        build_dir=BUILD,
        compiler_directives=directives,
        shared_utility_qualified_name=RUNTIME,
    )
    + cythonize(
        [runtime, *extensions("ihomer_lite", FLAGS + LEARNER_FLAGS)],
        build_dir=BUILD,
        compiler_directives=directives
        | {"infer_types": True, "auto_pickle": False, "binding": False, "always_allow_keywords": False},
        shared_utility_qualified_name=RUNTIME,
    ),
    options={"build": {"build_base": BUILD}},
)
