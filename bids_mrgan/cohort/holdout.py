"""The subjects on whom every method is judged, and on whom none is fitted."""

import math

import numpy as np
import pandas as pd

from ..errors import DataError
from ..harmonize.design import MIN_SITE_SCANS, check_design
from ..harmonize.folds import subject_folds
from .settings import Training

_DRAWS = 10


def holdout_folds(scans: int, parcels: int) -> int:
    """A third is held out, up to about 1,000 scans of 400 parcels: they are judged in memory."""
    most = np.clip(1000 * (400 / parcels) ** 2, 100, 1000)
    return max(3, math.ceil(scans / most))


def choose_holdout(
    table: pd.DataFrame, covariates: pd.DataFrame, eligible: np.ndarray, training: Training, folds: int
) -> np.ndarray:
    """One in `folds` of each site's subjects.

    Someone is held out only if all their scans are `eligible`. If no draw leaves a study that can be fitted, no one is.
    """
    rng = np.random.default_rng(training.random_seed)
    for _ in range(_DRAWS):
        held = subject_folds(table["site"], table["subject"], folds, rng) == 0
        held = _without_people(held, ~eligible, table)
        held = _without_people(held, _needed(table, covariates, table["fit"].to_numpy() & ~held), table)
        taught = table["fit"].to_numpy() & ~held
        try:
            check_design(table["site"][taught], covariates[taught], training.reference_site)
        except DataError:
            continue
        return held
    return np.zeros(len(table), dtype=bool)


def _without_people(held: np.ndarray, scans: np.ndarray, table: pd.DataFrame) -> np.ndarray:
    return held & ~table["subject"].isin(table["subject"][scans]).to_numpy()


def _needed(table: pd.DataFrame, covariates: pd.DataFrame, taught: np.ndarray) -> np.ndarray:
    """The scans of sites that would be left too small, and of levels that would be left unseen."""
    needed = pd.Series(taught).groupby(table["site"]).transform("sum") < MIN_SITE_SCANS
    for _, levels in covariates.select_dtypes(exclude="number").items():
        needed |= ~levels.isin(levels[taught])
    return needed.to_numpy()
