import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from bids_mrgan.derivatives.names import record_path
from bids_mrgan.derivatives.records import RunRecord, ScanRecord, read_records, write_record
from bids_mrgan.derivatives.tsv import read_matrix, write_matrix
from bids_mrgan.errors import DataError

NAMES = ["a b", "^1.*$", "é,3"]


@settings(max_examples=30, deadline=None, derandomize=True)
@given(arrays(np.float32, (3, 3), elements=st.floats(width=32, allow_infinity=False)))
def test_a_matrix_reads_back_exactly_and_in_pandas(tmp_path_factory, matrix):
    path = tmp_path_factory.mktemp("matrix") / "relmat.tsv"
    write_matrix(path, matrix, NAMES, {"Sources": []})
    np.testing.assert_array_equal(read_matrix(path, NAMES), matrix)
    table = pd.read_csv(path, sep="\t", index_col="Node", keep_default_na=False, na_values="n/a")
    assert list(table.index) == list(table) == NAMES
    np.testing.assert_allclose(table.to_numpy(np.float32), matrix, rtol=1e-6, atol=1e-12)
    assert sorted(file.name for file in path.parent.iterdir()) == ["relmat.json", "relmat.tsv"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:-2],
        lambda text: text[: text.index("é,3\t")],
        lambda text: text.replace("a b", "other"),
        lambda text: text.replace("4.0", "four"),
        lambda text: text.replace("\t4.0", ""),
        lambda text: "".join(text.splitlines(True)[row] for row in (0, 2, 1, 3)),
        lambda text: "",
    ],
)
def test_a_damaged_matrix_is_refused(tmp_path, damage):
    path = tmp_path / "relmat.tsv"
    write_matrix(path, np.arange(9.0).reshape(3, 3), NAMES, {})
    path.write_text(damage(path.read_text(encoding="utf-8")), encoding="utf-8")
    with pytest.raises(DataError, match=r"relmat\.tsv"):
        read_matrix(path, NAMES)


def test_a_record_keeps_its_rule_however_the_reason_is_worded(tmp_path):
    write_record(tmp_path, ScanRecord("sub-1", "excluded", "Only 4 frames are left.", min_time=90, rule="min_time"))
    assert read_records(tmp_path)[0].left_out_for == "under 90 s of usable data"


def test_a_record_reads_back_unless_its_format_is_newer(tmp_path):
    runs = (RunRecord("sub-1_ses-a_task-rest_run-1", "done", notes=("a note",)),)
    record = ScanRecord("sub-1_ses-a_task-rest", "done", runs=runs, files=("a",), denoising={"strategy": "36P"})
    write_record(tmp_path, record)
    assert read_records(tmp_path) == [record]
    assert (record.participant_id, record.session_id, record.task) == ("sub-1", "ses-a", "rest")
    path = record_path(tmp_path, record.scan)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 2}))
    with pytest.raises(DataError, match="newer release"):
        read_records(tmp_path)
