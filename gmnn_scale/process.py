"""Settings of the process that decide speed, so that users need set nothing themselves."""

import contextlib
import ctypes
import functools
import gc
import os
import platform
import threading
from collections.abc import Iterator

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
_GLIBC_CEILINGS = {_M_TRIM_THRESHOLD: 2**26, _M_MMAP_THRESHOLD: 2**25}
_reusing = threading.Lock()


def configure_before_torch() -> None:
    """For a process of our own. These are read once, and a user's own values win."""
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # Every sampled batch has new shapes. By default oneDNN keeps a kernel for the last thousand,
    # scattered over the heap, which then grows by gigabytes.
    for cache in "ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY":
        os.environ.setdefault(cache, "16")
    # OpenMP's idle threads spin for milliseconds by default. Beside another job, that makes a
    # small graph's step tens of times slower.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "10000")


@contextlib.contextmanager
def tuned_environment() -> Iterator[None]:
    """For a caller's process: what has not read those settings yet gets them."""
    before = set(os.environ)
    configure_before_torch()
    added = set(os.environ) - before
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Importing torch and Lightning makes no garbage, and looking for it takes over a second."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextlib.contextmanager
def reusing_memory() -> Iterator[None]:
    """Keep freed buffers for the next step, where glibc would unmap them and fault them in anew.

    It may be nested.
    """
    if not _reusing.acquire(blocking=False):
        yield
        return
    _set_allocator({_M_TRIM_THRESHOLD: 2**31 - 1, _M_MMAP_THRESHOLD: 2**29})
    try:
        yield
    finally:
        _set_allocator(_GLIBC_CEILINGS)
        release_freed_memory()
        _reusing.release()


def release_freed_memory() -> None:
    if libc := _glibc():
        libc.malloc_trim(0)


def _set_allocator(parameters: dict[int, int]) -> None:
    if libc := _glibc():
        for parameter, value in parameters.items():
            libc.mallopt(parameter, value)


@functools.cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
