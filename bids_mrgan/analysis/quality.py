"""Checks on the raw matrices: what is left of motion, and which scans are unlike their site."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special, stats

from ..harmonize.design import indicators
from .networks import edges
from .regression import biology, residuals, span
from .summary import Chunks

MIN_FREEDOM = 10
OUTLIER_SCORE = 4.0


@dataclass(frozen=True)
class Quality:
    qcfc: np.ndarray
    """(edges,): correlation with mean FD, given site and age. NaN without enough scans with motion."""
    qcfc_p: np.ndarray
    similarity: np.ndarray
    """(scans,): correlation with the mean of the site's other scans."""


def assess(chunks: Chunks, table: pd.DataFrame, site_means: np.ndarray) -> Quality:
    """QC-FC takes each subject's first scan with a mean FD, so that its p values count people."""
    _, codes, sizes = np.unique(table["site"].to_numpy(str), return_inverse=True, return_counts=True)
    used = np.zeros(len(table), dtype=bool)
    used[table.reset_index(drop=True).dropna(subset="mean_fd").drop_duplicates("subject").index] = True
    design = _motion_design(table, used)
    products = np.zeros((design.shape[1], site_means.shape[1]))
    squares, counts = np.zeros((2, site_means.shape[1]))
    similarity = np.full(len(table), np.nan)
    for rows, matrices in chunks:
        values, centres = edges(matrices), site_means[codes[rows]]
        similarity[rows] = list(map(_similarity, values, centres, sizes[codes[rows]]))
        # About its site's mean a missing edge can count as zero, and so adds nothing.
        deviations = (values - centres)[used[rows]]
        present = np.isfinite(deviations)
        deviations[~present] = 0
        products += design[rows[used[rows]]].T @ deviations
        squares += np.einsum("se,se->e", deviations, deviations)
        counts += present.sum(0)
    return Quality(*_partial_correlation(products, squares, counts), similarity)


def _motion_design(table: pd.DataFrame, used: np.ndarray) -> np.ndarray:
    """Orthonormal columns for site and age, then one for the rest of motion (NaN if there is no such rest)."""
    scans = table[used]
    if len(scans) < MIN_FREEDOM:
        return np.full((len(table), 1), np.nan, dtype=np.float32)
    others = span(biology(scans[["age"]]), indicators(scans["site"].to_numpy(str)))
    motion = residuals(scans["mean_fd"].to_numpy(float), others)
    length = np.linalg.norm(motion)
    design = np.zeros((len(table), others.shape[1] + 1), dtype=np.float32)
    design[used] = np.column_stack([others, motion / (length if length > 1e-8 else np.nan)])
    return design


def _partial_correlation(
    products: np.ndarray, squares: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    freedom = counts - len(products)
    left = squares - np.square(products[:-1]).sum(0)
    known = (freedom >= MIN_FREEDOM) & (left > 1e-10)
    r = np.clip(products[-1] / np.sqrt(np.where(known, left, np.nan)), -1, 1)
    return r, special.betainc(np.where(known, freedom, np.nan) / 2, 0.5, 1 - r**2)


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
        left = residuals(values[known], span(biology(scans[["age"]]), indicators(scans["site"].to_numpy(str))))
        left -= np.median(left)
        # Some sites vary more than others, but a small one's own spread may be low by chance.
        size = pd.Series(np.abs(left) / special.ndtri(0.75))
        spread = size.groupby(scans["site"].to_numpy()).transform("median").clip(lower=max(size.median(), 1e-6))
        scores[known] = left / spread
    return scores


def distances(centroids: np.ndarray) -> np.ndarray:
    """(parcels, 3) to the length of each edge."""
    return edges(np.linalg.norm(centroids[:, None] - centroids, axis=-1))


def qcfc_measures(quality: Quality, lengths: np.ndarray) -> dict[str, float]:
    known = np.isfinite(quality.qcfc)
    if not known.any():
        return {}
    measures = {
        "qcfc_median_abs": float(np.median(np.abs(quality.qcfc[known]))),
        "qcfc_significant": float(np.mean(quality.qcfc_p[known] < 0.05)),
    }
    placed = known & np.isfinite(lengths)
    if placed.sum() > 2:
        measures["qcfc_distance"] = float(stats.spearmanr(lengths[placed], quality.qcfc[placed]).statistic)
    return measures
