"""Finding a harmonizer by its name, or by the folder that it was saved in."""

from os import PathLike
from pathlib import Path
from pkgutil import resolve_name

from ..errors import UsageError
from ..wording import listed
from .base import Harmonizer
from .methods import METHODS
from .storage import damaged, read_model


def harmonizer_class(method: str) -> type[Harmonizer]:
    if method not in METHODS:
        raise UsageError(f"There is no method {method!r}. Choose one of {listed(METHODS)}.")
    return resolve_name(f"{__package__}.{METHODS[method]}")


def load_model(folder: str | PathLike[str]) -> Harmonizer:
    """Open a model that `save` wrote. Nothing in the folder is run as code."""
    description, arrays = read_model(Path(folder))
    try:
        return harmonizer_class(description["method"]).restore(description, arrays)
    except (LookupError, TypeError, ValueError, RuntimeError) as error:
        raise damaged(Path(folder), f"model.json does not describe its arrays ({error})") from error
