"""Correlation matrices as tensors: conversions, the way back to a valid one, and imputing what one lacks."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ...nn.linear import product
from ...progress import progress
from ...stats.edges import spans, to_matrices
from ..storage import stored
from ..training import TrainingData

LIMIT = 0.9999  # of |r|, which keeps Fisher z finite
PROJECTION_ROUNDS = 5  # two or three usually reach the tolerance
COMPLETION_ROUNDS = 4  # of filling single edges from the matrix's main components; more change little
DIAGONAL_TOLERANCE = 0.01  # RMS; the rest is scaled away


def each[A, B](function: Callable[[A], B], items: Iterable[A], what: str | None = None, unit: str = "scan") -> list[B]:
    """Map over `items` on torch's threads, each call single-threaded. `what` labels a progress bar.

    A small eigendecomposition gains little from threads of its own.
    """
    items, threads = list(items), torch.get_num_threads()
    pool = ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,))
    try:
        results = pool.map(function, items)
        return list(progress(results, what, total=len(items), unit=unit) if what else results)
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)


def as_matrices(edges: np.ndarray) -> Tensor:
    """(..., edges) to a float32 tensor of shape (..., parcels, parcels)."""
    return torch.from_numpy(to_matrices(edges))


def combine(weights: np.ndarray | Tensor, matrices: Tensor) -> Tensor:
    """Weighted sums of a stack: (..., k) and (k, parcels, parcels) to (..., parcels, parcels)."""
    return torch.tensordot(torch.as_tensor(weights, dtype=matrices.dtype), matrices, 1)


def identity(like: Tensor) -> Tensor:
    return torch.eye(like.shape[-1], dtype=like.dtype, device=like.device)


def off_diagonal(matrices: Tensor) -> Tensor:
    return matrices * (1 - identity(matrices))


def with_diagonal(correlations: Tensor) -> Tensor:
    """Put ones on a diagonal of zeros."""
    return correlations + identity(correlations)


def to_correlation(z: Tensor) -> Tensor:
    return z.tanh() + identity(z)


def to_fisher(r: Tensor) -> Tensor:
    r = off_diagonal((r + r.mT) / 2).clamp(-LIMIT, LIMIT)
    # Several times faster than atanh, which torch does not vectorise.
    return ((1 + r) / (1 - r)).log() / 2


def scaled(matrices: Tensor, factors: Tensor) -> Tensor:
    """The covariance after each parcel's signal is multiplied by its factor."""
    return matrices * factors[..., :, None] * factors[..., None, :]


def mixed(matrix: Tensor, mixing: Tensor) -> Tensor:
    """The covariance after the signals are multiplied by `mixing`."""
    return product(product(mixing, matrix), mixing.T)


def unit_diagonal(covariances: Tensor) -> Tensor:
    return scaled(covariances, covariances.diagonal(dim1=-2, dim2=-1).clamp(min=1e-6).rsqrt())


def nearest_correlation(matrix: Tensor) -> Tensor:
    """A valid correlation matrix close to the nearest one, for a symmetric matrix with a unit diagonal.

    One threshold comes off every eigenvalue, so that the trace is kept. Clipping at zero and rescaling would weaken
    every correlation instead.
    """
    if not torch.linalg.cholesky_ex(matrix + 1e-4 * identity(matrix)).info:
        return matrix
    size = len(matrix)
    correction = matrix.new_zeros(size)
    for _ in range(PROJECTION_ROUNDS):
        values, vectors = torch.linalg.eigh(matrix + correction.diag())
        threshold = ((values.flip(0).cumsum(0) - size) / torch.arange(1, size + 1)).max()
        kept = values > threshold
        factor = vectors[:, kept] * (values[kept] - threshold).sqrt()
        shortfall = 1 - factor.square().sum(1)
        if shortfall.square().mean() < DIAGONAL_TOLERANCE**2:
            break
        # Close to Newton's step: a diagonal entry responds as far as its parcel lies in the span that is kept.
        correction += shortfall / vectors[:, kept].square().sum(1).clamp(min=0.15)
    return unit_diagonal(factor @ factor.T + 1e-6 * identity(matrix))


def negative_mass(r: Tensor) -> float:
    """Negative eigenvalues as a share of the trace: zero for anything computed from time series."""
    return float(-torch.linalg.eigvalsh(r).clamp(max=0).mean())


def of_eigenvalues(function: Callable[[Tensor], Tensor], matrix: Tensor) -> Tensor:
    """A function of a symmetric matrix, such as its logarithm or square root."""
    values, vectors = torch.linalg.eigh(matrix)
    return (vectors * function(values)[..., None, :]) @ vectors.mT


def bures_map(source: Tensor, target: Tensor, ridge: float) -> Tensor:
    """The symmetric W with W S W = T, which is the optimal transport between two zero-mean Gaussians.

    W = S^-1/2 (S^1/2 T S^1/2)^1/2 S^-1/2. `ridge` is added to both, to bound W where the source is nearly singular.
    """
    values, vectors = torch.linalg.eigh(source.double())
    roots = (values.clamp(min=0) + ridge).sqrt()
    inner = scaled(vectors.T @ (target.double() + ridge * identity(vectors)) @ vectors, roots)
    middle = scaled(of_eigenvalues(lambda values: values.clamp(min=0).sqrt(), inner), 1 / roots)
    return (vectors @ middle @ vectors.T).float()


@dataclass(frozen=True)
class Imputation:
    """Stand-ins for one site's missing parcels and edges. Whole-matrix steps need them; none reaches the output."""

    typical: Tensor = stored("typical")  # (parcels, parcels) the site's mean correlation matrix
    constant: Tensor = stored("constant")  # (parcels, parcels) edges that never vary, and so are treated as missing

    @classmethod
    def of_sites(cls, data: TrainingData, known: Self | None = None) -> list[Self]:
        """One for each site. An edge that a site lacks comes from the other sites, or else from `known`."""
        averaging = data.site_model.estimator.astype(np.float32)
        sums, shares = np.zeros((2, data.site_count, data.edges.shape[1]), np.float32)
        for rows in spans(data.edges):
            present = np.isfinite(edges := data.edges[rows[0] : rows[-1] + 1])
            sums += averaging[:, rows] @ np.where(present, edges, 0)
            shares += averaging[:, rows] @ present.astype(np.float32)
        seen, means = shares > 1e-6, sums / shares.clip(1e-6)
        weights = seen * data.sizes[:, None]
        pooled = as_matrices((weights * means).sum(0) / weights.sum(0).clip(1))
        never_varies = np.fmin.reduce(data.edges) == np.fmax.reduce(data.edges)
        constant, fallback = (
            (known.constant, to_fisher(known.typical)) if known else (as_matrices(never_varies) > 0, pooled)
        )

        def of_site(site: int) -> Any:
            mean = torch.where(as_matrices(seen[site]) > 0, as_matrices(means[site]), fallback)
            return cls(nearest_correlation(to_correlation(mean * ~constant)), constant)

        return each(of_site, range(data.site_count))

    def gaps(self, z: np.ndarray) -> Tensor:
        return torch.from_numpy(np.isnan(z)) | self.constant

    def restore(self, harmonized: Tensor, z: np.ndarray) -> np.ndarray:
        """Put back what the scan `z` lacked, and its constant edges."""
        return np.where(self.gaps(z).numpy(), z, harmonized.numpy())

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
