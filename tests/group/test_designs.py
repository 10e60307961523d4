import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from studies import SmallStudy

from bids_mrgan import ComBat, load_model
from bids_mrgan.cohort.folds import NEVER, choose_folds
from bids_mrgan.cohort.output import load_group
from bids_mrgan.cohort.settings import Training
from bids_mrgan.demographics.notes import Notes
from bids_mrgan.reports.group.verdict import verdict
from bids_mrgan.simulate.cohort import simulate_cohort


def number(table):
    return table.participant_id.str[4:].astype(int)


@pytest.mark.parametrize(
    ("change", "options", "words"),
    [
        (lambda t: t.assign(scanner=t.site.str[0]), ["--covariates", "scanner"], ["'scanner' is confounded with site"]),
        (lambda t: t.assign(age_years=t.age_months / 12), ["--covariates", "age_years"], ["'age_years' repeats 'age'"]),
        (lambda t: t.assign(age_months=t.age_months + 100 * (t.site == "Cedar")), [], ["'Cedar'", "do not overlap"]),
        (lambda t: t, ["--covariates", "iq"], ["no column 'iq'", "age_months"]),
        (lambda t: t.assign(iq=[*range(80, 79 + len(t)), "?"]), ["--covariates", "iq"], ["iq holds numbers", "'?'"]),
        (lambda t: t, ["--reference-site", "Elm"], ["'Elm'", "'Alder'"]),
        (lambda t: t, ["--fit-on", "sex=x"], ["sex = x", "F, M"]),
        (lambda t: t, ["--site-column", "participant_id"], ["Every site is too small"]),
        (lambda t: t.assign(participant_id="P" + t.participant_id), [], ["no row for sub-001", "'Psub-001'"]),
        (lambda t: t, ["--age-range", -0.3, -0.1], ["No scan is left", "-0.3 to -0.1"]),
        (lambda t: t, ["--age-range", 20, 30], ["No scan is left", "--age-range"]),
    ],
)
def test_designs_that_cannot_be_fitted_are_refused_by_name(study, change, options, words):
    study.change_table(change)
    before = study.written()
    message = study.group(*options, code=65)
    assert all(word in message for word in words), message
    assert study.written() == before


def test_a_small_site_is_set_aside_by_name(study):
    study.change_table(lambda table: table.assign(site=table.site.mask(number(table) <= 3, "Tiny")))
    assert "Tiny (3); a site needs at least 5 participants" in study.group()
    scans = study.table("scans")
    tiny = scans.site == "Tiny"
    assert tiny.sum() >= 5 and scans.reason[tiny].str.contains("too small").all()
    assert len(study.harmonized()) == len(scans) - tiny.sum()


def test_fit_on_controls_and_apply_to_everyone(study):
    study.change_table(lambda table: table.assign(status=np.where(number(table) % 5, "Control", "patient")))
    study.group("--fit-on", "status=control", "--covariates", "--reference-site", "birch")
    scans = study.table("scans")
    raw, controls = np.array([study.matrix(scan) for scan in scans.scan]), scans.fit.to_numpy()
    assert (controls == (scans.status_in_table == "Control")).all() and len(study.harmonized()) == len(scans)
    model = ComBat("Birch").fit(
        raw[controls], scans.site[controls], scans[["age"]][controls], scans.participant_id[controls]
    )
    patient = np.flatnonzero(~controls)[-1]
    assert study.matrix(scans.scan[patient], "combat") == pytest.approx(
        model.transform(raw, scans.site, scans[["age"]])[patient], abs=1e-5
    )


def test_named_covariates_keep_their_kind_and_a_gap_has_its_reason(study):
    study.change_table(lambda t: t.assign(group=number(t) % 3, score=(number(t) * 7 % 11 / 2).mask(number(t) == 1)))
    study.group("--covariates", "group", "score", "--state-column", "state")
    design = load_model(study.out / "models" / "combat").design_
    assert design.levels == {"group": ["0", "1", "2"], "state": ["asleep", "awake"]} and list(design.scales) == [
        "score"
    ]
    assert study.table("scans").reason[0] == "It has no score."
    assert set(study.table("trajectories_split").column) == {"group", "state", "sex"}


def test_a_site_without_sexes_is_taken_to_have_the_usual_mix(study):
    study.change_table(lambda table: table.assign(sex=table.sex.mask(table.site == "Cedar")))
    assert "unknown at Cedar" in study.group()
    assert set(study.table("scans").status) == {"done"}
    scans, covariates = study.table("scans"), load_group(study.out).covariates
    boys = (scans.sex.dropna() == "M").mean()
    expected = scans.sex.map({"F": 0, "M": 1}).fillna(boys)
    assert covariates.sex.tolist() == pytest.approx(expected if boys <= 0.5 else 1 - expected)
    assert "sex" in study.sidecar(scans.scan[0], "combat")["Protected"]
    before = study.matrix(scans.scan.iloc[-10], "combat")
    study.group("--model", study.out / "models" / "combat")
    assert (study.matrix(scans.scan.iloc[-10], "combat") == before).all()


def test_task_is_protected_within_sites_and_removed_where_site_fixes_it(tmp_path):
    table = simulate_cohort(32)
    table["task"] = np.where(table.site == "Dogwood", "pixar", np.where(table.index % 3, "rest", "movie"))
    study = SmallStudy.of(tmp_path, table)
    for text in (study.group(), (study.out / "group.html").read_text()):
        assert "Task is confounded with site" in text and "pixar at Dogwood" in text
    sidecar = study.sidecar(study.table("scans").scan.iloc[-1], "combat")
    assert "task" in sidecar["Protected"] and sidecar["RemovedWithSite"] == ["task"]
    assert load_model(study.out / "models" / "combat").design_.levels["task"] == ["movie", "rest"]
    assert set(study.table("trajectories").query("site == 'all'").task) == {"rest", "movie", "pixar"}


def test_state_that_repeats_task_does_not_stop_the_run(study):
    study.change_table(lambda table: table.assign(state=table.sex))
    assert "sex is not protected in its own right" in study.group("--state-column", "state")


def test_a_scan_copied_under_another_name_counts_once(study):
    scan = "_ses-1_task-rest_atlas-Phantom_timeseries"
    (folder := study.series / "sub-099" / "ses-1" / "func").mkdir(parents=True)
    for suffix in (".tsv", ".json"):
        shutil.copy(study.series / f"sub-001/ses-1/func/sub-001{scan}{suffix}", folder / f"sub-099{scan}{suffix}")
    study.change_table(lambda t: pd.concat([t, t[:1].assign(participant_id="sub-099")]))
    study.participant()
    assert "sub-099_ses-1_task-rest of sub-001_ses-1_task-rest" in study.group()
    scans = study.table("scans")
    assert scans.scan[scans.status != "done"].tolist() == ["sub-099_ses-1_task-rest"]
    assert len(study.harmonized()) == len(scans) - 1
    study.change_table(lambda t: t.assign(age_months=t.age_months.mask(number(t) == 99, 50)))
    assert "identical matrices, but are aged" in study.group(code=65)


@pytest.mark.parametrize(
    "options",
    [
        ["--covariates", "sleep_state", "--fit-on", "Sleep State=asleep"],
        ["--covariates", "sleep_state", "SLEEP_STATE", "--split-by", "Sleep_state", "Site"],
        ["--state-column", "Sleep_State", "--split-by", "sleep_state"],
    ],
)
def test_a_column_may_be_typed_in_several_ways(study, options):
    study.change_table(lambda table: table.assign(sleep_state=np.where(number(table) % 8, "asleep", "awake")))
    assert "sleep_state" in study.group(*options, "--dry-run").lower()


def test_the_reason_that_no_one_is_held_out_is_given():
    table = pd.DataFrame({"site": [*"AB" * 9], "subject": range(18), "cluster": range(18), "fit": True})
    covariates, notes = pd.DataFrame(np.random.default_rng(0).random((18, 6)), columns=[*"uvwxyz"]), Notes()
    assert set(choose_folds(table, covariates, np.ones(18, bool), Training(), 8, notes)) == {NEVER}
    assert "12 participants are too few to estimate site and the covariates 'u'" in notes.warnings[0]
    assert "too few participants" in notes.fit_obstacle


def test_the_verdict_blames_ages_when_the_sites_overlap_in_one_scan(study):
    """A fit can be made with the scan that joins two sites' ages, and so the fold that holds it out has none."""

    def ages(table):
        table = table.assign(site=np.where(number(table) % 2, "Young", "Old"), age=1 + number(table) / 100)
        return table.assign(age=table.age + 5 * (table.site == "Old") + 5.2 * (number(table) == 1))

    study.change_table(ages)
    text = study.group("--age-unit", "years")
    assert "not checked, because the sites&#39; ages overlap too little" in (study.out / "group.html").read_text()
    assert "do not overlap" in text and "too few participants" not in text.lower()


def test_the_methods_say_how_many_ages_could_not_be_corrected(study):
    study.change_table(lambda table: table.assign(gestational_age=np.where(table.site == "Alder", 38, np.nan)))
    study.group("--method", "none")
    others = (study.table("scans").site != "Alder").sum()
    assert f"Gestation was not given for {others} scans" in (study.out / "group.html").read_text()


@pytest.mark.parametrize(("after", "tone"), [(0.005, "done"), (0.0139, "warning"), (0.015, "warning")])
def test_a_new_sites_correction_is_a_success_only_if_its_gap_fell(after, tone):
    gaps = {"Elm": {"raw": [0.016, 0.014], "combat": [after, 0.014]}}
    study = SimpleNamespace(methods=["combat"], reference_site="Alder")
    assert verdict(SimpleNamespace(metrics={}, new_site_gaps=gaps, main_method="combat", study=study)).tone == tone
