"""Growth charts through the command: one child at either level, a new site, and models that have no chart."""

import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from studies import SmallStudy, contents, read_tsv

from bids_mrgan import load_charts, load_matrices
from bids_mrgan.analysis.centiles import held_out_gap
from bids_mrgan.analysis.networks import Networks
from bids_mrgan.cohort.output import load_group
from bids_mrgan.reports.subject.chart import chart_section
from bids_mrgan.reports.subject.page import Sources
from bids_mrgan.simulate.cohort import simulate_cohort

CHILD = "sub-015"
NUMBERS = ["centile", "centile_lower", "centile_upper", "z", "z_lower", "z_upper"]


@pytest.fixture
def model(grouped, tmp_path):
    """ComBat and its chart, from every site but Dogwood."""
    return shutil.copytree(grouped("site != 'Dogwood'").out / "models" / "combat", tmp_path / "model")


@pytest.fixture(scope="module")
def larger(tmp_path_factory):
    """One visit each of about 50 children, with enough at Birch to hold a third of them out."""
    table = simulate_cohort(62).query("site != 'Cedar'").sample(frac=1, random_state=0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("bids_mrgan.reports.subject.page.write_subject_report", lambda *_: None)
        return SmallStudy.of(tmp_path_factory.mktemp("larger"), table.drop_duplicates("participant_id").sort_index())


def placed(study, method="combat"):
    overall = study.table("overall").rename(columns={"measure": "network_pair"})
    table = pd.concat([study.table("networks"), overall])
    return table[table.method == method].set_index(["scan", "network_pair"]).sort_index()


def visits(study):
    return Sources.of(study.out, CHILD).charted.visits


def section(study, child=CHILD):
    return chart_section(Sources.of(study.out, child).charted)


def own_tables(study):
    files = sorted(study.out.glob(f"{CHILD}/**/*_centiles.tsv"))
    tables = {path.name.removesuffix("_centiles.tsv"): read_tsv(path, index_col="network_pair") for path in files}
    return pd.concat(tables).sort_index()


def test_one_child_gets_the_same_numbers_at_either_level_as_in_the_study(study, grouped, model):
    batch = placed(grouped("site != 'Dogwood'")).query(f"scan.str.startswith('{CHILD}')")
    assert batch.z.notna().all() and (batch.z_lower < batch.z).all() and (batch.z < batch.z_upper).all()
    assert batch.centile.to_numpy() == pytest.approx(100 * stats.norm.cdf(batch.z), abs=0.03)
    assert not visits(study) and not section(study)

    assert "Placed on the growth chart" in study.participant("--model", model, "--participant-label", CHILD)
    assert own_tables(study)[NUMBERS].to_numpy() == pytest.approx(batch[NUMBERS].to_numpy(), abs=2e-3)
    key, written = visits(study), study.written()
    assert f"{batch.z.xs('strength', level=1).iloc[0]:.2f} (" in section(study)

    study.group("--model", model, "--participant-label", CHILD)
    assert placed(study)[NUMBERS].to_numpy() == pytest.approx(batch[NUMBERS].to_numpy(), abs=2e-3)
    assert placed(study, "raw").z.isna().all() and visits(study) == key
    assert all(study.written()[path] == time for path, time in written.items() if "_centiles" in path.name)


def test_a_childs_page_names_the_pairs_outside_the_usual_range_on_their_side(grouped):
    study, pairs = grouped(), grouped().table("networks").query("method == 'combat'")
    for child in set(pairs.scan[[pairs.z.idxmax(), pairs.z.idxmin()]].str[:7]):
        own = pairs[pairs.scan.str.startswith(child) & (pairs.z.abs() > 1.96)]
        lists = re.findall(r"<summary>(Above|Below) the.*?<p>(.*?)\.</p>", section(study, child))
        named = [(side, entry.partition(" (z")[0]) for side, text in lists for entry in text.split("); ")]
        labels = [" to ".join(dict.fromkeys(pair.split("-"))) for pair in own.network_pair]
        found = sorted(named)
        assert found and found == sorted(zip(np.where(own.z > 0, "Above", "Below"), labels, strict=True))


def test_the_centile_curves_are_those_that_scans_are_placed_on(grouped):
    study = grouped()
    curves = study.table("centiles").query("method == 'combat' and network_pair == 'strength' and sex == 'F'")
    assert list(curves.columns) == ["method", "task", "network_pair", "sex", "age", "centile", "value"]
    charts = load_charts(study.out / "models" / "combat")
    values = np.tile(curves[["value"]], len(charts.measures))
    scans = curves.assign(site="all", age=curves.age.clip(*charts.tasks["rest"].terms.ages))
    found = charts.place(values, scans).centile[:, charts.measures.index("strength")]
    assert found == pytest.approx(curves.centile.to_numpy(), abs=0.01)


def test_strength_and_segregation_are_the_means_of_their_edges(grouped):
    fc, scans, parcels = load_matrices(grouped().out, "combat")
    same, upper = parcels[["network"]].to_numpy() == parcels.network.to_numpy(), np.triu(np.ones(fc.shape[1:], bool), 1)
    found = placed(grouped()).mean_z[scans.scan[0]]
    assert found["strength"] == pytest.approx(fc[0][upper].mean(), abs=1e-5)
    assert found["segregation"] == pytest.approx(fc[0][upper & same].mean() - fc[0][upper & ~same].mean(), abs=1e-5)


def test_a_measure_that_lacks_most_of_its_edges_is_not_charted():
    networks, fc = Networks.of(list("AAAABBBB")), np.ones((1, 8, 8), np.float32)
    fc[:, :2] = fc[:, :, :2] = np.nan
    assert np.isfinite(networks.means(fc)).all()
    assert np.isfinite(networks.charted(*networks.sums(fc))[0]).tolist() == [False, True, True, True, True]


def test_a_child_beyond_the_charts_ages_gets_the_reason_and_no_number(study, model):
    study.participant("--model", model, "--participant-label", CHILD)
    key, oldest = visits(study), load_charts(model).tasks["rest"].terms.ages[1]
    study.change_table(lambda table: table.assign(age_months=12 * oldest + 3))
    assert "outside the chart's ages" in study.group("--model", model, "--participant-label", CHILD)
    assert placed(study)[NUMBERS].isna().all(axis=None) and not list(study.out.glob("sub-*/**/*_centiles.tsv"))
    assert "outside the chart" in section(study) and visits(study) != key
    assert "outside the chart's ages" in study.participant("--model", model, "--participant-label", CHILD)
    assert own_tables(study)[NUMBERS].isna().all(axis=None)


def test_a_model_without_its_own_chart_says_so_and_ranks_no_one(study, model):
    study.change_table(lambda table: table[table.site != "Dogwood"])
    description = json.loads((model / "model.json").read_text())
    (model / "model.json").write_text(json.dumps(description | {"written_by": "another fit"}))
    assert "is another model's" in study.participant("--model", model, "--participant-label", CHILD)
    (model / "chart.safetensors").unlink()
    assert "no growth chart: it is of format version 1" in study.group("--model", model)
    assert study.table("networks").centile.isna().all() and "version 1" in section(study)
    assert contents(study.out / "models" / "combat") == contents(model)


def test_a_table_that_lacks_what_the_chart_needs_is_named(study, model):
    study.change_table(lambda table: table.drop(columns="sex"))
    assert "depends on sex, which is unknown" in study.participant("--model", model, "--participant-label", CHILD)
    assert own_tables(study).z.notna().all() and "compared with everyone" in section(study)
    study.change_table(lambda table: table.assign(site=np.where(table.participant_id == CHILD, None, table.site)))
    study.participant("--model", model, "--participant-label", CHILD, code=65)
    assert not section(study)


def test_without_an_age_a_scan_is_harmonized_but_not_placed(study, model, monkeypatch):
    monkeypatch.setattr("bids_mrgan.ComBat.reads_covariates", False)  # as the default method
    monkeypatch.setattr("bids_mrgan.ComBat._transform", lambda _, scans, out: np.copyto(out, scans.fc))
    study.change_table(lambda table: table.drop(columns="age_months"))
    assert "Its age and traits could not be read" in study.participant("--model", model, "--participant-label", CHILD)
    assert study.harmonized() and own_tables(study).z.isna().all()


def test_a_chart_is_not_read_with_other_networks(study, model):
    parcels = read_tsv(labels := study.out / "atlas-Phantom_dseg.tsv")
    parcels.assign(network=np.roll(parcels.network, 1)).to_csv(labels, sep="\t", index=False)
    assert "networks are not those of the growth chart" in study.group("--model", model, "--add-sites")
    assert study.table("networks").z.isna().all() and study.harmonized()


def test_patients_do_not_shape_a_chart_that_is_fitted_on_controls(study, tmp_path):
    study.change_table(lambda table: table.assign(group=np.where(table.participant_id == CHILD, "patient", "control")))
    without = study.copy(tmp_path / "without")
    study.group("--fit-on", "group=control")
    without.change_table(lambda table: table[table.group == "control"])
    without.group("--fit-on", "group=control")
    assert study.table("centiles").equals(without.table("centiles"))
    assert placed(study).z.filter(like=CHILD).notna().all()


def test_a_chart_comes_back_with_its_model_and_is_made_again_if_lost(finished):
    chart = finished.out / "models" / "combat" / "chart.safetensors"
    content, time = chart.read_bytes(), chart.stat().st_mtime_ns
    finished.group("--fit-on", "task=rest", "--age-range", 0.3, 99)
    assert chart.read_bytes() != content
    assert "up to date" in finished.group() and chart.stat().st_mtime_ns == time
    chart.unlink()
    assert "Fitting" not in finished.group() and chart.read_bytes() == content


def test_a_new_site_alone_is_calibrated_and_judged_on_its_held_out_people(larger, tmp_path):
    first, study = larger.copy(tmp_path / "first"), larger.copy(tmp_path / "new")
    first.change_table(lambda table: table[table.site != "Birch"])
    first.group()
    model = first.out / "models" / "combat"
    study.change_table(lambda table: table[table.site == "Birch"])
    study.group("--model", model, "--add-sites")
    assert load_charts(study.out / "models" / "combat").sites == ["Alder", "Birch", "Dogwood"]
    found = placed(study).dropna(subset="z")
    assert len(found) > 100 and abs(found.z.mean()) < 0.3 and (found.z_upper - found.z).min() > 1.96 / 16**0.5 * 0.8
    gaps = study.table("site_gaps").query("site == 'Birch'").set_index("method")
    assert gaps.gap["raw"] > max(gaps.chance["raw"], 2 * gaps.gap["combat"])
    assert "Birch" in set(study.table("calibration").group)
    assert list(load_group(study.out).covariates) == list(load_group(first.out).covariates) == ["age", "sex"]


def test_a_gap_is_told_from_chance():
    rng = np.random.default_rng(0)
    found = [
        held_out_gap([pd.DataFrame(rng.normal(size, 0.1, (12, 30))) for _ in range(3)]) for size in [0] * 40 + [0.05]
    ]
    assert sum(gap > chance for gap, chance in found[:-1]) <= 2
    assert found[-1][0] == pytest.approx(0.05, rel=0.15) and found[-1][0] > found[-1][1]


def test_a_study_of_one_site_stores_a_chart_that_another_lab_can_use(larger, tmp_path):
    study = larger.copy(tmp_path / "study")
    study.change_table(lambda table: table.assign(site="Only"))
    other = study.copy(tmp_path / "other")
    study.run("group")
    chart, expected = study.out / "chart", placed(study, "raw").filter(like=CHILD, axis=0)
    other.participant("--model", chart, "--participant-label", CHILD)
    assert own_tables(other).z.to_numpy() == pytest.approx(expected.z.to_numpy(), abs=2e-3) and not other.harmonized()
    other.change_table(lambda table: table.assign(site="Elsewhere"))
    assert "does not know the site Elsewhere" in other.group("--model", chart, code=65)
    other.group("--model", chart, "--add-sites")
    assert load_charts(other.out / "chart").sites == ["Elsewhere", "Only"]
    assert np.corrcoef(placed(other, "raw").z, placed(study, "raw").z)[0, 1] > 0.99
