"""Tunes the C library's allocator and Python's garbage collector for a feeder."""

import atexit
import ctypes
import gc
import platform

from augfeed_server.system.resources import usable_cpus

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8  # as malloc.h numbers them
_MOST_HEAP_BYTES = 32 << 20  # of one allocation; glibc allows no more
_MOST_KEPT_BYTES = 2**31 - 1  # mallopt takes an int, and ctypes would drop the higher bits
_KEPT_BYTES_PER_CPU, _LEAST_KEPT_BYTES = 40 << 20, 256 << 20  # about the files and pictures in hand
# Python's default is 700, fewer than one launch makes and drops again. Hardly any of them are in cycles.
_OBJECTS_BETWEEN_COLLECTIONS = 20_000


def keep_freed_memory() -> None:
    """By default glibc hands a freed file or picture back to the system, and then faults its pages in again.

    That can cost more than reading it. The files and pictures that a feeder has in hand are bounded.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_THRESHOLD, _MOST_HEAP_BYTES)
        kept = max(_LEAST_KEPT_BYTES, usable_cpus() * _KEPT_BYTES_PER_CPU)
        libc.mallopt(_TRIM_THRESHOLD, min(kept, _MOST_KEPT_BYTES))
        # Further arenas grow in heaps of 64 MiB, and unmap each once it is empty, whatever is set above.
        libc.mallopt(_ARENA_MAX, 1)


def collect_garbage_rarely() -> None:
    """Each collection holds the GIL while it looks at the objects of every launch that is under way.

    Collections would also take a fifth of a start, and most of an exit.
    """
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
