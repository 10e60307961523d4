import json

import pandas as pd
import pytest

from bids_mrgan.cohort.datasets import main_dataset
from bids_mrgan.cohort.roster import Wanted, read_roster
from bids_mrgan.cohort.selection import select
from bids_mrgan.cohort.settings import Selection
from bids_mrgan.demographics.notes import Notes
from bids_mrgan.demographics.settings import Demographics
from bids_mrgan.derivatives.records import ScanRecord
from bids_mrgan.errors import AppError, DataError, MissingInputError

VISITS = ["sub-01_ses-17mo", "sub-01_ses-23mo"]


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(content) if isinstance(content, dict) else content.replace("|", "\t"))
    return folder


def read(folder, scans, *, pipeline="fMRIPrep", traits=(), selection=None, **settings):
    """The table of these scans with their traits, and everything that the user would be told."""
    names = [scan if "task-" in scan else f"{scan}_task-rest" for scan in scans]
    records = [ScanRecord(name, "done", atlas="A", pipeline=pipeline) for name in names]
    notes = Notes()
    roster = read_roster([(main_dataset(folder, folder, Demographics(**settings)), records)], Wanted(traits), notes)
    select(roster, selection or Selection(), notes)
    return roster.table.join(roster.traits), " ".join(notes.facts + notes.warnings)


def sample(shared, name):
    folder = shared / "derivatives" / "participants" / name
    return folder, pd.read_csv(folder / "participants.tsv", sep="\t")


def test_pixar_table_and_its_adults(shared):
    folder, truth = sample(shared, "ds000228")
    table, _ = read(
        folder, truth.participant_id, site_column="Scanlog: Scanner", selection=Selection(age_range=(0, 13))
    )
    assert table.age.tolist() == pytest.approx(truth.Age.tolist())
    assert (table.sex == truth.Gender).all() and (table.site == truth["Scanlog: Scanner"]).all()
    assert ((table.status == "done") == (truth.Child_Adult == "child")).all()


def test_serial_numbers_as_sites(shared):
    folder, truth = sample(shared, "ds000030")
    table, told = read(folder, truth.participant_id, site_column="ScannerSerialNumber")
    assert table.site.value_counts().to_dict() == {"35343": 180, "35426": 92}
    assert (table.sex == truth.gender).all() and "read as years, as BIDS assumes" in told


def test_months_without_a_unit_and_sessions_without_zeros(shared):
    folder, truth = sample(shared, "ds006169")
    scans = [f"{row.participant_id}_ses-{row.session:02d}" for row in truth.itertuples()]
    with pytest.raises(DataError, match=r"reaches 124.*--age-unit"):
        read(folder, scans[:1])
    table, _ = read(folder, scans, age_unit="months")
    assert table.age.tolist() == pytest.approx((truth.age / 12).tolist())
    assert table.sex.tolist() == truth.Sex.astype(str).tolist()


def test_one_age_column_for_each_visit(shared):
    folder, _ = sample(shared, "ds004146")
    table, _ = read(
        folder, ["sub-0001_ses-01", "sub-0001_ses-02", "sub-0002_ses-01", "sub-0002_ses-02", "sub-0003_ses-03"]
    )
    assert table.age.fillna(-1).tolist() == [12, 14, 9, -1, -1]
    assert table.reason.tolist()[2:] == ["", "It has no age.", "It has no age."]


def test_site_inside_the_session_label(shared):
    folder, truth = sample(shared, "ds003416")
    table, _ = read(
        folder, truth.participant_id + "_" + truth.session_id, site_column="session_id", site_pattern=r"s\d[AB]?"
    )
    assert table.site.value_counts().to_dict() == {"s1B": 148, "s1A": 12, "s3": 5, "s2": 4}
    assert table.age.tolist() == pytest.approx(truth.age.tolist(), nan_ok=True)
    assert set(table.sex.dropna()) == {"M", "F"}


def test_sessions_table_without_ages(shared, tmp_path):
    folder, truth = sample(shared, "ds006131")
    files = {"participants.tsv": "participants.tsv", "sub-20188/sub-20188_sessions.tsv": "sub-20188_sessions.tsv"}
    write(tmp_path, {name: (folder / source).read_text() for name, source in files.items()})
    table, told = read(tmp_path, truth.participant_id + "_ses-1")
    assert table.age.tolist() == truth.age.tolist() and set(table.sex) == {"M", "F", "O"}
    assert set(table.site) == {tmp_path.name} and "no site column" in told


MONTHS = {"age": {"Units": "months"}}


@pytest.mark.parametrize(
    "files",
    [
        {
            "participants.tsv": "participant_id|session_id|age\nsub-01|ses-17mo|17\nsub-01|ses-23mo|23",
            "participants.json": MONTHS,
        },
        {"participants.tsv": "participant_id|session|age|age_months\n01\u200b|17mo|1|17\n01|23mo|1|23\0"},
        {"participants.csv": "Subject;Visit;Age (Months)\r\n1;17MO;17,0\r\n;;\r\n1;23mo;23,0\r\n"},
        {"participants.tsv": "participant_id|age_months_ses-17mo|age_months_ses-23mo\n01|17|23"},
        {"participants.tsv": f"participant_id|session|age_days\n01|17mo|{17 * 30.4375}\n01|23mo|{23 * 30.4375}"},
        {"sub-01/sub-01_sessions.tsv": "session_id|age\nses-17mo|17\nses-23mo|23", "sessions.json": MONTHS},
        {
            "participants.tsv": "participant_id|age\nsub-01|1",
            "sub-01/sub-01_sessions.tsv": "session_id|age_months\nses-17mo|17\nses-23mo|23",
        },
        {
            "sub-01/ses-17mo/sub-01_ses-17mo_scans.tsv": "filename|age_months\nanat/sub-01_ses-17mo_T2w.nii.gz|17",
            "sub-01/ses-23mo/sub-01_ses-23mo_scans.tsv": "filename|age_months\nanat/sub-01_ses-23mo_T2w.nii.gz|22.5\n"
            "func/sub-01_ses-23mo_task-rest_bold.nii.gz|23",
        },
    ],
)
def test_p04_each_session_gets_its_own_age_in_years(tmp_path, files):
    table, _ = read(write(tmp_path, files), VISITS)
    assert table.age.tolist() == pytest.approx([17 / 12, 23 / 12])


def test_p04_without_a_unit_years_are_stated_or_demanded(tmp_path):
    write(tmp_path, {"participants.tsv": "participant_id|session_id|age\nsub-01|ses-17mo|17\nsub-01|ses-23mo|23"})
    table, told = read(tmp_path, VISITS)
    assert table.age.tolist() == [17, 23] and "read as years" in told
    with pytest.raises(DataError, match=r"infant pipeline.*--age-unit"):
        read(tmp_path, VISITS, pipeline="NiBabies")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"participants.tsv": "participant_id|age\nsub-01|1.5"}, "repeat visits .* single age"),
        ({"participants.tsv": "participant_id|age\nsub-01|1.5\nsub-01|2"}, "two ages: 1.5 on line 2 and 2 on line 3"),
        ({"participants.tsv": "participant_id|age_years|age_months\nsub-01|4|3"}, "disagree.*--age-column"),
        ({"participants.tsv": "participant_id|age\nsub-01|-999"}, "line 2: age is '-999'"),
        ({"participants.tsv": "participant_id|age\nsub-01|6 months"}, "line 2: age is '6 months'"),
        ({"participants.tsv": "participant_id|age_days\nsub-01|1,234"}, "'1,234'"),
        ({"participants.tsv": "participant_id|age_years\nsub-01|400"}, "400 years, which is impossible"),
        ({"participants.tsv": "participant_id|gestation\nsub-01|40"}, "no column 'age'.*--age-column"),
        ({"participants.tsv": "child|age\nsub-01|4"}, "no column 'participant_id'"),
        (
            {
                "participants.tsv": "participant_id|age_weeks\nsub-01|4",
                "participants.json": {"age_weeks": MONTHS["age"]},
            },
            "does not fit",
        ),
        (
            {
                "participants.tsv": "participant_id|session_id|age_months\nsub-01|ses-17mo|12",
                "sub-01/sub-01_sessions.tsv": "session_id|age_months\nses-17mo|17",
            },
            "two ages",
        ),
        (
            {
                "participants.tsv": "participant_id|session|age_months\n01|17mo|17",
                "sub-01/sub-01_sessions.tsv": "session_id|age\nses-23mo|23",
            },
            "has no unit, while age_months",
        ),
        ({"participants.tsv": "participant_id|session|age|site\n01|17mo|1|A\n01|17mo|1|B"}, "more than one site"),
    ],
)
def test_what_cannot_be_right_gets_a_message(tmp_path, files, message):
    with pytest.raises(DataError, match=message):
        read(write(tmp_path, files), VISITS)


def test_no_table_at_all(tmp_path):
    with pytest.raises(MissingInputError, match="--participants"):
        read(tmp_path, VISITS)


def test_a_single_age_moves_on_with_the_dates_of_the_visits(tmp_path):
    dates = "session_id|acq_time\nses-17mo|2020-01-01T10:00:00\nses-23mo|2020-07-02T10:00:00"
    write(tmp_path, {"participants.tsv": "participant_id|age\nsub-01|1.5", "sub-01/sub-01_sessions.tsv": dates})
    table, told = read(tmp_path, VISITS)
    assert table.age.tolist() == pytest.approx([1.5, 2], abs=0.002) and "acq_time" in told


def test_a_visit_without_an_age_does_not_borrow_the_persons(tmp_path):
    sessions = "session_id|age\nses-17mo|1.4\nses-23mo|n/a"
    write(tmp_path, {"participants.tsv": "participant_id|age\nsub-01|1.4", "sub-01/sub-01_sessions.tsv": sessions})
    assert read(tmp_path, VISITS)[0].reason.tolist() == ["", "It has no age."]


def test_labels_match_loosely_only_where_that_is_safe(tmp_path):
    write(tmp_path, {"participants.tsv": "participant_id|age\n1|1\n50642|2\nSUB-ab|3"})
    table, _ = read(tmp_path, ["sub-1", "sub-01", "sub-0050642", "sub-AB"])
    assert table.age.fillna(-1).tolist() == [1, -1, 2, 3]
    assert "no row of the table" in table.reason[1]


def test_sites_codes_and_gaps(tmp_path):
    rows = (
        "participant_id|Age|Site|Gender\n1|1|New York|1\n2|1|new york |2\n3|1|NewYork|2.0\n4|1|New York|NA\n5|1|n/a|1"
    )
    write(
        tmp_path, {"participants.tsv": rows, "participants.json": {"Gender": {"Levels": {"1": "Male", "2": "Female"}}}}
    )
    table, told = read(tmp_path, [f"sub-{n}" for n in range(1, 6)])
    assert table.site[:4].tolist() == ["New York"] * 4 and table.sex.fillna("").tolist() == ["M", "F", "F", "", "M"]
    assert table.reason[4] == "It has no site." and "sub-5" in told


def test_state_comes_from_the_scans_own_row(tmp_path):
    rows = "filename|state\nfunc/sub-01_task-rest_bold.nii.gz|asleep\nfunc/sub-01_task-movie_bold.nii.gz|awake"
    write(tmp_path, {"participants.tsv": "participant_id|age\nsub-01|3", "sub-01/sub-01_scans.tsv": rows})
    assert read(tmp_path, ["sub-01_task-rest", "sub-01_task-movie"], traits=("state",))[0].state.tolist() == [
        "asleep",
        "awake",
    ]


@pytest.mark.parametrize(
    ("listing", "kept"),
    [
        ("sub-01\n", [False, False, True]),
        ("1_ses-2\n02\n", [True, False, False]),
        ("participant_id,session_id,reason\nsub-01,ses-1,woke up\n", [False, True, True]),
        ("scan\nsub-02_ses-1_task-rest\nsub-99\n", [True, True, False]),
        ("", [True, True, True]),
    ],
)
def test_exclusion_lists(tmp_path, listing, kept):
    write(tmp_path, {"participants.tsv": "participant_id|session|age\n01|1|1\n01|2|2\n02|1|1", "out.txt": listing})
    table, told = read(
        tmp_path, ["sub-01_ses-1", "sub-01_ses-2", "sub-02_ses-1"], selection=Selection(exclude=tmp_path / "out.txt")
    )
    assert (table.status == "done").tolist() == kept
    assert ("lists no one" in told) == (not listing)
    assert ("woke up" in table.reason[0]) == ("woke" in listing) and ("sub-99" in told) == ("99" in listing)


def test_motion_limit_uses_the_table_for_series(tmp_path):
    write(tmp_path, {"participants.tsv": "participant_id|age|mean_fd\n1|1|0.1\n2|1|0.6\n3|1|n/a"})
    table, _ = read(tmp_path, ["sub-1", "sub-2", "sub-3"], selection=Selection(max_mean_fd=0.5))
    assert table.status.tolist() == ["done", "excluded", "excluded"] and table.poor_quality.tolist() == [
        False,
        True,
        False,
    ]
    with pytest.raises(AppError, match="--task-id movie"):
        read(tmp_path, ["sub-1"], selection=Selection(tasks=("movie",)))
