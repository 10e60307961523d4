"""Network connectivity against age: curves and their rates of change, with 95% bands."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..stats.design import Design, age_grid, indicators, near_others, populated_spans, within
from ..stats.linear import LinearModel

ALL_SITES = "all"
MIN_SUBJECTS = 6  # with fewer, a band is wider than any curve could be
POINTS = 30
# A participant's weight in the curve at their own age is high if it passes both: a half, and the usual rule of
# regression diagnostics, which evenly spread ages stay under.
_LEVERAGE, _TIMES_USUAL = 0.5, 3
_INSTANT = 1e-4  # years, over which a rate is taken


@dataclass(frozen=True)
class Curves:
    """The curves of every network pair for one set of scans.

    The arrays after `ages` are (ages, pairs), and NaN where nothing is drawn. `rate` is in Fisher z a year, and a
    margin is half of a pointwise 95% band.
    """

    method: str
    task: str
    site: str
    ages: np.ndarray
    fit: np.ndarray
    rate: np.ndarray
    margin: np.ndarray
    rate_margin: np.ndarray
    column: str = ""
    level: str = ""


def fit_curves(
    table: pd.DataFrame, values: np.ndarray, grid: np.ndarray, nuisance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Fit each column of `values` against age, with errors clustered by participant or family.

    Parameters
    ----------
    table : DataFrame
        `age` and `cluster`, for each scan.
    values : ndarray of shape (scans, pairs)
        NaN for missing.
    grid : ndarray
        The ages to draw the curves at.
    nuisance : ndarray of shape (scans, k)
        Further columns of the model. The curves are drawn where they are zero.

    Returns
    -------
    estimates, margins : ndarray of shape (2, grid, pairs)
        The curve and its rate, and half their 95% bands. NaN beyond a pair's own ages, or where it has too few
        participants.
    """
    design, present = Design.of(table[["age"]], table["cluster"].nunique()), np.isfinite(values)
    model = LinearModel.of(np.ones(len(table)), design.columns(table), nuisance, clusters=table["cluster"])
    at, before, after = (
        np.column_stack(
            [np.ones(len(grid)), design.columns(pd.DataFrame({"age": ages})), np.zeros((len(grid), nuisance.shape[1]))]
        )
        for ages in (grid, grid - _INSTANT / 2, grid + _INSTANT / 2)
    )
    ages = np.where(present, table["age"].to_numpy()[:, None], np.nan)
    drawn = (grid[:, None] >= np.fmin.reduce(ages)) & (grid[:, None] <= np.fmax.reduce(ages)) & bool(design.knots)
    drawn &= (model.members @ present > 0).sum(0) >= MIN_SUBJECTS
    found = model.contrast(np.where(drawn.any(0), values, 0), np.vstack([at, (after - before) / _INSTANT]))
    estimates, margins = np.where(drawn, np.reshape([found.estimate, found.margin], (2, 2, *drawn.shape)), np.nan)
    return estimates, margins


def trajectories(
    table: pd.DataFrame,
    means: Mapping[str, np.ndarray],
    *,
    reference_site: str | None,
    splits: pd.DataFrame | None = None,
    adjust_motion: bool = False,
) -> list[Curves]:
    """Curves for each method and task: pooled, by site, and pooled within each level of the columns of `splits`.

    `means` holds each method's (scans, pairs), in the order of `table`. No curve is fitted to a stray who is far
    younger or older than its other people, and one of a site among several is drawn only where that site has people.
    """
    table, curves = table.reset_index(drop=True), []
    sites, motion = table["site"].to_numpy(str), _motion(table, adjust_motion)
    means = {
        method: np.where(np.isfinite(motion).all(1, keepdims=True), values, np.nan) for method, values in means.items()
    }
    motion = np.nan_to_num(motion)
    pooled_bands: dict[tuple[str, str], tuple[np.ndarray, np.ndarray]] = {}
    for task, site, column, level, rows in _subsets(table, pd.DataFrame() if splits is None else splits):
        grid, spans, rows = _where_people_are(table, rows, bridged=site == ALL_SITES)
        scans = table.iloc[rows]
        for method, values in means.items() if len(rows) else ():
            found, margins = fit_curves(scans, values[rows], grid, motion[rows])
            # The site corrections are estimates too, so a band is at least that of a model that keeps site.
            if method != "raw" and len(set(sites[rows])) > 1:
                bands = fit_curves(scans, values[rows], grid, _with_site(motion[rows], sites[rows], reference_site))[1]
                pooled_bands.setdefault((method, task), (grid, bands[0]))
                margins = np.maximum(margins, bands)
            elif site not in (ALL_SITES, reference_site) and (method, task) in pooled_bands:
                # A corrected site's level rests on the other sites' scans too.
                ages, band = pooled_bands[method, task]
                margins[0] = np.maximum(margins[0], np.column_stack([np.interp(grid, ages, own) for own in band.T]))
            found[:, ~within(grid, spans)] = np.nan
            if np.isfinite(found).any():
                curves.append(
                    Curves(method, task, site, grid, found[0], found[1], margins[0], margins[1], column, level)
                )
    return curves


def _where_people_are(
    table: pd.DataFrame, rows: np.ndarray, *, bridged: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The ages of a curve, the spans of them to draw, and the rows to fit. A `bridged` curve crosses empty ages."""
    ages, clusters = table["age"].to_numpy()[rows], table["cluster"].to_numpy()[rows]
    spans = populated_spans(ages, clusters)
    if not len(spans):
        return np.empty(0), spans, rows[:0]
    rows = rows[near_others(ages, clusters)] if bridged else _without_levers(table, rows[within(ages, spans)])
    ends = np.quantile(table["age"].to_numpy()[rows], [[0, 1]])
    spans = ends if bridged else spans[(spans[:, 1] >= ends[0, 0]) & (spans[:, 0] <= ends[0, 1])].clip(*ends[0])
    return np.union1d(age_grid(ends, POINTS)[1:-1], spans), spans, rows


def _without_levers(table: pd.DataFrame, rows: np.ndarray) -> np.ndarray:
    """Leave out the youngest or oldest scan, for as long as its participant would all but set that end of the curve."""
    while (count := (scans := table.iloc[rows])["cluster"].nunique()) > MIN_SUBJECTS:
        columns = Design.of(scans[["age"]], count).columns(scans)
        model = LinearModel.of(np.ones(len(rows)), columns, clusters=scans["cluster"])
        pull = np.vecdot(model.basis, (model.members @ model.basis)[model.clusters])
        end = max(scans["age"].argmin(), scans["age"].argmax(), key=pull.__getitem__)
        if pull[end] <= max(_LEVERAGE, _TIMES_USUAL * pull.mean()):
            break
        rows = np.delete(rows, end)
    return rows


def _motion(table: pd.DataFrame, adjust_motion: bool) -> np.ndarray:
    motion = table[["mean_fd"] if adjust_motion else []].astype(float)
    return (motion - motion.median()).to_numpy(float)


def _subsets(table: pd.DataFrame, splits: pd.DataFrame) -> Iterator[tuple[str, str, str, str, np.ndarray]]:
    for task, scans in table.reset_index(drop=True).groupby("task"):
        yield str(task), ALL_SITES, "", "", scans.index.to_numpy()
        for site, part in scans.groupby("site"):
            yield str(task), str(site), "", "", part.index.to_numpy()
        for column, values in splits.items():
            for level, part in scans.groupby(values.to_numpy()[scans.index]):
                yield str(task), ALL_SITES, str(column), str(level), part.index.to_numpy()


def _with_site(nuisance: np.ndarray, sites: np.ndarray, reference_site: str | None) -> np.ndarray:
    levels, counts = np.unique(sites, return_counts=True)
    others = levels != (reference_site if reference_site in levels else levels[counts.argmax()])
    return np.column_stack([nuisance, indicators(sites)[:, others]])


def fastest_growth(curves: Curves) -> dict[str, np.ndarray]:
    """The age in years at which each pair grows fastest, and that rate; NaN where the data show no such age.

    They show one if the rate there is clearly above zero, and clearly above those at the youngest and the oldest age:
    their bands do not meet. `age_lower` and `age_upper` bound the ages whose band does meet that of the peak.
    """
    lower, upper = curves.rate - curves.rate_margin, curves.rate + curves.rate_margin
    found = {name: np.full(lower.shape[1], np.nan) for name in ("age", "age_lower", "age_upper", "rate")}
    for pair in np.flatnonzero(np.isfinite(lower).any(0)):
        drawn = np.flatnonzero(np.isfinite(lower[:, pair]))
        peak = drawn[curves.rate[drawn, pair].argmax()]
        if lower[peak, pair] > max(0, *upper[drawn[[0, -1]], pair]):
            rivals = curves.ages[upper[:, pair] >= lower[peak, pair]]
            for name, value in zip(found, (curves.ages[peak], *rivals[[0, -1]], curves.rate[peak, pair]), strict=True):
                found[name][pair] = value
    return found
