"""Whether an asset can start: the one test behind `config check`, a start, a push and a reload."""

from pathlib import Path

from agent.config import AssetConfig
from agent.errors import InputError
from agent.monitor.frames import FrameBuilder
from agent.monitor.monitor import Monitor
from agent.sources.readers import require_startable
from ihomer_lite import StoredModel


def started(settings: AssetConfig, monitor: Monitor) -> Monitor:
    """`monitor`, made ready for frames. It reads the disk, and opens no port."""
    require_startable(settings.source)
    if settings.initial_model and not (monitor.model and monitor.model.rows_learnt):
        _adopt(monitor, Path(settings.initial_model))
    return monitor


def try_settings(settings: AssetConfig, before: Monitor | None = None) -> None:
    """Raise unless a monitor with `settings`, which goes on from `before`, can start and take a frame."""
    monitor = started(settings, Monitor(settings, **(before.handover() if before else {})))
    trial = Monitor(settings, **monitor.handover())  # as at the next start
    builder = FrameBuilder(settings)
    builder.add(dict.fromkeys([*settings.channels, *settings.waveforms]))
    trial.process(builder.take())


def _adopt(monitor: Monitor, path: Path) -> None:
    try:
        if path.exists() and not path.is_file():  # Reading a pipe or a device might never end.
            raise InputError("it is not a file")
        monitor.adopt(StoredModel(path.read_bytes()))
    except OSError as error:
        raise InputError(f"initial_model {path}: {error.strerror}") from error
    except ValueError as error:
        raise InputError(f"initial_model {path}: {error}") from error
