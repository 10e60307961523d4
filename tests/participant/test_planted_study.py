"""Both levels, with their defaults, on volumes made from the real atlas and real confounds."""

import numpy as np
import pandas as pd
import pytest
from preprocessed import (
    FSL,
    MOTION,
    paint,
    participant,
    read_tsv,
    schaefer_volume,
    write_confounds,
    write_table,
    write_volume,
)

from bids_mrgan.derivatives.records import read_records
from bids_mrgan.workflows.cli.app import main

SAMPLES = (("fmriprep-23.2.0", 2.0), ("fmriprep-25.2.4", 1.761))  # one for each site
SUBJECTS = [f"sub-{number:02}" for number in range(16)]
EDGES = np.triu_indices(400, 1)


def plant(confounds, networks, rng):
    """Series with r = 0.5 within networks, and the same under artefacts that follow the confounds."""
    neural = rng.standard_normal((len(confounds), 17))[:, networks] + rng.standard_normal((len(confounds), 400))
    nuisance = confounds[[*MOTION, "global_signal"]].pipe(lambda table: (table - table.mean()) / table.std())
    spikes = (confounds[["framewise_displacement"]] > 0.3).to_numpy() * rng.normal(15, 3, (len(confounds), 1))
    return neural, neural + nuisance.to_numpy() @ rng.normal(1, 1, (7, 400)) + spikes


def write_study(shared, bids, networks):
    """Each subject's true correlations, and those without denoising."""
    labels, affine = schaefer_volume(shared, 3)
    rng, truths = np.random.default_rng(2), {}
    for number, subject in enumerate(SUBJECTS):
        sample, tr = SAMPLES[number % 2]
        confounds = pd.read_csv(next((shared / "derivatives/confounds" / sample).glob("*confounds*.tsv")), sep="\t")
        neural, noisy = plant(confounds, networks, rng)
        write_confounds(bids, f"{subject}_task-rest", confounds)
        write_volume(bids, f"{subject}_task-rest_space-{FSL}", paint(labels, noisy, 1000), affine, tr)
        truths[subject] = (np.corrcoef(neural.T)[EDGES], np.corrcoef(noisy.T)[EDGES])
    people = {"participant_id": SUBJECTS, "site": [*"AB"] * 8, "age": np.linspace(3, 9, 16)}
    write_table(bids / "participants.tsv", people)
    return truths


def test_planted_connectivity_comes_back_and_planted_motion_does_not(shared, tmp_path):
    bids, out = tmp_path / "bids", tmp_path / "out"
    networks = pd.factorize(pd.read_csv(shared / "atlas" / "parcels.tsv", sep="\t")["network"])[0]
    truths, within = write_study(shared, bids, networks), (networks == networks[:, None])[EDGES]
    assert participant(bids, out, "--atlas-dir", shared / "atlas") == 0
    assert read_records(out)[0].frames_kept == 300 - 55
    assert main([str(bids), str(out), "group", "--epochs", "1", "--nprocs", "1"]) == 0
    for subject, (truth, undenoised) in truths.items():
        assert undenoised[~within].mean() > 0.4
        for ending in ("fisherz_relmat.tsv", "desc-mrgan_relmat.tsv"):
            found = np.tanh(read_tsv(out, f"{subject}_*{ending}").to_numpy())[EDGES]
            assert abs(found[~within].mean()) < 0.02
            assert found[within].mean() == pytest.approx(0.5, abs=0.05)
            assert np.corrcoef(found, truth)[0, 1] > 0.9
            assert abs(np.corrcoef(found - truth, undenoised - truth)[0, 1]) < 0.1
