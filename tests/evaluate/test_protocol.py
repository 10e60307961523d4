"""No test scan's target may reach its prediction."""

import dataclasses
import logging
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from bids_mrgan.cohort.output import GroupOutput
from bids_mrgan.cohort.settings import Training
from bids_mrgan.derivatives.results import cache_of
from bids_mrgan.errors import DataError, UsageError
from bids_mrgan.evaluate.prediction import predict_target
from bids_mrgan.evaluate.settings import Evaluation
from bids_mrgan.evaluate.split import plan_split
from bids_mrgan.evaluate.target import Target, ages_in_days
from bids_mrgan.harmonize.mrgan.presets import PRESETS

TASK = Evaluation(("A",), ("B",))


@dataclasses.dataclass(frozen=True)
class InMemory(GroupOutput):
    fc: np.ndarray = None
    methods = ()

    def matrices(self, method, cache):
        return self.fc


def study(subjects=(40, 20, 10), parcels=10, scanner=1.0, blind_site=None):
    """Two visits each. One network strengthens with age, and site B's scanner strengthens it too."""
    rng = np.random.default_rng(0)
    sites = np.repeat(list("ABC"), 2 * np.array(subjects))
    table = pd.DataFrame({"site": sites, "subject": [f"s{i // 2}" for i in range(len(sites))], "fit": True})
    table["effective_frames"], table["scan"] = np.nan, table.index.astype(str)
    table["age"], table["digest"] = rng.uniform(0, 800, len(sites)) / 365.25, table.index.astype(str)
    table["cluster"], fc = table["subject"], []
    for site, age in zip(sites, table["age"], strict=True):
        strength = 0.3 + 0.3 * (1.1 if site == blind_site else age) + 0.4 * scanner * (site == "B")
        series = rng.normal(size=(600, parcels)) + strength * rng.normal(size=(600, 1)) * (np.arange(parcels) < 6)
        fc.append(np.arctanh(np.corrcoef(series.T) * (1 - np.eye(parcels))))
    covariates = table[["age"]].assign(head=30 + 5 * table["age"] + rng.normal(size=len(sites)))
    return InMemory(None, table, covariates, Training("A", epochs=1), None, [], "", [], np.array(fc, np.float32))


def with_ages(group, rows, years):
    table, covariates = group.table.copy(), group.covariates.copy()
    table.loc[rows, "age"] = covariates.loc[rows, "age"] = years
    covariates.loc[rows, "head"] = 30 + 5 * years
    return dataclasses.replace(group, table=table, covariates=covariates)


def split_of(group, settings=TASK, target=None):
    return plan_split(group.table, group.covariates, "A", settings, target or Target.age(group.table))


def predict(group, folder, target=None, **settings):
    task = dataclasses.replace(TASK, **settings)
    target = target or Target.age(group.table)
    split = split_of(group, task, target)
    return SimpleNamespace(test=split.test, days=predict_target(group, task, target, split, cache_of(folder), "cpu"))


def only_cpu(name):
    assert name == "cpu"  # a stored model does not remember the device that was asked for
    return name


def errors(group, predictions):
    truth = ages_in_days(group.table)[predictions.test]
    return {method: np.abs(days - truth).mean() for method, days in predictions.days.items()}


@pytest.mark.parametrize(
    "settings",
    [
        {"methods": ("combat", "transport"), "folds": 2},
        {"methods": ("mrgan",), "folds": 2},
        {"model": "bcgcn", "epochs": 3},
    ],
    ids=["closed forms", "mrgan", "bcgcn"],
)
def test_a_subjects_ages_do_not_change_their_predictions(tmp_path, monkeypatch, settings):
    monkeypatch.setattr("bids_mrgan.harmonize.mrgan.estimator.resolve_device", only_cpu)
    monkeypatch.setitem(PRESETS, "default", dataclasses.replace(PRESETS["default"], pairs=96))
    group = study((30, 20, 0), parcels=20)  # enough for a scanner to be fitted
    before = predict(group, tmp_path / "before", **settings)
    own = (group.table["subject"][before.test] == "s45").to_numpy()
    after = predict(with_ages(group, before.test[own], np.array([2.0, 0.1])), tmp_path / "after", **settings)
    assert own.sum() == 2
    for method, days in before.days.items():
        np.testing.assert_array_equal(days[own], after.days[method][own])
        # Other folds did learn from those ages, so the change was real.
        assert method in ("constant", "raw") or (days != after.days[method]).any()


def test_the_papers_protocol_does_leak(tmp_path):
    group = study()
    rows = group.table.index[group.table["subject"] == "s45"]
    young, old = (predict(with_ages(group, rows, np.full(2, age)), tmp_path, protocol="paper") for age in (0.1, 2.0))
    own = np.isin(young.test, rows)
    assert np.abs(young.days["combat"][own] - old.days["combat"][own]).min() > 20


def test_nothing_beats_a_constant_when_the_test_scans_say_nothing_of_age(tmp_path):
    group = study((60, 60, 0), blind_site="B")
    found = errors(group, predict(group, tmp_path, methods=("combat", "transport")))
    assert min(found.values()) > 0.95 * found["constant"]


def test_harmonizing_a_planted_site_effect_helps(tmp_path):
    group = study()
    found = errors(group, predict(group, tmp_path, methods=("combat", "transport")))
    assert found["combat"] < found["constant"] / 4
    assert 3 * found["transport"] < found["constant"] < found["raw"]


def test_harmonizers_are_shared_by_tasks_and_refitted_for_other_data(tmp_path, caplog):
    group = study()
    first = predict(group, tmp_path)
    caplog.clear()
    with caplog.at_level(logging.INFO, "bids_mrgan"):
        np.testing.assert_array_equal(predict(group, tmp_path).days["combat"], first.days["combat"])
        predict(group, tmp_path, train_sites=("B", "C"), test_sites=("A",), age_days=(100, 700))
        assert "Fitting" not in caplog.text
        predict(dataclasses.replace(group, table=group.table.assign(digest="new")), tmp_path)
    assert caplog.text.count("Fitting") == 5
    assert not list(tmp_path.rglob("evaluate-*"))


def test_folds_keep_subjects_and_families_whole_and_respect_fit_on():
    group = study()
    table = group.table.assign(fit=group.table.index % 7 > 0)
    table.loc[[0, 1, 130], "cluster"] = "s45"  # who has relatives at A and C
    table.loc[100:119, "cluster"] = [f"twins{row // 4}" for row in range(20)]
    split = split_of(dataclasses.replace(group, table=table))
    assert split.train.tolist() == list(range(2, 80))
    assert sorted(np.concatenate([fold.test for fold in split.folds])) == split.test.tolist()
    for fold in split.folds:
        assert not set(table["cluster"][fold.test]) & set(table["cluster"][fold.fit])
        assert table["fit"][fold.fit].all()


def test_a_tiny_site_matters_only_if_the_task_uses_it(tmp_path):
    group = study((40, 20, 3))
    assert np.isfinite(predict(group, tmp_path).days["combat"]).all()
    with pytest.raises(DataError, match="Fewer than 5 participants are left at C"):
        predict(group, tmp_path, test_sites=("B", "C"))


def test_sites_as_typed_and_both_ends_of_the_window():
    table = (group := study()).table
    table["age"] = np.resize([-51, -50, 433, 800, 801], len(table)) / 365.25
    split = split_of(group, Evaluation(("a",), ("b, C",), (-50, 800)))
    assert set(table["site"][split.test]) == {"B", "C"}
    assert set(ages_in_days(table)[split.train]) == {-50, 433, 800}


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        (Evaluation(("A",), ("D",)), UsageError, "no site 'D'. Choose from A, B, C"),
        (Evaluation(("A",), ("",)), UsageError, "no site ''"),
        (Evaluation(("A", "B"), ("b",)), UsageError, "B is in both"),
        (Evaluation(("A",), ("B",), (0, 2)), DataError, r"--train and the age window leave .* to 79\d days"),
    ],
)
def test_impossible_tasks_are_refused(settings, error, message):
    with pytest.raises(error, match=message):
        split_of(study(), settings)


def test_a_subjects_diagnosis_does_not_change_their_predictions_under_any_name(tmp_path):
    group, found = study((30, 20, 0)), []
    own = (group.table["subject"] == "s45").to_numpy()
    for flipped in (False, True):
        ill = (np.arange(100) // 2 % 3 == 0) ^ (own & flipped)
        # Also protected under another name, and choosing the scans that are fitted on.
        table, covariates = group.table.assign(fit=~(own & ill)), group.covariates.assign(arm=np.where(ill, "x", "y"))
        changed = dataclasses.replace(group, table=table, covariates=covariates)
        found.append(predict(changed, tmp_path, Target("dx", ill * 1.0, ("td", "asd")), folds=2))
    before, after = (one.days["combat"] for one in found)
    assert (before == after)[own[60:]].all() and (before != after).any()


def test_a_diagnosis_that_is_fixed_by_site_is_refused():
    group = study()
    ill = np.where(group.table["site"] == "A", np.arange(140) // 2 % 2, group.table["site"] == "B") * 1.0
    with pytest.raises(DataError, match=r"--test has 0 unrelated subjects with dx = td.*confounded with site"):
        split_of(group, Evaluation(("A",), ("B", "C")), Target("dx", ill, ("td", "asd")))
