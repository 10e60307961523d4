"""Stand-ins for missing parcels and edges. Whole-matrix methods need them; none reaches the output."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ..base import Study
from ..chunks import Subset, read, refuse_infinite, spans
from ..parallel import each
from .correlation import identity, nearest_correlation, off_diagonal, to_correlation, to_fisher, unit_diagonal

BORROWED_SCANS = 3  # the weight of the other sites on an edge that a site wholly lacks
COMPLETION_ROUNDS = 4


@dataclass(frozen=True)
class Filling:
    """What one site's gaps are filled from."""

    typical: Tensor  # (parcels, parcels) the site's mean correlation matrix
    constant: Tensor  # (parcels, parcels) edges that never vary, and so are treated as missing

    def gaps(self, z: np.ndarray) -> Tensor:
        return torch.from_numpy(np.isnan(z)) | self.constant

    def restore(self, harmonized: Tensor, z: np.ndarray) -> np.ndarray:
        """Put back what the scans `z` lacked, and their constant edges."""
        return np.where(self.gaps(z).numpy(), z, harmonized.numpy())

    def measure(self, fc: np.ndarray) -> Tensor:
        """Some scans' Fisher z, with nothing missing."""
        return torch.stack(each(lambda z: to_fisher(self.complete(z)), fc))

    def complete(self, z: np.ndarray) -> Tensor:
        """One scan's correlation matrix, with nothing missing."""
        gaps = self.gaps(z).fill_diagonal_(False)
        r = torch.tensor(z).tanh_().fill_diagonal_(1)
        if not gaps.any():
            return r
        absent = gaps.sum(1) == len(z) - 1
        if absent.all():
            return self.typical
        present = r[~absent][:, ~absent]
        if (holes := gaps[~absent][:, ~absent]).any():
            present = _complete_edges(torch.where(holes, self.typical[~absent][:, ~absent], present), holes)
        return _complete_parcels(present, absent, self.typical) if absent.any() else present


def _complete_edges(r: Tensor, holes: Tensor) -> Tensor:
    for _ in range(COMPLETION_ROUNDS):
        values, vectors = torch.linalg.eigh(r)
        r = torch.where(holes, (vectors * values * (values > 1)) @ vectors.T, r)
    return r


def _complete_parcels(present: Tensor, absent: Tensor, typical: Tensor) -> Tensor:
    """Each absent parcel becomes its usual mix of the others, plus its usual signal of its own."""
    known = typical[~absent][:, ~absent]
    mixing = identity(typical)[:, ~absent]
    mixing[absent] = torch.linalg.solve(known + 0.05 * identity(known), typical[~absent][:, absent]).T
    own = (typical - mixing @ known @ mixing.T) * torch.outer(absent, absent)
    return unit_diagonal(mixing @ present @ mixing.T + own)


@dataclass(frozen=True)
class Survey:
    """Each site's observed edges."""

    sums: np.ndarray  # (sites, parcels, parcels)
    counts: np.ndarray
    constant: Tensor

    @cached_property
    def pooled(self) -> np.ndarray:
        return self.sums.sum(0) / self.counts.sum(0).clip(1)

    def filling(self, site: int, fallback: np.ndarray, constant: Tensor) -> Filling:
        borrowed = BORROWED_SCANS * (1 - self.counts[site] / max(self.counts[site].max(), 1))
        mean = torch.tensor((self.sums[site] + borrowed * fallback) / (self.counts[site] + borrowed)).float()
        return Filling(nearest_correlation(to_correlation(off_diagonal(mean) * ~constant)), constant)


def survey(study: Study) -> Survey:
    shape = (study.sites.max() + 1, *study.fc.shape[1:])
    sums, counts = np.zeros(shape), np.zeros(shape, np.int32)
    low, high = np.full((2, *shape[1:]), np.nan, np.float32)
    for site in range(shape[0]):
        scans = Subset(study.fc, np.flatnonzero(study.sites == site))
        for span in spans(scans):
            chunk = read(study.fc, scans.rows[span])
            refuse_infinite(np.isinf(chunk).any((1, 2)), scans.rows[span])
            seen = ~np.isnan(chunk)
            sums[site] += chunk.sum(0, where=seen, dtype=float)
            counts[site] += seen.sum(0, dtype=np.int32)
            low, high = np.fmin(low, np.fmin.reduce(chunk)), np.fmax(high, np.fmax.reduce(chunk))
    return Survey(sums, counts, torch.from_numpy((low == high) & (counts.sum(0) > 1)).fill_diagonal_(False))
