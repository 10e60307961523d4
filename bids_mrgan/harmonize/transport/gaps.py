"""Each site's gap to the reference site, and how much of it is more than sampling error."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from scipy import special
from torch import Tensor

from ...stats.design import AGE
from ..storage import stored
from ..training import TrainingData
from .correlation import as_matrices, combine, each, off_diagonal
from .eigenbasis import Eigenbasis

CELL_MARGIN = 1.5  # about one standard error of a cell's mean square, times the root of its size
SURE = 3  # standard errors
VARIANCE_ERROR = 0.05  # by how much a variance that is pooled over a cell may be off
BORROWED_VALUES = 10  # a site's variance in a cell is mixed with the pooled one, as if that had this many values
MANY_SITES = 6  # with fewer, the sites say too little about each other
PRIOR_ENTRIES = 1000  # the size of cell at which a site's own evidence counts as much as that of the other sites
SCANS_AT_A_TIME = 16


@dataclass(frozen=True)
class Population:
    """The reference site's mean correlations at any covariates, and how scans vary about it."""

    pooled: Tensor = stored("pooled")  # (parcels, parcels) the mean of all sites
    basis: Eigenbasis = stored("basis")  # of that; any one site's would line up with its own sampling error
    mean: Tensor = stored("mean")  # (parcels, parcels) at the reference site
    covariates: Tensor = stored("covariates")  # (columns,) their mean there
    edge_variance: Tensor = stored("edge_variance")  # (parcels, parcels) between scans there
    slopes: Tensor = stored("slopes")  # (columns, parcels, parcels) from within every site, shrunk
    variance: Tensor = stored("variance")  # (parcels, parcels) of one scan's rotated residual
    # Sampling variances, in units of that.
    mean_error: Tensor = stored("mean_error")  # (cells,)
    slope_error: Tensor = stored("slope_error")  # (cells, columns, columns)
    chance_sd: Tensor = stored("chance_sd")  # of the mean square of a whitened matrix that is pure sampling error

    def whiten(self, difference: Tensor, error: Tensor) -> Tensor:
        """A difference between means, rotated and in units of its sampling error, which is given for each cell."""
        return self.basis.rotate(difference) * (self.variance * error[self.basis.cells]).rsqrt()

    def confidence(self, difference: Tensor, error: Tensor) -> float:
        """From 0, where chance could explain the whole difference, to 1."""
        excess = float(self.whiten(difference, error).square().mean()) - 1
        return beyond_chance(excess, SURE * float(self.chance_sd) + VARIANCE_ERROR)

    def shrink(
        self,
        difference: Tensor,
        error: Tensor,
        usual: Tensor | None = None,
        margin: float = CELL_MARGIN,
        passes: int = 1,
    ) -> Tensor:
        """The empirical Bayes estimate of a difference: in each cell, d x signal / (signal + error).

        The signal's variance is the cell's mean square less the error's, and less a `margin` for chance. `usual` is
        that variance at other sites, which small cells lean on. Each further pass adds back the same share of what is
        left (Tukey's twicing), which trades a little noise for less bias.
        """
        basis, white = self.basis, self.whiten(difference, error)
        excess = basis.cell_means(white.square()) - 1 - margin / basis.sizes.sqrt()
        if usual is not None:
            excess = torch.lerp(usual / error, excess, basis.sizes / (basis.sizes + PRIOR_ENTRIES))
        kept = 1 - (1 + excess.clamp(min=0)) ** -passes
        return off_diagonal(basis.unrotate(white * self.variance.sqrt() * (kept * error.sqrt())[basis.cells]))


def beyond_chance(excess: float, doubt: float) -> float:
    """The share of an estimate to keep: 0 up to `doubt`, and then rising smoothly to 1 (Breiman's garrote)."""
    return 1 - (doubt / excess) ** 2 if excess > doubt else 0.0


@dataclass(frozen=True)
class Gap:
    """A site's mean correlations, and what the reference site would have measured in the same participants."""

    population: Population
    participants: int
    mean: Tensor
    target: Tensor
    edge_variance: Tensor  # (parcels, parcels) between scans at the site
    # (cells,) sampling variances in units of the population's: of the site's mean and the slopes, and of the whole
    # difference, which is smaller than the sum of both sites' if they share participants.
    own_error: Tensor
    error: Tensor

    @property
    def difference(self) -> Tensor:
        return self.target - self.mean

    @cached_property
    def confidence(self) -> float:
        return self.population.confidence(self.difference, self.error)


@dataclass(frozen=True)
class Moments:
    """What one pass over the scans shows."""

    population: Population
    gaps: list[Gap]  # for each site
    power: np.ndarray  # (scans, cells) the mean square of each scan's rotated residual
    age_pattern: Tensor | None  # (parcels, parcels) of unit norm: the main direction of the age curve


def measure(edges: np.ndarray, data: TrainingData, population: Population | None = None) -> Moments:
    """Fit the linear model to complete `edges`, which are those of `data` after any steps so far.

    With a `population`, the data are a new site's, and the slopes and the reference site are taken from there.
    """
    sites, averaging = data.site_count, data.site_model.estimator
    centres = averaging @ data.covariates
    model = data.site_model if population else data.model
    if population:
        edges = np.array(edges, np.float32)
        offsets = data.covariates - centres[data.sites]
        edges -= (offsets @ population.slopes[:, *np.triu_indices(data.parcels, 1)].numpy()).astype(np.float32)
    fit = model.fit(edges, data.sites)
    coefficients = fit.coefficients.astype(np.float32)
    means = (averaging @ model.design).astype(np.float32) @ coefficients
    pooled = as_matrices(data.sizes @ means / data.sizes.sum())
    basis = population.basis if population else Eigenbasis.of(pooled)
    residuals = _Residuals.of(edges, coefficients, data, model.design, model.leverage, basis)
    variances = fit.squares / (
        fit.counts * (1 - np.bincount(data.sites, model.leverage) / np.bincount(data.sites))[:, None]
    )
    unit = basis.cell_means(population.variance if population else residuals.variance).numpy()
    errors = [residuals.sampling_variance(weights) / unit for weights in averaging]
    age_pattern = None
    if population is None:
        estimator = model.estimator[sites:]
        population = Population(
            pooled=pooled,
            basis=basis,
            mean=as_matrices(means[0]),
            covariates=torch.tensor(centres[0]),
            edge_variance=as_matrices(variances[0]),
            slopes=as_matrices(coefficients[sites:]),
            variance=residuals.variance,
            mean_error=torch.tensor(errors[0]).float(),
            slope_error=torch.empty(0),
            chance_sd=torch.tensor(residuals.chance_sd),
        )
        population = _with_shrunk_slopes(population, residuals.working_covariance(estimator))
        age_pattern = _age_pattern(population.slopes, data)
        totals = [residuals.sampling_variance(weights - averaging[0]) / unit for weights in averaging]
    else:
        totals = [error + population.mean_error.numpy() for error in errors]

    gaps = []
    for site in range(sites):
        apart = centres[site] - population.covariates.numpy()
        from_slopes = population.slope_error.numpy() @ apart @ apart + 1e-12
        own, total = (torch.tensor(error + from_slopes).float() for error in (errors[site], totals[site]))
        target = population.mean + combine(apart, population.slopes)
        gaps.append(
            Gap(
                population,
                int(data.sizes[site]),
                as_matrices(means[site]),
                target,
                as_matrices(variances[site]),
                own,
                total,
            )
        )
    return Moments(population, gaps, residuals.power, age_pattern)


@dataclass(frozen=True)
class _Residuals:
    """The rotated residuals' products by cell, for every pair of scans in one cluster, a scan with itself included."""

    pairs: np.ndarray  # (2, pairs) rows
    products: np.ndarray  # (pairs, cells)
    sizes: np.ndarray  # (cells,)
    variance: Tensor
    chance_sd: float

    @classmethod
    def of(
        cls,
        edges: np.ndarray,
        coefficients: np.ndarray,
        data: TrainingData,
        design: np.ndarray,
        leverage: np.ndarray,
        basis: Eigenbasis,
    ) -> Self:
        # Residuals are smaller than the errors, by the leverage of their cluster's scans at their site.
        visit = np.unique(data.clusters * data.site_count + data.sites, return_inverse=True)[1]
        inflation = (1 - np.bincount(visit, leverage)[visit]).clip(0.25) ** -0.5
        weights = 1 / np.bincount(visit)[visit] / (visit.max() + 1)
        order = np.argsort(data.clusters, kind="stable")
        starts = np.flatnonzero(np.diff(data.clusters[order], prepend=-1))
        batches = np.split(order, starts[np.flatnonzero(np.diff(starts // SCANS_AT_A_TIME)) + 1])

        def read(rows: np.ndarray) -> tuple[np.ndarray, Tensor, Tensor, Tensor]:
            errors = edges[rows] - (torch.tensor(design[rows]).float() @ torch.from_numpy(coefficients)).numpy()
            rotated = basis.rotate(as_matrices(errors * inflation[rows, None].astype(np.float32)))
            related = np.argwhere(np.triu(data.clusters[rows, None] == data.clusters[rows]))
            strangers = [(i - 1, i) for i in 1 + np.flatnonzero(np.diff(data.clusters[rows]))]
            products = torch.stack([basis.cell_means(rotated[i] * rotated[j]) for i, j in (*related, *strangers)])
            return (
                rows[related],
                products[: len(related)],
                products[len(related) :],
                combine(weights[rows], rotated.square_()),
            )

        parts, variance = [], torch.zeros_like(basis.vectors)
        for start in range(0, len(batches), 64):
            for *part, squares in each(read, batches[start : start + 64]):
                parts.append(part)
                variance += squares
        pairs, products, strangers = (np.concatenate(part) for part in zip(*parts, strict=True))
        variance, sizes = basis.smooth(variance), basis.sizes.numpy()
        # The variance of a mean square of sampling error is twice the mean squared product of unrelated residuals.
        overlaps = strangers / basis.cell_means(variance).numpy() @ sizes / sizes.sum()
        chance = max(np.median(overlaps**2) / special.ndtri(0.75) ** 2 if len(overlaps) else 0, 2 / sizes.sum())
        return cls(pairs.T, products, sizes, variance, float(np.sqrt(2 * chance)))

    @property
    def power(self) -> np.ndarray:
        own = self.pairs[0] == self.pairs[1]
        return self.products[own][np.argsort(self.pairs[0][own])].astype(float) + 1e-12

    @cached_property
    def _pooled(self) -> np.ndarray:
        """(2, cells): the mean product of a scan with another of its cluster, and with itself."""
        own = self.pairs[0] == self.pairs[1]
        weights = 1 / np.bincount(self.pairs.ravel())[self.pairs[0]]
        weights = np.stack([weights**2 * ~own, weights * own])
        return weights @ self.products / weights.sum(1, keepdims=True).clip(1e-12)

    def sampling_variance(self, weights: np.ndarray) -> np.ndarray:
        """(cells,): of a weighted sum of the scans. It is the cluster-robust sandwich, pooled within each cell."""
        own = self.pairs[0] == self.pairs[1]
        terms = weights[self.pairs].prod(0) * (2 - own)
        pooled = np.bincount(own, terms, 2) @ self._pooled
        values = self.sizes / max(pooled @ self.sizes / (self._pooled[1] @ self.sizes), 1e-12)
        trust = values / (values + BORROWED_VALUES)
        variance = trust * (terms @ self.products) + (1 - trust) * pooled
        # Scans that are nearly copies must not make a difference seem exact.
        return variance.clip(0.02 * (weights @ weights) * self._pooled[1] + 1e-18)

    def working_covariance(self, estimator: np.ndarray) -> np.ndarray:
        """Of (k, scans) weighted sums, in units of one scan's variance, with one correlation within clusters."""
        correlation = float(np.divide(*self._pooled @ self.sizes + [0, 1e-18]).clip(0, 1))
        first, second = self.pairs[:, self.pairs[0] != self.pairs[1]]
        cross = estimator[:, first] @ estimator[:, second].T
        return estimator @ estimator.T + correlation * (cross + cross.T)


def _with_shrunk_slopes(population: Population, covariance: np.ndarray) -> Population:
    """Shrink the slopes, whose sampling `covariance` is (columns, columns), and say how uncertain they then are.

    Whatever is taken off a slope is removed as site effect where the sites differ in that covariate. So they get the
    benefit of the doubt: no margin for chance and a second pass in the estimate, and a generous posterior variance.
    """
    variances, axes = np.linalg.eigh(covariance)
    # Combinations of the columns with independent errors of 1, each being what a column adds to those before it. The
    # age curve is thus shrunk towards its straight line, and not flattened between sites that share few ages.
    combinations = np.linalg.qr((axes[:, variances > 1e-12] / np.sqrt(variances[variances > 1e-12])).T)[1]
    slopes, basis = combine(combinations, population.slopes), population.basis
    error, posterior = torch.ones_like(basis.sizes), np.zeros((len(slopes), len(basis.sizes)))
    for slope, own in zip(slopes, posterior, strict=True):
        excess = (basis.cell_means(population.whiten(slope, error).square()) - 1).clamp(min=0)
        own[:] = 1 - 1 / (1 + excess + SURE * (2 / basis.sizes).sqrt() + VARIANCE_ERROR).numpy()
        slope.copy_(population.shrink(slope, error, margin=0, passes=2))
    back = np.linalg.pinv(combinations)
    slope_error = torch.tensor(np.einsum("ik,jk,kc->cij", back, back, posterior))
    return replace(population, slopes=combine(back, slopes), slope_error=slope_error)


def _age_pattern(slopes: Tensor, data: TrainingData) -> Tensor | None:
    age = [term == AGE for term in data.terms]
    if not any(age):
        return None
    curves = combine(np.linalg.qr(data.model.design[:, data.site_count :][:, age])[1], slopes[age]).flatten(1)
    main = torch.linalg.eigh(curves @ curves.T)[1][:, -1] @ curves
    return (main / main.norm()).reshape(slopes.shape[1:]) if main.any() else None


@dataclass(frozen=True)
class SitePrior:
    """What a study of many sites says about any one of them."""

    centre: Tensor = stored("centre")  # (parcels, parcels) the average gap of the sites other than the reference
    shrunk_centre: Tensor = stored("shrunk_centre")
    variance: Tensor = stored("variance")  # (cells,) of the sites about the centre, in units of the population's

    @classmethod
    def of(cls, gaps: list[Gap]) -> Self | None:
        """From every site, the reference first. With only a few, each is judged against no effect at all."""
        if len(gaps) < MANY_SITES:
            return None
        population, others = gaps[0].population, gaps[1:]
        shares = np.array([gap.participants for gap in others]) / sum(gap.participants for gap in others)
        centre, error, excess = torch.zeros_like(population.mean), population.mean_error.clone(), []
        for share, gap in zip(shares, others, strict=True):
            centre += share * gap.difference
            error += share**2 * gap.own_error
        margin = CELL_MARGIN / (len(others) * population.basis.sizes).sqrt()
        for gap in others:
            squares = population.whiten(gap.difference - centre, gap.own_error).square()
            excess.append((population.basis.cell_means(squares) - 1 - margin) * gap.own_error)
        shrunk = population.confidence(centre, error) * population.shrink(centre, error, margin=0)
        return cls(centre, shrunk, torch.stack(excess).mean(0).clamp(min=0))


def supported_shift(gap: Gap, prior: SitePrior | None) -> Tensor:
    """The part of a gap that the evidence supports."""
    population = gap.population
    if prior is not None:
        return prior.shrunk_centre + population.shrink(gap.difference - prior.centre, gap.own_error, prior.variance)
    # Where the gap as a whole may be chance, only a cell that stands far out is kept.
    return population.shrink(gap.difference, gap.error, margin=CELL_MARGIN + SURE * (1 - gap.confidence))


def outstanding_edges(gap: Gap) -> Tensor:
    """(parcels, parcels): the probability that each edge's gap is real, from how far it stands out among the edges.

    An effect on a few edges is spread over all cells, in each of which it looks like sampling error.
    """
    population = gap.population
    # The coarse patterns carry most of the sampling error, and next to nothing of such an effect.
    count = max(1, len(gap.mean) // 20)
    fine = population.basis.vectors[:, count:]
    values = off_diagonal(fine @ (fine.T @ gap.difference @ fine) @ fine.T).abs()
    variance = (
        fine.square() @ (population.variance * gap.error[population.basis.cells])[count:, count:] @ fine.square().T
    )
    scores = values / variance.sqrt()
    scores = scores * special.ndtri(0.75) / scores.median().clamp(min=1e-12)
    bounds = np.array([0, 3, 3.5, 4, 5, 6, np.inf])
    classes = torch.bucketize(scores, torch.tensor(bounds[1:-1]).float())
    by_chance = 2 * np.diff(special.ndtr(bounds)) * scores.numel()
    # Real tails are heavier than normal ones: allow several times as many, and four SDs of a count that holds each
    # edge twice.
    allowed = torch.tensor(3 * by_chance + 4 * np.sqrt(2 * by_chance + 2)).float()
    shares = (1 - allowed / torch.bincount(classes.ravel(), minlength=len(allowed)).clamp(min=1)).clamp(min=0)[classes]
    return (shares + shares.T) / 2
