"""The config in force: the local file, with pushed settings laid over it. No I/O.

At start, and again on SIGHUP::

    active = activate(load_config(path), path.parent, saved)   # saved: the last `active.save()`, or None
    ... run `active.config`, store `active.save()`, log `active.notice` if there is one

On a push::

    candidate = active.pushed(request.document)   # InputError: refuse, with its message
    changes = candidate.changes_from(active)      # empty: answer "unchanged", and touch no monitor
    ... apply and verify `candidate.config`; then store `candidate.save()`, or else keep `active`

Where the file and a push both set a key, the later change to that key wins.
"""

from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from agent.config.checking import check_part, typed
from agent.config.documents import Document, changed_keys, difference, dotted, merged
from agent.config.loading import build_config
from agent.config.schema import Config
from agent.config.templates import expanded
from agent.errors import InputError
from agent.hints import nearest
from agent.saved import decode_saved

# Every other top-level key is local only, so a key added later starts closed.
REMOTE_KEYS = ("checkpoint_every", "outbox_bytes", "home_assistant", "assets")


class _Saved(msgspec.Struct):
    format: int
    version: int
    file: Document  # the file's remote settings when this was saved
    settings: Document  # the remote settings in force then


@dataclass(frozen=True)
class ActiveConfig:
    """`config` is what to run, and `config.version` its version. `local` is the file alone."""

    config: Config
    local: Config
    folder: Path
    notice: str | None = None

    @property
    def settings(self) -> Document:
        """What `config/state` shows: no secret, path, port or host."""
        return remote_settings(self.config)

    @property
    def overrides(self) -> list[str]:
        """The keys in force that differ from the local file."""
        return changed_keys(remote_settings(self.local), self.settings)

    def changes_from(self, other: "ActiveConfig") -> list[str]:
        before, after = other.config.assets.keys(), self.config.assets.keys()
        notes = {f"assets.{name}": " (added)" if name in after else " (removed)" for name in before ^ after}
        return [key + notes.get(key, "") for key in changed_keys(other.settings, self.settings)]

    def save(self) -> bytes:
        return msgspec.json.encode(_Saved(1, self.config.version, remote_settings(self.local), self.settings))

    def pushed(self, document: Document) -> "ActiveConfig":
        """What a push leads to. One with both `device` and `assets` is whole, and any other a patch."""
        push, current = checked_push(document), self.config.version
        version = push.pop("version", None)
        if version is not None and version < current:
            raise InputError(f"version {version} is older than version {current}, which is in force")
        _require_readings(push, self.config)
        config = _laid_over(self.local, self.folder, push if is_whole(push) else merged(self.settings, push))
        _require_local_unchanged(self.local, config)
        _require_memory(self.local, self.config, config)
        changed = remote_settings(config) != self.settings
        if changed and version == current:
            raise InputError(f"version {version} is in force with other settings; raise it to {current + 1}")
        config = msgspec.structs.replace(config, version=current + changed if version is None else version)
        return replace(self, config=config, notice=None)


def activate(local: Config, folder: Path, saved: bytes | None = None) -> ActiveConfig:
    """Lay what was pushed before over the file. A damaged `saved` raises `ValueError`."""
    if saved is None:
        return ActiveConfig(local, local, folder)
    before, notice = read_saved(saved), None
    file = remote_settings(local)
    edits, kept = difference(before.file, file), typed(before.settings.get("assets"), Document)
    for name in edits.get("assets", {}).keys() - kept.keys():
        edits["assets"][name] = file["assets"].get(name)  # removed by a push, it comes back whole
    try:
        config = _laid_over(local, folder, merged(before.settings, edits))
        _require_local_unchanged(local, config)
    except InputError as error:
        config, notice = local, f"the pushed settings no longer fit the local file, which now rules: {error}"
    version = max(before.version, local.version)
    return ActiveConfig(msgspec.structs.replace(config, version=version), local, folder, notice)


def read_saved(saved: bytes) -> _Saved:
    return decode_saved(saved, _Saved, "the stored remote config")


def is_whole(document: Document) -> bool:
    return "device" in document and "assets" in document


def checked_push(document: Document) -> Document:
    """A push with its templates applied, checked as far as is possible away from the device."""
    push = expanded(document)
    check_part(push, Config)
    if not is_whole(push) and document.get("templates"):
        used = {asset.get("template") for asset in (document.get("assets") or {}).values() if asset}
        for name in document["templates"].keys() - used:
            raise InputError(
                f"no asset in this patch names {dotted(('templates', name))}, so it would change nothing; "
                "push the whole config, with its device key"
            )
    return push


def remote_settings(config: Config) -> Document:
    """The keys that a push may set, with their defaults filled in."""
    document = _document(config)
    for name, asset in document["assets"].items():
        asset.pop("initial_model", None)
        if config.assets[name].source.local_only():
            del asset["source"]
    return {key: document[key] for key in REMOTE_KEYS}


def _document(config: Config) -> Document:
    return merged({}, msgspec.json.decode(msgspec.json.encode(config)))  # lists for tuples, and no None


def _local_settings(config: Config) -> Document:
    document = difference(remote_settings(config), _document(config))
    del document["version"]
    return {"assets": {}} | document


def _laid_over(local: Config, folder: Path, settings: Document) -> Config:
    """`settings`, with each local-only key that it leaves out taken from the file."""
    base, wanted = _local_settings(local), settings.get("assets") or {}
    base["assets"] = {name: asset for name, asset in base["assets"].items() if name in wanted}
    return build_config(merged(base, merged({}, settings)), folder)


def _require_readings(push: Document, current: Config) -> None:
    """An asset without channels is most likely a misspelt one, or a patch that names its device."""
    for name, asset in (push.get("assets") or {}).items():
        if asset is None or "channels" in asset or "waveforms" in asset:
            continue
        if name not in current.assets:
            hint = nearest(name, current.assets)
            raise InputError(f"there is no asset {name!r:.80} ({hint}), and a new one needs channels")
        if is_whole(push):
            raise InputError(
                f"assets.{name} has no channels: with device and assets, a push is a whole config. "
                "To change only the keys in it, leave out device"
            )


def _require_local_unchanged(local: Config, config: Config) -> None:
    allowed, asked = _local_settings(local), _local_settings(config)
    for settings in (allowed, asked):
        settings["assets"] = {name: settings["assets"].get(name, {}) for name in config.assets}
    if keys := changed_keys(allowed, asked):
        raise InputError(f"{', '.join(keys[:8])}: local only, and can be changed only in the device's file")


def _require_memory(local: Config, current: Config, config: Config) -> None:
    """Models that outgrow the RAM would take the device down, and the way to undo the push with it."""
    in_file, now, asked = (
        sum(asset.learner.memory_budget for asset in each.assets.values() if asset.labels)
        for each in (local, current, config)
    )
    if asked > max(local.remote_memory_limit, in_file, now):
        raise InputError(
            f"the models' memory budgets add up to {asked} bytes, "
            f"over the device's remote_memory_limit of {local.remote_memory_limit}"
        )
