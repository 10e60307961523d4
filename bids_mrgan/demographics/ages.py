"""Each scan's corrected age: years since the due date, from whichever table, column, unit and kind hold it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date

import pandas as pd

from ..errors import DataError
from ..wording import counted, some
from .age_columns import GESTATION_WEEKS, KIND_REMEDY, AgeColumn, is_age, merge, read_age_column, visit_of
from .cells import label_key, words
from .gestation import is_at_scan, read_gestation, refuse_unread_gestation
from .notes import Notes
from .settings import (
    UNITS_PER_YEAR,
    WEEKS_PER_YEAR,
    Demographics,
    corrected_years,
    postmenstrual_weeks,
)
from .sheets import ScanId, Sheet

_EARLIEST_WEEKS = 22  # postmenstrual: the limit of viability
_NEWBORN_WEEKS = 50  # postmenstrual: studies of newborns end at about 45
_INFANT = 3  # years: until then, being born weeks early is a large share of the age
_BIDS_CAP = 89  # years: BIDS writes any greater age as this one
_OLDEST = 120  # years
_ADULT = 18  # years: from here on, the time between visits is too short to matter on a curve in log age
_SAME_VISIT = 31 / 365.25  # years: the runs of one session may be spread over days
_PREFERRED: tuple[str | None, ...] = ("corrected", "postmenstrual", None, "birth")
_UNIT_REMEDY = f"State it with --age-unit, or age_unit in a --pool table, as {', '.join(UNITS_PER_YEAR)}."


@dataclass(frozen=True)
class _Age:
    """One scan's age as its table counts it. Unless it is `of_visit`, the table has one age for the participant."""

    years: float
    column: AgeColumn
    of_visit: bool
    place: str


@dataclass(frozen=True)
class _Context:
    """What a table's ages are judged beside. `gestation` is the name of that column, if the dataset has one."""

    settings: Demographics
    infant: bool
    pooled: bool
    gestation: str | None
    notes: Notes


def read_ages(
    sheets: Sequence[Sheet], settings: Demographics, notes: Notes, *, infant: bool = False, pooled: bool = False
) -> pd.DataFrame:
    """Read each scan's corrected age.

    Corrected age is postmenstrual age less 40 weeks, which is the age since birth less the weeks that the birth was
    early (Engle 2004, Pediatrics 114:1362). Where gestation is unknown, birth is taken to be at term.

    Parameters
    ----------
    sheets : sequence of Sheet
        The most specific first.
    infant, pooled : bool
        Whether an infant pipeline made the data, and whether other datasets join it. Either needs a stated unit.

    Returns
    -------
    DataFrame with a row for each scan
        `age` is in years, negative before the due date, and NaN if no table gives it. `age_corrected` is False where
        it counts from birth for want of the gestation.
    """
    scans = sheets[0].scans
    gestation_name, gestation = read_gestation(sheets, settings, notes)
    tables = [_SheetAges(sheet, _Context(settings, infant, pooled, gestation_name, notes)) for sheet in sheets]
    if not any(table.stated for table in tables):
        sheets[-1].table.require(settings.age_column or "age", "Add it, or name the column of ages with --age-column.")
    _refuse_contradicted_flags(tables, settings)
    ages = {number: age for number in range(len(scans)) if (age := _best_age(number, tables))}
    _note_columns(tables, notes)
    ages |= _later_visits(ages, sheets, notes)
    years = pd.Series({n: _corrected(age, gestation.get(n), scans[n]) for n, age in ages.items()}, dtype=float)
    from_birth = {number for number, age in ages.items() if age.column.kind == "birth"}
    at_term = from_birth - gestation.keys()
    if at_term and not gestation:
        refuse_unread_gestation(sheets, settings, infant=infant or bool(years.min() < _INFANT))
    if from_birth - at_term:
        notes.inform(
            f"Ages since birth are corrected to the due date at 40 weeks, by the gestation in {gestation_name}."
        )
    if at_term:
        which = "every scan" if len(at_term) == len(ages) else counted(len(at_term), "scan")
        notes.inform(f"Age counts from birth for {which}: gestation is not given, so birth is taken to be at term.")
    corrected = [number in ages and number not in at_term for number in range(len(scans))]
    return pd.DataFrame({"age": years.reindex(range(len(scans))), "age_corrected": corrected})


def _corrected(age: _Age, gestation: float | None, scan: ScanId) -> float:
    if age.column.kind == "birth":
        return age.years + (0 if gestation is None else corrected_years(gestation))
    years = age.years + (corrected_years(0) if age.column.kind == "postmenstrual" else 0)
    # A week allows for rounding.
    if gestation and age.column.is_inferred and postmenstrual_weeks(years) < gestation - 1:
        raise DataError(
            f"{age.place}: as a postmenstrual age, {age.column.name} is before {scan}'s birth. {KIND_REMEDY}"
        )
    return years


class _SheetAges:
    """The age columns of one table.

    `stated` has them as the table states them, best first, by the key of their session or "" if they have none.
    `used` has those that have given an age, with their units and kinds settled. Only those must be unambiguous.
    """

    def __init__(self, sheet: Sheet, context: _Context) -> None:
        self.sheet, self.context = sheet, context
        self.stated = {visit: self._read(names) for visit, names in self._names().items()}
        self.used: dict[AgeColumn, AgeColumn] = {}
        self._years: dict[AgeColumn, dict[int, float]] = {}

    def _names(self) -> dict[str, list[str]]:
        table, named = self.sheet.table, self.context.settings.age_column
        found = [name for name in table.columns if is_age(name) or is_at_scan(self.sheet, name)]
        plain = found if found and not named else list(filter(None, [table.find(named or "interview_age")]))
        names = {"": plain} if plain else {}
        sessions = {label_key(scan.session or "", "ses") for scan in self.sheet.scans}
        for name in table.columns:
            if visit := visit_of(name, named, sessions):
                names.setdefault(visit, []).append(name)
        return names

    def _read(self, names: list[str]) -> list[AgeColumn]:
        """One column for each kind of age. Those that need no gestation come first."""
        settings, by_kind = self.context.settings, dict[str | None, list[AgeColumn]]()
        for name in names:
            column = read_age_column(self.sheet, name, settings.age_kind, self.context.notes)
            if words(name) == "interview age":
                column = column.with_unit("months", "as the NIMH Data Archive defines it")
            by_kind.setdefault(column.kind, []).append(column)
        kinds = [kind for kind in _PREFERRED if kind in by_kind]
        if settings.age_kind:
            kinds = [kind for kind in (settings.age_kind, None) if kind in by_kind][:1] or kinds
        return [merge(by_kind[kind], settings.age_unit, self.sheet.label, "--age-column") for kind in kinds]

    def age(self, number: int) -> _Age | None:
        """The age in the scan's own rows, or else in its visit's others, such as the anatomical image's."""
        sheet, scan = self.sheet, self.sheet.scans[number]
        visit = self._visit(scan)
        for rows in (sheet.scan_rows[number], sheet.visit_rows[number]):
            for stated in self.stated.get(visit, ()) if visit is not None else ():
                if known := [row for row in rows if row in stated.numbers.index]:
                    return self._age_in(known, stated, str(visit), scan)
        return None

    def _visit(self, scan: ScanId) -> str | None:
        key = label_key(scan.session or "", "ses")
        if key in self.stated:
            return key
        # Beside `age_ses02`, `age` is the first visit's, and says nothing of a third.
        numbered = [int(label) for label in self.stated if label.isdecimal()]
        return None if key.isdecimal() and numbered and int(key) > min(numbered) else ""

    def _age_in(self, rows: list[int], stated: AgeColumn, visit: str, scan: ScanId) -> _Age:
        if stated not in self.used:
            self.used[stated] = self._settle(stated, visit)
            self._years[stated] = dict(zip(stated.numbers.index, self.used[stated].years, strict=True))
        sheet, column, years = self.sheet, self.used[stated], self._years[stated]
        low, high = min(rows, key=years.__getitem__), max(rows, key=years.__getitem__)
        if years[high] - years[low] > (_SAME_VISIT if sheet.role == "scans" else 0):
            raise DataError(
                f"{scan} has two ages: {column.numbers[low]:g} in {sheet.place(low)}, and {column.numbers[high]:g} in "
                f"{sheet.place(high)}. Keep one row, or tell visits apart with a column that matches the ses- folders, "
                "called session_id or named with --session-column."
            )
        of_visit = bool(visit or sheet.sessions[low] or sheet.role == "scans")
        return _Age((years[low] + years[high]) / 2, column, of_visit, sheet.place(low))

    def _settle(self, column: AgeColumn, visit: str) -> AgeColumn:
        """Give a column the unit and kind that it does not state, or refuse to guess."""
        settings = self.context.settings
        if visit and "" in self.stated:
            first = self.stated[""][0]
            column = column.with_unit(first.unit, first.unit_source).with_kind(first.kind, first.kind_source)
        if not column.unit and column.kind == "corrected" and self.stated[visit][-1].kind in (None, "birth"):
            column = self._in_unit_of_birth_age(column, visit)
        column = column.with_unit(settings.age_unit, "as you gave it").with_kind(settings.age_kind, "as you gave it")
        if not column.kind:
            column = self._with_likely_kind(column)
        if not column.unit:
            self._refuse_years(column)
        column = column.with_unit("years", "")
        self._check_range(column)
        return column

    def _in_unit_of_birth_age(self, column: AgeColumn, visit: str) -> AgeColumn:
        """HBCD has `age` in years beside `age_adjusted` in days. Only one unit makes them differ by a gestation."""
        other = self.stated[visit][-1]
        birth = other.with_unit(self.context.settings.age_unit, "")
        trials = [column.with_unit(unit, f"to agree with {other.name}") for unit in UNITS_PER_YEAR]
        fitting = [
            trial
            for trial in trials
            if postmenstrual_weeks(trial.years - birth.years).dropna().between(*GESTATION_WEEKS).all()
        ]
        if len(fitting) != 1:
            raise DataError(
                f"{column.name} in {self.sheet.label} has no unit, and {other.name} does not tell it. Name one of them "
                "with --age-column, and state its unit with --age-unit."
            )
        return fitting[0]

    def _with_likely_kind(self, column: AgeColumn) -> AgeColumn:
        """From birth, unless the numbers could be postmenstrual weeks and something hints that they are."""
        gestation, where = self.context.gestation, f"{column.name} in {self.sheet.label}"
        alike = [c for own in self.stated.values() for c in own if not c.kind and c.unit in (column.unit, None)]
        low, high = min(c.numbers.min() for c in alike), max(c.numbers.max() for c in alike)
        if column.unit in (None, "weeks") and GESTATION_WEEKS[0] <= low <= GESTATION_WEEKS[1]:
            as_dhcp, newborn = words(column.name).startswith("scan age"), high <= _NEWBORN_WEEKS
            if newborn and as_dhcp and words(gestation or "").startswith("birth age"):
                source = f"as dHCP has it beside {gestation}"
                return replace(column.with_unit("weeks", source).with_kind("postmenstrual", source), is_inferred=True)
            if gestation or (newborn and (as_dhcp or column.unit)):
                raise DataError(
                    f"{where} runs from {low:g} to {high:g}, which could be postmenstrual weeks or an age since birth. "
                    f"{KIND_REMEDY}" + ("" if column.unit else " Unless it is postmenstrual, also give --age-unit.")
                )
        # Without a gestation to subtract, the two kinds are read alike. A whole negative number may be a code.
        if not gestation and (column.numbers[column.numbers < 0] % 1).any():
            return column.with_kind("corrected", "as its negative values show")
        return column.with_kind("birth", "")

    def _refuse_years(self, column: AgeColumn) -> None:
        """BIDS says that an age with no unit is in years, but infant studies often mean weeks or months."""
        reasons = {
            "pooled datasets must": self.context.pooled,
            "the output of an infant pipeline must": self.context.infant,
            f"a {column.kind} age must": column.kind != "birth",
            f"it reaches {column.numbers.max():g}, where BIDS caps years at 89": column.numbers.max() > _BIDS_CAP,
        }
        if reason := next((text for text, applies in reasons.items() if applies), None):
            raise DataError(f"{self.sheet.label} does not give the unit of {column.name}, and {reason}. {_UNIT_REMEDY}")

    def _check_range(self, column: AgeColumn) -> None:
        earliest = (_EARLIEST_WEEKS - 0.5) / WEEKS_PER_YEAR  # allowing for rounding
        least = {"birth": 0, "postmenstrual": earliest, "corrected": earliest + corrected_years(0)}[str(column.kind)]
        for row in column.numbers.index[~column.years.between(least, _OLDEST)]:
            kind = "an age since birth" if column.kind == "birth" else f"a {column.kind} age"
            raise DataError(
                f"{self.sheet.place(row)}: {column.name} is {column.numbers[row]:g} {column.unit}, which is impossible "
                f"for {kind}. Ages run from {_EARLIEST_WEEKS} weeks' gestation to {_OLDEST} years. Correct it, write "
                "n/a if it is unknown, or check --age-unit and --age-kind."
            )


def _refuse_contradicted_flags(tables: Sequence[_SheetAges], settings: Demographics) -> None:
    """A flag serves the columns that do not say. Where every column says otherwise, one side is mistaken."""
    columns = [(table.sheet, column) for table in tables for own in table.stated.values() for column in own]
    for what, asked in (("unit", settings.age_unit), ("kind", settings.age_kind)):
        stated = {getattr(column, what) for _, column in columns}
        if asked and stated.isdisjoint({asked, None}):
            sheet, column = columns[0]
            raise DataError(
                f"--age-{what} or age_{what} is {asked}, but the {what} of {column.name} in {sheet.label} is "
                f"{getattr(column, what)}, {getattr(column, f'{what}_source')}. Leave it out, or correct the table."
            )


def _best_age(number: int, tables: Sequence[_SheetAges]) -> _Age | None:
    found: list[_Age] = []
    for table in tables:
        has_visits = table.sheet.session_column or any(table.stated)
        outranked = found and found[0].of_visit and table.sheet.role == "participants" and not has_visits
        if not outranked and (age := table.age(number)):
            found.append(age)
    visits = [age for age in found if age.of_visit]
    for other in visits[1:]:
        best = visits[0]
        tolerance = max(other.column.step, best.column.step, _SAME_VISIT)
        if other.column.kind == best.column.kind and abs(other.years - best.years) > tolerance:
            raise DataError(
                f"{tables[0].sheet.scans[number]} has two ages: {best.years:.3g} years in {best.place}, and "
                f"{other.years:.3g} in {other.place}. Correct one, and check both units."
            )
    # Where a participant's visits have ages of their own, the participant's age cannot stand in for one that lacks it.
    dated = any(t.stated and t.sheet.role == "sessions" and len(t.sheet.participant_rows[number]) > 1 for t in tables)
    return next(iter(visits or ([] if dated else found)), None)


def _note_columns(tables: Sequence[_SheetAges], notes: Notes) -> None:
    used = [(table.sheet.label, column) for table in tables for column in table.used.values()]
    for label, column in used:
        start = f"Ages in the column {column.name} of {label} are read as {column.unit}"
        if column.unit_source:
            notes.inform(f"{start}, {column.unit_source}.")
        elif others := [(place, other) for place, other in used if other.unit != "years" and other.kind == "birth"]:
            place, other = others[0]
            raise DataError(
                f"{column.name} in {label} has no unit, while {other.name} in {place} is in {other.unit}. "
                + _UNIT_REMEDY
            )
        else:
            notes.inform(f"{start}, as BIDS assumes when no unit is given. If that is wrong, set --age-unit.")
        if column.kind != "birth":
            notes.inform(
                f"{column.name} is {column.kind} age, {column.kind_source}. Results give corrected age: years since "
                "the due date at 40 weeks."
            )


def _later_visits(ages: dict[int, _Age], sheets: Sequence[Sheet], notes: Notes) -> dict[int, _Age]:
    """Ages for repeat visits that share one: moved on by the visits' dates, or else refused for a child."""
    scans, shared = sheets[0].scans, dict[str, list[int]]()
    for number in (number for number, age in ages.items() if not age.of_visit):
        shared.setdefault(scans[number].subject, []).append(number)
    moved: dict[int, _Age] = {}
    adults = []
    for subject, numbers in shared.items():
        elapsed = {n: years for n in numbers if (years := _since_first_visit(n, sheets)) is not None}
        sessions, age = sorted({str(scans[n].session) for n in numbers}), ages[numbers[0]]
        if len(elapsed) == len(numbers):
            moved |= {n: replace(age, years=age.years + years) for n, years in elapsed.items() if years}
        elif len(sessions) > 1 and age.years < _ADULT:
            raise DataError(
                f"sub-{subject} has repeat visits (ses-{', ses-'.join(sessions)}) but a single age, in {age.place}. "
                "Give each visit its age: a row with its session_id, or sessions.tsv. Repeat the age if it is the same."
            )
        elif len(sessions) > 1:
            adults.append(f"sub-{subject}")
    advice = "Give each visit its own age if you can."
    if moved:
        notes.warn(
            f"The table has a single age for repeat visits. It was taken as the age at the first, and "
            f"{counted(len(moved), 'later scan')} had the time since then added, from acq_time in sessions.tsv.",
            advice,
        )
    if adults:
        notes.warn(
            f"Adults with repeat visits have a single age, which was used for every visit: {some(adults)}.", advice
        )
    return moved


def _since_first_visit(number: int, sheets: Sequence[Sheet]) -> float | None:
    for sheet in sheets:
        if sheet.role == "sessions" and (column := sheet.table.find("acq_time")) and (own := sheet.visit_rows[number]):
            try:
                days = {row: date.fromisoformat(sheet.text(column, row)[:10]) for row in sheet.participant_rows[number]}
            except ValueError:
                return None
            # Anonymizers may give every visit the same date.
            if len(set(days.values())) > 1:
                return (days[own[0]] - min(days.values())).days / UNITS_PER_YEAR["days"]
    return None
