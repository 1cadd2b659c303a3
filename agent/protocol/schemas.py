"""JSON Schemas of the config and the payloads: `python -m agent.protocol.schemas FOLDER` writes them."""

import copy
import json
import sys
from pathlib import Path
from typing import Any

import msgspec

from agent.config import Config
from agent.monitor.events import AlarmStatus, AssetState, Trend
from agent.monitor.faults.labels import Label
from agent.protocol.checkpoints import Manifest
from agent.protocol.reports import AlarmReport, ConfigState, DriftReport, Health
from agent.protocol.requests import Command, Result
from agent.protocol.signing import Envelope

Schema = dict[str, Any]

_PAYLOADS: dict[str, Any] = {
    "health": Health,
    "label": Label,
    "state": AssetState,
    "trend": Trend,
    "fault": AlarmStatus,
    "event": AlarmReport,
    "drift": DriftReport,
    "checkpoint": Manifest,
    "command": Command,
    "result": Result,
    "config-state": ConfigState,
    "envelope": Envelope,
}


def schema_files() -> dict[str, str]:
    """Each file's name and text."""
    schemas = {name: msgspec.json.schema(kind) for name, kind in _PAYLOADS.items()}
    for name in ("label", "command"):  # One of its two times is enough.
        label = schemas[name]["$defs"]["Label"]
        label |= {"required": ["id", "labels"], "anyOf": [{"required": ["start"]}, {"required": ["end"]}]}
    schemas["config"] = _config_file()
    schemas["config-set"] = _config_push(schemas["config"])
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return {f"{name}.json": json.dumps(dialect | schema, indent=2) + "\n" for name, schema in schemas.items()}


def _config_file() -> Schema:
    """`Config` as it is written, before its templates are applied."""
    schema = msgspec.json.schema(Config)
    config, asset = (schema["$defs"][name]["properties"] for name in ("Config", "AssetConfig"))
    config["templates"] = copy.deepcopy(config["assets"])
    asset["template"] = {"type": "string"}
    for name, table in schema["$defs"].items():
        if name != "Config":  # an asset and its template may each hold a part of a table
            table["required"] = []
    return schema


def _config_push(file: Schema) -> Schema:
    schema = copy.deepcopy(file)
    schema["$defs"]["Config"]["required"] = []
    schema["$defs"]["Config"]["properties"]["id"] = {"type": "string", "minLength": 1, "maxLength": 128}
    return schema


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for file_name, text in schema_files().items():
        (folder / file_name).write_text(text)
