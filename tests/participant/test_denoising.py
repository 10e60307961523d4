import json

import numpy as np
import pandas as pd
import pytest
from preprocessed import MOTION, PLAIN, matrix_of, series_of, signals, statuses, still_confounds, write_table
from scipy import signal
from scipy.interpolate import CubicSpline

RUN = "sub-01_task-rest"


def sidecar(out, run=RUN):
    (path,) = out.rglob(f"{run}_*timeseries.json")
    return json.loads(path.read_text())


def with_jumps(frames, censored):
    confounds = still_confounds(frames)
    confounds["trans_x"] += np.cumsum(np.isin(np.arange(frames), censored) * (-1) ** np.arange(frames))
    return confounds


def test_denoising_equals_its_steps_written_out(phantom, shared):
    (source,) = (shared / "derivatives/confounds/fmriprep-23.2.0").glob("*confounds*.tsv")
    table, series = pd.read_csv(source, sep="\t"), signals(300, 8)
    phantom.add(RUN, series, table)
    assert phantom.run("--upper-bpf", 0.08) == 0
    kept = ~(table["framewise_displacement"] > 0.3).to_numpy()
    names = [
        name + ending
        for name in (*MOTION, "global_signal", "csf", "white_matter")
        for ending in ("", "_derivative1", "_power2", "_derivative1_power2")
    ]

    def prepare(column):
        column = CubicSpline(np.flatnonzero(kept), column[kept])(np.arange(300).clip(*np.flatnonzero(kept)[[0, -1]]))
        column = column - np.polyval(np.polyfit(np.arange(300), column, 1), np.arange(300))
        return signal.filtfilt(*signal.butter(2, [0.04, 0.32], "band"), column, padtype="constant", padlen=299)[kept]

    data, confounds = (np.apply_along_axis(prepare, 0, x) for x in (series, table[names].fillna(0).to_numpy()))
    basis = np.linalg.qr(confounds)[0]
    expected = data - basis @ (basis.T @ data)
    np.testing.assert_allclose(series_of(phantom.out), expected, atol=1e-4)
    np.testing.assert_allclose(matrix_of(phantom.out), np.arctanh(np.corrcoef(expected.T) - np.eye(8)), atol=1e-4)
    assert phantom.record().degrees_of_freedom == pytest.approx(kept.sum() * 2 * 0.14 - 36, abs=0.1)


def test_the_first_row_of_derivatives_is_not_a_gap(phantom):
    confounds = still_confounds(120)
    steps = confounds.diff()
    confounds = confounds.join(steps.add_suffix("_derivative1")).join((steps**2).add_suffix("_derivative1_power2"))
    fd = steps[MOTION].abs() @ np.array([1, 1, 1, 50, 50, 50])
    phantom.add(RUN, confounds=confounds.assign(framewise_displacement=fd))
    assert phantom.run() == 0
    assert np.isfinite(series_of(phantom.out)).all()
    assert phantom.record().frames_kept == 120
    assert phantom.record().mean_fd == pytest.approx(fd[1:].mean(), abs=1e-6)


def test_a_gap_elsewhere_fails_the_scan(phantom):
    confounds = still_confounds(120)
    confounds.loc[40, "csf"] = np.nan
    phantom.add(RUN, confounds=confounds)
    assert phantom.run() == 65
    assert "row 41: csf" in phantom.record().reason


def test_acompcor_takes_the_first_five_of_each_tissue(phantom):
    names = [f"{tissue}_comp_cor_{number:02}" for tissue in "wc" for number in range(10)]
    components = pd.DataFrame(signals(120, 20, 3), columns=names)
    series = signals(120, 8) + 30 * components[["w_comp_cor_00"]].to_numpy()
    phantom.add(RUN, series, still_confounds(120).join(components[names[::-1]]))
    assert phantom.run("-p", "acompcor") == 0
    assert series_of(phantom.out).std() < 1
    assert [name for name in sidecar(phantom.out)["NuisanceRegressors"] if "comp" in name] == names[:5] + names[10:15]


@pytest.mark.parametrize("options", [[], ["--dummy-scans", 3, "--motion-filter-type", "lp", "--band-stop-min", 6]])
def test_dummy_frames_change_nothing(phantom, tmp_path, options):
    for brightness, out in ((900, tmp_path / "bright"), (-50, phantom.out)):
        for number in (1, 2):
            series, confounds = signals(120, 8, number), still_confounds(120, number)
            series[:3] += brightness
            confounds.loc[:2, ["global_signal", "csf", "white_matter"]] += 10 * brightness
            steps = confounds.diff()
            confounds = confounds.join(steps.add_suffix("_derivative1"))
            confounds = confounds.join((confounds**2).add_suffix("_power2"))
            flags = {f"non_steady_state_outlier{frame:02}": np.eye(120)[frame] for frame in range(3)}
            phantom.add(f"{RUN}_run-{number}", series, confounds.assign(**flags))
        assert phantom.run(*options, out=out) == 0
    assert phantom.record().frames_kept == 234
    np.testing.assert_array_equal(matrix_of(phantom.out), matrix_of(tmp_path / "bright"))


def test_censored_frames_change_nothing(phantom, tmp_path):
    censored = [1, 2, 3, 4, 60, 139, *range(195, 200)]  # 60 and 139 mirror each other
    for spike, out in ((500, tmp_path / "spiked"), (0, phantom.out)):
        series = signals(201, 8)
        series[censored] += spike
        phantom.add(RUN, series[:200], with_jumps(200, censored))
        assert phantom.run("--upper-bpf", 0.08, "--dummy-scans", 1, "-p", "24P", out=out) == 0
    assert sidecar(phantom.out)["CensoredFrames"] == [frame - 1 for frame in censored]
    np.testing.assert_array_equal(series_of(phantom.out), series_of(tmp_path / "spiked"))
    assert np.abs(series_of(phantom.out)).max() < 3


def test_a_dummy_frame_cannot_cost_a_voxel_its_place(phantom):
    series = signals(120, 8)
    series[0, 2] = np.nan
    phantom.add(RUN, series)
    assert phantom.run(*PLAIN, "--dummy-scans", 1) == 0
    np.testing.assert_allclose(series_of(phantom.out), series[1:] + 100, atol=1e-4)


def test_frames_that_were_zeroed_in_the_image_are_censored(phantom):
    series, zeroed = signals(120, 8), np.arange(120) % 10 == 3
    series[zeroed] = -100  # the baseline
    phantom.add(RUN, series)
    assert phantom.run(*PLAIN) == 0
    np.testing.assert_allclose(series_of(phantom.out), series[~zeroed] + 100, atol=1e-4)
    assert phantom.record().frames_kept == 108


def test_mean_fd_is_that_of_the_runs_used(phantom):
    phantom.add(f"{RUN}_run-1")
    phantom.add(f"{RUN}_run-2", confounds=with_jumps(120, range(120)))
    assert phantom.run() == 0
    used, discarded = phantom.record().runs
    assert (discarded.status, discarded.mean_fd > 1) == ("excluded", True)
    assert phantom.record().mean_fd == used.mean_fd < 0.1


def test_a_restless_subject_is_excluded(phantom):
    for subject in "123":
        phantom.add(f"sub-{subject}_task-rest", confounds=with_jumps(120, range(120) if subject == "2" else []))
    assert phantom.run() == 0
    assert list(statuses(phantom.out).values()) == ["done", "excluded", "done"]
    assert phantom.record(1).seconds_kept == 2
    assert "1 of 120 frames" in phantom.record(1).reason and phantom.record(1).rule == "degrees_of_freedom"
    assert not list(phantom.out.rglob("sub-2*relmat*"))


def test_runs_are_standardized_alone_and_time_counts_by_scan(phantom):
    first, second = signals(40, 8, 1), signals(40, 8, 2)
    phantom.add(f"{RUN}_dir-AP", first)
    phantom.add(f"{RUN}_dir-PA", 30 * second + 500)
    phantom.add(f"{RUN}_dir-LR", signals(8, 8))
    assert phantom.run(*PLAIN, "--min-time", 160) == 0
    assert [run.status for run in phantom.record().runs] == ["done", "excluded", "done"]
    expected = (np.corrcoef(first.T) + np.corrcoef(second.T)) / 2 - np.eye(8)
    np.testing.assert_allclose(np.tanh(matrix_of(phantom.out, RUN)), expected, atol=1e-4)
    assert phantom.run(*PLAIN, "--min-time", 161) == 0
    assert "keeps 160 s" in phantom.record().reason and phantom.record().rule == "min_time"


def breathing(rate, tr, frames=400):
    confounds = still_confounds(frames)
    confounds["trans_y"] += 0.3 * np.sin(2 * np.pi * rate / 60 * tr * np.arange(frames))
    return confounds


def test_the_notch_is_xcpds(phantom):
    confounds = breathing(20, 0.8)
    phantom.add(RUN, signals(400, 8), confounds, tr=0.8)
    assert phantom.run("--motion-filter-type", "notch", "--band-stop-min", 15, "--band-stop-max", 25) == 0
    notch = signal.iirnotch(20 / 60, 2, fs=1 / 0.8)
    motion = signal.filtfilt(*notch, confounds[MOTION], axis=0, padtype="constant", padlen=399)
    assert phantom.record().mean_fd == pytest.approx(
        (np.abs(np.diff(motion, axis=0)) @ [1, 1, 1, 50, 50, 50]).mean(), abs=1e-6
    )


@pytest.mark.parametrize(
    ("months", "rate", "tr"), [(6, 45, 0.8), (6, 36, 0.8), (18, 37, 0.8), (40, 27, 0.8), (6, 45, 0.4)]
)
def test_the_filter_by_age_removes_breathing(phantom, months, rate, tr):
    phantom.add(RUN, signals(400, 8), breathing(rate, tr), tr=tr)
    write_table(phantom.bids / "participants.tsv", {"participant_id": ["sub-01"], "age_months": [months]})
    assert phantom.run() == 0
    assert phantom.record().frames_kept < 240
    assert phantom.run("--motion-filter-type", "age") == 0
    assert phantom.record().frames_kept > 395


def test_breathing_that_folds_onto_slow_motion_is_not_filtered(phantom, capsys):
    phantom.add(RUN)
    assert phantom.run("--motion-filter-type", "notch", "--band-stop-min", 30, "--band-stop-max", 60) == 0
    assert "motion was not filtered" in capsys.readouterr().err


def test_a_scan_without_an_age_fails_alone(phantom):
    for subject in "12":
        phantom.add(f"sub-{subject}_task-rest")
    write_table(phantom.bids / "participants.tsv", {"participant_id": ["sub-1", "sub-2"], "age": [8, None]})
    assert phantom.run("--motion-filter-type", "age") == 65
    assert list(statuses(phantom.out).values()) == ["done", "failed"]


def test_a_dry_run_reads_no_image_and_writes_nothing(phantom, capsys):
    phantom.add(RUN, confounds=with_jumps(120, range(10, 30))).write_bytes(b"")
    assert phantom.run("--dry-run") == 0
    row = dict(zip(*(line.split() for line in capsys.readouterr().out.splitlines()), strict=True))
    assert (row["scan"], row["total_s"], row["kept_s"], row["status"]) == (RUN, "240", "200", "usable")
    assert not phantom.out.exists()


@pytest.mark.parametrize(
    "options",
    [
        ["--upper-bpf", 0.005],
        ["--motion-filter-type", "notch"],
        ["--band-stop-min", 12],
        ["--fd-thresh", "nan"],
        ["--min-coverage", 50],
        ["--dummy-scans", "some"],
        ["-p", "99P"],
    ],
)
def test_impossible_settings_are_refused(phantom, options):
    phantom.add(RUN)
    assert phantom.run(*options) == 64
    assert not phantom.out.exists()


@pytest.mark.parametrize(("strategy", "twin"), [("36P", "32P"), ("27P", "26P")])
def test_a_twin_differs_only_in_leaving_the_global_signal(phantom, strategy, twin):
    confounds = still_confounds(240)
    phantom.add(RUN, signals(240, 8) + 3 * confounds[["global_signal"]].to_numpy(), confounds)
    outs = {name: phantom.folder / name for name in (strategy, twin)}
    assert [phantom.run("-p", name, out=out) for name, out in outs.items()] == [0, 0]
    full, without = (sidecar(out)["NuisanceRegressors"] for out in outs.values())
    assert without == [name for name in full if "global" not in name] and f"{len(without)}P" == twin
    assert abs(matrix_of(outs[strategy]).mean()) < 0.1 < 1 < matrix_of(outs[twin]).mean()
