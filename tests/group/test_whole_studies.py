import runpy
from pathlib import Path

import numpy as np
from studies import SmallStudy, read_tsv

from bids_mrgan.workflows.cli import tools


def test_real_scans_lose_site_effect_and_keep_their_gaps(shared, tmp_path):
    study = SmallStudy(tmp_path)
    lay_out = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "abide.py"))["lay_out"]
    # Sites of one age: with so few held out, a site effect among unlike ages is lost in chance.
    lay_out(shared / "abide", study.series, ["KKI", "STANFORD", "YALE"])
    study.run("participant", "--atlas-labels", study.series / "atlas-CC200_dseg.tsv")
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


def test_the_demo_runs_both_levels_and_finds_the_planted_growth(tmp_path, capfd):
    assert tools.main(["demo", str(tmp_path), "--children", "30", "--method", "combat"]) == 0
    assert str(tmp_path / "results" / "group.html") in capfd.readouterr().out
    page = (tmp_path / "results" / "group.html").read_text()
    assert all(words in page for words in ("over 0.3 mm", "36P confounds", "at 0.01 Hz", "coverage under 0.5"))
    curves = read_tsv(tmp_path / "results" / "group" / "trajectories.tsv").query("method == 'combat' and site == 'all'")
    for network in ("VisCent", "SomMotA", "DorsAttnA"):
        curve = curves[curves.network_pair == f"{network}-{network}"]
        assert curve.fit.iloc[-1] > curve.upper.iloc[0]


def test_the_demo_leaves_other_files_alone(tmp_path, capsys):
    (tmp_path / "thesis.txt").write_text("")
    assert tools.main(["demo", str(tmp_path)]) == 73
    assert "new or empty folder" in capsys.readouterr().err and len(list(tmp_path.iterdir())) == 1
