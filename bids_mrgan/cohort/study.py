"""The study as it will be harmonized: who is in it, what is protected, and who is held out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from ..atlas.parcels import Parcels
from ..charts.chart import AVERAGE_SITE
from ..charts.storage import Charts
from ..demographics.cells import name_key, one_spelling
from ..demographics.notes import Notes
from ..demographics.traits import SEX, trait_name
from ..derivatives.tsv import read_matrix
from ..errors import DataError, UsageError
from ..harmonize.base import Harmonizer
from ..harmonize.methods import BASELINE_METHOD, METHODS, harmonizer_class, load_model
from ..harmonize.training import LARGE, TrainingData, choose_reference, outlying
from ..stats.design import Design, check_design, site_sizes
from ..stats.edges import edge_table
from ..wording import listed, some
from . import charts as charting
from .apply import wanted_by
from .covariates import Coding, add_where_separable, is_numeric, named_coding, refuse_unlike_spellings
from .datasets import Dataset, find_scans, main_dataset, read_pool
from .fitted import drop_copies, meets_condition, set_small_sites_aside
from .folds import NEVER, choose_folds, obstacle
from .matrices import MatrixFiles
from .models import (
    check_new_sites,
    check_scans,
    coding_of,
    fitted_on,
    new_harmonizer,
    person_keys,
    refuse_unknown_sites,
    unknown_sites,
)
from .scan_table import OWN_TRAITS, ScanTable, Wanted, read_scan_table
from .selection import drop_odd_processing, drop_unknown, require_motion, select
from .settings import GroupSettings, Training
from .unprotected import linked_to_connectivity, may_be_biology, question, uneven_columns, warn_of_incomparable

_MOST_SPLITS = 8  # curves in one figure: more cannot be told apart
_SAMPLED_SITES, _SAMPLED_SCANS = 8, 20  # the largest sites, and enough scans of each to know its noise to about 5%
_NEONATAL = 0.25  # years of corrected age, or 53 postmenstrual weeks; after that, ages are spoken of in months


@dataclass(frozen=True)
class Study:
    """Everything about a study but the values of its matrices.

    Attributes
    ----------
    scans : ScanTable
        Every scan found.
    table, traits, covariates : DataFrame with a row for each scan used
        The table has the columns of `scans.table`. Its `fit` marks the scans to learn from, `fold` is the one
        that holds a scan out, and `digest` stands for the raw matrix.
    training : Training
        For new fits. It names another reference than `reference_site` only if that is a stored model's and has no
        scans here.
    methods, compared : tuple of str
        The methods whose matrices are written, and those with ComBat added for the report.
    new_sites : list of str
        Those that a stored model lacks.
    stale : list of str
        The scans whose matrices are missing, or older than their inputs. They count as failed.
    charts : Charts or None
        Those that --model names.
    """

    settings: GroupSettings
    training: Training
    reference_site: str
    datasets: list[Dataset]
    parcels: Parcels
    scans: ScanTable
    table: pd.DataFrame
    traits: pd.DataFrame
    coding: Coding
    covariates: pd.DataFrame
    methods: tuple[str, ...]
    compared: tuple[str, ...]
    split_by: tuple[str, ...]
    new_sites: list[str]
    stale: list[str]
    notes: Notes
    charts: Charts | None = None

    @property
    def charted_method(self) -> str:
        """The method whose charts are judged, and drawn in the reports."""
        return next(iter(self.methods), "raw")

    @property
    def chart_covariates(self) -> list[str]:
        if self.charts:
            return self.charts.covariates
        demographics = self.settings.demographics
        return charting.new_covariates(demographics, self.traits, adjust_motion=self.settings.adjust_motion)

    @cached_property
    def chart_scans(self) -> pd.DataFrame:
        """What the charts read of each scan."""
        if self.charts:
            state = self.settings.demographics.state_column
            return charting.stored_chart_table(self.table, self.traits, self.charts, state)
        return charting.chart_table(self.table, self.traits, self.chart_covariates)

    @property
    def uses_gestation(self) -> bool:
        """Whether any age counts from the due date. If none does, corrected age is the age since birth."""
        return bool(self.table["age_corrected"].any())

    @property
    def neonatal(self) -> bool:
        """Whether ages are best shown in weeks, through `demographics.settings.postmenstrual_weeks`."""
        return bool(self.table["age"].max() <= _NEONATAL)


def assemble(
    bids_dir: Path, out_dir: Path, settings: GroupSettings, digests: Callable[[Sequence[Path]], list[str]]
) -> Study:
    """Read and check a study, and write nothing.

    Parameters
    ----------
    digests : callable
        Gives a checksum for each of some files.
    """
    notes, model = Notes(), load_model(settings.model) if settings.model else None
    charts = charting.open_charts(settings.chart) if settings.chart else None
    stored, known = model or charts, model.sites_ if model else charts.sites if charts else []
    if stored and settings.add_sites and not settings.fit_on and (condition := fitted_on(stored)):
        # Against a model of controls, a new site's patients would pass for its site effect.
        settings = replace(settings, fit_on=condition)
        notes.inform("The model was fitted on scans with {} = {}, and new sites are too.".format(*condition))
    settings = settings.spelled_alike(_fixed_names(model, charts))
    main = main_dataset(bids_dir, out_dir, settings.demographics)
    datasets = [main, *(read_pool(settings.pool, main) if settings.pool else ())]
    found = find_scans(datasets, notes)
    scans = read_scan_table(found.records, _wanted(settings, model, charts, known), notes)
    _choose_scans(scans, settings, model, known, notes)
    files = scans.table["matrix"][scans.used]
    scans.table["digest"] = pd.Series(digests(files.tolist()), files.index, dtype=object)
    drop_copies(scans, notes)
    _choose_fitted(scans, settings, known, notes)
    table, traits = (frame[scans.used].reset_index(drop=True) for frame in (scans.table, scans.traits))
    methods = _methods(table, settings, model, notes)
    training = _with_reference(table, settings, model, found.parcels, notes)
    if model:
        check_scans(model, table, traits, found.parcels, notes)
        check_new_sites(model, table[table["fit"]], traits[table["fit"]])
    elif charts:
        charting.check_unharmonized(charts, table, found.parcels)
    coding, comparable = _protect(table, traits, scans.coded, replace(settings, training=training), model, notes)
    covariates = coding.covariates(table["age"], traits)
    unseen, parcels = _unseen(table, model), len(found.parcels)
    table["fold"] = choose_folds(table, covariates, unseen, training, parcels, notes) if comparable else NEVER
    study = Study(
        settings=settings,
        training=training,
        reference_site=str((model and model.reference_site_) or training.reference_site),
        datasets=datasets,
        parcels=found.parcels,
        scans=scans,
        table=table,
        traits=traits,
        coding=coding,
        covariates=covariates,
        methods=methods,
        compared=tuple(m for m in reversed(METHODS) if m in methods or (comparable and m == BASELINE_METHOD)),
        split_by=_splits(settings, traits),
        new_sites=unknown_sites(model, table["site"]) if model else [],
        stale=found.stale,
        notes=notes,
        charts=charts and charting.for_atlas(charts, found.parcels),
    )
    if study.charts:
        _note_unplaced(study, study.charts)
    if methods and not model:
        _check_unprotected(study)
    return study


def _note_unplaced(study: Study, charts: Charts) -> None:
    scans = study.chart_scans
    # A site that is about to be added stands where the average site does.
    joining = ~scans["site"].isin(charts.sites) & study.settings.add_sites
    reasons = charts.reasons(scans.assign(site=scans["site"].mask(joining, AVERAGE_SITE)))
    charting.note_shortfalls(study.table["scan"].tolist(), reasons, scans, charts, study.notes)
    if study.settings.adjust_motion and charts.tasks and charting.MOTION not in charts.covariates:
        study.notes.warn("The stored chart was fitted without --adjust-motion, so the centiles are not adjusted.")


def _fixed_names(model: Harmonizer | None, charts: Charts | None) -> list[str]:
    """The columns whose spelling is not the user's to choose."""
    return [*(charts.covariates if charts else ()), *(coding_of(model).names if model else ()), *OWN_TRAITS]


def _named(settings: GroupSettings) -> list[str]:
    names = (trait_name(name) for name in settings.demographics.covariates or ())
    return [name for name in dict.fromkeys(names) if name_key(name) != "age"]


def _required(settings: GroupSettings, model: Harmonizer | None) -> list[str]:
    """The covariates that every scan must have: those named, and those that a stored model reads."""
    stored = wanted_by(model, learning=settings.add_sites).traits if model else ()
    return list(dict.fromkeys([*_named(settings), *stored]))


def _unnamed(settings: GroupSettings, traits: pd.DataFrame) -> list[str]:
    """What is protected where it can be, without being asked for by name."""
    names = [settings.demographics.state_column, "task", SEX if settings.demographics.covariates is None else None]
    return [name for name in names if name and name in traits and name not in _named(settings)]


def _wanted(settings: GroupSettings, model: Harmonizer | None, charts: Charts | None, known: list[str]) -> Wanted:
    stored = wanted_by(model, learning=settings.add_sites) if model else Wanted()
    names = [
        *_named(settings),
        *stored.traits,
        settings.demographics.state_column,
        settings.fit_on and settings.fit_on[0],
        *(settings.split_by or ()),
    ]
    optional = (SEX, "task", *stored.optional, *(charting.traits_of(charts) if charts else ()))
    fits = bool(settings.methods) and not model
    return Wanted(tuple(name for name in names if name), optional, sites=tuple(known), others=fits)


def _choose_scans(
    scans: ScanTable, settings: GroupSettings, model: Harmonizer | None, known: list[str], notes: Notes
) -> None:
    select(scans, settings.selection, notes)
    # A stored model has its own, stricter check for the sites that it knows.
    drop_odd_processing(scans, set(scans.table["site"].dropna()) - set(known), notes)
    if settings.adjust_motion:
        require_motion(scans, "--adjust-motion")
    for name in _required(settings, model):
        drop_unknown(scans, scans.traits[name], name, notes)
    if not scans.used.any():
        reasons = some(f"{reason} ({count})" for reason, count in scans.table["reason"].value_counts().items())
        remedy = next(iter(scans.table["why_unlisted"].dropna()), "Check the table and the selection options.")
        raise DataError(f"No scan is left in the study. The reasons: {reasons}. {remedy}")


def _choose_fitted(scans: ScanTable, settings: GroupSettings, known: list[str], notes: Notes) -> None:
    scans.table["fit"] = scans.used & meets_condition(scans, settings.fit_on)
    sites = set(scans.table["site"][scans.used])
    if known and not settings.add_sites:
        refuse_unknown_sites(known, sites)
    elif known or (settings.methods and len(sites) > 1):
        set_small_sites_aside(scans, sorted(sites - set(known)), settings, notes)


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
    for harmonizer in (new_harmonizer(method, settings.training) for method in settings.methods):
        if not harmonizer.protects_covariates:
            notes.warn(
                f"This {harmonizer.label} sees no covariates, so it may remove development along with the site effect.",
                "Check the effect of age against the raw matrices.",
                "harmonization",
            )
    return tuple(method for method in METHODS if method in settings.methods)


def _with_reference(
    table: pd.DataFrame, settings: GroupSettings, model: Harmonizer | None, parcels: Parcels, notes: Notes
) -> Training:
    """The settings for new fits, with a reference site that has scans here."""
    training, scans = settings.training, table[table["fit"]] if table["fit"].any() else table
    asked, sizes = training.reference_site, site_sizes(scans["site"].to_numpy(str), scans["subject"])
    if model and asked and name_key(asked) != name_key(model.reference_site_ or ""):
        target = model.reference_site_ or "its pooled sites"
        raise UsageError(f"The model maps to {target}, which cannot change. Leave out --reference-site.")
    if asked and not model:
        if (named := one_spelling([asked], table["site"])[asked]) not in set(table["site"]):
            raise DataError(f"The reference site {asked!r} has no scans. Choose one of {listed(sizes.index)}.")
        return replace(training, reference_site=named)
    reference = model.reference_site_ if model and model.reference_site_ in sizes else str(sizes.index[0])
    if not model and len(sizes) > 1 and any(harmonizer_class(method).needs_reference for method in settings.methods):
        reference, reason = _choose_reference(scans, sizes, parcels)
        notes.inform(f"The reference site is {reference}. {reason} --reference-site names another.")
    return replace(training, reference_site=reference, reference_chosen=True)


def _choose_reference(scans: pd.DataFrame, sizes: pd.Series, parcels: Parcels) -> tuple[str, str]:
    """As the harmonizers would, but from a few scans of each site, so that it is known before any work."""
    if sizes.iloc[1] < LARGE * sizes.iloc[0]:
        return str(sizes.index[0]), f"It has {sizes.iloc[0]} participants to fit on, over twice as many as any other."
    names = sizes.index[:_SAMPLED_SITES].tolist()
    sample = scans[scans["site"].isin(names)].drop_duplicates(["site", "subject"]).sample(frac=1, random_state=0)
    sample = sample.groupby("site").head(_SAMPLED_SCANS)
    design, count = Design.of(sample[["age"]]), len(sample)
    data = TrainingData(
        edge_table(MatrixFiles(sample["matrix"].tolist(), parcels.names)),
        sample["site"].map(names.index).to_numpy(int),
        np.arange(count),
        design.columns(sample),
        design.terms,
        np.full(count, np.nan),
    )
    place, reason = choose_reference(data.select(~outlying(data)), names, sizes[names].to_numpy())
    return names[place], reason


def _protect(
    table: pd.DataFrame,
    traits: pd.DataFrame,
    coded: set[str],
    settings: GroupSettings,
    model: Harmonizer | None,
    notes: Notes,
) -> tuple[Coding, bool]:
    """The covariates, and whether a model can be fitted with them. That it cannot is an error if one was asked for."""
    fit, reference = table["fit"].to_numpy(), settings.training.reference_site
    required = _required(settings, model)
    coding = named_coding(traits, required, coded, fit, notes)
    unnamed = [name for name in _unnamed(settings, traits) if name not in required]
    if table["site"].nunique() < 2:
        # Nothing is fitted, but a later test adjusts for the same covariates as with several sites.
        return add_where_separable(coding, table[fit], traits[fit], unnamed, reference, Notes()), False
    try:
        for name in {*coding.levels, *unnamed} - {"task"}:
            refuse_unlike_spellings(name, traits[name][fit], table["site"][fit])
        check_design(table["site"][fit], coding.covariates(table["age"], traits)[fit], reference, table["subject"][fit])
    except DataError as error:
        if settings.methods and not settings.model:
            raise
        notes.fit_obstacle = obstacle(error)
        notes.warn(f"The report cannot compare with ComBat. {error}", evidence="harmonization")
        return coding, False
    return add_where_separable(coding, table[fit], traits[fit], unnamed, reference, notes), True


def _check_unprotected(study: Study) -> None:
    """Ask about a column whose effect would be removed. A user who has chosen the covariates is only warned."""
    fit, chosen = study.table["fit"], study.settings.demographics.covariates is not None
    # A column that only --split-by or --fit-on names is not protected either.
    considered = {*study.coding.names, *_unnamed(study.settings, study.traits)}
    names = [name for name in study.traits.columns if name not in considered and may_be_biology(name)]
    columns = study.traits[names].join(study.scans.others[study.scans.used].set_axis(fit.index))[fit]
    table, covariates, coded = study.table[fit], study.covariates[fit], study.scans.coded
    warn_of_incomparable(columns, coded, table, study.notes)
    uneven = uneven_columns(columns, coded, table, covariates)
    if uneven and chosen:
        study.notes.warn(
            f"Unbalanced across sites but not protected: {some(dict.fromkeys(column.name for column in uneven))}. "
            "Part of any effect is removed with the site effect. To keep it, name the column in --covariates."
        )
    elif uneven:
        files, parcels = table["matrix"].tolist(), study.parcels
        linked = linked_to_connectivity(
            uneven, table, covariates, lambda row: read_matrix(files[row], parcels.names), parcels.networks
        )
        if linked:
            raise DataError(question(linked, columns, table, [SEX] * (SEX in study.coding.names)))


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
