"""Settings of the interpreter and the allocator that keep the service small and prompt."""

import ctypes
import gc
import sys

# glibc's mallopt parameters. Left alone, it keeps every freed copy of a model, and a heap for each thread.
_MALLOC = {"M_TRIM_THRESHOLD": (-1, 2**19), "M_MMAP_THRESHOLD": (-3, 2**18), "M_ARENA_MAX": (-8, 1)}


def tune_process() -> None:
    """Call once, after the imports."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        for parameter, value in _MALLOC.values():
            mallopt(parameter, value)
    sys.setswitchinterval(0.0005)  # An alarm's way takes the GIL back several times, by default 5 ms each.
    gc.freeze()  # A full collection of the imported modules would stall a frame for 20 ms.
