"""Where an asset's frames come from."""

from agent.monitor.settings import Section


class Source(Section, frozen=True):
    """Left out, the source is the asset's own `frames` topic."""

    serial: str | None = None
    baud: int = 115200
