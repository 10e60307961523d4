import json

import pytest
from studies import SmallStudy

from bids_mrgan.simulate.cohort import simulate_cohort


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    """Another study's sub-001 and so on, with ages in days, sex as a code and no site column."""
    table = simulate_cohort(60, seed=1).query("site == 'Cedar'")
    table["participant_id"] = [f"sub-{n + 1:03d}" for n in table.participant_id.factorize()[0]]
    study = SmallStudy.of(tmp_path_factory.mktemp("other"), table)
    study.change_table(
        lambda t: t.assign(days=t.age_months * 30.4375, sex=(t.sex == "F") * 1).drop(
            columns=["site", "age_months", "state"]
        )
    )
    return study, table


def pool(study, *rows):
    (path := study.folder / "pool.csv").write_text("\n".join(rows))
    return path


def test_pooled_datasets_keep_their_own_tables_people_and_folders(study, other):
    second, truth = other
    before = second.written()
    table = pool(study, "name,path,age_column,age_unit,state", f"Elm,{second.out},days,days,asleep")
    assert "neither options nor covariates: state" in study.group("--pool", table, "--dry-run")
    study.group("--pool", table, "--state-column", "state")
    scans = study.table("scans")
    elm = scans[scans.dataset == "Elm"]
    assert scans.scan.is_unique and set(elm.site) == {"Elm"} and set(elm.state) == {"asleep"}
    assert elm.age.tolist() == pytest.approx((truth.age_months / 12).tolist())
    assert "from 44 subjects" in (study.out / "group.html").read_text()
    assert len(list((study.out / "pooled" / "Elm").rglob("*_desc-combat_relmat.tsv"))) == len(elm)
    assert second.written() == before
    links = json.loads((study.out / "dataset_description.json").read_text())["DatasetLinks"]
    _, name, path = json.loads(next((study.out / "pooled").rglob("*.json")).read_text())["Sources"][0].split(":")
    assert (study.out / links[name] / path).exists()

    (study.folder / "out.txt").write_text("sub-001")
    assert "Say which" in study.group("--pool", table, "--exclude", study.folder / "out.txt", code=65)
    study.group()
    assert not (study.out / "pooled").exists()


def test_the_report_shows_different_processing_by_site(study, other, tmp_path):
    second = other[0].copy(tmp_path / "second")
    for path in second.out.rglob("*_record.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"space": "fsLR"}))
    text = study.group("--pool", pool(study, "name,path,age_column,age_unit", "Elm,../second/out,days,d"))
    assert "Sites differ in denoising or space" in text
    assert (
        "For scans from Elm, parcel time series were supplied already denoised in fsLR"
        in (study.out / "group.html").read_text()
    )


@pytest.mark.parametrize(
    ("row", "code", "words"),
    [
        ("Elm,{out},raw_age", 65, "pooled datasets must"),
        ("Elm,{series},days", 66, "not an output folder"),
        ("../Elm,{out},days", 65, "a name of letters"),
        ("Elm,out,days", 65, "repeats the name or folder"),
    ],
)
def test_faults_in_the_pool_table(study, other, tmp_path, row, code, words):
    second = other[0].copy(tmp_path / "second")
    second.change_table(lambda table: table.assign(raw_age=table.days))
    table = pool(study, "name,path,age_column", row.format(out=second.out, series=second.series))
    assert words in study.group("--pool", table, code=code)


@pytest.mark.parametrize(("name", "sites"), [("2", 5), ("Site 1", 5), ("siteB", 5), ("scanner_03", 5), ("SF", 4)])
def test_two_datasets_share_a_site_only_if_it_has_a_name_of_its_own(study, other, tmp_path, name, sites):
    second = other[0].copy(tmp_path / "second")
    second.change_table(lambda table: table.assign(site=name))
    study.change_table(lambda table: table.replace("Birch", name))
    table = pool(study, "name,path,age_column,age_unit", "Elm,../second/out,days,d")
    assert f"at {sites} sites" in study.group("--pool", table, "--dry-run")
