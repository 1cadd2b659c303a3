"""Model files on the operator's machine: reading, fetching and describing them."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from agent.errors import InputError, RunError
from agent.operator.options import Target
from agent.operator.session import Session
from agent.protocol.checkpoints import CheckpointAssembler, Manifest
from agent.protocol.limits import decode_object
from agent.protocol.topics import Topics
from ihomer_lite import from_bytes


def describe_file(path: Path) -> dict[str, Any]:
    try:
        return from_bytes(path.read_bytes()).describe()
    except ValueError as error:
        raise InputError(f"{path} is not a usable model file: {error}") from None


def fetch(target: Target, asset: str) -> tuple[bytes, Manifest]:
    """The asset's retained checkpoint. The device need not be running."""
    topics = Topics(target.require_device())
    assembler = CheckpointAssembler(topics, asset)
    with Session(target.mqtt) as session:
        session.subscribe(assembler.filter)
        with suppress(RunError):  # A login may be allowed the checkpoint alone.
            session.subscribe(topics.config_state)
        for message in session.messages(target.timeout):
            if message.topic == topics.config_state:
                if assembler.manifest is None and _publishes_none(bytes(message.payload)):
                    raise RunError(
                        f"{topics.device} publishes no checkpoints, as its config file has "
                        "publish_checkpoints = false; set it to true there and reload, or back up the "
                        "device's state folder"
                    )
                continue
            try:
                if (model := assembler.add(message.topic, bytes(message.payload))) and assembler.manifest:
                    from_bytes(model)
                    return model, assembler.manifest
            except ValueError as error:
                raise RunError(f"the checkpoint on {topics.checkpoint(asset)} is unusable: {error}") from None
    if assembler.manifest is None:
        raise RunError(
            f"the broker has no checkpoint on {topics.checkpoint(asset)}: check the names; an asset "
            "publishes one once its model has learnt something"
        )
    raise RunError(
        f"{len(assembler.missing)} of the checkpoint's {len(assembler.manifest.parts)} parts are missing "
        "or belong to another version; try again when the device has published them all"
    )


def _publishes_none(config_state: bytes) -> bool:
    try:
        return decode_object(config_state, len(config_state)).get("publish_checkpoints") is False
    except InputError:
        return False


def summary_lines(model: dict[str, Any]) -> Iterator[str]:
    """`Learner.describe()` for people."""
    yield f"learner   {model['learner']}, {model['rows_learnt']:,} rows learnt"
    yield f"memory    {model['nbytes']:,} bytes of a budget of {model['memory_budget']:,}"
    yield f"channels  {', '.join(model['features'])} (feature space: {model['feature_space']})"
    yield ""
    width = max(map(len, ["label", *model["labels"]]))
    yield f"{'label':{width}}  threshold  top channels"
    for label in model["labels"]:
        top = ", ".join(f"{name} {weight:.0%}" for name, weight in model["top_features"][label])
        yield f"{label:{width}}  {model['thresholds'][label]:9.2f}  {top or 'none yet'}"
    for view in model.get("views", []):
        yield ""
        yield f"{view['role']} view, {view['rows']:,} rows old: a tree for each label cluster"
        for cluster, leaves in zip(view["clusters"], view["leaves"], strict=True):
            yield f"  {leaves:4} {'leaf  ' if leaves == 1 else 'leaves'}  {', '.join(cluster)}"
