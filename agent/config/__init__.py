"""The device's config.

`load_config(path)` gives a checked `Config`, with templates applied and every path absolute.
`agent.config.remote` lays pushed settings over it, and `agent.config.secrets` reads the command key.
"""

from agent.config.loading import load_config
from agent.config.schema import AssetConfig, Config, MqttSettings

__all__ = ["AssetConfig", "Config", "MqttSettings", "load_config"]
