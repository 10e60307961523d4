"""The study as it will be harmonized: who is in it, what is protected, and who is held out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from ..atlas.parcels import Parcels
from ..demographics.cells import name_key, one_spelling
from ..demographics.notes import Notes
from ..demographics.traits import SEX, trait_name
from ..errors import DataError, UsageError
from ..harmonize.base import Harmonizer
from ..harmonize.design import check_design, choose_reference
from ..harmonize.loading import load_model
from ..harmonize.methods import METHODS
from ..wording import some
from .apply import wanted_by
from .covariates import Coding, add_where_separable, is_numeric, named_coding
from .datasets import Dataset, main_dataset, read_pool
from .fitted import meets_condition, set_small_sites_aside
from .gather import gather
from .holdout import choose_holdout, holdout_folds
from .models import check_new_sites, check_scans, fitted_on, person_keys, refuse_unknown_sites, unknown_sites
from .roster import Roster, Wanted, read_roster
from .selection import drop_odd_processing, drop_unknown, require_motion, select
from .settings import GroupSettings, Training
from .spellings import refuse_unlike_spellings

_MOST_SPLITS = 8


@dataclass(frozen=True)
class Study:
    """`roster` has every scan found. `table`, `traits` and `covariates` have one row for each scan used.

    The table's `fit` marks the scans to learn from, `held_out` those that judge the methods, and `digest` stands
    for the raw matrix. `methods` have their matrices written, and `compared` adds ComBat for the report.
    `new_sites` are those that a stored model lacks. `training` is for new fits, and names another reference than
    `reference_site` only if that is a stored model's and has no scans here.
    """

    settings: GroupSettings
    training: Training
    reference_site: str
    datasets: list[Dataset]
    parcels: Parcels
    roster: Roster
    table: pd.DataFrame
    traits: pd.DataFrame
    coding: Coding
    covariates: pd.DataFrame
    methods: tuple[str, ...]
    compared: tuple[str, ...]
    split_by: tuple[str, ...]
    new_sites: list[str]
    spoilt: list[str]
    notes: Notes


def assemble(
    bids_dir: Path, out_dir: Path, settings: GroupSettings, digests: Callable[[Sequence[Path]], list[str]]
) -> Study:
    """Read and check everything but the matrices' values. `digests` gives a checksum for each of some files."""
    notes, model = Notes(), load_model(settings.model) if settings.model else None
    if model and settings.add_sites and not settings.fit_on and (condition := fitted_on(model)):
        # Against a model of controls, a new site's patients would pass for its site effect.
        settings = replace(settings, fit_on=condition)
        notes.inform("The model was fitted on scans with {} = {}, and new sites are too.".format(*condition))
    main = main_dataset(bids_dir, out_dir, settings.demographics)
    datasets = [main, *(read_pool(settings.pool, main) if settings.pool else ())]
    found = gather(datasets, notes)
    roster = read_roster(found.records, _wanted(settings, model), notes)
    _choose_scans(roster, settings, model, notes)
    table, traits = (frame[roster.used].reset_index(drop=True) for frame in (roster.table, roster.traits))
    methods = _methods(table, settings, model, notes)
    reference = _reference(table, settings, model)
    if model:
        check_scans(model, table, traits, found.parcels, notes)
        check_new_sites(model, table[table["fit"]], traits[table["fit"]])
    training = replace(settings.training, reference_site=_own_reference(table, reference))
    coding, comparable = _protect(table, traits, roster.coded, replace(settings, training=training), notes)
    if methods and not model:
        _note_unprotected(roster, settings, notes)
    covariates, folds = coding.covariates(table["age"], traits), holdout_folds(len(table), len(found.parcels))
    table["held_out"] = comparable and choose_holdout(table, covariates, _unseen(table, model), training, folds)
    table["digest"] = digests(table["matrix"].tolist())
    return Study(
        settings=settings,
        training=training,
        reference_site=reference,
        datasets=datasets,
        parcels=found.parcels,
        roster=roster,
        table=table,
        traits=traits,
        coding=coding,
        covariates=covariates,
        methods=methods,
        compared=tuple(m for m in reversed(METHODS) if m in methods or (comparable and m == "combat")),
        split_by=_splits(settings, traits),
        new_sites=unknown_sites(model, table["site"]) if model else [],
        spoilt=found.spoilt,
        notes=notes,
    )


def _named(settings: GroupSettings) -> list[str]:
    names = (trait_name(name) for name in settings.demographics.covariates or ())
    return [name for name in dict.fromkeys(names) if name_key(name) != "age"]


def _unnamed(settings: GroupSettings, traits: pd.DataFrame) -> list[str]:
    """What is protected where it can be, without being asked for by name."""
    names = [settings.demographics.state_column, "task", SEX if settings.demographics.covariates is None else None]
    return [name for name in names if name and name in traits and name not in _named(settings)]


def _wanted(settings: GroupSettings, model: Harmonizer | None) -> Wanted:
    stored = wanted_by(model, learning=settings.add_sites) if model else Wanted()
    names = [
        *_named(settings),
        *stored.traits,
        settings.demographics.state_column,
        settings.fit_on and settings.fit_on[0],
        *(settings.split_by or ()),
    ]
    return Wanted(tuple(name for name in names if name), (SEX, "task", *stored.optional), sites=stored.sites)


def _choose_scans(roster: Roster, settings: GroupSettings, model: Harmonizer | None, notes: Notes) -> None:
    select(roster, settings.selection, notes)
    # A stored model has its own, stricter check for the sites that it knows.
    drop_odd_processing(roster, set(roster.table["site"].dropna()) - set(model.sites_ if model else ()), notes)
    if settings.adjust_motion:
        require_motion(roster, "--adjust-motion")
    for name in (*_named(settings), *(wanted_by(model, learning=settings.add_sites).traits if model else ())):
        drop_unknown(roster, roster.traits[name], name, notes)
    if not roster.used.any():
        reasons = some(f"{reason} ({count})" for reason, count in roster.table["reason"].value_counts().items())
        raise DataError(
            f"No scan is left in the study. The reasons: {reasons}. Check the table and the selection options."
        )
    roster.table["fit"] = roster.used & meets_condition(roster, settings.fit_on)
    sites = set(roster.table["site"][roster.used])
    if model and not settings.add_sites:
        refuse_unknown_sites(model, sites)
    elif model or (settings.methods and len(sites) > 1):
        set_small_sites_aside(roster, unknown_sites(model, sites) if model else sorted(sites), settings, notes)


def _methods(table: pd.DataFrame, settings: GroupSettings, model: Harmonizer | None, notes: Notes) -> tuple[str, ...]:
    if model:
        if set(settings.methods) - {model.method}:
            raise UsageError(
                f"The model in {settings.model} is {model.method}, and no other is fitted. Leave out --method."
            )
        return (model.method,)
    if table["site"].nunique() == 1:
        notes.inform(f"There is one site, {table['site'][0]}, so there is nothing to harmonize.")
        return ()
    if "mrgan" in settings.methods and settings.training.preset == "paper":
        notes.warn("MR-GAN's paper preset sees no covariates, so it may remove development along with the site effect.")
    return tuple(method for method in METHODS if method in settings.methods)


def _reference(table: pd.DataFrame, settings: GroupSettings, model: Harmonizer | None) -> str:
    asked = settings.training.reference_site
    if model and asked and name_key(asked) != name_key(model.reference_site_):
        raise UsageError(f"The model maps to {model.reference_site_}, which cannot change. Leave out --reference-site.")
    if model:
        return model.reference_site_
    return choose_reference(table["site"].to_numpy(str), asked and one_spelling([asked], table["site"])[asked])


def _own_reference(table: pd.DataFrame, reference: str) -> str:
    """A stored model's reference may have no scans here, and the ComBat that it is compared with needs some."""
    return reference if reference in set(table["site"]) else choose_reference(table["site"].to_numpy(str), None)


def _protect(
    table: pd.DataFrame, traits: pd.DataFrame, coded: set[str], settings: GroupSettings, notes: Notes
) -> tuple[Coding, bool]:
    """The covariates, and whether a model can be fitted with them. That it cannot is an error if one was asked for."""
    fit, reference = table["fit"].to_numpy(), settings.training.reference_site
    coding = named_coding(traits, _named(settings), coded, fit, notes)
    if table["site"].nunique() < 2:
        return coding, False
    try:
        for name in {*coding.levels, *_unnamed(settings, traits)} - {"task"}:
            refuse_unlike_spellings(name, traits[name][fit], table["site"][fit])
        check_design(table["site"][fit], coding.covariates(table["age"], traits)[fit], reference)
    except DataError as error:
        if settings.methods and not settings.model:
            raise
        notes.warn(f"The report cannot compare with ComBat. {error}")
        return coding, False
    return add_where_separable(coding, table[fit], traits[fit], _unnamed(settings, traits), reference, notes), True


def _note_unprotected(roster: Roster, settings: GroupSettings, notes: Notes) -> None:
    names, named = sorted(roster.unread), _named(settings)
    if SEX in roster.traits and named and SEX not in named:
        names.append(SEX)
    if names:
        notes.warn(
            f"In the tables but not protected: {some(names)}. Where the sites differ in that, the difference is "
            "removed as site effect. To keep it, name the column in --covariates."
        )


def _unseen(table: pd.DataFrame, model: Harmonizer | None) -> np.ndarray:
    """The scans that a stored model is known not to have been fitted on."""
    if model is None:
        return np.ones(len(table), dtype=bool)
    seen = model.provenance.get("fitted_people")
    return np.zeros(len(table), dtype=bool) if seen is None else ~np.isin(person_keys(table), seen)


def _splits(settings: GroupSettings, traits: pd.DataFrame) -> tuple[str, ...]:
    few = [name for name in map(str, traits) if traits[name].nunique() <= _MOST_SPLITS and not is_numeric(traits[name])]
    if settings.split_by is None:
        return tuple(name for name in few if name != "task" and traits[name].nunique() > 1)
    names = tuple(dict.fromkeys(map(trait_name, settings.split_by)))
    if many := [name for name in names if traits[name].nunique() > _MOST_SPLITS]:
        raise DataError(
            f"--split-by {many[0]} has more than {_MOST_SPLITS} values. Name a column of groups, such as sex."
        )
    return names
