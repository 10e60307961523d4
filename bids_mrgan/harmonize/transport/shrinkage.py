"""Telling an effect from sampling noise.

Between spatial patterns of the mean matrix, the noise is nearly uncorrelated and its size changes smoothly, so both
are judged there, in cells: pairs of bands of patterns.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from .correlation import off_diagonal, to_correlation

BANDS = 14
# In units of a cell's standard error, roughly. The strict one holds where the difference as a whole may be chance.
MARGIN, STRICT_MARGIN = 1.5, 6
PRIOR_ENTRIES = 200  # the size of cell at which its own evidence counts as much as that of the other sites


def patterns(mean: Tensor) -> Tensor:
    """Columns of spatial patterns, from coarse to fine, of a mean Fisher-z matrix."""
    return torch.linalg.eigh(to_correlation(mean))[1].flip(1)


def _cells(parcels: int) -> tuple[Tensor, Tensor]:
    """Each entry's cell, and that cell's size."""
    band = np.searchsorted(np.unique(np.geomspace(1, parcels, BANDS).round()), np.arange(parcels), "right")
    low, high = np.minimum.outer(band, band), np.maximum.outer(band, band)
    cells = torch.tensor((low * (BANDS + 1) + high) * 2 + np.eye(parcels, dtype=int))
    return cells, torch.bincount(cells.ravel())[cells]


def _cell_means(values: Tensor) -> Tensor:
    cells, sizes = _cells(len(values))
    return torch.bincount(cells.ravel(), values.ravel())[cells] / sizes


def _excess(squares: Tensor, margin: float) -> Tensor:
    """By how much each cell's whitened mean square exceeds 1, less a margin for chance."""
    return _cell_means(squares) - 1 - margin / _cells(len(squares))[1].sqrt()


@dataclass(frozen=True)
class NoiseModel:
    """The sampling variance of a difference between mean matrices."""

    basis: Tensor
    variance: Tensor  # (patterns, patterns)
    chance: Tensor  # (draws,) the whitened mean square of pure noise

    @classmethod
    def of(cls, draws: Tensor, basis: Tensor) -> Self:
        squares = (basis.T @ draws @ basis).square()
        variance = squares.mean(0) + 1e-12
        level = variance.log().mean(1).exp()
        smooth = torch.outer(level, level)
        smooth *= _cell_means(variance / smooth)
        return cls(basis, smooth, (squares / smooth).mean((1, 2)))

    def whiten(self, difference: Tensor) -> Tensor:
        return self.basis.T @ difference @ self.basis * self.variance.rsqrt()

    def confidence(self, difference: Tensor) -> float:
        """From 0, where chance could explain the whole difference, to 1."""
        excess = float(self.whiten(difference).square().mean() - self.chance.mean())
        doubt = 3 * float(self.chance.std()) + 0.05
        return 1 - (doubt / excess) ** 2 if excess > doubt else 0.0

    def shrink(self, difference: Tensor, usual: Tensor | None = None) -> Tensor:
        """The part of a difference that chance cannot explain. `usual` is the variance of such effects, if known."""
        white = self.whiten(difference)
        excess = _excess(white.square(), MARGIN)
        if usual is None:
            return self._keep(
                white, torch.lerp(_excess(white.square(), STRICT_MARGIN), excess, self.confidence(difference))
            )
        sizes = _cells(len(white))[1]
        return self._keep(white, torch.lerp(usual / self.variance, excess, sizes / (sizes + PRIOR_ENTRIES)))

    def denoise(self, effect: Tensor) -> Tensor:
        """The best guess at an effect that is to be protected, so gets the benefit of the doubt."""
        white = self.whiten(effect)
        return self._keep(white, _excess(white.square(), 0))

    def _keep(self, white: Tensor, excess: Tensor) -> Tensor:
        kept = 1 - 1 / (1 + excess.clamp(min=0))
        return off_diagonal(self.basis @ (kept * white * self.variance.sqrt()) @ self.basis.T)


def usual_variance(differences: Sequence[Tensor], noises: Sequence[NoiseModel]) -> Tensor:
    """The variance, beyond their noise, that differences of one kind have in common."""
    squares = [noise.whiten(value).square() * noise.variance for value, noise in zip(differences, noises, strict=True)]
    variance = torch.stack([noise.variance for noise in noises]).mean(0)
    return _excess(torch.stack(squares).mean(0) / variance, MARGIN / len(squares) ** 0.5).clamp(min=0) * variance
