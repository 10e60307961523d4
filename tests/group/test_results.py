import numpy as np
import pandas as pd
import pytest
from studies import SmallStudy

from bids_mrgan import ComBat, load_matrices, load_model
from bids_mrgan.cohort.output import load_group
from bids_mrgan.derivatives.names import matrix_path
from bids_mrgan.derivatives.results import cache_of
from bids_mrgan.errors import DataError
from bids_mrgan.simulate.cohort import simulate_cohort


def test_outputs_are_those_of_the_python_interface(study):
    study.group("--method", "combat", "transport")
    scans = study.table("scans")
    assert list(scans)[:9] == [
        "scan",
        "dataset",
        "participant_id",
        "session_id",
        "task",
        "site",
        "age",
        "status",
        "reason",
    ]
    raw = np.array([study.matrix(scan) for scan in scans.scan])
    expected = ComBat().fit_transform(raw, scans.site, scans[["age", "sex"]], scans.participant_id)
    assert np.array([study.matrix(scan, "combat") for scan in scans.scan]) == pytest.approx(expected, abs=1e-5)
    transported = load_model(study.out / "models" / "transport").transform(
        raw[-3:], scans.site[-3:], dof=scans.effective_frames[-3:]
    )
    assert study.matrix(scans.scan.iloc[-1], "transport") == pytest.approx(transported[-1], abs=1e-5)

    networks = study.table("networks").set_index(["method", "scan", "network_pair"]).mean_z
    assert len(networks) == 3 * len(scans) * 21
    assert networks["combat", scans.scan.iloc[-1], "VisCent-SomMotA"] == pytest.approx(
        expected[-1, :8, 16:24].mean(), abs=1e-5
    )
    curves = study.table("trajectories").query(
        "method == 'combat' and site == 'all' and network_pair == 'DorsAttnA-DorsAttnA'"
    )
    assert curves.fit.iloc[-1] - curves.fit.iloc[0] > 0.25 and (curves.lower < curves.fit).all()
    measures = study.table("harmonization").pivot(index="measure", columns="method", values="value")
    assert measures.loc["site_effect", "transport"] < measures.loc["site_effect", "raw"] / 2
    assert all(path.with_suffix(".json").exists() for path in (study.out / "group").glob("*.tsv"))
    for method in ("raw", "combat", "transport"):  # the cache holds one triangle, and the TSV files both
        assert (
            load_matrices(study.out, method).fc[-1] == study.matrix(scans.scan.iloc[-1], method.removeprefix("raw"))
        ).all()


def test_everyone_is_held_out_once_and_measured_by_a_model_that_never_saw_them(tmp_path):
    study = SmallStudy.of(tmp_path, simulate_cohort(48))
    study.group()
    scans = study.table("scans")
    raw, covariates = np.array([study.matrix(scan) for scan in scans.scan]), scans[["age", "sex"]]
    assert scans.held_out.all() and scans.groupby("participant_id").fold.nunique().max() == 1
    values = np.empty((len(scans), 48 * 47 // 2))
    for held in (scans.fold.to_numpy() == fold for fold in (1, 2, 3)):
        model = ComBat().fit(raw[~held], scans.site[~held], covariates[~held], scans.participant_id[~held])
        values[held] = model.transform(raw[held], scans.site[held], covariates[held])[:, *np.triu_indices(48, 1)]
        values[held] -= values[held].mean(0)
    left, sizes, _ = np.linalg.svd(values, full_matrices=False)
    found = study.table("embedding").query("method == 'combat'")
    assert found.pc1.abs().to_numpy() == pytest.approx(np.abs(left[:, 0] * sizes[0]), abs=1e-3)
    measures = study.table("harmonization").set_index(["method", "measure"])
    assert measures.upper["combat", "site_effect"] < measures.lower["raw", "site_effect"]


def test_matrices_that_have_read_covariates_say_so_and_a_covbat_model_is_kept_apart(study):
    study.group("--method", "covbat", "transport")
    scan = study.table("scans").scan.iloc[-1]
    assert [study.sidecar(scan, method)["CovariatesReadIntoMatrix"] for method in ("covbat", "transport")] == [
        ["age", "sex"],
        [],
    ]
    assert (study.sidecar(scan, "covbat")["ReferenceSite"], study.sidecar(scan, "transport")["ReferenceSite"]) == (
        None,
        "Alder",
    )
    assert (study.out / "group.html").read_text().count("must not be used to predict") == 1
    assert [path.name for path in (study.out / "models").iterdir()] == ["transport"]
    assert (load_matrices(study.out, "covbat").fc[-1] == study.matrix(scan, "covbat")).all()
    assert "Fitting" not in study.group("--method", "covbat", "transport")


def test_one_site_still_reports(study):
    study.change_table(lambda table: table.drop(columns="site"))
    assert "nothing to harmonize" in study.run("group")
    assert "nothing to harmonize" in (study.out / "group.html").read_text()
    assert not study.harmonized() and set(study.table("trajectories").method) == {"raw"}


def test_method_none_writes_no_matrices_but_compares_with_combat(study):
    study.group("--method", "none")
    assert not study.harmonized() and not (study.out / "models").exists()
    assert set(study.table("networks").method) == {"raw", "combat"}


def test_dry_run_writes_nothing(study):
    before = study.written()
    assert "32 subjects at 4 sites" in study.group("--dry-run")
    assert study.written() == before


def test_later_tools_get_the_cohort_and_refuse_changed_matrices(study):
    study.group("--age-range", 0, 4)
    output, used = load_group(study.out), study.table("scans").query("status == 'done'")
    assert output.table.scan.tolist() == used.scan.tolist() and list(output.covariates) == ["age", "sex"]
    assert np.array_equal(
        output.matrices("raw", cache_of(study.out))[np.array([2])][0], study.matrix(used.scan.iloc[2])
    )
    matrix_path(study.out, used.scan.iloc[0], "Phantom").write_text("")
    with pytest.raises(DataError, match="has changed or gone"):
        output.matrices("raw", cache_of(study.out))


def test_a_site_name_cannot_become_a_formula(study):
    study.change_table(lambda table: table.replace("Birch", "=1+1"))
    study.group()
    assert "'=1+1" in set(study.table("scans").site) & set(study.table("trajectories").site)
    assert pd.api.types.is_float_dtype(study.table("site_means").change)


def test_the_report_looks_for_its_surface_in_the_atlas_folder(study, tmp_path, monkeypatch):
    folders = []
    monkeypatch.setattr("bids_mrgan.reports.group.page._figures", lambda *given: folders.append(given[-1]) or ())
    study.group("--atlas-dir", tmp_path / "atlases")
    assert folders == [tmp_path / "atlases"]
