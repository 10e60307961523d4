"""The tutorial's commands, as a reader would paste them, and what it says that they give."""

import os
import re
import subprocess
import sys
from pathlib import Path

import polars as pl
from studies import read_tsv

TUTORIAL = Path(__file__).parents[1] / "docs" / "tutorial.md"


def test_the_tutorial_finds_the_planted_growth_and_nothing_else(tmp_path):
    commands = "".join(re.findall(r"```sh\n(.*?)```", TUTORIAL.read_text(), re.DOTALL))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    run = subprocess.run(
        ["bash", "-ec", commands], cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    results = tmp_path / "demo" / "results"
    assert str(results / "group.html") in run.stdout and "leaked" not in run.stderr

    page = (results / "group.html").read_text()
    assert all(words in page for words in ("over 0.3 mm", "36P confounds", "at 0.01 Hz", "coverage under 0.5"))
    effect = read_tsv(results / "group" / "harmonization.tsv").query("measure == 'site_effect'").set_index("method")
    assert effect.value["mrgan"] < effect.value["raw"] / 5
    curves = read_tsv(results / "group" / "trajectories.tsv").query("method == 'mrgan' and site == 'all'")
    age, sex = (read_tsv(results / "stats" / name / "networks.tsv", index_col=0) for name in ("age", "sex"))
    for network in ("VisCent", "SomMotA", "DorsAttnA", "SalVentAttnA", "ContA", "DefaultA"):
        pair = f"{network}-{network}"
        curve = curves[curves.network_pair == pair]
        assert curve.fit.iloc[-1] > curve.upper.iloc[0]
        assert age.estimate[pair] > 0 and age.p_fwe[pair] < 0.05
    assert sex.p_fwe.min() > 0.05

    visits = [read_tsv(file) for file in tmp_path.glob("child/sub-015/*/func/*_centiles.tsv")]
    assert len(visits) == 3 and all((own.centile_lower < own.centile_upper).all() for own in visits)
    assert pl.read_parquet(tmp_path / "study.parquet").height == 137
