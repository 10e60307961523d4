"""Tables that people type or save from a spreadsheet, read as text."""

import csv
import io
import math
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from ..errors import DataError
from .reading import reading

_SEPARATORS = "\t,;|"
_Row = tuple[int, list[str]]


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

    def numbers(self, column: str) -> list[float]:
        """A column in which every cell is a finite number, with a decimal point."""
        values = [_number(cell) for cell in self.columns[column]]
        for line, cell, value in zip(self.lines, self.columns[column], values, strict=True):
            if not math.isfinite(value):
                raise DataError(
                    f"{self.path}, line {line}: {column} is {cell!r}. Write a plain number there, such as 12 or -3.5."
                )
        return values


def read_table(path: Path, keys: Collection[str] = ()) -> Table:
    """Read a UTF-8 table separated by tabs, commas, semicolons or bars.

    The header is the first row that has one of the column names `keys`, or else the first of full width.
    Titles above it, repeats of it, empty rows and empty unnamed columns are left out.
    """
    text = _read_text(path)
    try:
        attempts = [_from_header(_split(text, separator), keys) for separator in _SEPARATORS]
    except csv.Error as error:
        raise DataError(f"{path} is not a table ({error}). Save it as TSV or CSV.") from error
    _, rows = max(attempts, key=lambda attempt: (attempt[0], _filled(attempt[1][0][1]) if attempt[1] else 0))
    if not rows:
        raise DataError(f"{path} is empty. It needs a header and a row for each entry.")
    return _assemble(path, [name.strip() for name in rows[0][1]], [row for row in rows[1:] if row[1] != rows[0][1]])


def _read_text(path: Path) -> str:
    with reading(path):
        try:
            return path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError as error:
            raise DataError(f"{path} is not UTF-8 text. Save it as TSV or as 'CSV UTF-8'.") from error


def _split(text: str, separator: str) -> list[_Row]:
    reader = csv.reader(io.StringIO(text.rstrip("\n") + "\n"), delimiter=separator, skipinitialspace=True)
    rows, line = [], 1
    for cells in reader:
        rows.append((line, cells))
        line = reader.line_num + 1
    return [(line, [cell.strip(" \t\xa0") for cell in cells]) for line, cells in rows if "".join(cells).strip()]


def _from_header(rows: list[_Row], keys: Collection[str]) -> tuple[bool, list[_Row]]:
    """Whether a row names one of `keys`, and the rows from the header on."""
    wanted = {column_key(key) for key in keys}
    widths = Counter(_filled(cells) for _, cells in rows)
    usual = widths.most_common(1)[0][0] if rows else 0
    named = [i for i, (_, cells) in enumerate(rows[:50]) if wanted.intersection(map(column_key, cells))]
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
