"""Which columns of a table hold an age, in what unit, and from when it is counted."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import pandas as pd

from ..errors import DataError
from .cells import label_key, to_number, words
from .notes import Notes
from .settings import AGE_KINDS, UNITS_PER_YEAR
from .sheets import Sheet

GESTATION_WEEKS = (20, 45)  # no one is born alive earlier, or later
KIND_REMEDY = f"Say what it is with --age-kind, or age_kind in a --pool table: {', '.join(AGE_KINDS)}."
_UNITS = {"days": "d|days?", "weeks": "w|wks?|weeks?", "months": "m|mos?|mons?|mths?|months?", "years": "y|yrs?|years?"}
_UNIT = "|".join(_UNITS.values())
_KINDS = {
    "corrected": r"(?<!not )(?<!non )(corrected|adjusted|corr|adj)(?! gestational| ga\b)|due date|edd|postterm",
    "postmenstrual": r"postmenstrual|pma|cga|e?ga|gest|gestation|gestational",
    "birth": r"chronological|postnatal|pna|(un|not |non )(corrected|adjusted)|(since|from|after) birth",
}
_GESTATION = {"ga", "ega", "gest", "gestation", "gestational"}
_BIRTH = {"birth", "born", "delivery"}
_HOW_KNOWN = {"estimated", "est", "completed"}
_AGE = {"age", "pma", "cga", "pna", *_GESTATION}
_QUALIFIERS = {"scan", "mri", "since", "from", "birth", "postmenstrual", "postnatal", "chronological"}
_QUALIFIERS |= {"corrected", "corr", "adjusted", "adj", "uncorrected"}
_VISIT = r"(?:session|ses|visit|wave|timepoint|tp|t|v)"
_BY_VISIT = (
    rf"(?P<age>.+?) ?{_VISIT}? ?(?P<visit>\d+)(?: (?:{_UNIT}))?",
    rf"(?P<age>.+?) (?:session|ses) ?(?P<visit>.+?)(?: (?:{_UNIT}))?",
    rf"{_VISIT} ?(?P<visit>\d+) ?(?P<age>.+)",
    r"(?:session|ses) ?(?P<visit>\w+) (?P<age>.+)",
)


def _words(name: str) -> str:
    """As `words`, but `ageinmonths` is three words and `post-menstrual` one."""
    joined = rf"\b(scan|birth|gest|gestational|corrected|adjusted)?(age)(at)?(scan|birth)?(in)?({_UNIT})?\b"
    joined += r"|\b(birth)?(e?ga|gest|gestation)(at)?(birth)?(weeks|wks?|days)?\b"
    return re.sub(joined, lambda match: " ".join(filter(None, match.groups())), words(name)).replace("post ", "post")


def _meaning(name: str) -> set[str]:
    """The words of a name that say what it measures. A lone letter is a unit only at the end: `m_age` is a mother's."""
    return set(re.sub(rf"\b(at|in|of|(?=\w\w|\w$)({_UNIT}))\b", "", _words(name)).split())


def is_gestation(name: str) -> bool:
    """Whether a name such as `birth_age`, `gestational_age`, `EGA` or `Weeks at birth` means gestation at birth."""
    meaning = _meaning(name) - _HOW_KNOWN
    is_span = meaning & _AGE or not {"weeks", "wks"}.isdisjoint(_words(name).split())
    return meaning <= _AGE | _BIRTH and bool(meaning & _GESTATION or (meaning & _BIRTH and is_span))


def is_age(name: str) -> bool:
    """Whether a name such as `age_months`, `scan_age`, `PMA` or `age_adjusted` means the age at the scan."""
    meaning = _meaning(name)
    return meaning <= _AGE | _QUALIFIERS and bool(meaning & _AGE) and not is_gestation(name)


def visit_of(name: str, stem: str | None = None, sessions: Collection[str] = ()) -> str | None:
    """The session's key in a name such as `age_ses02`, or `age_baseline` if that is among the keys of `sessions`.

    `stem` is the rest of the name, if the user has given it.
    """
    parts = [] if is_age(name) or is_gestation(name) else words(name).split()
    splits = [(" ".join(own for own in parts if own != part), part) for part in parts if part in sessions]
    matches = filter(None, (re.fullmatch(form, words(name)) for form in _BY_VISIT))
    for age, visit in (*splits, *(match.group("age", "visit") for match in matches)):
        if age == words(stem) if stem else is_age(age):
            return label_key(visit, "ses")
    return None


def unit_in(text: str) -> str | None:
    """The unit of age that a column's name or a sidecar's `Units` mentions."""
    parts = _words(text).split()
    # A lone letter inside a longer name is more likely part of a visit's label.
    parts = [word for word in parts[:-1] if len(word) > 1] + parts[-1:]
    return next((unit for unit, pattern in _UNITS.items() for word in parts if re.fullmatch(pattern, word)), None)


def _unit_in_prose(text: str) -> str | None:
    """From `in months`, `(months)` or `Months of age`, but not from `on the day of the scan`."""
    found = re.search(r"(?i)(?:^|\(|\bin (?:[a-z-]+ )?)(days|weeks|months|years)\b(?! (?:and|or)\b)", text)
    return found[1].lower() if found else None


def kind_in(text: str) -> str | None:
    """The kind of age that a name or a description speaks of. The definition of one may go on to name others."""
    found = {kind: match.start() for kind in _KINDS if (match := re.search(rf"\b({_KINDS[kind]})\b", _words(text)))}
    return "corrected" if "corrected" in found else min(found, key=found.__getitem__, default=None)


def _kind_in_prose(text: str, column: str) -> str | None:
    """A description must open with the kind. Named later, that may be another age, which can be derived from it."""
    kind, opening = kind_in(text), re.split(r"[.;]\s", text)[0]
    is_aside = kind_in(opening) != kind or re.search(r"\bage\b.*\b(corrected|adjusted) age\b", words(opening))
    if kind not in (None, "birth") and is_aside:
        raise DataError(f"The description of {column}, {text!r}, leaves open whether it is {kind} age. {KIND_REMEDY}")
    return kind


@dataclass(frozen=True, eq=False)
class AgeColumn:
    """A column of ages.

    Attributes
    ----------
    numbers : Series of float
        By row, without the rows where it is missing.
    unit, kind : str or None
        None where nothing has said. `unit_source` and `kind_source` tell the user what did.
    is_inferred : bool
        Whether the kind was inferred from the numbers and the names, and so must be checked against the gestation.
    """

    name: str
    numbers: pd.Series
    unit: str | None = None
    unit_source: str = ""
    kind: str | None = None
    kind_source: str = ""
    is_inferred: bool = False

    @property
    def step(self) -> float:
        """Its unit, in years."""
        return 1 / UNITS_PER_YEAR[self.unit or "years"]

    @property
    def years(self) -> pd.Series:
        return self.numbers / UNITS_PER_YEAR[self.unit or "years"]

    def with_unit(self, unit: str | None, source: str) -> Self:
        """The column in that unit, unless it has one."""
        return self if self.unit or not unit else replace(self, unit=unit, unit_source=source)

    def with_kind(self, kind: str | None, source: str) -> Self:
        """The column as that kind of age, unless it has one."""
        return self if self.kind or not kind else replace(self, kind=kind, kind_source=source)


def read_age_column(sheet: Sheet, name: str, asked_kind: str | None, notes: Notes, remedy: str = "") -> AgeColumn:
    """Read a column with the unit and kind that its name, sidecar, cells and the columns beside it give it.

    Parameters
    ----------
    asked_kind : str or None
        The kind that the user expects. It outranks a description in prose, which is easily misread.
    remedy : str
        Ends the message about a cell that is no age.
    """
    about, units = sheet.about(name), _beside(sheet, name, "unit", "units")
    stated, prose = str(about.get("Units") or ""), str(about.get("Description") or "")
    column = AgeColumn(name, pd.Series())
    for text, source in ((name, "as the column's name says"), (stated, "as its sidecar says")):
        column = column.with_unit(unit_in(text), source).with_kind(kind_in(text), source)
    if stated and (not (unit_in(stated) or kind_in(stated)) or unit_in(stated) not in (None, column.unit)):
        raise DataError(
            f"The sidecar of {sheet.label} gives {name} the unit {stated!r}, which does not fit. Correct it."
        )
    for cells in (units, _beside(sheet, name, "kind", "type")):
        if len(kinds := set(map(kind_in, set(cells)))) > 1:
            raise DataError(f"{name} in {sheet.label} mixes kinds of age. Give each kind a column of its own.")
        column = column.with_kind(next(iter(kinds), None), "as the column beside it says")
    if not (column.kind or asked_kind):
        column = column.with_kind(_kind_in_prose(prose, f"{name} in {sheet.label}"), "as its description says")
    texts = sheet.values(name, notes, signed=(column.kind or asked_kind) == "corrected")
    parsed = {row: parse_age(text) for row, text in zip(texts.index, texts, strict=True)}
    if wrong := [row for row, value in parsed.items() if value is None]:
        raise DataError(
            f"{sheet.place(wrong[0])}: {name} is {texts[wrong[0]]!r}, which is not an age. "
            f"Write a plain number, such as 6.5, or n/a if it is unknown.{remedy}"
        )
    numbers = pd.Series({row: value[0] for row, value in parsed.items() if value}, dtype=float)
    own_units = {row: unit for row, value in parsed.items() if value and (unit := value[1])}
    column = replace(column, numbers=numbers).with_unit(_unit_in_prose(prose), "as its description says")
    if (column.kind or asked_kind) == "postmenstrual" and numbers.min() >= GESTATION_WEEKS[0]:
        unit = "days" if numbers.min() >= 7 * GESTATION_WEEKS[0] else "weeks"
        column = column.with_unit(unit, "the only unit that fits")
    row_units = {} if unit_in(name) else {row: unit_in(units[row]) for row in units.index if row in numbers}
    return _in_one_unit(column, row_units | own_units, sheet)


def _beside(sheet: Sheet, name: str, *endings: str) -> pd.Series:
    """The cells of a column such as `age_unit`. A plain `unit` may be a hospital's, so its cells must name units."""
    stems = [name] if is_gestation(name) else [name, "age"]
    if column := sheet.table.find(*(f"{stem} {ending}" for stem in stems for ending in endings)):
        return sheet.cells(column)
    column = sheet.table.find(*endings) if "age" in stems else None
    cells = sheet.cells(column) if column else pd.Series(dtype=object)
    return cells if all(map(unit_in, set(cells))) else cells.iloc[:0]


def parse_age(text: str) -> tuple[float, str | None] | None:
    """A number and its own unit, if it has one: `6.5`, `6 months`, `1y 7m`, or weeks and days as `38+4`."""
    if (number := to_number("89" if text == "89+" else text)) is not None:
        return number, None
    text = re.sub(r"^(\d\d) ?\+ ?([0-6])(/7)?$", r"\1w \2d", text.casefold())
    if not re.fullmatch(rf"(\d+(\.\d+)? ?({_UNIT})(, |[ +]*))+", text):
        return None
    parts = [(float(number), str(unit_in(unit))) for number, unit in re.findall(r"([\d.]+) ?([a-z]+)", text)]
    unit = "weeks" if parts[0][1] == "weeks" else parts[-1][1]
    return sum(number * UNITS_PER_YEAR[unit] / UNITS_PER_YEAR[own] for number, own in parts), unit


def _in_one_unit(column: AgeColumn, row_units: dict[int, str | None], sheet: Sheet) -> AgeColumn:
    """Convert rows that have units of their own to the finest of them."""
    if not row_units:
        return column
    units = {row: row_units.get(row, column.unit) for row in column.numbers.index}
    if bare := [row for row, unit in units.items() if unit is None]:
        raise DataError(
            f"{sheet.place(bare[0])}: {column.name} has no unit of age, though other rows state one. Add it."
        )
    finest = next(unit for unit in UNITS_PER_YEAR if unit in units.values())
    numbers = column.numbers * [UNITS_PER_YEAR[finest] / UNITS_PER_YEAR[str(unit)] for unit in units.values()]
    source = "as its rows say" if len(set(units.values())) == 1 else "converted from each row's own unit"
    return replace(column, numbers=numbers, unit=finest, unit_source=source)


def merge(columns: Sequence[AgeColumn], asked_unit: str | None, table: str, flag: str) -> AgeColumn:
    """Make one column of several that hold the same kind of age.

    Whole years and the months left over, or weeks and days, are added. One age given twice is taken from the finer
    column, with its gaps filled from the other. Anything else is refused, unless `asked_unit` picks one out.
    """
    columns = sorted(_with_units_of_neighbours(columns), key=lambda column: (not column.unit, column.step))
    finest, names = columns[0], " and ".join(column.name for column in columns)
    agree = all(_agree(finest, other) for other in columns[1:])
    remedy = f"Put the whole age in one column, and name that with {flag}."
    if len(columns) > 1 and all(_is_remainder(*pair) for pair in pairwise(columns)):
        if agree:
            raise DataError(f"{names} in {table} could be one age given twice, or parts to add up. {remedy}")
        total = pd.concat([column.years for column in columns], axis=1).dropna().sum(axis=1)
        return replace(finest, name=" + ".join(column.name for column in columns[::-1]), numbers=total / finest.step)
    if agree:
        numbers = pd.concat([column.numbers * (column.step / finest.step) for column in columns])
        return replace(finest, numbers=numbers[~numbers.index.duplicated()])
    picked = [c for c in columns if c.unit == asked_unit] or [c for c in columns if not c.unit]
    if asked_unit and len(picked) == 1:
        return picked[0]
    raise DataError(f"{table} has ages that disagree, in {names}. {remedy}")


def _with_units_of_neighbours(columns: Sequence[AgeColumn]) -> list[AgeColumn]:
    """A column with no unit takes the one in which it agrees with another. If several would do, it adds nothing."""
    known = [column for column in columns if column.unit]
    kept = list(known)
    for column in (column for column in columns if not column.unit):
        trials = [column.with_unit(unit, f"to agree with {known[0].name}") for unit in UNITS_PER_YEAR if known]
        fitting = [trial for trial in trials if _agree(known[0], trial)] or [column]
        kept += fitting if len(fitting) == 1 else []
    return kept


def _agree(first: AgeColumn, second: AgeColumn) -> bool:
    """Whether two columns differ only as rounding, down or to the nearest, and 30-day months (2%) make them."""
    fine, coarse = sorted((first, second), key=lambda column: column.step)
    excess = (fine.years - coarse.years).dropna()
    slack = fine.step + 0.02 * fine.years[excess.index].abs()
    return bool(excess.between(-coarse.step / 2 - slack, coarse.step + slack).all())


def _is_remainder(fine: AgeColumn, coarse: AgeColumn) -> bool:
    """Whether `fine` could be what is left over from a whole number in `coarse`."""
    left, whole = fine.years.align(coarse.numbers, join="inner")
    is_small = left.between(0, coarse.step, "left").all() and fine.step < coarse.step
    return bool(coarse.unit and is_small and whole.any() and (whole % 1 == 0).all())
