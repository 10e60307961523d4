"""Series and matrices as TSV files, each with a JSON sidecar.

Their numbers pass through polars as one long column, which is far quicker than hundreds of short ones.
"""

import io
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ..errors import DataError, MissingInputError
from ..files.atomic import atomic, write_json
from ..files.numeric import parse_numbers
from .names import entity, parcels_path, sidecar_path, source_uri

_REDO = "Run the level that wrote it again."
_FORMULA = r"^([=+@]|-.*[^0-9.])"
# The keys of BEP017, as XCP-D writes them.
_RELATIONSHIP = {
    "RelationshipMeasure": "Fisher z of the Pearson correlation coefficient",
    "Weighted": True,
    "Directed": False,
    "ValidDiagonal": False,
    "StorageFormat": "Full",
}


def write_matrix(path: Path, matrix: NDArray[np.floating], names: Sequence[str], sidecar: Mapping[str, object]) -> None:
    """Write a (parcels, parcels) matrix under a first column `Node`. It reads back exactly as float32."""
    rows = (name.encode() + b"\t" + row for name, row in zip(names, _rows(matrix), strict=True))
    nodes = {"NodeFiles": [source_uri(parcels_path(Path(), entity(path.name, "atlas") or ""), Path())]}
    _write(path, _lines(["Node", *names], rows), {**sidecar, **_RELATIONSHIP, **nodes})


def write_series(path: Path, series: NDArray[np.floating], names: Sequence[str], sidecar: Mapping[str, object]) -> None:
    """Write (frames, parcels) under a header of parcel names."""
    _write(path, _lines(names, _rows(series)), sidecar)


def write_coverage(
    path: Path, coverage: NDArray[np.floating], names: Sequence[str], sidecar: Mapping[str, object]
) -> None:
    """Write (parcels,) shares from 0 to 1, as the columns `Node` and `coverage`."""
    write_frame(path, pl.DataFrame({"Node": names, "coverage": coverage.astype(np.float32)}), sidecar)


def write_frame(path: Path, frame: pl.DataFrame, sidecar: Mapping[str, object]) -> None:
    """Write any table, with `n/a` for null."""
    content = io.BytesIO()
    frame.write_csv(content, separator="\t", null_value="n/a")
    _write(path, content.getvalue(), sidecar)


def for_spreadsheets(frame: pl.DataFrame) -> pl.DataFrame:
    """With null for NaN, and a quote before each cell or heading that a spreadsheet would run as a formula."""
    cells = pl.col(pl.String).str.replace(_FORMULA, "'$1"), pl.col(pl.Float32, pl.Float64).fill_nan(None)
    return frame.with_columns(cells).rename(lambda name: re.sub(_FORMULA, r"'\1", name))


def read_matrix(path: Path, names: Sequence[str]) -> NDArray[np.float32]:
    """Read a (parcels, parcels) matrix, NaN for missing. Its parcels must be `names`, in that order."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise MissingInputError(f"Cannot read {path}: {error.strerror}. Run the level that writes it again.") from error
    header = "\t".join(["Node", *names]).encode() + b"\n"
    cells = _cells(content, len(header), names) if content.startswith(header) else None
    if cells is None:
        raise DataError(f"{path} is cut short, or its parcels are not the {len(names)} of the atlas. {_REDO}")
    try:
        return parse_numbers(cells, "\t", np.float32).reshape(len(names), len(names))
    except ValueError as error:
        raise DataError(f"{path} does not hold a number or n/a in each cell. {_REDO}") from error


def _write(path: Path, content: bytes, sidecar: Mapping[str, object]) -> None:
    """The table appears last, so that it never stands beside an older sidecar."""
    with atomic(path) as draft:
        draft.write_bytes(content)
        path.unlink(missing_ok=True)
        write_json(sidecar_path(path), dict(sidecar))


def _lines(header: Sequence[str], rows: Iterable[bytes]) -> bytes:
    return b"\n".join(["\t".join(header).encode(), *rows, b""])


def _rows(values: NDArray[np.floating]) -> list[bytes]:
    """Each row as tab-separated text."""
    stream = io.BytesIO()
    column = pl.Series(values.astype(np.float32, copy=False).ravel(), nan_to_null=True)
    column.to_frame().write_csv(stream, include_header=False, line_terminator="\t", null_value="n/a")
    text, width = stream.getvalue(), values.shape[1]
    ends = np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\t"))[width - 1 :: width].tolist()
    return [text[start + 1 : end] for start, end in pairwise([-1, *ends])]


def _cells(content: bytes, start: int, names: Sequence[str]) -> bytes | None:
    """The rows from `start` on as one line without their names, or None unless those are `names`."""
    rows = []
    for label in (f"{name}\t".encode() for name in names):
        end = content.find(b"\n", start)
        if end < 0 or not content.startswith(label, start):
            return None
        rows.append(memoryview(content)[start + len(label) : end])
        start = end + 1
    return b"\t".join([*rows, b""]) if start == len(content) else None
