"""Settings of the interpreter and the allocator that keep the service small and prompt."""

import ctypes
import gc
import importlib
import sys
from importlib.util import find_spec
from types import ModuleType

# glibc's mallopt parameters. Left alone, it keeps every freed copy of a model, and a heap for each thread.
_MALLOC = {"M_TRIM_THRESHOLD": (-1, 2**19), "M_MMAP_THRESHOLD": (-3, 2**17), "M_ARENA_MAX": (-8, 1)}
_LIBC = ctypes.CDLL(None)


def import_paho_without_http() -> None:
    """paho imports `urllib.request`, 2.5 MB of HTTP and e-mail code, but uses it only with PySocks."""
    if "urllib.request" not in sys.modules and not find_spec("socks"):
        sys.modules["urllib.request"] = ModuleType("urllib.request")
        try:
            importlib.import_module("paho.mqtt.client")
        finally:
            del sys.modules["urllib.request"]


def tune_process() -> None:
    """Call once, after the imports."""
    if hasattr(_LIBC, "mallopt"):
        for parameter, value in _MALLOC.values():
            _LIBC.mallopt(parameter, value)
    sys.setswitchinterval(0.0005)  # An alarm's way takes the GIL back several times, by default 5 ms each.
    gc.freeze()  # A full collection of the imported modules would stall a frame.


def release_free_memory() -> None:
    """Hand back what a burst left free in the middle of the heap."""
    if hasattr(_LIBC, "malloc_trim"):
        _LIBC.malloc_trim(0)
