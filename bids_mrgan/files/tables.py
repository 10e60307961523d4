"""Tables that people type or save from a spreadsheet, read as text."""

import csv
import io
import math
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from ..errors import DataError
from ..wording import some
from .reading import read_text, reading

_SEPARATORS = "\t,;|"
_TITLE_ROWS = 50  # further down, a cell that reads like a column's name is data
_Row = tuple[int, list[str]]  # its line in the file, and its cells


@dataclass(frozen=True)
class Table:
    """Stripped text cells by column, and the line of the file that each row came from."""

    path: Path
    columns: dict[str, list[str]]
    lines: list[int]

    def find(self, *names: str) -> str | None:
        """The file's spelling of the first of `names` that it has, whatever the case, spaces or underscores."""
        for name in names:
            matches = [name] if name in self.columns else [c for c in self.columns if column_key(c) == column_key(name)]
            if len(matches) > 1:
                raise DataError(f"{self.path} has several columns that read as {name!r}: {matches}. Keep one.")
            if matches:
                return matches[0]
        return None

    def require(self, name: str, remedy: str = "Add it.") -> str:
        """As `find`, but a missing column is an error that ends with `remedy`."""
        column = self.find(name)
        if column is None:
            raise DataError(f"{self.path} has no column {name!r} (found: {', '.join(self.columns)}). {remedy}")
        return column

    def resolve(self, cell: str) -> Path:
        """The file that a cell names, in full or from the table's own folder. A link keeps its own name."""
        path = self.path.parent / Path(cell.replace("\\", "/")).expanduser()
        return path.parent.resolve() / path.name

    def numbers(self, column: str, *, small: bool = False) -> list[float]:
        """A column in which every cell is a finite number. In `small` ones, under 1,000, a comma is a decimal mark."""
        values = [_number(cell.replace(",", ".") if small else cell) for cell in self.columns[column]]
        for line, cell, value in zip(self.lines, self.columns[column], values, strict=True):
            if not math.isfinite(value):
                raise DataError(
                    f"{self.path}, line {line}: {column} is {cell!r}. Write a plain number there, such as 12 or -3.5."
                )
        return values


def read_table(path: Path, keys: Collection[str] = ()) -> Table:
    """Read a workbook, or text separated by tabs, commas, semicolons or bars.

    Parameters
    ----------
    path : Path
        A workbook is known by its suffix. Only one of its sheets may have a column of `keys`.
    keys : collection of str
        The header is the first row that has one of these column names, or else the first row of full width.

    Returns
    -------
    Table
        Without titles above the header, repeats of the header, empty rows and unnamed columns.
    """
    rows = _sheet_rows(path, keys) if is_workbook(path) else _text_rows(path, keys)
    if not rows:
        raise DataError(f"{path} is empty. It needs a header and a row for each entry.")
    return _assemble(path, [name.strip() for name in rows[0][1]], [row for row in rows[1:] if row[1] != rows[0][1]])


def is_workbook(path: Path) -> bool:
    return path.suffix.lower() in (".xlsx", ".xlsm", ".xls", ".ods")


def read_workbook(path: Path) -> dict[str, list[_Row]]:
    """The rows that are not empty, each with its number, by the name of each sheet that has any."""
    import pandas as pd

    with reading(path):
        book = pd.read_excel(path, sheet_name=None, header=None, dtype=str, na_filter=False, engine="calamine")
    sheets = {name: _tidy(enumerate(cells.fillna("").to_numpy().tolist(), 1)) for name, cells in book.items()}
    return {name: rows for name, rows in sheets.items() if rows}


def _sheet_rows(path: Path, keys: Collection[str]) -> list[_Row]:
    sheets = {name: _from_header(rows, keys) for name, rows in read_workbook(path).items()}
    names = [name for name in sheets if sheets[name][0]] or list(sheets)
    if len(names) > 1:
        raise DataError(f"{path} has a table in several sheets ({some(names)}). Save the right one as a file alone.")
    return sheets[names[0]][1] if names else []


def _text_rows(path: Path, keys: Collection[str]) -> list[_Row]:
    """The rows under the separator that finds a key, and then under the one that gives the widest header."""
    text = read_text(path)
    try:
        attempts = [_from_header(_split(text, separator), keys) for separator in _SEPARATORS]
    except csv.Error as error:
        raise DataError(f"{path} is not a table ({error}). Save it as TSV or CSV.") from error
    return max(attempts, key=lambda attempt: (attempt[0], _filled(attempt[1][0][1]) if attempt[1] else 0))[1]


def _split(text: str, separator: str) -> list[_Row]:
    reader = csv.reader(io.StringIO(text.rstrip("\n") + "\n"), delimiter=separator, skipinitialspace=True)
    rows, line = [], 1
    for cells in reader:
        rows.append((line, cells))
        line = reader.line_num + 1
    return _tidy(rows)


def _tidy(rows: Iterable[_Row]) -> list[_Row]:
    return [(line, [cell.strip(" \t\xa0") for cell in cells]) for line, cells in rows if "".join(cells).strip()]


def _from_header(rows: list[_Row], keys: Collection[str]) -> tuple[bool, list[_Row]]:
    """Whether a row names one of `keys`, and the rows from the header on."""
    wanted = {column_key(key) for key in keys}
    widths = Counter(_filled(cells) for _, cells in rows)
    usual = widths.most_common(1)[0][0] if rows else 0
    named = [i for i, (_, cells) in enumerate(rows[:_TITLE_ROWS]) if wanted.intersection(map(column_key, cells))]
    wide = [i for i, (_, cells) in enumerate(rows) if _filled(cells) >= usual]
    start = next(iter([i for i in named if i in wide] or named or wide), 0)
    return bool(named), rows[start:]


def _assemble(path: Path, header: list[str], rows: list[_Row]) -> Table:
    repeated = [name for name, count in Counter(header).items() if name and count > 1]
    if repeated:
        raise DataError(f"{path} has more than one column named {repeated[0]!r}. Keep one.")
    width = max(i for i, name in enumerate(header) if name) + 1
    for line, cells in rows:
        if cells[-1].endswith("\n") and line == rows[-1][0]:
            raise DataError(f"{path}, line {line} opens a quote that is never closed. Close or remove it.")
        if any(cells[width:]):
            raise DataError(
                f"{path}, line {line} has more cells than the header has names ({width}). "
                "Name every column, and put quotes around a cell that contains the separator."
            )
    columns = {
        name: [cells[i].strip() if i < len(cells) else "" for _, cells in rows] for i, name in enumerate(header) if name
    }
    return Table(path, columns, [line for line, _ in rows])


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def column_key(name: str) -> str:
    """Equal for names that differ only in case, spaces, hyphens or underscores."""
    return "".join(name.casefold().replace("_", " ").replace("-", " ").split())


def _number(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        return math.nan
