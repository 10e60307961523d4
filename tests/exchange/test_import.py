"""Other tools' files, written here as those tools write them, from `mrgan import` to the matrix."""

import json

import h5py
import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from preprocessed import matrix_of, participant, read_tsv, signals, snapshot
from scipy.io import savemat

from bids_mrgan.derivatives.records import read_records
from bids_mrgan.errors import AppError
from bids_mrgan.exchange.importing import ImportSettings, import_study
from bids_mrgan.exchange.manifest import read_manifest
from bids_mrgan.workflows.cli import tools
from bids_mrgan.workflows.cli.app import main

NAMES = ["left A", "left-B", "mid_C", "right D", "5th", "F"]
MIXING = np.random.default_rng(1).standard_normal((6, 6)) / 3 + np.eye(6)
SERIES = signals(70, 6) @ MIXING
R = np.corrcoef(SERIES.T)
Z = np.arctanh(R - np.eye(6))
ORDER = [3, 0, 5, 1, 4, 2]
FRAME = pd.DataFrame(SERIES, columns=NAMES)


def with_diagonal(matrix, value):
    return np.where(np.eye(len(matrix), dtype=bool), value, matrix)


def lines(values, separator, start="", end=""):
    return "".join(start + separator.join(f"{value:f}" for value in row) + end + "\n" for row in values)


def cells(*values):
    return np.fromiter(values, object)[None]


def write_cifti(path, values, first=None):
    models = nib.cifti2.BrainModelAxis.from_surface(range(6), 6, "CortexLeft")
    parcels = nib.cifti2.ParcelsAxis.from_brain_models([(NAMES[i], models[i : i + 1]) for i in ORDER])
    values = values[:, ORDER] if first else values[np.ix_(ORDER, ORDER)]
    nib.Cifti2Image(values.astype(np.float32), (first or parcels, parcels)).to_filename(path)


def write_matlab_7_3(path, **arrays):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in arrays.items():
            file[name] = values.T
            file[name].attrs["MATLAB_class"] = np.bytes_("double")
    with path.open("r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def write_conn_series(path):
    longer = np.vstack([SERIES, signals(9, 6) + 50])
    data = cells(np.ones((79, 1)), np.ones((79, 16)), *(longer[:, [i]] for i in ORDER), np.ones((79, 1)))
    names = cells("Grey Matter", "CSF", *(NAMES[i] for i in ORDER), "Effect of rest")
    savemat(path, {"data": data, "names": names, "conditionweights": cells(np.arange(79)[:, None] < 70, np.ones(79))})


def write_conn_matrix(path):
    targets = np.column_stack([np.ones(6), with_diagonal(Z, np.nan)[:, ORDER]])
    savemat(path, {"Z": targets, "names": cells(*NAMES), "names2": cells("CSF", *(NAMES[i] for i in ORDER)), "DOF": 20})


AFNI = [f"Mean_{index + 1}  " for index in ORDER]
WRITERS = {
    "cpac_timeseries.1D": lambda p: p.write_text(f"#{','.join(AFNI)}\n{lines(SERIES[:, ORDER], ',')}"),
    "abide_rois_cc200.1D": lambda p: p.write_text("\t".join(f"#{i}" for i in range(1, 7)) + "\n" + lines(SERIES, "\t")),
    "3dROIstats.1D": lambda p: p.write_text(
        "#File\tSub-brick\n\t\t#\t" + "\t".join(AFNI) + "\n" + lines(SERIES[:, ORDER], "\t", "#bold.nii\t0[?]\n\t\t\t")
    ),
    "halfpipe_timeseries.tsv": lambda p: np.savetxt(p, SERIES, "%.10f", "\t"),
    "halfpipe_desc-correlation_matrix.tsv": lambda p: np.savetxt(p, R, "%.10f", "\t"),
    "giga_timeseries.tsv": lambda p: pd.DataFrame(SERIES).to_csv(p, sep="\t", index=False),
    "giga_relmat.tsv": lambda p: pd.DataFrame(R).to_csv(p, sep="\t", index=False),
    "xcpd_relmat.tsv": lambda p: FRAME.corr().iloc[ORDER, ORDER].to_csv(p, sep="\t", index_label="Node"),
    "pandas.csv": lambda p: FRAME.iloc[:, ORDER].assign(csf=1).to_csv(p),
    "pandas_unnamed.csv": lambda p: pd.DataFrame(R).to_csv(p),
    "excel.csv": lambda p: FRAME.to_csv(p, sep=";", decimal=",", index=False, encoding="utf-16", lineterminator="\r\n"),
    "titled.csv": lambda p: p.write_text("Series of sub-01,,,,,\n,,,,,\n" + FRAME.to_csv(index=False)),
    "empty_rows.csv": lambda p: p.write_text(lines(R, ", ") + ",,,,,\n\n"),
    "parcels_in_rows.csv": lambda p: FRAME.T.iloc[ORDER].to_csv(p),
    "r_table.txt": lambda p: p.write_text(
        '"left.A" "left.B" "mid_C" "right.D" "X5th" "F"\n'
        + "".join(f'"{name}" {lines([row], " ")}' for name, row in zip(NAMES, R, strict=True))
    ),
    "numpy.txt": lambda p: np.savetxt(p, SERIES, header="made by numpy"),
    "upper.txt": lambda p: np.savetxt(p, np.triu(R)),
    "ROISignals_01.txt": lambda p: p.write_text(lines(SERIES, "\t  ", "  ", "\t")),
    "ROICorrelation_FisherZ_01.txt": lambda p: p.write_text(
        lines(with_diagonal(Z, np.inf), "\t", end="\t").replace("inf", "   Inf")
    ),
    "dpabi.mat": lambda p: savemat(p, {"ROISignals": SERIES}),
    "dpabi_z.mat": lambda p: savemat(p, {"ROICorrelation_FisherZ": with_diagonal(Z, np.inf)}),
    "hdf5.mat": lambda p: write_matlab_7_3(p, ts=SERIES),
    "ROI_Subject001_Condition001.mat": write_conn_series,
    "resultsROI_Subject001_Condition001.mat": write_conn_matrix,
    "series.npy": lambda p: np.save(p, SERIES),
    "turned.npy": lambda p: np.save(p, SERIES.T),
    "r.npz": lambda p: np.savez(p, R[None].astype(np.float32)),
    "x.ptseries.nii": lambda p: write_cifti(p, SERIES, nib.cifti2.SeriesAxis(0, 2.5, 70)),
    "r.pconn.nii": lambda p: write_cifti(p, R),
    "z.pconn.nii": lambda p: write_cifti(p, with_diagonal(Z, 7.254329)),
}


class Study:
    def __init__(self, folder):
        self.folder, self.table, self.bids, self.out = folder, folder / "files.csv", folder / "bids", folder / "out"
        self.labels = folder / "atlas-Six_dseg.tsv"
        pd.DataFrame({"index": range(1, 7), "name": NAMES, "network": [*"AAABBB"]}).to_csv(self.labels, index=False)

    def save(self, *arrays):
        for number, values in enumerate(arrays):
            np.save(self.folder / f"{number}.npy", values)
        return [f"{number}.npy" for number in range(len(arrays))]

    def imports(self, paths, labels=True, frames_in=None, **columns):
        pd.DataFrame({"participant_id": range(len(paths)), "path": paths} | columns).to_csv(self.table, index=False)
        import_study(self.table, self.bids, ImportSettings(self.labels if labels else None, frames_in))

    def refuses(self, *arguments, **options):
        with pytest.raises(AppError) as caught:
            self.imports(*arguments, **options)
        assert not self.bids.exists()
        return str(caught.value)

    def imported(self, subject=0):
        table = read_tsv(self.bids / f"sub-{subject}", "*.tsv").dropna(how="all")
        return table.to_numpy() if table.index.name else np.arctanh(table.corr().to_numpy() - np.eye(table.shape[1]))


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path)


@pytest.mark.parametrize("name", WRITERS)
def test_each_layout_gives_the_same_matrix(study, name):
    WRITERS[name](study.folder / name)
    study.imports([name])
    np.testing.assert_allclose(study.imported(), Z, atol=2e-5)


def test_both_levels_work_from_matrices_alone(study, capsys):
    rng, count = np.random.default_rng(0), 16
    matrices = [np.corrcoef((signals(70, 6, seed) @ MIXING).T) for seed in range(count)]
    columns = {"Site": ["A", "B"] * 8, "scan_age": rng.uniform(36, 44, count).round(1), "birth_age": 35}
    table = pd.DataFrame({"Subject ID": [f"N_{n}" for n in range(count)], "path": study.save(*matrices), **columns})
    table.to_csv(study.table, sep=";", index=False)
    assert tools.main(["import", str(study.table), str(study.bids)]) == 0
    assert participant(study.bids, study.out) == 0
    assert "--min-time was not applied" in capsys.readouterr().err
    np.testing.assert_allclose(matrix_of(study.out / "sub-N3"), np.arctanh(matrices[3] - np.eye(6)), atol=1e-6)
    assert main([str(study.bids), str(study.out), "group", "--method", "combat", "--nprocs", "1"]) == 0
    scans = pd.read_csv(study.out / "group" / "scans.tsv", sep="\t", index_col="participant_id")
    assert scans.age["sub-N3"] == pytest.approx((columns["scan_age"][3] - 40) * 7 / 365.25, abs=1e-4)
    assert len(list(study.out.rglob("*_desc-combat_relmat.tsv"))) == count
    assert "supplied as matrices" in (study.out / "group.html").read_text()
    assert "None" not in (study.out / "sub-N3.html").read_text().partition("<img")[0]


def test_runs_are_joined_and_their_lengths_count(study):
    other = np.corrcoef(signals(70, 6, 2).T)
    rows = {"participant_id": [*"aabcc"], "run": [1, 2, None, 1, 2], "tr": [2, 2, 2, None, None]}
    rows |= {"frames": [300, 100, 50, None, None], "mean_fd": [0.1, 0.5, 0.2, 0.2, 0.4]}
    study.imports(study.save(R, other, R, SERIES[:30], SERIES[30:]), **rows)
    assert participant(study.bids, study.out) == 0
    joined, short, untimed = read_records(study.out)
    np.testing.assert_allclose(matrix_of(study.out / "sub-a"), (3 * Z + np.arctanh(other - np.eye(6))) / 4, atol=1e-6)
    assert (joined.seconds_kept, joined.mean_fd, joined.effective_frames) == (800, 0.2, 266.7)
    assert (short.status, short.reason) == ("excluded", "It keeps 100 s, and --min-time asks for 120.")
    assert (untimed.status, untimed.frames_kept, untimed.seconds_kept) == ("done", 70, None)


@pytest.mark.parametrize(
    ("values", "kind", "message"),
    [
        (with_diagonal(R, 0), None, "whether it holds r or Fisher z"),
        (with_diagonal(R, np.nan), None, "whether it holds r or Fisher z"),
        (with_diagonal(3 * R, 1), None, "whether it holds r or Fisher z"),
        (R, "z", "does not hold z"),
        (3 * Z, "r", "does not hold r"),
        (with_diagonal(Z, np.inf), "r", "does not hold r"),
        (np.cov(5 * SERIES.T), None, "neither r nor Fisher z"),
        (np.cov(SERIES.T), "z", "neither r nor Fisher z"),
        (R, "series", "a matrix and no series"),
        (SERIES, "r", "no matrix"),
        (SERIES[:6], None, "not symmetric"),
        (SERIES[:6] * 1e-6, "series", "--frames-in"),
        (SERIES[:, :5], None, "70 by 5, which does not fit the 6 parcels"),
        (R[:5, :5], None, "5 by 5, which does not fit the 6 parcels"),
        (R[:5], None, "starts as a symmetric matrix, but is 5 by 6"),
        (np.vstack([R, R.sum(0)]), "series", "starts as a symmetric matrix"),
        (np.stack([R, R]), None, "a file of its own"),
        (np.array([[R]], dtype=object), None, "damaged"),
    ],
)
def test_what_a_file_leaves_open_is_refused_by_name(study, values, kind, message):
    text = study.refuses(study.save(R, values), kind=[None, kind])
    assert message in text and "1.npy" in text


def test_the_table_settles_what_the_file_does_not(study):
    study.imports(study.save(with_diagonal(R, 0), Z / 2, 3 * Z), kind=["R", "Fisher z", None])
    for subject, expected in enumerate([Z, Z / 2, 3 * Z]):
        np.testing.assert_allclose(study.imported(subject), expected, atol=1e-6)


def test_frames_are_never_told_from_parcels_by_their_number_alone(study):
    assert "--frames-in" in study.refuses(study.save(SERIES), labels=False)
    assert "other way round" in study.refuses(study.save(SERIES, SERIES[:6, :5]))
    for options in ({"frames": [70]}, {"frames_in": "columns"}):
        study.imports(study.save(SERIES.T), labels=False, **options)
        np.testing.assert_allclose(study.imported(), Z, atol=1e-5)


def test_lost_parcels_are_missing_and_shift_no_other(study):
    last = pd.DataFrame(np.pad(R[:5, :5], (0, 1), constant_values=np.nan))
    last.to_csv(study.folder / "last.csv", index=False, header=False)
    (study.folder / "gap.1D").write_text("#1 #2 #4 #5 #6\n" + lines(np.delete(SERIES, 2, 1), " "))
    zeroed = with_diagonal(R * np.outer(*[np.arange(6) != 1] * 2), 1)
    study.imports(["last.csv", "gap.1D", *study.save(zeroed)])
    for subject, lost in enumerate([5, 2, 1]):
        kept, matrix = np.arange(6) != lost, study.imported(subject)
        assert np.isnan(matrix[lost, kept]).all()
        np.testing.assert_allclose(matrix[kept][:, kept], Z[kept][:, kept], atol=1e-5)


def test_a_header_that_may_have_lost_any_parcel_is_refused(study):
    pd.DataFrame(SERIES[:, :5]).to_csv(study.folder / "a_timeseries.tsv", sep="\t", index=False)
    FRAME.rename(columns={"F": "G"}).to_csv(study.folder / "b.csv", index=False)
    assert "a_timeseries.tsv is 70 by 5" in study.refuses(["a_timeseries.tsv"])
    assert "b.csv lacks the parcel F" in study.refuses(["b.csv"])


@pytest.mark.parametrize(("cell", "column"), [("about 1.5", 0), ("#DIV/0!", 0), ("about 1.5", 3)])
@pytest.mark.parametrize("header", [True, False])
def test_a_damaged_cell_is_no_name_and_no_comment(study, cell, column, header):
    table = FRAME.astype(object)
    table.iloc[0, column] = cell
    table.to_csv(study.folder / "a.csv", index=False, header=header)
    assert f"a.csv has {cell.replace(' ', '')!r} among" in study.refuses(["a.csv"], labels=False, frames_in="rows")


@pytest.mark.parametrize("pipeline", ["hbcd", "dcan"])
def test_frames_that_the_pipeline_flagged_are_censored(study, pipeline):
    flags, name = np.arange(80) % 8 == 3, "sub-1_task-rest_atlas-Six_timeseries.ptseries.nii"
    values = np.tile(np.arange(50.0, 56), (80, 1))
    values[~flags] = SERIES
    write_cifti(study.folder / name, values, nib.cifti2.SeriesAxis(0, 0.8, 80))
    if pipeline == "hbcd":
        table = pd.DataFrame({"framewise_displacement": flags * 1})
        table.to_csv(study.folder / "sub-1_task-rest_outliers.tsv", index=False)
        (1 - table).to_csv(study.folder / "sub-1_task-rest_run-1_outliers.tsv", index=False)
    else:
        masks = ({"FD_threshold": n * 0.01, "frame_removal": (flags == (n == 30))[:, None]} for n in range(51))
        savemat(study.folder / "sub-1_task-rest_desc-filtered_motion_mask.mat", {"motion_data": cells(*masks)})
    study.imports([name])
    np.testing.assert_allclose(study.imported(), Z, atol=1e-5)
    assert json.loads(next(study.bids.rglob("*_timeseries.json")).read_text())["RepetitionTime"] == 0.8


@pytest.mark.parametrize(
    ("column", "keeps", "saved"),
    [
        ("outliers", 0, {"fmt": "%d"}),
        ("temporal_mask", 1, {"fmt": "%d"}),
        ("tmask", 1, {"header": '"x"', "comments": ""}),
        ("censor", 0, {"fmt": "%d", "header": "framewise_displacement", "comments": ""}),
    ],
)
def test_flags_are_read_the_way_round_that_their_column_says(study, column, keeps, saved):
    moved = np.arange(80) % 8 == 3
    values = np.tile(np.arange(50.0, 56), (80, 1))
    values[~moved] = SERIES
    np.savetxt(study.folder / "flags.1D", moved != keeps, **saved)
    study.imports(study.save(values), **{column: "flags.1D"})
    np.testing.assert_allclose(study.imported(), Z, atol=1e-5)


def test_a_table_of_outliers_may_be_saved_with_commas(study):
    moved = np.arange(80) % 8 == 3
    values = np.tile(np.arange(50.0, 56), (80, 1))
    values[~moved] = SERIES
    pd.DataFrame({"dvars": 0, "denoising": moved * 1}).to_csv(study.folder / "flags.csv", index=False)
    study.imports(study.save(values), outliers="flags.csv")
    np.testing.assert_allclose(study.imported(), Z, atol=1e-5)


@pytest.mark.parametrize(
    ("column", "keeps", "heading", "message"),
    [
        ("outliers", 1, "", "censor 80% of all frames"),
        ("tmask", 0, "", "censor 80% of all frames"),
        ("tmask", 1, "framewise_displacement", "List it under outliers"),
        ("tmask", 1, '"framewise_displacement"', "List it under outliers"),
        ("outliers_file", 0, "", "names files, which would not be read"),
    ],
)
def test_flags_are_never_read_the_wrong_way_round_or_passed_over(study, column, keeps, heading, message):
    np.savetxt(study.folder / "flags.1D", (np.arange(70) % 5 > 0) == keeps, fmt="%d", header=heading, comments="")
    assert message in study.refuses(study.save(SERIES), **{column: "flags.1D"})


def test_unnamed_columns_are_not_matched_to_a_table_that_was_sorted_by_name(study):
    pd.read_csv(study.labels).sort_values("name").to_csv(study.labels, index=False)
    assert "not in order of index" in study.refuses(study.save(SERIES))


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"outliers": "0.npy", "tmask": "1.npy"}, "both outliers and tmask"),
        ({"participant_id": ["sub-1", "1"]}, "lines 2 and 3 are the same run"),
        ({"participant_id": ["A_1", "A1"]}, "only in case or punctuation"),
        ({"participant_id": [1, 1], "run": [None, 2]}, "are of one scan"),
        ({"participant_id": ["../", "2"]}, "line 2"),
        ({"path": ["0.npy", "./0.npy"]}, "name the same file"),
        ({"path": ["0.npy", "lost.npy"]}, "lost.npy"),
        ({"tr": [2, 2000]}, "in seconds"),
        ({"TR (ms)": [2000, 2]}, "line 3: TR (ms) is '2'"),
        ({"tr": [2, 2], "TR (s)": [2, 2]}, "several columns"),
        ({"kind": ["r", "partial"]}, "Write series, r or z"),
    ],
)
def test_a_wrong_row_is_refused(study, columns, message):
    assert message in study.refuses(study.save(R, R), **columns)


@pytest.mark.parametrize(
    ("name", "cell"), [("TR (s)", "0,8"), ("TR (ms)", "800"), ("RepetitionTime", "0.8"), ("tr_msec", "800")]
)
def test_a_column_may_state_its_unit(tmp_path, name, cell):
    (tmp_path / "files.csv").write_text(f"subject;path;{name};Mean FD (mm)\n1;files.csv;{cell};0,2")
    (entry,), demographics = read_manifest(tmp_path / "files.csv")
    assert (entry.repetition_time, entry.mean_fd) == (0.8, 0.2) and name not in demographics


def test_importing_again_loses_nothing(study):
    paths = study.save(R, R, SERIES)
    study.imports(paths, site="A")
    before, dates = snapshot(study.bids), snapshot(study.bids / "sub-0", times=True)
    with pytest.raises(AppError, match="no matrix"):
        study.imports(paths, kind="r")
    assert snapshot(study.bids) == before
    study.imports(paths[:2], site="B")
    assert snapshot(study.bids / "sub-0", times=True) == dates and not (study.bids / "sub-2").exists()
    assert set(before.values()) <= set(snapshot(study.bids).values())
    with pytest.raises(AppError, match="not an earlier import"):
        import_study(study.table, study.folder, ImportSettings())


@pytest.mark.parametrize(
    ("name", "writer"),
    [
        ("NYU_0051_rois_cc200.1D", "abide_rois_cc200.1D"),
        ("sub-1/func/task-rest/sub-1_task-rest_feature-a_atlas-Six_timeseries.tsv", "halfpipe_timeseries.tsv"),
        ("sub-1/func/sub-1_task-rest_seg-Six_desc-denoiseSimple_timeseries.tsv", "giga_timeseries.tsv"),
    ],
)
def test_the_participant_level_points_to_the_command(study, capsys, name, writer):
    (study.bids / name).parent.mkdir(parents=True)
    WRITERS[writer](study.bids / name)
    assert participant(study.bids, study.out, "--atlas-labels", study.labels) in (16, 65)
    assert "`mrgan import`" in capsys.readouterr().err
