"""Testing an effect on a family of measures: all edges, all parcels, or all network pairs."""

import numpy as np
import pandas as pd
from scipy import sparse, special

from ..stats.edges import parcel_count, spans
from ..stats.linear import MIN_DF, Estimates, LinearModel
from .effect import EffectModel

_ROUNDING = 1e-6  # in Fisher z: residuals that are smaller, in all, are float32's


def fit_measures(fitted: EffectModel, values: np.ndarray) -> tuple[pd.DataFrame, np.ndarray]:
    """Estimate and test the effect on each column of `values`, from the scans that have it.

    Parameters
    ----------
    values : float32 ndarray of shape (scans, measures)
        With NaN for missing. It is overwritten, since a large study has no room for a second such array.

    Returns
    -------
    table : DataFrame with a row for each measure
        `n`, `estimate`, `se`, `statistic`, `p`, `p_fdr`, `lower`, `upper` and `df`, and for several groups each one's
        `estimate_<level>` and `se_<level>`. `statistic` is t, or F if the effect has several terms. A measure that is
        constant, or has too few degrees of freedom, has NaN for its test and its interval.
    residuals : ndarray of shape (clusters, measures)
        A view of `values`, as `draw_null` takes it.
    """
    measures, directions = values.shape[1], _cluster_directions(fitted)
    residuals, counts = values[: directions.shape[0]], np.empty(measures, int)
    sizes, (statistic, df) = np.empty((3, len(fitted.sizes), measures)), np.empty((2, measures))
    for model, places, block in fitted.model.blocks(values):
        own = model.contrast(block, fitted.sizes)
        sizes[:, :, places], counts[places] = (own.estimate, own.se, own.df), np.count_nonzero(model.weights)
        if fitted.terms == 1:
            statistic[places], df[places] = own.t[0], model.joint_df(fitted.tested)
        else:
            joint = model.joint_test(block, fitted.tested)
            statistic[places], df[places] = joint.f, joint.df
        errors = directions @ model.whiten(block - model.design @ (model.estimator @ block))
        lengths = np.sqrt(np.einsum("gm,gm->m", errors, errors))
        is_tested = (df[places] >= MIN_DF) & (lengths > _ROUNDING)
        df[places] = np.where(is_tested, df[places], np.nan)
        residuals[:, places] = errors / np.where(is_tested, lengths, np.inf)
    return _table(fitted, counts, Estimates(*sizes), statistic, df), residuals


def _cluster_directions(fitted: EffectModel) -> sparse.csr_array:
    """(clusters, scans): each row has length 1, and combines a cluster's whitened scans as the estimate does.

    So an effect between people is resampled with the noise between people, and one within them with that within.
    """
    model = fitted.model
    scores = model.sandwich(fitted.sizes[-1:])[0][:, 0]
    scores = np.where(np.abs(scores) > 1e-9 * np.abs(scores).max(), scores, 0)
    lengths = np.sqrt(model.members @ scores**2)[model.clusters]
    return model.members @ sparse.diags_array(scores / np.where(lengths > 0, lengths, np.inf))


def _table(
    fitted: EffectModel, counts: np.ndarray, sizes: Estimates, statistic: np.ndarray, df: np.ndarray
) -> pd.DataFrame:
    is_tested = np.where(np.isfinite(df), 1, np.nan)
    estimate, se, margin = sizes.estimate[-1], sizes.se[-1] * is_tested, sizes.margin[-1] * is_tested
    p = special.fdtrc(fitted.terms, df, statistic**2 if fitted.terms == 1 else statistic)
    columns = {"n": counts, "estimate": estimate, "se": se, "statistic": statistic * is_tested, "p": p}
    columns |= {"p_fdr": false_discovery_rates(p), "lower": estimate - margin, "upper": estimate + margin, "df": df}
    if len(levels := fitted.effect.levels[1:]) > 1:
        for level, own, error in zip(levels, sizes.estimate, sizes.se, strict=True):
            columns |= {f"estimate_{level}": own, f"se_{level}": error * is_tested}
    return pd.DataFrame(columns)


def false_discovery_rates(p: np.ndarray) -> np.ndarray:
    """Benjamini and Hochberg's adjusted p values. NaN is no test, and stays NaN."""
    from scipy.stats import false_discovery_control  # half a second, which a refusal need not wait for

    adjusted, known = np.array(p), np.isfinite(p)
    adjusted[known] = false_discovery_control(p[known])
    return adjusted


def average_edges(edges: np.ndarray, pair_grid: np.ndarray, networks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each scan's mean over the edges of each parcel, and of each network pair.

    A scan that lacks some of those edges gets the study's mean, plus its own mean departure from the study on the
    rest. A plain mean would rise or fall with which edges are missing.

    Parameters
    ----------
    edges : ndarray of shape (scans, edges)
    pair_grid : ndarray of shape (networks, networks)
        The number of each network pair.
    networks : ndarray of shape (parcels,)
        Each parcel's network.

    Returns
    -------
    float32 ndarrays of shape (scans, parcels) and (scans, pairs)
        NaN where a scan has none of the edges.
    """
    parcels, (first, second) = len(networks), np.triu_indices(parcel_count(edges.shape[1]), 1)
    owners = np.column_stack([first, second, parcels + pair_grid[networks[first], networks[second]]])
    members = sparse.csr_array(
        (np.ones(owners.size, np.float32), owners.ravel(), np.arange(0, owners.size + 1, 3)),
        shape=(len(owners), parcels + pair_grid.max() + 1),
    )
    totals, counts = np.zeros((2, members.shape[1], len(edges)))
    typical, known = np.zeros((2, members.shape[1]))
    for columns in spans(edges.T):
        block, own = edges.T[columns], members[columns].T
        present = np.isfinite(block)
        block[~present] = 0
        means = (block.sum(1, dtype=float) / present.sum(1).clip(1)).astype(np.float32)
        block -= means[:, None] * present
        totals, counts = totals + own @ block, counts + own @ present.astype(np.float32)
        typical, known = typical + own @ means.astype(float), known + own @ present.any(1)
    averages = (totals / np.where(counts > 0, counts, np.nan) + (typical / known.clip(1))[:, None]).T.astype(np.float32)
    return averages[:, :parcels], averages[:, parcels:]


def estimate_size(fitted: EffectModel, model: LinearModel, values: np.ndarray) -> Estimates:
    """The estimate for each column of `values` under `model`, with NaN for an error that the residuals cannot show."""
    parts = np.empty((3, values.shape[1]))
    for own, places, block in model.blocks(values):
        found, known = own.contrast(block, fitted.sizes[-1:]), 1 if own.joint_df(fitted.sizes[-1:]) else np.nan
        parts[:, places] = found.estimate[0], known * found.se[0], known * found.df[0]
    return Estimates(*parts)


def p_values(fitted: EffectModel, model: LinearModel, values: np.ndarray) -> np.ndarray:
    """The effect's p for each column of `values` under `model`, and NaN with too few degrees of freedom."""
    joint = model.joint_test(values, fitted.tested)
    return np.where(joint.df >= MIN_DF, joint.p, np.nan)
