"""What an earlier release stored must still open, and give what it gave then. Never write these files again.

The models were fitted on simulated scans. A new format version gets a new folder beside the old ones.
"""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from site_effects import simulate

from bids_mrgan import load_charts, load_model
from bids_mrgan.derivatives.records import read_record

VERSIONS = pytest.mark.parametrize(
    "folder", sorted(Path(__file__).parent.glob("version-*")), ids=lambda path: path.name
)


@VERSIONS
@pytest.mark.parametrize("method", ["combat", "transport", "mrgan"])
def test_a_stored_model_gives_the_same_matrices(folder, method):
    with np.load(folder / "scans.npz") as scans:
        table = pd.DataFrame({name: scans[name] for name in ("site", "age", "sex")})
        found = load_model(folder / method).transform(scans["fc"], table.site, table)
        np.testing.assert_allclose(found, scans[method], atol=1e-3)


@VERSIONS
def test_a_stored_record_opens_whole(folder):
    record = read_record(folder / "record.json")
    assert (record.status, record.session_id, record.denoising["strategy"]) == ("done", "ses-1", "36P")
    assert record.frames_kept == record.runs[0].frames_kept > 0 and record.files and record.inputs


@VERSIONS
@pytest.mark.parametrize(
    ("reason", "words"),
    [
        ("It keeps 80 s, and --min-time asks for 120.", "under 120 s of usable data"),
        (
            "It keeps 40 of 90 frames (80 s), which leaves 2 degrees of freedom after filtering and 36 regressors; "
            "10 are needed.",
            "under 10 degrees of freedom after denoising",
        ),
        ("Only 4 frames are left.", "too few frames"),
        ("Its input files are no longer in the dataset.", "another reason"),
    ],
)
def test_a_stored_exclusion_gets_its_rule_from_its_reason(folder, reason, words, tmp_path):
    stored = json.loads((folder / "record.json").read_text()) | {"status": "excluded", "reason": reason}
    (tmp_path / "record.json").write_text(json.dumps(stored))
    assert read_record(tmp_path / "record.json").left_out_for == words


@pytest.mark.parametrize("name", ["paper", "literal", "residual", "mechanisms"])
def test_every_kind_of_version_1_model_gives_the_same_matrices_before_and_after_it_is_saved_again(name, tmp_path):
    folder = Path(__file__).parent / "version-1" / "variants"
    load_model(folder / name).save(tmp_path)
    with np.load(folder / "scans.npz") as scans:
        for model in map(load_model, (folder / name, tmp_path)):
            np.testing.assert_allclose(model.transform(scans[f"{name}_in"], scans["site"]), scans[name], atol=1e-3)


@pytest.mark.parametrize("method", ["combat", "transport", "mrgan"])
def test_a_site_can_join_a_version_1_model(method):
    study, model = (
        simulate("short", people=(40, 30, 30), parcels=30),
        load_model(Path(__file__).parent / "version-1" / method),
    )
    table = study.table[study.table.train & (study.table.site == "C")]
    model.add_site(study.fc[table.index], "D", table, table.subject)
    assert replace(study, table=study.table.replace({"site": {"C": "D"}})).error(model, "D") < 0.75


def test_a_stored_chart_gives_the_same_centiles():
    """The demo's model, and some points of the curves of segregation that were written with it."""
    folder = Path(__file__).parent / "version-2" / "charted"
    charts, points = load_charts(folder), pd.read_csv(folder / "centiles.tsv", sep="\t")
    placed = charts.place(np.tile(points[["value"]], len(charts.measures)), points.assign(task="rest", site="all"))
    np.testing.assert_allclose(placed.centile[:, charts.measures.index("segregation")], points.centile, atol=0.01)
