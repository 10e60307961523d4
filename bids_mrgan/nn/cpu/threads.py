"""Running kernels on PyTorch's own OpenMP threads.

Those threads spin for some milliseconds after each operation, so a second pool, such as Numba's, would have to
fight them for the cores.
"""

import ctypes
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

import torch

_Callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


def share_out(work: Callable[[Iterator[int]], None], count: int) -> None:
    """Call `work` on up to `torch.get_num_threads()` threads, with one iterator over `range(count)` between them."""
    tasks = iter(range(count))
    errors: list[Exception] = []

    def run(_: object = None) -> None:
        try:
            with _no_denormals():
                work(tasks)
        except Exception as error:
            errors.append(error)

    with _helpers(run, torch.get_num_threads() if count > 1 else 1):
        run()
    if errors:
        raise errors[0]


@contextmanager
def _helpers(run: Callable[[object], None], threads: int) -> Iterator[None]:
    """Have `threads - 1` other threads call `run` while the block lasts."""
    if threads == 1:
        yield
    elif openmp := _openmp():
        callback = _Callback(run)
        try:
            openmp.GOMP_parallel_start(callback, None, threads)
            yield
        finally:
            openmp.GOMP_parallel_end()
    else:
        with ThreadPoolExecutor(threads - 1) as pool:
            for _ in range(threads - 1):
                pool.submit(run, None)
            yield


@cache
def _openmp() -> ctypes.CDLL | None:
    if sys.platform != "linux":
        return None
    library = ctypes.CDLL(torch._C.__file__)  # its symbols include those of the libraries that it loaded
    return library if hasattr(library, "GOMP_parallel_start") else None


@contextmanager
def _no_denormals() -> Iterator[None]:
    """Decaying states pass through the denormal range, where many processors are a hundred times slower."""
    before = sys.float_info.min / 2 == 0
    torch.set_flush_denormal(True)  # for this thread only
    try:
        yield
    finally:
        torch.set_flush_denormal(before)
