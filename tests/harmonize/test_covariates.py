"""A named covariate's effect survives, and none is invented, when patients are spread unevenly over sites."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from site_effects import Brain, fisher_z, simulate

from bids_mrgan import MRGAN, Transport
from bids_mrgan.stats.design import indicators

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


def test_a_null_label_is_not_inflated_where_sites_differ_in_noise(make):
    """As the command line runs it, with no reference site named."""
    rng, ratios = np.random.default_rng(0), []
    brain, sites = Brain(30, rng), np.repeat(["A", "B", "C"], [40, 35, 35])
    fc = np.stack([fisher_z(brain.series(brain.person(rng), 2, 400 if site == "A" else 50, rng)) for site in sites])
    for _ in range(6):
        table = pd.DataFrame({"site": sites, "patient": rng.random(110) < np.where(sites == "A", 0.15, 0.6)})
        table["age"] = rng.uniform(0, 4, 110)
        out = make(reference_site=None).fit_transform(fc, sites, table[["age", "patient"]])
        ratios.append([np.mean(patient_effect(z, table)[1] < 0.05) for z in (fc, out)])
    raw, harmonized = np.mean(ratios, 0)
    assert harmonized < raw + 0.005


@pytest.mark.parametrize("variation", [0, 0.3], ids=["alike for all", "varying"])
def test_patients_who_resemble_an_artefact_keep_their_effect(variation):
    rng = np.random.default_rng(1)
    brain, table = Brain(40, rng), pd.DataFrame({"site": np.repeat(["A", "B"], 80), "patient": np.arange(160) % 2 == 0})
    uptake, truth, fc = 0.6 * (1 + 0.15 * rng.normal(size=40)), [], []
    for site, patient in table.to_numpy():
        x = brain.series(brain.person(rng), 2, 200, rng) + 0.5 * patient * rng.normal(size=(200, 1))
        x /= x.std(0)
        truth.append(fisher_z(x))
        fc.append(fisher_z(x + (site == "B") * rng.lognormal(0, variation) * uptake * rng.normal(size=(200, 1))))
    model = MRGAN("A", epochs=4, device="cpu")
    outputs = [one.fit_transform(np.array(fc), table.site, table[["patient"]]) for one in (Transport("A"), model)]
    planted, *found = (z[80::2].mean(0) - z[81::2].mean(0) for z in (np.array(truth), *outputs))
    closed_form, networks = (np.sum(own * planted) / np.sum(planted**2) for own in found)
    assert model.history_ and networks > closed_form - 0.04
    # Where strengths vary, the two groups' differ by chance, and no method can tell that from biology.
    assert variation or networks == pytest.approx(1, abs=0.1)


def test_sites_that_share_few_ages_keep_their_development_and_get_no_false_scanner():
    """Newborns, toddlers and children, each with two artefacts of their own. The answer is the children's scanner."""
    networks, sites = np.arange(60) // 10, np.repeat(["newborns", "toddlers", "children"], 20)
    within = (networks[:, None] == networks) & ~np.eye(60, dtype=bool)
    ages, kept, errors = np.geomspace([0.63, 0.75, 2.75], [0.87, 4.25, 8.75], 20).T.ravel() - 0.75, [], []
    for rng in map(np.random.default_rng, range(12)):
        loadings = rng.normal(0.12, 0.28, (3, 2, 60))
        coupling = (0.6 + 0.2 * np.log(ages + 0.75)) * rng.normal(1, 0.06, 60)
        series = rng.normal(size=(60, 180, 6))[..., networks] * coupling[:, None, None] + rng.normal(size=(60, 180, 60))
        artefacts = rng.normal(size=(60, 180, 2))
        fc, truth = (
            np.stack([*map(fisher_z, series + artefacts @ own)]) for own in (loadings.repeat(20, 0), loadings[2])
        )
        out = Transport("children").fit_transform(fc, sites, pd.DataFrame({"age": ages}))
        kept.append(np.divide(*((z[40:] - z[:20])[:, within].mean() for z in (out, truth))))
        errors.append(np.linalg.norm(out - truth) / np.linalg.norm(fc - truth))
    assert np.mean(kept) == pytest.approx(1, abs=0.05)
    assert max(errors) < 0.6  # ComBat's usual error here; a false scanner leaves about 1
