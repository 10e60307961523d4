"""The participant level's parts of features.py."""

import json
import os
import re
import shutil
from functools import partial

import nibabel as nib
import numpy as np
import pandas as pd
import pybase64
from bids.layout import BIDSLayout
from isal import igzip, isal_zlib
from nilearn.maskers import NiftiLabelsMasker
from nilearn.signal import clean as nilearn_clean
from participant import write_confounds, write_run
from scipy import signal
from timing import command, seconds

from bids_mrgan.atlas.atlas import Atlas
from bids_mrgan.atlas.catalog import FSL
from bids_mrgan.atlas.cifti import open_cifti
from bids_mrgan.atlas.store import AtlasStore
from bids_mrgan.denoise.clean import clean
from bids_mrgan.denoise.plan import plan_denoising
from bids_mrgan.denoise.settings import Denoising
from bids_mrgan.files.numeric import read_numeric
from bids_mrgan.inputs.discovery import find_dataset
from bids_mrgan.inputs.images import extract
from bids_mrgan.inputs.selection import RunFilter
from bids_mrgan.inputs.series import read_series

SUBJECTS, FRAMES = {"tiny": 3, "large": 700}, {"tiny": 70, "large": 520}
MESHES = {"tiny": "fsaverage5", "large": "fsaverage6"}
RUN = "sub-01_task-rest"


def reader(name, folder, size):
    if (name, size) == ("Volume", "large"):
        return  # it takes minutes, and participant.py has it
    calls = one_run(bids := folder / name, WRITERS[name], Atlas(AtlasStore.at()), size, np.random.default_rng(1))
    ours, peer, floor = map(seconds, calls)
    yield name, ours, command("bids_mrgan", bids, folder / f"{name}-out", "participant"), peer, floor
    shutil.rmtree(bids)


def one_run(bids, write, atlas, size, rng):
    """Write a dataset of one run, and give three calls that read it: ours, the peer's and the floor."""
    (func := bids / "sub-01" / "func").mkdir(parents=True)
    write_confounds(func, RUN, FRAMES[size], rng)
    for suffix in ("bold", "timeseries"):
        (bids / f"task-rest_{suffix}.json").write_text(json.dumps({"RepetitionTime": 2}))
    peer, floor = write(func, atlas, size, rng)
    run = find_dataset(bids, RunFilter(), atlas).scans[0].runs[0]
    return lambda: (read_series if run.kind == "series" else extract)(run, atlas), peer, floor


def finding(folder, size):
    bids, atlas, rng = folder / "listing", Atlas(AtlasStore.at()), np.random.default_rng(1)
    for number in range(SUBJECTS[size]):
        (func := bids / f"sub-{number}" / "func").mkdir(parents=True)
        name = f"sub-{number}_task-rest"
        write_confounds(func, name, 70, rng)
        for space in (FSL, "T1w"):
            for ending in ("desc-preproc_bold.nii.gz", "desc-brain_mask.nii.gz", "boldref.nii.gz"):
                (func / f"{name}_space-{space}_{ending}").touch()
            (func / f"{name}_space-{space}_desc-preproc_bold.json").write_text('{"RepetitionTime": 2}')
    yield (
        "Finding the runs",
        seconds(lambda: find_dataset(bids, RunFilter(), atlas)),
        command("bids_mrgan", bids, bids.with_name("unused"), "participant", "--dry-run"),
        seconds(lambda: BIDSLayout(bids, validate=False, config=["bids", "derivatives"]).get(suffix="bold")),
        seconds(lambda: list(os.walk(bids))),
    )


def volume(func, atlas, size, rng):
    labels = atlas.fetch(FSL)[0]
    path = write_run(func, RUN, nib.load(labels), FRAMES[size], rng)
    return lambda: NiftiLabelsMasker(labels, reports=False).fit_transform(path), lambda: read_through(igzip.open, path)


def read_through(opener, path):
    with opener(path, "rb") as stream:
        while stream.read(1 << 20):
            pass


def noise(locations, size, rng):
    return 1000 + 10 * rng.standard_normal((FRAMES[size], locations), dtype=np.float32)


def parcel_means(data, labels):
    return np.column_stack([data[labels == n].sum(axis=0) / max((labels == n).sum(), 1) for n in range(1, 401)])


def cifti(func, atlas, size, rng):
    axis, path = nib.cifti2.BrainModelAxis, func / f"{RUN}_space-fsLR_den-91k_bold.dtseries.nii"
    models = axis.from_surface(np.arange(29696), 32492, "CortexLeft")
    models += axis.from_surface(np.arange(29716), 32492, "CortexRight")
    models += axis.from_mask((np.arange(40**3) < 31870).reshape(40, 40, 40), "BrainStem", np.eye(4))
    nib.Cifti2Image(noise(len(models), size, rng), (nib.cifti2.SeriesAxis(0, 2, FRAMES[size]), models)).to_filename(
        path
    )
    labels = atlas.on_grayordinates(open_cifti(path)).numbers
    return lambda: parcel_means(nib.load(path).get_fdata(dtype=np.float32).T, labels), lambda: read_through(open, path)


def gifti(func, atlas, size, rng):
    sides = [side.numbers for side in atlas.on_hemispheres(MESHES[size])]
    paths = [func / f"{RUN}_hemi-{side}_space-{MESHES[size]}_bold.func.gii" for side in "LR"]
    nib.GiftiImage(darrays=list(map(nib.gifti.GiftiDataArray, noise(len(sides[0]), size, rng)))).to_filename(paths[0])
    paths[1].write_bytes(paths[0].read_bytes())
    texts = 2 * re.findall(rb"<Data>([^<]*)", paths[0].read_bytes())

    def peer():
        return parcel_means(np.vstack([np.column_stack(nib.load(p).agg_data()) for p in paths]), np.concatenate(sides))

    return peer, lambda: [len(isal_zlib.decompress(pybase64.b64decode(text))) for text in texts]


def series(func, atlas, size, rng):
    path = func / f"{RUN}_atlas-Schaefer400_timeseries.tsv"
    pd.DataFrame(noise(400, size, rng), columns=atlas.parcels.names).to_csv(path, sep="\t", index=False)
    return lambda: pd.read_csv(path, sep="\t").to_numpy(), path.read_bytes


WRITERS = {"Volume": volume, "CIFTI": cifti, "GIFTI": gifti, "Parcel series": series}


def denoising(folder, size):
    frames, rng = FRAMES[size], np.random.default_rng(1)
    write_confounds(folder, RUN, frames, rng)
    confounds = next(folder.glob("*confounds*.tsv"))
    values, sections = rng.standard_normal((frames, 400)), signal.butter(2, 0.01, "highpass", fs=0.5, output="sos")

    def peer():
        table = pd.read_csv(confounds, sep="\t").fillna(0)
        return nilearn_clean(values, confounds=table, high_pass=0.01, t_r=2.0, standardize=None)

    ours = seconds(lambda: clean(values, plan_denoising(read_numeric(confounds), frames, 2.0, Denoising())))
    floor = seconds(lambda: signal.sosfiltfilt(sections, values, axis=0, padtype="constant", padlen=frames - 1))
    yield "Denoising", ours, None, seconds(peer), floor


PARTS = {
    "finding": finding,
    **{write.__name__: partial(reader, name) for name, write in WRITERS.items()},
    "denoising": denoising,
}
