"""One linear model, fitted to many measures at once: edges, network means or anything else with a row for each scan.

A measure is fitted on the scans that have it. Scans of one cluster, a participant or a family, may be correlated.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse, special

MIN_DF = 4  # with fewer degrees of freedom, tests on CR2 do not keep their level (Tipton 2015)
_BLOCK_VALUES = 2**21  # of the measures at a time: 16 MB as float64
_TOLERANCE = 1e-10  # relative eigenvalues of X'WX below this are rounding
_MAX_CORRELATION = 0.9  # beyond it a single mislabelled pair of scans would decide a fit
_UNSEEN_VARIANCE = 0.05  # the share that a sandwich may miss: its standard error is then under 3% too small


@dataclass(frozen=True)
class Fit:
    """A fitted model: plain arrays, which can be stored.

    Attributes
    ----------
    coefficients : ndarray of shape (columns, measures)
        Where a measure's scans do not determine them, the smallest solution.
    counts, squares : ndarray of shape (groups, measures)
        In each group, the scans that have the measure, and the sum of their squared residuals.
    """

    coefficients: np.ndarray
    counts: np.ndarray
    squares: np.ndarray


@dataclass(frozen=True)
class Estimates:
    """Contrasts of the coefficients. Every array is (contrasts, measures), and NaN where there is no estimate."""

    estimate: np.ndarray
    se: np.ndarray
    df: np.ndarray

    @property
    def t(self) -> np.ndarray:
        return self.estimate / np.where(self.se > 0, self.se, np.nan)

    @property
    def p(self) -> np.ndarray:
        """Two-sided."""
        return 2 * special.stdtr(self.df, -np.abs(self.t))

    @property
    def margin(self) -> np.ndarray:
        """Half the width of the 95% interval."""
        return special.stdtrit(self.df, 0.975) * self.se


@dataclass(frozen=True)
class JointTest:
    """An F test that `terms` contrasts are all zero. Each array is (measures,), and NaN where there is no test."""

    f: np.ndarray
    terms: int
    df: np.ndarray

    @property
    def p(self) -> np.ndarray:
        return special.fdtrc(self.terms, self.df, self.f)


@dataclass(frozen=True)
class LinearModel:
    """Generalized least squares for y = X b + e, where b = (X' V^-1 X)^-1 X' V^-1 y.

    The working covariance V has 1 / weight on its diagonal and one correlation within clusters. It sets only the
    precision of the estimates: their standard errors hold whatever the true covariance within clusters is.

    Parameters
    ----------
    design : ndarray of shape (scans, columns)
        X. Its columns need not be independent.
    clusters : ndarray of shape (scans,)
        Whole numbers from 0, equal for the scans of one participant or family.
    weights : ndarray of shape (scans,)
        Precisions. A scan of weight 0 takes no part.
    correlation : float
        Between two scans of one cluster.
    """

    design: np.ndarray
    clusters: np.ndarray
    weights: np.ndarray
    correlation: float = 0.0

    @classmethod
    def of(cls, *blocks: np.ndarray, clusters: ArrayLike | None = None, weights: np.ndarray | None = None) -> Self:
        """The model with these blocks of columns. By default every scan is a cluster, and has weight 1."""
        design = np.column_stack(blocks).astype(float)
        codes = np.arange(len(design)) if clusters is None else np.unique(np.asarray(clusters), return_inverse=True)[1]
        return cls(design, codes, np.ones(len(design)) if weights is None else np.asarray(weights, float))

    def on(self, scans: np.ndarray) -> Self:
        """The same model for only the scans marked True."""
        return self if scans.all() else replace(self, weights=self.weights * scans)

    def with_fitted_correlation(self, values: np.ndarray) -> Self:
        """The model with the correlation that the residuals of (scans, measures) show within clusters."""
        sizes = np.bincount(self.clusters, self.weights > 0)
        pairs = float(sizes @ (sizes - 1))
        if not pairs:
            return self
        errors = np.nan_to_num(self.residuals(values)) * np.sqrt(self.weights)[:, None]
        squares = np.square(errors).sum(dtype=float)
        products = np.square(self.members @ errors).sum(dtype=float) - squares
        return replace(
            self, correlation=float(np.clip(products / pairs / (squares / sizes.sum() or 1), 0, _MAX_CORRELATION))
        )

    @cached_property
    def members(self) -> sparse.csr_array:
        """(clusters, scans): multiplying by it sums within clusters."""
        return sparse.csr_array((np.ones(len(self.clusters)), (self.clusters, np.arange(len(self.clusters)))))

    def whiten(self, values: np.ndarray, *, transposed: bool = False) -> np.ndarray:
        """L y for (scans, k), where L'L = V^-1; or L'y. Within clusters this takes off a share of the mean."""
        root = np.sqrt(self.weights)[:, None]
        if not self.correlation:
            return values * root
        used = (self.weights > 0)[:, None]
        sizes = (self.members @ used).clip(1)
        share = 1 - np.sqrt((1 - self.correlation) / (1 + (sizes - 1) * self.correlation))
        values = values * (used if transposed else root)
        values = values - (share / sizes * (self.members @ values))[self.clusters]
        return values * (root if transposed else used)

    @cached_property
    def _decomposition(self) -> tuple[np.ndarray, np.ndarray]:
        """Q with orthonormal columns and T, such that L X T = Q."""
        whitened = self.whiten(self.design)
        gram = whitened.T @ whitened
        scale = np.sqrt(gram.diagonal())
        scale[scale == 0] = np.inf
        values, vectors = np.linalg.eigh(gram / np.outer(scale, scale))
        kept = values > _TOLERANCE * values.max(initial=0)
        transform = vectors[:, kept] / np.sqrt(values[kept]) / scale[:, None]
        return whitened @ transform, transform

    @property
    def basis(self) -> np.ndarray:
        """(scans, rank): orthonormal columns that span the whitened design."""
        return self._decomposition[0]

    @property
    def rank(self) -> int:
        return self.basis.shape[1]

    @cached_property
    def estimator(self) -> np.ndarray:
        """(columns, scans): multiplying complete values by it gives the coefficients."""
        basis, transform = self._decomposition
        return transform @ self.whiten(basis, transposed=True).T

    @cached_property
    def leverage(self) -> np.ndarray:
        """(scans,): the weight of each scan in its own fitted value."""
        return np.einsum("sc,cs->s", self.design, self.estimator)

    def is_estimable(self, contrasts: np.ndarray) -> np.ndarray:
        """Which rows of (k, columns) the scans determine."""
        misfit = contrasts @ self.estimator @ self.design - contrasts
        return np.abs(misfit).max(1, initial=0) <= 1e-5 * np.abs(contrasts).max(1, initial=0)

    def blocks(self, values: np.ndarray) -> Iterator[tuple[Self, np.ndarray | slice, np.ndarray]]:
        """Stream over (scans, measures), which may be a memory map, in blocks of measures that lack the same scans.

        Yields the model for the scans that they have, their places, and their values with 0 for what is missing.
        """
        step = max(64, _BLOCK_VALUES // len(self.design))
        marks = np.random.default_rng(0).random(len(self.design))
        patterns = np.zeros(values.shape[1])  # 0 for a complete measure, and otherwise a checksum of its gaps
        for start in range(0, values.shape[1], step):
            block = np.asarray(values[:, start : start + step], float)
            gapped = np.isnan(block.sum(0))
            if not gapped.any():
                yield self, slice(start, start + step), block
            elif not gapped.all():
                yield self, start + np.flatnonzero(~gapped), block[:, ~gapped]
            patterns[start : start + step][gapped] = (np.isnan(block[:, gapped]).T * marks).sum(1)
        order = np.argsort(patterns, kind="stable")[np.count_nonzero(patterns == 0) :]
        for start in range(0, len(order), step):
            places = order[start : start + step]
            block = np.asarray(values[:, places], float)
            for alike in np.split(np.arange(len(places)), 1 + np.flatnonzero(np.diff(patterns[places]))):
                own = block[:, alike]
                own[missing := np.isnan(own[:, 0])] = 0
                yield self.on(~missing), places[alike], own

    def fit(self, values: np.ndarray, groups: np.ndarray | None = None) -> Fit:
        """Fit (scans, measures), with NaN for missing. `groups` numbers the scans from 0, as by site."""
        groups = np.zeros(len(self.design), int) if groups is None else groups
        within = np.eye(groups.max() + 1)[groups].T
        coefficients = np.empty((self.design.shape[1], values.shape[1]))
        counts, squares = np.empty((2, len(within), values.shape[1]))
        for model, places, block in self.blocks(values):
            coefficients[:, places] = own = model.estimator @ block
            errors, used = self.design @ own, within * (model.weights > 0)
            errors -= block
            counts[:, places], squares[:, places] = used.sum(1, keepdims=True), used @ np.square(errors, out=errors)
        return Fit(coefficients, counts, squares)

    def residuals(self, values: np.ndarray) -> np.ndarray:
        """y - X b for (scans, measures), in their own precision. What is missing stays NaN."""
        errors = np.array(values, np.result_type(values, np.float32))
        for model, places, block in self.blocks(values):
            errors[:, places] -= self.design @ (model.estimator @ block)
        return errors

    def contrast(self, values: np.ndarray, contrasts: np.ndarray) -> Estimates:
        """Estimate c'b for each row c of `contrasts`, (k, columns), and each measure of (scans, measures).

        Standard errors are the bias-reduced sandwich over clusters (CR2; Bell and McCaffrey 2002), and degrees of
        freedom are Satterthwaite's (Pustejovsky and Tipton 2018). Time is linear in the scans.
        """
        estimate, se, df = np.full((3, len(contrasts), values.shape[1]), np.nan)
        last = None
        for model, places, block in self.blocks(values):
            if model is not last:
                last, known = model, np.where(model.is_estimable(contrasts), 1, np.nan)[:, None]
                scores, freedom = model.sandwich(contrasts)
            coefficients = model.estimator @ block
            errors = model.whiten(block - self.design @ coefficients)
            variance = [np.square(self._cluster_sums(score[:, None] * errors)).sum(0) for score in scores.T]
            estimate[:, places], df[:, places] = known * (contrasts @ coefficients), known * freedom[:, None]
            se[:, places] = np.where(freedom[:, None] > 0, known * np.sqrt(variance), np.nan)
        return Estimates(estimate, se, df)

    def joint_test(self, values: np.ndarray, contrasts: np.ndarray) -> JointTest:
        """Test that C b = 0, for independent rows C of shape (k, columns) and each measure of (scans, measures).

        This is the Wald test on CR2, referred to Hotelling's T-squared (HTZ; Pustejovsky and Tipton 2018). For one
        row it is the square of `contrast`'s t test.
        """
        terms, (f, df) = len(contrasts), np.full((2, values.shape[1]), np.nan)
        for model, places, block in self.blocks(values):
            if (freedom := model.joint_df(contrasts)) > 0:
                coefficients = model.estimator @ block
                errors = model.whiten(block - self.design @ coefficients)
                scores = model._adjusted_scores(standard := model._standardized(contrasts))[0]
                sums = np.stack([self._cluster_sums(score[:, None] * errors).T for score in scores.T], axis=1)
                estimates = (standard @ coefficients).T[..., None]
                wald = (estimates.mT @ np.linalg.pinv(sums @ sums.mT, hermitian=True) @ estimates).ravel()
                f[places], df[places] = wald / terms * freedom / (freedom + terms - 1), freedom
        return JointTest(f, terms, df)

    def joint_df(self, contrasts: np.ndarray) -> float:
        """The denominator degrees of freedom of `joint_test`, for a measure that has all of this model's scans.

        It is 0 if they do not determine the contrasts, or if one rests on a cluster that the model fits exactly, such
        as a group of one person. No residual shows that cluster's error, so a standard error would leave it out.

        Notes
        -----
        The sandwich of k standardized contrasts is matched to a Wishart by the summed variance of its entries. That is
        the sum over clusters i and j of tr(K K) + tr(K)^2, where K = [i = j] S_i' S_i - F_i' F_j for the scores S and
        their fitted parts F. Summing the products of each F_i first keeps the time linear in the clusters.
        """
        if not self.is_estimable(contrasts).all():
            return 0
        scores, fitted = self._adjusted_scores(self._standardized(contrasts))
        clusters, rank, k = fitted.shape
        flat, absorbed = fitted.reshape(clusters, -1), fitted.mT @ fitted
        own = (self.members @ (scores[:, :, None] * scores[:, None]).reshape(-1, k * k)).reshape(-1, k, k) - absorbed
        if np.einsum("gkk->", own) < k - _UNSEEN_VARIANCE:
            return 0
        products = (flat.T @ flat).reshape(rank, k, rank, k)
        within = [np.square(part).sum() + np.square(np.einsum("gkk->g", part)).sum() for part in (own, absorbed)]
        between = np.square(products).sum() + np.einsum("asbt,atbs->", products, products)
        return max(0, float(k * (k + 1) / (between + within[0] - within[1])) - k + 1)

    def _standardized(self, contrasts: np.ndarray) -> np.ndarray:
        """Contrasts of the same span that are uncorrelated, with variance 1, under the working covariance."""
        axes = contrasts @ self._decomposition[1]
        return np.linalg.solve(np.linalg.cholesky(axes @ axes.T), contrasts)

    def _cluster_sums(self, values: np.ndarray) -> np.ndarray:
        return values if self.clusters.max() + 1 == len(values) else self.members @ values

    def sandwich(self, contrasts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The parts of CR2 that depend on the design alone.

        Returns
        -------
        scores : ndarray of shape (scans, k)
            A contrast's variance is the sum over clusters of (sum of score x whitened residual)^2.
        df : ndarray of shape (k,)
            0 where the residuals say nothing about the variance.
        """
        scores, fitted = self._adjusted_scores(contrasts)
        lengths, by_contrast = self.members @ np.square(scores), fitted.transpose(2, 1, 0)
        absorbed = np.square(by_contrast).sum(1).T
        square = (lengths**2 - 2 * lengths * absorbed).sum(0) + np.square(by_contrast @ by_contrast.mT).sum((1, 2))
        total = (lengths - absorbed).sum(0)
        return scores, np.where(total > 1e-12 * lengths.sum(0), np.maximum(total**2 / square.clip(1e-300), 1), 0)

    def _adjusted_scores(self, contrasts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """CR2's scores, (scans, k), and the part of each cluster's that lies in the design, (clusters, rank, k)."""
        basis, transform = self._decomposition
        scores = basis @ (contrasts @ transform).T
        sizes = np.bincount(self.clusters)
        order = np.argsort(self.clusters, kind="stable")
        fitted = np.empty((len(sizes), self.rank, len(contrasts)))
        for size in np.unique(sizes):
            rows = order[sizes[self.clusters][order] == size].reshape(-1, size)
            own = basis[rows]
            shares, axes = np.linalg.eigh(own @ own.mT)
            gains = np.where(shares < 1 - 1e-8, np.maximum(1 - shares, 1e-8) ** -0.5, 0)
            scores[rows] = (axes * gains[:, None]) @ axes.mT @ scores[rows]
            fitted[sizes == size] = own.mT @ scores[rows]
        return scores, fitted
