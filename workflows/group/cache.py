"""What the work folder keeps from one run of the group level for the next."""

import json
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import safetensors.numpy

from bids_mrgan.derivatives.stamps import Stamps, stamp_files
from bids_mrgan.files.atomic import atomic, write_json

T = TypeVar("T")


class Checksums:
    """Checksums of files, read again only if they look different from the last run's."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "stamps.json"
        try:
            self._stamps: Stamps = json.loads(self._path.read_bytes())
        except (OSError, ValueError):
            self._stamps = {}

    def __call__(self, files: Sequence[Path]) -> list[str]:
        self._stamps = stamp_files(Path(), map(str, files), self._stamps)
        return [self._stamps[str(file)]["content"] for file in files]

    def save(self) -> None:
        write_json(self._path, self._stamps)


def keep(path: Path, make: Callable[[], Any]) -> Path:
    """Store a dataclass of arrays and JSON values at `path`, unless it is there already."""
    if not path.exists():
        fields = vars(make())
        arrays = {name: np.ascontiguousarray(value) for name, value in fields.items() if isinstance(value, np.ndarray)}
        others = {name: json.dumps(value) for name, value in fields.items() if name not in arrays}
        with atomic(path) as draft:
            draft.write_bytes(safetensors.numpy.save(arrays, others))
        remove_older(path)
    return path


def recall(kind: Callable[..., T], path: Path) -> T:
    with safetensors.safe_open(path, "numpy") as file:
        others = {name: json.loads(text) for name, text in (file.metadata() or {}).items()}
        return kind(**{name: file.get_tensor(name) for name in file.keys()}, **others)  # noqa: SIM118


def remove_older(path: Path) -> None:
    """Remove the results that differ from `path` only in their digest."""
    for other in set(path.parent.glob(f"{path.name.rpartition('-')[0]}-*")) - {path}:
        shutil.rmtree(other) if other.is_dir() else other.unlink()
