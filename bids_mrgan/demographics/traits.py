"""Each scan's site, age and other traits, from one dataset's tables."""

import re
from collections.abc import Sequence
from pathlib import Path

from ..errors import DataError
from ..wording import some
from .ages import Rules, read_ages
from .cells import name_key, sex_label, to_number
from .notes import Notes
from .settings import Demographics
from .sheets import ScanId, Sheet, Sheets

SEX = "sex"
_OTHER_NAMES = {SEX: ("sex", "gender"), "site": ("site", "site_id", "site_name")}


def scan_ages(
    scans: Sequence[ScanId], bids_dir: Path, settings: Demographics, *, infant: bool = False
) -> list[float | None]:
    """Each scan's age in years, or None. `infant` says that an infant pipeline made the data."""
    return read_ages(Sheets(settings.participants or bids_dir, scans), scans, Rules(settings, infant), Notes())


def trait_name(name: str) -> str:
    """The one name for a column that datasets call by several."""
    return SEX if name_key(name) in _OTHER_NAMES[SEX] else name


def _column(sheet: Sheet, name: str) -> str | None:
    return sheet.table.find(name, *_OTHER_NAMES.get(trait_name(name), ()))


def has_column(sheets: Sheets, name: str) -> bool:
    return any(_column(sheet, name) for sheet in sheets.all)


def is_coded(sheets: Sheets, name: str) -> bool:
    """Whether a sidecar says that the column's values stand for levels."""
    return any(sheet.levels(column) for sheet in sheets.all if (column := _column(sheet, name)))


def read_trait(
    sheets: Sheets, scans: Sequence[ScanId], name: str, remedy: str = "Check its spelling."
) -> list[str | None]:
    """A column's text for each scan, or None. A number is replaced by the level that a sidecar gives it."""
    columns = {sheet: column for sheet in sheets.all if (column := _column(sheet, name))}
    if not columns:
        sheets.all[-1].table.require(name, remedy)
    levels = {sheet: _usable_levels(sheet.levels(column)) for sheet, column in columns.items()}

    def value(scan: ScanId) -> str | None:
        for sheet in sheets.of(scan):
            if sheet in columns and (text := _cell(sheet, columns[sheet], scan)) is not None:
                text = levels[sheet].get(text, text)
                return sex_label(text) if trait_name(name) == SEX else text
        return None

    return [value(scan) for scan in scans]


def _usable_levels(levels: dict[str, str]) -> dict[str, str]:
    distinct = len(set(levels.values())) == len(levels)
    return {code: " ".join(text.split()) for code, text in levels.items() if distinct and to_number(code) is not None}


def _cell(sheet: Sheet, column: str, scan: ScanId) -> str | None:
    rows = {row: text for row in sheet.visit_rows(scan) if (text := sheet.cell(column, row)) is not None}
    if len({name_key(text) for text in rows.values()}) > 1:
        found = some(f"{text!r} on line {sheet.table.lines[row]}" for row, text in rows.items())
        raise DataError(f"{sheet.table.path} gives {scan} more than one {column}: {found}. Keep one.")
    return next(iter(rows.values()), None)


def read_sites(sheets: Sheets, scans: Sequence[ScanId], settings: Demographics) -> list[str | None] | None:
    """Each scan's site, or None for the whole dataset if it has no site column and none was named."""
    if settings.site_column is None and not has_column(sheets, "site"):
        return None
    name = settings.site_column or "site"
    if name == "session_id":
        sites = [scan.session and f"ses-{scan.session}" for scan in scans]
    else:
        sites = read_trait(sheets, scans, name, "Name the column that holds the site with --site-column.")
    if settings.site_pattern is None:
        return sites
    matches = (re.search(settings.site_pattern, site) if site else None for site in sites)
    return [(match[min(1, match.re.groups)] or None) if match else None for match in matches]
