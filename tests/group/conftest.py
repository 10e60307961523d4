import pytest
from studies import SmallStudy

from bids_mrgan.reports.group import page
from bids_mrgan.simulate.cohort import simulate_cohort


@pytest.fixture(scope="session")
def processed(tmp_path_factory):
    return SmallStudy.of(tmp_path_factory.mktemp("study"), simulate_cohort(32))


@pytest.fixture
def study(processed, tmp_path):
    """32 simulated children at four sites, after the participant level."""
    return processed.copy(tmp_path / "study")


@pytest.fixture(autouse=True)
def without_figures(monkeypatch):
    """Drawing takes most of a small run. tests/reports covers it."""
    monkeypatch.setattr(page, "_figures", lambda *_: ())
    monkeypatch.setattr("bids_mrgan.reports.subject.page.write_subject_report", lambda *_: None)
