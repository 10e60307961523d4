"""What an earlier release stored must still open, and give what it gave then. Never write these files again.

The models were fitted on simulated scans. A new format version gets a new folder beside the old ones.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from bids_mrgan import load_model
from bids_mrgan.derivatives.records import read_record

VERSIONS = pytest.mark.parametrize(
    "folder", sorted(Path(__file__).parent.glob("version-*")), ids=lambda path: path.name
)


@VERSIONS
@pytest.mark.parametrize("method", ["combat", "transport", "mrgan"])
def test_a_stored_model_gives_the_same_matrices(folder, method):
    with np.load(folder / "scans.npz") as scans:
        table = pd.DataFrame({name: scans[name] for name in ("site", "age", "sex")})
        found = load_model(folder / method).transform(scans["fc"], table.site, table)
        np.testing.assert_allclose(found, scans[method], atol=1e-3)


@VERSIONS
def test_a_stored_record_opens_whole(folder):
    record = read_record(folder / "record.json")
    assert (record.status, record.session_id, record.denoising["strategy"]) == ("done", "ses-1", "36P")
    assert record.frames_kept == record.runs[0].frames_kept > 0 and record.files and record.inputs
