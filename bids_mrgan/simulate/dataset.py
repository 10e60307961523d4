"""The simulated study as a BIDS derivative: preprocessed volumes, or parcel time series."""

import json
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from isal import igzip

from ..derivatives.names import func_dir
from ..derivatives.tsv import write_series
from ..files.atomic import atomic, write_json, write_text
from ..progress import progress
from .cohort import FRAMES, REPETITION_TIME, generator, simulate_cohort, simulate_motion, simulate_series
from .phantom import phantom

SPACE = "Phantom"
_MOTION = [f"{kind}_{axis}" for kind in ("trans", "rot") for axis in "xyz"]


def _name(children: int) -> str:
    return f"Simulated study of {children} children"


def is_simulated(folder: Path, children: int) -> bool:
    try:
        return bool(json.loads((folder / "dataset_description.json").read_bytes())["Name"] == _name(children))
    except OSError, ValueError, LookupError, TypeError:
        return False


def write_study(folder: Path, children: int) -> tuple[Path, Path]:
    """Write volumes, masks and confounds as fMRIPrep names them. Returns the atlas image and its table."""
    table = simulate_cohort(children)
    labels = _write_common(folder, table)
    _write_image(atlas := labels.with_suffix(".nii.gz"), phantom().labels)
    for visit in progress(table.to_dict("records"), "Simulating", unit="scan"):
        ids = visit["participant_id"], visit["session_id"]
        run = f"{ids[0]}_{ids[1]}_task-rest"
        series, motion = (
            simulate_series(*ids, visit["site"], visit["age_months"]),
            simulate_motion(*ids, visit["state"]),
        )
        _write_run(func_dir(folder, run), run, series, motion)
    return atlas, labels


def write_series_study(folder: Path, table: pd.DataFrame) -> Path:
    """Write parcel series for the visits of `table`, which may have a `task`. Returns the atlas table."""
    names = phantom().table["name"].tolist()
    for visit in table.to_dict("records"):
        ids = visit["participant_id"], visit["session_id"]
        run = f"{ids[0]}_{ids[1]}_task-{visit.get('task', 'rest')}"
        path = func_dir(folder, run) / f"{run}_atlas-Phantom_timeseries.tsv"
        write_series(
            path, simulate_series(*ids, visit["site"], visit["age_months"]), names, {"RepetitionTime": REPETITION_TIME}
        )
    return _write_common(folder, table)


def _write_common(folder: Path, table: pd.DataFrame) -> Path:
    description = {
        "Name": _name(table["participant_id"].nunique()),
        "BIDSVersion": "1.10.0",
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": "simulation"}],
    }
    write_json(folder / "dataset_description.json", description)
    write_text(folder / "participants.tsv", table.to_csv(sep="\t", index=False))
    write_text(labels := folder / "atlas-Phantom_dseg.tsv", phantom().table.to_csv(sep="\t", index=False))
    return labels


def _write_run(folder: Path, run: str, series: np.ndarray, motion: np.ndarray) -> None:
    rng, labels = generator(run, "image"), phantom().labels
    tissues = rng.normal(size=(FRAMES, 2))
    nuisance = np.column_stack([tissues, np.diff(motion[:, :3], axis=0, prepend=0) * 8])
    signal = series + nuisance @ rng.normal(0.4, 0.3, (5, series.shape[1]))
    brain = labels > 0
    voxels = 1000 + 10 * (signal.T[labels[brain] - 1] + 0.5 * rng.standard_normal((brain.sum(), FRAMES), np.float32))
    image = np.zeros((*labels.shape, FRAMES), np.int16)
    image[brain] = voxels.round()
    confounds = pd.DataFrame(
        np.column_stack([motion, tissues, voxels.mean(0)]), columns=[*_MOTION, "csf", "white_matter", "global_signal"]
    )
    confounds = confounds.join(confounds.diff().add_suffix("_derivative1"))
    confounds = confounds.join(confounds.pow(2).add_suffix("_power2"))
    write_text(
        folder / f"{run}_desc-confounds_timeseries.tsv",
        confounds.to_csv(sep="\t", index=False, na_rep="n/a", float_format="%.9g"),
    )
    write_json(folder / f"{run}_space-{SPACE}_desc-preproc_bold.json", {"RepetitionTime": REPETITION_TIME})
    _write_image(folder / f"{run}_space-{SPACE}_desc-preproc_bold.nii.gz", image)
    _write_image(folder / f"{run}_space-{SPACE}_desc-brain_mask.nii.gz", brain.astype(np.uint8))


def _write_image(path: Path, values: np.ndarray) -> None:
    image = nib.Nifti1Image(values, phantom().affine)
    image.header.set_xyzt_units("mm", "sec")
    image.header["pixdim"][4] = REPETITION_TIME
    with atomic(path) as draft:
        draft.write_bytes(igzip.compress(image.to_bytes(), 1, mtime=0))
