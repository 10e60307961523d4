"""`GrowthChart`: fitting one, adding a site to it, and reading scans and centiles off it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from ..errors import DataError
from ..stats.design import MIN_SITE_PARTICIPANTS, Design, indicators, near_others
from ..stats.linear import LinearModel
from . import fitting, shash
from .fitting import Posterior, Sample
from .terms import FRAMES, Terms

MIN_PARTICIPANTS = 20  # so that the outer centiles that the data reach are about the 5th and the 95th
AVERAGE_SITE = "all"
_MOST_NOISE = 0.9  # of the variance: theory may overstate a scan's noise, and people always differ
_NORMAL_95 = float(special.ndtri(0.975))
_SCANS_AT_ONCE = 500  # each takes about 100 kB at 153 measures
_BY_SITE = ("sites", "site_covariance", "coupling")


@dataclass(frozen=True)
class Placement:
    """Where scans lie on a chart. The arrays are (scans, measures), and NaN where there is no number.

    Attributes
    ----------
    z : ndarray
        Standard normal among the people that the chart describes.
    margin : ndarray
        Half the 95% interval of z, from the error of the chart and of the site's calibration.
    reasons : list of str
        For each scan, why it has no number at all, or "".
    """

    z: np.ndarray
    margin: np.ndarray
    reasons: list[str]

    @property
    def centile(self) -> np.ndarray:
        """From 0 to 100."""
        return 100 * special.ndtr(self.z)


@dataclass(frozen=True)
class GrowthChart:
    """The distribution of each of several measures, given age, covariates, site and the length of the scan.

    It is a GAMLSS with the sinh-arcsinh distribution, and holds coefficients only. Every method takes `scans`, a table
    with a row for each scan and these columns, of which only the first is required:

    - `age`: corrected, in years.
    - `site`.
    - `cluster`: equal for the visits of one participant, and for relatives.
    - `effective_frames`: as the harmonizers' `dof`.
    - The covariates: floating-point columns are lines, and any other is a set of levels.

    Attributes
    ----------
    sites : list of str
        The first is `AVERAGE_SITE`, which stands for the fitted sites together.
    participants : list of int
        At each of those, with relatives counted once.
    correlation : float
        Between the residuals of one cluster.
    origin, unit : ndarray of shape (measures,)
        Each measure's mean and residual SD. They are NaN for one that too few participants have.
    noise : ndarray of shape (measures,)
        The share of its variance that is sampling noise, in a scan of the usual length.
    """

    terms: Terms
    sites: list[str]
    participants: list[int]
    correlation: float
    independent: float
    origin: np.ndarray
    unit: np.ndarray
    noise: np.ndarray
    posterior: Posterior

    @classmethod
    def fit(
        cls, values: ArrayLike, scans: pd.DataFrame, covariates: Sequence[str] = (), noise: ArrayLike | None = None
    ) -> Self:
        """Fit a chart. Scans at a stray age, or of a site or level with under five participants, take no part.

        Parameters
        ----------
        values : array of shape (scans, measures)
            NaN for missing.
        scans : DataFrame
        covariates : sequence of str
            Columns of `scans`, such as sex. Their effects are shrunk to nothing where the data show none.
        noise : array of shape (measures,), optional
            Each measure's sampling variance times the effective frames. Without it, the effect of a scan's length is
            known only for the lengths that were fitted.
        """
        scans, values = _checked(scans, values, covariates)
        rows, terms = _usable(scans, covariates)
        scans, values = scans[rows], _where_enough(values[rows], scans[rows])
        values[:, _participants(values, scans["cluster"]) < MIN_PARTICIPANTS] = np.nan
        origin, unit, correlation, independent = _first_look(values, scans)
        usual = terms.frames[1] if terms.frames else np.inf
        share = np.nan_to_num(np.asarray(0.0 if noise is None else noise) / usual / unit**2).clip(0, _MOST_NOISE)
        sizes = scans.groupby("site")["cluster"].nunique()
        names, counts = [AVERAGE_SITE, *sizes.index], [scans["cluster"].nunique(), *sizes.tolist()]
        chart = cls(terms, names, counts, correlation, independent, origin, unit, share, None)  # type: ignore[arg-type]
        sample = chart._sample(values, scans)
        found = fitting.fit(sample, terms.layout)
        return replace(chart, posterior=_joined(_average_site(found, sample), _known_sites(found, sample)))

    def with_sites(self, values: ArrayLike, scans: pd.DataFrame) -> Self:
        """A copy that knows the further sites of these scans, if they have five participants that it can place.

        Each gets a centre and a spread of its own. Nothing changes for the sites that the chart had.
        """
        scans, values = self._checked(scans, values)
        rows = (~scans["site"].isin(self.sites) & (self.terms.reasons(scans) == "")).to_numpy()
        rows = rows & _at_large_sites(scans, rows)
        if not rows.any():
            return self
        chart = self
        for site, own in scans[rows].groupby("site"):  # each alone, so that none depends on who else joined
            sample = self._sample(_where_enough(values[own.index], own), own)
            found = _known_sites(fitting.fit_sites(sample, self.terms.layout, self.posterior), sample)
            sites, participants = [*chart.sites, str(site)], [*chart.participants, own["cluster"].nunique()]
            chart = replace(chart, sites=sites, participants=participants, posterior=_joined(chart.posterior, found))
        return chart

    @property
    def covariates(self) -> list[str]:
        return [*self.terms.shares, *self.terms.numbers]

    def reasons(self, scans: pd.DataFrame) -> pd.Series:
        """Why each scan cannot be placed, or "" if it can."""
        scans = self._checked(scans)[0]
        found = self.terms.reasons(scans)
        unknown = (found == "") & ~scans["site"].isin(self.sites)
        found[unknown] = [
            f"The chart is not calibrated for the site {site}. That takes {MIN_SITE_PARTICIPANTS} participants to fit "
            "on, within its ages."
            for site in scans["site"][unknown]
        ]
        return found

    def place(self, values: ArrayLike, scans: pd.DataFrame) -> Placement:
        """Where each of (scans, measures) lies. No scan's result depends on the others."""
        scans, values = self._checked(scans, values)
        reasons, (z, margin) = self.reasons(scans), np.full((2, *values.shape), np.nan)
        placed = scans[reasons == ""].sort_values("site").index.to_numpy()
        for start in range(0, len(placed), _SCANS_AT_ONCE):
            own = scans.iloc[rows := placed[start : start + _SCANS_AT_ONCE]]
            centre, spread, skew, tail = self._distribution(own)
            residuals = (values[rows] - centre) / spread
            slopes = shash.z_slopes(residuals, spread / self.unit, skew, tail)
            z[rows], margin[rows] = shash.to_z(residuals, skew, tail), _NORMAL_95 * np.sqrt(self._variance(own, slopes))
        return Placement(z, margin, reasons.tolist())

    def values_at(self, z: ArrayLike, scans: pd.DataFrame) -> np.ndarray:
        """The inverse of `place`, for scans that it can place. `z` must broadcast to (..., scans, measures)."""
        centre, spread, skew, tail = self._distribution(self._checked(scans)[0])
        return centre + spread * shash.from_z(np.asarray(z), skew, tail)

    def log_density(self, values: ArrayLike, scans: pd.DataFrame) -> np.ndarray:
        """(scans, measures), for scans that can be placed."""
        scans, values = self._checked(scans, values)
        centre, spread, skew, tail = self._distribution(scans)
        return shash.log_density((values - centre) / spread, skew, tail) - np.log(spread)

    def _distribution(self, scans: pd.DataFrame) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The centre, spread, skew and tail for new people. The chart's own error widens the spread."""
        centre, spread, skew, tail = self._parameters(scans)
        spread, tail = np.exp(spread + self._offsets(scans)), np.exp(tail)
        # Skew and tail trade off with centre and spread, so the errors are those of the median and the width.
        points = shash.from_z(np.array([-1.0, 0.0, 1.0])[:, None, None], skew, tail)
        below, middle, above = (shash.z_slopes(residuals, spread, skew, tail) for residuals in points)
        wider = spread * np.sqrt(1 + self._variance(scans, middle)) * np.exp(self._variance(scans, (above - below) / 2))
        return self.origin + self.unit * (centre + (spread - wider) * points[1]), self.unit * wider, skew, tail

    def _parameters(self, scans: pd.DataFrame) -> np.ndarray:
        return self.posterior.parameters(self.terms.layout, self.terms.columns(scans), self._codes(scans))

    def _variance(self, scans: pd.DataFrame, slopes: np.ndarray) -> np.ndarray:
        """That of a quantity with these derivatives by the parameters: from the fit, and from unknown covariates."""
        found = self.posterior.variance(self.terms.layout, self.terms.columns(scans), self._codes(scans), slopes)
        for name, levels in self.terms.shares.items():
            if (rows := scans[name].isna().to_numpy()).any():
                average = self._parameters(scans[rows])
                for level, share in levels.items():
                    change = self._parameters(scans[rows].assign(**{name: level})) - average
                    found[rows] += share * np.square((slopes[:, rows] * change).sum(0))
        return found

    def _codes(self, scans: pd.DataFrame) -> np.ndarray:
        codes = pd.Index(self.sites).get_indexer(pd.Index(scans["site"]))
        if (codes < 0).any():
            raise DataError(f"The chart lacks the site {scans['site'].iloc[codes.argmin()]}. Add it with with_sites.")
        return codes

    def _offsets(self, scans: pd.DataFrame) -> np.ndarray:
        """What each scan's length adds to the log spread: sampling variance is inverse to the frames."""
        return np.log1p(self.noise * (self.terms.shortness(scans)[:, None] - 1)) / 2

    def _sample(self, values: np.ndarray, scans: pd.DataFrame) -> Sample:
        """A cluster of n scans weighs as much as n / (1 + (n - 1) correlation) independent ones."""
        standard = (values - self.origin) / self.unit
        present, clusters = np.isfinite(standard), pd.factorize(scans["cluster"])[0]
        visits = pd.DataFrame(present).groupby(clusters).sum().to_numpy()[clusters]
        weights = present / (1 + (visits - 1).clip(0) * self.correlation)
        sites = pd.factorize(scans["site"], sort=True)[0]
        return Sample(
            np.nan_to_num(standard), weights, self._offsets(scans), self.terms.columns(scans), sites, self.independent
        )

    def _checked(self, scans: pd.DataFrame, values: ArrayLike | None = None) -> tuple[pd.DataFrame, np.ndarray]:
        values = np.empty((len(scans), len(self.unit))) if values is None else values
        scans = scans if "site" in scans else scans.assign(site=self.sites[len(self.sites) == 2])
        scans, values = _checked(scans.reindex(columns=[*dict.fromkeys([*scans, *self.covariates])]), values, ())
        if values.shape[1] != len(self.unit):
            raise DataError(f"The chart has {len(self.unit)} measures, and the values have {values.shape[1]}.")
        return scans, values


def _checked(scans: pd.DataFrame, values: ArrayLike, covariates: Sequence[str]) -> tuple[pd.DataFrame, np.ndarray]:
    """The table with every column, and the values as floating-point numbers."""
    numbers = np.array(values, float)
    if absent := [name for name in ("age", *covariates) if name not in scans]:
        raise DataError(f"The table of scans has no column {absent[0]!r}, which the chart needs.")
    if numbers.ndim != 2 or len(numbers) != len(scans):
        raise DataError(f"The values have shape {numbers.shape}, and need a row for each of {len(scans)} scans.")
    defaults: dict[str, Any] = {"site": "one", "cluster": range(len(scans)), FRAMES: np.nan}
    scans = scans.reset_index(drop=True).assign(**{name: own for name, own in defaults.items() if name not in scans})
    scans = scans.astype({"age": float, "site": str, FRAMES: float})
    return scans, np.where(np.isfinite(numbers), numbers, np.nan)


def _usable(scans: pd.DataFrame, covariates: Sequence[str]) -> tuple[np.ndarray, Terms]:
    """The scans to fit on, and their terms. Leaving some out may leave others alone, so it is repeated."""
    rows = scans["age"].notna().to_numpy(copy=True)
    rows[rows] = near_others(scans["age"][rows], scans["cluster"][rows])
    while (count := scans["cluster"][rows].nunique()) >= MIN_PARTICIPANTS:
        terms = Terms.of(scans[rows], covariates)
        kept = rows & (terms.reasons(scans) == "").to_numpy() & _at_large_sites(scans, rows)
        if (kept == rows).all():
            return rows, terms
        rows = kept
    raise DataError(
        f"A chart needs {MIN_PARTICIPANTS} participants to fit on, at sites that each have {MIN_SITE_PARTICIPANTS}, "
        f"and there are {count}."
    )


def _at_large_sites(scans: pd.DataFrame, rows: np.ndarray) -> np.ndarray:
    sizes = scans["cluster"].where(rows).groupby(scans["site"]).transform("nunique")
    return (sizes >= MIN_SITE_PARTICIPANTS).to_numpy()


def _participants(values: np.ndarray, clusters: pd.Series) -> np.ndarray:
    return pd.DataFrame(np.isfinite(values)).groupby(clusters.to_numpy()).any().to_numpy().sum(0)


def _where_enough(values: np.ndarray, scans: pd.DataFrame) -> np.ndarray:
    """Without the measures that too few of a site's participants have: its term would be all but their own values."""
    seen = pd.DataFrame(np.isfinite(values)).groupby([scans["site"].to_numpy(), scans["cluster"].to_numpy()]).any()
    counts = seen.groupby(level=0).sum().loc[scans["site"]].to_numpy()
    return np.where(counts >= MIN_SITE_PARTICIPANTS, values, np.nan)


def _first_look(values: np.ndarray, scans: pd.DataFrame) -> tuple[np.ndarray, np.ndarray, float, float]:
    """By least squares: each measure's mean and residual SD, the correlation in clusters, and `Sample.independent`."""
    ages = Design.of(scans[["age"]], scans["cluster"].nunique()).columns(scans)
    model, counts = (
        LinearModel.of(indicators(scans["site"]), ages, clusters=scans["cluster"]),
        np.isfinite(values).sum(0),
    )
    errors = np.nan_to_num(model.residuals(values))
    unit = np.sqrt(np.square(errors).sum(0) / (counts - model.rank).clip(1))
    varies = unit > 1e-7 * np.fmax.reduce(np.abs(values), initial=0)
    if not varies.any():
        raise DataError(f"A chart needs a measure that {MIN_PARTICIPANTS} participants have, and that varies.")
    standard = errors[:, varies] / np.linalg.norm(errors[:, varies], axis=0)
    # Two estimates of spread correlate as the square of their measures' correlation.
    independent = 1 / float(np.square(standard.T @ standard).mean())
    correlation = model.with_fitted_correlation(standard).correlation
    return (
        np.nansum(values, 0) / np.where(varies, counts, np.nan),
        np.where(varies, unit, np.nan),
        correlation,
        independent,
    )


def _known_sites(found: Posterior, sample: Sample) -> Posterior:
    return replace(found, sites=np.where(sample.sizes.T[..., None] > 0, found.sites, np.nan))


def _average_site(found: Posterior, sample: Sample) -> Posterior:
    """One site, whose terms are the mean of those of the participants' sites."""
    shares = (sample.sizes / np.where(sample.sizes.any(0), sample.sizes.sum(0), np.nan)).T
    return replace(
        found,
        sites=np.einsum("ms,msa->ma", shares, found.sites)[:, None],
        site_covariance=np.einsum("ms,msab->mab", shares**2, found.site_covariance)[:, None],
        coupling=np.einsum("ms,msak->mak", shares, found.coupling)[:, None],
    )


def _joined(first: Posterior, second: Posterior) -> Posterior:
    return replace(first, **{name: np.hstack([getattr(first, name), getattr(second, name)]) for name in _BY_SITE})
