"""A named covariate's effect survives, and none is invented, when patients are spread unevenly over sites."""

import numpy as np
import pytest
from scipy import stats
from site_effects import simulate

from bids_mrgan.harmonize.design import indicators

UPPER = np.triu_indices(30, 1)


def uneven(seed, illness, effect="dropout", patients=(0.15, 0.8, 0.5)):
    return simulate(effect, seed, (50, 40, 40), parcels=30, frames=150, patients=patients, illness=illness)


def harmonized(make, study, covariates=("age", "patient")):
    return study.fit(make(), covariates, slice(None)).transform(study.fc, study.table.site, study.table)


def patient_effect(fc, table, with_site=True):
    """Each edge's coefficient and p value."""
    age = np.log(table.age + 0.75)
    baseline = indicators(table.site.to_numpy()) if with_site else np.ones(len(table))
    x = np.column_stack([table.patient, age, age**2, baseline]).astype(float)
    coefficients, squares, *_ = np.linalg.lstsq(x, fc[:, *UPPER])
    spare = len(x) - x.shape[1]
    t = coefficients[0] / np.sqrt(squares / spare * np.linalg.inv(x.T @ x)[0, 0])
    return coefficients[0], 2 * stats.t.sf(np.abs(t), spare)


def share_kept(make, study, covariates):
    # Pooled over sites, which is where a harmonizer that took it for a site effect would lose it.
    planted, p = patient_effect(study.truth, study.table, with_site=False)
    planted *= p < 1e-4
    found = patient_effect(harmonized(make, study, covariates), study.table, with_site=False)[0]
    return found @ planted / (planted @ planted)


def test_a_planted_patient_effect_survives(make):
    assert share_kept(make, uneven(0, illness=0.45), ("age", "patient")) == pytest.approx(1, abs=0.15)


def test_it_is_naming_the_covariate_that_protects_it(make):
    study = uneven(0, illness=0.9, effect="none", patients=(0.1, 0.9, 0.8))
    assert share_kept(make, study, ("age", "patient")) == pytest.approx(1, abs=0.08)
    assert share_kept(make, study, ("age",)) < 0.85


def test_with_site_in_the_analysis_false_positives_stay_near_nominal(make):
    studies = [uneven(seed, illness=0) for seed in range(4)]
    rate = np.mean([patient_effect(harmonized(make, study), study.table)[1] < 0.05 for study in studies])
    assert 0.025 < rate < 0.075
