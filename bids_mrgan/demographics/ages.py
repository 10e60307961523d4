"""Each scan's age in years, from whichever table, column and unit hold it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from itertools import product

import numpy as np

from ..errors import DataError
from ..wording import counted, some
from .cells import label_key, to_number
from .notes import Notes
from .settings import UNITS_PER_YEAR, Demographics
from .sheets import ScanId, Sheet, Sheets

_UNIT_WORDS = {
    "days": "d|days?",
    "weeks": "w|wks?|weeks?",
    "months": "m|mos?|mons?|mths?|months?",
    "years": "y|yrs?|years?",
}
_UNIT = "|".join(_UNIT_WORDS.values())
_AGE = rf"(?:scan ?)?age(?: ?at ?scan| ?scan)?(?: ?(?:in ?)?(?:{_UNIT}))?"
_VISIT = r"(?:session|ses|visit|wave|timepoint|tp|t|v)"
_BIDS_CAP, _INFANT_CAP, _OLDEST, _ADULT = 89, 10, 120, 18
_SAME_VISIT = 31 / 365.25  # the runs of one session may be spread over days


def _words(name: str) -> str:
    return " ".join(re.findall(r"[a-z0-9]+", name.casefold()))


def unit_in(text: str) -> str | None:
    """The unit of age that a column's name or a sidecar's `Units` mentions."""
    words = _words(re.sub(r"(?i)^age(?:in)?", "age ", text)).split()
    # A lone letter inside a longer name is more likely part of a visit's label.
    words = [word for place, word in enumerate(words) if len(word) > 1 or place == len(words) - 1]
    return next((unit for unit, pattern in _UNIT_WORDS.items() for word in words if re.fullmatch(pattern, word)), None)


@dataclass(frozen=True)
class Rules:
    """`infant` says that an infant pipeline made the data, and `pooled` that other datasets join it."""

    settings: Demographics
    infant: bool = False
    pooled: bool = False


@dataclass(frozen=True)
class Age:
    years: float
    of_visit: bool
    """False if the table gives one age for the person, whatever the visit."""
    precision: float
    place: str


class AgeColumns:
    """The age columns of one table."""

    def __init__(self, sheet: Sheet, rules: Rules) -> None:
        self.sheet, self.rules = sheet, rules
        self.units: dict[str, tuple[str, str]] = {}
        self._years: dict[str, list[float | None]] = {}

    @cached_property
    def plain(self) -> str | None:
        """The column that is not tied to one visit. Of several that agree, the fullest and then the finest."""
        table, settings = self.sheet.table, self.rules.settings
        if settings.age_column:
            return table.find(settings.age_column)
        found = [column for column in table.columns if re.fullmatch(_AGE, _words(column))]
        if settings.age_unit:
            found = (
                [c for c in found if unit_in(c) == settings.age_unit] or [c for c in found if not unit_in(c)] or found
            )
        order = [*UNITS_PER_YEAR, None]
        found.sort(key=lambda column: (self._numbers(column).count(None), order.index(unit_in(column))))
        for other in found[1:]:
            if not self._agree(found[0], other):
                raise DataError(
                    f"{table.path} has two ages that disagree, in {found[0]} and {other}. "
                    "Name the column that holds the whole age with --age-column."
                )
        return next(iter(found), None)

    def _agree(self, first: str, second: str) -> bool:
        """Whether two columns are the same age but for rounding. One whose name has no unit may be in any."""
        pairs = np.array([self._numbers(first), self._numbers(second)], dtype=float).T
        pairs = pairs[np.isfinite(pairs).all(1)]
        scales = ([UNITS_PER_YEAR[unit]] if unit else UNITS_PER_YEAR.values() for unit in map(unit_in, (first, second)))
        return any(np.allclose(pairs[:, 0] / a, pairs[:, 1] / b, 0.02, 1.05 / min(a, b)) for a, b in product(*scales))

    @cached_property
    def by_visit(self) -> dict[str, str]:
        """Columns such as `age_ses02` or `ses-2_age_months`, by the key of their session."""
        named = self.rules.settings.age_column
        stem, unit = re.escape(_words(named)) if named else _AGE, rf"(?: (?:{_UNIT}))?"
        forms = (
            rf"{stem} ?{_VISIT}? ?(\d+){unit}",
            rf"{stem} (?:session|ses) ?(\w+?){unit}",
            rf"{_VISIT} ?(\d+) ?{stem}",
            rf"(?:session|ses) ?(\w+) {stem}",
        )
        found = ((re.fullmatch(form, _words(column)), column) for column in self.sheet.table.columns for form in forms)
        return {label_key(match[1], "ses"): column for match, column in reversed(list(found)) if match}

    @property
    def has_visits(self) -> bool:
        return bool(self.by_visit or self.sheet.session_column)

    def column_for(self, session: str | None) -> str | None:
        key = label_key(session or "", "ses")
        numbered = [int(label) for label in self.by_visit if label.isdecimal()]
        if key in self.by_visit:
            return self.by_visit[key]
        # Beside `age_ses02`, `age` is the first visit's, and says nothing of a third.
        return None if key.isdecimal() and numbered and int(key) > min(numbered) else self.plain

    def age(self, scan: ScanId) -> Age | None:
        column, path = self.column_for(scan.session), self.sheet.table.path
        if column is None:
            return None
        years = self._converted(column)
        found = {row: age for row in self.sheet.visit_rows(scan) if (age := years[row]) is not None}
        if not found:
            return None
        low, high = min(found, key=found.__getitem__), max(found, key=found.__getitem__)
        lines = self.sheet.table.lines
        if found[high] - found[low] > (_SAME_VISIT if self.sheet.kind == "scans" else 0):
            raise DataError(
                f"{path} gives {scan} two ages: {self.sheet.cell(column, low)} on line {lines[low]} and "
                f"{self.sheet.cell(column, high)} on line {lines[high]}. Keep one row, or tell visits apart with a "
                "session_id column that matches the ses- folders."
            )
        of_visit = self.sheet.names_visit(low) or column in self.by_visit.values()
        precision = 1 / UNITS_PER_YEAR[self.units[column][0]]
        return Age((found[low] + found[high]) / 2, of_visit, precision, f"{path}, line {lines[low]}")

    def _converted(self, column: str) -> list[float | None]:
        if column not in self._years:
            values = self._numbers(column)
            self.units[column] = self._unit(column)
            self._check_range(column, max((value for value in values if value is not None), default=0))
            scale = UNITS_PER_YEAR[self.units[column][0]]
            self._years[column] = [None if value is None else value / scale for value in values]
        return self._years[column]

    def _numbers(self, column: str) -> list[float | None]:
        return [self._number(column, row) for row in range(len(self.sheet.table.lines))]

    def _number(self, column: str, row: int) -> float | None:
        text = self.sheet.cell(column, row)
        value = None if text is None else to_number("89" if text == "89+" else text)
        if text is not None and (value is None or value < 0):
            raise DataError(
                f"{self.sheet.table.path}, line {self.sheet.table.lines[row]}: {column} is {text!r}, which is not a "
                "possible age. Write the time since birth as a plain number, such as 6.5, or n/a if it is unknown."
            )
        return value

    def _unit(self, column: str) -> tuple[str, str]:
        """The unit, and what says so."""
        flag, path = self.rules.settings.age_unit, self.sheet.table.path
        stated = self.sheet.about(column).get("Units")
        named, described = unit_in(column) or (self.plain and unit_in(self.plain)), unit_in(str(stated))
        if self.plain and not stated:
            described = unit_in(str(self.sheet.about(self.plain).get("Units")))
        if flag:
            other = named or described
            return flag, "as you gave it" + (f", although the table says {other}" if other not in (None, flag) else "")
        if (stated and not described) or (named and described and named != described):
            raise DataError(
                f"The sidecar of {path} gives {column} the unit {stated!r}, which does not fit. {self._remedy}"
            )
        if unit := named or described:
            return unit, "as the column's name says" if named else "as its sidecar says"
        if self.rules.pooled:
            raise DataError(f"{path} does not give the unit of {column}, and pooled datasets must. {self._remedy}")
        return "years", ""

    @property
    def _remedy(self) -> str:
        where = "--age-unit, or age_unit in the --pool table," if self.rules.pooled else "--age-unit"
        return f"State it with {where} as {', '.join(UNITS_PER_YEAR)}."

    def _check_range(self, column: str, highest: float) -> None:
        (unit, source), start = self.units[column], f"{column} in {self.sheet.table.path} reaches {highest:g}"
        if not source and highest > (_INFANT_CAP if self.rules.infant else _BIDS_CAP):
            data = "an infant pipeline's output" if self.rules.infant else "BIDS, which caps age at 89"
            raise DataError(f"{start} and has no unit. Years would contradict {data}. {self._remedy}")
        if highest / UNITS_PER_YEAR[unit] > _OLDEST:
            raise DataError(
                f"{start} {unit}, which is impossible. Write n/a for an unknown age, and check the unit. {self._remedy}"
            )


def read_ages(sheets: Sheets, scans: Sequence[ScanId], rules: Rules, notes: Notes) -> list[float | None]:
    """Each scan's age in years, or None. Scans and sessions tables come before the participants table."""
    columns = {sheet: AgeColumns(sheet, rules) for sheet in sheets.all}
    if not any(found.plain or found.by_visit for found in columns.values()):
        table = sheets.all[-1].table
        table.require(rules.settings.age_column or "age", "Add it, or name the column of ages with --age-column.")
    ages = {scan: _best_age(scan, [columns[sheet] for sheet in sheets.of(scan)]) for scan in scans}
    _note_units(list(columns.values()), notes)
    years = {scan: age.years for scan, age in ages.items() if age} | _later_visits(ages, sheets, notes)
    return [years.get(scan) for scan in scans]


def _best_age(scan: ScanId, tables: list[AgeColumns]) -> Age | None:
    found: list[Age] = []
    for table in tables:
        outranked = found and found[0].of_visit and table.sheet.kind == "participants" and not table.has_visits
        if not outranked and (age := table.age(scan)):
            found.append(age)
    visits = [age for age in found if age.of_visit]
    for other in visits[1:]:
        if abs(other.years - visits[0].years) > max(other.precision, visits[0].precision, _SAME_VISIT):
            raise DataError(
                f"{scan} has two ages: {visits[0].years:.3g} years in {visits[0].place}, and {other.years:.3g} in "
                f"{other.place}. Correct one, and check both units."
            )
    # Where a person's visits have ages of their own, the person's age cannot stand in for one that lacks it.
    dated = any(
        table.plain and table.sheet.kind == "sessions" and len(table.sheet.person_rows(scan.subject)) > 1
        for table in tables
    )
    return next(iter(visits or ([] if dated else found)), None)


def _note_units(tables: list[AgeColumns], notes: Notes) -> None:
    used = dict.fromkeys((table.sheet.label, name, *unit) for table in tables for name, unit in table.units.items())
    for label, column, unit, source in used:
        start = f"Ages in the column {column} of {label} are read as {unit}"
        if source:
            (notes.warn if "although" in source else notes.inform)(f"{start}, {source}.")
        elif other := next((entry for entry in used if entry[2] != "years"), None):
            raise DataError(
                f"{column} in {label} has no unit, while {other[1]} in {other[0]} is in {other[2]}. "
                "Give it Units in a JSON sidecar, or state the unit with --age-unit."
            )
        else:
            notes.inform(f"{start}, as BIDS assumes when no unit is given. If that is wrong, set --age-unit.")


def _later_visits(ages: dict[ScanId, Age | None], sheets: Sheets, notes: Notes) -> dict[ScanId, float]:
    """Ages for repeat visits that share one: moved on by the visits' dates, or else refused for a child."""
    shared: dict[str, dict[ScanId, Age]] = {}
    for scan, age in ages.items():
        if age and not age.of_visit:
            shared.setdefault(scan.subject, {})[scan] = age
    moved: dict[ScanId, float] = {}
    adults = []
    for subject, scans in shared.items():
        elapsed = {scan: years for scan in scans if (years := _since_first_visit(scan, sheets)) is not None}
        sessions, age = sorted({str(scan.session) for scan in scans}), next(iter(scans.values()))
        if len(elapsed) == len(scans):
            moved |= {scan: age.years + years for scan, years in elapsed.items() if years}
        elif len(sessions) > 1 and age.years < _ADULT:
            raise DataError(
                f"sub-{subject} has repeat visits (ses-{', ses-'.join(sessions)}) but a single age, in {age.place}. "
                "Give each visit its age: a row with its session_id, or sessions.tsv. Repeat the age if it is the same."
            )
        elif len(sessions) > 1:
            adults.append(f"sub-{subject}")
    if moved:
        notes.warn(
            f"The table has a single age for repeat visits. It was taken as the age at the first, and "
            f"{counted(len(moved), 'later scan')} had the time since then added, from acq_time in sessions.tsv."
        )
    if adults:
        notes.warn(f"Adults with repeat visits have a single age, which was used for every visit: {some(adults)}.")
    return moved


def _since_first_visit(scan: ScanId, sheets: Sheets) -> float | None:
    for sheet in sheets.of(scan):
        if sheet.kind == "sessions" and (column := sheet.table.find("acq_time")) and (own := sheet.visit_rows(scan)):
            try:
                days = {
                    row: date.fromisoformat((sheet.cell(column, row) or "")[:10])
                    for row in sheet.person_rows(scan.subject)
                }
            except ValueError:
                return None
            # Anonymizers may give every visit the same date.
            if len(set(days.values())) > 1:
                return (days[own[0]] - min(days.values())).days / UNITS_PER_YEAR["days"]
    return None
