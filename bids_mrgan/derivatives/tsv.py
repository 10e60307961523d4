"""Series and matrices as TSV files, each with a JSON sidecar."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ..atomic import atomic, write_json
from ..errors import DataError, MissingInputError
from .names import sidecar_path

_REDO = "Delete it and run the level that wrote it again."


def write_matrix(path: Path, matrix: NDArray[np.floating], names: Sequence[str], sidecar: Mapping[str, object]) -> None:
    """Write a (parcels, parcels) matrix under a first column `Node`. It reads back exactly as float32."""
    write_frame(path, _frame(matrix, names).insert_column(0, pl.Series("Node", names)), sidecar)


def write_series(path: Path, series: NDArray[np.floating], names: Sequence[str], sidecar: Mapping[str, object]) -> None:
    """Write (frames, parcels) under a header of parcel names."""
    write_frame(path, _frame(series, names), sidecar)


def write_coverage(
    path: Path, coverage: NDArray[np.floating], names: Sequence[str], sidecar: Mapping[str, object]
) -> None:
    write_frame(path, pl.DataFrame({"Node": names, "coverage": coverage.astype(np.float32)}), sidecar)


def write_frame(path: Path, frame: pl.DataFrame, sidecar: Mapping[str, object]) -> None:
    """Write any table, with `n/a` for null. The table appears last, so it never stands beside an older sidecar."""
    content = io.BytesIO()
    frame.write_csv(content, separator="\t", null_value="n/a")
    with atomic(path) as draft:
        draft.write_bytes(content.getbuffer())
        path.unlink(missing_ok=True)
        write_json(sidecar_path(path), dict(sidecar))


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
    # As one long column, which polars parses twice as fast as hundreds of short ones.
    try:
        column = pl.read_csv(cells, has_header=False, eol_char="\t", schema={"z": pl.Float32}, null_values="n/a")
        return column.to_numpy(writable=True).reshape(len(names), len(names))
    except (pl.exceptions.PolarsError, ValueError) as error:
        raise DataError(f"{path} does not hold a number or n/a in each cell. {_REDO}") from error


def _frame(values: NDArray[np.floating], names: Sequence[str]) -> pl.DataFrame:
    columns = np.asfortranarray(values, dtype=np.float32)
    return pl.DataFrame(columns, schema=list(names), orient="row", nan_to_null=True)


def _cells(content: bytes, start: int, names: Sequence[str]) -> bytes | None:
    """The rows from `start` on as one line without their names, or None unless those are `names`."""
    rows = []
    for label in (f"{name}\t".encode() for name in names):
        end = content.find(b"\n", start)
        if end < 0 or not content.startswith(label, start):
            return None
        rows.append(memoryview(content)[start + len(label) : end])
        start = end + 1
    return b"\t".join(rows) if start == len(content) else None
