import numpy as np
import pytest
from studies import SmallStudy, read_tsv

from bids_mrgan.derivatives.names import func_dir
from bids_mrgan.derivatives.tsv import write_series
from bids_mrgan.workflows.cli import tools


def test_real_scans_lose_site_effect_and_keep_their_gaps(shared, tmp_path):
    study = SmallStudy(tmp_path)
    # Sites of one age: with so few held out, a site effect among unlike ages is lost in chance.
    table = read_tsv(shared / "abide" / "participants.tsv").query("site in ['KKI', 'STANFORD', 'YALE']")
    table.assign(path=shared / "abide" / "timeseries.npz", variable=table.participant_id).to_csv(tmp_path / "files.csv")
    labels = shared / "abide" / "parcels.tsv"
    assert tools.main(["import", str(tmp_path / "files.csv"), str(study.series), "--atlas-labels", str(labels)]) == 0
    study.run("participant")
    study.group("--covariates", "diagnosis")
    scans = study.table("scans")
    assert len(scans) == 151 and set(scans.status) == {"done"}
    effect = study.table("harmonization").query("measure == 'site_effect'").set_index("method").value
    assert effect["combat"] < 0.8 * effect["raw"]
    gappy = scans.participant_id[scans.missing_parcels.idxmax()]
    raw, harmonized = (
        read_tsv(path, index_col="Node") for path in sorted((study.out / gappy).rglob("*_relmat.tsv"), reverse=True)
    )
    assert raw.isna().any(axis=None) and np.array_equal(raw.isna(), harmonized.isna())


def test_the_demo_leaves_other_files_alone(tmp_path, capsys):
    (tmp_path / "thesis.txt").write_text("")
    assert tools.main(["demo", str(tmp_path)]) == 73
    assert "new or empty folder" in capsys.readouterr().err and len(list(tmp_path.iterdir())) == 1


def test_real_newborns_run_from_their_own_table_and_give_curves_from_27_to_45_weeks(shared, tmp_path):
    """Each series is drawn to have exactly its scan's real matrix."""
    study, names = SmallStudy(tmp_path), [f"node{number}" for number in range(25)]
    scans, rng = read_tsv(shared / "neonates" / "scans.tsv", dtype={"session_id": str}), np.random.default_rng(0)
    with np.load(shared / "neonates" / "matrices.npz") as stored:
        matrices = stored["clean"].astype(float)
    for scan, r in zip(scans.itertuples(), matrices, strict=True):
        run, noise = f"{scan.participant_id}_{scan.session_id}_task-rest", rng.normal(size=(40, 25))
        values, vectors = np.linalg.eigh(r)
        series = np.linalg.qr(noise - noise.mean(0))[0] @ (vectors * np.sqrt(values.clip(0))).T
        write_series(
            func_dir(study.series, run) / f"{run}_atlas-Phantom_timeseries.tsv", series, names, {"RepetitionTime": 4}
        )
    (study.series / "atlas-Phantom_dseg.tsv").write_text(
        "index\tname\n" + "".join(f"{n + 1}\t{name}\n" for n, name in enumerate(names))
    )
    study.participant()
    study.run("group", "--participants", shared / "neonates" / "scans.tsv")

    found = study.table("scans").merge(scans, on=["participant_id", "session_id"])
    assert len(found) == 811 and (found.status == "done").all()
    assert found.age.to_numpy() == pytest.approx((found.scan_age - 40) * 7 / 365.25, abs=1e-4)
    curve = study.table("trajectories").query("site == 'all'")
    assert curve.postmenstrual_weeks.agg(["min", "max"]).tolist() == pytest.approx([26.7, 45.1], abs=0.05)
    strength = np.arctanh(matrices[:, *np.triu_indices(25, 1)]).mean(1)
    for low, high in ((31, 35), (40, 42)):
        here = scans.scan_age.between(low, high)
        expected = np.interp(scans.scan_age[here], curve.postmenstrual_weeks, curve.fit).mean()
        assert expected == pytest.approx(strength[here].mean(), abs=3 * strength[here].std() / here.sum() ** 0.5)
    assert "Age (postmenstrual weeks)" in (study.out / "group.html").read_text()
