"""One table of every scan found, with its site, age and quality measures."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..demographics.ages import Rules, read_ages
from ..demographics.cells import cell_value, name_key, one_spelling, sex_label, to_number
from ..demographics.notes import Notes
from ..demographics.sheets import ScanId, Sheets
from ..demographics.traits import SEX, has_column, is_coded, read_sites, read_trait, trait_name
from ..derivatives.names import matrix_path
from ..derivatives.records import ScanRecord
from ..errors import DataError
from ..wording import some
from .datasets import Dataset

MEASURES = (
    "mean_fd",
    "seconds_kept",
    "frames",
    "frames_kept",
    "degrees_of_freedom",
    "missing_parcels",
    "repetition_time",
)
_NUMBERED_SITE = re.compile(r"(site|scanner|center|centre)?[ _-]?(\d+|\w)|s\d+", re.IGNORECASE)
_GROUP_COLUMNS = ("diagnosis", "dx", "dx_group", "group", "patient", "preterm")
_OWN_TRAITS = ("task", "dataset", "site", "mean_fd")


@dataclass
class Roster:
    """`table` has the same columns in every study. `traits` has the user's, as text, for the same rows.

    `coded` names the traits that are levels even if they look like numbers.
    `unread` names columns that no option asked for, but that look like the groups of a study.
    """

    table: pd.DataFrame
    traits: pd.DataFrame
    coded: set[str]
    unread: set[str]

    @property
    def used(self) -> np.ndarray:
        return (self.table["status"] == "done").to_numpy()

    def drop(self, rows: pd.Series | np.ndarray, reason: str | pd.Series, *, for_quality: bool = False) -> None:
        """Take scans out of the study. One that is already out keeps its first reason."""
        rows = np.asarray(rows, dtype=bool)
        leaving = rows & self.used
        # A poor scan that was never wanted says nothing of whom the quality limits exclude.
        self.table.loc[leaving if for_quality else rows, "poor_quality"] = for_quality
        self.table.loc[leaving, "reason"] = reason if isinstance(reason, str) else reason[leaving]
        self.table.loc[leaving, "status"] = "excluded"


@dataclass(frozen=True)
class Wanted:
    """The columns to read beside site and sex, and the spellings of sites that a stored model has fixed."""

    traits: tuple[str, ...] = ()
    optional: tuple[str, ...] = (SEX,)
    ages: bool = True
    sites: tuple[str, ...] = ()


def read_roster(datasets: Sequence[tuple[Dataset, Sequence[ScanRecord]]], wanted: Wanted, notes: Notes) -> Roster:
    parts = []
    for dataset, records in datasets:
        own = Notes()
        parts.append(_dataset_roster(dataset, records, wanted, len(datasets) > 1, own))
        notes.extend(own, f"{dataset.name}: " if len(datasets) > 1 else "")
    table = pd.concat([part.table for part in parts], ignore_index=True)
    traits = pd.concat([part.traits for part in parts], ignore_index=True).astype(object)
    table["site"] = _site_names(table, wanted.sites, notes)
    for name in traits:
        traits[name] = traits[name].map(one_spelling(traits[name].dropna())).astype(object)
    for name in set(wanted.traits + wanted.optional) & set(_OWN_TRAITS):
        traits[name] = table[name].map(str, na_action="ignore").astype(object)
    coded = {SEX, "task", "dataset", "site"}.union(*(part.coded for part in parts))
    return Roster(table, traits, coded, {name for part in parts for name in part.unread})


def _dataset_roster(
    dataset: Dataset, records: Sequence[ScanRecord], wanted: Wanted, pooled: bool, notes: Notes
) -> Roster:
    settings, table = dataset.demographics, pd.DataFrame([_row(dataset, record) for record in records])
    table[list(MEASURES)] = table[list(MEASURES)].astype(float)
    scans = [ScanId(r.participant_id[4:], r.session_id and r.session_id[4:], r.task) for r in records]
    sheets = Sheets(settings.participants or dataset.source, scans)
    sites = read_sites(sheets, scans, settings)
    if sites is None and wanted.sites and settings.dataset_name is None:
        # Every site's output folder may be called fmriprep.
        raise DataError(
            f"The table for {dataset.source} has no site column. Say which site the model should correct for, with "
            f"--site-column or --dataset-name; it knows {some(wanted.sites, 40)}."
        )
    if sites is None:
        notes.inform(
            f"There is no site column, so every scan belongs to the site {dataset.name}. "
            "--site-column names a column, and --dataset-name that one site."
        )
    table["site"] = pd.Series(sites or [dataset.name] * len(scans), dtype=object)
    rules = Rules(settings, any(record.pipeline == "NiBabies" for record in records), pooled)
    table["age"] = np.array(read_ages(sheets, scans, rules, notes) if wanted.ages else [None] * len(scans), dtype=float)
    table["listed"] = [any(sheet.visit_rows(scan) for sheet in sheets.of(scan)) for scan in scans]
    if table["mean_fd"].isna().any() and has_column(sheets, "mean_fd"):
        typed = [text and to_number(text) for text in read_trait(sheets, scans, "mean_fd")]
        table["mean_fd"] = table["mean_fd"].fillna(pd.Series(typed, dtype=float))
        notes.inform("Scans without motion estimates of their own take mean_fd from the table.")
    return _with_traits(table, dataset, sheets, scans, wanted, notes)


def _with_traits(
    table: pd.DataFrame, dataset: Dataset, sheets: Sheets, scans: Sequence[ScanId], wanted: Wanted, notes: Notes
) -> Roster:
    present = (name for name in wanted.optional if has_column(sheets, dataset.column(name)) or dataset.constant(name))
    names = [name for name in dict.fromkeys([*wanted.traits, *present]) if name not in _OWN_TRAITS]
    traits = {trait_name(name): _trait(dataset, sheets, scans, name) for name in reversed(names)}
    if unused := dataset.unused(names):
        notes.warn(f"Ignored in the --pool table, as neither options nor covariates: {some(unused)}.")
    coded = {trait_name(name) for name in names if is_coded(sheets, dataset.column(name))}
    read = {name_key(dataset.column(name)) for name in names}
    unread = {name for name in _GROUP_COLUMNS if name not in read and has_column(sheets, name)}
    return Roster(table, pd.DataFrame(dict(reversed(traits.items())), index=table.index, dtype=object), coded, unread)


def _trait(dataset: Dataset, sheets: Sheets, scans: Sequence[ScanId], name: str) -> Sequence[str | None]:
    if dataset.constant(name) and not has_column(sheets, name):
        values: Sequence[str | None] = [dataset.constant(name)] * len(scans)
    elif dataset.is_pooled:
        remedy = f"In the --pool table, name its column under {name}_column, or give one value for all under {name}."
        values = read_trait(sheets, scans, dataset.column(name), remedy)
    else:
        values = read_trait(sheets, scans, name)
    translated = dataset.translations(name)
    values = [value and cell_value(translated.get(name_key(value), value)) for value in values]
    return [value and sex_label(value) for value in values] if trait_name(name) == SEX else values


def _row(dataset: Dataset, record: ScanRecord) -> dict[str, object]:
    # Cohorts of the infant template are one space.
    space = record.space and record.space.split("+")[0].split("_cohort")[0]
    return {
        "scan": f"{dataset.name}/{record.scan}" if dataset.is_pooled else record.scan,
        "dataset": dataset.name,
        "participant_id": record.participant_id,
        "session_id": record.session_id,
        "task": record.task or "unnamed",
        "status": record.status,
        "reason": record.reason,
        "poor_quality": record.status == "excluded",
        **{name: getattr(record, name) for name in MEASURES},
        "min_time": record.min_time,
        "min_coverage": record.min_coverage,
        "space": record.space,
        "pipeline": record.pipeline,
        "processing": record.denoising | {"space": space},
        "subject": f"{dataset.name}/{record.participant_id}",
        "name": record.scan,
        "root": dataset.root,
        "target": dataset.target,
        "matrix": matrix_path(dataset.root, record.scan, record.atlas),
    }


def _site_names(table: pd.DataFrame, preferred: Collection[str], notes: Notes) -> pd.Series:
    spellings = one_spelling(table["site"].dropna(), preferred)
    if merged := [f"{name!r} as {chosen!r}" for name, chosen in spellings.items() if name != chosen]:
        notes.inform(f"Site names that differ only in case or spaces are one site: {some(merged)}.")
    sites = table["site"].map(spellings).astype(object)
    for site, datasets in table["dataset"].groupby(sites).unique().items():
        if len(datasets) > 1 and not _NUMBERED_SITE.fullmatch(str(site)):
            notes.warn(f"The datasets {some(datasets)} each have a site {site}, and it is taken to be the same one.")
        elif len(datasets) > 1:
            # Two datasets' site 1 are hardly the same scanner.
            sites = sites.where(sites != site, table["dataset"] + f"-{site}")
    if (sites == "all").any():
        raise DataError("A site is named 'all', which stands for the pooled sites in the results. Rename it.")
    return sites
