"""Correlation matrices as tensors: conversions, and the way back to a valid one."""

import torch
from torch import Tensor

from ...nn.linear import product

LIMIT = 0.9999
PROJECTION_ROUNDS = 5
DIAGONAL_TOLERANCE = 0.01  # RMS; the rest is scaled away


def identity(like: Tensor) -> Tensor:
    return torch.eye(like.shape[-1], dtype=like.dtype, device=like.device)


def off_diagonal(matrices: Tensor) -> Tensor:
    return matrices * (1 - identity(matrices))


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


def _power(matrix: Tensor, exponent: float, ridge: float = 0) -> Tensor:
    values, vectors = torch.linalg.eigh(matrix.double())
    return (vectors * (values.clamp(min=0) + ridge) ** exponent) @ vectors.T


def bures_map(source: Tensor, target: Tensor, ridge: float = 0.07) -> Tensor:
    """The symmetric W with W @ source @ W = target. The ridge bounds it where the source is nearly singular."""
    root, inverse_root = _power(source, 0.5, ridge), _power(source, -0.5, ridge)
    return (inverse_root @ _power(root @ _power(target, 1, ridge) @ root, 0.5) @ inverse_root).float().contiguous()
