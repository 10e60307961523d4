"""Parcel series that come already denoised, from XCP-D or any other tool."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..atlas.atlas import Atlas
from ..atlas.catalog import CORTEX, FOUR_S_SUBCORTEX, four_s, pooling_routes
from ..errors import AppError, DataError, MissingInputError
from ..files.numeric import read_header, read_numeric
from ..files.reading import read_json
from .names import IMPORT_THEM, UNKNOWN, Run

_ROUNDING = 1e-9  # what averaging leaves of the differences between equal values, against the largest signal
OUTLIER_COLUMNS = ("denoising", "framewise_displacement")  # XCP-D's; from 26.2, the first joins every rule


@dataclass(frozen=True)
class Series:
    """`values` has a row for each True in `kept`, and NaN for a missing parcel. `fd` is each frame's, in mm.

    `regressors` head the design table, and `fd_thresh` is the censoring threshold in mm. None means not stated.
    """

    values: NDArray[np.float64]
    kept: NDArray[np.bool_]
    repetition_time: float | None
    fd: NDArray[np.float64] | None
    metadata: dict[str, Any]
    regressors: list[str] | None
    fd_thresh: float | None


def read_series(run: Run, atlas: Atlas) -> Series:
    """Read a table of denoised parcel series, with what XCP-D's tables say of it.

    Parameters
    ----------
    run : Run
    atlas : Atlas
        Its parcels are found by name, and other columns are dropped.

    Returns
    -------
    Series
        In the atlas's order, without the frames that were censored, interpolated or left blank.
        An empty or constant column is a missing parcel. Any other gap is refused.
    """
    table = read_numeric(run.data[0])
    columns = atlas.find_columns(table.header, run.atlas)
    if columns is None:
        raise unidentified(table.path, table.header, atlas)
    values, metadata = table.values(columns), run.metadata()
    regressors, fd_thresh = _regressors_and_threshold(run)
    kept = _kept_frames(run, len(values))
    values = values[kept] if len(values) > kept.sum() else values
    # A table with no number at all lacks its parcels, and not its frames.
    blank = blank_frames(values) & np.isfinite(values).any()
    kept[np.flatnonzero(kept)[blank]] = False
    values, fd = values[~blank] if blank.any() else values, _framewise_displacement(run, len(kept))
    _blank_missing_parcels(values, table.path, atlas)
    return Series(values, kept, repetition_time(run, metadata), fd, metadata, regressors, fd_thresh)


def blank_frames(series: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Which rows of (frames, parcels) hold no measurement.

    Tools mark a censored frame by leaving its row empty, or by filling it with one value, such as 0.
    """
    values = np.where(np.isinf(series), np.nan, series) if np.isinf(series).any() else series
    spread = np.fmax.reduce(values, axis=0, initial=-np.inf) - np.fmin.reduce(values, axis=0, initial=np.inf)
    values = values if (spread > 0).all() else values.compress(spread > 0, axis=1)
    across = np.fmax.reduce(values, axis=1, initial=-np.inf) - np.fmin.reduce(values, axis=1, initial=np.inf)
    filled = across <= _ROUNDING * spread.max(initial=0)
    # If every frame looks filled, the parcels are all one series.
    return np.isnan(series).all(axis=1) if filled.all() else filled


def unidentified(path: Path, header: Sequence[str], atlas: Atlas, labels: Sequence[str] = ()) -> DataError:
    """The error for a `header` in which the atlas's parcels cannot be found. `labels` are the atlases present."""
    start = f"The parcels of {path} cannot be identified: its {len(header)} columns start with {', '.join(header[:3])}"
    if atlas.subcortex and not set(atlas.parts[1].names) <= set(header):
        return DataError(
            f"{path} lacks the parcels of {atlas.subcortex}, and series cannot be parcellated again. Leave out "
            f"--subcortex.{_offer(labels)} {pooling_routes(labels)}"
        )
    if atlas.table:
        absent = [name for name in atlas.parcels.names if name.casefold() not in map(str.casefold, header)]
        if not absent:
            return DataError(
                f"{start}, and number more parcels than {atlas.table} does, so the two may count them differently. "
                "Remove the columns that are not its parcels, or name the parcels in both."
            )
        return DataError(
            f"{start}, and lack {len(absent)} of the names in {atlas.table}, such as {absent[0]}. "
            f"The header must spell the parcels as that table does. {IMPORT_THEM}"
        )
    others = f" The atlases present are {', '.join(labels)}." if len(labels) > 1 else ""
    return DataError(
        f"{start}, and are not the parcels of {atlas.label}.{others}{_offer(labels)} "
        f"For another atlas, give its name with --atlas or its table with --atlas-labels. {IMPORT_THEM}"
    )


def _offer(labels: Sequence[str]) -> str:
    """The --atlas that would read one of XCP-D's 4S atlases among `labels`."""
    if not (label := four_s(labels)):
        return ""
    cortex = f"Schaefer{int(label.removeprefix('4S').removesuffix('Parcels')) - FOUR_S_SUBCORTEX}"
    alone = f", or --atlas {cortex} for the cortex alone" if cortex in CORTEX else ""
    return f" Give --atlas {label} for XCP-D's cortex and subcortex{alone}."


def _regressors_and_threshold(run: Run) -> tuple[list[str] | None, float | None]:
    """From XCP-D's tables. It writes none for a step that was off, and its denoised image cites those that it wrote."""
    cited = [read_json(path).get("Sources") for path in run.sidecars if "_desc-denoised_" in path.name]
    sources = str(cited[-1]) if cited else ""
    # A joined run cites only the single ones.
    is_complete = bool(re.search(r"_bold\.(dtseries\.)?nii", sources)) and "_desc-denoised_" not in sources
    if is_complete and "_outliers.tsv" in sources and not run.outliers:
        raise MissingInputError(
            f"{run.data[0]} may hold interpolated frames, and the table that lists them, {run.name}_outliers.tsv, "
            "is missing. Copy it from XCP-D's output."
        )
    regressors: list[str] | None = [] if is_complete and "_design." not in sources else None
    if run.design:
        regressors = None
        with suppress(AppError):  # the series does not depend on it, so one that was never fetched is just unknown
            regressors = read_header(run.design)
    if not run.outliers_sidecar:
        return regressors, 0.0 if is_complete and not run.outliers else None
    sidecar = read_json(run.outliers_sidecar)
    column = sidecar.get("framewise_displacement")
    threshold = sidecar.get("Threshold", column.get("Threshold") if isinstance(column, dict) else None)
    return regressors, float(threshold) if isinstance(threshold, int | float) else None


def read_outliers(path: Path) -> NDArray[np.bool_]:
    """Which frames XCP-D's table of outliers keeps."""
    flags = _column(path, *OUTLIER_COLUMNS)
    if flags is None or not np.isin(flags, (0, 1)).all():
        raise DataError(f"{path} needs a column denoising or framewise_displacement: 1 if censored, else 0.")
    return flags == 0


def _kept_frames(run: Run, rows: int) -> NDArray[np.bool_]:
    if run.outliers is None:
        return np.ones(rows, dtype=bool)
    kept = read_outliers(run.outliers)
    if rows not in (len(kept), kept.sum()):
        raise DataError(
            f"{run.data[0]} has {rows} rows, but {run.outliers.name} lists {len(kept)} frames and keeps {kept.sum()}. "
            "They are not from the same XCP-D run: copy or make both again."
        )
    return kept


def _blank_missing_parcels(values: NDArray[np.float64], path: Path, atlas: Atlas) -> None:
    """Set the empty and the constant columns to NaN, in place."""
    gaps = ~np.isfinite(values)
    partial = np.flatnonzero(gaps.any(axis=0) & ~gaps.all(axis=0))
    if len(partial):
        raise DataError(
            f"In {path}, {atlas.parcels.names[partial[0]]} lacks {gaps[:, partial[0]].sum()} of its {len(values)} "
            "values. Make the whole column n/a for a missing parcel, or the whole row for a censored frame."
        )
    values[:, (values == values[:1]).all(axis=0) | gaps.all(axis=0)] = np.nan


def repetition_time(run: Run, metadata: dict[str, Any]) -> float | None:
    """In seconds. None only if the sidecar says that it is not known."""
    if metadata.get("RepetitionTime") == UNKNOWN:
        return None
    frequency = metadata.get("SamplingFrequency")
    sampled = 1 / frequency if isinstance(frequency, int | float) and frequency else None
    return run.checked_repetition_time(metadata.get("RepetitionTime", sampled))


def _framewise_displacement(run: Run, frames: int) -> NDArray[np.float64] | None:
    fd = _column(run.motion, "framewise_displacement_filtered", "framewise_displacement") if run.motion else None
    if fd is None or len(fd) < frames:
        return None
    fd[0] = np.nan  # the first frame has none before it, and XCP-D writes 0
    return fd[len(fd) - frames :]  # any rows more are dummy frames


def _column(path: Path, *names: str) -> NDArray[np.float64] | None:
    table = read_numeric(path)
    return next((table.values([table.header.index(name)])[:, 0] for name in names if name in table.header), None)
