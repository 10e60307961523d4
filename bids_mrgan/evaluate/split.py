"""Which scans train the model, which test it, and which each harmonizer may learn from."""

import logging
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..demographics.cells import name_key
from ..errors import DataError, UsageError
from ..stats.design import MIN_SITE_PARTICIPANTS, check_design, subject_folds
from ..wording import counted, some
from .settings import Evaluation
from .target import Target, ages_in_days

LOGGER = logging.getLogger(__name__)

MIN_TRAIN_CLUSTERS = 10  # two for each of the five folds in which a model chooses its settings
MIN_TEST_CLUSTERS = 5  # with fewer, the jackknife's t is over 3, and its interval says nothing


@dataclass(frozen=True)
class Fold:
    """Row numbers: the scans that a harmonizer is fitted on, and the test scans that it is then applied to."""

    fit: np.ndarray
    test: np.ndarray


@dataclass(frozen=True)
class Split:
    """Row numbers of the scans that train and test the model, and the folds among which the latter are dealt."""

    train: np.ndarray
    test: np.ndarray
    folds: list[Fold]


def plan_split(
    table: pd.DataFrame, covariates: pd.DataFrame, reference: str | None, settings: Evaluation, target: Target
) -> Split:
    """Split the scans of `table`, and refuse now what a fit would refuse later.

    The folds depend on neither the target nor the task, so one set of harmonizers serves all tasks on a study.
    """
    train, test = _train_and_test(table, settings, target)
    eligible = table["fit"].to_numpy(bool)
    if settings.protocol == "paper":
        return Split(train, test, [Fold(np.flatnonzero(eligible), test)])
    rng, folds = np.random.default_rng(settings.random_seed), []
    numbers = subject_folds(table["site"], table["cluster"], settings.folds, rng)
    for number in np.unique(numbers[test]):
        fit = eligible & (numbers != number)
        fit &= (
            table["subject"].where(fit).groupby(table["site"]).transform("nunique") >= MIN_SITE_PARTICIPANTS
        ).to_numpy()
        folds.append(Fold(np.flatnonzero(fit), test[numbers[test] == number]))
        try:
            if lost := sorted(set(table["site"].iloc[[*train, *folds[-1].test]]) - set(table["site"][fit])):
                raise DataError(
                    f"Fewer than {MIN_SITE_PARTICIPANTS} participants are left at {some(lost)}. Leave that site out."
                )
            check_design(table["site"][fit], covariates[fit], reference, table["subject"][fit])
        except DataError as error:
            raise DataError(
                f"No harmonizer can be fitted once one of {settings.folds} folds is held out. {error} "
                "More --folds hold out fewer subjects at a time."
            ) from error
    return Split(train, test, folds)


def _train_and_test(table: pd.DataFrame, settings: Evaluation, target: Target) -> tuple[np.ndarray, np.ndarray]:
    """Row numbers. A person or family that was scanned on both sides is kept for the test."""
    train_sites, test_sites = (_sites(table, names) for names in (settings.train_sites, settings.test_sites))
    if both := sorted(train_sites & test_sites):
        raise UsageError(f"{some(both)} is in both --train and --test. The check is across sites: name each once.")
    low, high = settings.age_days or (-np.inf, np.inf)
    days = ages_in_days(table)
    train, test = (table["site"].isin(s).to_numpy() & (low <= days) & (days <= high) for s in (train_sites, test_sites))
    if unknown := int(((train | test) & np.isnan(target.values)).sum()):
        LOGGER.info("Left out for having no %s to predict: %s.", target.name, counted(unknown, "scan"))
    train, test = (side & ~np.isnan(target.values) for side in (train, test))
    if (shared := train & table["cluster"].isin(table["cluster"][test]).to_numpy()).any():
        LOGGER.info(
            "Left out of training: %s of people who are in the test, or whose relatives are.",
            counted(int(shared.sum()), "scan"),
        )
    train &= ~shared
    _check_size(table, train, train_sites, "train", MIN_TRAIN_CLUSTERS)
    _check_size(table, test, test_sites, "test", MIN_TEST_CLUSTERS)
    if np.ptp(target.values[train]) == 0:
        raise DataError(f"Every training scan has the same {target.name}. Choose sites or ages where it varies.")
    for side, chosen in (("train", train), ("test", test)) if target.levels else ():
        _check_groups(table[chosen].assign(group=target.values[chosen]), target, side)
    if outside := int(((days[test] < days[train].min()) | (days[test] > days[train].max())).sum()):
        LOGGER.log(
            # A few are expected by chance, even if both sides have the same ages.
            logging.WARNING if outside > test.sum() / 10 else logging.DEBUG,
            "The training scans are %.0f to %.0f days old. Outside that: %d of the %d test scans. See --age-days.",
            *(days[train].min(), days[train].max(), outside, test.sum()),
        )
    return np.flatnonzero(train), np.flatnonzero(test)


def _sites(table: pd.DataFrame, names: tuple[str, ...]) -> set[str]:
    known = {name_key(site): site for site in sorted(set(table["site"]))}
    # A comma separates sites, unless it is part of a site's name.
    parts = [part for name in names for part in ([name] if name_key(name) in known else name.strip(",").split(","))]
    if unknown := [part for part in parts if name_key(part) not in known]:
        raise UsageError(f"The study has no site {some(map(repr, unknown))}. Choose from {some(known.values(), 40)}.")
    return {known[name_key(part)] for part in parts}


def _check_groups(scans: pd.DataFrame, target: Target, side: str) -> None:
    """Only sites that have both groups count: between the others, a model would be telling sites apart."""
    mixed = scans[scans.groupby("site")["group"].transform("nunique") == 2]
    for code, level in enumerate(target.levels):
        if (people := mixed["cluster"][mixed["group"] == code].nunique()) < MIN_TEST_CLUSTERS:
            raise DataError(
                f"--{side} has {counted(people, 'unrelated subject')} with {target.name} = {level} at sites that have "
                f"both groups, and {MIN_TEST_CLUSTERS} are needed. Otherwise group is confounded with site."
            )


def _check_size(table: pd.DataFrame, chosen: np.ndarray, sites: set[str], side: str, needed: int) -> None:
    if (people := table["cluster"][chosen].nunique()) < needed:
        days = pd.Series(ages_in_days(table))[table["site"].isin(sites)]
        raise DataError(
            f"--{side} and the age window leave {counted(people, 'unrelated subject')} with a target, and {needed} "
            f"are needed. Those sites have scans from {days.min():.0f} to {days.max():.0f} days. Widen --age-days, or "
            "name more sites."
        )
    if empty := sorted(sites - set(table["site"][chosen])):
        LOGGER.warning("No scan from %s is left to %s on.", some(empty), side)
