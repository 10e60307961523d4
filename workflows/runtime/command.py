"""What both commands do around their work: messages to the terminal and to `logs/`, signals and exit codes."""

import atexit
import errno
import gc
import logging
import signal
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bids_mrgan.errors import AppError, OutputError, TemporaryError

LOGGER = logging.getLogger("bids_mrgan")
IO_ERROR = 74
_CANNOT_CREATE = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EEXIST)
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def run_command(work: Callable[[logging.Handler], int | None]) -> int:
    """Call `work` with the terminal's log handler, and turn what it raises into one message and an exit code."""
    atexit.register(_skip_last_collection)
    with _terminal_log() as terminal:
        try:
            with _interruptible():
                return work(terminal) or 0
        except AppError as error:
            message, code = str(error), error.exit_code
        except OSError as error:
            message, code = _explain(error)
        except MemoryError:
            message, code = "Out of memory. Run it again with more memory or a lower --nprocs.", 1
        except KeyboardInterrupt:
            message, code = "Interrupted. The same command continues from here.", TemporaryError.exit_code
        except Exception:
            LOGGER.debug("Unexpected failure", exc_info=True)
            raise
        LOGGER.error(message)
        return code


def _skip_last_collection() -> None:
    """Python spends 0.3 s on its way out, looking for garbage. Triton needs that, or it prints a page about leaks."""
    if "triton" not in sys.modules:
        gc.freeze()


def _explain(error: OSError) -> tuple[str, int]:
    cause = f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error)
    if error.errno in _NO_ROOM:
        return f"{cause}. Make room in the output and work folders, then run the same command again.", IO_ERROR
    if error.errno in _CANNOT_CREATE:
        return f"{cause}. Choose output and work folders that you can write to.", OutputError.exit_code
    return f"{cause}. Check the file and its disk, then run the same command again.", IO_ERROR


@contextmanager
def _interruptible() -> Iterator[None]:
    """Unwind on a scheduler's SIGTERM as on Ctrl-C, so that drafts and scratch files are removed.

    Either ends in KeyboardInterrupt, though Nipype, Numba and imports each turn that into an error of their own.
    """
    received = []

    def interrupt(number: int, _: object) -> None:
        received.append(number)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # it can arrive twice, and must not cut the clean-up short
        raise KeyboardInterrupt

    # A job in the background is meant to ignore Ctrl-C.
    heeded = [signal.SIGTERM] + [signal.SIGINT] * (signal.getsignal(signal.SIGINT) != signal.SIG_IGN)
    is_main = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, interrupt) for number in heeded if is_main}
    try:
        yield
    except Exception as error:
        if received:
            raise KeyboardInterrupt from error
        raise
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


class _Terminal(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        return prefix + record.getMessage()


class _LogFile(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """Stay quiet on a full disk: the step that it stops reports it."""


@contextmanager
def _terminal_log() -> Iterator[logging.Handler]:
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
