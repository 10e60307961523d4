"""A study's raw matrices as one array on disk."""

import errno
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..derivatives.tsv import read_matrix
from ..files.atomic import atomic
from ..harmonize.chunks import Matrices, spans
from ..progress import progress


@dataclass(frozen=True)
class Stack:
    """A .npy file of (scans, parcels, parcels), mapped only while rows are copied out.

    A lasting map would count every page that was ever read against the job's memory.
    """

    path: Path
    shape: tuple[int, ...]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any, /) -> np.ndarray:
        taken = np.load(self.path, mmap_mode="r")[rows]
        return np.array(taken) if isinstance(taken, np.memmap) else taken


def write_stack(path: Path, files: Sequence[Path], names: Sequence[str]) -> Stack:
    shape = (len(files), len(names), len(names))
    with atomic(path) as draft, draft.open("wb") as stream:
        if shutil.disk_usage(path.parent).free < (size := 4 * np.prod(shape)):
            raise OSError(errno.ENOSPC, f"The matrices need {size / 1e9:.2g} GB here", str(path.parent))
        np.lib.format.write_array_header_1_0(stream, {"descr": "<f4", "fortran_order": False, "shape": shape})
        for file in progress(files, "Reading matrices", unit="scan"):
            stream.write(read_matrix(file, names).astype("<f4", copy=False).data)
    return Stack(path, shape)


def chunks(fc: Matrices, what: str, rows: np.ndarray | None = None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Row numbers and their matrices, a few at a time: all of them, or only `rows`."""
    step = len(next(spans(fc)))
    rows = np.arange(fc.shape[0]) if rows is None else rows
    for start in progress(range(0, len(rows), step), what, unit="chunk"):
        yield rows[start : start + step], fc[rows[start : start + step]]
