"""A JSON Lines file, or a recording, as frame objects or as columns."""

import json
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, repeat
from typing import Any

import msgspec
import numpy as np

from agent.config import AssetConfig
from agent.errors import InputError
from agent.monitor.faults.labels import Label
from agent.monitor.settings import MonitorSettings
from agent.replay.logs.names import tidy
from agent.replay.logs.table import MAX_COLUMNS, Block, Cells, LogTable
from agent.replay.logs.text import LogFile
from agent.sources.recording import FORMAT_KEY, VERSION
from agent.sources.settings import Source
from agent.sources.shaping import ignore
from agent.sources.tags import TagReader
from firmware_bridge.values import mend_json

ARRIVAL = "_arrival"
MAX_DEPTH = 8
MAX_LABELS = 100_000
LIST_CELL = "[...]"
_BATCH = 2048
_MOST_REMARKS = 20
_NUMBERS = frozenset((float, int, bool, type(None)))
_decode_json = msgspec.json.Decoder().decode


@dataclass
class Records:
    """Frame objects, and the labels that arrived after them."""

    lines: list[int] = field(default_factory=list)
    frames: list[dict[str, Any]] = field(default_factory=list)
    refused: list[tuple[int, str]] = field(default_factory=list)
    labels_after: list[Label] = field(default_factory=list)
    bytes_read: int = 0


LineReader = Callable[[str, int, Records], list[dict[str, Any]]]


class JsonTable(LogTable):
    """A nested key is a column with a dotted name. Any line may bring a new key, so opening reads all.

    A gateway's lists of tags become frames as in the service, by the source of `asset` if that is given.
    """

    def __init__(self, file: LogFile, asset: MonitorSettings | None = None) -> None:
        self.file, self._asset = file, asset
        self._source = asset.source if isinstance(asset, AssetConfig) else Source()
        self._renamed = [pair for pair in self._source.fields.items() if pair[0] != "ts"]
        self._may_have_tags, self._has_tags = True, False
        keys: dict[str, None] = {}
        labels: list[Label] = []
        remarks: list[str] = []

        def remark(text: str) -> None:
            if len(remarks) < _MOST_REMARKS and text not in remarks:
                remarks.append(text)

        for records in self.records(remark):
            if records.refused and not keys and not records.frames and not self.skips_bad_rows:
                raise file.error(*records.refused[0])
            keys |= dict.fromkeys(self._flattened(records.frames))
            labels += records.labels_after
            self._check_width(len(keys))
            if len(labels) > MAX_LABELS:
                raise InputError(f"{file.name} has more than {MAX_LABELS:,} late labels")
        if not keys:
            raise InputError(f"{file.name} has no frames" + "".join(f": {cause}" for cause in remarks[:1]))
        self._keys, self.late_labels = list(keys), labels
        super().__init__(file, list(map(tidy, keys)))
        self.remarks += remarks
        self._may_have_tags = self._has_tags

    def blocks(self, numeric: Collection[int] = ()) -> Iterator[Block]:
        for records in self.records():
            values, absent = self._flattened(records.frames), [None] * len(records.frames)
            columns = [_cells(values.get(key, absent), at in numeric) for at, key in enumerate(self._keys)]
            yield Block(records.lines, columns, records.refused, records.labels_after, records.bytes_read)

    def column(self, records: Records, index: int) -> list[str]:
        """One column of these frames, as text."""
        values = self._flattened(records.frames).get(self._keys[index], [None] * len(records.frames))
        return list(map(_text, values))

    def records(self, remark: Callable[[str], None] = ignore) -> Iterator[Records]:
        read_line = self._line_reader(remark)
        with self.file.lines() as source:
            while lines := source.block():
                batch = Records(bytes_read=source.bytes_read)
                for line, text in enumerate(lines, source.count - len(lines) + 1):
                    for record in read_line(text, line, batch):
                        if len(batch.frames) == _BATCH or (batch.labels_after and "_label" not in record):
                            yield batch
                            batch = Records(bytes_read=source.bytes_read)
                        self._add(record, line, batch)
                yield batch

    def _line_reader(self, remark: Callable[[str], None]) -> LineReader:
        """What reads the lines of one pass through the file, and keeps what they tell of the next."""
        asset = self._asset
        tags = TagReader(self._source, asset.categories if asset else (), remark)
        if asset:
            tags.watch([*asset.channels, *asset.waveforms])
        return partial(self._objects, tags, remark)

    def _objects(
        self, tags: TagReader, remark: Callable[[str], None], text: str, line: int, batch: Records
    ) -> list[dict[str, Any]]:
        try:
            value = _decode(text) if text.strip() else []
        except (ValueError, RecursionError) as error:
            cause = f"column {error.colno}" if isinstance(error, json.JSONDecodeError) else "too deep or long"
            batch.refused.append((line, f"this is not JSON ({cause}); each line must hold one whole frame"))
            return []
        if self._may_have_tags and not self.is_recording:
            try:
                frames = tags.read(value)
            except InputError as error:  # such as another machine's tags
                remark(str(error))
                frames = []
            if frames is not None:
                self._has_tags = True
                return frames
        if type(value) is dict:
            return [value]
        items: list[Any] = value if type(value) is list else [value]
        objects = [item for item in items if type(item) is dict]
        if len(objects) < len(items):
            bad = next(item for item in items if type(item) is not dict)
            batch.refused.append((line, f"a frame is an object of readings, not {bad!r:.40}"))
        return objects

    def _add(self, record: dict[str, Any], line: int, batch: Records) -> None:
        if FORMAT_KEY in record:
            if (version := record[FORMAT_KEY]) != VERSION:
                cause = f"the recording has format {version!r:.20}, and this version reads format {VERSION}"
                raise self.file.error(line, cause)
            self.is_recording = self.skips_bad_rows = True
        elif "_label" in record:
            try:
                batch.labels_after.append(msgspec.convert(record["_label"], Label))
            except ValueError as error:
                batch.refused.append((line, f"this is not a label: {error!s:.200}"))
        else:
            for channel, sent_as in self._renamed:
                if sent_as in record and channel not in record:
                    record[channel] = record.pop(sent_as)
            batch.lines.append(line)
            batch.frames.append(record)

    def _flattened(self, objects: list[dict[str, Any]], depth: int = 1) -> dict[str, list[Any]]:
        keys = dict.fromkeys(chain.from_iterable(objects))
        self._check_width(len(keys))
        if depth > MAX_DEPTH:
            raise InputError(f"{self.file.name} has objects nested more than {MAX_DEPTH} deep")
        columns: dict[str, list[Any]] = {}
        for key in keys:
            values = list(map(dict.get, objects, repeat(key)))
            kinds = set(map(type, values))
            if dict in kinds:
                inner = self._flattened([value if type(value) is dict else {} for value in values], depth + 1)
                columns |= {f"{key}.{name}": column for name, column in inner.items()}
                self._check_width(len(columns))
                values = [None if type(value) is dict else value for value in values]
            if kinds - {dict, type(None)}:
                columns[key] = values
        return columns

    def _check_width(self, keys: int) -> None:
        if keys > MAX_COLUMNS:
            raise InputError(f"{self.file.name} has more than {MAX_COLUMNS:,} different keys")


def _decode(text: str) -> Any:
    try:
        return _decode_json(text)
    except msgspec.DecodeError:
        return json.loads(mend_json(text.encode()))  # it gives an error's column


def _cells(values: list[Any], numeric: bool) -> Cells:
    if numeric and _NUMBERS.issuperset(map(type, values)):
        try:
            return np.array(values, np.float64)
        except OverflowError:
            pass
    return [_text(value) for value in values]


def _text(value: Any) -> str:
    if type(value) is list:
        return LIST_CELL
    return "" if value is None else str(int(value) if type(value) is bool else value)
