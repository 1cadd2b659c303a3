"""What an agent has on disk, read from a copy so that it is not disturbed."""

import json
import shutil
import sqlite3
import tempfile
from contextlib import closing


def stored_rows(database, query):
    """No rows if the copy was torn by a write."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            for path in database.parent.glob(f"{database.name}*"):
                shutil.copy(path, folder)
            with closing(sqlite3.connect(f"{folder}/{database.name}")) as copy:
                return copy.execute(query).fetchall()
        except (OSError, sqlite3.DatabaseError):
            return []


def stored_events(agent, alarm):
    rows = stored_rows(
        agent.state_dir / "outbox.db", "SELECT payload FROM letters WHERE topic LIKE '%/events'"
    )
    return [event for (payload,) in rows if (event := json.loads(payload))["alarm"] == alarm]


def stored_labels(agent, asset="pump1"):
    return {
        name
        for (name,) in stored_rows(agent.state_dir / f"assets/{asset}/history.db", "SELECT id FROM labels")
    }
