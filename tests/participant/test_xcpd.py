"""What each release of XCP-D says it did, and comparing that between scans."""

import json

import numpy as np
import pandas as pd
import pytest
from preprocessed import FSL, MOTION, func_path, matrix_of, participant, signals, write_json, write_table

from bids_mrgan.denoise.provenance import processing_differences
from bids_mrgan.derivatives.records import read_records
from bids_mrgan.workflows.cli.app import main

RUN = "sub-01_task-rest"
EXPANSIONS = ("", "_derivative1", "_power2", "_derivative1_power2")
P24 = [name + ending for name in MOTION for ending in EXPANSIONS]
P36 = P24 + [name + ending for name in ("global_signal", "csf", "white_matter") for ending in EXPANSIONS]
STEPS = [name + ending for name in MOTION for ending in EXPANSIONS[:2]]
BAND = {"Bandpass filter": {"Filter order": 2, "High-pass cutoff (Hz)": 0.01, "Low-pass cutoff (Hz)": 0.08}}
OWN = {"strategy": "36P", "fd_thresh": 0.3, "head_radius": 50.0, "lower_bpf": 0.01, "band_stop_min": None, "space": FSL}


def add(phantom, run, design=None, outliers=None, seed=0, **denoised):
    """A run as XCP-D lays it out. `outliers` and `denoised` are what those sidecars hold."""
    phantom.add_series(run, signals(200, 8, seed), entities="space-fsLR_seg-Cubes_stat-mean")
    write_json(func_path(phantom.bids, f"{run}_space-fsLR_den-91k_desc-denoised_bold.json"), **denoised)
    if design:
        write_table(func_path(phantom.bids, f"{run}_desc-preproc_design.tsv"), dict.fromkeys(design, (0, 1)))
    if outliers:
        write_table(func_path(phantom.bids, f"{run}_outliers.tsv"), {"framewise_displacement": [0] * 200})
        write_json(func_path(phantom.bids, f"{run}_outliers.json"), **outliers)


@pytest.mark.parametrize(("interpolated", "version"), [(True, ""), (False, ""), (True, "_proc-a")])
def test_frames_are_censored_by_the_union_of_the_rules(phantom, interpolated, version):
    series, moved, between = signals(200, 8), np.arange(200) % 10 < 2, np.arange(200) % 10 == 2
    phantom.add_series(RUN + version, series if interpolated else series[~(moved | between)])
    flags = {"framewise_displacement": moved, "censor_between": between, "denoising": moved | between}
    write_table(func_path(phantom.bids, f"{RUN}_outliers.tsv"), pd.DataFrame(flags).add_suffix("_hash-a+b") * 1)
    assert phantom.run_series() == 0
    expected = np.corrcoef(series[~(moved | between)].T) - np.eye(8)
    np.testing.assert_allclose(np.tanh(matrix_of(phantom.out)), expected, atol=1e-6)


def test_a_series_copied_without_its_outliers_fails(phantom):
    add(phantom, RUN, Sources=[f"bids:preprocessed:{RUN}_bold.dtseries.nii", f"bids::{RUN}_outliers.tsv"])
    assert phantom.run_series() == 66
    assert f"{RUN}_outliers.tsv" in phantom.record().reason


@pytest.mark.parametrize(
    ("first", "second", "differences"),
    [
        ({"NuisanceParameters": "36P"}, {"design": P36, "outliers": {"Threshold": 0.3}}, {}),
        ({"nuisance parameters": "36P"}, {"design": P24}, {"regressors": ("36P", "24P")}),
        ({"design": P36}, {"design": P24}, {"regressors": ("36P", "24P")}),
        ({"design": P36}, {}, {}),
        ({"design": [*P24, "linear_trend", "intercept"]}, {"design": [f"{n}_filtered_hash-a" for n in P24[::-1]]}, {}),
        (
            {"NuisanceParameters": "acompcor", "design": [*STEPS, "a_comp_cor_00", "a_comp_cor_17", "cosine00"]},
            {"design": [*STEPS, "w_comp_cor_00", "c_comp_cor_00", "c_comp_cor_01"]},
            {},
        ),
        (
            {"NuisanceParameters": "acompcor"},
            {"design": [*STEPS, "w_comp_cor_00", "global_signal"]},
            {"regressors": ("acompcor", "acompcor_gsr")},
        ),
        ({"design": ["csf"]}, {"design": ["csf", "global_signal"]}, {"confounds": ("csf", "csf, global_signal")}),
        (
            {"outliers": {"Threshold": 0.3}},
            {"outliers": {"framewise_displacement": {"Threshold": 0.5}}},
            {"fd_thresh": (0.3, 0.5)},
        ),
        (
            {"design": P36, "outliers": {"Threshold": 0.3}},
            {"Sources": ["bids:preprocessed:sub-2_bold.dtseries.nii"]},
            {"regressors": ("36P", "none"), "fd_thresh": (0.3, 0)},
        ),
        ({"SoftwareFilters": BAND}, {"SoftwareFilters": None}, {"lower_bpf": (0.01, 0), "upper_bpf": (0.08, 0)}),
        ({"SoftwareFilters": BAND}, {}, {}),
    ],
)
def test_scans_are_compared_by_what_was_done(phantom, first, second, differences):
    add(phantom, "sub-1_task-rest", **first)
    add(phantom, "sub-2_task-rest", **second)
    assert phantom.run_series() == 0
    assert processing_differences(*(record.denoising for record in read_records(phantom.out))) == differences


def test_minor_settings_count_only_when_asked():
    other = OWN | {"head_radius": 35.0, "band_stop_min": 30, "space": "MNI152NLin2009cAsym"}
    assert not processing_differences(OWN, other)
    assert set(processing_differences(OWN, other, minor=True)) == {"head_radius", "band_stop_min", "space"}
    assert processing_differences(OWN, OWN | {"space": "fsLR"}) == {"its input": ("a volume", "a surface")}
    assert not processing_differences(OWN, OWN | {"space": None}, minor=True)


def test_runs_denoised_differently_are_not_joined(phantom):
    add(phantom, f"{RUN}_run-1", P36)
    add(phantom, f"{RUN}_run-2", P24)
    assert phantom.run_series() == 65
    assert "regressors is 36P" in phantom.record().reason


def test_known_regressors_lower_the_effective_frames(phantom):
    add(phantom, "sub-1_task-rest")
    add(phantom, "sub-2_task-rest", P36)
    assert phantom.run_series() == 0
    assert phantom.record(1).effective_frames == pytest.approx(phantom.record(0).effective_frames * 164 / 200, abs=0.1)


def test_a_site_and_its_model_take_like_scans_of_any_release_and_no_others(phantom, tmp_path, capsys):
    releases = [{}, {}, {"NuisanceParameters": "36P", "SoftwareFilters": BAND}, {"design": P36}]
    for number in range(25):
        add(phantom, f"sub-{number}_task-rest", seed=number, **releases[number // 2 % 4])
    add(phantom, "sub-24_task-rest", P24, seed=24)
    people = {"participant_id": [f"sub-{n}" for n in range(25)], "site": [*"AB" * 12, "A"], "age": np.arange(25) + 5}
    write_table(phantom.bids / "participants.tsv", people)
    assert phantom.run_series() == 0
    assert main([str(phantom.bids), str(phantom.out), "group", "--method", "combat", "--nprocs", "1"]) == 0
    scans = pd.read_csv(phantom.out / "group" / "scans.tsv", sep="\t")
    assert scans.scan[scans.status != "done"].tolist() == ["sub-24_task-rest"]

    # The model, with its processing as format version 1 first stored it.
    model = phantom.out / "models" / "combat"
    stored = json.loads((model / "model.json").read_text())
    old = {"strategy": "input", "space": "fsLR"}
    stored["provenance"]["denoising_by_site"]["A"] = [old, old | {"regressors": "36P", "filters": json.dumps(BAND)}]
    (model / "model.json").write_text(json.dumps(stored))
    phantom.out = tmp_path / "new"
    assert phantom.run_series("--model", model, "--participant-label", 0, 4, 6) == 0
    assert phantom.run_series("--model", model, "--participant-label", 24) == 65
    assert "regressors is 36P in the model and 24P here" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("version", "space", "code"),
    [
        ("0.11.1", "MNIInfant_cohort-1", 16),
        ("0.9.1.dev3+g1a2b", "MNIInfant+2", 16),
        ("0.6.0", "MNIInfant", 16),
        ("0.11.1", "fsLR", 0),
        ("0.12.0", "MNIInfant_cohort-1", 0),
        ("26.1.1", "MNIInfant+2", 0),
    ],
)
def test_infant_volumes_need_an_xcpd_that_warps_its_atlases(phantom, capsys, version, space, code):
    programs = [{"Name": "xcp_d", "Version": version}, {"Name": "NiBabies", "Version": "24.1.0"}]
    write_json(phantom.bids / "dataset_description.json", GeneratedBy=programs)
    phantom.add_series(RUN, signals(200, 8), entities=f"space-{space}_seg-Cubes_stat-mean")
    assert phantom.run_series() == code
    message = capsys.readouterr().err
    assert ("Run XCP-D 0.12 or later" in message, phantom.out.exists()) == (bool(code), not code)
    assert "do not apply" not in message


def test_another_4s_atlas_is_refused_with_the_flags_that_read_it(shared, phantom, capsys):
    phantom.add_series(RUN, signals(200, 8), entities="space-fsLR_seg-4S156Parcels_stat-mean")
    for options in ([], ["--subcortex", "Tian16"]):
        assert participant(phantom.bids, phantom.out, "--atlas-dir", shared / "atlas", *options) == 65
        message = capsys.readouterr().err
        assert "--atlas 4S156Parcels for" in message and "--atlas Schaefer100 for the cortex" in message
    assert "--atlas tpl-fsLR_atlas-4S156Parcels_den-91k_dseg.dlabel.nii" in message


def test_images_are_told_how_to_take_a_4s_atlas(phantom, capsys):
    phantom.add(RUN)
    assert participant(phantom.bids, phantom.out, "--atlas", "4S256Parcels") == 64
    assert "--atlas-labels XCPD_DIR/atlases/atlas-4S256Parcels/atlas-4S256Parcels_dseg.tsv" in capsys.readouterr().err


def test_series_without_a_number_lack_parcels_and_not_frames(phantom):
    phantom.add_series(RUN, np.full((200, 8), np.nan))
    assert phantom.run_series() == 0 and "Fewer than two parcels" in phantom.record().reason
    assert phantom.record().left_out_for == "too few parcels with a signal"
