"""Types for the arguments of both commands."""

import argparse
import math
from collections.abc import Callable
from pathlib import Path


def absolute_path(text: str) -> Path:
    """An argument type. Nipype runs each node in a folder of its own, so no path may stay relative."""
    return Path(text).expanduser().resolve()


def number[N: (int, float)](kind: type[N], low: float = 0, high: float = math.inf) -> Callable[[str], N]:
    """An argument type for a finite number from `low` to `high`."""

    def convert(text: str) -> N:
        value = kind(text)
        if not (math.isfinite(value) and low <= value <= high):
            allowed = f"at least {low}" if high == math.inf else f"from {low} to {high}"
            raise argparse.ArgumentTypeError(f"must be {allowed}, not {text}")
        return value

    convert.__name__ = kind.__name__
    return convert


def spelled(flag: str, value: object) -> list[str]:
    """The words that give an option its parsed value."""
    if isinstance(value, list):
        return [flag, *map(str, value)]
    if isinstance(value, tuple):
        value = "=".join(value)
    return [flag if value is True else f"{flag}={value}"]
