import os
import shutil
import subprocess
import sys

from tests.support.broker import ROOT


def check_tools(python, **environment):
    command = ["bash", ROOT / "scripts/check-tools.sh", python]
    return subprocess.run(command, env={**os.environ, **environment}, capture_output=True, text=True)


def test_missing_build_tools_are_named(tmp_path):
    assert check_tools(sys.executable).returncode == 0
    (tmp_path / "ensurepip.py").write_text("raise ImportError")
    (tmp_path / "sitecustomize.py").write_text(
        f"import sysconfig; sysconfig.get_path = lambda _: '{tmp_path}'"
    )
    result = check_tools(sys.executable, PYTHONPATH=str(tmp_path), CC="false")
    assert result.returncode == 1
    assert "sudo apt install python3-venv python3-dev build-essential" in result.stderr
    assert "3.11 or later" in check_tools(tmp_path / "no-python").stderr


def test_pytest_builds_a_stale_kernel_first_and_can_refuse_skips(tmp_path):
    shutil.copy(ROOT / "conftest.py", tmp_path)
    (tmp_path / "ihomer_lite").mkdir()
    (tmp_path / "ihomer_lite/sum_kernel.py").touch()
    (tmp_path / "setup.py").write_text("open('built', 'w')")
    (tmp_path / "test_it.py").write_text("import pytest\ndef test_it(): pytest.skip()")
    pytest = [sys.executable, "-m", "pytest", "-p", "no:hypothesispytest"]
    assert subprocess.run(pytest, cwd=tmp_path, capture_output=True).returncode == 0
    assert (tmp_path / "built").exists()
    assert subprocess.run([*pytest, "--no-skips", "-n1"], cwd=tmp_path, capture_output=True).returncode == 1
