"""Reading a stack of matrices a few at a time, so that it may be larger than memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from ..errors import DataError

CHUNK_VALUES = 2**24


class Matrices(Protocol):
    """An array or memory map of shape (scans, parcels, parcels), or anything that reads like one."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows: Any, /) -> Any: ...


@dataclass(frozen=True)
class Subset:
    """Some of the scans of a stack, read only when they are asked for."""

    fc: Matrices
    rows: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.rows), *self.fc.shape[1:])

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: Any, /) -> np.ndarray:
        return self.fc[np.asarray(self.rows)[rows]]


def check_shape(fc: Matrices) -> None:
    shape = getattr(fc, "shape", None)
    if shape is None or len(shape) != 3 or shape[1] != shape[2] or shape[1] < 3:
        found = f"a {type(fc).__name__}" if shape is None else f"shape {tuple(shape)}"
        raise DataError(f"fc must be an array of shape (scans, parcels, parcels), with 3 parcels or more; got {found}.")


def spans(fc: Matrices, values: int = CHUNK_VALUES) -> Iterator[np.ndarray]:
    """Consecutive scan numbers, in groups of about `values` matrix entries."""
    scans, parcels = fc.shape[:2]
    step = max(1, values // parcels**2)
    return (np.arange(start, min(start + step, scans)) for start in range(0, scans, step))


def read(fc: Matrices, rows: np.ndarray) -> np.ndarray:
    """Those scans as float32. The result may be a view of `fc`: do not write to it."""
    consecutive = isinstance(fc, np.ndarray) and (np.diff(rows) == 1).all()
    chunk = np.ascontiguousarray(fc[rows[0] : rows[-1] + 1] if consecutive else fc[rows], np.float32)
    # One row against its column finds a triangle or a non-matrix, without a second pass over the data.
    middle = chunk.shape[-1] // 2
    lopsided = ~np.isclose(chunk[:, middle], chunk[:, :, middle], atol=1e-4, equal_nan=True)
    refuse(lopsided.sum(1) > 0, rows, "is not symmetric. Give whole matrices, not triangles")
    diagonal = np.abs(np.einsum("nii->ni", chunk)) > 1e-6
    refuse(diagonal.sum(1) > 0, rows, "does not have a zero diagonal. Give Fisher z, and set the diagonal to 0")
    return chunk


def refuse(faulty: np.ndarray, rows: np.ndarray, fault: str) -> None:
    if faulty.any():
        raise DataError(f"Matrix {rows[faulty.argmax()]} of fc {fault}.")


def refuse_infinite(faulty: np.ndarray, rows: np.ndarray) -> None:
    refuse(faulty, rows, "has an infinite value. Cap correlations just short of 1 before taking Fisher z")
