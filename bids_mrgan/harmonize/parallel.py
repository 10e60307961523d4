"""One scan, or one site, for each thread."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

from ..progress import progress

A = TypeVar("A")
B = TypeVar("B")


def each(function: Callable[[A], B], items: Iterable[A], what: str | None = None, unit: str = "scan") -> list[B]:
    """Map over `items` on torch's threads, each call single-threaded. `what` labels a progress bar.

    A small eigendecomposition gains little from threads of its own.
    """
    items, threads = list(items), torch.get_num_threads()
    pool = ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,))
    try:
        results = pool.map(function, items)
        return list(progress(results, what, total=len(items), unit=unit) if what else results)
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)
