import hashlib
import json

import numpy as np
import pytest
from studies import SmallStudy, read_tsv

from bids_mrgan import load_matrices
from bids_mrgan.cohort.columns import read_columns
from bids_mrgan.cohort.output import load_group
from bids_mrgan.cohort.settings import GroupSettings
from bids_mrgan.cohort.study import assemble
from bids_mrgan.demographics.settings import Demographics
from bids_mrgan.derivatives.names import matrix_path
from bids_mrgan.errors import DataError, MissingInputError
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


def assembled(study, **settings):
    def digests(files):
        return [hashlib.sha256(file.read_bytes()).hexdigest() for file in files]

    return assemble(study.series, study.out, GroupSettings(**settings), digests)


def test_pooled_datasets_keep_their_own_tables_people_and_folders(study, other):
    second, truth = other
    before = second.written()
    header = "name,path,age_column,age_unit,state,sex_values,Birth weight column"
    table = pool(study, header, f"Elm,{second.out},days,days,asleep,0=m;1=f,bw")
    assert "neither options nor covariates: state, Birth weight column." in study.group("--pool", table, "--dry-run")
    study.group("--pool", table, "--state-column", "state")
    scans = study.table("scans")
    elm = scans[scans.dataset == "Elm"]
    assert scans.scan.is_unique and set(elm.site) == {"Elm"} and set(elm.state) == {"asleep"}
    assert elm.age.tolist() == pytest.approx((truth.age_months / 12).tolist())
    assert elm.sex.tolist() == truth.sex.tolist()
    assert "from 44 participants" in (study.out / "group.html").read_text()
    assert len(list((study.out / "pooled" / "Elm").rglob("*_desc-combat_relmat.tsv"))) == len(elm)
    assert second.written() == before
    links = json.loads((study.out / "dataset_description.json").read_text())["DatasetLinks"]
    _, name, path = json.loads(next((study.out / "pooled").rglob("*.json")).read_text())["Sources"][0].split(":")
    assert (study.out / links[name] / path).exists()

    columns, _ = read_columns(load_group(study.out), ["Gender", "state"])
    assert columns.Gender.tolist() == scans.sex.tolist() and columns.state.tolist() == scans.state.tolist()
    fc, loaded, parcels = load_matrices(study.out, "combat", memmap=study.folder / "fc.npy")
    assert loaded.scan.tolist() == scans.scan.tolist() and loaded.subject.nunique() == 44
    for row, root in ((0, study.out), (-1, study.out / "pooled" / "Elm")):
        path = matrix_path(root, scans.scan.iloc[row].removeprefix("Elm/"), "Phantom", "combat")
        assert fc[row] == pytest.approx(read_tsv(path, index_col="Node").loc[parcels.name].to_numpy(), abs=1e-6)
    assert (load_matrices(study.out, "raw").fc[0] == study.matrix(scans.scan[0])).all()
    with pytest.raises(MissingInputError, match="Choose from raw, combat"):
        load_matrices(study.out)
    path.unlink()
    with pytest.raises(DataError, match="Run the group level again"):
        load_matrices(study.out, "combat")

    (study.folder / "out.txt").write_text("sub-001")
    assert "Say which" in study.group("--pool", table, "--exclude", study.folder / "out.txt", code=65)
    study.group()
    assert not (study.out / "pooled").exists()


def test_the_report_shows_different_processing_by_site(study, other, tmp_path):
    second = other[0].copy(tmp_path / "second")
    for out, space in ((study.out, "MNI152NLin6Asym"), (second.out, "fsLR")):
        for path in out.rglob("*_record.json"):
            path.write_text(json.dumps(json.loads(path.read_text()) | {"space": space}))
    text = study.group(
        "--pool", pool(study, "name,path,age_column,age_unit,sex_values", "Elm,../second/out,days,d,0=M;1=F")
    )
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


@pytest.mark.parametrize(
    ("name", "shared", "sites"),
    [("2", "", {"series-2", "Elm-2"}), ("Prisma", "", {"series-Prisma", "Elm-Prisma"}), ("SF", "sf=SF", {"SF"})],
)
def test_two_datasets_share_a_site_only_if_the_pool_table_says_so(study, other, tmp_path, name, shared, sites):
    second = other[0].copy(tmp_path / "second")
    second.change_table(lambda table: table.assign(site=name))
    study.change_table(lambda table: table.replace("Birch", name))
    header = "name,path,age_column,age_unit,sex_values,site_values"
    found = assembled(study, pool=pool(study, header, f"Elm,../second/out,days,d,0=M;1=F,{shared}"))
    assert set(found.table.site) == {"Alder", "Cedar", "Dogwood", *sites}


def test_a_pooled_dataset_has_its_own_kind_of_age_columns_and_families(study, other, tmp_path):
    second, truth = other[0].copy(tmp_path / "second"), other[1]
    names = {"participant_id": "child", "session_id": "wave"}
    second.change_table(lambda t: t.assign(t=t.days / 7 + 40, kin=t.participant_id.str[-1]).rename(columns=names))
    study.change_table(lambda t: t.assign(kin=t.participant_id.str[-1], born=36))
    header = "name,path,participant_column,session_column,age_column,age_kind,family_column,site,sex_values"
    table = pool(study, header, "Elm,../second/out,child,wave,t,PMA,kin,Oslo,0=M;1=F")
    found = assembled(study, pool=table, demographics=Demographics(family_column="kin", gestation_column="born"))
    elm, main = found.table.query("dataset == 'Elm'"), found.table.query("dataset != 'Elm'")
    assert elm.age.tolist() == pytest.approx((truth.age_months / 12).tolist()) and set(elm.site) == {"Oslo"}
    assert main.age.tolist() == pytest.approx((simulate_cohort(32).age_months / 12 - 28 / 365.25).tolist())
    assert found.table.cluster.nunique() == 20 and found.uses_gestation and not found.neonatal


def test_numbered_groups_in_two_datasets_must_be_said_to_mean_the_same(study, other):
    study.change_table(lambda table: table.assign(sex=(table.sex == "M") * 1))
    header, row = "name,path,age_column,age_unit,sex_values", f"Elm,{other[0].out},days,d,"
    with pytest.raises(DataError, match=r"both write sex as numbers.*sex_values"):
        assembled(study, pool=pool(study, header, row))
    found = assembled(study, pool=pool(study, header, row + "0=1;1=0"))
    assert (found.traits.sex[found.table.dataset == "Elm"] == "1").tolist() == (other[1].sex == "M").tolist()


def test_a_dataset_that_is_pooled_twice_counts_once(study, tmp_path):
    study.copy(tmp_path / "again")
    found, alone = assembled(study, pool=pool(study, "name,path", "Again,../again/out")), assembled(study)
    assert len(found.scans.table) == 2 * len(alone.table)
    assert found.table.scan.tolist() == alone.table.scan.tolist()
    assert found.scans.table.cluster.nunique() == 32 and not alone.uses_gestation


@pytest.mark.parametrize(
    ("column", "cell", "words"),
    [("age_kinds", "corrected", "Did you mean age_kind"), ("age_kind", "fetal", "birth, postmenstrual, corrected")],
)
def test_a_slip_in_an_option_of_the_pool_table_is_refused(study, other, column, cell, words):
    with pytest.raises(DataError, match=words):
        assembled(study, pool=pool(study, f"name,path,{column}", f"Elm,{other[0].out},{cell}"))


def test_traits_that_datasets_spell_differently_are_refused_until_they_are_translated(study, other, tmp_path):
    second = other[0].copy(tmp_path / "second")
    second.change_table(lambda table: table.assign(DX=np.where(table.index % 4, "HC", "ASD")))
    study.change_table(lambda table: table.assign(diagnosis=np.where(table.index % 4, "control", "patient")))

    def plan(columns, cells, *options, code=0):
        table = pool(study, f"name,path,age_column,age_unit,{columns}", f"Elm,../second/out,days,d,{cells}")
        return study.group("--pool", table, "--dry-run", *options, code=code)

    assert "0, 1 at Elm; F, M at Alder" in plan("", "", code=65)
    assert "0=control; 1=patient" in plan("sex_values", "male is 0", code=65)
    assert "at one site alone or in its own words: DX." in plan("sex_values", "0=M;1=F")
    for options in (["--covariates", "diagnosis"], ["--fit-on", "diagnosis=control"]):
        assert "diagnosis_column" in plan("sex_values", "0=M;1=F", *options, code=65)
        assert "ASD, HC at Elm" in plan("sex_values,diagnosis_column", "0=M;1=F,dx", *options, code=65)
    heading, named = "sex_values,diagnosis_column,diagnosis_values", ("--covariates", "diagnosis")
    assert "add ASD=ASD there" in plan(heading, "0=M;1=F,dx,HC=control", *named, code=65)
    assert "Only Elm has diagnosis = patinet" in plan(heading, "0=M;1=F,dx,HC=control;ASD=patinet", *named)
    text = plan(
        "Sex Values,Diagnosis column,diagnosis_values",
        "0=M;1=F,dx,hc = control; ASD = patient",
        *("--covariates", "diagnosis", "--fit-on", "diagnosis=control"),
    )
    patients = -(-len(other[1]) // 4)
    controls = len(other[1]) - patients
    assert f"{controls} to fit on, diagnosis {controls} control / {patients} patient" in text.partition("Elm: ")[2]
