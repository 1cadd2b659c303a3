"""Compile the kernels before any test imports one, and let CI refuse skipped tests."""

import importlib.util
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parent


def _stale(kernel):
    compiled = kernel.with_suffix(sysconfig.get_config_var("EXT_SUFFIX"))
    return not compiled.exists() or compiled.stat().st_mtime < kernel.stat().st_mtime


# Tests import the checkout, where `pip install .` leaves nothing compiled.
if any(_stale(kernel) for name in ("agent", "ihomer_lite") for kernel in (ROOT / name).rglob("*_kernel.py")):
    if not importlib.util.find_spec("Cython"):
        sys.exit(
            "The kernels in this checkout are not compiled. Run `make test`, or `pip install -e '.[dev]'`."
        )
    subprocess.run([sys.executable, "setup.py", "--quiet", "build_ext", "--inplace"], cwd=ROOT, check=True)


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail if any test is skipped")


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if session.config.getoption("--no-skips") and reporter and reporter.stats.get("skipped"):
        reporter.write_line("\nTests were skipped, and --no-skips allows none.", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
