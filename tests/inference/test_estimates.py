"""`estimate_effect` against other libraries, and against planted effects."""

from pathlib import Path

import bct
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.stats.multitest import multipletests

from bids_mrgan import ComBat, estimate_effect
from bids_mrgan.errors import DataError, UsageError
from bids_mrgan.inference.harmonized import Blinded
from bids_mrgan.inference.resampling import draw_null
from bids_mrgan.stats.design import indicators
from bids_mrgan.stats.edges import to_edges, to_matrices
from bids_mrgan.stats.linear import LinearModel

R = Path(__file__).with_name("club_sandwich")
PARCELS = pd.DataFrame({"name": list("abcdefgh"), "network": list("XXXXYYYY")})


def simulated(count=120, edges=28, seed=0):
    """Noise of SD 0.1, at three sites with unlike shares of patients."""
    rng = np.random.default_rng(seed)
    site = np.arange(count) % 3
    table = pd.DataFrame(
        {
            "site": np.array(list("ABC"))[site],
            "group": np.where(rng.random(count) < 0.3 + 0.2 * site, "patient", "control"),
            "iq": rng.normal(100, 15, count),
            "age": rng.uniform(0, 5, count),
        }
    )
    return rng.normal(0, 0.1, (count, edges)) + 0.2 * site[:, None], table


def run(edges, table, effect="group", **options):
    return estimate_effect(to_matrices(edges), None, table, effect, **{"permutations": 19} | options)


@pytest.mark.parametrize(
    "answer", list(pd.read_csv(R / "answers.csv").itertuples()), ids=["independent", "visits", "gaps"]
)
def test_t_and_f_tests_agree_with_club_sandwich(answer):
    case = pd.read_csv(R / "case.csv")
    design = np.column_stack([indicators(case.group)[:, 1:], indicators(case.site), case.iq])
    model, values = (
        LinearModel(design, case.cluster.to_numpy() - 1, case.weight.to_numpy(), answer.rho),
        case[[answer.measure]].to_numpy(),
    )
    one, both = model.contrast(values, np.eye(6)[1:2]), model.joint_test(values, np.eye(6)[:2])
    found = [part.item() for part in (one.estimate, one.se, one.df, one.p, both.f, both.df, both.p)]
    assert found == pytest.approx(answer[3:])
    assert model.joint_test(values, np.eye(6)[1:2]).p == pytest.approx(answer.p)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("effect, term", [("group", "group[T.patient]"), ("iq", "iq")])
def test_every_table_agrees_with_statsmodels_on_the_scans_that_have_each_edge(effect, term, weighted):
    edges, table = simulated()
    edges[:9, 5], table = np.nan, table.drop(columns="age")
    found = run(edges, table, effect, parcels=PARCELS, weighted=weighted)
    table["w"], fc = found.fitted.model.weights, to_matrices(edges)
    assert (table.w.std() > 0) == weighted

    def expected(y, rows=slice(None)):
        data = table.assign(y=y)[rows].dropna()
        fit = smf.wls("y ~ group + iq + site", data, weights=data.w).fit(cov_type="HC2")
        return pytest.approx([len(data), fit.params[term], fit.bse[term]], rel=1e-3)

    columns, within = ["n", "estimate", "se"], to_edges(fc[:, 4:, 4:]).mean(1)
    assert found.edges.loc[5, ["parcel_a", "parcel_b"]].tolist() == ["a", "g"]
    assert found.edges.loc[5, columns].tolist() == expected(edges[:, 5])
    assert found.parcels.loc[1, columns].tolist() == expected(fc[:, 1].sum(1) / 7)
    assert found.networks.set_index("network_pair").loc["Y-Y", columns].tolist() == expected(within)
    site = found.sites.set_index(["network_pair", "site"]).loc["Y-Y", "B"]
    assert site[columns].tolist() == expected(within, table.site == "B")
    assert [80, site.estimate_without, site.se_without] == expected(within, table.site != "B")
    assert_allclose(found.edges.p, 2 * stats.t.sf(abs(found.edges.estimate / found.edges.se), found.edges.df))
    assert_allclose(found.edges.p_fdr, multipletests(found.edges.p, method="fdr_bh")[1])


def test_components_and_their_p_agree_with_bctpy():
    """With equal groups and no covariates, the statistic is Student's t."""
    rng, table = np.random.default_rng(0), pd.DataFrame({"group": np.repeat(["a", "b"], 30)})
    planted = np.zeros((16, 16))
    planted[0, 1:6], planted[8, 9:11], planted[12, 13] = 0.12, -0.12, 0.12
    edges = rng.normal(0, 0.1, (60, 120)) + np.outer(table.group == "b", to_edges(planted))
    found = run(edges, table, weighted=False, threshold=0.005, permutations=5000)
    fc = to_matrices(edges).T.astype(float)
    p, numbers, _ = bct.nbs_bct(fc[..., :30], fc[..., 30:], stats.t.isf(0.0025, 58), k=150, seed=0)
    theirs, ours = to_edges(numbers), found.edges.component.to_numpy()
    assert len(p) == len(found.components) >= 3
    for row in found.components.itertuples():
        number = theirs[ours == row.component][0]
        assert np.array_equal(theirs == number, ours == row.component) and row.edges == (theirs == number).sum()
        assert row.p_fwe == pytest.approx(p[int(number) - 1], abs=0.02 + 3 * np.sqrt(row.p_fwe * (1 - row.p_fwe) / 150))


@pytest.mark.parametrize("terms", [1, 3])
def test_the_correction_counts_independent_measures_and_not_their_copies(terms):
    residuals = np.tile(np.eye(300, 20, dtype=np.float32), 5)
    p = np.array([0.001, 0.01, np.nan])
    assert_allclose(draw_null(residuals, terms, 6000, 0).p_of_measures(p), 1 - (1 - p) ** 20, rtol=0.25)


def test_several_groups_are_tested_together_and_sized_against_the_baseline():
    edges, table = simulated(240)
    table["group"] = np.repeat(["low", "mid", "high"], 80)
    edges[80:160, 0] += 0.2
    first = run(edges, table, levels=["low", "mid", "high"]).edges.iloc[0]
    assert first.p < 1e-10 and first.estimate == first.estimate_high and first.lower < 0 < first.upper
    assert first.estimate_mid == pytest.approx(0.2, abs=0.04)
    pair = run(edges, table, levels=["MID", "low"]).edges.iloc[0]
    assert pair.n == 160 and pair.estimate == pytest.approx(-0.2, abs=0.04)


def test_age_is_tested_as_a_curve_and_sized_as_a_slope_for_a_year():
    edges, table = simulated(300)
    edges[:, 0] += 0.05 * table.age
    edges[:, 1] += 0.04 * (table.age - 2.5) ** 2
    found = run(edges, table, "Age").edges
    assert found.estimate[:2].tolist() == pytest.approx([0.05, 0], abs=0.012)
    assert (found.p_fdr < 0.001).tolist() == [True, True] + [False] * 26


def test_curves_are_compared_in_shape_within_sites_and_at_the_ages_that_both_groups_have():
    edges, table = simulated(600)
    patient = table.group == "patient"
    table["age"] = table.age.where(~patient, 2 + 0.6 * table.age)
    edges[:, 0] += 0.08 * table.age * patient
    edges[:, 1] += 0.3 * patient
    edges[:, 2] += 0.5 * np.log(table.age + 0.75) * (table.site == "C")
    found = run(edges, table, "age:group").edges
    assert found.estimate[0] == pytest.approx(0.08, abs=0.025) and found.se[0] < 0.015
    assert found.p[0] < 1e-6 and found.p[1:3].min() > 0.01


def test_sites_differ_in_the_effect_only_where_that_is_planted():
    edges, table = simulated(300)
    inside = to_edges(np.pad(np.ones((4, 4)), (0, 4))) > 0
    edges[np.ix_((table.site == "C") & (table.group == "patient"), inside)] += 0.15
    found = run(edges, table, parcels=PARCELS)
    assert (found.networks.p_sites < 0.01).tolist() == [True, False, False]
    assert (found.sites.query("network_pair == 'X-X'").p_without < 0.01).tolist() == [True, True, False]
    # Each site sees another stretch of one steep curve.
    table["age"] = table.age * 0.4 + table.site.map({"A": 0, "B": 1.5, "C": 3})
    found = run(simulated(300)[0] + 0.3 * np.log(table[["age"]].to_numpy() + 0.75), table, "age")
    assert found.sites.estimate[0] > 2 * found.sites.estimate[2] and found.networks.p_sites[0] > 0.05


def test_weights_follow_the_noise_of_each_site_and_scan_length():
    edges, table = simulated(300, 190)
    dof = np.random.default_rng(1).uniform(20, 300, 300)
    variance = np.where(table.site == "A", 4, 1) * 100 / dof
    edges = np.random.default_rng(2).normal(0, 0.1, edges.shape) * np.sqrt(variance)[:, None]
    weighted, plain = (run(edges, table, dof=dof, weighted=choice) for choice in (True, False))
    assert np.std(np.log(weighted.fitted.model.weights * variance)) < 0.06
    assert weighted.edges.estimate.std() < 0.75 * plain.edges.estimate.std()


def test_copies_of_a_scan_in_its_cluster_add_no_evidence():
    edges, table = simulated()
    once, rows = run(edges, table, weighted=False).edges, np.tile(np.arange(120), 3)
    thrice = run(edges[rows], table.iloc[rows], clusters=rows, weighted=False).edges
    assert_allclose(thrice[["estimate", "se", "df"]], once[["estimate", "se", "df"]], rtol=1e-4)


def test_a_missing_parcel_does_not_move_a_network_mean():
    edges, table = simulated()
    fc = to_matrices(edges)
    fc[:, 0, 1:] = fc[:, 1:, 0] = fc[:, 0, 1:] + 2
    lost = np.flatnonzero(table.group == "patient")[::2]
    fc[lost, 0, 1:] = fc[lost, 1:, 0] = np.nan
    assert run(to_edges(fc), table, parcels=PARCELS).networks.estimate.abs().max() < 0.03


def test_an_edge_that_is_constant_or_rests_on_a_few_people_has_no_test():
    edges, table = simulated()
    patients = np.flatnonzero(table.group == "patient")
    edges[:, 0], edges[:, 1], edges[patients[1:], 2], edges[patients[3:], 3] = 0.3, np.nan, np.nan, np.nan
    found = run(edges, table).edges
    assert found.loc[:3, ["se", "p", "p_fdr", "p_fwe"]].isna().all(axis=None) and found.p_fwe[4:].notna().all()


def test_scans_without_a_covariate_are_left_out_but_not_those_without_motion():
    edges, table = simulated()
    table.loc[:4, "iq"], table["mean_fd"] = np.nan, np.where(table.site == "A", np.nan, table.age % 0.3)
    fc = to_matrices(edges)
    found = estimate_effect(fc, table.site, table, "group", permutations=1)
    assert found.means.index.tolist() == list(range(5, 120)) and np.array_equal(fc, to_matrices(edges))


def test_blinding_undoes_the_inflation_that_combat_gives_an_effect_at_a_noisy_site():
    edges, table = simulated(150, 780)
    table.loc[table.site != "A", "group"] = "control"
    edges[table.site == "A"] *= 2
    fc, sites, covariates = to_matrices(edges), table.site.to_numpy(), table[["group"]]
    model = ComBat().fit(fc, sites, covariates)
    written, blinded = (
        (estimate_effect(own, sites, covariates, "group", permutations=1).edges.p < 0.05).mean()
        for own in (model.transform(fc, sites, covariates), Blinded(model, fc, sites, covariates, "group"))
    )
    assert written > 0.12 and 0.03 < blinded < 0.07


@pytest.mark.parametrize(
    "change, effect, message",
    [
        (lambda t: t.assign(group=t.site == "A"), "group", "'group' is confounded with site"),
        (lambda t: t.assign(group=t.group.where(t.site != "A", "other")), "group", "confounded with site"),
        (lambda t: t.assign(group=t.site == "A"), "age:group", "confounded with site"),
        (lambda t: t.assign(age=t.index % 3), "age", "'age' is confounded with site"),
        (lambda t: t.assign(group=(t.site == "A") | (t.index == 1)), "group", "Too few people carry"),
        (lambda t: t.assign(group=t.index < 4), "group", r"fewer in 'True' \(4\)"),
        (lambda t: t.assign(iq=t.index == 7).astype({"iq": float}), "iq", "Too few people carry"),
        (lambda t: t.assign(ill=t.group == "patient"), "group", "repeats 'ill'"),
        (lambda t: t.assign(months=12 * t.age), "months", "Test age itself"),
        (lambda t: t.assign(group=t.age > 2), "age:group", "share no span of ages"),
        (lambda t: t.assign(age=1), "age", "same age"),
        (lambda t: t.assign(group="a"), "group", "gives 1 group"),
        (lambda t: t.assign(group=t.index.map(str)), "group", "gives 120 groups"),
        (lambda t: t.assign(iq=np.nan), "group", r"missing values are in iq \(120\)"),
        (lambda t: t.assign(iq=np.inf), "iq", "infinite"),
        (lambda t: t, "Site", "cannot be the effect"),
        (lambda t: t, "height", "no column 'height'"),
    ],
)
def test_an_effect_that_cannot_be_tested_is_refused_with_the_reason(change, effect, message):
    edges, table = simulated()
    with pytest.raises(DataError, match=message):
        run(edges, change(table), effect)


def test_many_visits_of_a_few_people_are_too_few():
    edges, table = simulated()
    with pytest.raises(DataError, match="Too few people"):
        run(edges, table, clusters=table.group + table.site)
    with pytest.raises(UsageError, match="is a p value"):
        run(edges, table, threshold=3.1)
