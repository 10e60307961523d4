"""Checks on the raw matrices: what is left of motion, and which scans are unlike their site."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from ..stats.design import Design, indicators
from ..stats.edges import to_edges
from ..stats.linear import LinearModel

MIN_FREEDOM = 10  # with fewer, a correlation says next to nothing
OUTLIER_SCORE = 4.0  # robust SDs: one normal scan in 16,000


@dataclass(frozen=True)
class Quality:
    qcfc: np.ndarray
    """(edges,): correlation with mean FD, given site and age. NaN without enough scans with motion."""
    qcfc_p: np.ndarray
    similarity: np.ndarray
    """(scans,): correlation with the mean of the site's other scans."""


def assess(edges: np.ndarray, table: pd.DataFrame, site_means: np.ndarray) -> Quality:
    """Relate (scans, edges), which may be a memory map, to motion and to the (sites, edges) means.

    QC-FC (Ciric et al. 2017) takes each cluster's first scan with a mean FD, so that its p values count participants.
    """
    _, codes, sizes = np.unique(table["site"].to_numpy(str), return_inverse=True, return_counts=True)
    similarity = np.array([*map(_similarity, edges, map(site_means.__getitem__, codes), sizes[codes], strict=True)])
    used = table["mean_fd"].notna() & ~table["cluster"].where(table["mean_fd"].notna()).duplicated()
    model, motion = _site_and_age(table).on(used.to_numpy()), table["mean_fd"].fillna(0).to_numpy(float)
    r, freedom = np.full((2, edges.shape[1]), np.nan)
    for own, places, block in model.blocks(edges) if used.sum() > MIN_FREEDOM else ():
        left = own.whiten(motion[:, None])[:, 0] - own.basis @ (own.basis.T @ motion)
        squares = own.weights @ np.square(block) - np.square(own.basis.T @ block).sum(0)
        if (spare := own.weights.sum() - own.rank - 1) >= MIN_FREEDOM and left @ left > 1e-12:
            r[places], freedom[places] = (
                left @ block / np.sqrt(np.where(squares > 1e-9, squares, np.nan) * (left @ left)),
                spare,
            )
    r = r.clip(-1, 1)
    return Quality(r, correlation_p(r, freedom), similarity)


def correlation_p(r: Any, freedom: Any) -> Any:
    """The two-sided p of the t test of a correlation, as a number or an array."""
    return special.betainc(freedom / 2, 0.5, 1 - r**2)


def _site_and_age(table: pd.DataFrame) -> LinearModel:
    ages = table[["age"]]
    return LinearModel.of(
        indicators(table["site"].to_numpy(str)), Design.of(ages, table["subject"].nunique()).columns(ages)
    )


def _similarity(scan: np.ndarray, site_mean: np.ndarray, size: int) -> float:
    present = np.isfinite(scan)
    if size < 3 or present.sum() < 3:
        return np.nan
    own = scan[present]
    others = size * site_mean[present] - own
    own, others = own - own.mean(), others - others.mean()
    length = float(np.linalg.norm(own) * np.linalg.norm(others))
    return float(own @ others) / length if length else np.nan


def outliers(table: pd.DataFrame, similarity: np.ndarray, strength: np.ndarray) -> np.ndarray:
    """Why each scan stands out from its site at its age, or "". `strength` is its mean connectivity."""
    reasons = np.full(len(table), "", dtype=object)
    reasons[np.abs(_robust_scores(table, strength)) > OUTLIER_SCORE] = "unusual mean connectivity"
    reasons[_robust_scores(table, np.arctanh(similarity.clip(-0.999, 0.999))) < -OUTLIER_SCORE] = (
        "pattern unlike its site's"
    )
    return reasons


def _robust_scores(table: pd.DataFrame, values: np.ndarray) -> np.ndarray:
    scores, known = np.zeros(len(table)), np.isfinite(values)
    if known.sum() >= 2 * MIN_FREEDOM:
        scans = table[known]
        left = _site_and_age(scans).residuals(values[known, None].astype(float))[:, 0]
        left -= np.median(left)
        # Some sites vary more than others, but a small one's own spread may be low by chance.
        size = pd.Series(np.abs(left) / special.ndtri(0.75))
        spread = size.groupby(scans["site"].to_numpy()).transform("median").clip(lower=max(size.median(), 1e-6))
        scores[known] = left / spread
    return scores


def distances(centroids: np.ndarray) -> np.ndarray:
    """(parcels, 3) to the length of each edge."""
    return to_edges(np.linalg.norm(centroids[:, None] - centroids, axis=-1))


def qcfc_measures(quality: Quality, lengths: np.ndarray) -> dict[str, float]:
    """The median |r| with motion, the share of edges with p < 0.05, and r's Spearman correlation with `lengths`."""
    known = np.isfinite(quality.qcfc)
    if not known.any():
        return {}
    measures = {
        "qcfc_median_abs": float(np.median(np.abs(quality.qcfc[known]))),
        "qcfc_significant": float(np.mean(quality.qcfc_p[known] < 0.05)),
    }
    placed = known & np.isfinite(lengths)
    if placed.sum() > 2:
        measures["qcfc_distance"] = float(
            pd.DataFrame({"mm": lengths, "r": quality.qcfc})[placed].rank().corr().to_numpy()[0, 1]
        )
    return measures
