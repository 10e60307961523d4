"""What a harmonizer learns from: which scans may shape the fit, and which site the others are mapped to."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from ..errors import DataError
from ..stats.design import site_sizes
from ..stats.edges import parcel_count, spans
from ..stats.linear import LinearModel

SAMPLED_EDGES = 2000  # enough to know how far a scan is from its site, to about 3%
# An outlying scan is both this many times as far from its site as is usual there, and this many robust SDs. A nearer
# one cannot move a site's mean or variance by much.
OUTLIER_RATIO, OUTLIER_SCORE = 2.0, 4.0
# With leverage h, a participant's departure from the mean can be worked out of the coefficients with an error of
# sqrt(1 - h) of its size.
MAX_LEVERAGE = 2 / 3
MIN_OBSERVED = 3  # participants at a site; the mean of fewer would show their own values
# A reference site needs this share of the largest site's participants. Against the other sites' median, its mean matrix
# must be at least this strong, and its scans scatter no more than this. Blur and artefacts make a site look stronger,
# so only a large shortfall counts.
LARGE, MIN_SIGNAL, MAX_NOISE = 0.5, 0.6, 1.25


@dataclass(frozen=True)
class TrainingData:
    """Scans to learn from. Every array has a row for each scan.

    Attributes
    ----------
    edges : ndarray of shape (scans, edges)
        Fisher z, NaN for missing. It may be a memory map.
    sites : ndarray of int
        Places in the model's `sites_`. The reference site, if there is one, is 0.
    clusters : ndarray of int
        Equal for the scans of one participant, or of one family.
    covariates : ndarray of shape (scans, columns)
        The design matrix, without site or an intercept.
    terms : list of str
        The covariate behind each column.
    dof : ndarray
        Each scan's effective number of independent frames, or NaN.
    """

    edges: np.ndarray
    sites: np.ndarray
    clusters: np.ndarray
    covariates: np.ndarray
    terms: list[str]
    dof: np.ndarray

    @property
    def parcels(self) -> int:
        return parcel_count(self.edges.shape[1])

    @property
    def site_count(self) -> int:
        return int(self.sites.max()) + 1

    @cached_property
    def sizes(self) -> np.ndarray:
        """The clusters at each site."""
        return site_sizes(self.sites, self.clusters).sort_index().to_numpy()

    @cached_property
    def sample(self) -> np.ndarray:
        """(scans, up to SAMPLED_EDGES), for checks that need not read every edge."""
        places = np.sort(np.random.default_rng(0).permutation(self.edges.shape[1])[:SAMPLED_EDGES])
        sample = np.array(self.edges[:, places])
        # Edges that many scans lack say little about any one, and each pattern of gaps costs a fit.
        gaps = np.isnan(sample).sum(0)
        return sample[:, (gaps <= np.quantile(gaps, 0.25)) & (np.fmax.reduce(sample) > np.fmin.reduce(sample))]

    @cached_property
    def ordinary(self) -> LinearModel:
        """Least squares on a column for each site, then the covariates less their means."""
        centred = self.covariates - self.covariates.mean(0)
        centred[:, np.ptp(self.covariates, axis=0) == 0] = 0
        return LinearModel.of(np.eye(self.site_count)[self.sites], centred, clusters=self.clusters)

    @cached_property
    def model(self) -> LinearModel:
        """`ordinary`, allowing for the correlation within clusters.

        Repeat visits then add little evidence, and a participant who is seen at two sites adds much.
        """
        return self.ordinary.with_fitted_correlation(self.sample)

    @cached_property
    def site_model(self) -> LinearModel:
        """`model` without the covariates.

        Every stored mean takes its weights from here: the difference between two weightings of one site's scans
        could single out a participant.
        """
        return replace(self.model, design=self.model.design[:, : self.site_count])

    def select(self, kept: np.ndarray) -> TrainingData:
        """Only the scans marked True. Their edges move up within the same array, so `self` must not be used again."""
        rows = np.flatnonzero(kept)
        for place in np.flatnonzero(rows != np.arange(len(rows))):
            self.edges[place] = self.edges[rows[place]]
        clusters = np.unique(self.clusters[rows], return_inverse=True)[1]
        return TrainingData(
            self.edges[: len(rows)], self.sites[rows], clusters, self.covariates[rows], self.terms, self.dof[rows]
        )


def outlying(data: TrainingData) -> np.ndarray:
    """Which scans are far from their site's mean at their covariates, by the RMS of their residuals."""
    if not data.sample.size:
        return np.zeros(len(data.sites), bool)
    # About the site's median first, so that a corrupt scan cannot draw the covariates' slopes towards itself.
    first = ~pd.DataFrame({"site": data.sites, "cluster": data.clusters}).duplicated().to_numpy()
    centres = pd.DataFrame(data.sample[first]).groupby(data.sites[first]).median().to_numpy()[data.sites]
    suspect = _far(data.sample - centres, data.sites, first)
    errors = data.sample - data.ordinary.design @ data.ordinary.on(~suspect).fit(data.sample).coefficients
    return suspect & _far(errors, data.sites, first)


def _far(errors: np.ndarray, sites: np.ndarray, first: np.ndarray) -> np.ndarray:
    """What is usual is taken from each participant's `first` scan, so that no one's many visits set it."""
    distance = np.log(np.nansum(errors**2, 1) / np.isfinite(errors).sum(1).clip(1) + 1e-12) / 2
    excess = distance - pd.Series(distance[first]).groupby(sites[first]).median().to_numpy()[sites]
    return excess > max(np.log(OUTLIER_RATIO), OUTLIER_SCORE * 1.4826 * np.median(np.abs(excess[first])))


def without_high_leverage(model: LinearModel, subjects: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """`kept`, less the fewest scans that leave no participant with a leverage over `MAX_LEVERAGE`.

    The only participant with some level of a covariate is the plainest case: its coefficients are their matrix.
    """
    kept = kept.copy()
    while True:
        own = model.on(kept)
        # The sum over a participant's scans bounds the leverage of any mix of them.
        suspects = np.flatnonzero(np.bincount(subjects, own.leverage) > MAX_LEVERAGE)
        leverages = [np.linalg.norm(own.basis[subjects == subject], 2) ** 2 for subject in suspects]
        if max(leverages, default=0) <= MAX_LEVERAGE:
            return kept
        kept[np.argmax(own.leverage * (subjects == suspects[np.argmax(leverages)]))] = False


def screen(data: TrainingData, subjects: np.ndarray, names: list[str]) -> tuple[TrainingData, dict[int, str]]:
    """Leave out what must not shape a fit. Returns the rest, and the reason for each row that was left out."""
    odd = outlying(data)
    kept = without_high_leverage(data.ordinary, subjects, ~odd)
    sizes = site_sizes(data.sites[kept], subjects[kept])
    if lost := [name for site, name in enumerate(names) if sizes.get(site, 0) < MIN_OBSERVED]:
        raise DataError(
            f"The effect of the site {lost[0]!r} would rest on one or two participants, since its others are outlying "
            "or alone in their covariates. Name fewer covariates, or leave that site out."
        )
    reasons = {int(row): "outlying" if odd[row] else "high leverage" for row in np.flatnonzero(~kept)}
    data, subjects = (data.select(kept) if reasons else data), subjects[kept]
    gapped = np.concatenate([np.isnan(data.edges[rows[0] : rows[-1] + 1].sum(1)) for rows in spans(data.edges)])
    for site in np.unique(data.sites[gapped]):
        rows = np.flatnonzero(data.sites == site)
        observed = np.zeros(data.edges.shape[1], int)
        for subject in np.unique(subjects[rows]):
            observed += np.isfinite(data.edges[rows[subjects[rows] == subject]]).any(0)
        data.edges[np.ix_(rows, np.flatnonzero(observed < MIN_OBSERVED))] = np.nan
    return replace(data), reasons


def choose_reference(data: TrainingData, names: list[str], sizes: np.ndarray) -> tuple[int, str]:
    """The largest site that is not much noisier than the others, and a sentence that says so.

    A site's signal is the SD over edges of its mean matrix, at equal covariates, and its noise the SD of its scans
    about that. Mapping to a noisy site would weaken everyone's connectivity, and the age effect with it. `sizes`
    are the sites' participants, of whom `data` may be a sample.
    """
    by_size = np.argsort(-sizes, kind="stable").tolist()
    largest = by_size[0]
    if len(names) < 2 or data.sample.shape[1] < 2:
        return largest, f"{names[largest]} has the most participants."
    fit = data.ordinary.fit(data.sample, data.sites)
    variance = fit.squares.sum(1) / fit.counts.sum(1).clip(1) + 1e-12
    signal, noise = (
        np.sqrt(values / [np.median(np.delete(values, site)) for site in range(len(names))])
        for values in ((fit.coefficients[: len(names)].var(1) - variance / data.sizes).clip(1e-12), variance)
    )
    # A site with stronger connectivity also scatters more, which is no fault.
    margins = np.minimum(signal / MIN_SIGNAL, MAX_NOISE * signal.clip(1) / noise)
    large = [site for site in by_size if sizes[site] >= LARGE * sizes[largest]]
    chosen = next((site for site in large if margins[site] >= 1), max(large, key=margins.__getitem__))

    def measured(site: int) -> str:
        return (
            f"{names[site]} has {sizes[site]} participants to fit on, {signal[site]:.2f} times the other sites' "
            f"signal and {noise[site]:.2f} times their noise"
        )

    if chosen == largest:
        return chosen, f"It is the largest, and no other large site is clearly cleaner. {measured(chosen)}."
    return chosen, f"The largest site is too noisy. {measured(largest)}; {measured(chosen)}."
