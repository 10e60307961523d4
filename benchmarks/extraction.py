"""Parcel means from one surface run, beside loading it with nibabel and averaging with NumPy.

    python benchmarks/extraction.py [ATLAS_DIR]

The runs are simulated noise, 200 frames long. Our time includes placing the atlas; the peer is given its labels.
"""

import sys
import tempfile
import timeit
from pathlib import Path

import nibabel as nib
import numpy as np

from bids_mrgan.atlas.atlas import Atlas
from bids_mrgan.atlas.cifti import open_cifti
from bids_mrgan.atlas.store import AtlasStore
from bids_mrgan.inputs.images import extract
from bids_mrgan.inputs.run import Run

FRAMES = 200


def noise(locations):
    return 1000 + 10 * np.random.default_rng(locations).standard_normal((FRAMES, locations), dtype=np.float32)


def write_cifti(folder, atlas):
    axis, path = nib.cifti2.BrainModelAxis, folder / "run.dtseries.nii"
    models = axis.from_surface(np.arange(29696), 32492, "CortexLeft")
    models += axis.from_surface(np.arange(29716), 32492, "CortexRight")
    models += axis.from_mask((np.arange(40**3) < 31870).reshape(40, 40, 40), "BrainStem", np.eye(4))
    nib.Cifti2Image(noise(len(models)), (nib.cifti2.SeriesAxis(0, 2, FRAMES), models)).to_filename(path)
    return Run("run", "cifti", (path,), "fsLR"), atlas.on_grayordinates(open_cifti(path))


def write_gifti(folder, atlas, space):
    sides, paths = atlas.on_hemispheres(space), (folder / "left.func.gii", folder / "right.func.gii")
    nib.GiftiImage(darrays=list(map(nib.gifti.GiftiDataArray, noise(len(sides[0]))))).to_filename(paths[0])
    paths[1].write_bytes(paths[0].read_bytes())
    return Run("run", "gifti", paths, space), np.concatenate(sides)


def with_nibabel(run, labels):
    if run.kind == "cifti":
        data = nib.load(run.data[0]).get_fdata(dtype=np.float32).T
    else:
        data = np.vstack([np.column_stack(nib.load(path).agg_data()) for path in run.data])
    with np.errstate(invalid="ignore"):
        return np.column_stack([data[labels == n].sum(axis=0) / (labels == n).sum() for n in range(1, 401)])


def compare(run, labels, atlas):
    np.testing.assert_allclose(extract(run, atlas).series, with_nibabel(run, labels), rtol=1e-4)
    calls = (lambda: extract(run, atlas), lambda: with_nibabel(run, labels))
    own, peer = (min(timeit.repeat(call, number=1, repeat=2)) for call in calls)
    print(f"{run.space:11} {own:6.2f} s   nibabel {peer:6.2f} s   {peer / own:4.1f}x")


def main():
    atlas = Atlas(AtlasStore.at(Path(sys.argv[1]) if sys.argv[1:] else None))
    with tempfile.TemporaryDirectory() as scratch:
        compare(*write_cifti(Path(scratch), atlas), atlas)
        for space in ("fsaverage5", "fsaverage6", "fsaverage"):
            compare(*write_gifti(Path(scratch), atlas, space), atlas)


if __name__ == "__main__":
    main()
