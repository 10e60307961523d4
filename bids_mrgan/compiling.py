"""Numba kernels that are compiled once."""

from collections.abc import Callable
from typing import Any

from numba import njit


def cached_kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`njit`, with the result kept on disk if there is anywhere to write."""

    def decorate(function: Callable[..., Any]) -> Any:
        try:
            return njit(function, cache=True, **options)
        except RuntimeError:  # a read-only container with no home folder
            return njit(function, **options)

    return decorate
