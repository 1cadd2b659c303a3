"""Reading small logs that a test writes."""

from dataclasses import dataclass

import numpy as np

from agent.monitor.frames import Frames
from agent.replay.logs.layout import lay_out
from agent.replay.logs.options import Notes, ReadOptions
from agent.replay.logs.stream import LogStream
from agent.replay.logs.survey import open_table
from agent.replay.logs.text import LogFile


@dataclass
class Read:
    """Each channel and label by name, with None for NaN and a category as its word."""

    ts: list
    channels: dict
    labels: dict
    notes: str
    items: list


def read_logs(folder, *contents, settings=None, suffix=".csv", **given):
    options = ReadOptions(
        **{key: (value,) if getattr(ReadOptions, key) == () else value for key, value in given.items()}
    )
    tables, notes = [], Notes()
    for number, content in enumerate(contents, 1):
        path = folder / f"log{number}{suffix}"
        path.unlink(missing_ok=True)  # many file systems sync a file that is overwritten
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        tables.append(open_table(LogFile(path.name, path, options.encoding), settings))
    layout = lay_out(tables, options, notes, settings)
    items = list(LogStream(layout, options, notes))
    notes.finish()
    made = layout.settings
    rows = [
        np.column_stack([item.ts, item.readings, item.labels]) for item in items if isinstance(item, Frames)
    ]
    table = np.vstack([np.empty((0, 1 + len(made.inputs) + len(made.labels))), *rows])
    ts, *columns = ([None if value != value else value for value in column] for column in table.T.tolist())
    channels = dict(zip(made.inputs, columns, strict=False))
    for name, words in made.categories.items():
        channels[name] = [code if code is None else words[int(code)] for code in channels[name]]
    labels = dict(zip(made.labels, columns[len(made.inputs) :], strict=True))
    return Read(ts, channels, labels, "\n".join(notes.kept), items)
