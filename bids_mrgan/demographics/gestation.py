"""Each participant's weeks of gestation at birth."""

import re
import shlex
from collections.abc import Sequence

from ..errors import DataError
from .age_columns import GESTATION_WEEKS, AgeColumn, is_age, is_gestation, merge, parse_age, read_age_column, visit_of
from .cells import words
from .notes import Notes
from .settings import NO_COLUMN, WEEKS_PER_YEAR, Demographics
from .sheets import Sheet, require_column

_REMEDY = f" If this is not gestation at birth, name that column with --gestation-column, or give {NO_COLUMN}."
# Parts of names that may mean gestation: at any age, or in a study of infants.
_LIKE_GESTATION = re.compile(r"\bgest|\b(e?ga|gab|pog|ssw)(\b|\d)|pregnan")
_LIKE_BIRTH = re.compile(r"birth|born|deliver|term\b|prem|\b(weeks?|wks?)\b")
_WEEKS_EARLY = re.compile(r"(?=.*\b(weeks|wks)\b).*\b(prem\w*|preterm|early)\b")
# A parent's age and a newborn's measurements lie in the same range.
_OTHER = re.compile(r"\b(m|mat|moms?|mums?|dads?|hc|ofc|cm|bmi)\b|mother|father|[mp]aternal|parent|head|circ|weight")


def is_at_scan(sheet: Sheet, name: str) -> bool:
    """Whether the sidecar describes a column such as `gestational_age` as the age at the scan."""
    prose = words(str(sheet.about(name).get("Description", "")))
    return is_gestation(name) and "scan" in prose and not re.search("birth|deliver", f"{name} {prose}")


def _column_names(sheet: Sheet, settings: Demographics) -> list[str]:
    if settings.gestation_column:
        return list(filter(None, [sheet.table.find(settings.gestation_column)]))
    taken = settings.age_column and sheet.table.find(settings.age_column)
    names = [name for name in sheet.table.columns if is_gestation(name) and name != taken]
    # A column that only says "term" or "preterm" has no weeks to give.
    names = [name for name in names if re.search(r"\d", "".join(sheet.cells(name))) and not is_at_scan(sheet, name)]
    return [name for name in names if re.search("birth|born|deliver", name.casefold())] or names


def refuse_unread_gestation(sheets: Sequence[Sheet], settings: Demographics, *, infant: bool) -> None:
    """Ask about a column whose name and numbers suggest gestation. Unread, it leaves a preterm baby weeks too old."""
    for sheet in () if settings.gestation_column else sheets:
        taken = settings.age_column and sheet.table.find(settings.age_column)
        for name in sheet.table.columns:
            is_own_age = name == taken or is_age(name) or visit_of(name, settings.age_column) or is_at_scan(sheet, name)
            if infant and _WEEKS_EARLY.search(words(name)) and not _may_be_gestation(sheet, name, infant):
                raise DataError(
                    f"{sheet.label} has a column {name!r}, which may be the weeks that birth was early. To correct "
                    "ages for that, add a column gestational_age with 40 less those weeks. If not, give "
                    f"--gestation-column {NO_COLUMN}."
                )
            if not is_own_age and _may_be_gestation(sheet, name, infant):
                raise DataError(
                    f"{sheet.label} has a column {name!r}, which may be gestation at birth. If it is, give "
                    f"--gestation-column {shlex.quote(name)} (gestation_column in a --pool table), so that ages are "
                    f"corrected for early birth. If not, give {NO_COLUMN}."
                )


def _may_be_gestation(sheet: Sheet, name: str, infant: bool) -> bool:
    """Whether the name or description hints at it, and most of the numbers fit."""
    text = words(f"{name} {sheet.about(name).get('Description', '')}")
    is_named = _LIKE_GESTATION.search(text)
    if _OTHER.search(words(name)) or not (is_named or (infant and _LIKE_BIRTH.search(text))):
        return False
    numbers = [age[0] for age in map(parse_age, sheet.values(name, Notes())) if age]
    low, high = GESTATION_WEEKS
    fitting = [number for number in numbers if low <= number <= high or 7 * low <= number <= 7 * high]
    return len(fitting) > len(numbers) / 2


def read_gestation(
    sheets: Sequence[Sheet], settings: Demographics, notes: Notes
) -> tuple[str | None, dict[int, float]]:
    """Read the gestation at birth from any row of a scan's participant.

    Returns
    -------
    name : str or None
        The column's, or None if there is none or the ages are already corrected.
    weeks : dict
        By the number of each scan that has them.
    """
    if settings.gestation_column == NO_COLUMN or settings.age_kind == "corrected":
        return None, {}
    if settings.gestation_column:
        require_column(sheets, settings.gestation_column, "Check the spelling of --gestation-column.")
    name, weeks = None, dict[int, float]()
    for sheet in reversed(sheets):
        if names := _column_names(sheet, settings):
            columns = [read_age_column(sheet, own, "postmenstrual", notes, _REMEDY) for own in names]
            column = merge(columns, None, sheet.label, "--gestation-column").with_unit("weeks", "")
            name, weeks = column.name, weeks | _by_scan(sheet, column)
    return name, weeks


def _by_scan(sheet: Sheet, column: AgeColumn) -> dict[int, float]:
    weeks = column.years * WEEKS_PER_YEAR
    for row in weeks.index[~weeks.round(6).between(*GESTATION_WEEKS)]:
        raise DataError(
            f"{sheet.place(row)}: {column.name} is {column.numbers[row]:g} {column.unit}, but gestation at birth is "
            "{} to {} weeks. Correct it, or write n/a.".format(*GESTATION_WEEKS)
            + _REMEDY
        )
    by_row, by_scan = weeks.to_dict(), {}
    for number, rows in enumerate(sheet.participant_rows):
        if found := [by_row[row] for row in rows if row in by_row]:
            if max(found) - min(found) > 1:  # more than rounding to whole weeks
                raise DataError(
                    f"{sheet.place(rows[0])}: {column.name} changes between the rows of one participant, from "
                    f"{min(found):.3g} to {max(found):.3g} weeks. Correct it.{_REMEDY}"
                )
            by_scan[number] = found[0]
    return by_scan
