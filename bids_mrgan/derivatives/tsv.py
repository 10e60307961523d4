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
    return _read(path, names, leading=["Node"])


def read_series(path: Path, names: Sequence[str]) -> NDArray[np.float32]:
    """Read (frames, parcels) as `write_series` wrote it."""
    return _read(path, names, leading=[])


def _frame(values: NDArray[np.floating], names: Sequence[str]) -> pl.DataFrame:
    columns = np.asfortranarray(values, dtype=np.float32)
    return pl.DataFrame(columns, schema=list(names), orient="row", nan_to_null=True)


def _read(path: Path, names: Sequence[str], leading: list[str]) -> NDArray[np.float32]:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise MissingInputError(f"Cannot read {path}: {error.strerror}. Run the level that writes it again.") from error
    if not content.endswith(b"\n"):
        raise DataError(f"{path} is cut short. {_REDO}")
    if content[: content.index(b"\n")].rstrip(b"\r") != "\t".join([*leading, *names]).encode():
        raise DataError(f"The columns of {path} are not the {len(names)} parcels of the atlas. {_REDO}")
    schema = dict.fromkeys(leading, pl.String()) | dict.fromkeys(names, pl.Float32())
    try:
        frame = pl.read_csv(content, separator="\t", schema=schema, null_values="n/a", quote_char=None)
    except pl.exceptions.PolarsError as error:
        raise DataError(f"{path} is damaged: {str(error).splitlines()[0]}. {_REDO}") from error
    if content.count(b"\t") != (frame.height + 1) * (frame.width - 1):
        raise DataError(f"{path} has a row with too few values. {_REDO}")
    if leading and frame.drop_in_place(leading[0]).to_list() != list(names):
        raise DataError(f"The rows of {path} are not the {len(names)} parcels of the atlas. {_REDO}")
    return frame.to_numpy(writable=True)
