"""The installer, under a root of the test's own.

A tiny package stands in for the project, and a script for the running service manager.
CI installs the real one.
"""

import os
import re
import shutil
import stat
import subprocess
import sys
import zipfile

import pytest

from agent.config import load_config
from agent.config.secrets import read_command_key
from tests.support.broker import ROOT

pytestmark = pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd's tools")

UNIT = ROOT / "systemd/ihomer.service"
# It records which release each restart found, and fails to start version 3.
MANAGER = """#!/bin/sh
[ "$1" = restart ] || exit 0
{root}/opt/ihomer/current/bin/ihomer --version | tee -a {log} | grep -qv 3
"""
PROGRAM = """import sys, stand_in_modbus
def main():
    print({version})
    return "check" in sys.argv and {refuses}
"""
PROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
BACKEND = """import glob, shutil
def build_wheel(folder, *_, **__):
    (name,) = glob.glob("*.whl")
    shutil.copy(name, folder)
    return name
"""
EXTRA = 'Provides-Extra: modbus\nRequires-Dist: stand-in-modbus; extra == "modbus"\n'


def package(folder, name, version, code="", metadata="", scripts=""):
    path, info = folder / f"{name}-{version}-py3-none-any.whl", f"{name}-{version}.dist-info"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(f"{name}.py", code)
        archive.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{metadata}"
        )
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/entry_points.txt", f"[console_scripts]\n{scripts}")
        archive.writestr(f"{info}/RECORD", "")
    return path


def wheel(folder, version, *, accepts_config=True):
    """Its command runs only where the extra `modbus` is installed."""
    program = PROGRAM.format(version=version, refuses=not accepts_config)
    return package(folder, "stand_in", version, program, EXTRA, "ihomer = stand_in:main\n")


def checkout(parent, version):
    folder = parent / f"checkout{version}"
    folder.mkdir()
    wheel(folder, version)
    (folder / "pyproject.toml").write_text(PROJECT)
    (folder / "backend.py").write_text(BACKEND)
    return folder


def git_url(parent, version):
    folder = checkout(parent, version)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for arguments in (["init"], ["add", "--force", "."], ["commit", "--no-gpg-sign", "-m", "Release"]):
        subprocess.run([*git, *arguments], check=True, capture_output=True)
    return f"git+file://{folder}"


def test_install_upgrade_failed_upgrades_and_removal(tmp_path):
    root, manager, restarts = tmp_path / "root", tmp_path / "systemctl", tmp_path / "restarts"
    manager.write_text(MANAGER.format(root=root, log=restarts))
    manager.chmod(0o755)
    package(tmp_path, "stand_in_modbus", 1)
    config, key = root / "etc/ihomer/ihomer.toml", root / "etc/ihomer/command.key"
    enabled = root / "etc/systemd/system/multi-user.target.wants/ihomer.service"

    def installer(*arguments):
        environment = {**os.environ, "IHOMER_SYSTEMCTL": str(manager), "PYTHON": sys.executable}
        environment |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(tmp_path)}
        command = [ROOT / "systemd/install.sh", "--root", root, *arguments]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    def installed():
        assert len(list((root / "opt/ihomer/releases").iterdir())) == 1
        return subprocess.check_output([root / "usr/local/bin/ihomer", "--version"], text=True).strip()

    first = installer("install", wheel(tmp_path, 1))
    assert first.returncode == 0, first.stderr
    assert "--command-key-file" in first.stdout
    assert read_command_key(key).decode() not in first.stdout + first.stderr
    assert stat.S_IMODE(key.stat().st_mode) == 0o600
    assert load_config(config).command_key_file == str(key)
    assert enabled.is_symlink()
    assert "ihomer:" in (root / "etc/passwd").read_text()
    unit = tmp_path / UNIT.name  # a copy that names the command under `root`, since `verify` looks for it
    unit.write_text(UNIT.read_text().replace("=/opt/", f"={root}/opt/"))
    subprocess.run(["systemd-analyze", "verify", "--recursive-errors=no", unit], check=True)

    config.write_text('device = "mine"\n')
    kept = config.read_text(), key.read_text()
    assert installer("install", checkout(tmp_path, 2)).returncode == 0
    assert installed() == "2"

    will_not_start = installer("install", git_url(tmp_path, 3))
    assert (will_not_start.returncode, installed()) == (1, "2")
    assert "did not start" in will_not_start.stderr
    refuses = installer("install", wheel(tmp_path, 4, accepts_config=False))
    assert (refuses.returncode, installed()) == (1, "2")
    assert "refuses the config" in refuses.stderr
    assert restarts.read_text().split() == ["1", "2", "3", "2"]

    for _ in range(2):
        assert installer("remove").returncode == 0
    assert not any(map(os.path.lexists, [enabled, root / "opt/ihomer", root / "usr/local/bin/ihomer"]))
    assert (config.read_text(), key.read_text()) == kept


def test_the_unit_is_confined_and_leaves_serial_ports_usable():
    rating = ["systemd-analyze", "security", "--offline=true", "--threshold=25", UNIT]
    assert subprocess.run(rating, capture_output=True).returncode == 0
    settings = dict(re.findall(r"^(\w+)=(.*)$", UNIT.read_text(), re.MULTILINE))
    assert not settings.keys() & {
        "PrivateDevices",
        "DeviceAllow",
        "DevicePolicy",
        "ProtectClock",
        "PrivateUsers",
    }
    assert "dialout" in settings["SupplementaryGroups"]
    assert {"AF_INET", "AF_INET6"} <= set(settings["RestrictAddressFamilies"].split())  # for Modbus TCP
    assert not settings.keys() & {"PrivateNetwork", "IPAddressDeny", "InaccessiblePaths"}
