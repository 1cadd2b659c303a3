"""The config that reads what a probe has found."""

import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from agent.config import MqttSettings
from agent.config.schema import checked_name
from agent.errors import InputError
from agent.monitor.settings import BUILT_IN_ALARMS
from agent.probe.probing import Finding, Findings
from agent.sources.settings import Source
from agent.terminal import printable


def config_lines(
    findings: Findings, device: str, mqtt: MqttSettings, asset: str, labels: list[str], rate: float | None
) -> list[str]:
    """A whole config with an asset for each usable finding; empty if there is none."""
    usable = {
        place: finding
        for place, finding in findings.items()
        if finding.survey.channels() or (rate and finding.survey.bursts())
    }
    if not usable:
        return []
    lines = [f"device = {_toml(device)}"]
    lines += ['state_dir = "ihomer-state"  # beside this file; remove this line to run under systemd', ""]
    lines += ["[mqtt]", *_pairs({"host": mqtt.host} | _given(mqtt, MqttSettings()))]
    for number, finding in enumerate(usable.values(), 1):
        name = f"{asset}{number}" if len(usable) > 1 else asset
        lines += ["", f"[assets.{name}]", *_asset(finding, labels, rate)]
    return lines


def _asset(finding: Finding, labels: list[str], rate: float | None) -> Iterator[str]:
    survey, source = finding.survey, _given(finding.source, Source())
    if finding.source.serial:
        source = {"serial": finding.source.serial, "baud": finding.source.baud} | source
    if topics := source.pop("topics", None):
        topics = {channel: topics[channel] for channel in survey.channels()}
    labels = list(dict.fromkeys([*labels, *filter(_is_label, survey.labels)])) or ["fault"]
    yield from _pairs({"channels": survey.channels(), "labels": labels})
    for burst in survey.bursts():
        entry = f"waveforms.{_key(burst)} = {_toml({'rate': rate or 0})}"
        yield entry if rate else f"# {entry}  # give the samples a second, here or with --rate"
    if topics:
        yield from (f"source.topics.{pair}" for pair in _pairs(topics))
    else:
        yield f"source = {_toml(source)}"


def _is_label(name: str) -> bool:
    try:
        return checked_name("label", name) not in BUILT_IN_ALARMS
    except InputError:
        return False


def _given(settings: msgspec.Struct, defaults: msgspec.Struct) -> dict[str, Any]:
    values = msgspec.structs.asdict(settings)
    return {key: value for key, value in values.items() if value != getattr(defaults, key)}


def _pairs(table: dict[str, Any]) -> list[str]:
    return [f"{_key(key)} = {_toml(value)}" for key, value in table.items()]


def _key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _toml(key)


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(_pairs(value))} }}"
    return printable(json.dumps(value, ensure_ascii=False))
