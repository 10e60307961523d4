import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from browser import opened
from preprocessed import Phantom, signals, write_table

from bids_mrgan.derivatives.names import matrix_path
from bids_mrgan.derivatives.records import RunRecord, ScanRecord, read_records, write_record
from bids_mrgan.reports.subject.page import write_subject_report
from bids_mrgan.workflows.cli.app import main


def test_the_verdict_comes_first_and_users_text_stays_text(phantom):
    markup = "<img src=x onerror=alert(1)> & '%23"
    write_table(
        phantom.table, {"index": range(1, 9), "name": [f"p{n}{markup}" for n in range(8)], "network": [markup] * 8}
    )
    phantom.add("sub-1_task-a", mask=phantom.labels != 3)
    phantom.add("sub-1_task-b", signals(50, 8))
    phantom.add("sub-1_task-c").write_bytes(b"junk")
    assert phantom.run("-p", "24P") == 65
    with opened(phantom.out / "sub-1.html") as page:
        verdicts = page.locator(".verdict").all_inner_texts()
        assert [verdict.split()[0] for verdict in verdicts] == ["Done,", "Excluded.", "Failed."]
        assert "to check: 1 of 8 parcels missing" in verdicts[0]
        assert "keeps 100 s" in verdicts[1]
        assert page.evaluate("[...document.images].map(image => image.alt)") == [
            "The run over time",
            "Parcel coverage",
            "The atlas on this run",
            "Connectivity",
            "The run over time",
        ]
        page.click("summary")
        assert page.inner_text("details p") == f"p2{markup}"


@pytest.fixture
def fitted(both_levels, tmp_path):
    shutil.copytree(both_levels.folder, tmp_path, dirs_exist_ok=True)
    return Phantom(tmp_path)


@pytest.fixture(scope="module")
def both_levels(tmp_path_factory):
    """A ComBat model of two sites, of which the second shares a signal among all its parcels."""
    phantom = Phantom(tmp_path_factory.mktemp("fitted"))
    for number in range(24):
        phantom.add_series(f"sub-{number}_task-rest", signals(100, 8, number) + number % 2 * signals(100, 1, 99))
    people = {"participant_id": [f"sub-{n}" for n in range(24)], "site": [*"AB"] * 12, "age": np.linspace(1, 5, 24)}
    write_table(phantom.bids / "participants.tsv", people)
    assert phantom.run_series() == 0
    assert main([str(phantom.bids), str(phantom.out), "group", "--method", "combat", "--nprocs", "1"]) == 0
    return phantom


def test_a_stored_model_is_applied_at_the_participant_level(fitted, tmp_path, capsys):
    grouped, fitted.out = fitted.out, tmp_path / "new"
    options = ["--model", grouped / "models" / "combat", "--participant-label", 3, 5]
    assert fitted.run_series(*options) == 0
    here, there = (matrix_path(out, "sub-3_task-rest", "Cubes", "combat") for out in (fitted.out, grouped))
    np.testing.assert_allclose(*(pd.read_csv(path, sep="\t", index_col=0) for path in (here, there)), atol=1e-5)
    assert "before and after ComBat" in (fitted.out / "sub-3.html").read_text()

    people = pd.read_csv(fitted.bids / "participants.tsv", sep="\t")
    write_table(fitted.bids / "participants.tsv", people.replace({"site": {"B": "Z"}}))
    assert fitted.run_series(*options) == 65
    assert "Z" in capsys.readouterr().err
    assert fitted.run_series("--model", tmp_path) == 66


def test_a_page_shows_the_groups_row_only_for_the_scan_that_it_was_made_from(fitted):
    assert "Beside the scans of B" in (fitted.out / "sub-3.html").read_text()
    (record,) = read_records(fitted.out, "sub-3")
    write_record(fitted.out, replace(record, frames_kept=record.frames_kept - 1))
    page = write_subject_report(fitted.out, "sub-3").read_text()
    assert "Beside the scans" not in page and "Run the group level" in page


def test_a_reference_scan_has_an_explanation_in_place_of_a_blank_difference(fitted):
    raw, harmonized = (matrix_path(fitted.out, "sub-3_task-rest", "Cubes", method) for method in (None, "combat"))
    assert "ComBat minus raw" in (fitted.out / "sub-3.html").read_text()
    shutil.copyfile(raw, harmonized)
    sidecar = harmonized.with_suffix(".json")
    sidecar.write_text(json.dumps(json.loads(sidecar.read_text()) | {"ReferenceSite": "B"}))
    page = write_subject_report(fitted.out, "sub-3").read_text()
    assert "minus raw" not in page and "its site is the reference" in page


def test_too_few_degrees_of_freedom_are_not_rounded_up_to_enough(tmp_path):
    rule, reason = "degrees_of_freedom", "It leaves 9 degrees of freedom; 10 are needed."
    run = RunRecord("sub-1_task-a", "excluded", reason, degrees_of_freedom=10.0, rule=rule)  # 9.96, as it is stored
    settings = {"strategy": "input"}
    write_record(
        tmp_path,
        ScanRecord(run.run, "excluded", reason, denoising=settings, degrees_of_freedom=10, runs=(run,), rule=rule),
    )
    assert write_subject_report(tmp_path, "sub-1").read_text().count("degrees of freedom") == 1


def test_the_output_of_both_levels_passes_the_bids_validator(fitted):
    fitted.add("sub-x_ses-1_task-rest_run-01")
    assert fitted.run("--participant-label", "x") == 0
    validator = Path(sys.executable).with_name("bids-validator-deno")
    environment = os.environ | {"DENO_NO_UPDATE_CHECK": "1"}
    result = subprocess.run([validator, fitted.out, "--format", "json"], capture_output=True, env=environment)
    assert [issue for issue in json.loads(result.stdout)["issues"]["issues"] if issue["severity"] == "error"] == []
    assert result.returncode == 0
