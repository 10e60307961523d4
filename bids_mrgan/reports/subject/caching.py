"""Parsing a file once for all the participants whose reports show part of it."""

from collections.abc import Callable
from functools import lru_cache, wraps
from pathlib import Path


def until_changed[T](read: Callable[..., T]) -> Callable[..., T]:
    """Keep the result of `read(path, ...)` until that file is written, replaced or removed."""
    cached = lru_cache(maxsize=1)(lambda _version, *arguments: read(*arguments))

    @wraps(read)
    def current(path: Path, *arguments: object) -> T:
        try:
            status = path.stat()
        except OSError:
            return read(path, *arguments)
        return cached((status.st_ino, status.st_mtime_ns, status.st_size), path, *arguments)

    return current
