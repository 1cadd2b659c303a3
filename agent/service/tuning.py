"""Settings of the interpreter and the allocator that keep the service small and prompt."""

import ctypes
import gc
import sys

# glibc's mallopt parameters. Left alone, it keeps every freed copy of a model, and a heap for each thread.
_MALLOC = {"M_TRIM_THRESHOLD": (-1, 2**19), "M_MMAP_THRESHOLD": (-3, 2**17), "M_ARENA_MAX": (-8, 1)}
_LIBC = ctypes.CDLL(None)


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
