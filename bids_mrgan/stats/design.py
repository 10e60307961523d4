"""The model of age and covariates: how they become the columns of a design matrix, and whether site allows that."""

from bisect import bisect
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..errors import DataError
from ..wording import listed

AGE = "age"
GESTATION = 0.75  # years from conception to the due date
# The participants that each further term of the age curve asks for. With fewer terms the curve is biased in a steep
# first year, and its 95% band misses.
_PARTICIPANTS_FOR_TERM = (0, 12, 25, 60, 150, 400, 1000, 3000)
_TERMS_PER_LOG_AGE = 2.5  # a narrow range of ages leaves little room to bend
MIN_SITE_PARTICIPANTS = 5  # fewer give no usable variance, and a mean that is close to one person's scan
_WIDE_GAP, _GAP_CHANCE = 0.2, 0.01  # of the range of ages: about the distance between two knots
_MOST_STRAYS = 2  # participants: a curve passes all but through so few
_COLLINEAR = 1e-3  # a column with less than this share of variance of its own repeats the others

AgeRanges = dict[str, list[float]]


def log_age(age: ArrayLike) -> np.ndarray:
    """The scale of every age curve: log(corrected age + 0.75 years), the log of the time since conception.

    On it the last trimester and the first year are as long as the rest of childhood.
    """
    years = np.asarray(age, float)
    if (years <= -GESTATION).any():
        raise DataError(f"An age of {years.min():g} years is before conception. Give years since the due date.")
    return np.log(years + GESTATION)


def age_grid(ages: np.ndarray, points: int) -> np.ndarray:
    """Ages in years from the youngest to the oldest, evenly spaced in `log_age`."""
    low, high = ages.min(), ages.max()
    return np.clip(np.geomspace(low + GESTATION, high + GESTATION, points) - GESTATION, low, high)


def populated_spans(ages: ArrayLike, clusters: ArrayLike) -> np.ndarray:
    """(spans, 2): the youngest and oldest age of each stretch that has people. A stray one or two are in none.

    Stretches part at a gap of over a fifth of the range of `log_age`, unless so few ages would often leave one.
    """
    years, who = np.asarray(ages, float), np.asarray(clusters)
    distinct = np.unique(years)
    gaps = np.diff(log_age(distinct))
    by_chance = 1 - _GAP_CHANCE ** (1 / max(len(set(who)) - 2, 1))  # for evenly likely ages
    runs = np.split(distinct, 1 + np.flatnonzero(gaps > max(_WIDE_GAP, by_chance) * gaps.sum())) if len(years) else []
    spans = [run[[0, -1]] for run in runs if len(set(who[np.isin(years, run)])) > _MOST_STRAYS]
    return np.reshape(spans, (-1, 2))


def within(ages: ArrayLike, spans: np.ndarray) -> np.ndarray:
    """Which ages lie in one of (spans, 2)."""
    years = np.asarray(ages, float)[:, None]
    return ((years >= spans[:, 0]) & (years <= spans[:, 1])).any(1)


def near_others(ages: ArrayLike, clusters: ArrayLike) -> np.ndarray:
    """Which scans are not strays, far younger or older than everyone else. One would bend the end of a curve."""
    spans = populated_spans(ages, clusters)
    return within(ages, np.column_stack([spans[:1, 0], spans[-1:, 1]]))


def natural_spline(x: np.ndarray, knots: ArrayLike) -> np.ndarray:
    """The truncated-power basis of a natural cubic spline (Hastie et al. 2009, eq. 5.4), without the intercept.

    Parameters
    ----------
    x : ndarray of shape (n,)
    knots : array of shape (k,)
        Distinct and ascending. Beyond the outer two, every column is a straight line.

    Returns
    -------
    ndarray of shape (n, k - 1)
    """
    knots = np.asarray(knots, float)
    x, knots = ((np.asarray(values, float) - knots[0]) / (knots[-1] - knots[0]) for values in (x, knots))
    cubes = (x[:, None] - knots).clip(0) ** 3
    ramps = (cubes[:, :-1] - cubes[:, -1:]) / (1 - knots[:-1])
    return np.column_stack([x, ramps[:, :-1] - ramps[:, -1:]])


def age_knots(ages: np.ndarray, participants: int) -> list[float]:
    """Knots in `log_age`, at quantiles of the distinct ages; none if age does not vary."""
    distinct = np.unique(log_age(ages))
    if len(distinct) < 2:
        return []
    room = 2 + int(_TERMS_PER_LOG_AGE * np.ptp(distinct))
    terms = min(bisect(_PARTICIPANTS_FOR_TERM, participants), room, len(distinct) - 1)
    return np.quantile(distinct, np.linspace(0, 1, terms + 1)).tolist()


@dataclass(frozen=True)
class Design:
    """How covariates become columns of numbers: age as a spline, other numbers as lines, and the rest as levels.

    There is no intercept.

    Attributes
    ----------
    knots : list of float
        Of `log_age`. Empty when age is absent or constant.
    scales : dict
        The mean and SD of each other numeric covariate.
    levels : dict
        Of each categorical covariate. The first is the baseline, and each other has a column of zeros and ones.
    """

    knots: list[float]
    scales: dict[str, list[float]]
    levels: dict[str, list[str]]

    @classmethod
    def of(cls, table: pd.DataFrame, participants: int | None = None) -> Self:
        """The design for a table with a row for each scan. A covariate that never varies is left out."""
        knots, scales, levels = [], {}, {}
        for name, column in table.items():
            if name == AGE:
                knots = age_knots(_numbers(table, AGE), participants or len(table))
            elif pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column):
                values = _numbers(table, str(name))
                if np.ptp(values):
                    scales[str(name)] = [float(values.mean()), float(values.std())]
            elif len(found := np.unique(_texts(table, str(name)))) > 1:
                levels[str(name)] = found.tolist()
        return cls(knots, scales, levels)

    @property
    def terms(self) -> list[str]:
        """The covariate behind each column."""
        by_level = (name for name, levels in self.levels.items() for _ in levels[1:])
        return [*[AGE] * len(self.knots[1:]), *self.scales, *by_level]

    def blocks(self, table: pd.DataFrame) -> dict[str, np.ndarray]:
        """Each covariate's columns, of shape (scans, k)."""
        blocks = {AGE: natural_spline(log_age(_numbers(table, AGE)), self.knots)} if self.knots else {}
        for name, (mean, sd) in self.scales.items():
            blocks[name] = (_numbers(table, name)[:, None] - mean) / sd
        for name, levels in self.levels.items():
            values = _texts(table, name)
            if unknown := sorted(set(values) - set(levels)):
                raise DataError(
                    f"The covariate {name!r} has the level {listed(unknown)}, but the model was fitted with "
                    f"{listed(levels)}. Correct the spelling, or fit a model that includes that level."
                )
            blocks[name] = (values[:, None] == np.array(levels[1:])).astype(float)
        return blocks

    def columns(self, table: pd.DataFrame) -> np.ndarray:
        """The design matrix, of shape (scans, len(terms))."""
        return np.hstack([np.empty((len(table), 0)), *self.blocks(table).values()])


def indicators(values: ArrayLike) -> np.ndarray:
    """A column of zeros and ones for each distinct value, in sorted order."""
    levels, codes = np.unique(np.asarray(values), return_inverse=True)
    return np.eye(len(levels))[codes]


def as_labels(values: ArrayLike, what: str, count: int) -> np.ndarray:
    """One text label for each of `count` scans. `what` names the argument in an error."""
    labels: np.ndarray = np.ma.asarray(values, object).filled(np.nan)
    if labels.shape != (count,):
        raise DataError(f"There are {count} scans but {what} has shape {labels.shape}. Give one value for each scan.")
    if pd.isna(labels).any():
        raise DataError(f"Scan {pd.isna(labels).argmax()} has no value in {what}. Fill it in, or leave the scan out.")
    return labels.astype(str)


def as_table(covariates: pd.DataFrame | None, count: int) -> pd.DataFrame:
    """One row for each of `count` scans, in the order given."""
    table = pd.DataFrame(index=range(count)) if covariates is None else pd.DataFrame(covariates)
    if len(table) != count:
        raise DataError(f"There are {count} scans but {len(table)} rows of covariates. Give one row for each scan.")
    table = table.rename(columns=lambda name: AGE if str(name).strip().lower() == AGE else str(name))
    if table.columns.has_duplicates:
        twice = listed(table.columns[table.columns.duplicated()])
        raise DataError(f"The covariates have more than one column named {twice}. Keep one.")
    return table.reset_index(drop=True).infer_objects()


def check_aligned(**arguments: object) -> None:
    """Refuse pandas objects that hold the same rows in different orders, since they are paired by position."""
    indexed = [(name, value.index) for name, value in arguments.items() if isinstance(value, pd.Series | pd.DataFrame)]
    for place, (name, index) in enumerate(indexed):
        for other, theirs in indexed[:place]:
            if not index.equals(theirs) and index.sort_values().equals(theirs.sort_values()):
                raise DataError(
                    f"{other} and {name} have the same index in different orders, and rows are paired by position. "
                    "Put both in the order of the matrices."
                )


def _column(table: pd.DataFrame, name: str) -> pd.Series:
    if name not in table:
        raise DataError(f"The model was fitted with the covariate {name!r}. Pass covariates that have this column.")
    return table[name]


def _texts(table: pd.DataFrame, name: str) -> np.ndarray:
    return as_labels(_column(table, name).to_numpy(), f"the covariate {name!r}", len(table))


def _numbers(table: pd.DataFrame, name: str) -> np.ndarray:
    values = pd.to_numeric(_column(table, name), errors="coerce").to_numpy(float, na_value=np.nan)
    if not np.isfinite(values).all():
        row = int(np.isfinite(values).argmin())
        raise DataError(
            f"The covariate {name!r} of scan {row} is '{table[name].iloc[row]}', not a number. "
            "Fill it in, or leave the scan out."
        )
    return values


def age_ranges(sites: np.ndarray, table: pd.DataFrame) -> AgeRanges:
    """Each site's youngest and oldest age; empty if the table has no ages."""
    if AGE not in table:
        return {}
    ages = pd.Series(_numbers(table, AGE)).groupby(sites)
    return {str(site): [float(values.min()), float(values.max())] for site, values in ages}


class AgeOverlapError(DataError):
    """Site cannot be told from age."""


def check_overlap(ranges: AgeRanges, start: str) -> None:
    """Refuse sites that no chain of overlapping ages joins to the site `start`."""
    if not ranges:
        return
    (low, high), apart = ranges[start], dict(ranges)
    while joined := [site for site, (first, last) in apart.items() if first <= high and last >= low]:
        ages = [age for site in joined for age in apart.pop(site)]
        low, high = min(low, *ages), max(high, *ages)
    if apart:
        found = "; ".join(f"{site!r}, {first:.3g} to {last:.3g} years" for site, (first, last) in apart.items())
        raise AgeOverlapError(
            f"The ages at site {found}, do not overlap those at {start!r} or any site linked to it "
            f"({low:.3g} to {high:.3g} years), so site cannot be told from development. "
            "Check the age units, leave those scans out, or add a site that spans both."
        )


def site_sizes(sites: np.ndarray, subjects: ArrayLike | None = None) -> pd.Series:
    """The participants at each site, the largest first. Without `subjects`, every scan is a participant."""
    who = np.arange(len(sites)) if subjects is None else np.asarray(subjects)
    return pd.Series(who).groupby(sites).nunique().sort_values(ascending=False, kind="stable")


def check_sizes(sizes: pd.Series) -> None:
    """Refuse a site with too few participants."""
    if small := [f"{site!r} ({count})" for site, count in sizes.items() if count < MIN_SITE_PARTICIPANTS]:
        raise DataError(
            f"Too few participants to estimate a site effect at {', '.join(small)}: a site needs at least "
            f"{MIN_SITE_PARTICIPANTS}. Leave those scans out, or add more."
        )


def is_collinear(block: np.ndarray, others: list[np.ndarray]) -> bool:
    """Whether some combination of the block's columns is, near enough, a combination of the others and a constant."""
    axes = np.linalg.qr(block - block.mean(0))[0]
    known = np.hstack([np.ones((len(block), 1)), *others])
    own = axes - known @ np.linalg.lstsq(known, axes)[0]
    return bool(np.linalg.svd(own, compute_uv=False).min() ** 2 < _COLLINEAR)


def _check_separable(sites: np.ndarray, blocks: dict[str, np.ndarray]) -> None:
    known = {"site": indicators(sites)}
    for name, block in blocks.items():
        if is_collinear(block, [known["site"]]):
            raise DataError(
                f"The covariate {name!r} is confounded with site, wholly or for some of its values. Check that all "
                "sites spell its values alike. If they do, drop it from the covariates, or add scans where it varies "
                "within a site."
            )
        if is_collinear(block, list(known.values())):
            twins = [other for other in known if is_collinear(block, [known[other]])] or list(known)
            raise DataError(f"The covariate {name!r} repeats {listed(twins)}. Keep only one of them.")
        known[f"{name} " if name in known else name] = block


def separable_design(sites: np.ndarray, table: pd.DataFrame, participants: int) -> Design:
    """The design of `table`, or a DataError that names a covariate that cannot be told from site or from another."""
    design = Design.of(table, participants)
    if design.knots:
        # The curve is in log time, so it would hide a second age column that a straight line exposes.
        _check_separable(sites, design.blocks(table) | {AGE: _numbers(table, AGE)[:, None]})
        # Where ages cluster by site, a flexible curve could pass for a site effect: stiffen it.
        while len(design.knots) > 2 and is_collinear(design.blocks(table)[AGE], [indicators(sites)]):
            design = replace(design, knots=np.quantile(design.knots, np.linspace(0, 1, len(design.knots) - 1)).tolist())
    _check_separable(sites, design.blocks(table))
    return design


def check_design(
    sites: ArrayLike,
    covariates: pd.DataFrame | None,
    reference_site: str | None = None,
    subjects: ArrayLike | None = None,
) -> Design:
    """The design of a study to be harmonized, or a DataError that names what cannot be estimated from it.

    Parameters
    ----------
    sites : array of shape (scans,)
    covariates : DataFrame or None
        A row for each scan. `age` is corrected age in years.
    reference_site : str, optional
        It must be one of the sites.
    subjects : array of shape (scans,), optional
        Equal for the visits of one participant.
    """
    labels = as_labels(sites, "sites", np.size(sites))
    table = as_table(covariates, len(labels))
    if not len(labels):
        raise DataError("There are no scans to fit.")
    check_sizes(sizes := site_sizes(labels, subjects))
    if reference_site is not None and str(reference_site) not in sizes:
        raise DataError(
            f"The reference site {str(reference_site)!r} has no scans. Choose one of {listed(sizes.index)}."
        )
    check_overlap(age_ranges(labels, table), str(sizes.index[0] if reference_site is None else reference_site))
    design = separable_design(labels, table, len(labels) if subjects is None else len(set(np.asarray(subjects))))
    if sizes.sum() < 2 * (len(design.terms) + len(sizes)):
        raise DataError(
            f"{sizes.sum()} participants are too few to estimate site and the covariates "
            f"{listed(dict.fromkeys(design.terms))}. Name fewer covariates, and check that numbers are stored as "
            "numbers: each distinct text is a level of its own."
        )
    return design


def subject_folds(sites: ArrayLike, subjects: ArrayLike, k: int, rng: np.random.Generator) -> np.ndarray:
    """Give each scan a fold in 0..k-1, dealing each site's subjects (or families) evenly.

    Someone scanned at several sites is dealt with the first of them, so no one is in two folds.
    """
    people = pd.factorize(np.asarray(subjects))[0]
    home = pd.factorize(np.asarray(sites))[0][np.unique(people, return_index=True)[1]]
    folds = np.empty(len(home), int)
    folds[np.lexsort((rng.random(len(home)), home))] = np.arange(len(home)) % k
    return folds[people]
