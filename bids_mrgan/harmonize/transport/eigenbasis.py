"""The coordinates in which sampling error is weighed.

Edges are strongly correlated, but in the eigenvectors of the mean matrix a scan's entries are nearly uncorrelated, and
their variance changes smoothly. So matrices are rotated there, and entries are pooled in *cells*: pairs of bands of
eigenvectors. Every variance is a smooth pattern that all scans share, times one factor for each cell.
"""

from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ...nn.linear import product
from ..storage import stored

BANDS = 8  # geometric, so that the first few eigenvectors, along which people differ most, each have their own


@cache
def _cells(parcels: int) -> tuple[Tensor, Tensor]:
    band = np.searchsorted(np.unique(np.geomspace(1, parcels, BANDS).round()), np.arange(parcels), "right")
    low, high = np.minimum.outer(band, band), np.maximum.outer(band, band)
    # The diagonal holds the eigenvalues, which move together when all correlations weaken.
    codes = (low * (BANDS + 1) + high) * 2 + np.eye(parcels, dtype=int)
    cells = torch.tensor(np.unique(codes, return_inverse=True)[1].reshape(parcels, parcels))
    return cells, torch.bincount(cells.ravel()).float()


@cache
def _runs(parcels: int) -> tuple[np.ndarray, Tensor]:
    """Where each run of entries in one cell starts in a flattened matrix, and (runs, cells) weights for their mean."""
    cells, sizes = _cells(parcels)
    starts = np.flatnonzero(np.diff(cells.ravel().numpy(), prepend=-1))
    return starts, torch.eye(len(sizes))[cells.ravel()[starts]] / sizes


@dataclass(frozen=True)
class Eigenbasis:
    """The eigenvectors of a mean matrix, from the coarsest pattern to the finest, and their cells."""

    vectors: Tensor = stored("vectors")  # (parcels, parcels)

    @classmethod
    def of(cls, mean: Tensor) -> Self:
        """From a mean correlation matrix."""
        return cls(torch.linalg.eigh(mean)[1].flip(1).contiguous())

    @property
    def cells(self) -> Tensor:
        """(parcels, parcels): the cell of each entry."""
        return _cells(len(self.vectors))[0]

    @property
    def sizes(self) -> Tensor:
        """(cells,): the entries in each."""
        return _cells(len(self.vectors))[1]

    def rotate(self, matrices: Tensor) -> Tensor:
        """U'MU, for symmetric M."""
        return product(product(matrices, self.vectors).mT, self.vectors)

    def unrotate(self, matrices: Tensor) -> Tensor:
        return product(product(matrices, self.vectors.T).mT, self.vectors.T)

    def cell_means(self, matrices: Tensor) -> Tensor:
        """(..., parcels, parcels) to (..., cells)."""
        starts, weights = _runs(len(self.vectors))
        return torch.from_numpy(np.add.reduceat(matrices.flatten(-2).numpy(), starts, -1)) @ weights

    def smooth(self, variance: Tensor) -> Tensor:
        """A variance for each rotated entry, as a product of its row's and column's levels and its cell's factor."""
        level = (variance + 1e-12).log().mean(1).exp()
        pattern = torch.outer(level, level)
        return pattern * self.cell_means((variance + 1e-12) / pattern)[self.cells]
