"""The device's config: its types, and reading it from TOML."""

import tomllib
from pathlib import Path

import msgspec

from agent.config.schema import AssetConfig, Config, MqttSettings
from agent.errors import InputError

__all__ = ["AssetConfig", "Config", "MqttSettings", "load_config"]


def load_config(path: Path) -> Config:
    try:
        return msgspec.convert(tomllib.loads(path.read_text(encoding="utf-8-sig")), Config)
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: {error}") from error
