"""The frames to censor in a series that still holds them, as DCAN's and HBCD's do."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..demographics.cells import to_number
from ..errors import DataError
from ..files.reading import read_text, reading
from ..inputs.names import BidsFile
from ..inputs.series import read_outliers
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


def read_kept(path: Path, fd_thresh: float, *, is_mask: bool = False) -> tuple[NDArray[np.bool_], float | None]:
    """Which frames are kept, and the limit in mm if the file offered a choice.

    Parameters
    ----------
    path : Path
        XCP-D's table, DCAN's masks, or text with a 0 or 1 for each frame.
    fd_thresh : float
        Chooses among DCAN's masks.
    is_mask : bool
        Whether a 1 in such text is a frame to keep, and not one to censor.
    """
    if path.suffix == ".mat":
        return _dcan_mask(path, fd_thresh), fd_thresh
    flags = [to_number(cell) for cell in read_text(path).split()]
    if not set(flags) <= {0, 1}:
        return read_outliers(path), None
    ones = np.array(flags, dtype=bool)
    # Tools disagree on what 1 means, and the wrong reading would correlate exactly the frames that moved.
    if not is_mask and ones.sum() > len(ones) / 2:
        raise DataError(
            f"{path} is given as outliers, but has a 1 for {ones.sum()} of its {len(ones)} frames. If 1 is a frame to "
            "keep, as in AFNI's censor files, call the table's column temporal_mask. If so many are really censored, "
            "start the file with the line framewise_displacement."
        )
    return ones == is_mask, None


def _dcan_mask(path: Path, fd_thresh: float) -> NDArray[np.bool_]:
    stored = read_matlab(path)
    with reading(path):
        masks = stored["motion_data"]
        for mask in masks:
            if np.isclose(mask["FD_threshold"], fd_thresh):
                return np.ravel(mask["frame_removal"]) == 0
    raise DataError(f"{path} has no mask for {fd_thresh:g} mm. Give an --fd-thresh from 0.01 to 0.5, in steps of 0.01.")
