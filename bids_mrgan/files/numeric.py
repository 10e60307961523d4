"""Tables of numbers that programs write, with a header and a row for each frame."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..errors import DataError
from .reading import reading

_MISSING = ["n/a", "N/A", "NA", "na"]
_HASH = re.compile(r"_hash-[\w+]+$")  # XCP-D's multiverse layout adds it to column names
# The kernel saves about 20 ns a cell, and Numba takes 0.3 s to load. So it pays only in a process that reads this many.
_KERNEL_AFTER_CELLS = 15_000_000
_CALL_CELLS = 25_000  # each call of polars takes as long again as this many cells
_cells_read = 0

Span = tuple[int, int]
"""Where a row starts and stops in the text of its file. Rows are not copied out."""


@dataclass(frozen=True)
class NumericTable:
    """The rows stay text until their values are asked for."""

    path: Path
    header: list[str]
    text: bytes
    rows: list[Span]
    separator: str

    def __len__(self) -> int:
        return len(self.rows)

    def values(self, columns: Sequence[int]) -> NDArray[np.float64]:
        """(rows, columns), with NaN for an empty or `n/a` cell."""
        try:
            numbers = parse_rows(self.text, self.rows, len(self.header), self.separator, np.float64)
        except ValueError:
            return self._cell_by_cell(columns)
        return numbers if list(columns) == list(range(len(self.header))) else numbers.take(columns, axis=1)

    def without_first_column(self) -> NumericTable:
        separator = self.separator.encode()
        rows = [(self.text.find(separator, start, stop) + 1 or stop, stop) for start, stop in self.rows]
        return replace(self, header=self.header[1:], rows=rows)

    def _cell_by_cell(self, columns: Sequence[int]) -> NDArray[np.float64]:
        """Slowly, to pass over text in other columns, or to name the cell that is not a number."""
        values = np.full((len(self), len(columns)), np.nan)
        for row, (start, stop) in enumerate(self.rows):
            cells = _split(self.text[start:stop].decode(errors="replace"), self.separator)
            for place, column in enumerate(columns):
                try:
                    values[row, place] = np.nan if cells[column] in ("", *_MISSING) else float(cells[column])
                except ValueError:
                    raise DataError(
                        f"{self.path}, row {row + 1}: {self.header[column]} is {cells[column]!r}. "
                        "Write numbers with a decimal point, and n/a for a missing value."
                    ) from None
        return values


def parse_rows[F: (np.float32, np.float64)](
    text: bytes, rows: Sequence[Span], width: int, separator: str, dtype: type[F]
) -> NDArray[F]:
    """The (rows, width) numbers that `parse_numbers` would give, and sooner in a process that reads many."""
    global _cells_read
    _cells_read += len(rows) * width + _CALL_CELLS
    if _cells_read < _KERNEL_AFTER_CELLS or not rows:
        cells = separator.encode().join([*(memoryview(text)[start:stop] for start, stop in rows), b""])
        return parse_numbers(cells, separator, dtype).reshape(len(rows), width)
    from .decimals import read_decimals

    values = np.empty((len(rows), width), dtype)
    unread, rest = read_decimals(text, np.fromiter(chain(*rows), np.intp).reshape(-1, 2), separator, values)
    if rest:
        values[unread] = parse_numbers(rest, separator, dtype)
    return values


def parse_numbers[F: (np.float32, np.float64)](text: bytes, separator: str, dtype: type[F]) -> NDArray[F]:
    """Numbers that each end with `separator`, with NaN for an empty or `n/a` cell. Other text raises ValueError.

    They pass through polars as one long column, which is far quicker than hundreds of short ones.
    """
    import polars as pl  # not at the top: a process that has imported it cannot fork workers

    schema = {"value": pl.Float32 if dtype is np.float32 else pl.Float64}
    try:
        column = pl.read_csv(
            text,
            has_header=False,
            separator="\0",
            eol_char=separator,
            quote_char=None,
            schema=schema,
            null_values=_MISSING if b"n" in text or b"N" in text else None,  # looking for them takes a quarter longer
        )
    except pl.exceptions.PolarsError as error:
        raise ValueError("a cell is not a number") from error
    return column.to_numpy(writable=True).ravel()


def read_header(path: Path) -> list[str]:
    """The column names, without reading the rows."""
    with reading(path), path.open("rb") as stream:
        return _header(path, next((line for line in stream if line.strip()), b""))[0]


def read_numeric(path: Path) -> NumericTable:
    """Read a table with tabs, commas or semicolons between its cells.

    Blank lines are skipped. An empty table, a repeated column name or a row of another length is refused.
    """
    with reading(path):
        text = path.read_bytes()
        text = b"\n".join(text.splitlines()) if b"\r" in text else text
        first, *rows = list(_filled_lines(text)) or [(0, 0)]
        header, separator = _header(path, text[slice(*first)])
    while rows and not text[slice(*rows[-1])].strip(b" \t,;"):
        rows.pop()
    if not rows:
        raise DataError(f"{path} has a header and no rows. Copy or make it again.")
    codes, code = np.frombuffer(text, np.uint8), np.array(ord(separator), np.uint8)
    for number, (start, stop) in enumerate(rows, start=1):
        if (cells := np.count_nonzero(codes[start:stop] == code) + 1) != len(header):  # bytes.count is slower
            raise DataError(
                f"{path}, row {number} has {cells} cells under a header of {len(header)}. "
                "The file is cut short or damaged: copy or make it again."
            )
    return NumericTable(path, header, text, rows, separator)


def _filled_lines(text: bytes) -> Iterator[Span]:
    start = 0
    while start < len(text):
        stop = end if (end := text.find(b"\n", start)) >= 0 else len(text)
        if text[start] not in b" \n" or text[start:stop].strip(b" "):
            yield start, stop
        start = stop + 1


def _header(path: Path, line: bytes) -> tuple[list[str], str]:
    text = line.decode("utf-8-sig").rstrip("\r\n")
    if not text.strip():
        raise DataError(f"{path} is empty. Copy or make it again.")
    separator = "\t" if "\t" in text else max(",;", key=text.count)
    names = _split(text, separator)
    if "_hash-" in text:
        names = [_HASH.sub("", name) for name in names]
    name, count = Counter(filter(None, names)).most_common(1)[0]
    if count > 1:
        raise DataError(f"{path} has {count} columns named {name!r}. Its first row must give each its own name.")
    return names, separator


def _split(text: str, separator: str) -> list[str]:
    cells = next(csv.reader([text], delimiter=separator)) if '"' in text else text.split(separator)
    return list(map(str.strip, cells))
