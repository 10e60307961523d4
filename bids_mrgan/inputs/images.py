"""Parcel series from volumes, CIFTI and GIFTI. No run is ever held whole."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from isal import igzip
from numpy.typing import NDArray

from ..atlas.atlas import Atlas
from ..atlas.cifti import open_cifti
from ..atlas.volumes import Volume, open_nifti, read_volume, resample
from ..errors import DataError
from ..files.reading import reading
from . import gifti
from .averaging import Sums, parcel_sizes, sum_frames, sum_locations
from .run import Run

_BLOCK_BYTES = 4 << 20
_SECONDS = {"sec": 1.0, "msec": 1e-3}


@dataclass(frozen=True)
class Extraction:
    """`series` is (frames, parcels), NaN where `coverage` is too low.

    A volume also gives the `labels` as they were placed, and a mean `image` of some frames to check them on.
    """

    series: NDArray[np.float64]
    coverage: NDArray[np.float64]
    labels: Volume | None = None
    image: Volume | None = None


def extract(run: Run, atlas: Atlas, min_coverage: float = 0.5) -> Extraction:
    readers = {"volume": _extract_volume, "cifti": _extract_cifti, "gifti": _extract_gifti}
    return readers[run.kind](run, atlas, min_coverage)


def read_timing(run: Run) -> tuple[int, float | None]:
    """The number of frames, and the repetition time if the header gives it with a unit."""
    if run.kind == "gifti":
        return gifti.count_frames(run.data[0]), None
    if run.kind == "cifti":
        cifti = open_cifti(run.data[0])
        return cifti.data.shape[0], cifti.step
    image = _open_run(run.data[0])
    unit = _SECONDS.get(image.header.get_xyzt_units()[1])
    return image.shape[3], unit and round(float(image.header.get_zooms()[3]) * unit, 6)


def _open_run(path: Path) -> Any:
    image = open_nifti(path)
    if len(image.shape) != 4:
        raise DataError(f"{path} has {len(image.shape)} dimensions. A run needs four, with time as the last.")
    return image


def _extract_volume(run: Run, atlas: Atlas, min_coverage: float) -> Extraction:
    image, parcels = _open_run(run.data[0]), len(atlas.parcels)
    shape, affine = image.shape[:3], image.affine
    transforms = (atlas.store.cohort_warp(run.cohort or ""),) if run.needs_cohort_warp else run.transforms
    numbers = atlas.on_grid(run.space, shape, affine, transforms)
    covered = numbers * (resample(read_volume(run.mask), shape, affine) > 0) if run.mask else numbers
    sample = np.zeros(math.prod(shape), dtype=np.float32)
    sums = sum_frames(partial(_volume_blocks, run.data[0], image, sample), covered.ravel(order="F"), parcels)
    series, coverage = sums.means(parcel_sizes(numbers, parcels), min_coverage)
    slope, intercept = image.dataobj.slope, image.dataobj.inter
    picture = Volume(np.nan_to_num(sample.reshape(shape, order="F") * np.sign(slope), posinf=0, neginf=0), affine)
    return Extraction(series * slope + intercept, coverage, Volume(numbers, affine), picture)


def _volume_blocks(path: Path, image: Any, sample: NDArray[np.float32]) -> Iterator[NDArray[Any]]:
    """Yield unscaled (frames, voxels), and add about ten of the frames to `sample`."""
    dtype, frames = image.get_data_dtype(), image.shape[3]
    step = max(1, _BLOCK_BYTES // (len(sample) * dtype.itemsize))
    buffer = np.empty((step, len(sample)), dtype)
    with reading(path), igzip.open(path) if path.suffix == ".gz" else path.open("rb") as stream:
        stream.seek(image.dataobj.offset)
        for index, start in enumerate(range(0, frames, step)):
            block = buffer[: frames - start]
            if stream.readinto(block.view(np.uint8).reshape(-1).data) < block.nbytes:
                raise EOFError(f"it ends before frame {start + len(block)} of {frames}")
            if index % max(1, frames // step // 10) == 0:
                sample += np.nan_to_num(block[-1], posinf=0, neginf=0)
            yield block
        stream.read(1)  # gzip checks its checksum on reaching the end


def _extract_cifti(run: Run, atlas: Atlas, min_coverage: float) -> Extraction:
    cifti, parcels = open_cifti(run.data[0]), len(atlas.parcels)
    numbers = atlas.on_grayordinates(cifti)
    # On disk each grayordinate's series is contiguous, and the subcortex, which most atlases leave out, comes last.
    step, end = max(1, _BLOCK_BYTES // (4 * cifti.data.shape[0])), np.flatnonzero(numbers).max(initial=0) + 1
    with reading(cifti.path):
        sums = sum_locations((cifti.data[:, start : start + step].T for start in range(0, end, step)), numbers, parcels)
    return Extraction(*sums.means(parcel_sizes(numbers, parcels), min_coverage))


def _extract_gifti(run: Run, atlas: Atlas, min_coverage: float) -> Extraction:
    sides, parcels = atlas.on_hemispheres(run.space), len(atlas.parcels)
    left, right = (
        sum_frames(partial(gifti.read_frames, path, len(numbers)), numbers, parcels)
        for path, numbers in zip(run.data, sides, strict=True)
    )
    if len(left.totals) != len(right.totals):
        raise DataError(
            f"{run.data[0]} has {len(left.totals)} frames and {run.data[1].name} has {len(right.totals)}. "
            "Copy or make both again."
        )
    sums = Sums(left.totals + right.totals, left.counts + right.counts)
    return Extraction(*sums.means(parcel_sizes(np.concatenate(sides), parcels), min_coverage))
