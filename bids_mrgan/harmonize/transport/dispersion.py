"""Matching how far scans lie from their site's mean.

Real sites differ most in how noisy a scan is, and so in every measure that is not linear in the edges. A scan's
departure from its site's mean is therefore scaled, cell by cell: for the scan's length, and then for its site.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor

from ...stats.linear import LinearModel
from ..storage import stored
from ..training import TrainingData
from .eigenbasis import Eigenbasis
from .gaps import SURE, Moments, beyond_chance

CLEAR = 2  # standard errors, or sampling variances: a gain that is too large also amplifies a site's remaining gap
MAX_GAIN = 3  # of a departure's size, either way; past it, there is too little left to scale


@dataclass(frozen=True)
class Dispersion:
    """What one site's scans are scaled about, and by how much. Logs are natural, and powers are mean squares."""

    centre: Tensor = stored("centre")  # (parcels, parcels) the site's mean correlations before this step
    shift: Tensor = stored("shift")  # (parcels, parcels) what is left of its gap
    log_power: Tensor = stored("log_power")  # (cells,) the site's excess over the reference, at equal length
    # The mean of log dof here; what it is mapped to; and the share of a scan's difference from it that is kept.
    log_dof: Tensor | None = stored("log_dof", optional=True)

    @property
    def scales(self) -> bool:
        return bool(self.log_power.any()) or self.log_dof is not None


@dataclass(frozen=True)
class PowerModel:
    """The reference site's power in each cell: signal + noise / dof, times a function of the covariates."""

    basis: Eigenbasis = stored("basis")
    mean: Tensor = stored("mean")  # (cells,) of log power there, at covariates of zero
    slopes: Tensor = stored("slopes")  # (columns, cells)
    error: Tensor = stored("error")  # (cells,) the sampling variance of that mean
    variance: Tensor = stored("variance")  # (cells,) of log power between scans
    correlation: Tensor = stored("correlation")  # the mean squared correlation between cells
    age_pattern: Tensor | None = stored("age_pattern", optional=True)
    parts: Tensor | None = stored("parts", optional=True)  # (2, cells) signal and noise
    log_dof: Tensor | None = stored("log_dof", optional=True)  # at the reference site: mean, variance, participants

    def log_gains(self, site: Dispersion, dof: float) -> Tensor:
        """(cells,): the log of the factor on one scan's departure."""
        excess = site.log_power.numpy() + _excess_by_length(self.parts, site.log_dof, np.array([dof]))[0]
        return torch.tensor(-excess / 2).float().clamp(-np.log(MAX_GAIN), np.log(MAX_GAIN))

    def scale(self, departure: Tensor, rotated: Tensor, log_gains: Tensor) -> Tensor:
        """A scan's departure after its gains. It is unchanged along the age pattern, so development is kept."""
        scaled = self.basis.unrotate(rotated * log_gains.exp()[self.basis.cells])
        if self.age_pattern is not None:
            scaled += ((departure - scaled) * self.age_pattern).sum() * self.age_pattern
        return scaled

    @classmethod
    def fit(cls, moments: Moments, data: TrainingData, shifts: list[Tensor]) -> tuple[Self, list[Dispersion]]:
        """The model, and a `Dispersion` for every site."""
        known, parts, reference = np.isfinite(data.dof), None, _dof_moments(data, 0)
        if reference is not None:
            design = np.column_stack([np.ones(known.sum()), 1 / data.dof[known]])
            parts = torch.tensor(np.array([nnls(design, cell)[0] for cell in moments.power[known].T]).T + 1e-12)
        lengths = [_length_map(_dof_moments(data, site), reference) for site in range(data.site_count)]
        values = _log_power(moments, data, parts, lengths)

        sites, model = data.site_count, data.model
        coefficients, residuals = model.estimator @ values, model.residuals(values)
        variance = np.square(residuals).sum(0) / max(len(values) - model.rank, 1) + 1e-12
        standard = residuals / np.sqrt(np.square(residuals).sum(0) + 1e-12)
        correlation = float(np.square(standard.T @ standard).mean())
        contrasts = np.eye(len(coefficients))[:sites]
        contrasts = np.vstack([contrasts[:1], contrasts[1:] - contrasts[0]])
        chance = _sampling_variance(model, contrasts)[:, None] * variance
        chance *= np.nanmean(model.contrast(values, contrasts).se ** 2 / chance, 1, keepdims=True).clip(1)
        excess = _shrink(coefficients[1:sites] - coefficients[0], chance[1:], correlation)
        slopes = coefficients[sites:]
        whole = cls(
            basis=moments.population.basis,
            mean=torch.tensor(coefficients[0] - data.covariates.mean(0) @ slopes),
            slopes=torch.tensor(slopes),
            error=torch.tensor(chance[0]),
            variance=torch.tensor(variance),
            correlation=torch.tensor(correlation),
            age_pattern=moments.age_pattern,
            parts=parts,
            log_dof=reference,
        )
        by_site = torch.tensor(np.vstack([np.zeros(len(variance)), excess]))
        return whole, [
            Dispersion(*own) for own in zip((gap.mean for gap in moments.gaps), shifts, by_site, lengths, strict=True)
        ]

    def fit_site(self, moments: Moments, data: TrainingData, shift: Tensor) -> Dispersion:
        """For a site that joins later."""
        length = _length_map(_dof_moments(data, 0), self.log_dof)
        values = _log_power(moments, data, self.parts, [length]) - data.covariates @ self.slopes.numpy()
        chance = _sampling_variance(data.site_model, np.eye(1)) * self.variance.numpy() + self.error.numpy()
        excess = _shrink(data.site_model.estimator @ values - self.mean.numpy(), chance[None], float(self.correlation))
        return Dispersion(moments.gaps[0].mean, shift, torch.tensor(excess[0]), length)


def _sampling_variance(model: LinearModel, contrasts: np.ndarray) -> np.ndarray:
    """Of each contrast under the working covariance, in units of one scan's variance."""
    weights = contrasts @ model.estimator
    within = np.square(model.members @ weights.T).sum(0)
    return (1 - model.correlation) * np.square(weights).sum(1) + model.correlation * within


def _log_power(moments: Moments, data: TrainingData, parts: Tensor | None, lengths: list[Tensor | None]) -> np.ndarray:
    """(scans, cells), less what each scan's length explains."""
    values = np.log(moments.power)
    for site, length in enumerate(lengths):
        values[data.sites == site] -= _excess_by_length(parts, length, data.dof[data.sites == site])
    return values


def _excess_by_length(parts: Tensor | None, length: Tensor | None, dof: np.ndarray) -> np.ndarray:
    """(scans, cells): the log of the power expected at `dof`, over that at the dof which the scan is mapped to."""
    if parts is None or length is None:
        return np.zeros((len(dof), 1))
    (signal, noise), (mean, target, kept) = parts.numpy(), length.tolist()
    own = np.nan_to_num(np.log(dof), nan=mean)[:, None]
    return np.log((signal + noise * np.exp(-own)) / (signal + noise * np.exp(-target - kept * (own - mean))))


def _dof_moments(data: TrainingData, site: int) -> Tensor | None:
    rows = (data.sites == site) & np.isfinite(data.dof)
    count, values = len(np.unique(data.clusters[rows])), np.log(data.dof[rows])
    return torch.tensor([values.mean(), values.var() + 1e-6, count]) if count > 2 else None


def _length_map(own: Tensor | None, reference: Tensor | None) -> Tensor | None:
    """Map a site's distribution of log dof to the reference site's, as far as they clearly differ.

    The reference site's scans pass unchanged, and vary in dof too. So a site keeps as much of that variation as they
    have: it is partly the participants' own.
    """
    if own is None or reference is None:
        return None
    (mean, variance, count), (target, target_variance, target_count) = own.tolist(), reference.tolist()
    apart = beyond_chance(abs(target - mean), CLEAR * (variance / count + target_variance / target_count) ** 0.5)
    ratio = np.log(variance / target_variance)
    wider = beyond_chance(ratio, CLEAR * (2 / count + 2 / target_count) ** 0.5)
    return torch.tensor([mean, mean + apart * (target - mean), np.exp(-wider * ratio)]) if apart or wider else None


def _shrink(excess: np.ndarray, chance: np.ndarray, correlation: float) -> np.ndarray:
    """Empirical Bayes estimates of (sites, cells) differences with sampling variances `chance`; all 0 if chance could
    explain them.
    """
    if not len(excess):
        return excess
    # The sites share the reference's sampling error, so even many of them are worth only about four.
    doubt = SURE * np.sqrt(2 * correlation * (1 + 3 / len(excess)) / 4)
    confidence = beyond_chance(float((excess**2 / chance).mean()) - 1, doubt)
    signal = confidence * (excess**2 - CLEAR * chance).mean(0).clip(0)
    return excess * signal / (signal + chance)
