"""Fitting every measure's distribution at once, by penalized Fisher scoring.

Each site has a centre and a spread of its own. They are eliminated from each step by a Schur complement, so the work
grows only in step with the sites, and a site that joins later is fitted by the same code.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from . import shash
from .shash import CENTRE, SKEW, SPREAD, TAIL
from .terms import FREE, Layout

_MOST_STEPS, _TOLERANCE = 60, 0.01  # the last step's squared length, in standard errors, is under this
_LONGEST_STEP = 0.5  # in log spread, skew or log tail: the quadratic approximation is poor beyond it
# A site's centre is all but free. A harmonizer has already fitted it to these very scans, so a prior learnt from them
# would hide its error.
_SITE_CENTRE_SD = 10.0
_SITE_SPREAD_SD = 0.3  # of the log spread that a site's measures share: most sites are within a factor of 1.35
_OWN_SPREAD_SD = 0.1  # the guess for how far one measure's is from that
_MOST_GUESSES = 4  # the largest prior SD for a term of the spread or shape. Clear data still overrule it
_FIXED = 1e-10  # a prior variance that holds a coefficient at zero
_BORROWED = 2.0  # degrees of freedom that a measure's prior variance takes from the other measures'


@dataclass(frozen=True)
class Sample:
    """Scans to learn from.

    Attributes
    ----------
    values, weights, offsets : ndarray of shape (scans, measures)
        Values are in residual SDs, and have weight 0 if they are missing. `offsets` add to the log spread.
    columns : ndarray of shape (scans, columns)
    sites : ndarray of shape (scans,)
        Whole numbers from 0.
    independent : float
        How many independent measures these are worth.
    """

    values: np.ndarray
    weights: np.ndarray
    offsets: np.ndarray
    columns: np.ndarray
    sites: np.ndarray
    independent: float

    @cached_property
    def products(self) -> np.ndarray:
        return (self.columns[:, :, None] * self.columns[:, None]).reshape(len(self.columns), -1).T

    @cached_property
    def members(self) -> sparse.csr_array:
        return sparse.csr_array((np.ones(len(self.sites)), (self.sites, np.arange(len(self.sites)))))

    @cached_property
    def by_site(self) -> sparse.csr_array:
        """(sites x columns, scans): multiplying by it sums each column's products within each site."""
        scans, width = self.columns.shape
        rows = self.sites[:, None] * width + np.arange(width)
        return sparse.csr_array((self.columns.ravel(), (rows.ravel(), np.arange(scans).repeat(width))))

    @cached_property
    def sizes(self) -> np.ndarray:
        """(sites, measures): the effective number of participants."""
        return self.members @ self.weights


@dataclass(frozen=True)
class Posterior:
    """The normal approximation to what is known of a chart. The first axis of every array is the measures.

    Attributes
    ----------
    coefficients, covariance : ndarray of shape (measures, k) and (measures, k, k)
        In the order of the `Layout`.
    sites, site_covariance : ndarray of shape (measures, sites, 2) and (measures, sites, 2, 2)
        What each site adds to the centre and to the log spread, and its covariance given the coefficients.
    coupling : ndarray of shape (measures, sites, 2, k)
        How much less it would add if a coefficient were larger by 1.
    own_spread : ndarray of shape (measures,)
        The prior variance of a site's log spread, about that which its measures share.
    """

    coefficients: np.ndarray
    covariance: np.ndarray
    sites: np.ndarray
    site_covariance: np.ndarray
    coupling: np.ndarray
    own_spread: np.ndarray

    def parameters(self, layout: Layout, columns: np.ndarray, sites: np.ndarray) -> np.ndarray:
        """(4, scans, measures): the centre, log spread, skew and log tail."""
        slopes = np.zeros((4, columns.shape[1], len(self.coefficients)))
        slopes[layout.parameter, layout.column] = self.coefficients.T
        found = columns @ slopes
        found[:2] += self.sites.T[:, sites]
        return found

    def variance(self, layout: Layout, columns: np.ndarray, sites: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """(scans, measures): that of a quantity whose derivatives by the `parameters` are `slopes`."""
        result = np.empty(slopes.shape[1:])
        for site in np.unique(sites):
            own = slopes[:, rows := np.flatnonzero(sites == site)].T
            local = own[..., :2]
            shared = own[..., layout.parameter] * columns[rows][:, layout.column] - local @ self.coupling[:, site]
            result[rows] = np.vecdot(shared @ self.covariance, shared).T
            result[rows] += np.vecdot(local @ self.site_covariance[:, site], local).T
        return result


@dataclass(frozen=True)
class _Quadratic:
    """The log-likelihood's slope and expected curvature: for the coefficients, for the sites, and `between` them."""

    slope: np.ndarray
    curvature: np.ndarray
    site_slope: np.ndarray
    site_curvature: np.ndarray
    between: np.ndarray


def fit(sample: Sample, layout: Layout) -> Posterior:
    """The posterior mode, with each block's prior variance set by empirical Bayes as the steps go on."""
    measures, size = sample.values.shape[1], len(layout.column)
    found = _without_sites(np.zeros((measures, size)), np.zeros((measures, size, size)), sample)
    is_centre = layout.parameter == CENTRE
    # The first step is least squares for the centre alone, which may be many SDs from zero.
    priors = np.tile(np.where(is_centre, FREE**2, _FIXED), (measures, 1))
    found = _step(found, _expand(sample, layout, found, 0, only_centre=True), priors, sample)[0]
    priors[:, ~is_centre] = layout.guess[~is_centre] ** 2
    return _climb(found, sample, layout, priors)


def fit_sites(sample: Sample, layout: Layout, known: Posterior) -> Posterior:
    """The sites of `sample` alone, under the coefficients that are `known`."""
    found = replace(_without_sites(known.coefficients, known.covariance, sample), own_spread=known.own_spread)
    centre, spread = found.parameters(layout, sample.columns, sample.sites)[:2]
    weights = sample.weights * np.exp(-2 * (spread + sample.offsets))
    found.sites[..., CENTRE] = (
        sample.members @ (weights * (sample.values - centre)) / (sample.members @ weights + 1e-9)
    ).T
    return _climb(found, sample, layout, None)


def _without_sites(coefficients: np.ndarray, covariance: np.ndarray, sample: Sample) -> Posterior:
    shape = (len(coefficients), sample.sites.max() + 1, 2)
    site_parts = np.zeros(shape), np.zeros((*shape, 2)), np.zeros((*shape, coefficients.shape[1]))
    return Posterior(coefficients, covariance, *site_parts, np.full(len(coefficients), _OWN_SPREAD_SD**2))


def _climb(found: Posterior, sample: Sample, layout: Layout, priors: np.ndarray | None) -> Posterior:
    """Step until nothing moves. Without `priors`, the coefficients stay as they are."""
    pace, last, used = np.ones(len(found.sites)), None, np.zeros(len(found.sites))
    shapes = layout.parameter != CENTRE
    for _ in range(_MOST_STEPS):
        local = _expand(sample, layout, found, used)
        target, length = _step(found, local, priors, sample)
        step, site_step = target.coefficients - found.coefficients, target.sites - found.sites
        move = np.hstack([step[:, shapes], site_step[..., SPREAD]])
        if last is not None:  # an outlier makes scoring overshoot, and so turn back
            pace = np.where(np.vecdot(move, last) < -0.5 * np.vecdot(last, last), pace / 2, np.minimum(1, pace * 1.3))
        last, share = move, np.minimum(pace, _LONGEST_STEP / np.abs(move).max(1).clip(1e-9))
        found = replace(
            target,
            coefficients=found.coefficients + share[:, None] * step,
            sites=found.sites + share[:, None, None] * site_step,
        )
        if priors is not None:
            freedom = 1 - found.covariance.diagonal(axis1=1, axis2=2) / priors
            used = freedom[:, ~shapes].sum(1)
            priors = _priors(found.coefficients, freedom, layout, sample.independent)
        if length.max() < _TOLERANCE:
            break
    return found


def _expand(
    sample: Sample, layout: Layout, found: Posterior, used: np.ndarray | float, *, only_centre: bool = False
) -> _Quadratic:
    """`used` is how many degrees of freedom each measure's centre takes, beside those of the sites."""
    centre, spread, skew, tail = found.parameters(layout, sample.columns, sample.sites)
    inverse, weights = np.exp(-spread - sample.offsets), sample.weights
    residuals = np.where(weights > 0, (sample.values - centre) * inverse, 0)
    scores = shash.scores(residuals, skew, np.exp(tail))
    scores[CENTRE] *= inverse
    # As in REML: residuals are too small by their leverage, which is much at a site of five.
    scores[SPREAD] += (1 / sample.sizes.clip(1) + used / sample.sizes.sum(0).clip(1))[sample.sites]
    scores *= weights
    constants = [found.coefficients[:, (layout.parameter == own) & (layout.column == 0)][:, 0] for own in (SKEW, TAIL)]
    unit = shash.information(constants[0], np.exp(constants[1]))
    if only_centre:
        scores[SPREAD:], unit = 0, unit * np.eye(4)

    # Between two coefficients, a scan counts by its weight over its spread once for each that belongs to the centre.
    powers, (measures, width) = (
        np.stack([weights, weights * inverse, weights * inverse**2]),
        (len(unit), sample.columns.shape[1]),
    )
    parameter, column, is_centre = layout.parameter, layout.column, (layout.parameter == CENTRE).astype(int)
    sums = (sample.products @ powers).reshape(3, width, width, measures)
    curvature = sums[is_centre[:, None] + is_centre, column[:, None], column].transpose(2, 0, 1)
    site_sums = np.stack([sample.by_site @ own for own in powers]).reshape(3, -1, width, measures)
    between = site_sums[np.array([[1], [0]]) + is_centre, :, column].transpose(3, 2, 0, 1)
    between = between * unit[:, None, :2, parameter]
    return _Quadratic(
        (sample.columns.T @ scores)[parameter, column].T,
        curvature * unit[:, parameter[:, None], parameter],
        np.stack([sample.members @ own for own in scores[:2]]).T,
        between[..., :2],  # a site's terms are the first two coefficients' constants, on its scans alone
        between,
    )


def _step(
    found: Posterior, local: _Quadratic, priors: np.ndarray | None, sample: Sample
) -> tuple[Posterior, np.ndarray]:
    """The mode of the quadratic approximation, and each measure's squared distance to it in standard errors."""
    shared, doubt = _shared_spread(found, local, sample, is_new=priors is None)
    precision = np.column_stack([np.full(len(found.sites), _SITE_CENTRE_SD**-2), 1 / found.own_spread])[:, None]
    site_slope = local.site_slope - precision * (found.sites - np.column_stack([0 * shared, shared]))
    site_covariance = np.linalg.inv(local.site_curvature + precision[..., None] * np.eye(2))
    coupling, site_step = site_covariance @ local.between, np.matvec(site_covariance, site_slope)
    length, step, covariance = np.vecdot(site_step, site_slope).max(1), 0 * found.coefficients, found.covariance
    if priors is not None:
        flat = coupling.reshape(len(coupling), -1, coupling.shape[-1])
        curvature = local.curvature - flat.mT @ local.between.reshape(flat.shape)
        covariance = np.linalg.inv(curvature + np.eye(priors.shape[1]) / priors[:, None])
        slope = local.slope - found.coefficients / priors - np.vecmat(site_slope.reshape(len(flat), -1), flat)
        step = np.matvec(covariance, slope)
        length = length + np.vecdot(step, slope)
    sites = found.sites + site_step - np.matvec(coupling, step[:, None])
    pull = site_covariance[..., SPREAD] / found.own_spread[:, None, None]  # of the shared spread on each site's terms
    own_spread = found.own_spread
    if priors is not None:
        deviations, freedom = np.square(sites[..., SPREAD] - shared).sum(1), (1 - pull[..., SPREAD]).sum(1)
        own_spread = _variance(deviations, freedom * (1 - 1 / len(shared)), _OWN_SPREAD_SD, sample.independent)
    site_covariance = site_covariance + doubt[:, None, None] * pull[..., None] * pull[..., None, :]
    return Posterior(found.coefficients + step, covariance, sites, site_covariance, coupling, own_spread), length


def _shared_spread(
    found: Posterior, local: _Quadratic, sample: Sample, *, is_new: bool
) -> tuple[np.ndarray, np.ndarray]:
    """(sites,) twice: the log spread that each site's measures have in common, and its variance."""
    (first, both), (_, second) = local.site_curvature.transpose(2, 3, 0, 1)
    lean = both / (first + _SITE_CENTRE_SD**-2)
    known = second - lean * both
    evidence = known * found.sites[..., SPREAD] + local.site_slope[..., SPREAD] - lean * local.site_slope[..., CENTRE]
    kept = 1 / (1 + known * found.own_spread[:, None])
    doubt = 1 / (sample.independent * (kept * known).mean(0) + _SITE_SPREAD_SD**-2)
    shared = doubt * sample.independent * (kept * evidence).mean(0)
    return shared if is_new else shared - shared.mean(), doubt


def _priors(coefficients: np.ndarray, freedom: np.ndarray, layout: Layout, independent: float) -> np.ndarray:
    """(measures, k): each coefficient's prior variance. `freedom` is the share of it that the data decide."""
    together = layout.block[:, None] == layout.block
    found = _variance(np.square(coefficients) @ together, freedom @ together, layout.guess, independent)
    # Without a limit, the spread can shrink to nothing around a few scans that the centre passes through.
    found = np.where(layout.parameter == CENTRE, found, np.minimum(found, (_MOST_GUESSES * layout.guess) ** 2))
    # Tails are never lighter than normal ones: that fits the bulk a little better, and gives a rare scan a z of 15.
    found[(layout.parameter == TAIL) & (coefficients > 0)] = _FIXED
    return np.where(layout.guess == FREE, FREE**2, found)


def _variance(squares: np.ndarray, freedom: np.ndarray, guess: np.ndarray | float, independent: float) -> np.ndarray:
    """MacKay's update of a prior variance for each measure, drawn towards that of all measures, and that to a guess."""
    pooled = (independent * squares.mean(0) + np.square(guess)) / (independent * freedom.mean(0).clip(0) + 1)
    return (squares + _BORROWED * pooled) / (freedom.clip(0) + _BORROWED)
