"""One table of every scan found, with its site, age and quality measures."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..demographics.ages import read_ages
from ..demographics.cells import cell_value, label_key, name_key, one_spelling, sex_label, to_number, words
from ..demographics.notes import Notes
from ..demographics.sheets import ScanId, Sheet, read_sheets, why_unlisted
from ..demographics.traits import SEX, columns_of, is_coded, read_families, read_sites, read_trait, trait_name
from ..derivatives.names import matrix_path
from ..derivatives.records import ScanRecord
from ..errors import DataError
from ..files.tables import column_key
from ..wording import some
from .covariates import is_numeric
from .datasets import Dataset
from .unprotected import may_be_biology

MEASURES = (
    "mean_fd",
    "seconds_kept",
    "frames",
    "frames_kept",
    "degrees_of_freedom",
    "effective_frames",
    "missing_parcels",
    "repetition_time",
)
OWN_TRAITS = ("task", "dataset", "site", "mean_fd")


@dataclass
class ScanTable:
    """Every scan found, whether or not it is used.

    Attributes
    ----------
    table : DataFrame with a row for each scan
        The same columns in every study. `age` is corrected age in years, and `age_corrected` is False where it counts
        from birth for want of the gestation. `subject` tells participants apart across datasets, and `cluster` does
        so for families: relatives share one, and anyone else has their `subject`.
    traits : DataFrame with the same rows
        The user's columns that were asked for, as text.
    others : DataFrame with the same rows
        The other columns that could hold biology, if they were asked for.
    coded : set of str
        The traits that are levels even if they look like numbers.
    participants : set of str
        The `label_key` of everyone in the user's tables, scanned or not.
    """

    table: pd.DataFrame
    traits: pd.DataFrame
    others: pd.DataFrame
    coded: set[str]
    participants: set[str]

    @property
    def used(self) -> np.ndarray:
        return (self.table["status"] == "done").to_numpy()

    def drop(
        self, rows: pd.Series | np.ndarray, rule: str, reason: str | pd.Series, *, for_quality: bool = False
    ) -> None:
        """Take scans out of the study. One that is already out keeps its first reason.

        Reports count scans by `rule`, which is in words that follow "excluded for".
        """
        rows = np.asarray(rows, dtype=bool)
        leaving = rows & self.used
        # A poor scan that was never wanted says nothing of whom the quality limits exclude.
        self.table.loc[leaving if for_quality else rows, "poor_quality"] = for_quality
        self.table.loc[leaving, "reason"] = reason if isinstance(reason, str) else reason[leaving]
        self.table.loc[leaving, ["status", "rule"]] = "excluded", rule


@dataclass(frozen=True)
class Wanted:
    """What to read beside the site.

    Every dataset must have the `traits`, and need not have the `optional` ones. `others` asks for the remaining
    columns. `sites` are the spellings that a stored model has fixed.
    """

    traits: tuple[str, ...] = ()
    optional: tuple[str, ...] = (SEX,)
    ages: bool = True
    sites: tuple[str, ...] = ()
    others: bool = False


def read_scan_table(
    datasets: Sequence[tuple[Dataset, Sequence[ScanRecord]]], wanted: Wanted, notes: Notes
) -> ScanTable:
    """Join each dataset's scan records to its tables, and the datasets to each other."""
    parts, pooled = [], len(datasets) > 1
    for dataset, records in datasets:
        own = Notes()
        parts.append(_read_dataset(dataset, records, wanted, pooled, own))
        notes.extend(own, f"{dataset.name}: " if pooled else "")
    table = pd.concat([part.table for part in parts], ignore_index=True)
    table["site"] = _site_names(table, wanted.sites, notes)
    traits, others = _joined([part.traits for part in parts]), _joined([part.others for part in parts])
    _refuse_shared_codes(traits, table, [dataset for dataset, _ in datasets])
    for name in traits.columns.intersection(list(map(trait_name, wanted.traits))):
        _check_unshared_levels(traits[name], table, [dataset for dataset, _ in datasets[1:]], notes)
    for name in sorted({*wanted.traits, *wanted.optional}.intersection(OWN_TRAITS)):
        traits[name] = table[name].map(str, na_action="ignore").astype(object)
    coded = {SEX, "task", "dataset", "site"}.union(*(part.coded for part in parts))
    return ScanTable(table, traits, others, coded, set().union(*(part.participants for part in parts)))


def _joined(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """The datasets' traits end to end, with one spelling for each column and each value."""
    names = {column_key(name): name for frame in reversed(frames) for name in frame.columns}
    joined = pd.concat([frame.rename(columns=lambda n: names[column_key(n)]) for frame in frames], ignore_index=True)
    columns = {name: values.map(one_spelling(values.dropna())) for name, values in joined.items()}
    return pd.DataFrame(columns, index=joined.index, dtype=object)


def _refuse_shared_codes(traits: pd.DataFrame, table: pd.DataFrame, datasets: Sequence[Dataset]) -> None:
    """Two datasets that number two groups may do so either way round, and nothing would show it."""
    for name in traits.columns:
        found = [(dataset, set(traits[name][table["dataset"] == dataset.name].dropna())) for dataset in datasets]
        numbered = [one for one, codes in found if "".join(codes).isdecimal() and (len(codes) <= 2 or name == SEX)]
        if unsaid := [one for one in numbered[1:] if not (one.translations(name) or one.constant(name))]:
            raise DataError(
                f"{numbered[0].name} and {unsaid[0].name} both write {name} as numbers, which may not mean the same. "
                f"Translate {unsaid[0].name}'s in a column {name}_values of the pool table, even if only as 1=1."
            )


def _check_unshared_levels(values: pd.Series, table: pd.DataFrame, pooled: Sequence[Dataset], notes: Notes) -> None:
    """A dataset with a group of its own, in place of one that the others have, may only be spelling it otherwise."""
    name = str(values.name)
    for dataset in () if is_numeric(values) else pooled:
        here = table["dataset"] == dataset.name
        own, others = set(values[here].dropna()), set(values[~here].dropna())
        if not (own & others and own - others and others - own):
            continue
        finding = (
            f"Only {dataset.name} has {name} = {some(sorted(own - others))}, and it lacks {some(sorted(others - own))}."
        )
        remedy = f"If they are one group, translate it in the column {name}_values of the pool table."
        stated = set(map(name_key, dataset.translations(name).values()))
        if stated and (unstated := sorted(level for level in own - others if name_key(level) not in stated)):
            raise DataError(f"{finding} {remedy} If not, add {unstated[0]}={unstated[0]} there.")
        notes.warn(finding, remedy, "table-groups")


def _read_dataset(
    dataset: Dataset, records: Sequence[ScanRecord], wanted: Wanted, pooled: bool, notes: Notes
) -> ScanTable:
    settings, table = dataset.demographics, pd.DataFrame([_row(dataset, record) for record in records])
    table[list(MEASURES)] = table[list(MEASURES)].astype(float)
    scans = [ScanId(r.participant_id[4:], r.session_id and r.session_id[4:], r.task) for r in records]
    sheets = read_sheets(dataset.source, scans, settings)
    table["site"], table["site_is_shared"] = _sites(dataset, sheets, wanted, notes)
    table["age"], table["age_corrected"] = np.nan, False
    if wanted.ages:
        ages = read_ages(sheets, settings, notes, infant=any(record.infant for record in records), pooled=pooled)
        table[ages.columns] = ages
    table["cluster"] = _clusters(table["subject"], dataset, sheets, notes)
    table["why_unlisted"] = pd.Series([why_unlisted(sheets, number) for number in table.index], dtype=object)
    if table["mean_fd"].isna().any() and columns_of(sheets, "mean_fd"):
        typed = read_trait(sheets, "mean_fd", notes, per_visit=True).map(to_number, na_action="ignore")
        table["mean_fd"] = table["mean_fd"].fillna(typed.astype(float))
        notes.inform("Scans without motion estimates of their own take mean_fd from the table.")
    present = (name for name in wanted.optional if columns_of(sheets, dataset.column(name)) or dataset.constant(name))
    names = [name for name in dict.fromkeys([*wanted.traits, *present]) if name not in OWN_TRAITS]
    traits = {trait_name(name): _trait(dataset, sheets, name, notes) for name in names}
    others = _other_traits(dataset, sheets, names) if wanted.others else {}
    if unused := dataset.unused([*names, "site"]):
        notes.warn(
            f"Ignored in the --pool table, as neither options nor covariates: {some(unused)}.", "Check their spelling."
        )
    return ScanTable(
        table,
        pd.DataFrame(traits, index=table.index, dtype=object),
        pd.DataFrame(others, index=table.index, dtype=object),
        {name for name in (*traits, *others) if is_coded(sheets, dataset.column(name))},
        {label_key(label, "sub") for sheet in sheets for label in set(sheet.participants)},
    )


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
        "rule": record.left_out_for,
        "reason": record.reason,
        "poor_quality": record.status == "excluded",
        **{name: getattr(record, name) for name in MEASURES},
        "min_time": record.min_time,
        "min_coverage": record.min_coverage,
        "space": record.space,
        "pipeline": record.pipeline,
        "infant": record.infant,
        "processing": record.denoising | {"space": space},
        "runs": {run.run: run.status == "done" for run in record.runs} or {record.scan: True},
        "subject": f"{dataset.name}/{record.participant_id}",
        "name": record.scan,
        "root": dataset.root,
        "target": dataset.target,
        "matrix": matrix_path(dataset.root, record.scan, record.atlas),
    }


def _sites(dataset: Dataset, sheets: Sequence[Sheet], wanted: Wanted, notes: Notes) -> tuple[pd.Series, pd.Series]:
    """Each scan's site, and whether the user has given its name, which another dataset may then share."""
    sites = read_sites(sheets, dataset.demographics, notes)
    if sites is not None:
        given = sites.map(name_key, na_action="ignore").map(dataset.translations("site")).astype(object)
        return given.where(given.notna(), sites), given.notna()
    if wanted.sites and dataset.demographics.dataset_name is None:
        # Every site's output folder may be called fmriprep.
        raise DataError(
            f"The table for {dataset.source} has no site column. Say which site the model should correct for, with "
            f"--site-column or --dataset-name; it knows {some(wanted.sites, 40)}."
        )
    site, rows = dataset.constant("site") or dataset.name, range(len(sheets[0].scans))
    notes.inform(
        f"There is no site column, so every scan belongs to the site {site}. "
        "--site-column names a column, and --dataset-name that one site."
    )
    return pd.Series(site, rows, dtype=object), pd.Series(True, rows)


def _site_names(table: pd.DataFrame, preferred: Collection[str], notes: Notes) -> pd.Series:
    """One name for each site. Two studies at one place seldom share a protocol, so each has a site of its own."""
    spellings = one_spelling(table["site"].dropna(), preferred)
    if merged := [f"{name!r} as {chosen!r}" for name, chosen in spellings.items() if name != chosen]:
        notes.inform(f"Site names that differ only in case or spaces are one site: {some(merged)}.")
    sites = table["site"].map(spellings).astype(object)
    for site, scans in table.groupby(sites):
        shared = scans["site_is_shared"].groupby(scans["dataset"], sort=False).any()
        apart = shared.index[~shared][1 if shared.any() else 0 :]
        if len(shared) > 1 and len(apart):
            rows = scans.index[scans["dataset"].isin(apart)]
            sites[rows] = scans["dataset"][rows] + f"-{site}"
            notes.inform(
                f"The datasets {some(shared.index)} each have a site {site}, and they are kept apart. If scanner and "
                f"protocol were the same, write {site}={site} under site_values in the --pool table."
            )
    if (sites == "all").any():
        raise DataError("A site is named 'all', which stands for the pooled sites in the results. Rename it.")
    return sites


def _clusters(subjects: pd.Series, dataset: Dataset, sheets: Sequence[Sheet], notes: Notes) -> pd.Series:
    if name := dataset.demographics.family_column:
        families = read_families(sheets, name, notes).map(f"{dataset.name}/family-{{}}".format, na_action="ignore")
        return subjects.where(families.isna(), families)
    for name in (name for sheet in sheets for name in sheet.table.columns):
        if words(name).removeprefix("rel ") in ("family", "family id", "familyid", "fam id", "famid"):
            notes.warn(f"Relatives count as unrelated, so bands may be too narrow, without --family-column {name}.")
    return subjects


def _trait(dataset: Dataset, sheets: Sequence[Sheet], name: str, notes: Notes) -> pd.Series:
    """A trait in the study's words."""
    remedy = "Check its spelling."
    if dataset.is_pooled:
        remedy = f"In the --pool table, name its column under {name}_column, or give one value for all under {name}."
    if dataset.constant(name) and not columns_of(sheets, name):
        values = pd.Series(dataset.constant(name), range(len(sheets[0].scans)), dtype=object)
    else:
        per_visit = name == dataset.demographics.state_column
        values = read_trait(sheets, dataset.column(name), notes, remedy, per_visit=per_visit)
    translated = dataset.translations(name)
    values = values.map({own: cell_value(translated.get(name_key(own), own)) for own in set(values.dropna())})
    return (values.map(sex_label, na_action="ignore") if trait_name(name) == SEX else values).astype(object)


def _other_traits(dataset: Dataset, sheets: Sequence[Sheet], read: Sequence[str]) -> dict[str, pd.Series]:
    """The columns that no option names. One that contradicts itself is left alone, since no one relies on it."""
    settings, others = dataset.demographics, {}
    options = (settings.participant_column, settings.session_column, settings.site_column, settings.family_column)
    taken = [*filter(None, (*options, settings.age_column)), *read, *map(dataset.column, (*read, *dataset.traits))]
    skipped = {column_key(trait_name(name)) for name in (*taken, *OWN_TRAITS)}
    names = [name for sheet in sheets for name in sheet.table.columns if column_key(trait_name(name)) not in skipped]
    names += [name for name in dataset.traits if name not in map(column_key, (*read, *OWN_TRAITS))]
    for name in filter(may_be_biology, {column_key(name): name for name in names}.values()):
        with suppress(DataError):
            others[name] = _trait(dataset, sheets, name, Notes())
    return others
