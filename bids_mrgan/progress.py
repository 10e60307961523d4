"""Progress and time left for long steps."""

import sys
from collections.abc import Iterable

from tqdm import tqdm


def progress[T](items: Iterable[T], what: str, *, total: int | None = None, unit: str = "step") -> Iterable[T]:
    """Yield `items`, with a bar on standard error once the step has taken two seconds."""
    # A cluster log keeps every redraw, so it gets few.
    interval = 0.5 if sys.stderr.isatty() else 30
    return tqdm(items, what, total=total, unit=unit, delay=2, mininterval=interval, maxinterval=60, leave=False)
