import numpy as np
import pandas as pd
import pytest

from bids_mrgan import ComBat
from bids_mrgan.analysis import trajectories as module
from bids_mrgan.analysis.trajectories import fastest_growth, trajectories


def true_curve(years):
    """Most of the rise is in the first year. No spline has this shape exactly."""
    return 0.25 + 0.3 * (1 - np.exp(-years / 0.6))


def visits(rng, children, sites=("A",)):
    counts = rng.integers(1, 6, children)
    subject = np.repeat(np.arange(children), counts)
    ages = np.repeat(rng.uniform(0, 1.7, children), counts) ** 2 + rng.uniform(0, 1.3, len(subject)) ** 2
    return pd.DataFrame(
        {
            "subject": subject,
            "cluster": subject,
            "age": ages,
            "site": np.take(sites, subject, mode="wrap"),
            "task": "rest",
        }
    )


def noisy(rng, table, repeats):
    """Two thirds of the variance is the child's own, and noise is larger in the young."""
    own = rng.normal(0, 0.07, (table.subject.max() + 1, repeats))[table.subject]
    noise = rng.normal(0, 0.04, (len(table), repeats)) * (1 + 0.5 * np.exp(-table.age.to_numpy()))[:, None]
    return true_curve(table.age.to_numpy())[:, None] + own + noise


def pooled(curves, method="raw"):
    return next(c for c in curves if (c.method, c.site, c.column) == (method, "all", ""))


def covered(curves):
    return np.abs(curves.fit - true_curve(curves.ages)[:, None]) <= curves.margin


@pytest.mark.parametrize("children", [8, 15, 30, 80, 300, 1500])
def test_bands_cover_the_true_curve_about_95_percent_of_the_time(children):
    rng, hits = np.random.default_rng(children), []
    for _ in range(8):
        table = visits(rng, children)
        hits.append(covered(pooled(trajectories(table, {"raw": noisy(rng, table, 250)}, reference_site=None))))
    by_age = np.mean(hits, axis=(0, 2))
    assert 0.93 < by_age.mean() < 0.975
    assert by_age.min() > 0.88


def test_bands_that_ignored_repeat_visits_would_not_cover():
    rng = np.random.default_rng(0)
    table = visits(rng, 80)
    values = noisy(rng, table, 1000)
    curves = trajectories(table.assign(cluster=table.index), {"raw": values}, reference_site=None)
    assert covered(pooled(curves)).mean() < 0.91


@pytest.mark.parametrize("sites", ["ABCD", "ABBBBBBCCC"], ids=["equal sites", "small reference"])
def test_bands_allow_for_the_harmonizers_own_error(sites):
    rng, parcels = np.random.default_rng(1), 50
    table = visits(rng, 120, sites=tuple(sites))
    upper = np.triu_indices(parcels, 1)
    fc = np.zeros((len(table), parcels, parcels))
    shifts = rng.normal(0, 0.1, (4, len(upper[0]))) * (np.arange(4) > 0)[:, None]
    fc[:, *upper] = noisy(rng, table, len(upper[0])) + shifts[table.site.map("ABCD".index)]
    values = ComBat("A").fit_transform(fc + fc.transpose(0, 2, 1), table.site, table[["age"]])[:, *upper]
    curves = trajectories(table, {"raw": values, "combat": values}, reference_site="A")
    coverage = {(own.method, own.site): covered(own).mean() for own in curves}
    assert coverage["raw", "all"] < 0.88
    assert 0.93 < coverage["combat", "all"] < 0.98
    assert all(0.91 < coverage["combat", site] < 0.98 for site in sites)


def test_no_curve_extends_past_its_data():
    rng = np.random.default_rng(3)
    table = visits(rng, 60, sites=("A", "B"))
    table = table[(table.site == "A") | (table.age > 1)].reset_index(drop=True)
    values = noisy(rng, table, 3)
    values[table.age > 2, 1] = values[:, 2] = np.nan
    curves = trajectories(table, {"raw": values}, reference_site=None)
    for own in curves:
        ages = table.age[(table.site == own.site) | (own.site == "all")]
        assert {own.ages.min(), own.ages.max()} <= set(ages)
        assert (~ages.between(own.ages.min(), own.ages.max())).sum() <= 2 * (own.site != "all")
        assert own.ages[np.isfinite(own.fit[:, 1])].max() <= 2
        assert np.isfinite(own.fit[:, 0]).all() and np.isnan(own.fit[:, 2]).all()


def test_tasks_and_splits_get_curves_of_their_own():
    rng = np.random.default_rng(4)
    table = visits(rng, 400)
    table["task"] = rng.choice(["rest", "movie"], len(table))
    splits = pd.DataFrame({"group": np.where(table.subject % 2, "patient", "control")})
    values = noisy(rng, table, 20) + (1.0 * (table.task == "movie") + 0.2 * (table.subject % 2)).to_numpy()[:, None]
    curves = trajectories(table, {"raw": values}, reference_site=None, splits=splits)
    offsets = {(c.task, c.level): (c.fit.mean(1) - true_curve(c.ages)).mean() for c in curves if c.site == "all"}
    levels = {"": 0.1, "control": 0, "patient": 0.2}
    expected = {
        (task, level): base + more for task, base in (("rest", 0), ("movie", 1)) for level, more in levels.items()
    }
    assert offsets == pytest.approx(expected, abs=0.03)


def test_adjusting_for_motion_removes_a_trend_that_motion_made():
    rng = np.random.default_rng(5)
    table = visits(rng, 200)
    table["mean_fd"] = 0.05 * table.age + rng.uniform(0, 0.2, len(table))
    values = table[["mean_fd"]].to_numpy() + rng.normal(0, 0.01, (len(table), 1))
    table.loc[:3, "mean_fd"] = np.nan
    plain, adjusted = (
        pooled(trajectories(table, {"raw": values}, reference_site=None, adjust_motion=on)) for on in (False, True)
    )
    assert np.ptp(plain.fit) > 0.15
    assert adjusted.fit == pytest.approx(table.mean_fd.median(), abs=0.01)


def test_rates_match_the_derivative_and_their_bands_cover_it():
    rng = np.random.default_rng(6)
    table = visits(rng, 300)
    curves = pooled(trajectories(table, {"raw": noisy(rng, table, 400)}, reference_site=None))
    truth = 0.5 * np.exp(-curves.ages / 0.6)[:, None]
    assert curves.rate[2:].mean(1) == pytest.approx(truth[2:, 0], abs=0.03)
    assert 0.92 < (np.abs(curves.rate - truth) <= curves.rate_margin).mean() < 0.975


def test_an_age_of_fastest_growth_is_named_only_where_there_is_one():
    rng = np.random.default_rng(10)
    table = visits(rng, 500)
    age = table[["age"]].to_numpy()
    shapes = np.hstack([0.4 / (1 + np.exp(-(age - 1.2) / 0.3)), true_curve(age), 0.05 * age, 0 * age]).repeat(50, 1)
    values = shapes + noisy(rng, table, 200) - true_curve(age)
    found = fastest_growth(pooled(trajectories(table, {"raw": values}, reference_site=None)))
    peaks = pd.DataFrame(found)[:50].dropna()
    assert len(peaks) > 40 and peaks.age.between(0.9, 1.5).all() and peaks.rate.mean() == pytest.approx(1 / 3, 0.15)
    assert ((peaks.age_lower <= 1.2) & (peaks.age_upper >= 1.2)).mean() > 0.9
    assert np.isfinite(found["age"][50:]).mean() < 0.03


def test_a_stray_child_neither_bends_a_sites_curve_nor_stretches_it():
    rng = np.random.default_rng(11)
    ages = np.r_[rng.uniform(0, 5, 60), rng.uniform(0, 0.8, 30), 4.5, rng.uniform(0, 0.3, 20), rng.uniform(3, 4, 20)]
    table = pd.DataFrame({"age": ages, "site": np.repeat(list("ABC"), [60, 31, 40]), "task": "rest"})
    table["subject"] = table["cluster"] = table.index
    values = noisy(rng, table, 2)
    values[90] += 0.5
    found, without = (
        {own.site: own for own in trajectories(table[rows], {"raw": values[rows]}, reference_site=None)}
        for rows in (table.index >= 0, table.index != 90)
    )
    assert found["B"].ages.max() < 0.8 and np.array_equal(found["B"].fit, without["B"].fit)
    drawn = found["C"].ages[np.isfinite(found["C"].fit[:, 0])]
    assert (drawn.min(), drawn.max()) == (ages[91:].min(), ages[91:].max()) and not ((drawn > 0.3) & (drawn < 3)).any()


def test_the_last_of_a_thinning_tail_does_not_set_the_end_of_a_sites_curve():
    ages = np.r_[np.linspace(26, 40, 27), 43, 48]
    table = pd.DataFrame({"age": ages, "cluster": range(29), "site": "A", "task": "rest"})
    values = np.random.default_rng(12).normal(0.5, 0.02, (29, 1)) + 0.5 * (ages == 48)[:, None]
    everyone, site = trajectories(table, {"raw": values}, reference_site=None)
    assert everyone.fit.max() > 0.8 and site.ages.max() < 48 and site.fit == pytest.approx(0.5, abs=0.04)


def test_twins_get_bands_that_cover_only_when_families_are_clusters():
    rng = np.random.default_rng(7)
    family = np.repeat(np.arange(60), 2)
    table = pd.DataFrame({"subject": family, "age": rng.uniform(0, 2, 60)[family] ** 2, "site": "A", "task": "rest"})
    values = noisy(rng, table, 1000)
    apart, together = (
        covered(pooled(trajectories(table.assign(cluster=who), {"raw": values}, reference_site=None))).mean()
        for who in (table.index, family)
    )
    assert apart < 0.91 < 0.93 < together < 0.975


def test_curves_run_from_22_weeks_of_gestation():
    rng = np.random.default_rng(8)
    weeks = np.linspace(22, 45, 200)
    table = pd.DataFrame({"cluster": range(200), "age": (weeks - 40) * 7 / 365.25, "site": "A", "task": "rest"})
    values = ((weeks[:, None] - 22) / 40) ** 2 + rng.normal(0, 0.02, (200, 1))
    curves = pooled(trajectories(table, {"raw": values}, reference_site=None))
    assert curves.fit[:, 0] == pytest.approx(((curves.ages * 365.25 / 7 + 18) / 40) ** 2, abs=0.015)


def test_the_work_grows_only_in_step_with_the_sites(monkeypatch):
    fitted, fit_curves = [], module.fit_curves
    monkeypatch.setattr(
        module, "fit_curves", lambda table, *rest: fitted.append(len(table)) or fit_curves(table, *rest)
    )
    table = visits(rng := np.random.default_rng(9), 240, sites=tuple(map(str, range(40))))
    trajectories(table, {"combat": noisy(rng, table, 2)}, reference_site="0")
    # Pooled without and with site, and each site alone but for its strays.
    assert 2.95 * len(table) < sum(fitted) <= 3 * len(table)
