"""Cross-validation: every participant is held out once, and each method is measured on scans that it never saw."""

import numpy as np
import pandas as pd

from ..demographics.notes import Notes
from ..errors import DataError
from ..stats.design import MIN_SITE_PARTICIPANTS, AgeOverlapError, check_design, subject_folds
from .settings import Training

FOLDS = 3  # each costs a fit of every method
NEVER = -1  # the fold of a scan that is never held out
_DRAWS = 10
# A fold is measured in memory, so it holds out no more scans than this, or for a large atlas no more matrix entries.
_MOST_SCANS, _MOST_ENTRIES = 1000, 1000 * 400**2


def choose_folds(
    table: pd.DataFrame, covariates: pd.DataFrame, eligible: np.ndarray, training: Training, parcels: int, notes: Notes
) -> np.ndarray:
    """Each scan's fold, or `NEVER`. Each site's clusters are dealt evenly.

    A cluster is held out only if all its scans are `eligible`, and the fit can do without it. If no draw leaves studies
    that can be fitted, no one is, and `notes` says why.
    """
    rng = np.random.default_rng(training.random_seed)
    most = np.clip(_MOST_ENTRIES // parcels**2, 100, _MOST_SCANS)
    for _ in range(_DRAWS):
        dealt = subject_folds(table["site"], table["cluster"], max(FOLDS, -(-len(table) // most)), rng)
        folds = np.full(len(table), NEVER)
        try:
            for fold in range(FOLDS):
                held = _without_clusters(dealt == fold, ~eligible, table)
                held = _without_clusters(held, _needed(table, covariates, table["fit"].to_numpy() & ~held), table)
                train = table["fit"].to_numpy() & ~held
                check_design(table["site"][train], covariates[train], training.reference_site, table["subject"][train])
                folds[held] = fold
        except DataError as error:
            cause = error
            continue
        return folds
    notes.fit_obstacle = obstacle(cause)
    finding = str(cause).rpartition(". ")[0]  # its last sentence is advice for a study that cannot be fitted at all
    notes.warn(
        f"No one could be held out to measure the harmonization. The model is fitted on {table['fit'].sum():,} scans, "
        f"but without a third of them {notes.fit_obstacle}. Among the other two thirds: {finding}.",
        "Fewer --covariates, or no --fit-on, may leave enough.",
        evidence="harmonization",
    )
    return np.full(len(table), NEVER)


def obstacle(error: DataError) -> str:
    """An error of `check_design`, as a `Notes.fit_obstacle`."""
    if isinstance(error, AgeOverlapError):
        return "the sites' ages overlap too little"
    return "there are too few participants to tell site from the covariates"


def _without_clusters(held: np.ndarray, scans: np.ndarray, table: pd.DataFrame) -> np.ndarray:
    return held & ~table["cluster"].isin(table["cluster"][scans]).to_numpy()


def _needed(table: pd.DataFrame, covariates: pd.DataFrame, train: np.ndarray) -> np.ndarray:
    """The scans of sites that would be left too small, and of levels that would be left unseen."""
    needed = table["subject"].where(train).groupby(table["site"]).transform("nunique") < MIN_SITE_PARTICIPANTS
    for _, levels in covariates.select_dtypes(exclude="number").items():
        needed |= ~levels.isin(levels[train])
    return needed.to_numpy()
