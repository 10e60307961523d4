"""Which scans the harmonizers learn from: each acquisition once, those that meet --fit-on, and sites large enough."""

import filecmp

import numpy as np
import pandas as pd

from ..demographics.cells import cell_value, name_key, sex_label
from ..demographics.notes import Notes
from ..demographics.traits import SEX, trait_name
from ..errors import DataError
from ..stats.design import MIN_SITE_PARTICIPANTS
from ..wording import counted, some
from .covariates import RECODE, describe, linked_values
from .scan_table import ScanTable
from .settings import GroupSettings


def drop_copies(scans: ScanTable, notes: Notes) -> None:
    """Keep the first of the scans that have identical raw matrices. The table needs their `digest`.

    A copy shows that two labels are one participant, so their other scans become one cluster.
    """
    table, firsts, copies = scans.table, dict[str, int](), dict[int, int]()
    names, files, digests = (table[column].tolist() for column in ("scan", "matrix", "digest"))
    for row in np.flatnonzero(scans.used).tolist():
        first = firsts.setdefault(digests[row], row)
        # A checksum is short, so the files themselves have the last word.
        if first != row and filecmp.cmp(files[first], files[row], shallow=False):
            copies[row] = first
    for row, first in copies.items():
        ages = table["age"][first], table["age"][row]
        # Two tables may round one age differently, to a month or to a tenth of itself.
        if not np.isclose(*ages, rtol=0.1, atol=1 / 12):
            raise DataError(
                f"{names[first]} and {names[row]} have identical matrices, but are aged {ages[0]:.3g} and "
                f"{ages[1]:.3g} years. One has the other's data: correct it, or list it in --exclude."
            )
        table["cluster"] = table["cluster"].replace(table["cluster"][row], table["cluster"][first])
    if copies:
        reasons = {row: f"It is a copy of {names[first]}." for row, first in copies.items()}
        scans.drop(table.index.isin(reasons), "being a copy of another scan", pd.Series(reasons, table.index))
        pairs = some((f"{names[row]} of {names[first]}" for row, first in copies.items()), 3)
        notes.warn(
            f"Left out for being a copy of another: {counted(len(copies), 'scan')} ({pairs}).",
            "Check whose scan it is, and correct the dataset.",
            "scans-excluded",
        )


def meets_condition(scans: ScanTable, condition: tuple[str, str] | None) -> np.ndarray:
    """Which scans have the column and value that --fit-on names. Without it, all that are used."""
    if condition is None:
        return scans.used
    column, value = trait_name(condition[0]), cell_value(condition[1]) or ""
    values = scans.traits[column]
    meets = (values.fillna("n/a").map(name_key) == name_key(sex_label(value) if column == SEX else value)).to_numpy()
    if not (meets & scans.used).any():
        found = some(sorted(values[scans.used].dropna().unique()), 12)
        raise DataError(
            f"No scan in the study has {column} = {condition[1]}, which is what to fit on. Its values are: {found}. "
            "Name the right one with --fit-on."
        )
    return meets


def set_small_sites_aside(scans: ScanTable, sites: list[str], settings: GroupSettings, notes: Notes) -> None:
    """Leave out those of `sites` with too few participants to fit on, however many scans they have."""
    table = scans.table
    sizes = table["subject"].where(table["fit"]).groupby(table["site"]).nunique()[sites]
    small = sizes[sizes < MIN_SITE_PARTICIPANTS]
    if small.empty:
        return
    if settings.fit_on:
        _refuse_foreign_values(scans, sizes.index[sizes == 0], *settings.fit_on)
    rule = f"a site needs at least {MIN_SITE_PARTICIPANTS} participants" + (
        " who meet --fit-on" if settings.fit_on else ""
    )
    names = some((f"{site} ({count})" for site, count in small.items()), 20)
    words = f"coming from a site with under {MIN_SITE_PARTICIPANTS} participants to fit on"
    scans.drop(table["site"].isin(small.index), words, f"Its site is too small to harmonize: {rule}.")
    if not scans.used.any():
        raise DataError(
            f"Every site is too small to harmonize: {names}; {rule}. Check --site-column, or use --method none."
        )
    notes.warn(
        f"{counted(len(small), 'site')} set aside as too small to harmonize: {names}; {rule}.",
        "Check --site-column, and merge sites only if they share a protocol.",
        "scans-excluded",
    )


def _refuse_foreign_values(scans: ScanTable, sites: pd.Index, column: str, value: str) -> None:
    """A site of patients alone has no one to fit on. One that calls its controls something else only seems so."""
    table, values = scans.table, scans.traits[trait_name(column)]
    familiar = values[table["site"].isin(table["site"][table["fit"]])]
    foreign = scans.used & table["site"].isin(sites) & values.notna() & ~values.isin(familiar)
    if foreign.any():
        raise DataError(
            f"--fit-on {column}={value} matches no scan where the values are "
            f"{describe(linked_values(values[foreign], table['site'][foreign]))}. {RECODE.format(column)}; "
            "or leave those scans out with --exclude."
        )
