"""Several logs as one stream of frames and late labels."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, cast

from agent.errors import InputError
from agent.monitor.faults.labels import Label
from agent.monitor.frames import FrameBuilder, Frames
from agent.replay.logs.json_table import ARRIVAL, JsonTable
from agent.replay.logs.layout import Layout
from agent.replay.logs.log import Log
from agent.replay.logs.machines import machine_name
from agent.replay.logs.names import LABEL_PREFIX
from agent.replay.logs.options import Notes, ReadOptions
from agent.replay.logs.rows import Batch, RowReader
from agent.replay.logs.survey import bad_row


class LogStream:
    """A bad row stops the stream, unless bad rows are skipped. A recording's are, as in the service."""

    def __init__(self, layout: Layout, options: ReadOptions, notes: Notes) -> None:
        self._layout, self._options, self._notes = layout, options, notes
        self._readers: list[Iterable[Batch]] = [
            self._built(log) if log in layout.as_frames else RowReader(log, layout, options, notes)
            for log in layout.logs
        ]
        self._sizes = [log.table.file.path.stat().st_size for log in layout.logs]
        self.progress = 0.0
        self.bad_rows = 0

    def __iter__(self) -> Iterator[Frames | Label]:
        for batch in self.batches():
            if len(batch.frames):
                yield batch.frames
            yield from batch.labels_after

    def batches(self) -> Iterator[Batch]:
        done, total = 0, sum(self._sizes) or 1
        for log, reader, size in zip(self._layout.logs, self._readers, self._sizes, strict=True):
            for batch in reader:
                for line, cause in batch.refused:
                    self._refuse(log, line, cause)
                self.progress = (done + batch.bytes_read) / total
                yield batch
            done += size

    def _refuse(self, log: Log, line: int, cause: str) -> None:
        if not (self._options.skip_bad_rows or log.table.skips_bad_rows):
            raise bad_row(log.table, line, cause)
        self.bad_rows += 1
        self._notes.say(f"skipped {log.table.file.error(line, cause)}")

    def _built(self, log: Log) -> Iterator[Batch]:
        builder, table = FrameBuilder(self._layout.settings), cast(JsonTable, log.table)
        for records in table.records():
            cells, machines = [] if log.asset is None else table.column(records, log.asset), []
            for row, (line, frame) in enumerate(zip(records.lines, records.frames, strict=True)):
                self._hide_ignored(frame)
                arrival = frame.pop(ARRIVAL, None)
                try:
                    named = [] if log.asset is None else [machine_name(cells[row], table.names[log.asset])]
                    arrived = float(arrival) if type(arrival) in (int, float) else math.nan
                    for complaint in builder.add(frame, arrived):
                        where = f"{log.name}, line {line}"
                        self._notes.tally("bad value", f"{where}: {complaint}; the rest of the frame counts")
                    machines += named
                except (InputError, OverflowError) as error:
                    records.refused.append((line, str(error)))
            refused = sorted(records.refused)
            yield Batch(builder.take(), refused, records.labels_after, records.bytes_read, machines)

    def _hide_ignored(self, frame: dict[str, Any]) -> None:
        for name in self._layout.ignored:
            holder = frame.get("labels") if name.startswith(LABEL_PREFIX) else frame
            if isinstance(holder, dict):
                holder.pop(name.removeprefix(LABEL_PREFIX), None)
