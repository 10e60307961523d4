"""Messages to the terminal and to the output folder's `logs/`."""

import logging
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

LOGGER = logging.getLogger("bids_mrgan")


class _Terminal(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        return prefix + record.getMessage()


class _LogFile(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """Stay quiet on a full disk: the step that it stops reports it."""


@contextmanager
def terminal_log() -> Iterator[logging.Handler]:
    """Show the package's messages on standard error, and close every log on the way out."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Terminal())
    handler.setLevel(logging.INFO)
    # One command may run another, as `mrgan demo` does.
    outer, LOGGER.handlers = LOGGER.handlers, [handler]
    LOGGER.setLevel(logging.DEBUG)
    try:
        yield handler
    finally:
        for own in LOGGER.handlers:
            with suppress(OSError):
                own.close()
        LOGGER.handlers = outer


def add_log_file(out_dir: Path, level: str) -> None:
    """Also keep every message in a file that belongs to this one job."""
    (out_dir / "logs").mkdir(parents=True, exist_ok=True)
    name = f"{time.strftime('%Y%m%d-%H%M%S')}_{level}_{uuid.uuid4().hex[:8]}.log"
    handler = _LogFile(out_dir / "logs" / name, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    LOGGER.addHandler(handler)
