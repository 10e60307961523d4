"""A model on disk: model.json and one safetensors file. Neither can hold code."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import MISSING, field, fields
from pathlib import Path
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np
import safetensors.numpy

from ..errors import DataError, MissingInputError
from ..files.atomic import atomic, write_json

FORMAT_VERSION = 2
Arrays = dict[str, np.ndarray]


def _arrays_file(folder: Path, digest: str) -> Path:
    return folder / f"arrays-{digest[:16]}.safetensors"


def write_model(folder: Path, description: dict[str, Any], arrays: Arrays) -> None:
    """Replace the model in `folder`. If this is interrupted, the earlier model is still whole."""
    content = safetensors.numpy.save({name: np.asarray(array, order="C") for name, array in arrays.items()})
    digest = hashlib.sha256(content).hexdigest()
    with atomic(_arrays_file(folder, digest)) as draft:
        draft.write_bytes(content)
    write_json(folder / "model.json", {"format_version": FORMAT_VERSION, "arrays_sha256": digest, **description})
    for old in set(folder.glob("arrays-*.safetensors")) - {_arrays_file(folder, digest)}:
        old.unlink()


def damaged(folder: Path, cause: str) -> DataError:
    return DataError(f"The model in {folder} is damaged: {cause}. Copy the whole folder again, or fit it anew.")


def description_path(folder: Path) -> Path:
    """Refuses a folder that holds no model."""
    path = folder / "model.json"
    if not path.is_file():
        raise MissingInputError(f"{folder} has no model.json. Name a model's own folder, such as OUT_DIR/models/mrgan.")
    return path


def read_model(folder: Path) -> tuple[dict[str, Any], Arrays]:
    path = description_path(folder)
    try:
        description = json.loads(path.read_bytes())
        if (version := description["format_version"]) not in range(1, FORMAT_VERSION + 1):
            raise DataError(
                f"The model in {folder} has format version {version}, and this release reads up to "
                f"version {FORMAT_VERSION}. Upgrade bids_mrgan."
            )
        digest = f"{int(description['arrays_sha256'], 16):064x}"
    except DataError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        raise damaged(folder, f"model.json cannot be read ({error})") from error
    file = _arrays_file(folder, digest)
    if not file.is_file():
        raise damaged(folder, f"{file.name} is missing")
    content = file.read_bytes()
    if hashlib.sha256(content).hexdigest() != digest:
        raise damaged(folder, f"{file.name} does not match its checksum")
    return description, safetensors.numpy.load(content)


def nest(prefix: str, arrays: Arrays) -> Arrays:
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def unnest(prefix: str, arrays: Arrays) -> Arrays:
    return {name.removeprefix(f"{prefix}/"): array for name, array in arrays.items() if name.startswith(f"{prefix}/")}


def stored(name: str, *, optional: bool = False) -> Any:
    """A dataclass field that is stored under `name`. The file format is these names, whatever the fields are called."""
    return field(default=None if optional else MISSING, metadata={"stored": name})


def to_arrays(record: Any) -> Arrays:
    """Name the arrays of a dataclass whose `stored` fields are arrays, such dataclasses, lists of those, or None."""
    if hasattr(record, "shape"):
        return {"": np.asarray(record)}
    if isinstance(record, list):
        parts = {str(place): value for place, value in enumerate(record)}
    else:
        parts = {entry.metadata["stored"]: getattr(record, entry.name) for entry in fields(record)}
    nested = (nest(name, to_arrays(value)) for name, value in parts.items() if value is not None)
    return {name.removesuffix("/"): array for arrays in nested for name, array in arrays.items()}


def from_arrays[T](kind: type[T], arrays: Arrays, convert: Callable[[np.ndarray], Any]) -> T:
    """The inverse of `to_arrays`. `convert` makes each array what the fields hold, such as a tensor."""
    values: dict[str, Any] = {}
    hints = get_type_hints(kind)
    for entry in fields(kind):  # type: ignore[arg-type]
        name, hint = entry.metadata["stored"], hints[entry.name]
        inner, part = unnest(name, arrays), (get_args(hint) or (hint,))[0]
        if name in arrays:
            values[entry.name] = convert(arrays[name])
        elif get_origin(hint) is list:
            count = len({key.partition("/")[0] for key in inner})
            values[entry.name] = [from_arrays(part, unnest(str(place), inner), convert) for place in range(count)]
        elif inner:
            values[entry.name] = from_arrays(part, inner, convert)
    return kind(**values)
