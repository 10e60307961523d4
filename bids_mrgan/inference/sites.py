"""Whether an effect holds across sites: each one's own estimate, whether they differ, and the study without each."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special

from ..errors import DataError
from ..stats.linear import MIN_DF, Estimates
from .effect import EffectModel
from .measures import estimate_size, false_discovery_rates, p_values


def compare_sites(
    fitted: EffectModel, table: pd.DataFrame, sites: np.ndarray, values: np.ndarray
) -> tuple[pd.DataFrame, np.ndarray]:
    """Fit the model to each site alone, and to all the others.

    Parameters
    ----------
    table : DataFrame
        The covariates that `fitted` was made from.
    values : ndarray of shape (scans, measures)

    Returns
    -------
    by_site : DataFrame with a row for each site and measure, indexed by the measure's place
        `site`, `n`, `estimate`, `se`, `lower` and `upper`; and the last four, `p` and `p_fdr` again with the ending
        `_without`. NaN where those scans do not determine the effect.
    p_sites : ndarray of shape (measures,)
        For the hypothesis that every site has the same effect. NaN with fewer than two sites to compare.
    """
    residuals, parts, misfits = fitted.model.residuals(values), [], []
    for site in np.unique(sites):
        here = sites == site
        own, misfit = _alone(fitted, table, here, values, residuals)
        others = fitted.model.on(~here)
        rest = estimate_size(fitted, others, values)
        p = np.where(rest.df >= MIN_DF, rest.p, np.nan) if fitted.terms == 1 else p_values(fitted, others, values)
        without = _columns(rest) | {"p": p, "p_fdr": false_discovery_rates(p)}
        columns = {"site": site, "n": np.isfinite(values[here]).sum(0), **_columns(own)}
        parts.append(pd.DataFrame(columns | {f"{name}_without": column for name, column in without.items()}))
        misfits.append((misfit.estimate, misfit.se, misfit.df))
    return pd.concat(parts).sort_index(kind="stable"), _heterogeneity(*np.transpose(misfits, (1, 0, 2)))


def _columns(found: Estimates) -> dict[str, np.ndarray]:
    estimate, margin = found.estimate, found.margin
    return {"estimate": estimate, "se": found.se, "lower": estimate - margin, "upper": estimate + margin}


def _alone(fitted: EffectModel, table: pd.DataFrame, here: np.ndarray, *arrays: np.ndarray) -> list[Estimates]:
    """One site's estimate of the effect in each array, under the study's weights and a curve that suits its size."""
    pooled = fitted.model
    with suppress(DataError):  # a site of one age
        own = EffectModel.of(fitted.effect, table[here], np.zeros(here.sum()), pooled.clusters[here])
        model = replace(own.model, weights=pooled.weights[here], correlation=pooled.correlation)
        found = estimate_size(own, model, np.hstack([values[here] for values in arrays]))
        return [Estimates(*part) for part in np.hsplit(np.array([found.estimate, found.se, found.df]), len(arrays))]
    return [Estimates(*np.full((3, values.shape[1]), np.nan)) for values in arrays]


def _heterogeneity(misfit: np.ndarray, se: np.ndarray, df: np.ndarray) -> np.ndarray:
    """The p of Cochran's Q, from (sites, measures) estimates of the effect in the pooled model's residuals.

    In the residuals, sites that see different stretches of one curve do not differ. Each site's t is turned into the
    normal deviate of the same p, or the small sites' noisy standard errors would inflate Q.
    """
    known = (df >= MIN_DF) & (se > 0)
    weights = np.where(known, se, np.inf) ** -2.0
    centre = np.nansum(weights * misfit, 0) / weights.sum(0).clip(1e-300)
    deviates = special.ndtri(special.stdtr(df, -np.abs(misfit - centre) * np.sqrt(weights)))
    return np.where(known.sum(0) > 1, special.chdtrc(known.sum(0) - 1, np.nansum(deviates**2, 0)), np.nan)
