"""Turning whatever goes wrong while an input is read into a message that names the file."""

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..errors import AppError, DataError, MissingInputError


def require_file(path: Path) -> None:
    """Refuse a link whose target is absent, which the system would report as no file at all."""
    if path.is_symlink() and not path.exists():
        raise MissingInputError(
            f"{path} is a link to content that is not here. In a DataLad dataset, fetch it with `datalad get`; "
            "in a container, mount the whole dataset."
        )


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Wrap the calls that open and decode `path`, and nothing that writes."""
    require_file(path)
    try:
        yield
    except AppError, MemoryError:
        raise
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        cause = error.strerror or "no such file, or no access"
        raise MissingInputError(f"Cannot read {path}: {cause}. Check the path and its permissions.") from error
    except Exception as error:  # each decoder has its own exceptions, with no base class in common
        cause = str(error).partition("\n")[0].rstrip(".") or type(error).__name__
        raise DataError(f"{path} is cut short or damaged ({cause}). Copy or make it again.") from error


def read_text(path: Path) -> str:
    """Read text in the encoding of its byte-order mark, or else UTF-8 or Windows-1252. Lines end in a line feed."""
    from bs4 import UnicodeDammit

    with reading(path):
        text = UnicodeDammit(path.read_bytes() or b"\n", user_encodings=["utf-8", "windows-1252"]).unicode_markup
    return io.StringIO(text, newline=None).read()


def read_json(path: Path) -> dict[str, Any]:
    """Read a file that holds one JSON object."""
    with reading(path):
        try:
            content = json.loads(path.read_bytes())
        except json.JSONDecodeError as error:
            raise DataError(
                f"{path} is not valid JSON ({error}). If you typed it, look there for a comment or a stray comma. "
                "Otherwise it is cut short or damaged: copy or make it again."
            ) from error
    if not isinstance(content, dict):
        raise DataError(f'{path} must hold one JSON object, such as {{"key": "value"}}.')
    return content
