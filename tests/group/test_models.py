import json
import shlex
import shutil

import numpy as np
import pytest
from studies import contents

from bids_mrgan import ComBat, load_matrices, load_model


@pytest.fixture
def model(grouped, tmp_path):
    """A ComBat model of every site but Dogwood."""
    return shutil.copytree(grouped("site != 'Dogwood'").out / "models" / "combat", tmp_path / "model")


def test_an_unknown_site_is_refused_at_both_levels(study, model):
    for run in (study.group, study.participant):
        assert "does not know the site Dogwood; it knows Alder, Birch, Cedar" in run("--model", model, code=65)
    assert not study.harmonized()


def test_another_atlas_is_refused_before_any_work(study, model):
    description = json.loads((model / "model.json").read_text())
    description["provenance"]["atlas"] = "Schaefer100Tian16"
    (model / "model.json").write_text(json.dumps(description))
    shutil.rmtree(study.out)
    assert "Give --atlas Schaefer100 --subcortex Tian16." in study.run("participant", "--model", model, code=65)
    assert not study.out.exists()


def test_both_levels_apply_a_model_alike_and_fit_nothing(study, model):
    study.change_table(lambda table: table[table.site != "Dogwood"].replace("Birch", "BIRCH"))
    study.participant("--model", model, "--participant-label", "015")
    early = {path: path.stat().st_mtime_ns for path in study.harmonized()}
    assert "because too few participants are known to be new to the stored model" in study.group("--model", model)
    assert early and early.items() <= study.written().items()
    assert contents(study.out / "models" / "combat") == contents(model)
    scans = study.table("scans").query("participant_id == 'sub-015'")
    expected = load_model(model).transform(
        np.array([study.matrix(scan) for scan in scans.scan]), scans.site, scans[["age", "sex"]]
    )
    assert study.matrix(scans.scan.iloc[0], "combat") == pytest.approx(expected[0], abs=1e-6)


def test_add_sites_extends_a_copy_and_records_it(study, model):
    original = contents(model)
    study.group("--model", model, "--add-sites")
    scans, extended = study.table("scans"), load_model(study.out / "models" / "combat")
    assert contents(model) == original and extended.added_sites_ == ["Dogwood"]
    assert [study.sidecar(scan, "combat")["SiteAddedAfterFit"] for scan in scans.scan] == (
        scans.site == "Dogwood"
    ).tolist()
    old = scans.query("site == 'Birch'")[:1]
    expected = load_model(model).transform(study.matrix(old.scan.iloc[0])[None], old.site, old[["age", "sex"]])
    assert study.matrix(old.scan.iloc[0], "combat") == pytest.approx(expected[0], abs=1e-6)
    before = study.written()
    study.group("--model", model, "--add-sites")
    assert study.written() == before


def test_extending_the_outputs_own_model_keeps_the_original(study, model):
    own = shutil.copytree(model, study.out / "models" / "combat")
    study.group("--model", own, "--add-sites")
    assert [contents(folder) for folder in study.out.glob("superseded/*/models/*")] == [contents(model)]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda stored: stored.update(atlas="Other"), "atlas is 'Other' in the model and 'Phantom' here"),
        (lambda stored: stored["parcel_names"].reverse(), "parcel_names is 'DefaultA_8' in the model"),
        (
            lambda stored: stored["denoising_by_site"]["Birch"][0].update(strategy="36P"),
            "strategy is 36P in the model and input here",
        ),
    ],
)
def test_a_model_refuses_data_that_do_not_match(study, model, change, words):
    description = json.loads((model / "model.json").read_text())
    change(description["provenance"])
    (model / "model.json").write_text(json.dumps(description))
    assert words in study.group("--model", model, "--add-sites", code=65)
    assert words in study.participant("--model", model, "--participant-label", "015", code=65)


@pytest.mark.parametrize(
    "provenance", [None, [], "none", {"coding": 3}, {"coding": {"unheard": 1}}, {"fitted_people": None}], ids=str
)
def test_a_model_whose_provenance_is_damaged_is_named(study, model, provenance):
    (path := model / "model.json").write_text(json.dumps(json.loads(path.read_text()) | {"provenance": provenance}))
    assert f"The model in {model} is damaged" in study.group("--model", model, code=65)
    assert "is damaged" in study.participant("--model", model, "--participant-label", "015", code=65)


def test_a_model_saved_from_python_is_applied_with_a_warning(study, grouped, tmp_path):
    raw, scans, _ = load_matrices(grouped().out, "raw")
    model = ComBat().fit(raw, scans.site, scans[["age", "sex"]])
    model.save(tmp_path / "model")
    assert "does not record its atlas" in study.group("--model", tmp_path / "model")
    assert study.matrix(scans.scan.iloc[-1], "combat") == pytest.approx(
        model.transform(raw, scans.site, scans)[-1], abs=1e-6
    )


def test_a_covariate_that_the_model_needs_is_not_guessed_in_silence(study, model):
    study.change_table(lambda table: table.drop(columns="sex"))
    assert "has not seen sex = unknown" in study.participant("--model", model, "--participant-label", "015")


def test_a_folders_name_is_never_taken_for_a_known_site(study, model):
    study.change_table(lambda table: table[table.site == "Birch"].drop(columns="site"))
    assert "--dataset-name; it knows Alder" in study.group("--model", model, code=65)
    study.group("--model", model, "--dataset-name", "birch")
    assert study.sidecar("sub-015_ses-1_task-rest", "combat")["Site"] == "Birch"


def test_a_new_site_is_fitted_on_the_kind_of_scans_that_the_model_was(study, tmp_path):
    study.change_table(lambda table: table.assign(group=np.where(table.index % 4, "control", "patient")))
    trained = study.copy(tmp_path / "trained")
    trained.change_table(lambda table: table[table.site != "Birch"])
    trained.group("--fit-on", "group=control")
    study.group("--model", trained.out / "models" / "combat", "--add-sites")
    new = study.table("scans").query("site == 'Birch'")
    raw, controls = np.array([study.matrix(scan) for scan in new.scan]), (new.group == "control").to_numpy()
    expected = load_model(trained.out / "models" / "combat").add_site(raw[controls], "Birch", new[controls])
    found = np.array([study.matrix(scan, "combat") for scan in new.scan])
    assert found == pytest.approx(expected.transform(raw, new.site, new), abs=1e-5)
    assert "one condition" in study.group("--fit-on", "group=control", "--fit-on", "sex=F", code=64)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda t: t.assign(sex=t.sex.where(t.site != "Dogwood", (t.sex == "F") + 1)), "writes sex as 1, 2"),
        (lambda t: t.assign(age_months=t.age_months + 100 * (t.site == "Dogwood")), "do not overlap"),
        (lambda t: t.assign(age_months=t.age_months * np.where(t.site == "Cedar", 12, 1)), "Check --age-unit"),
    ],
)
def test_tables_that_do_not_fit_the_model_are_refused_before_anything_is_removed(finished, model, change, words):
    finished.change_table(change)
    before = finished.written()
    assert words in finished.group("--model", model, "--add-sites", code=65)
    assert finished.written() == before


def test_what_the_participant_level_harmonized_outlasts_the_group_level(study, model):
    study.change_table(lambda table: table[table.site == "Birch"].drop(columns="site"))
    printed = study.participant("--model", model, "--dataset-name", "Birch", "--participant-label", "015")
    early = {path: path.stat().st_mtime_ns for path in study.harmonized()}
    study.run("group")
    assert early and early.items() <= study.written().items()
    study.run(*shlex.split(printed.splitlines()[-1])[3:])
    assert early.items() <= study.written().items() and len(study.harmonized()) > len(early)
