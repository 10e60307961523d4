"""Tables of numbers that programs write, with a header and a row for each frame."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..errors import DataError
from .reading import reading

_MISSING = ["n/a", "N/A", "NA", "na"]
_HASH = re.compile(r"_hash-[\w+]+$")  # XCP-D's multiverse layout adds it to column names


@dataclass(frozen=True)
class NumericTable:
    """The rows stay text until their values are asked for."""

    path: Path
    header: list[str]
    rows: list[bytes]
    separator: str

    def __len__(self) -> int:
        return len(self.rows)

    def values(self, columns: Sequence[int]) -> NDArray[np.float64]:
        """(rows, columns), with NaN for an empty or `n/a` cell."""
        try:
            numbers = parse_numbers(self.separator.encode().join([*self.rows, b""]), self.separator, np.float64)
            return numbers.reshape(len(self), len(self.header)).take(columns, axis=1)
        except ValueError:
            return self._cell_by_cell(columns)

    def without_first_column(self) -> NumericTable:
        rows = [row.partition(self.separator.encode())[2] for row in self.rows]
        return NumericTable(self.path, self.header[1:], rows, self.separator)

    def _cell_by_cell(self, columns: Sequence[int]) -> NDArray[np.float64]:
        """Slowly, to pass over text in other columns, or to name the cell that is not a number."""
        values = np.full((len(self), len(columns)), np.nan)
        for row, text in enumerate(self.rows):
            cells = _split(text.decode(errors="replace"), self.separator)
            for place, column in enumerate(columns):
                try:
                    values[row, place] = np.nan if cells[column] in ("", *_MISSING) else float(cells[column])
                except ValueError:
                    raise DataError(
                        f"{self.path}, row {row + 1}: {self.header[column]} is {cells[column]!r}. "
                        "Write numbers with a decimal point, and n/a for a missing value."
                    ) from None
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
        first, *rows = [line for line in _lines(path.read_bytes()) if line.strip(b" ")] or [b""]
        header, separator = _header(path, first)
    while rows and not rows[-1].strip(b" \t,;"):
        rows.pop()
    if not rows:
        raise DataError(f"{path} has a header and no rows. Copy or make it again.")
    code = np.array(ord(separator), np.uint8)
    for number, row in enumerate(rows, start=1):
        if (cells := np.count_nonzero(np.frombuffer(row, np.uint8) == code) + 1) != len(
            header
        ):  # bytes.count is slower
            raise DataError(
                f"{path}, row {number} has {cells} cells under a header of {len(header)}. "
                "The file is cut short or damaged: copy or make it again."
            )
    return NumericTable(path, header, rows, separator)


def _lines(content: bytes) -> list[bytes]:
    """As `splitlines`, which takes longer than any other step but parsing."""
    return content.splitlines() if b"\r" in content else [line.rstrip(b"\n") for line in io.BytesIO(content)]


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
