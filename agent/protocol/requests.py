"""What a device is asked to do, and its answer."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, get_args

from msgspec import Meta, Struct

from agent.config.checking import typed
from agent.config.documents import Document
from agent.errors import InputError
from agent.hints import nearest
from agent.monitor.faults.labels import Label
from agent.protocol.limits import clipped
from agent.protocol.signing import DeviceClock
from agent.times import Duration, calendar_time, seconds

Id = Annotated[str, Meta(min_length=1, max_length=128)]
Text = Annotated[str, Meta(min_length=1, max_length=256)]
Sha256 = Annotated[str, Meta(pattern="^[0-9a-f]{64}$")]
Status = Literal["accepted", "unchanged", "refused", "rolled-back"]
LabelOutcome = Literal["taught", "nothing", "pending"]
Cause = Literal["invalid", "unsigned", "signature", "stale", "expired", "repeat", "retained", "rate"]


class _Command(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, tag_field="command"):
    id: Id | None = None
    asset: Text


class Acknowledge(_Command, frozen=True, kw_only=True, tag="ack"):
    """Acknowledge one alarm, or all of the asset's."""

    alarm: Text | None = None


class Shelve(_Command, frozen=True, kw_only=True, tag="shelve"):
    """Silence an alarm for `duration`; 0 unshelves it."""

    alarm: Text
    duration: Duration

    def __post_init__(self) -> None:
        seconds(self.duration)

    @property
    def seconds(self) -> float:
        return seconds(self.duration)


class Rebaseline(_Command, frozen=True, kw_only=True, tag="rebaseline"):
    """Learn a new baseline."""


class Dismiss(_Command, frozen=True, kw_only=True, tag="dismiss"):
    """Say that one alarm was nothing, or whichever of `abnormal` and `changed` stand."""

    alarm: Text | None = None


class Undo(_Command, frozen=True, kw_only=True, tag="undo"):
    """Take back the last `dismiss` or `rebaseline`. With `action`, only if it was that one."""

    action: Literal["dismiss", "rebaseline"] | None = None


class Amend(_Command, frozen=True, kw_only=True, tag="amend"):
    """Replace the label that has the same id."""

    label: Label


class Retract(_Command, frozen=True, kw_only=True, tag="retract"):
    """Withdraw a label."""

    label_id: Id


class Part(_Command, frozen=True, kw_only=True):
    sha256: Sha256
    index: Annotated[int, Meta(ge=0, lt=1000)]
    parts: Annotated[int, Meta(ge=1, le=1000)]
    data: bytes


class ModelPart(Part, frozen=True, kw_only=True, tag="checkpoint"):
    """Part `index` (from 0) of `parts` of a pushed model, whose hash is `sha256`."""


class LessonPart(Part, frozen=True, kw_only=True, tag="lesson"):
    """Part `index` (from 0) of `parts` of another asset's lesson, whose hash is `sha256`."""


class ListLessons(_Command, frozen=True, kw_only=True, tag="list_lessons"):
    """Ask which lessons the asset has."""


class FetchLesson(_Command, frozen=True, kw_only=True, tag="fetch_lesson"):
    """Ask for part `index` (from 0) of the lesson that one of the asset's own labels gave."""

    label_id: Id
    index: Annotated[int, Meta(ge=0, lt=1000)] = 0


class WithdrawLessons(_Command, frozen=True, kw_only=True, tag="withdraw_lessons"):
    """Forget one lesson that was copied from `origin`, which is DEVICE/ASSET, or all of them."""

    origin: Text
    label_id: Id | None = None


LessonCommand = LessonPart | ListLessons | FetchLesson | WithdrawLessons
Command = Acknowledge | Shelve | Rebaseline | Dismiss | Undo | Amend | Retract | ModelPart | LessonCommand
COMMANDS: dict[str, type[Command]] = {kind.__struct_config__.tag: kind for kind in get_args(Command)}


@dataclass(frozen=True)
class ConfigPush:
    """From `config/set`. Give `document` to `ActiveConfig.pushed`."""

    id: str | None
    document: Document


@dataclass(frozen=True)
class NewLabel:
    """From an asset's `labels` topic."""

    asset: str
    label: Label

    @property
    def id(self) -> str:
        return self.label.id


Request = Command | ConfigPush | NewLabel


class LessonSummary(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """`origin` is a sister's name, or DEVICE/ASSET for a copy. The asset's own lessons have none."""

    id: str
    faults: list[str]
    origin: str | None = None


class FetchedPart(Struct, frozen=True, kw_only=True):
    """One of `parts` parts of a lesson, whose hash is `sha256`."""

    sha256: Sha256
    parts: Annotated[int, Meta(ge=1, le=1000)]
    data: bytes


class Result(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The answer to one request. `command` is its name, `config` or `label`; a refusal has a `cause`."""

    id: str | None
    command: str | None
    asset: str | None = None
    status: Status
    cause: Cause | None = None
    message: str
    outcome: LabelOutcome | None = None  # of a label or an amendment
    clock: DeviceClock | None = None  # with the cause `expired`
    lessons: list[LessonSummary] | None = None  # for `list_lessons`
    part: FetchedPart | None = None  # for `fetch_lesson`

    @property
    def succeeded(self) -> bool:
        return self.status in ("accepted", "unchanged")


def answer(request: Request, status: Status, message: str, **details: Any) -> Result:
    """The `Result` to publish on `commands/result`. The operator reads `message` as it stands."""
    if isinstance(request, ConfigPush):
        name, asset = "config", None
    else:
        name = "label" if isinstance(request, NewLabel) else str(request.__struct_config__.tag)
        asset = request.asset
    return Result(
        id=request.id,
        command=name,
        asset=asset,
        status=status,
        cause="invalid" if status == "refused" else None,
        message=clipped(message),
        **details,
    )


def parse_command(body: Document) -> Command:
    fields = dict(body)
    name = fields.pop("command", None)
    if not isinstance(name, str):
        raise InputError(f"the key command must be one of {', '.join(COMMANDS)}")
    if name not in COMMANDS:
        raise InputError(f"unknown command {name!r:.80}; {nearest(name, COMMANDS)}")
    if isinstance(fields.get("label"), dict):
        fields["label"] = _spelt_out(fields["label"])
    return typed(fields, COMMANDS[name])


def parse_label(body: Document) -> Label:
    return typed(_spelt_out(body), Label)


def _spelt_out(label: Document) -> Document:
    """As maintenance systems write them, an id may be a number, a finding 0 or 1, and the end a whole day.

    One time stands for both.
    """
    fields = dict(label)
    if type(fields.get("id")) is int:
        fields["id"] = str(fields["id"])
    times = {key: fields[key] for key in ("start", "end") if fields.get(key) not in (None, "")}
    if len(times) == 1:
        fields |= dict.fromkeys(("start", "end"), *times.values())
    for key in ("start", "end"):
        if type(fields.get(key)) in (int, float, str):
            try:
                fields[key] = calendar_time(fields[key], end=key == "end")
            except InputError as error:
                raise InputError(f"{key}: {error}") from None
    if isinstance(found := fields.get("labels"), dict):
        fields["labels"] = {name: bool(value) if value in (0, 1) else value for name, value in found.items()}
    return fields


def parse_config_push(body: Document) -> ConfigPush:
    document = dict(body)
    request_id = document.pop("id", None)
    return ConfigPush(None if request_id is None else typed(request_id, Id, ("id",)), document)
