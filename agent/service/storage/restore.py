"""Bringing back an asset's history and monitor from the last good state on disk."""

import sqlite3
from functools import partial
from pathlib import Path

import ihomer_lite
from agent.config import AssetConfig
from agent.diagnostics import Diagnostics
from agent.errors import InputError, NewerFormatError
from agent.monitor.monitor import Monitor
from agent.store.folder import StateFolder
from agent.store.history import SqliteHistory
from agent.store.unopened_history import UnopenedHistory
from agent.store.write_behind import WriteBehind

StoredHistory = SqliteHistory | UnopenedHistory

HISTORY = "history.db"
FILE_PARTS = ("signals", "learning")  # the third part, "alarms", is stored with the events


def stored_name(asset: str, part: str) -> str:
    return f"assets/{asset}/{part}"


def open_history(
    folder: StateFolder, asset: str, max_bytes: int, writer: WriteBehind, diagnostics: Diagnostics
) -> SqliteHistory | None:
    """None if it cannot be opened now, as when it is locked or the disk is full."""

    def connect(path: Path) -> SqliteHistory:
        return SqliteHistory(path, max_bytes, writer)

    try:
        history = folder.open_database(stored_name(asset, HISTORY), connect)
    except (OSError, sqlite3.Error, NewerFormatError) as error:
        diagnostics.report("history_unavailable", f"cannot open the history, so labels must wait: {error}")
        return None
    diagnostics.resolve("history_unavailable")
    return history


def restore_monitor(
    folder: StateFolder,
    asset: str,
    settings: AssetConfig,
    history: StoredHistory,
    alarms: bytes | None,
    diagnostics: Diagnostics,
) -> Monitor:
    def built(**saved: bytes | None) -> Monitor:
        try:
            return Monitor(settings, history, saved={part: data for part, data in saved.items() if data})
        except ihomer_lite.NewerFormatError as error:
            raise NewerFormatError(str(error)) from error

    def checked(part: str, data: bytes) -> bytes:
        built(**{part: data})
        return data

    try:
        return built(
            alarms=alarms, **{part: folder.load(stored_name(asset, part), bytes) for part in FILE_PARTS}
        )
    except InputError:
        raise
    except ValueError:  # damage that the files' checksums do not show; find the part that has it
        saved = {part: folder.load(stored_name(asset, part), partial(checked, part)) for part in FILE_PARTS}
    try:
        return built(alarms=alarms, **saved)
    except InputError:
        raise
    except ValueError as error:
        diagnostics.report(
            "files_set_aside", f"the stored alarm states were damaged, and start afresh: {error}"
        )
        return built(**saved)
