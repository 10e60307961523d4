import json
import shutil
import subprocess
import sys

import pytest

from bids_mrgan.cohort.apply import Application
from bids_mrgan.derivatives.names import matrix_path, record_path
from bids_mrgan.workflows.cli.tools import main as tools

SCAN = "sub-015_ses-1_task-rest"


def test_the_same_command_does_only_what_is_missing(study):
    study.group()
    before, lost = study.written(), matrix_path(study.out, SCAN, "Phantom", "combat")
    content = lost.read_bytes()
    assert "Fitting" not in study.group() and study.written() == before
    lost.unlink()
    shutil.rmtree(study.out / ".work")
    assert "Fitting" not in study.group()
    assert {path for path, time in study.written().items() if time != before[path]} == {lost, lost.with_suffix(".json")}
    assert lost.read_bytes() == content


def test_a_new_cohort_replaces_everything_that_the_old_model_wrote(study):
    study.group("--method", "combat", "transport")
    old = study.sidecar(SCAN, "combat")["ModelId"]
    study.group("--age-range", 0, 4)
    used = study.table("scans").query("status == 'done'").scan
    assert study.harmonized() == sorted(matrix_path(study.out, scan, "Phantom", "combat") for scan in used)
    assert old not in {study.sidecar(scan, "combat")["ModelId"] for scan in used}
    assert not (study.out / "models" / "transport").exists()
    assert len(list((study.out / "models" / "superseded").glob("*/model.json"))) == 2


def test_another_methods_results_stay_while_they_are_current(study):
    study.group()
    before = {path: time for path, time in study.written().items() if "combat" in str(path.relative_to(study.folder))}
    study.group("--method", "transport")
    assert before.items() <= study.written().items()


def test_a_changed_input_is_never_mixed_in(study):
    study.group()
    (series,) = study.series.rglob(f"{SCAN}*.tsv")
    series.write_text("".join(series.read_text().splitlines(keepends=True)[:-20]))
    assert SCAN in study.group(code=65)
    row = study.table("scans").set_index("scan").loc[SCAN]
    assert row.status == "failed" and "has changed" in row.reason
    assert (
        SCAN not in set(study.table("networks").scan) and not matrix_path(study.out, SCAN, "Phantom", "combat").exists()
    )
    study.participant()
    study.group()
    assert SCAN in set(study.table("networks").scan)


def test_a_subject_that_never_ran_is_named(study):
    shutil.rmtree(study.out / "sub-003")
    assert "sub-003/ses-1" in study.group()


def test_a_damaged_model_is_fitted_again(study):
    study.group()
    expected = study.matrix(SCAN, "combat")
    next((study.out / "models" / "combat").glob("*.safetensors")).write_bytes(b"")
    study.group()
    assert (study.matrix(SCAN, "combat") == expected).all()


@pytest.mark.parametrize("written", [0, 20])
def test_an_interrupted_run_leaves_nothing_outdated_and_resumes(study, monkeypatch, written):
    study.group()
    write = Application.write

    def interrupted(self, row, matrix):
        if row == written:
            raise OSError(28, "No space left on device")
        write(self, row, matrix)

    with monkeypatch.context() as patch:
        patch.setattr(Application, "write", interrupted)
        study.group("--reference-site", "Birch", code=74)
    assert len(study.harmonized()) == written and not (study.out / "group.html").exists()
    text = study.group("--reference-site", "Birch")
    assert f"Harmonizing {len(study.harmonized()) - written} scans" in text
    assert (study.matrix(SCAN, "combat") == study.matrix(SCAN)).all()


def test_a_second_job_in_the_same_folder_is_refused(study):
    hold = "import fcntl, sys; fcntl.lockf(f := open(sys.argv[1], 'a'), fcntl.LOCK_EX); print(flush=True); input()"
    command = [sys.executable, "-c", hold, study.out / "logs" / ".group.lock"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        assert "Another group job" in study.group(code=75)
        other.communicate(b"\n")


def test_a_scan_denoised_unlike_its_site_is_not_mixed_in(study):
    path = record_path(study.out, SCAN)
    record = json.loads(path.read_text())
    path.write_text(json.dumps(record | {"denoising": record["denoising"] | {"strategy": "24P"}}))
    assert SCAN in study.group()
    row = study.table("scans").set_index("scan").loc[SCAN]
    assert row.status == "excluded" and "strategy is 24P, not input" in row.reason


@pytest.mark.parametrize(("space", "status"), [("MNI152NLin2009cAsym", "done"), ("fsLR", "excluded")])
def test_a_surface_is_not_mixed_into_a_site_of_volumes(study, space, status):
    for path in study.out.rglob("*_record.json"):
        own = space if path == record_path(study.out, SCAN) else "MNI152NLin6Asym"
        path.write_text(json.dumps(json.loads(path.read_text()) | {"space": own}))
    study.group()
    scans = study.table("scans").set_index("scan")
    assert scans.status[SCAN] == status and (scans.status.drop(SCAN) == "done").all()


def test_redoing_a_scan_sets_aside_the_group_results_that_used_it(study):
    study.group()
    (own := study.out / "group" / "notes.txt").write_text("mine")
    report = (study.out / "group.html").read_bytes()
    matrix_path(study.out, SCAN, "Phantom").unlink()
    study.participant()
    assert (study.out / "group.html").exists()  # the scan came out as before

    study.participant("--min-time", 200, "--participant-label", "015")
    assert not (study.out / "group.html").exists()
    assert [path for path in (study.out / "group").iterdir() if path.is_file()] == [own]
    (kept,) = study.out.glob("group/superseded/*/")
    assert (kept / "group.html").read_bytes() == report and (kept / "group" / "networks.json").exists()


def test_age_predictions_are_set_aside_when_the_study_changes(study):
    study.group()
    assert tools(["evaluate", str(study.out), "--train", "Alder", "--test", "Birch", "--name", "task"]) == 0
    study.group("--split-by")
    assert len(list(study.out.glob("evaluate/task_*"))) == 4
    study.group("--age-range", 0, 4)
    assert not list(study.out.glob("evaluate/task_*"))
    assert len(list(study.out.glob("evaluate/superseded/*/task_*"))) == 4


def test_more_sites_than_memory_allows_are_refused_before_anything_is_written(study):
    before = study.written()
    assert "--method combat" in study.group("--method", "transport", "--mem-mb", 1, code=64)
    assert study.written() == before
