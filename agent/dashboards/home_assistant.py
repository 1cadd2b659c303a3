"""Home Assistant's MQTT discovery: a device for each asset, with its figures and `problem` sensors."""

from collections.abc import Iterator
from typing import Any, get_args

import msgspec

from agent.config import Config
from agent.monitor.events import BASELINE_ALARMS, Condition
from agent.protocol.topics import Topics

PREFIX = "homeassistant"
_TIMES_LEFT = {
    "life_left": "Time left",
    "life_left_low": "Time left, at least",
    "life_left_high": "Time left, at most",
}


def discovery(config: Config) -> dict[str, bytes]:
    """The retained messages, by topic; none if it is switched off. An empty payload removes an entity."""
    if not config.home_assistant:
        return {}
    topics, messages = Topics(config.device), {}
    for asset, settings in config.assets.items():
        shared = {
            "availability_topic": topics.status,
            "device": {
                "identifiers": [topics.asset(asset)],
                "name": f"{config.device} {asset}",
                "model": "ihomer-edge asset",
            },
            "origin": {"name": "ihomer-edge"},
        }
        for component, key, fields in _entities(
            topics, asset, settings.labels, bool(settings.labels or settings.limits)
        ):
            # Names may hold "_", so the length keeps a_b's fault c apart from a's fault b_c.
            topic = f"{PREFIX}/{component}/ihomer_{config.device}/{len(asset)}_{asset}_{key}/config"
            unique_id = f"{topics.asset(asset)}/{key}"
            messages[topic] = msgspec.json.encode({**fields, "unique_id": unique_id, **shared})
    return messages


def _entities(
    topics: Topics, asset: str, labels: list[str], has_time_left: bool
) -> Iterator[tuple[str, str, dict[str, Any]]]:
    state = topics.state(asset)
    condition = {
        "name": "Condition",
        "device_class": "enum",
        "options": get_args(Condition),
        "state_topic": state,
        "value_template": "{{ value_json.condition }}",
    }
    yield "sensor", "condition", condition
    severity = {
        "name": "Severity",
        "state_class": "measurement",
        "suggested_display_precision": 2,
        "state_topic": state,
        "value_template": "{{ value_json.severity }}",  # null becomes None, which is read as unknown
    }
    yield "sensor", "severity", severity
    for key, name in _TIMES_LEFT.items() if has_time_left else ():
        fields = {"name": name, "device_class": "duration", "unit_of_measurement": "d", "state_topic": state}
        days = f"{{{{ none if value_json.{key} is none else (value_json.{key} / 86400) | round(3) }}}}"
        yield "sensor", key, fields | {"suggested_display_precision": 1, "value_template": days}
    yield "binary_sensor", "alarm", _problem("Any alarm", state, "value_json.alarms")
    for name in (*BASELINE_ALARMS, "no-data", "not-judged"):
        fields = _problem(name.capitalize().replace("-", " "), state, f"'{name}' in value_json.alarms")
        yield "binary_sensor", name, fields | {"json_attributes_topic": topics.alarm(asset, name)}
    for label in labels:
        topic = topics.fault(asset, label)
        fields = _problem(label, topic, "value_json.active") | {"json_attributes_topic": topic}
        yield "binary_sensor", f"fault_{label}", fields


def _problem(name: str, topic: str, test: str) -> dict[str, Any]:
    template = "{{ 'ON' if " + test + " else 'OFF' }}"
    return {"name": name, "device_class": "problem", "state_topic": topic, "value_template": template}
