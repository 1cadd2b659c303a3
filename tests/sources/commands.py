"""`ihomer probe` and `ihomer record` as processes."""

import subprocess
import sys
from contextlib import contextmanager

from tests.support.broker import ROOT
from tests.support.waiting import PATIENCE


def command(*arguments):
    return [sys.executable, "-m", "agent", *map(str, arguments)]


def run(*arguments):
    return subprocess.run(command(*arguments), cwd=ROOT, capture_output=True, text=True, timeout=PATIENCE)


@contextmanager
def listening(*arguments):
    """The process, once it listens. After the block it has ended, and its output is in `.out` and `.err`."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command(*arguments), cwd=ROOT, **pipes) as process:
        try:
            assert "Ctrl-C" in (line := process.stderr.readline()), line + process.stderr.read()
            yield process
            process.out, process.err = process.communicate(timeout=PATIENCE)
        finally:
            process.kill()
