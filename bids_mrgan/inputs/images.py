"""Parcel series from volumes, CIFTI and GIFTI, averaged a block at a time. No run is ever held whole."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from isal import igzip
from numpy.typing import NDArray
from scipy.sparse import csr_array

from ..atlas.atlas import Atlas, Numbers, parcel_sizes
from ..atlas.cifti import open_cifti
from ..atlas.volumes import Volume, open_nifti, read_volume, resample_each
from ..errors import DataError
from ..files.reading import reading
from .gifti import count_gifti_frames, read_gifti_frames
from .names import Run

Blocks = Iterable[NDArray[Any]]
_BLOCK_BYTES = 4 << 20  # enough to spread the cost of each call, and small beside a run
_SECONDS = {"sec": 1.0, "msec": 1e-3}
_BACKGROUND = 0.1  # air has a few hundredths of the brain's intensity, and tissue far more than a tenth


@dataclass(frozen=True)
class Extraction:
    """`series` is (frames, parcels), NaN where `coverage`, each parcel's share with a signal, is too low.

    A volume also gives the `labels` as they were placed, and a mean `image` of some frames to check them on.
    """

    series: NDArray[np.float64]
    coverage: NDArray[np.float64]
    labels: Volume | None = None
    image: Volume | None = None


@dataclass(frozen=True)
class Sums:
    """`totals` is (frames, parcels), and `counts` the locations that went into each parcel's."""

    totals: NDArray[np.float64]
    counts: NDArray[Any]

    def means(self, sizes: NDArray[Any], min_coverage: float) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The series, NaN for a parcel covered too little, and each parcel's covered share of its `sizes`."""
        coverage = self.counts / np.maximum(sizes, 1)
        return self.totals / np.where((coverage >= min_coverage) & (coverage > 0), self.counts, np.nan), coverage


def extract(run: Run, atlas: Atlas, min_coverage: float = 0.5, dummy_frames: int = 0) -> Extraction:
    """Average a run within each parcel.

    A voxel or vertex is covered if it is in the run, inside the brain, finite throughout and not constant.
    Only covered ones are averaged.

    Parameters
    ----------
    run : Run
        A volume, a CIFTI file or a pair of GIFTI files.
    atlas : Atlas
    min_coverage : float
        A parcel with a smaller share covered is NaN.
    dummy_frames : int
        How many frames to pass over at the start.

    Returns
    -------
    Extraction
        In the image's units, from the first frame after the dummy frames.
    """
    readers = {"volume": _extract_volume, "cifti": _extract_cifti, "gifti": _extract_gifti}
    return readers[run.kind](run, atlas, min_coverage, dummy_frames)


def read_timing(run: Run) -> tuple[int, float | None]:
    """The number of frames, and the repetition time in seconds if the header gives it with a unit."""
    if run.kind == "gifti":
        return count_gifti_frames(run.data[0]), None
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


def _extract_volume(run: Run, atlas: Atlas, min_coverage: float, start: int) -> Extraction:
    image = _open_run(run.data[0])
    shape, affine = image.shape[:3], image.affine
    transforms = (atlas.store.cohort_warp(run.cohort or ""),) if run.needs_cohort_warp else run.transforms
    placed = atlas.on_grid(run.space, shape, affine, transforms)
    sample = np.zeros(math.prod(shape), dtype=np.float32)
    read = partial(_volume_blocks, run.data[0], image, start, sample)
    slope, intercept = image.dataobj.slope, image.dataobj.inter
    numbers = placed.numbers.flatten(order="F")
    if run.mask:
        numbers *= resample_each([read_volume(run.mask)], shape, affine)[0].ravel(order="F") > 0
    else:
        labelled = np.flatnonzero(numbers)
        numbers[labelled[_is_background(block[:, labelled] * slope + intercept for block in read())]] = 0
    series, coverage = sum_frames(read, numbers, len(placed.sizes)).means(placed.sizes, min_coverage)
    picture = Volume(np.nan_to_num(sample.reshape(shape, order="F") * np.sign(slope), posinf=0, neginf=0), affine)
    return Extraction(series * slope + intercept, coverage, Volume(placed.numbers, affine), picture)


def _is_background(blocks: Blocks) -> NDArray[np.bool_]:
    """Which voxels are as dark as air, for a run without a mask. In centred data none can be told."""
    low, high = next(extremes := ((block.min(axis=0), block.max(axis=0)) for block in blocks))
    for own_low, own_high in extremes:
        low, high = np.minimum(low, own_low), np.maximum(high, own_high)
    varies = high > low
    brain = np.median(low[varies]) if varies.any() else 0
    return (brain > 0) & (low / 2 + high / 2 < _BACKGROUND * brain)


def _volume_blocks(path: Path, image: Any, first: int, sample: NDArray[np.float32]) -> Iterator[NDArray[Any]]:
    """Yield unscaled (frames, voxels) from frame `first` on, and add about ten of the frames to `sample`."""
    frames = image.shape[3]
    with reading(path), igzip.open(path) if path.suffix == ".gz" else path.open("rb") as stream:
        for index, block in enumerate(_blocks(stream, image.dataobj, range(first, frames), len(sample), "frame")):
            if index % max(1, frames // _step(image.dataobj, len(sample)) // 10) == 0:
                sample += np.nan_to_num(block[-1], posinf=0, neginf=0)
            yield block
        stream.read(1)  # gzip checks its checksum on reaching the end


def _blocks(stream: Any, data: Any, rows: range, width: int, row_name: str) -> Iterator[NDArray[Any]]:
    """Yield some unscaled `rows` at a time, as nibabel's proxy `data` lies on disk. Each overwrites the last."""
    buffer = np.empty((_step(data, width), width), data.dtype)
    stream.seek(data.offset + rows.start * buffer[0].nbytes)
    for start in rows[:: len(buffer)]:
        block = buffer[: rows.stop - start]
        if stream.readinto(block.view(np.uint8).reshape(-1).data) < block.nbytes:
            raise EOFError(f"it ends before {row_name} {start + len(block)} of {data.shape[-1]}")
        yield block


def _step(data: Any, width: int) -> int:
    return max(1, _BLOCK_BYTES // (width * data.dtype.itemsize))


def _extract_cifti(run: Run, atlas: Atlas, min_coverage: float, first: int) -> Extraction:
    cifti = open_cifti(run.data[0])
    placed, data = atlas.on_grayordinates(cifti), cifti.data
    # On disk each grayordinate's series is contiguous, and the subcortex, which most atlases leave out, comes last.
    rows = range(np.flatnonzero(placed.numbers).max(initial=0) + 1)
    with reading(cifti.path), cifti.path.open("rb") as stream:
        blocks = (block[:, first:] for block in _blocks(stream, data, rows, data.shape[0], "grayordinate"))
        sums = sum_locations(blocks, placed.numbers, len(placed.sizes))
    series, coverage = sums.means(placed.sizes, min_coverage)
    return Extraction(series * data.slope + data.inter, coverage)


def _extract_gifti(run: Run, atlas: Atlas, min_coverage: float, first: int) -> Extraction:
    def frames(path: Path, vertices: int) -> Blocks:
        return islice(read_gifti_frames(path, vertices), first, None)

    if len(lengths := {count_gifti_frames(path) for path in run.data}) > 1:
        raise DataError(
            f"{run.data[0]} and {run.data[1].name} differ in length: {min(lengths)} and {max(lengths)} frames. "
            "Copy or make both again."
        )
    sides = atlas.on_hemispheres(run.space)
    left, right = (
        sum_frames(partial(frames, path, len(side.numbers)), side.numbers, len(side.sizes))
        for path, side in zip(run.data, sides, strict=True)
    )
    sums = Sums(left.totals + right.totals, left.counts + right.counts)
    return Extraction(*sums.means(sides[0].sizes + sides[1].sizes, min_coverage))


def sum_frames(read: Callable[[], Blocks], numbers: Numbers, parcels: int) -> Sums:
    """Sum data that `read` yields as (some frames, all locations). `numbers` is each location's parcel, or 0."""
    sums, broken = _sum_frames(read(), numbers, parcels)
    if len(broken):
        # Rare: a location turned NaN part of the way through, and must leave the earlier frames too.
        numbers = numbers.copy()
        numbers[broken] = 0
        sums, _ = _sum_frames(read(), numbers, parcels)
    return sums


def sum_locations(blocks: Blocks, numbers: Numbers, parcels: int) -> Sums:
    """Sum data that come as (some locations, all frames), from the first location on."""
    totals, used, start = np.zeros((parcels, 0)), numbers > 0, 0
    for block in blocks:
        own, usable = numbers[start : start + len(block)], used[start : start + len(block)]
        # Most locations differ at their two ends, and most blocks are finite, so neither is searched throughout.
        alike = np.flatnonzero(usable & (block[:, 0] == block[:, -1]))
        usable[alike] = (block[alike] != block[alike, :1]).any(axis=1)
        present, sums = _sum_rows(block, own, usable)
        if not np.isfinite(sums).all():
            usable &= np.isfinite(block).all(axis=1)
            present, sums = _sum_rows(block, own, usable)
        totals = totals if start else np.zeros((parcels, block.shape[1]))
        totals[present - 1] += sums
        start += len(block)
    return Sums(totals.T, parcel_sizes(numbers[used], parcels))


@np.errstate(invalid="ignore")  # infinities of both signs
def _sum_rows(block: NDArray[Any], numbers: Numbers, usable: NDArray[np.bool_]) -> tuple[Numbers, NDArray[np.float64]]:
    """The parcels that the `usable` rows belong to, and the sum of each one's rows."""
    rows = np.flatnonzero(usable)[np.argsort(numbers[usable], kind="stable")]
    present, starts = np.unique(numbers[rows], return_index=True)
    sums = np.empty((len(present), block.shape[1]))
    for own, (start, stop) in zip(sums, pairwise([*starts, len(rows)]), strict=True):
        block[rows[start:stop]].sum(axis=0, dtype=np.float64, out=own)
    return present, sums


def _sum_frames(blocks: Blocks, numbers: Numbers, parcels: int) -> tuple[Sums, NDArray[np.intp]]:
    """The sums, and the locations that ceased to be finite after the first frame."""
    rows: list[NDArray[np.float64]] = []
    for block in blocks:
        if not rows:
            used = np.flatnonzero((numbers > 0) & np.isfinite(block[0]))
            members = csr_array((np.ones(len(used)), (numbers[used] - 1, used)), shape=(parcels, len(numbers)))
            first, flat, broken = block[0].copy(), used, np.zeros(len(used), dtype=bool)
        rows.extend(members @ frame.astype(np.float64) for frame in block)
        flat = flat[(block[:, flat] == first[flat]).all(axis=0)]
        if not np.isfinite(rows[-len(block) :]).all():
            broken |= ~np.isfinite(block[:, used]).all(axis=0)
    totals = np.array(rows) - np.bincount(numbers[flat], first[flat], minlength=parcels + 1)[1:]
    counts = parcel_sizes(numbers[used], parcels) - parcel_sizes(numbers[flat], parcels)
    return Sums(totals, counts), used[broken]
