"""Which scans the harmonizers learn from."""

import numpy as np
import pandas as pd

from ..demographics.cells import cell_value, name_key, sex_label
from ..demographics.notes import Notes
from ..demographics.traits import SEX, trait_name
from ..errors import DataError
from ..harmonize.design import MIN_SITE_SCANS
from ..wording import counted, some
from .roster import Roster
from .settings import GroupSettings
from .spellings import RECODE, describe, linked_values


def meets_condition(roster: Roster, condition: tuple[str, str] | None) -> np.ndarray:
    if condition is None:
        return roster.used
    column, value = trait_name(condition[0]), cell_value(condition[1]) or ""
    values = roster.traits[column]
    meets = (values.fillna("n/a").map(name_key) == name_key(sex_label(value) if column == SEX else value)).to_numpy()
    if not (meets & roster.used).any():
        found = some(sorted(values[roster.used].dropna().unique()), 12)
        raise DataError(
            f"No scan in the study has {column} = {condition[1]}, which is what to fit on. Its values are: {found}. "
            "Name the right one with --fit-on."
        )
    return meets


def set_small_sites_aside(roster: Roster, sites: list[str], settings: GroupSettings, notes: Notes) -> None:
    sizes = roster.table.groupby("site")["fit"].sum()[sites]
    small = sizes[sizes < MIN_SITE_SCANS]
    if small.empty:
        return
    if settings.fit_on:
        _refuse_foreign_values(roster, sizes.index[sizes == 0], *settings.fit_on)
    rule = f"a site needs at least {MIN_SITE_SCANS} scans" + (" that meet --fit-on" if settings.fit_on else "")
    names = some((f"{site} ({count})" for site, count in small.items()), 20)
    roster.drop(roster.table["site"].isin(small.index), f"Its site is too small to harmonize: {rule}.")
    if not roster.used.any():
        raise DataError(
            f"Every site is too small to harmonize: {names}; {rule}. Check --site-column, or use --method none."
        )
    notes.warn(f"{counted(len(small), 'site')} set aside as too small to harmonize: {names}; {rule}.")


def _refuse_foreign_values(roster: Roster, sites: pd.Index, column: str, value: str) -> None:
    """A site of patients alone has no one to fit on. One that calls its controls something else only seems so."""
    table, values = roster.table, roster.traits[trait_name(column)]
    familiar = values[table["site"].isin(table["site"][table["fit"]])]
    foreign = roster.used & table["site"].isin(sites) & values.notna() & ~values.isin(familiar)
    if foreign.any():
        raise DataError(
            f"--fit-on {column}={value} matches no scan where the values are "
            f"{describe(linked_values(values[foreign], table['site'][foreign]))}. {RECODE.format(column)}; "
            "or leave those scans out with --exclude."
        )
