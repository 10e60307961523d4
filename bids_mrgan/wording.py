"""Counts and lists in messages."""

from collections.abc import Iterable


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some(names: Iterable[object], limit: int = 5) -> str:
    """The first few names, for a message."""
    texts = [str(name) for name in names]
    return ", ".join(texts[:limit]) + (f" and {len(texts) - limit:,} more" if len(texts) > limit else "")


def listed(names: Iterable[object]) -> str:
    return ", ".join(repr(str(name)) for name in names)
