"""What is known of a site, and of the population, after one pass over the scans.

A person counts once however many visits they made. Sampling noise is carried as draws: sums of people's residuals
under random signs, which have the noise's whole covariance at the cost of a few matrices.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
import torch
from torch import Tensor

from ...errors import DataError
from ..base import Study
from ..chunks import Subset, read, spans
from .correlation import to_correlation
from .shrinkage import NoiseModel, patterns

DRAWS = 24
BORROWED_SUBJECTS = 10  # how many people's worth of the pooled noise a site's own is mixed with
MIN_SPARE_SUBJECTS = 4

Measure = Callable[[np.ndarray], Tensor]  # some scans' Fisher z -> the same, processed and complete


def combine(weights: np.ndarray, matrices: Tensor) -> Tensor:
    return torch.tensordot(torch.tensor(weights, dtype=matrices.dtype), matrices, 1)


@dataclass(frozen=True)
class SiteSummary:
    """Weighted moments of one site's Fisher z, about its own means."""

    subjects: int
    covariates: np.ndarray  # (columns,) mean
    gram: np.ndarray  # (columns, columns)
    signed_covariates: np.ndarray  # (DRAWS, columns)
    mean: Tensor  # (parcels, parcels)
    products: Tensor  # (columns, parcels, parcels) with the covariates
    signed: Tensor  # (DRAWS, parcels, parcels)
    squares: Tensor

    def noise(self, slopes: Tensor) -> Tensor:
        """Draws with the covariance of one person's residual."""
        return (self.signed - combine(self.signed_covariates, slopes)) / max(self.subjects - 1, 1) ** 0.5

    def variance(self, slopes: Tensor) -> Tensor:
        """Of each edge's residual."""
        explained = (slopes * (2 * self.products - combine(self.gram, slopes))).sum(0)
        return ((self.squares - explained) / max(self.subjects - 1, 1)).clamp(min=1e-8)


def summarize(study: Study, site: int, measure: Measure, seed: int) -> SiteSummary:
    scans = Subset(study.fc, np.flatnonzero(study.sites == site))
    _, people, visits = np.unique(study.subjects[scans.rows], return_inverse=True, return_counts=True)
    weights = 1 / visits[people]
    centre = np.average(study.covariates[scans.rows], axis=0, weights=weights)
    x = study.covariates[scans.rows] - centre
    signs = np.random.default_rng([seed, site]).choice([-1.0, 1.0], (DRAWS, len(visits)))
    signs = (signs - signs.mean(1, keepdims=True))[:, people]
    recipes = np.vstack([np.ones(len(x)), x.T, signs]) * weights
    sums, squares = torch.zeros(len(recipes), *scans.shape[1:]), torch.zeros(scans.shape[1:], dtype=torch.float64)
    for span in spans(scans):
        chunk = measure(read(study.fc, scans.rows[span]))
        sums += combine(recipes[:, span], chunk)
        squares += combine(weights[span], chunk.square_())
    mean = sums[0] / len(visits)
    squares = (squares - len(visits) * mean.double() ** 2).float()
    moments = recipes @ x
    return SiteSummary(
        len(visits), centre, moments[1:-DRAWS], moments[-DRAWS:], mean, sums[1:-DRAWS], sums[-DRAWS:], squares
    )


@dataclass(frozen=True)
class Gap:
    """A site's mean Fisher z, and what the reference site would have measured in the same people."""

    mean: Tensor
    target: Tensor
    variances: Tensor  # (2, parcels, parcels) between people, at the site and at the reference site
    own_noise: Tensor  # (DRAWS, parcels, parcels) draws of the sampling error that is this site's alone
    reference_noise: Tensor  # and of that which every site's target shares

    @property
    def difference(self) -> Tensor:
        return self.target - self.mean

    @property
    def noise(self) -> Tensor:
        return self.own_noise + self.reference_noise

    def correlations(self) -> tuple[Tensor, Tensor]:
        """`mean` and `target` as means of correlations, which are weaker than the correlations of mean z."""
        z = torch.stack([self.mean, self.target])
        mean, target = to_correlation(z - self.variances.clamp(max=0.25) * z.tanh())
        return mean, target


@dataclass(frozen=True)
class Population:
    """The reference site's mean Fisher z at any covariates, and how people vary around it."""

    subjects: Tensor  # at the reference site
    covariates: Tensor  # (columns,) mean at the reference site
    mean: Tensor  # (parcels, parcels) at those covariates
    variance: Tensor  # of each edge at the reference site
    slopes: Tensor  # (columns, parcels, parcels), from within every site
    slope_covariance: Tensor  # (columns, columns), in units of one person's variance
    noise: Tensor  # (draws, parcels, parcels) with the covariance of one person's residual
    reference_noise: Tensor  # likewise, at the reference site
    pooled: Tensor  # mean of all sites

    @cached_property
    def basis(self) -> Tensor:
        # The patterns of any one site's mean would line up with its noise, and make that look like an effect.
        return patterns(self.pooled)

    def gap(self, site: SiteSummary) -> Gap:
        apart = site.covariates - self.covariates.numpy()
        noise = _steadied(site, self.slopes, self.noise) / site.subjects**0.5
        noise += _turned(self.noise, 2) * float(apart @ self.slope_covariance.numpy() @ apart) ** 0.5
        reference_noise = _turned(self.reference_noise, 4) / self.subjects.sqrt()
        variances = torch.stack([site.variance(self.slopes), self.variance])
        return Gap(site.mean, self.mean + combine(apart, self.slopes), variances, noise, reference_noise)


def _turned(draws: Tensor, by: int) -> Tensor:
    """DRAWS of them in another order, to be added to draws that were made from some of the same people."""
    return draws[(torch.arange(DRAWS) + by) % len(draws)]


def _steadied(site: SiteSummary, slopes: Tensor, pooled: Tensor) -> Tensor:
    own = (site.subjects - 1) / (site.subjects - 1 + BORROWED_SUBJECTS)
    return site.noise(slopes) * own**0.5 + _turned(pooled, 1) * (1 - own) ** 0.5


def _pooled_noise(sites: Sequence[SiteSummary], slopes: Tensor, spare: int) -> Tensor:
    return _total(site.noise(slopes) * ((site.subjects - 1) / spare) ** 0.5 for site in sites)


def pool(sites: Sequence[SiteSummary]) -> Population:
    """The population that the sites share. The first is the reference."""
    reference, subjects = sites[0], sum(site.subjects for site in sites)
    spare = subjects - len(sites) - len(reference.covariates)
    if spare < MIN_SPARE_SUBJECTS:
        raise DataError(
            f"{subjects} people are too few to tell the effects of {len(sites)} sites and the covariates from chance. "
            "Add people, or name fewer covariates."
        )
    gram = np.sum([site.gram for site in sites], axis=0)
    pooled = _total(site.mean * (site.subjects / subjects) for site in sites)
    # In these units each column's slopes have the noise of one person's residual.
    whitening = np.linalg.inv(np.linalg.cholesky(gram))
    white = combine(whitening, _total(site.products for site in sites))
    noise = _pooled_noise(sites, combine(whitening.T, white), spare)
    model = NoiseModel.of(noise, patterns(pooled))
    for column in white:
        column.copy_(model.denoise(column))
    slopes = combine(whitening.T, white)
    # Far fewer draws than people, so that no one's matrix can be worked out from a stored model.
    kept = max(5, subjects // 8)
    return Population(
        subjects=torch.tensor(reference.subjects),
        covariates=torch.tensor(reference.covariates),
        mean=reference.mean.clone(),
        variance=reference.variance(slopes),
        slopes=slopes,
        slope_covariance=torch.tensor(np.linalg.inv(gram)),
        noise=noise[:kept].clone(),
        reference_noise=_steadied(reference, slopes, noise)[:kept].clone(),
        pooled=pooled,
    )


def _total(parts: Iterable[Tensor]) -> Tensor:
    return reduce(torch.add, parts)
