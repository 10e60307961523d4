import shutil

import pytest

from bids_mrgan.simulate.cohort import simulate_cohort
from bids_mrgan.simulate.dataset import write_series_study

# Everything that a shell, Slurm or Apptainer might read as more than a name.
AWKWARD = 'it\'s a $(study) `of` 100%j; "x", y:z'


@pytest.fixture(scope="session")
def series(tmp_path_factory):
    """Twenty children at two sites, with a scan each."""
    table = simulate_cohort(34).query("site in ('Alder', 'Birch')").groupby("participant_id").head(1).head(20)
    return write_series_study(tmp_path_factory.mktemp("series"), table).parent


@pytest.fixture
def awkward_folder(tmp_path, series):
    """A folder that holds a copy of the study as `series`."""
    return shutil.copytree(series, tmp_path / AWKWARD / "series").parent
