"""Least squares on every edge at once, in one pass over the scans. A missing value takes no part."""

from dataclasses import dataclass

import numba
import numpy as np

from ..compiling import cached_kernel
from ..progress import progress
from .base import Study
from .chunks import read, refuse_infinite, spans

GAPPED_EDGES = 4096  # solved at a time; each has a design matrix of its own
kernel = cached_kernel(parallel=True, fastmath={"contract"})


@dataclass(frozen=True)
class EdgeFit:
    """Edge = site mean + covariates @ slopes + residual, over the upper triangle."""

    slopes: np.ndarray  # (columns, edges)
    counts: np.ndarray  # (sites, edges) scans that have the edge
    means: np.ndarray  # (sites, edges) at covariates of zero; 0 where the count is 0
    squares: np.ndarray  # (sites, edges) sum of squared residuals


def to_matrices(edges: np.ndarray, parcels: int) -> np.ndarray:
    """(..., edges) to symmetric (..., parcels, parcels) float32 with a zero diagonal."""
    place = np.full((parcels, parcels), edges.shape[-1])
    upper = np.triu_indices(parcels, 1)
    place[upper] = place.T[upper] = np.arange(edges.shape[-1])
    padded = np.concatenate([edges, np.zeros((*edges.shape[:-1], 1))], -1, dtype=np.float32)
    return padded.take(place, axis=-1)


@kernel
def _accumulate(fc: np.ndarray, sites: np.ndarray, x: np.ndarray, sums: np.ndarray, gaps: np.ndarray) -> None:
    scans, n, _ = fc.shape
    for turn in numba.prange(n):
        # Long and short rows alternate, so that every thread gets an equal share of the triangle.
        i = np.int64(turn // 2) if turn % 2 else n - 1 - np.int64(turn // 2)
        start, length = i * (2 * n - i - 1) // 2, n - 1 - i
        y = np.empty(length)
        for scan in range(scans):
            row, absent = fc[scan, i, i + 1 :], 0
            for j in range(length):
                present = abs(row[j]) < np.inf
                y[j] = row[j] if present else 0.0
                absent += not present
            gaps[scan, i] = absent > 0
            for column in range(x.shape[1]):
                total, weight = sums[sites[scan], column, start : start + length], x[scan, column]
                for j in range(length):
                    total[j] += weight * y[j]
            total = sums[sites[scan], -1, start : start + length]
            for j in range(length):
                total[j] += y[j] * y[j]


def _solve(grams: np.ndarray, sums: np.ndarray, slopes: np.ndarray | None) -> tuple[np.ndarray, ...]:
    """`grams` is (sites, q, q, edges or 1) and `sums` (sites, q + 1, edges); index 0 is the intercept."""
    counts, x_sums, xx = grams[:, 0, 0], grams[:, 0, 1:], grams[:, 1:, 1:]
    y_sums, xy, yy = sums[:, 0], sums[:, 1:-1], sums[:, -1]
    x_means = x_sums / counts.clip(1)[:, None]
    if slopes is None:
        within = xx.sum(0) - np.einsum("spe,sqe->pqe", x_sums, x_means)
        # The design has been checked, so only an edge that most scans lack can be short of rank.
        inverse = np.linalg.pinv(within.transpose(2, 0, 1), rtol=1e-10, hermitian=True).transpose(1, 2, 0)
        slopes = np.einsum("pq...,q...->p...", inverse, xy.sum(0) - np.einsum("sp...,s...->p...", x_means, y_sums))
    means = y_sums / counts.clip(1) - np.einsum("sp...,p...->s...", x_means, slopes)
    unexplained = np.einsum("spq...,q...->sp...", xx, slopes) - 2 * xy
    squares = yy + np.einsum("spe,pe->se", unexplained, slopes) - counts * means**2
    return slopes, np.broadcast_to(counts.round(), means.shape).copy(), means, squares.clip(0)


def fit_edges(study: Study, slopes: np.ndarray | None = None) -> EdgeFit:
    """Fit site means and covariate slopes in float64, or only the means when `slopes` is given."""
    parcels, site_count = study.fc.shape[1], study.sites.max() + 1
    upper = np.triu_indices(parcels, 1)
    x = np.column_stack([np.ones(len(study.sites)), study.covariates])
    sums = np.zeros((site_count, x.shape[1] + 1, len(upper[0])))
    masks: dict[int, np.ndarray] = {}
    for rows in progress(list(spans(study.fc)), "Fitting edges", unit="chunk"):
        chunk, gaps = read(study.fc, rows), np.zeros((len(rows), parcels), bool)
        _accumulate(_readonly(chunk), study.sites[rows], x[rows], sums, gaps)
        gapped = gaps.any(1)
        refuse_infinite(np.isinf(chunk[gapped]).any((1, 2)), rows[gapped])
        masks |= {row: np.packbits(np.isnan(z[upper])) for row, z in zip(rows[gapped], chunk[gapped], strict=True)}

    products = x[:, :, None] * x[:, None, :]
    grams = np.stack([products[study.sites == site].sum(0) for site in range(site_count)])[..., None]
    parts = [np.array(part) for part in _solve(grams, sums, slopes)]
    if masks:
        scans, bits = np.array(list(masks)), np.stack(list(masks.values()))
        gapped_edges = np.flatnonzero(np.unpackbits(np.bitwise_or.reduce(bits)))
        for edges in np.array_split(gapped_edges, 1 + len(gapped_edges) // GAPPED_EDGES):
            absent = (bits[:, edges // 8] >> (7 - edges % 8).astype(np.uint8)) & 1
            at_site = (study.sites[scans] == site for site in range(site_count))
            lost = np.stack([np.tensordot(products[scans[here]], absent[here], (0, 0)) for here in at_site])
            solved = _solve(grams - lost, sums[..., edges], None if slopes is None else slopes[:, edges])
            for part, values in zip(parts, solved, strict=True):
                part[:, edges] = values
    return EdgeFit(*parts)


@kernel
def _rescale(
    fc: np.ndarray,
    sites: np.ndarray,
    x: np.ndarray,
    slopes: np.ndarray,
    gains: np.ndarray,
    offsets: np.ndarray,
    out: np.ndarray,
    infinite: np.ndarray,
) -> None:
    scans, n, _ = fc.shape
    for i in numba.prange(n):
        own = np.empty(n, np.float32)
        for scan in range(scans):
            row, result, gain, offset = fc[scan, i], out[scan, i], gains[sites[scan], i], offsets[sites[scan], i]
            count = 0
            for j in range(n):
                own[j] = row[j]
                count += abs(row[j]) == np.inf
            infinite[scan, i] = count > 0
            for column in range(x.shape[1]):
                slope, value = slopes[column, i], x[scan, column]
                for j in range(n):
                    own[j] -= value * slope[j]
            for j in range(n):
                result[j] = row[j] + (gain[j] * own[j] + offset[j])


def rescale_edges(
    fc: np.ndarray,
    sites: np.ndarray,
    covariates: np.ndarray,
    slopes: np.ndarray,
    gains: np.ndarray,
    offsets: np.ndarray,
    out: np.ndarray,
) -> np.ndarray:
    """out = fc + gains[site] * (fc - covariates @ slopes) + offsets[site]. Returns which scans hold an infinity."""
    infinite = np.zeros(fc.shape[:2], bool)
    _rescale(_readonly(fc), sites, covariates.astype(np.float32, order="C"), slopes, gains, offsets, out, infinite)
    return infinite.sum(1) > 0


def _readonly(array: np.ndarray) -> np.ndarray:
    # Numba would otherwise compile each kernel twice: for arrays and for read-only memory maps.
    view = array.view()
    view.flags.writeable = False
    return view
