"""Network connectivity against age: curves, 95% bands and centiles."""

from bisect import bisect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from ..harmonize.design import indicators
from .regression import AgeBasis, age_scale, clustered_fit, residuals, span

ALL_SITES = "all"
MIN_SUBJECTS = 6
MIN_CENTILE_SUBJECTS = 20
POINTS = 30
_SUBJECTS_FOR_TERM = (0, 12, 25, 60, 150, 400, 1000, 3000)


@dataclass(frozen=True)
class Sample:
    """The scans behind one curve. `nuisance` is (scans, columns), and the curve is drawn where it is zero."""

    ages: np.ndarray
    subjects: np.ndarray
    nuisance: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Sample":
        return Sample(self.ages[rows], self.subjects[rows], self.nuisance[rows])

    @property
    def people(self) -> int:
        return len(np.unique(self.subjects))

    def basis(self) -> AgeBasis:
        """As flexible as the subjects allow. A curve that is too stiff is biased, and its band then misses."""
        width = np.ptp(age_scale(self.ages))
        return AgeBasis.of(self.ages, min(bisect(_SUBJECTS_FOR_TERM, self.people), 1 + int(1.7 * width)))


@dataclass(frozen=True)
class Curves:
    """The curves of every network pair for one set of scans. `fit` and `margin` are (ages, pairs)."""

    method: str
    task: str
    site: str
    ages: np.ndarray
    fit: np.ndarray
    margin: np.ndarray
    column: str = ""
    level: str = ""


def age_grid(ages: np.ndarray) -> np.ndarray:
    """Ages from the youngest to the oldest, closer together early on."""
    low, high = ages.min(), ages.max()
    return np.clip(np.geomspace(low + 0.25, high + 0.25, POINTS) - 0.25, low, high)


def fit_curves(sample: Sample, values: np.ndarray, grid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fits and half-widths, each (grid, pairs). NaN beyond a pair's own ages, or where it has too few subjects."""
    fit, margin = np.full((2, len(grid), values.shape[1]), np.nan)
    for rows, pairs in _complete_blocks(values):
        part = sample[rows]
        if part.people < MIN_SUBJECTS or np.ptp(part.ages) == 0:
            continue
        inside = (grid >= part.ages.min()) & (grid <= part.ages.max())
        if inside.any():
            basis, block = part.basis(), np.ix_(inside, pairs)
            design = np.column_stack([basis(part.ages), part.nuisance])
            at = np.pad(basis(grid[inside]), ((0, 0), (0, part.nuisance.shape[1])))
            fit[block], margin[block] = clustered_fit(design, values[np.ix_(rows, pairs)], part.subjects, at)
    return fit, margin


def _complete_blocks(values: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Rows and columns of blocks with nothing missing. Pairs that lack the same scans share one design."""
    present = np.isfinite(values)
    alike: dict[bytes, list[int]] = {}
    for pair, column in enumerate(present.T):
        alike.setdefault(column.tobytes(), []).append(pair)
    for pairs in alike.values():
        yield np.flatnonzero(present[:, pairs[0]]), np.array(pairs)


def trajectories(
    table: pd.DataFrame,
    means: Mapping[str, np.ndarray],
    *,
    reference_site: str | None,
    splits: pd.DataFrame | None = None,
    adjust_motion: bool = False,
) -> list[Curves]:
    """Curves for each method and task: pooled, by site, and pooled within each level of the columns of `splits`.

    `means` holds each method's (scans, pairs), in the order of `table`.
    """
    sample, sites = _sample(table, adjust_motion), table["site"].to_numpy(str)
    curves = []
    usable = np.isfinite(sample.nuisance).all(1, keepdims=True)
    means = {method: np.where(usable, values, np.nan).astype(float) for method, values in means.items()}
    for task, site, column, level, rows in _subsets(table, pd.DataFrame() if splits is None else splits):
        grid = age_grid(sample.ages[rows])
        # A corrected site's level rests on the other sites' scans too.
        behind = rows if site in (ALL_SITES, reference_site) else np.flatnonzero(table["task"] == task)
        for method, values in means.items():
            fit, margin = fit_curves(sample[rows], values[rows], grid)
            if method != "raw" and len(set(sites[behind])) > 1:
                # The site corrections are estimates too, so the band is that of a model that keeps site.
                with_site = _with_site(sample[behind], sites[behind], reference_site)
                margin = np.maximum(margin, fit_curves(with_site, values[behind], grid)[1])
            if np.isfinite(fit).any():
                curves.append(Curves(method, task, site, grid, fit, margin, column, level))
    return curves


def _sample(table: pd.DataFrame, adjust_motion: bool) -> Sample:
    motion = table[["mean_fd"] if adjust_motion else []].astype(float)
    subjects = pd.factorize(table["subject"])[0]
    return Sample(table["age"].to_numpy(float), subjects, (motion - motion.median()).to_numpy(float))


def _subsets(table: pd.DataFrame, splits: pd.DataFrame) -> Iterator[tuple[str, str, str, str, np.ndarray]]:
    for task, scans in table.reset_index(drop=True).groupby("task"):
        yield str(task), ALL_SITES, "", "", scans.index.to_numpy()
        for site, part in scans.groupby("site"):
            yield str(task), str(site), "", "", part.index.to_numpy()
        for column, values in splits.items():
            for level, part in scans.groupby(values.to_numpy()[scans.index]):
                yield str(task), ALL_SITES, str(column), str(level), part.index.to_numpy()


def _with_site(sample: Sample, sites: np.ndarray, reference_site: str | None) -> Sample:
    levels, counts = np.unique(sites, return_counts=True)
    others = levels != (reference_site if reference_site in levels else levels[counts.argmax()])
    return Sample(sample.ages, sample.subjects, np.column_stack([sample.nuisance, indicators(sites)[:, others]]))


def centiles(table: pd.DataFrame, values: np.ndarray, *, adjust_motion: bool = False) -> np.ndarray:
    """Each scan's centile (0-100) for its age among this study's scans of its task, as (scans, pairs).

    It is the rank of the distance from the pooled curve, over a spread that may change with age.
    NaN where the value is missing or the task has too few subjects.
    """
    sample = _sample(table, adjust_motion)
    usable = np.isfinite(sample.nuisance).all(1)
    result = np.full(values.shape, np.nan)
    for task in table["task"].unique():
        scans = np.flatnonzero((table["task"] == task).to_numpy() & usable)
        for rows, pairs in _complete_blocks(values[scans]):
            part, block = sample[scans[rows]], np.ix_(scans[rows], pairs)
            if part.people >= MIN_CENTILE_SUBJECTS:
                result[block] = 100 * (stats.rankdata(_scores(part, values[block]), axis=0) - 0.5) / len(rows)
    return result


def _scores(sample: Sample, values: np.ndarray) -> np.ndarray:
    distance = residuals(values.astype(float), span(sample.basis()(sample.ages), sample.nuisance))
    size = np.abs(distance)
    trend = AgeBasis.of(sample.ages, 1 if sample.people < 100 else 2)(sample.ages)
    spread = np.maximum(size - residuals(size, span(trend)), size.mean(0) / 3)
    return distance / np.maximum(spread, np.finfo(float).tiny)
