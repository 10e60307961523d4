import numpy as np
import pandas as pd
import pytest
from studies import SmallStudy
from typed_tables import read, read_columns, write

from bids_mrgan.cohort.settings import GroupSettings
from bids_mrgan.cohort.study import assemble
from bids_mrgan.demographics.settings import Demographics, postmenstrual_weeks
from bids_mrgan.demographics.sheets import ScanId
from bids_mrgan.demographics.traits import scan_ages
from bids_mrgan.errors import DataError
from bids_mrgan.simulate.cohort import simulate_cohort

# Three babies: weeks of gestation at birth, and postmenstrual weeks at the scan.
BORN, SCANNED = np.array([26, 32, 40]), np.array([29, 41, 44])
SINCE_BIRTH, SINCE_DUE = SCANNED - BORN, SCANNED - 40
WEEK = 7 / 365.25


def weeks(table):
    return (table.age / WEEK + 40).tolist()


def test_real_newborns_as_their_table_stands(shared, tmp_path):
    truth = pd.read_csv(path := shared / "neonates" / "scans.tsv", sep="\t")
    table, told = read(tmp_path, truth.participant_id + "_" + truth.session_id, participants=path, infant=True)
    assert weeks(table) == pytest.approx(truth.scan_age.tolist()) and set(table.status) == {"done"}
    assert postmenstrual_weeks(table.age).tolist() == pytest.approx(truth.scan_age.tolist())
    assert table.age_corrected.all() and "scan_age is postmenstrual age" in told


@pytest.mark.parametrize(
    "flags", [{}, {"age_unit": "weeks"}, {"age_kind": "postmenstrual"}, {"age_column": "scan_age"}]
)
def test_dhcps_layout(tmp_path, flags):
    files = {
        "participants.tsv": "participant_id|gender|birth_age|birth_weight\nCC01|Male|29.57|1.2\nCC02|Female|40|3.4",
        "sub-CC01/sub-CC01_sessions.tsv": "session_id|scan_age|scan_number\n65200|34.71|1\n79600|40.43|2",
        "sub-CC02/sub-CC02_sessions.tsv": "session_id|scan_age|scan_weight|scan_number\n35000|40|3|1",
    }
    table, _ = read(write(tmp_path, files), ["sub-CC01_ses-65200", "sub-CC01_ses-79600", "sub-CC02_ses-35000"], **flags)
    assert weeks(table) == pytest.approx([34.71, 40.43, 40])


@pytest.mark.parametrize(
    ("cells", "sidecar", "flags"),
    [
        *(({name: SCANNED}, {}, {}) for name in ("PMA", "pma_weeks", "Post-menstrual age (wk)", "GA at scan", "CGA")),
        ({"pma": SCANNED * 7}, {}, {}),
        ({"age": SCANNED}, {"age": {"Units": "postmenstrual weeks"}}, {}),
        ({"age": SCANNED}, {"age": {"Description": "Gestational age at scan in weeks"}}, {}),
        ({"age": SCANNED}, {"age": {"Description": "Postmenstrual age: gestation plus chronological age"}}, {}),
        ({"gestational_age": SCANNED}, {"gestational_age": {"Description": "On the day of the scan"}}, {}),
        ({"gestational_age": SCANNED}, {}, {"age_column": "gestational_age"}),
        ({"age": SCANNED, "age_unit": ["weeks PMA"] * 3}, {}, {}),
        ({"age_weeks": SCANNED, "age_type": ["postmenstrual"] * 3}, {}, {}),
        ({"age": SCANNED, "birth_age": BORN}, {}, {"age_kind": "postmenstrual"}),
        ({"pma": SCANNED, "age": SINCE_BIRTH * WEEK}, {}, {"age_unit": "years"}),
        ({"age_adjusted": SINCE_DUE * WEEK * 12, "ga": BORN}, {}, {"age_unit": "months"}),
        ({"correctedAgeWeeks": SINCE_DUE, "birth_age": BORN}, {}, {}),
        ({"age_weeks": SINCE_DUE, "ga": BORN}, {"age_weeks": {"Description": "Corrected for gestational age"}}, {}),
        ({"age_weeks": SINCE_DUE, "birth_age": BORN}, {}, {"age_kind": "corrected"}),
        ({"age_months": SINCE_DUE * WEEK * 12}, {}, {}),
        ({"age": SINCE_BIRTH * WEEK, "age_adjusted": SINCE_DUE * 7}, {}, {}),
        ({"age_weeks": SINCE_BIRTH, "corrected_age_weeks": [-11, 1, "n/a"]}, {}, {}),
        *(
            ({"age_days": SINCE_BIRTH * 7, name: BORN}, {}, {})
            for name in ("birth_age", "gestational_age", "GA_birth", "Gestation (weeks)", "gestational_age_delivery")
        ),
        *(
            ({"age_days": SINCE_BIRTH * 7, name: BORN}, {}, {})
            for name in ("EGA", "Weeks at birth", "born_wks", "GAatBirth", "gaweeks", "Estimated gestational age")
        ),
        ({"age_weeks": SINCE_BIRTH, "ga_days": BORN * 7}, {}, {}),
        ({"age_weeks": SINCE_BIRTH, "ga": BORN}, {"age_weeks": {"Description": "Not corrected for gestation"}}, {}),
        ({"age_weeks": SINCE_BIRTH, "born": BORN}, {}, {"gestation_column": "born"}),
        ({"age_weeks": SINCE_BIRTH, "ga": [26, 32, 99]}, {}, {}),
        ({"age_days": SINCE_BIRTH * 7 - [3, 6, 0], "ga": ["26+3", "32w6d", 40]}, {}, {}),
        ({"age_days": SINCE_BIRTH * 7 - [3, 6, 0], "ga_weeks": BORN, "ga_days": [3, 6, 0]}, {}, {}),
    ],
)
def test_every_way_to_give_a_newborns_age_gives_the_same_corrected_age(tmp_path, cells, sidecar, flags):
    assert weeks(read_columns(tmp_path, cells, sidecar, **flags)[0]) == pytest.approx(SCANNED)


@pytest.mark.parametrize(
    ("cells", "sidecar", "flags"),
    [
        ({"age_years": [0, 1, 2], "age_months": [4, 7, 0]}, {}, {}),
        ({"Age (y)": [0, 1, 2], "Age (m)": [4, 7, 0]}, {}, {"age_unit": "months"}),
        ({"age_years": [0, 1, 2], "age_months": [4, 19, 24]}, {}, {}),
        ({"age": [0, 2, 2], "ageinmonths": [4, 19, 24]}, {}, {}),
        ({"age_years": ["", "", 2], "age_months": [4, 19, ""]}, {}, {}),
        ({"age": [4, 19, 2], "Units": ["mo", "Months", "years"]}, {}, {}),
        ({"age": ["4 months", "1y 7m", "002Y"]}, {}, {}),
        ({"age": [4, 19, 24]}, {"age": {"Description": "Age in months on the day of the scan"}}, {}),
        ({"age": [4 / 12, 19 / 12, 2], "unit": ["NICU"] * 3}, {"age": {"Description": "On the day of the scan"}}, {}),
        ({"age_months": [4, 19, 24], "gestation": ["term"] * 3, "m_age": [30] * 3}, {}, {}),
        ({"age_months": [4, 19, 24], "maternal_age_at_birth": BORN, "birth_head_circ": BORN}, {}, {}),
        ({"age_months": [4, 19, 24], "gestational_diabetes": [0, 1, 0], "GAD": BORN}, {}, {}),
        ({"age_months": [4, 19, 24], "born": BORN}, {}, {"gestation_column": "none"}),
        ({"age_months": [4, 19, 24], "ga": [0, 1, 1]}, {}, {"gestation_column": "none"}),
    ],
)
def test_every_way_to_give_an_infants_age_gives_the_same_months(tmp_path, cells, sidecar, flags):
    table, told = read_columns(tmp_path, cells, sidecar, **flags)
    assert (table.age * 12).tolist() == pytest.approx([4, 19, 24])
    assert not table.age_corrected.any() and "birth is taken to be at term" in told


@pytest.mark.parametrize(
    ("cells", "flags", "message"),
    [
        ({"scan_age": SCANNED}, {}, "postmenstrual weeks or an age since birth.*--age-kind"),
        ({"age_weeks": SCANNED}, {}, "--age-kind"),
        ({"age": SCANNED}, {"age_unit": "weeks"}, "--age-kind"),
        ({"age": SCANNED, "gestational_age": BORN}, {}, "--age-kind"),
        ({"scan_age": [40, 66, 92], "birth_age": BORN}, {}, "--age-kind"),
        ({"scan_age": [26, 27, 28], "birth_age": BORN}, {}, "before sub-2.*birth.*--age-kind"),
        ({"age_months": [-0.5, 3, 6], "ga": BORN}, {}, "line 2: age_months is -0.5.*--age-kind"),
        ({"pma_weeks": [12, 40, 41]}, {}, "line 2.*22 weeks"),
        ({"age_adjusted": [1, 3, 6]}, {}, "unit of age_adjusted"),
        ({"age": [0.06, 0.08], "age_adjusted": [2, 3]}, {}, "age_adjusted .* has no unit.*--age-column"),
        ({"pma": SCANNED}, {"age_kind": "birth"}, "--age-kind .* is birth, but .* postmenstrual"),
        ({"age_months": [4, 19]}, {"age_unit": "years"}, "--age-unit .* is years, but .* months"),
        ({"age_years": [0, 1, 1], "age_months": [4, 7, 11]}, {}, "one age given twice, or parts"),
        ({"age": [1, 2, 1], "age_months": [2, 3, 9]}, {}, "disagree"),
        ({"age": [4, 2], "age_unit": ["months", ""]}, {}, "line 3: age has no unit"),
        ({"age": [40, 6], "age_unit": ["weeks PMA", "months"]}, {}, "mixes kinds"),
        ({"age_months": [4, 19], "ga": [39, 0]}, {}, "line 3: ga is 0 weeks.*--gestation-column"),
        ({"age_months": [4, 19], "Born at": ["30+2", 40]}, {}, "--gestation-column 'Born at'"),
        ({"age_years": [6, 9], "pregnancy_length": [210, 280]}, {}, "--gestation-column pregnancy_length"),
        ({"age_months": [4, 19], "weeks_premature": [0, 12]}, {}, "weeks_premature.*gestational_age with 40 less"),
        ({"age_months": [4, 19]}, {"gestation_column": "ga"}, "no column 'ga'"),
        ({"age": [1, 6, 9]}, {"infant": True}, "infant pipeline must.*--age-unit"),
    ],
)
def test_an_age_that_could_mean_two_things_is_asked_about(tmp_path, cells, flags, message):
    with pytest.raises(DataError, match=message):
        read_columns(tmp_path, cells, **flags)


def test_adults_and_older_infants_are_not_taken_for_newborns(tmp_path):
    assert read_columns(tmp_path, {"age": SCANNED})[0].age.tolist() == SCANNED.tolist()
    table, _ = read_columns(tmp_path, {"age_weeks": SCANNED}, age_kind="birth")
    assert weeks(table) == pytest.approx(SCANNED + 40)
    table, _ = read_columns(tmp_path, {"scan_age": SCANNED, "birth_age": BORN}, age_unit="months")
    assert table.age.tolist() == pytest.approx(SCANNED / 12 - (40 - BORN) * WEEK)


def test_a_study_of_newborns_is_marked_as_one(tmp_path):
    study = SmallStudy.of(tmp_path, simulate_cohort(8).query("site == 'Alder'"))
    study.change_table(lambda table: table.assign(pma=np.linspace(27, 45, len(table))))
    found = assemble(study.series, study.out, GroupSettings(), lambda files: list(map(str, files)))
    assert found.neonatal and found.uses_gestation
    assert postmenstrual_weeks(found.table.age.iloc[[0, -1]]).tolist() == pytest.approx([27, 45])


def test_a_gestation_that_changes_between_visits_is_not_one(tmp_path):
    write(tmp_path, {"participants.tsv": "participant_id|session|age_days|gestational_age\n1|1|7|33\n1|2|56|40"})
    with pytest.raises(DataError, match=r"from 33 to 40 weeks.*--gestation-column"):
        read(tmp_path, ["sub-1_ses-1"])


@pytest.mark.parametrize(("name", "code"), [("age_months", 999), ("age_months", 99), ("age_days", -999), ("age", 99)])
def test_a_code_is_no_age(tmp_path, name, code):
    table, told = read_columns(tmp_path, {name: [code, 3, 12, 30]})
    assert table.reason.tolist() == ["It has no age.", "", "", ""] and f"{code} is read as a code" in told


def test_the_anatomical_row_gives_the_age_that_the_functional_row_lacks(tmp_path):
    rows = "filename|age_months|state\nanat/sub-1_T2w.nii.gz|6|asleep\nfunc/sub-1_task-rest_bold.nii.gz|n/a|n/a"
    table, _ = read(
        write(tmp_path, {"sub-1/sub-1_scans.tsv": rows}), ["sub-1"], traits=("state",), state_column="state"
    )
    assert table.age.tolist() == [0.5] and table.state.isna().all()


def test_a_job_for_one_participant_reads_a_column_as_the_group_level_does(tmp_path):
    ages = {"1": (0, 9, 39), "2": (1, 7, 82), "3": (1, 1, 56), "4": (0, 1, 4)}
    for name, pick in (("age_years|age_months", slice(2)), ("age_weeks", slice(2, 3))):
        rows = {n: f"session_id|{name}\nses-1|" + "|".join(map(str, own[pick])) for n, own in ages.items()}
        write(tmp_path, {f"sub-{n}/sub-{n}_sessions.tsv": text for n, text in rows.items()})
        alone = [scan_ages([ScanId(n, "1", "rest")], tmp_path, Demographics())[0] for n in "12"]
        assert alone == pytest.approx([9 / 12, 19 / 12], abs=0.02)


@pytest.mark.parametrize(
    "prose",
    [
        "Chronological age. Corrected age can be derived from ga",
        "Age in weeks (subtract weeks premature to get corrected age)",
        "Age at the scan; see gestational_age for prematurity",
    ],
)
def test_a_description_that_mentions_another_age_does_not_decide_the_kind(tmp_path, prose):
    table = {"age_weeks": SINCE_BIRTH, "ga": BORN}, {"age_weeks": {"Description": prose}}
    with pytest.raises(DataError, match=r"description of age_weeks.*--age-kind"):
        read_columns(tmp_path, *table)
    assert weeks(read_columns(tmp_path, *table, age_kind="birth")[0]) == pytest.approx(SCANNED)


@pytest.mark.parametrize(
    ("heading", "visits"),
    [("age_V1|age_V2", "V1 V2"), ("Age T1 (months)|Age T2 (months)", "T1 T2"), ("age_pre|post_age", "pre post")],
)
def test_a_column_for_each_visit_is_matched_by_its_session_label(tmp_path, heading, visits):
    write(tmp_path, {"participants.tsv": f"participant_id|{heading}\n1|6|18"})
    table, _ = read(tmp_path, [f"sub-1_ses-{visit}" for visit in visits.split()], age_unit="months")
    assert table.age.tolist() == pytest.approx([0.5, 1.5])
