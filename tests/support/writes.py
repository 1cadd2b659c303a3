"""What the service writes to disk for one asset at 1 Hz, on a clock that runs as fast as it can."""

import asyncio
import time
from itertools import pairwise
from pathlib import Path
from unittest.mock import patch

from agent.config import load_config
from agent.diagnostics import Diagnostics
from agent.protocol.topics import Topics
from agent.service.assets.registry import AssetRegistry
from agent.service.storage.saver import Saver
from agent.store.folder import StateFolder
from agent.times import seconds
from tests.support.load import Load, wide_asset


def bytes_written():
    """Whole pages sent to the disk, or on a file system that has none, the bytes of write calls."""
    counts = dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
    return max(int(counts["write_bytes"]), int(counts["wchar"]))


def writes_by_hour(folder, hours, *, labelled=True):
    """Bytes in each hour, for 30 channels and 8 labels. Alarms, a few pages each, are left out."""
    config = Path(folder) / "ihomer.toml"
    config.write_text(f'device = "pi-01"\n{wide_asset("pump1", baseline="24h")}')
    return asyncio.run(
        _run(load_config(config), StateFolder(Path(folder) / "state", Diagnostics()), hours, labelled)
    )


async def _run(config, folder, hours, labelled):
    load, totals, started, step = Load(), [bytes_written()], time.monotonic(), 10
    with patch("time.monotonic", lambda: started + load.sent - len(frames)):
        frames = []
        registry = AssetRegistry(folder, Topics(config.device), {}, None, Diagnostics())
        await registry.commit(await registry.open_each(config.assets))
        asset, saver = registry.assets["pump1"], Saver(folder, lambda asset: None, asyncio.Lock())
        for _ in range(hours):
            frames = load.frames(3600, labelled=labelled, faults=0.02)
            while frames:
                asset.add(frames[:step], frames[0]["ts"])
                del frames[:step]
                asset.process()
                await asset.caught_up()
                saver.save_due(asset, seconds(config.checkpoint_every))
                await saver.finished(asset)
            totals.append(bytes_written())
        await saver.retire(asset)
    folder.close()
    return [after - before for before, after in pairwise(totals)]
