"""The covariates that a harmonizer protects, and whether they can be told from site."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..errors import DataError
from ..wording import listed
from .splines import natural_spline

MIN_SITE_SCANS = 5
AGE = "age"
GESTATION = 0.75  # years; the curve runs over log time since conception, so it can follow the fast first year
MAX_KNOTS = 5
SCANS_PER_KNOT = 15
REPEATS = 1e-3  # a column with less than this share of variance of its own repeats the others

AgeRanges = dict[str, list[float]]


def as_labels(values: ArrayLike, what: str, count: int) -> np.ndarray:
    """One text label for each scan."""
    labels = np.asarray(values, object)
    if labels.shape != (count,):
        raise DataError(f"There are {count} scans but {what} has shape {labels.shape}. Give one value for each scan.")
    if pd.isna(labels).any():
        raise DataError(f"Scan {pd.isna(labels).argmax()} has no value in {what}. Fill it in, or leave the scan out.")
    return labels.astype(str)


def as_table(covariates: pd.DataFrame | None, count: int) -> pd.DataFrame:
    """One row for each scan, in the order given."""
    table = pd.DataFrame(index=range(count)) if covariates is None else pd.DataFrame(covariates)
    if len(table) != count:
        raise DataError(f"There are {count} scans but {len(table)} rows of covariates. Give one row for each scan.")
    table = table.rename(columns=lambda name: AGE if str(name).strip().lower() == AGE else str(name))
    if table.columns.has_duplicates:
        twice = listed(table.columns[table.columns.duplicated()])
        raise DataError(f"The covariates have more than one column named {twice}. Keep one.")
    return table.reset_index(drop=True).infer_objects()


def log_age(age: np.ndarray) -> np.ndarray:
    if (age <= -GESTATION).any():
        raise DataError(f"An age of {age.min():g} years is before conception. Give ages in years since birth.")
    return np.log(age + GESTATION)


@dataclass(frozen=True)
class Design:
    """How covariates become columns of numbers. It has no intercept."""

    knots: list[float]  # of log_age; empty when age is absent or constant
    scales: dict[str, list[float]]  # mean and SD of each other numeric covariate
    levels: dict[str, list[str]]  # of each categorical covariate; the first is the baseline

    @classmethod
    def of(cls, table: pd.DataFrame) -> Self:
        """The design of a study. A covariate that never varies is left out."""
        knots, scales, levels = [], {}, {}
        for name, column in table.items():
            if name == AGE:
                knots = _knots(log_age(_numbers(table, AGE)))
            elif pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column):
                values = _numbers(table, str(name))
                if np.ptp(values):
                    scales[str(name)] = [float(values.mean()), float(values.std())]
            elif len(found := np.unique(_texts(table, str(name)))) > 1:
                levels[str(name)] = found.tolist()
        return cls(knots, scales, levels)

    @property
    def width(self) -> int:
        return len(self.knots[1:]) + len(self.scales) + sum(len(levels) - 1 for levels in self.levels.values())

    def blocks(self, table: pd.DataFrame) -> dict[str, np.ndarray]:
        """Each covariate's columns, of shape (scans, k)."""
        blocks = {AGE: natural_spline(log_age(_numbers(table, AGE)), np.array(self.knots))} if self.knots else {}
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
        return np.hstack([np.empty((len(table), 0)), *self.blocks(table).values()])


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


def _knots(x: np.ndarray) -> list[float]:
    distinct = len(np.unique(x))
    count = min(MAX_KNOTS, distinct, 2 + len(x) // SCANS_PER_KNOT)
    return np.unique(np.quantile(x, np.linspace(0, 1, count), method="nearest")).tolist() if distinct > 1 else []


def indicators(values: ArrayLike) -> np.ndarray:
    """A column of zeros and ones for each distinct value, in sorted order."""
    levels, codes = np.unique(np.asarray(values), return_inverse=True)
    return np.eye(len(levels))[codes]


def _repeats(block: np.ndarray, others: list[np.ndarray]) -> bool:
    """Whether some combination of the block's columns is, near enough, a combination of the others."""
    axes = np.linalg.qr(block - block.mean(0))[0]
    known = np.hstack([np.ones((len(block), 1)), *others])
    own = axes - known @ np.linalg.lstsq(known, axes)[0]
    return bool(np.linalg.svd(own, compute_uv=False).min() ** 2 < REPEATS)


def age_ranges(sites: np.ndarray, table: pd.DataFrame) -> AgeRanges:
    if AGE not in table:
        return {}
    ages = pd.Series(_numbers(table, AGE)).groupby(sites)
    return {str(site): [float(values.min()), float(values.max())] for site, values in ages}


def check_overlap(ranges: AgeRanges, reference: str) -> None:
    """Refuse sites that no chain of overlapping ages joins to the reference."""
    if not ranges:
        return
    (low, high), apart = ranges[reference], dict(ranges)
    while joined := [site for site, (start, end) in apart.items() if start <= high and end >= low]:
        ages = [age for site in joined for age in apart.pop(site)]
        low, high = min(low, *ages), max(high, *ages)
    if apart:
        found = "; ".join(f"{site!r}, {start:.3g} to {end:.3g} years" for site, (start, end) in apart.items())
        raise DataError(
            f"The ages at site {found}, do not overlap those at the reference site {reference!r} or any site linked "
            f"to it ({low:.3g} to {high:.3g} years), so site cannot be told from development. "
            "Check the age units, leave those scans out, or add a site that spans both."
        )


def check_sizes(sites: np.ndarray) -> None:
    counts = pd.Series(sites).value_counts()
    if small := [f"{site!r} ({count})" for site, count in counts.items() if count < MIN_SITE_SCANS]:
        raise DataError(
            f"Too few scans to estimate a site effect at {', '.join(small)}: a site needs at least "
            f"{MIN_SITE_SCANS}. Leave those scans out, or add more."
        )


def _check_separable(sites: np.ndarray, blocks: dict[str, np.ndarray]) -> None:
    known = {"site": indicators(sites)}
    for name, block in blocks.items():
        if _repeats(block, [known["site"]]):
            raise DataError(
                f"The covariate {name!r} is fixed by site, wholly or for some of its values, so its effect cannot be "
                "told from the site effect. Check that all sites spell its values alike. If they do, drop it from the "
                "covariates, or add scans where it varies within a site."
            )
        if _repeats(block, list(known.values())):
            twins = [other for other in known if _repeats(block, [known[other]])] or list(known)
            raise DataError(f"The covariate {name!r} repeats {listed(twins)}. Keep only one of them.")
        known[f"{name} " if name in known else name] = block


def choose_reference(sites: np.ndarray, wanted: object) -> str:
    names, counts = np.unique(sites, return_counts=True)
    if wanted is not None and str(wanted) not in names:
        raise DataError(f"The reference site {str(wanted)!r} has no scans. Choose one of {listed(names)}.")
    return str(names[counts.argmax()] if wanted is None else wanted)


def check_design(sites: ArrayLike, covariates: pd.DataFrame | None, reference_site: str | None = None) -> Design:
    """The study's design, or a DataError that names what cannot be estimated from it."""
    labels = as_labels(sites, "sites", np.size(sites))
    table = as_table(covariates, len(labels))
    if not len(labels):
        raise DataError("There are no scans to fit.")
    check_sizes(labels)
    check_overlap(age_ranges(labels, table), choose_reference(labels, reference_site))
    design = Design.of(table)
    blocks = design.blocks(table)
    if design.knots:
        # The curve is in log time, so it would hide a second age column that a straight line exposes.
        _check_separable(labels, blocks | {AGE: _numbers(table, AGE)[:, None]})
        # Where ages cluster by site, a flexible curve could pass for a site effect: stiffen it.
        while len(design.knots) > 2 and _repeats(design.blocks(table)[AGE], [indicators(labels)]):
            knots = np.quantile(design.knots, np.linspace(0, 1, len(design.knots) - 1)).tolist()
            design = Design(knots, design.scales, design.levels)
    _check_separable(labels, design.blocks(table))
    if len(labels) < 2 * (design.width + len(set(labels))):
        raise DataError(
            f"{len(labels)} scans are too few to estimate site and the covariates {listed(blocks)}. Name fewer "
            "covariates, and check that numbers are stored as numbers: each distinct text is a level of its own."
        )
    return design
