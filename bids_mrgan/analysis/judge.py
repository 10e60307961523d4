"""How much site effect a method leaves in held-out scans, and what it keeps."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..harmonize.design import indicators
from .networks import Networks
from .regression import age_scale, biology, residuals, span
from .site_gaps import site_gaps
from .summary import mean_of_present

MIN_FREEDOM = 5
_SHUFFLES = 200


@dataclass(frozen=True)
class Verdict:
    measures: dict[str, float]
    site_effect: np.ndarray
    """(pairs,): the share of the edges' variance, at equal age and covariates, that site explains."""
    embedding: np.ndarray
    """(scans, 2): the first principal components."""
    gaps: dict[str, list[float]]
    """By site: its RMS gap to the reference site, in Fisher z, and the gap that chance could give."""


def can_judge(table: pd.DataFrame, covariates: pd.DataFrame) -> bool:
    """Whether these scans are enough to measure a site effect."""
    if table["site"].nunique() < 2:
        return False
    without, with_site = _designs(table, covariates)
    return without.shape[1] < with_site.shape[1] <= table["subject"].nunique() - MIN_FREEDOM


def _designs(table: pd.DataFrame, covariates: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """The models without and with site, for each subject's mean over their scans at a site."""
    average = _subject_average(table)
    kept = average @ biology(covariates, terms=int(np.clip(len(average) // 10, 1, 4)))
    return span(kept), span(kept, average @ indicators(table["site"].to_numpy(str)))


def _subject_average(table: pd.DataFrame) -> np.ndarray:
    # A child's visits are alike. Counted as separate people, they would pass for a site effect.
    members = indicators(table.groupby(["subject", "site"]).ngroup()).T
    return (members / members.sum(1, keepdims=True)).astype(np.float32)


def judge(
    raw: np.ndarray,
    harmonized: np.ndarray,
    table: pd.DataFrame,
    covariates: pd.DataFrame,
    networks: Networks,
    reference_site: str | None,
) -> Verdict:
    """Compare (scans, edges) before and after. Edges that over a tenth of the scans lack are left out."""
    usable = np.isfinite(raw).mean(0) >= 0.9
    before, after = _centred(raw[:, usable]), _centred(harmonized[:, usable])
    people, designs = _subject_average(table) @ after, _designs(table, covariates)
    explained, total = np.full((2, len(usable)), np.nan)
    explained[usable], total[usable] = _site_variance(people, *designs)
    # The reference site is left as it is, and would flatter what a method keeps.
    moved = (table["site"] != reference_site).to_numpy()
    measures = {
        "site_effect": _ratio(np.nansum(explained), np.nansum(total)),
        "site_effect_chance": _chance(people, *designs),
        **_kept(before[moved], after[moved], table[moved]),
        **_identification(after, table),
    }
    totals = networks.edge_means(total)
    shares = networks.edge_means(explained) / np.where(totals > 0, totals, np.nan)
    return Verdict(measures, shares, _embedding(after), _gaps(people, designs, table, reference_site))


def _gaps(
    people: np.ndarray, designs: tuple[np.ndarray, np.ndarray], table: pd.DataFrame, reference_site: str | None
) -> dict[str, list[float]]:
    names = np.unique(table["site"].to_numpy(str))
    others, (without, with_site) = names != reference_site, designs
    # Among so few people, some site may be confounded with age or a covariate.
    if others.all() or with_site.shape[1] < without.shape[1] + others.sum():
        return {}
    sites = (_subject_average(table) @ indicators(table["site"].to_numpy(str)))[:, others]
    return dict(zip(names[others].tolist(), np.transpose(site_gaps(people, without, sites)).tolist(), strict=True))


def _centred(values: np.ndarray) -> np.ndarray:
    """Less each edge's mean, with zero for what is missing."""
    values -= mean_of_present(values)
    return np.nan_to_num(values, copy=False)


def _ratio(top: float, bottom: float) -> float:
    return float(top / bottom) if bottom else np.nan


def _site_variance(people: np.ndarray, without: np.ndarray, with_site: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Per edge: the variance that site explains, less what chance would, and the variance that it could explain."""
    total, left = (
        np.square(residuals(people, design)).sum(0) / (len(people) - design.shape[1]) for design in (without, with_site)
    )
    return total - left, total


def _chance(people: np.ndarray, without: np.ndarray, with_site: np.ndarray) -> float:
    """The site effect that is exceeded one time in twenty when the subjects are shuffled among the sites."""
    left, rng = residuals(people, without), np.random.default_rng(0)
    products = (left @ left.T).astype(float)

    def variance(design: np.ndarray) -> float:
        return float(products.trace() - np.sum(design * (products @ design))) / (len(people) - design.shape[1])

    orders = (rng.permutation(len(people)) for _ in range(_SHUFFLES))
    return float(np.quantile([1 - _ratio(variance(with_site[o]), variance(without[o])) for o in orders], 0.95))


def _kept(before: np.ndarray, after: np.ndarray, table: pd.DataFrame) -> dict[str, float]:
    """Differences between people, and the slope with age, within each site."""
    sites = span(indicators(table["site"].to_numpy(str)))
    before, after = residuals(before, sites), residuals(after, sites)
    shared, old, new = (
        np.einsum("se,se->s", a, b).sum(dtype=float) for a, b in ((before, after), (before,) * 2, (after,) * 2)
    )
    age = residuals(age_scale(table["age"]), sites).astype(np.float32)
    slope_before, slope_after = age @ before, age @ after
    return {
        "individual": _ratio(shared, np.sqrt(old * new)),
        "spread": float(np.sqrt(_ratio(new, old))),
        "age_slope": _ratio(slope_before @ slope_after, slope_before @ slope_before) if age.std() > 1e-6 else np.nan,
    }


def _identification(values: np.ndarray, table: pd.DataFrame) -> dict[str, float]:
    """How often a scan is most like another visit of the same child, among the other scans of its site.

    Within a site, because a scanner's mark would otherwise help to name the child.
    """
    hits = []
    for rows in table.groupby("site").indices.values():
        scans = table.iloc[rows]
        subject, visit = (
            scans.groupby(keys, dropna=False).ngroup().to_numpy() for keys in ("subject", ["subject", "session_id"])
        )
        same_visit = visit[:, None] == visit
        own = (subject[:, None] == subject) & ~same_visit
        if subject.max() > 0 and own.any():
            patterns = values[rows] - values[rows].mean(0)
            patterns /= np.maximum(np.linalg.norm(patterns, axis=1, keepdims=True), 1e-12)
            nearest = np.where(same_visit, -np.inf, patterns @ patterns.T).argmax(1)
            hits += own[np.arange(len(rows)), nearest][own.any(1)].tolist()
    return {"identification": float(np.mean(hits))} if hits else {}


def _embedding(values: np.ndarray) -> np.ndarray:
    variances, components = np.linalg.eigh((values @ values.T).astype(float))
    scores = components[:, :-3:-1] * np.sqrt(np.maximum(variances[:-3:-1], 0))
    return scores * np.where((scores**3).sum(0) < 0, -1, 1)
