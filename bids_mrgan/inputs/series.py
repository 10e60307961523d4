"""Parcel series that come already denoised, from XCP-D or any other tool."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..atlas.atlas import Atlas
from ..errors import DataError
from ..files.numeric import read_numeric
from .run import Run, checked_repetition_time


@dataclass(frozen=True)
class Series:
    """`values` has a row for each True in `kept`, and NaN for a missing parcel. `fd` is each frame's, in mm."""

    values: NDArray[np.float64]
    kept: NDArray[np.bool_]
    repetition_time: float
    fd: NDArray[np.float64] | None
    metadata: dict[str, Any]


def read_series(run: Run, atlas: Atlas) -> Series:
    """The atlas's parcels in its order, without the frames that were censored or interpolated."""
    table = read_numeric(run.data[0])
    columns = atlas.find_columns(table.header, run.atlas)
    if columns is None:
        raise unidentified(table.path, table.header, atlas)
    metadata = run.metadata()
    values = table.values(columns)
    kept = _kept_frames(run, len(values))
    values = values[kept] if len(values) == len(kept) else values
    blank = np.isnan(values).all(axis=1)  # how some tools mark a censored frame
    kept[np.flatnonzero(kept)[blank]] = False
    values = _whole_columns(values[~blank], table.path, atlas)
    return Series(values, kept, _repetition_time(run, metadata), _framewise_displacement(run, len(kept)), metadata)


def unidentified(path: Path, header: Sequence[str], atlas: Atlas, labels: Sequence[str] = ()) -> DataError:
    start = f"The parcels of {path} cannot be identified: its {len(header)} columns start with {', '.join(header[:3])}"
    if atlas.table:
        absent = [name for name in atlas.parcels.names if name not in header]
        return DataError(
            f"{start}, and lack {len(absent)} of the names in {atlas.table}, such as {absent[0]}. "
            "The header must spell the parcels as that table does."
        )
    others = f" The atlases present are {', '.join(labels)}." if len(labels) > 1 else ""
    return DataError(
        f"{start}, and are not the names of Schaefer-400 or 4S456Parcels.{others} "
        "For another atlas, give its table with --atlas-labels."
    )


def _kept_frames(run: Run, rows: int) -> NDArray[np.bool_]:
    if run.outliers is None:
        return np.ones(rows, dtype=bool)
    flags = _column(run.outliers, "framewise_displacement")
    if flags is None or not np.isin(flags, (0, 1)).all():
        raise DataError(f"{run.outliers} needs a column framewise_displacement with 1 for a censored frame, else 0.")
    kept = flags == 0
    if rows not in (len(kept), kept.sum()):
        raise DataError(
            f"{run.data[0]} has {rows} rows, but {run.outliers.name} lists {len(kept)} frames and keeps {kept.sum()}. "
            "They are not from the same XCP-D run: copy or make both again."
        )
    return kept


def _whole_columns(values: NDArray[np.float64], path: Path, atlas: Atlas) -> NDArray[np.float64]:
    gaps = ~np.isfinite(values)
    partial = np.flatnonzero(gaps.any(axis=0) & ~gaps.all(axis=0))
    if len(partial):
        raise DataError(
            f"In {path}, {atlas.parcels.names[partial[0]]} lacks {gaps[:, partial[0]].sum()} of its {len(values)} "
            "values. Make the whole column n/a for a missing parcel, or the whole row for a censored frame."
        )
    return np.where((values != values[:1]).any(axis=0) & ~gaps, values, np.nan)


def _repetition_time(run: Run, metadata: dict[str, Any]) -> float:
    frequency = metadata.get("SamplingFrequency")
    sampled = 1 / frequency if isinstance(frequency, int | float) and frequency else None
    return checked_repetition_time(metadata.get("RepetitionTime", sampled), run)


def _framewise_displacement(run: Run, frames: int) -> NDArray[np.float64] | None:
    fd = _column(run.motion, "framewise_displacement_filtered", "framewise_displacement") if run.motion else None
    if fd is None or len(fd) < frames:
        return None
    fd[0] = np.nan  # the first frame has none before it, and XCP-D writes 0
    return fd[len(fd) - frames :]  # any rows more are dummy frames


def _column(path: Path, *names: str) -> NDArray[np.float64] | None:
    table = read_numeric(path)
    return next((table.values([table.header.index(name)])[:, 0] for name in names if name in table.header), None)
