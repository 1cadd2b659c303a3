"""Compile every ``*_kernel.py`` with Cython. All other metadata is in pyproject.toml."""

from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

KERNELS = sorted(path for package in ("agent", "ihomer_lite") for path in Path(package).rglob("*_kernel.py"))
# No -march=native (wheels travel) and no -ffinite-math-only (NaN means "missing").
FLAGS = ["-O3", "-g0", "-fno-math-errno"]

setup(
    ext_modules=cythonize(
        [
            Extension(".".join(path.with_suffix("").parts), [str(path)], extra_compile_args=FLAGS)
            for path in KERNELS
        ],
        build_dir="build",
        compiler_directives={
            "language_level": 3,
            "boundscheck": False,
            "wraparound": False,
            "initializedcheck": False,
            "cdivision": True,
        },
    )
)
