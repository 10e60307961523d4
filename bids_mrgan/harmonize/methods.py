"""Finding a harmonizer by its name, or by the folder that it was saved in.

A method is a module or package here that defines one subclass of `Harmonizer`. Listing the methods imports none.
"""

from importlib import import_module
from os import PathLike
from pathlib import Path
from pkgutil import iter_modules
from typing import TYPE_CHECKING

from ..errors import UsageError
from ..wording import listed

if TYPE_CHECKING:
    from .base import Harmonizer

DEFAULT_METHOD = "mrgan"
BASELINE_METHOD = "combat"  # every report compares with it
_SHARED = {"base", "methods", "storage", "training", "version1"}


def find_methods() -> tuple[str, ...]:
    """Their names, the default first and the baseline last. The first that a user asks for leads the report."""
    found = {module.name for module in iter_modules(import_module(str(__package__)).__path__)} - _SHARED
    return tuple(sorted(found, key=lambda name: (name != DEFAULT_METHOD, name == BASELINE_METHOD, name)))


METHODS = find_methods()


def harmonizer_class(method: str) -> type[Harmonizer]:
    """The class that `--method` knows by this name."""
    if method not in METHODS:
        raise UsageError(f"There is no method {method!r}. Choose one of {listed(METHODS)}.")
    module = import_module(f".{method}", __package__)
    members = (getattr(module, name) for name in getattr(module, "__all__", dir(module)))
    return next(one for one in members if isinstance(one, type) and vars(one).get("method") == method)


def load_model(folder: str | PathLike[str]) -> "Harmonizer":  # noqa: UP037 (inspect.signature would evaluate it)
    """Open a model that `save` wrote, in this release or an earlier one. Nothing in the folder is run as code."""
    from .storage import damaged, read_model
    from .version1 import upgrade

    description, arrays = read_model(Path(folder))
    try:
        if description["format_version"] == 1:
            description, arrays = upgrade(description, arrays)
        return harmonizer_class(description["method"]).restore(description, arrays)
    except (LookupError, TypeError, ValueError, RuntimeError, AttributeError) as error:
        raise damaged(Path(folder), f"model.json does not describe its arrays ({error})") from error
