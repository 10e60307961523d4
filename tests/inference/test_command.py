import contextlib
import io
import json
import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import statsmodels.api as sm
from browser import opened
from studies import SmallStudy, contents, read_tsv

from bids_mrgan import estimate_effect, load_matrices
from bids_mrgan.reports.findings import figures
from bids_mrgan.simulate.cohort import simulate_cohort
from bids_mrgan.workflows.cli import tools

ODD = '=1+<img src="x">$a$'


def stats(study, *options, code=0):
    with contextlib.redirect_stderr(text := io.StringIO()), contextlib.redirect_stdout(text):
        found = tools.main([str(part) for part in ("stats", study.out, "--permutations", 99, "--nprocs", 1, *options)])
    assert found == code, text.getvalue()
    return text.getvalue()


def table(study, name):
    return read_tsv(study.out / "stats" / f"{name}.tsv")


def sidecar(study, name):
    return json.loads((study.out / "stats" / f"{name}.json").read_text())


def skip_group_report(patch):
    patch.setattr("bids_mrgan.reports.group.page._figures", lambda *_: ())
    patch.setattr("bids_mrgan.reports.subject.page.write_subject_report", lambda *_: None)


@pytest.fixture(scope="module")
def grouped(tmp_path_factory):
    """40 simulated children at three sites, after ComBat. Half of one group move more, and some are left out."""
    visits = simulate_cohort(48).query("site != 'Dogwood'").drop(columns="state")
    child, rng = visits.participant_id.str[4:].astype(int), np.random.default_rng(0)
    visits = visits.assign(
        diet=np.where(child % 4 < 2, "breast", "Formula"),
        mean_fd=rng.uniform(0.05, 0.2, len(visits)) + 0.2 * (child % 4 >= 2),
        iq=rng.normal(100, 15, 49).round()[child],
    )
    with pytest.MonkeyPatch.context() as patch:
        skip_group_report(patch)
        study = SmallStudy.of(tmp_path_factory.mktemp("stats"), visits)
        study.change_table(lambda rows: rows.replace("Cedar", ODD))
        study.group("--covariates", "sex", "--max-mean-fd", 0.36)
    return study


@pytest.fixture
def study(grouped, tmp_path, monkeypatch):
    monkeypatch.setattr("bids_mrgan.reports.findings.page._figures", lambda *_: ())
    return grouped.copy(tmp_path / "study")


def test_the_report_opens_offline_and_says_what_goes_with_the_groups(grouped, tmp_path):
    study = grouped.copy(tmp_path / "study")
    printed = stats(study, "--effect", "Diet", "--levels", "breast", "formula", "--name", "diet")
    with opened(study.out / "stats" / "diet.html") as page:
        text, images = page.inner_text("main"), page.locator("img").count()
    assert printed.splitlines()[-2] in text and "no evidence that connectivity differs by Diet" in text
    for words in (
        "Motion differs between the groups",
        "Exclusion differs",
        "did not protect Diet",
        "99 random rotations",
    ):
        assert words in text
    files = list((study.out / "stats" / "diet" / "figures").iterdir())
    assert images == len(files) == 6
    assert any(ODD in "".join(ElementTree.parse(path).getroot().itertext()) for path in files)
    assert f"'{ODD}" in set(table(study, "diet/sites").site)
    about = sidecar(study, "diet/edges")
    assert about["Levels"] == ["breast", "Formula"] and "Formula less breast" in about["Estimate"]
    assert about["Model"] == "Diet + site + s(age) + mean_fd + sex" and about["Method"] == "combat"


def test_the_files_hold_what_the_python_call_gives_and_the_design_repeats_it(study):
    stats(study, "--effect", "sex", "--covariates", "iq", "age")
    fc, scans, parcels = load_matrices(study.out, "raw")
    scans = scans.merge(read_tsv(study.series / "participants.tsv")[["participant_id", "iq"]].drop_duplicates())
    options = {"clusters": scans.subject, "dof": scans.effective_frames, "parcels": parcels, "permutations": 99}
    found = estimate_effect(fc, scans.site, scans[["age", "sex", "mean_fd", "iq"]], "sex", **options)
    results = ["n", "estimate", "se", "statistic", "p", "p_fdr", "p_fwe"]
    for name, first in {"edges": ["parcel_a", "parcel_b"], "networks": ["network_pair"], "parcels": ["parcel"]}.items():
        written = table(study, f"sex/raw/{name}")
        assert list(written)[: len(first) + 7] == first + results
        np.testing.assert_allclose(written[results], getattr(found, name)[results], rtol=1e-4, atol=1e-7)
    assert list(table(study, "sex/components"))[:3] == ["component", "edges", "p_fwe"]
    assert list(table(study, "sex/sites"))[:5] == ["network_pair", "site", "n", "estimate", "se"]

    design, pair = table(study, "sex/design"), table(study, "sex/networks").iloc[0]
    same, rho = design[["cluster"]].to_numpy() == design.cluster.to_numpy(), design.correlation[0]
    covariance = (rho * same + (1 - rho) * np.eye(len(same))) / np.sqrt(np.outer(design.weight, design.weight))
    fit = sm.GLS(table(study, "sex/means")[pair.network_pair], design.iloc[:, 5:], covariance).fit()
    assert rho > 0 and fit.params["effect_1"] == pytest.approx(pair.estimate, rel=1e-3)
    assert sidecar(study, "sex/edges")["HarmonizedWithoutReadingEffect"]


@pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R")
def test_the_manuals_r_code_repeats_the_test(study):
    stats(study, "--effect", "sex")
    pair = table(study, "sex/networks").iloc[1]
    code = re.findall(r"```r\n(.*?)```", (Path(__file__).parents[2] / "docs" / "stats.md").read_text(), re.DOTALL)[0]
    code = code.replace("abide-results/stats/diagnosis", "stats/sex").replace("DefaultA-DefaultA", pair.network_pair)
    code += "cat(one$beta, one$SE, one$p_Satt, joint$p_val)"
    ended = subprocess.run(["Rscript", "-"], input=code, cwd=study.out, capture_output=True, text=True, check=False)
    if "no package called" in ended.stderr:
        pytest.skip("needs clubSandwich")
    found = list(map(float, ended.stdout.split()))
    assert found == pytest.approx([pair.estimate, pair.se, pair.p, pair.p], rel=1e-4), ended.stderr


def test_the_planted_growth_is_found_and_curves_are_drawn(study, monkeypatch):
    def only_values(own, compared, units, _):
        yield "values", figures.values_figure(compared["Raw"], own.sample.table, units)

    monkeypatch.setattr("bids_mrgan.reports.findings.page._figures", only_values)
    assert "connectivity changes with age in" in stats(study, "--effect", "age", "--method", "raw")
    pairs = table(study, "age/networks").set_index("network_pair")
    assert pairs.p_fwe["DefaultA-DefaultA"] <= 0.05 and pairs.lower["DefaultA-DefaultA"] > 0
    assert (study.out / "stats" / "age" / "figures" / "values.svg").exists()


def test_a_result_is_kept_until_its_question_or_its_study_changes(study, monkeypatch):
    stats(study, "--effect", "age:sex")
    first, written = contents(study.out / "stats"), study.written()
    assert (
        "age-by-sex.html" in first and "Report: " in stats(study, "--effect", "age:sex") and study.written() == written
    )
    assert "Set aside 1 earlier result" in stats(study, "--effect", "age:sex", "--unweighted")
    assert "Brought back" in stats(study, "--effect", "age:sex") and contents(study.out / "stats") == first
    skip_group_report(monkeypatch)
    study.group("--covariates", "sex")
    assert not (study.out / "stats").exists() and len(list(study.out.glob("superseded/*/stats/*.html"))) == 2


def test_columns_come_from_the_table_as_it_is_now_or_else_from_the_group_level(study, tmp_path):
    stats(study, "--effect", "sex", "--method", "raw")
    before = table(study, "sex/edges").estimate
    study.change_table(lambda rows: rows.assign(sex=rows.sex.map({"F": "M", "M": "F"})))
    assert "has changed since the group level" in stats(study, "--effect", "gender", "--method", "raw")
    np.testing.assert_allclose(table(study, "sex/edges").estimate, -before, atol=1e-6)

    people = read_tsv(study.series / "participants.tsv").drop_duplicates("participant_id")
    people = people.assign(Score=people.iq.mask(people.index < 6, -9999))[["participant_id", "Score"]]
    people.to_csv(tmp_path / "new.csv", sep=";", index=False)
    (study.series / "participants.tsv").unlink()
    assert "as the group level read it" in stats(study, "--effect", "sex", "--method", "raw")
    assert "--participants" in stats(study, "--effect", "score", code=66)
    printed = stats(study, "--effect", "score", "--participants", tmp_path / "new.csv", "--method", "raw")
    assert "Left out for having no score" in printed


@pytest.mark.parametrize(
    "options, code, words",
    [
        (["--effect", "height"], 65, "has no column 'height'"),
        (["--effect", "scanner"], 65, "confounded with site"),
        (["--effect", "diet", "--levels", "breast", "solids"], 65, "No scan has diet = 'solids'"),
        (["--effect", "iq"], 65, "holds numbers, but also '>130'"),
        (["--effect", "sex", "--method", "transport"], 66, "no transport matrices"),
        (["--effect", "sex", "--name", "../up"], 64, "--name"),
    ],
)
def test_a_refusal_names_its_cause_and_writes_nothing(study, options, code, words):
    study.change_table(
        lambda t: t.assign(scanner=t.site == "Alder", iq=t.iq.astype(object).mask(t.iq == t.iq.max(), ">130"))
    )
    before = contents(study.out)
    assert words in stats(study, *options, code=code) and contents(study.out) == before
