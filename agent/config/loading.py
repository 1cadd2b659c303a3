"""From a TOML file to a checked `Config`."""

import re
import tomllib
from pathlib import Path

from msgspec.structs import replace

from agent.config.budgets import with_enough_memory
from agent.config.checking import typed
from agent.config.documents import MAX_DEPTH, Document, require_plain
from agent.config.schema import Config
from agent.config.secrets import absolute_path, secret_path
from agent.config.templates import expanded
from agent.errors import InputError

MAX_FILE_BYTES = 2**20

# tomllib takes quadratic time over a key's dots, so a deep key is refused before it gets there.
_DEEP_KEY = re.compile(rf"""(?:^|[{{,])[\[ \t]*+(?:[\w"' \t-]++\.){{{2 * MAX_DEPTH}}}""", re.MULTILINE)
_SECRET_FILES = ("password_file", "ca_file", "cert_file", "key_file")


def load_config(path: Path) -> Config:
    document = read_document(path)
    try:
        return build_config(expanded(document), path.parent)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def read_document(path: Path) -> Document:
    try:
        with path.open(encoding="utf-8-sig") as file:
            return parse_document(file.read(MAX_FILE_BYTES + 1))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def parse_document(text: str) -> Document:
    if len(text) > MAX_FILE_BYTES:
        raise InputError(f"a config is at most {MAX_FILE_BYTES} characters")
    try:
        if _DEEP_KEY.search(text):
            raise RecursionError
        document = tomllib.loads(text)
    except RecursionError:
        raise InputError(f"nested more than {MAX_DEPTH} deep") from None
    except ValueError as error:
        raise InputError(f"not valid TOML: {error}{_syntax_hint(text, str(error))}") from None
    require_plain(document)
    return document


def build_config(document: Document, folder: Path) -> Config:
    """Type an expanded document, and resolve its paths against `folder`."""
    config = typed(document, Config)
    files = {key: secret_path(name, folder) for key in _SECRET_FILES if (name := getattr(config.mqtt, key))}
    assets = {
        name: replace(asset, initial_model=asset.initial_model and absolute_path(asset.initial_model, folder))
        for name, asset in config.assets.items()
    }
    for name, asset in assets.items():
        if "memory_budget" not in document["assets"][name].get("learner", {}):
            assets[name] = with_enough_memory(asset)
    return replace(
        config,
        state_dir=absolute_path(config.state_dir, folder),
        command_key_file=secret_path(config.command_key_file, folder),
        mqtt=replace(config.mqtt, **files),
        assets=assets,
    )


def _syntax_hint(text: str, message: str) -> str:
    """The likely cause of a syntax error. The line is not quoted, since it may hold a secret."""
    place = re.search(r"line (\d+)", message)
    line = text.split("\n")[int(place[1]) - 1 if place else -1]
    for pattern, hint in (
        ("[\u2018\u2019\u201c\u201d\u201e]", 'replace the curly quotes with plain " marks'),
        ("[\u00a0\u200b\u202f\ufeff]", "the line holds an invisible character, such as a no-break space"),
        (r"=\s*(True|False|TRUE|FALSE|yes|no)\b", "write true or false, in lower case"),
        (r"=\s*-?\d+,\d", "write a decimal point, not a comma"),
        (r"=\s*(\d+[a-z]+\b|(?!true|false)[A-Za-z/])", "text and durations go in quotes"),
    ):
        if re.search(pattern, line):
            return f"; {hint}"
    return ""
