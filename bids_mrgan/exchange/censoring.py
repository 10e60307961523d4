"""The frames to censor in a series that still holds them, as DCAN's and HBCD's do."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..demographics.cells import to_number
from ..errors import DataError
from ..files.reading import read_text, reading
from ..inputs.names import BidsFile
from ..inputs.series import OUTLIER_COLUMNS, read_outliers
from .formats import read_matlab

_ENDINGS = ("outliers.tsv", "desc-filtered_motion_mask.mat")


def outliers_beside(series: Path) -> Path | None:
    """XCP-D's table of outliers for the same run as `series`, or DCAN's motion masks."""
    own = BidsFile(series)
    if "sub" not in own.entities:
        return None
    paths = (path for ending in _ENDINGS for path in series.parent.glob(f"sub-{own.entities['sub']}_*{ending}"))
    found = [path for path in paths if BidsFile(path).acquisition == own.acquisition]
    found = [path for path in found if BidsFile(path).run == own.run] or found
    if len(found) > 1:
        raise DataError(f"{found[0]} or {found[1].name} may censor {series.name}. Name one in a column outliers.")
    return found[0] if found else None


@dataclass(frozen=True)
class Censoring:
    """Which frames are `kept`. `limit` is in mm, if the file offered a choice.

    `is_plain` says that only the table's column told what a 1 in the file means.
    """

    kept: NDArray[np.bool_]
    limit: float | None = None
    is_plain: bool = False


def read_censoring(path: Path, fd_thresh: float, *, is_mask: bool = False) -> Censoring:
    """Read the flags of one run.

    Parameters
    ----------
    path : Path
        XCP-D's table, DCAN's masks, or text with a 0 or 1 for each frame, which may have a heading.
    fd_thresh : float
        Chooses among DCAN's masks.
    is_mask : bool
        Whether a 1 in such text is a frame to keep, and not one to censor.
    """
    if path.suffix == ".mat":
        return Censoring(_dcan_mask(path, fd_thresh), fd_thresh)
    text = read_text(path)
    if any(name in text for name in OUTLIER_COLUMNS):
        if is_mask:
            raise DataError(f"{path} is headed as XCP-D's outliers, in which 1 is censored. List it under outliers.")
        return Censoring(read_outliers(path))
    flags = [to_number(cell) for cell in text.split()]
    flags = flags[1:] if flags[:1] == [None] else flags
    if not flags or not set(flags) <= {0, 1}:
        raise DataError(
            f"{path} must hold one 0 or 1 for each frame, and at most a one-word heading beside. Correct it."
        )
    return Censoring(np.array(flags) == is_mask, is_plain=True)


def check_polarity(runs: Sequence[Censoring], table: Path) -> None:
    """Tools disagree on what a 1 means, and the wrong reading would correlate exactly the frames that moved."""
    kept = np.concatenate([[], *(run.kept for run in runs if run.is_plain)])
    if kept.sum() < len(kept) / 2:
        raise DataError(
            f"The files of 0 and 1 that {table} lists censor {1 - kept.mean():.0%} of all frames, so they may be the "
            "other way round. Under outliers a 1 is censored. Under temporal_mask it is kept, as in AFNI's censor "
            "files. If so many are really censored, give them as outliers with the heading framewise_displacement."
        )


def _dcan_mask(path: Path, fd_thresh: float) -> NDArray[np.bool_]:
    stored = read_matlab(path)
    with reading(path):
        masks = stored["motion_data"]
        for mask in masks:
            if np.isclose(mask["FD_threshold"], fd_thresh):
                return np.ravel(mask["frame_removal"]) == 0
    raise DataError(f"{path} has no mask for {fd_thresh:g} mm. Give an --fd-thresh from 0.01 to 0.5, in steps of 0.01.")
