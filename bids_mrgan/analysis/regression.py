"""Design columns and least squares with repeat visits."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import linalg, sparse, special

from ..harmonize.splines import natural_spline

_TOLERANCE = 1e-8


def age_scale(years: ArrayLike) -> np.ndarray:
    """Log of age plus three months: the first year is as long as the next five, and birth is finite."""
    return np.log(np.asarray(years, dtype=float) + 0.25)


@dataclass(frozen=True)
class AgeBasis:
    """A constant and a natural cubic spline on `age_scale`."""

    knots: np.ndarray

    @classmethod
    def of(cls, ages: np.ndarray, terms: int) -> "AgeBasis":
        """Up to `terms` columns beside the constant, with knots at quantiles of the distinct ages."""
        scaled = age_scale(np.unique(ages))
        return cls(np.quantile(scaled, np.linspace(0, 1, min(terms + 1, len(scaled)))))

    def __call__(self, ages: np.ndarray) -> np.ndarray:
        scaled = age_scale(ages)
        columns = [np.ones_like(scaled), scaled - self.knots[0]]
        if len(self.knots) > 2:
            columns[1] = natural_spline(scaled, self.knots)
        return np.column_stack(columns[: len(self.knots)])


def biology(covariates: pd.DataFrame, terms: int = 3) -> np.ndarray:
    """Design columns for a smooth age and every other covariate. They need not be independent."""
    ages = covariates["age"].to_numpy(float)
    others = pd.get_dummies(covariates.drop(columns="age").assign(constant=1.0)).to_numpy(float)
    return np.column_stack([AgeBasis.of(ages, terms)(ages), others])


def span(*blocks: np.ndarray) -> np.ndarray:
    """Orthonormal columns that span those of all blocks."""
    design = np.column_stack(blocks)
    lengths = np.linalg.norm(design, axis=0)
    return linalg.orth(design / np.where(lengths > 0, lengths, 1), rcond=_TOLERANCE)


def residuals(values: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """What the orthonormal `basis` leaves of `values`, in their own precision."""
    basis = basis.astype(values.dtype)
    return values - basis @ (basis.T @ values)


def clustered_fit(
    design: np.ndarray, values: np.ndarray, subjects: np.ndarray, at: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Least-squares predictions at the design rows `at`, and the half-widths of their 95% intervals.

    `values` is (scans, measures), and both results are (rows of `at`, measures). Errors may be correlated in any
    way within a subject and differ in size between scans: this is Bell and McCaffrey's bias-reduced sandwich, with
    Satterthwaite's degrees of freedom. It works in the design's own small space, so time is linear in the scans.
    """
    basis = span(design)
    contrasts = at @ np.linalg.pinv(basis.T @ design)
    owners = np.unique(subjects, return_inverse=True)[1]
    members = sparse.csr_array((np.ones(len(owners)), (owners, np.arange(len(owners)))))
    terms = basis.shape[1]
    leverage = (members @ np.einsum("si,sj->sij", basis, basis).reshape(len(basis), -1)).reshape(-1, terms, terms)
    shares, axes = np.linalg.eigh(leverage)
    gains = np.where(shares < 1 - _TOLERANCE, np.maximum(1 - shares, _TOLERANCE) ** -0.5, 0)
    adjusted = (axes * gains[:, None]) @ axes.transpose(0, 2, 1) @ contrasts.T  # (subjects, terms, rows)
    weights = np.einsum("si,sir->sr", basis, adjusted[owners])
    errors = residuals(values, basis)
    variance = np.array([np.square(members.multiply(row) @ errors).sum(0) for row in weights.T])
    quantile = special.stdtrit(_freedom(leverage @ adjusted, members @ weights**2), 0.975)
    return contrasts @ (basis.T @ values), quantile[:, None] * np.sqrt(variance)


def _freedom(fitted: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Satterthwaite's degrees of freedom of each row's variance, from each subject's weights.

    `lengths` is their squared norm, (subjects, rows); `fitted` their part in the design, (subjects, terms, rows).
    """
    absorbed = np.square(fitted).sum(1)
    by_row = fitted.transpose(2, 1, 0)
    cross = np.square(by_row @ by_row.transpose(0, 2, 1)).sum((1, 2))
    square = (lengths**2 - 2 * lengths * absorbed).sum(0) + cross
    return np.maximum((lengths - absorbed).sum(0) ** 2 / np.maximum(square, np.finfo(float).tiny), 1)
