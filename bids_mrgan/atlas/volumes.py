"""Opening NIfTI volumes safely, and carrying labels from one grid to another."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from nibabel.affines import apply_affine
from numpy.typing import NDArray

from ..errors import DataError
from ..files.reading import reading

MAX_VOXELS = 60_000_000  # the MNI template at 0.5 mm
MAX_FRAMES = 50_000
_BEST_GZIP_RATIO = 1032


@dataclass(frozen=True)
class Volume:
    values: NDArray[Any]
    affine: NDArray[np.float64]


def open_nifti(path: Path) -> Any:
    """A NIfTI image whose header is believable. No voxel is read."""
    with reading(path):
        image: Any = nib.load(path, mmap=False)
        if not isinstance(image, nib.Nifti1Image) or len(image.shape) < 3:
            raise DataError(f"{path} is not a NIfTI volume.")
        check_size(path, math.prod(image.shape[:3]), math.prod(image.shape[3:]), image.get_data_dtype())
        placed = image.header["sform_code"] or image.header["qform_code"]
        if not placed or not np.isfinite(image.affine).all() or not np.linalg.det(image.affine):
            raise DataError(f"{path} does not say where its voxels lie. Save it with a valid sform or qform.")
    return image


def check_size(path: Path, locations: int, frames: int, dtype: np.dtype[Any]) -> None:
    """Refuse a header that claims more than the limits allow, or more than the file can hold."""
    claim = f"The header of {path} claims {locations:,} locations and {frames:,} frames"
    if not (0 < locations <= MAX_VOXELS and 0 < frames <= MAX_FRAMES):
        raise DataError(f"{claim}; the limits are {MAX_VOXELS:,} and {MAX_FRAMES:,}. Copy or make the file again.")
    if locations * frames * dtype.itemsize > path.stat().st_size * (_BEST_GZIP_RATIO if path.suffix == ".gz" else 1):
        raise DataError(f"{claim}, more than the file holds. It is cut short or damaged: copy or make it again.")
    if dtype.kind not in "iuf":
        raise DataError(f"{path} holds values of type {dtype}. Save it with real numbers.")


def read_volume(path: Path) -> Volume:
    """A mask or label image, as three dimensions."""
    image = open_nifti(path)
    if math.prod(image.shape[3:]) > 1:
        raise DataError(f"{path} has {math.prod(image.shape[3:])} volumes. A mask or atlas must have one.")
    with reading(path):
        return Volume(np.asanyarray(image.dataobj).reshape(image.shape[:3]), image.affine)


def resample(
    volume: Volume, shape: Sequence[int], affine: NDArray[np.float64], transforms: Sequence[Path] = ()
) -> NDArray[Any]:
    """The nearest value of `volume` at each voxel of another grid, and 0 outside it.

    `transforms` are ITK files, in the order in which they take the grid's points to the volume's space.
    """
    if not transforms and volume.values.shape == tuple(shape) and np.allclose(volume.affine, affine, atol=1e-3):
        return volume.values
    voxels = np.indices(shape, dtype=np.int16).reshape(3, -1).T
    if transforms:
        return _nearest(volume, _warp(apply_affine(affine, voxels), transforms)).reshape(shape)
    slabs = np.split(voxels, shape[0])
    return np.concatenate([_nearest(volume, apply_affine(affine, slab)) for slab in slabs]).reshape(shape)


def centroids(volume: Volume, count: int) -> NDArray[np.float64] | None:
    """The centre in mm of each label from 1 to `count`, or None if one of them has no voxel."""
    voxels = np.nonzero(volume.values)
    labels = volume.values[voxels]
    sizes = np.bincount(labels, minlength=count + 1)[1:]
    if not sizes.all():
        return None
    return apply_affine(volume.affine, np.column_stack([np.bincount(labels, axis)[1:] / sizes for axis in voxels]))


def _nearest(volume: Volume, points: NDArray[np.float64]) -> NDArray[Any]:
    # The small excess settles exact ties the same way on every machine.
    voxels = np.floor(apply_affine(np.linalg.inv(volume.affine), points) + 0.500001).astype(np.intp).T
    inside = ((voxels >= 0) & (voxels < np.array(volume.values.shape)[:, None])).all(axis=0)
    values = np.zeros(len(points), volume.values.dtype)
    values[inside] = volume.values[tuple(voxels[:, inside])]
    return values


def _warp(points: NDArray[np.float64], transforms: Sequence[Path]) -> NDArray[np.float64]:
    from nitransforms import manip

    # If every point lies on its field's grid, nitransforms skips the bounds check. One stray point prevents that.
    points = np.vstack([points, [0.137, 0.291, 0.413]])
    for path in transforms:
        with reading(path):
            points = np.asarray(manip.load(path, fmt="h5").map(points))
    return points[:-1]
