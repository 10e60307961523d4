import pytest
from test_tables import workbook
from typed_tables import read, write

from bids_mrgan.cohort.settings import Selection
from bids_mrgan.errors import DataError

SCANS = ["sub-01_ses-1", "sub-01_ses-2", "sub-02_ses-1", "sub-03_ses-1"]
RUNS = {
    "sub-02_ses-1_task-rest_run-01": "done",
    "sub-02_ses-1_task-rest_run-02": "excluded",
    "sub-03_ses-1_task-rest_run-01": "done",
    "sub-03_ses-1_task-rest_run-02": "done",
}


def exclude(folder, listing):
    table = "participant_id|session|age\n01|1|1\n01|2|2\n02|1|1\n03|1|1\n04|1|1"
    write(folder, {"participants.tsv": table, "out.txt": listing})
    return read(folder, SCANS, runs=RUNS, selection=Selection(exclude=folder / "out.txt"))


@pytest.mark.parametrize(
    ("listing", "left_out"),
    [
        ("sub-01\n", [0, 1]),
        ("1_ses-2\n02\n", [1, 2]),
        ("sub-01 ses-2\nsub-02, sub-03\n", [1, 2, 3]),
        ("# bad scans\n\nsub-02  # woke up, twice\n# sub-03\n", [2]),
        ("sub-01/ses-2/func/sub-01_ses-2_task-rest_space-T1w_desc-preproc_bold.nii.gz\n", [1]),
        ("D:\\my study\\sub-01\\ses-1\\\n/data/sub-02/\nsub-03.html", [0, 2, 3]),
        ("participant_id,session_id,reason\nsub-01,ses-1,woke up\n#sub-02,,\n", [0]),
        ("scan\nsub-02_ses-1_task-rest\nsub-04\n", [2]),
        ("participant_id,exclude,reason\n1,no,\n2,YES,woke up\n3,,\n99,no,", [2]),
        ("Subject;Include?;mean_fd\n1;1;0,1\n2;0;0,9\n3;TRUE;0,2", [2]),
        ("subject|session|QC\n1|1|pass\n1|2|Fail\n2|1|ok", [1]),
        ("subject,qc_failed\n1,0\n2,1", [2]),
        ("subject,decision\n1,keep\n2,do not use", [2]),
        ("subject,qc\n1,pass\n2,pass", []),
        ("Subject;Notes\n1;exclude\n2;fine\n3;exclude", [0, 1, 3]),
        ("Subject;Comment\n1;Looks good.\n2;drop this one", [2]),
        ("Subject;Notes\n2;bad motion\n3;cried", [2, 3]),
        ("Subject;Exclude;Notes\n1;no;fine\n2;yes;cried", [2]),
        ("subject,site,exclusion_reason\n1,A,moved\n2,B,woke up", [0, 1, 2]),
        ("participant_id,timepoint,reason\nsub-01,2,woke up", [1]),
        ("participant_id,run\nsub-02,1\n", [2]),
        ("participant_id,run\nsub-02,2\n", []),
        ("participant_id,run\nsub-03,1\nsub-03,2\n", [3]),
    ],
)
def test_a_list_leaves_out_what_it_plainly_means(tmp_path, listing, left_out):
    table, _ = exclude(tmp_path, listing)
    assert table.index[table.status != "done"].tolist() == left_out
    assert table.reason.str.contains("woke up").any() == ("woke up" in listing and "exclusion_" not in listing)


@pytest.mark.parametrize(
    ("listing", "message"),
    [
        ("sub-01\nsub-O2\n", "line 2: 'sub-O2' matches no scan"),
        ("sub-01_ses-3", "matches no scan; the study has sub-01_ses-1_task-rest"),
        ("sub-01_sess-2", "matches no scan"),
        ("Pixar/sub-01", "matches no scan"),
        ("sub-01/ses-1/anat/sub-01_ses-1_T1w.nii.gz", "matches no scan"),
        ("sub-01,2", "not one participant or scan"),
        ("sub-03 same as sub-02", "Put # before a remark"),
        ("participant_id,run\nsub-03,2", "joined with sub-03_ses-1_task-rest_run-01.*--bids-filter-file"),
        ("sub-03_ses-1_task-rest_run-2_bold.nii.gz", "joined with"),
        ("participant_id,rating\n1,4\n2,1", "column rating.*Add a column exclude"),
        ("Subject;Notes\n1;exclude\n2;slept well", "line 3: Notes is 'slept well'"),
        ("Subject;Notes\n1;exclude\n2;", "line 3: Notes is 'empty'"),
        ("Subject;Notes\n1;exclude\n2;only two good minutes", "line 3: Notes is 'only two"),
        ("participant_id,sweep\n1,2", "column sweep.*call it session_id"),
        ("participant_id,sweep,exclude\n1,1,no\n1,2,yes", "column sweep.*call it session_id"),
        ("participant_id,exclude\n1,maybe", "line 2: exclude is 'maybe'"),
        ("participant_id,include\n1,yes\n2,", "line 3: include is 'empty'"),
        ("participant_id,notes\n1,good\n2,woke up", "line 3: notes is 'woke up'"),
    ],
)
def test_a_list_that_is_not_plain_is_refused(tmp_path, listing, message):
    with pytest.raises(DataError, match=message):
        exclude(tmp_path, listing)


@pytest.mark.parametrize("rows", [[["sub-02"], [3]], [["Subject"], [2], [3]], [[2], ["sub-03", "# moved"]]])
def test_a_workbook_needs_no_header(tmp_path, rows):
    exclude(tmp_path, "")
    table, _ = read(tmp_path, SCANS, selection=Selection(exclude=workbook(tmp_path / "out.xlsx", Sheet=rows)))
    assert table.index[table.status != "done"].tolist() == [2, 3]


def test_an_empty_list_is_mentioned(tmp_path):
    table, told = exclude(tmp_path, "")
    assert set(table.status) == {"done"} and "lists no one" in told


def test_real_kinds_of_list(shared, tmp_path):
    def left_out(name):
        table, _ = read(
            tmp_path,
            [f"sub-0{n}" for n in range(1, 7)],
            runs={"sub-03_task-rest_run-1": "done", "sub-03_task-rest_run-2": "done"},
            participants=shared / "tables" / "clean.csv",
            selection=Selection(exclude=shared / "tables" / name),
        )
        return table.participant_id[table.status != "done"].tolist()

    assert left_out("exclude-qc-sheet.csv") == ["sub-03"]
    assert left_out("exclude-comments.txt") == ["sub-03", "sub-05"]
    with pytest.raises(DataError, match="--bids-filter-file"):
        left_out("exclude-one-run.csv")
