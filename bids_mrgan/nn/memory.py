"""Keeping a training step's memory for the next step."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
_LARGEST = 32 << 20  # the limit that glibc's own adaptive threshold grows to


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Stop glibc from returning freed tensors to the system until the block ends. It also works as a decorator.

    Otherwise every step faults all its pages in again, which can take a third of the time on a CPU.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_MMAP_THRESHOLD, _LARGEST)
    libc.mallopt(_TRIM_THRESHOLD, 2**31 - 1)
    try:
        yield
    finally:
        libc.mallopt(_TRIM_THRESHOLD, 2 * _LARGEST)
        libc.malloc_trim(0)
