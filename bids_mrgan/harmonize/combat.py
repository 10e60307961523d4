"""ComBat (Johnson et al. 2007; Fortin et al. 2018): a shift and a scale for each site and edge."""

from typing import Any

import numpy as np

from .base import Harmonizer, Study
from .chunks import refuse_infinite
from .edgewise import EdgeFit, fit_edges, rescale_edges, to_matrices
from .storage import Arrays

CONSTANT = 1e-12  # an edge with less residual variance than this has nothing to standardize by


def shrink(counts: np.ndarray, means: np.ndarray, squares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Empirical Bayes estimates of one site's shift and variance, from standardized edges.

    An edge that the site lacks gets the prior.
    """
    seen = counts >= 2
    if seen.sum() < 2:
        return np.zeros_like(means), np.ones_like(means)
    variances = squares / (counts - 1).clip(1)
    centre, spread = means[seen].mean(), means[seen].var(ddof=1)
    typical, scatter = max(variances[seen].mean(), CONSTANT), max(variances[seen].var(ddof=1), CONSTANT)
    shape, scale = 2 + typical**2 / scatter, typical + typical**3 / scatter
    variances = variances.clip(CONSTANT)
    for _ in range(100):
        shifts = (counts * spread * means + variances * centre) / (counts * spread + variances)
        previous = variances
        variances = (scale + (squares + counts * (means - shifts) ** 2) / 2) / (counts / 2 + shape - 1)
        if np.abs(variances / previous - 1).max() < 1e-7:
            break
    return shifts, variances


def _reference(fit: EdgeFit) -> tuple[np.ndarray, np.ndarray]:
    """Intercept and residual SD of each edge: the reference site's, or all sites' where it lacks the edge."""
    enough = fit.counts[0] > len(fit.slopes) + 1
    counts = np.where(enough & (np.arange(len(fit.counts)) > 0)[:, None], 0, fit.counts)
    total = counts.sum(0).clip(1)
    variance = (fit.squares * (counts > 0)).sum(0) / total
    return (counts * fit.means).sum(0) / total, np.sqrt(variance * (variance > CONSTANT))


class ComBat(Harmonizer):
    """Empirical Bayes ComBat towards a reference site, with a smooth age effect.

    It needs each scan's covariates when it is applied, and its output need not be a valid correlation matrix.

    Parameters
    ----------
    reference_site : str, optional
        The site with the most scans, by default. Its scans pass unchanged.
    random_state : int
        Unused: the fit has no randomness.
    """

    method = "combat"
    reads_covariates = True

    def _fit(self, study: Study) -> None:
        fit, parcels = fit_edges(study), study.fc.shape[1]
        self.intercept_, self.sd_ = _reference(fit)
        self.slopes_ = to_matrices(fit.slopes, parcels)
        self.gains_ = self.offsets_ = np.zeros((1, parcels, parcels), np.float32)
        self._append(fit, slice(1, None))

    def _add_site(self, study: Study) -> None:
        self._append(fit_edges(study, self.slopes_[:, *np.triu_indices(self.parcels_, 1)].astype(float)), slice(None))

    def _append(self, fit: EdgeFit, sites: slice) -> None:
        """Store each site's correction as a change to the scan, so that no change is exactly zero."""
        varies = self.sd_ > 0
        intercept, sd = self.intercept_[varies], self.sd_[varies]
        gains, offsets = np.zeros((2, *fit.means[sites].shape))
        for i, (count, mean, squares) in enumerate(
            zip(fit.counts[sites], fit.means[sites], fit.squares[sites], strict=True)
        ):
            shift, variance = shrink(count[varies], (mean[varies] - intercept) / sd, squares[varies] / sd**2)
            scale = variance**-0.5
            gains[i, varies], offsets[i, varies] = scale - 1, intercept - scale * (intercept + sd * shift)
        parcels = self.gains_.shape[-1]
        self.gains_ = np.concatenate([self.gains_, to_matrices(gains, parcels)])
        self.offsets_ = np.concatenate([self.offsets_, to_matrices(offsets, parcels)])

    def _transform(
        self, fc: np.ndarray, rows: np.ndarray, sites: np.ndarray, covariates: np.ndarray, out: np.ndarray
    ) -> None:
        refuse_infinite(rescale_edges(fc, sites, covariates, self.slopes_, self.gains_, self.offsets_, out), rows)

    def _state(self) -> tuple[dict[str, Any], Arrays]:
        return {}, {name: getattr(self, f"{name}_") for name in ("intercept", "sd", "slopes", "gains", "offsets")}

    def _restore(self, details: dict[str, Any], arrays: Arrays) -> None:
        self.intercept_, self.sd_, self.slopes_ = arrays["intercept"], arrays["sd"], arrays["slopes"]
        self.gains_, self.offsets_ = arrays["gains"], arrays["offsets"]
        # The kernel does not check its bounds.
        square = (self.parcels_, self.parcels_)
        expected = [(self.design_.width, *square), *[(len(self.sites_), *square)] * 2]
        if [self.slopes_.shape, self.gains_.shape, self.offsets_.shape] != expected:
            raise ValueError("the numbers of sites, parcels or covariates differ")
