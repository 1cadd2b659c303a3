"""A wall clock for the agent that a test can set while it runs."""

from tests.support.site import patched


class WallClock:
    """Start the agent with `launcher`."""

    def __init__(self, folder):
        self._file = folder / "clock"
        self.set(0)
        self.launcher = patched(
            "import pathlib, time\n"
            f"time.time = lambda true=time.time: true() + float(pathlib.Path('{self._file}').read_text())"
        )

    def set(self, ahead):
        self.ahead = ahead
        self._file.with_suffix(".new").write_text(str(ahead))
        self._file.with_suffix(".new").replace(self._file)
