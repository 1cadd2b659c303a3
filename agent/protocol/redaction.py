"""Hides the device's paths, ports and hosts in text that goes to the broker. The log keeps them."""

import re
from collections.abc import Iterator

from agent.config.remote import ActiveConfig
from agent.protocol.limits import clipped

_WORD_ENDS = r"(?!\.?[\w-])"
_STEP = r"[^\s'\"]*[^\s'\".,:;)]"
_PATH = rf"/{_STEP}(?:(?: [^\s/'\":;,]+){{1,3}}/{_STEP})*"  # A folder's name may have spaces.
_FILE = r"/[^:;'\"\n]{1,200}?\.\w{1,8}(?=: )"  # So may a file's, where an extension and a cause follow.
# What the config does not name, such as the target of a link or a path in a file that failed to load.
_UNNAMED = {
    "url": rf"\b[a-z][a-z0-9+]{{1,15}}://{_STEP}",
    "path": (
        r"(?<=')/[^']+(?=')|(?<=\")/[^\"]+(?=\")"
        rf"|(?<![^\s(=]){_FILE}"
        rf"|(?<![^\s('\"=])(?:~|\.\.?)?{_PATH}"
    ),
    "address": (
        r"\('[^']{1,255}', \d{1,5}(?:, \d+)*\)"
        rf"|(?<![\w.])\d{{1,3}}(?:\.\d{{1,3}}){{3}}(?::\d{{1,5}})?{_WORD_ENDS}"
        r"|(?<![\w:])\[?(?:(?:[0-9a-f]{1,4}:){7}|(?:[0-9a-f]{1,4}:){0,6}:(?<=::)(?:[0-9a-f]{1,4}:){0,6})"
        rf"[0-9a-f]{{1,4}}(?:%\w+)?\]?(?::\d{{1,5}})?{_WORD_ENDS}"
    ),
}


class Redactor:
    """What the config names becomes its key, as in `<source.serial>`, and the rest `<path>` and the like."""

    def __init__(self, active: ActiveConfig | None = None) -> None:
        named = dict(_named(active)) if active else {}
        self._keys, patterns = [*named.values(), *_UNNAMED], [*named, *_UNNAMED.values()]
        self._pattern = re.compile("|".join(f"({pattern})" for pattern in patterns))

    def __call__(self, text: str) -> str:
        return self._pattern.sub(lambda match: f"<{self._keys[(match.lastindex or 1) - 1]}>", clipped(text))


def _named(active: ActiveConfig) -> Iterator[tuple[str, str]]:
    """A pattern for each local value, with its key. A file comes before the folder that holds it."""
    config = active.local  # it has the assets that a push removed, too
    mqtt = config.mqtt
    files = [(getattr(mqtt, key), f"mqtt.{key}") for key in mqtt.__struct_fields__ if key.endswith("_file")]
    files.append((config.command_key_file, "command_key_file"))
    hosts = [(mqtt.host, "mqtt.host")]
    for asset in config.assets.values():
        files += [(asset.initial_model, "initial_model"), (asset.source.serial, "source.serial")]
        if asset.source.modbus and asset.source.modbus.host:
            hosts.append((asset.source.modbus.host, "source.modbus.host"))
    for path, key in sorted(files, key=lambda file: -len(file[0] or "")):
        if path:
            yield rf"(?<![\w./-]){re.escape(path)}(?!/){_WORD_ENDS}", key
    for folder, key in ((config.state_dir, "state_dir"), (str(active.folder.absolute()), "path")):
        if folder != "/":
            yield rf"(?<![\w./-]){re.escape(folder)}(?:{_FILE}|{_PATH}|{_WORD_ENDS})", key
    for host, key in hosts:
        name = rf"(?<![\w.-])\[?(?i:{re.escape(host)})\]?"
        # A host such as `broker` or `pump1` is also a word, or an asset's name.
        is_word = host.isalpha() or host in active.config.assets or host == config.device
        port = r"(?::\d{1,5}\b|(?<!\s)(?='))" if is_word else rf"(?::\d{{1,5}})?{_WORD_ENDS}"
        yield name + port, key
