"""Where the files that a config names are, and the command key."""

import os
from pathlib import Path

from agent.errors import InputError

MIN_KEY_LENGTH = 16
MAX_KEY_LENGTH = 4096


def absolute_path(name: str, folder: Path) -> str:
    if not name.isprintable():
        raise InputError(f"the path {name!r:.80} holds a control character")
    return os.path.abspath(folder / os.path.expanduser(name))


def secret_path(name: str, folder: Path) -> str:
    """A systemd credential stands in for a bare file name, and for a file that this user cannot read."""
    path = absolute_path(name, folder)
    credentials = os.environ.get("CREDENTIALS_DIRECTORY")
    if credentials and ("/" not in name or not os.access(path, os.R_OK)):
        credential = os.path.join(credentials, os.path.basename(name))
        if os.path.isfile(credential):
            return credential
    return path


def read_command_key(path: str | Path) -> bytes:
    """The key in `Config.command_key_file`.

    On `InputError` the service logs the cause and gives its `RequestGate` no key, so commands are refused.
    """
    try:
        with open(path, encoding="utf-8-sig") as file:
            key = file.read(MAX_KEY_LENGTH + 1).strip()
    except OSError as error:
        raise InputError(f"cannot read the command key {path}: {error.strerror}") from None
    except UnicodeError:
        raise InputError(f"the command key {path} is not UTF-8 text") from None
    if not MIN_KEY_LENGTH <= len(key) <= MAX_KEY_LENGTH:
        raise InputError(f"the command key {path} must be {MIN_KEY_LENGTH} to {MAX_KEY_LENGTH} characters")
    return key.encode()
