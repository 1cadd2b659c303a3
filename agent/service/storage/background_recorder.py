"""An asset's recording, written on a thread."""

from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from agent.diagnostics import Diagnostics
from agent.errors import InputError
from agent.monitor.faults.labels import Label
from agent.sources.recording import Recorder, frame_line, label_line
from firmware_bridge.decoder import Frame

MAX_UNWRITTEN_BYTES = 2**24
_BATCH_BYTES = 2**16

_thread = ThreadPoolExecutor(1, "recordings")


class BackgroundRecorder:
    """It stops for good at the first failure, since one with a hole would not replay to the same events."""

    def __init__(self, path: Path, diagnostics: Diagnostics) -> None:
        self._diagnostics = diagnostics
        self._recorder: Recorder | None = None
        self._is_stopped = False
        self._lines = bytearray()
        self._bytes_sent = self._bytes_written = 0
        _thread.submit(self._open, path)

    def frame(self, frame: Frame, arrival: float) -> None:
        self._add(frame_line(frame, arrival))

    def label(self, label: Label) -> None:
        self._add(label_line(label))

    def flush_soon(self) -> None:
        lines, self._lines = self._lines, bytearray()
        if self._bytes_sent - self._bytes_written > MAX_UNWRITTEN_BYTES:
            self._stop("the disk does not keep up with it")
        elif lines:
            self._bytes_sent += len(lines)
            _thread.submit(self._write, lines)

    def close(self) -> Future[None]:
        self.flush_soon()
        self._is_stopped = True
        return _thread.submit(self._close)

    def _add(self, line: bytes) -> None:
        if not self._is_stopped:
            self._lines += line
            if len(self._lines) >= _BATCH_BYTES:
                self.flush_soon()

    def _open(self, path: Path) -> None:
        try:
            self._recorder = Recorder(path)
        except (OSError, InputError) as error:
            self._stop(str(error))

    def _write(self, lines: bytearray) -> None:
        try:
            if self._recorder:
                self._recorder.write(lines)
                self._recorder.flush()
        except OSError as error:
            self._stop(str(error))
            self._close()
        self._bytes_written += len(lines)

    def _close(self) -> None:
        recorder, self._recorder = self._recorder, None
        if recorder:
            with suppress(OSError):  # Each write was flushed, or has been reported.
                recorder.close()

    def _stop(self, cause: str) -> None:
        self._is_stopped = True
        if "recording_stopped" not in self._diagnostics.problems:
            self._diagnostics.report("recording_stopped", f"the recording has stopped: {cause}")
