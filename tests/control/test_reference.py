"""The schemas, the commented config and the manual keep up with the types."""

import json
import re
import tomllib
from pathlib import Path

import jsonschema
import pytest

from agent.protocol.schemas import schema_files

ROOT = Path(__file__).parents[2]
CONFIG_SCHEMA = json.loads(schema_files()["config.json"])


def test_the_published_schemas_are_current():
    published = {path.name: path.read_text() for path in (ROOT / "docs/schemas").iterdir()}
    assert published == schema_files(), "run: python -m agent.protocol.schemas docs/schemas"


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.toml")), ids=lambda path: path.name)
def test_the_examples_fit_the_schema_and_a_typo_does_not(path):
    document = tomllib.loads(path.read_text())
    jsonschema.validate(document, CONFIG_SCHEMA)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(document | {"assets": {"a": {"chanels": []}}}, CONFIG_SCHEMA)


@pytest.mark.parametrize("page", ["docs/config.md", "configs/full.toml"])
def test_every_key_is_described(page):
    keys = {key for table in CONFIG_SCHEMA["$defs"].values() for key in table["properties"]}
    assert keys - set(re.findall(r"\w+", (ROOT / page).read_text())) == set()
