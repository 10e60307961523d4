"""Averaging voxels or vertices within parcels, a block at a time.

A location counts only if it is finite throughout the run and varies.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from ..atlas.atlas import Numbers

Blocks = Iterable[NDArray[Any]]


@dataclass(frozen=True)
class Sums:
    """`totals` is (frames, parcels), and `counts` the locations that went into each parcel's."""

    totals: NDArray[np.float64]
    counts: NDArray[Any]

    def means(self, sizes: NDArray[Any], min_coverage: float) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The series, NaN for a parcel covered too little, and each parcel's covered share of its `sizes`."""
        coverage = self.counts / np.maximum(sizes, 1)
        return self.totals / np.where((coverage >= min_coverage) & (coverage > 0), self.counts, np.nan), coverage


def parcel_sizes(numbers: Numbers, parcels: int) -> NDArray[np.intp]:
    return np.bincount(numbers.ravel(), minlength=parcels + 1)[1:]


def sum_frames(read: Callable[[], Blocks], numbers: Numbers, parcels: int) -> Sums:
    """Sum data that `read` yields as (some frames, all locations). `numbers` is each location's parcel, or 0."""
    sums, broken = _sum_frames(read(), numbers, parcels)
    if len(broken):
        # Rare: a location turned NaN part of the way through, and must leave the earlier frames too.
        numbers = numbers.copy()
        numbers[broken] = 0
        sums, _ = _sum_frames(read(), numbers, parcels)
    return sums


def sum_locations(blocks: Blocks, numbers: Numbers, parcels: int) -> Sums:
    """Sum data that come as (some locations, all frames), from the first location on."""
    totals, counts, start = np.zeros((parcels, 1)), np.zeros(parcels), 0
    for block in blocks:
        own = numbers[start : start + len(block)]
        high, low = block.max(axis=1), block.min(axis=1)
        rows = np.flatnonzero((own > 0) & (high > low) & np.isfinite(high) & np.isfinite(low))
        totals = totals + csr_array((np.ones(len(rows)), (own[rows] - 1, rows)), shape=(parcels, len(block))) @ block
        counts += parcel_sizes(own[rows], parcels)
        start += len(block)
    return Sums(totals.T, counts)


def _sum_frames(blocks: Blocks, numbers: Numbers, parcels: int) -> tuple[Sums, NDArray[np.intp]]:
    """The sums, and the locations that spoilt them by ceasing to be finite after the first frame."""
    rows: list[NDArray[np.float64]] = []
    for block in blocks:
        if not rows:
            used = np.flatnonzero((numbers > 0) & np.isfinite(block[0]))
            used = used[np.argsort(numbers[used], kind="stable")]
            present, starts = np.unique(numbers[used], return_index=True)
            first, flat, broken = block[0, used], np.arange(len(used)), np.zeros(len(used), dtype=bool)
        values = block.take(used, axis=1)
        with np.errstate(invalid="ignore"):
            rows.append(np.add.reduceat(values, starts, axis=1, dtype=np.float64))
        flat = flat[(values[:, flat] == first[flat]).all(axis=0)]
        if not np.isfinite(rows[-1]).all():
            broken |= ~np.isfinite(values).all(axis=0)
    totals = np.zeros((sum(map(len, rows)), parcels))
    totals[:, present - 1] = np.concatenate(rows)
    totals -= np.bincount(numbers[used[flat]], first[flat], minlength=parcels + 1)[1:]
    counts = parcel_sizes(numbers[used], parcels) - parcel_sizes(numbers[used[flat]], parcels)
    return Sums(totals, counts), used[broken]
