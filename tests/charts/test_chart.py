"""The growth chart, against planted distributions whose centiles are known."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

from bids_mrgan import GrowthChart, load_charts
from bids_mrgan.charts.calibration import calibration
from bids_mrgan.charts.noise import sampling_variance
from bids_mrgan.charts.storage import Charts
from bids_mrgan.errors import DataError

SITES = {"A": (0.0, 1.0), "B": (0.1, 1.3), "C": (-0.05, 0.8), "New": (0.3, 1.2)}  # a shift and a scale


def children(rng, count, sites="ABC"):
    ages, sexes = rng.uniform(0, 2, count) ** 2, rng.choice(["F", "M"], count)
    return pd.DataFrame({"age": ages, "sex": sexes, "site": np.resize(list(sites), count), "cluster": range(count)})


def measured(scans, z, skew=0.0):
    """The values whose true scores are `z`. With `skew` they are log-normal, which is not the chart's own family."""
    age, (shift, scale) = scans.age.to_numpy(), np.array([SITES[site] for site in scans.site]).T
    centre = 0.25 + 0.3 * (1 - np.exp(-age / 0.6)) + 0.04 * (scans.sex == "M").to_numpy() + shift
    return centre[:, None] + ((0.04 + 0.01 * age) * scale)[:, None] * (np.expm1(skew * z) / skew if skew else z)


def study(rng, count, measures, sites="ABC", skew=0.0):
    scans, z = children(rng, count, sites), rng.normal(size=(count, measures))
    return measured(scans, z, skew), scans, z


@pytest.fixture(scope="module")
def chart():
    return GrowthChart.fit(*study(np.random.default_rng(0), 450, 40)[:2], ["sex"])


@pytest.mark.parametrize("skew", [0, 0.3])
def test_new_children_get_their_planted_centiles(skew):
    rng = np.random.default_rng(1)
    chart = GrowthChart.fit(*study(rng, 1500, 10, skew=skew)[:2], ["sex"])
    values, scans, z = study(rng, 2000, 10, skew=skew)
    errors = np.abs(chart.place(values, scans).centile - 100 * stats.norm.cdf(z))
    assert np.nanmean(errors) < 2.2
    low, middle, high = chart.values_at(np.array([-1.645, 0, 1.645])[:, None, None], scans[:1].assign(age=1.0))
    assert np.mean((high - middle) / (middle - low)) == pytest.approx(np.exp(1.645 * skew), rel=0.07)


@pytest.mark.parametrize(("count", "slack"), [(24, 0.15), (60, 0.1), (300, 0.05)])
def test_z_is_standard_normal_in_new_children_and_intervals_cover_the_true_z(count, slack):
    rng, found, hits = np.random.default_rng(count), [], []
    for _ in range(4):
        chart = GrowthChart.fit(*study(rng, count, 30)[:2], ["sex"])
        values, scans, z = study(rng, 150, 30)
        placed = chart.place(values, scans)
        found.append(placed.z[known := np.isfinite(placed.z)])
        hits.append((np.abs(placed.z - z) <= placed.margin)[known])
    z = np.concatenate(found)
    assert abs(z.std() - 1) < slack and abs(np.mean(np.abs(z) > 1.645) - 0.1) < slack / 4
    assert 0.9 < np.concatenate(hits).mean() < 0.99


def test_sex_counts_only_where_it_matters():
    values, scans, _ = study(np.random.default_rng(2), 600, 20)
    values[:, 10:] -= 0.04 * (scans[["sex"]] == "M").to_numpy()
    pair = pd.DataFrame({"age": 1.0, "site": "A", "sex": ["F", "M"]})
    girl, boy = GrowthChart.fit(values, scans, ["sex"]).values_at(0, pair)
    assert (boy - girl)[:10].mean() == pytest.approx(0.04, abs=0.004) and abs((boy - girl)[10:]).mean() < 0.005


def test_a_scan_is_placed_alike_alone_and_in_a_batch(chart):
    values, scans, _ = study(np.random.default_rng(3), 30, 40)
    scans.loc[7, "sex"] = None
    batch, alone = chart.place(values, scans), chart.place(values[7:8], scans[7:8])
    assert alone.z[0] == pytest.approx(batch.z[7], abs=1e-9) and alone.margin[0] == pytest.approx(batch.margin[7])
    assert alone.margin.mean() > 2 * chart.place(values[7:8], scans[7:8].assign(sex="F")).margin.mean()


def test_centile_curves_and_density_agree_with_the_placing(chart):
    scan = pd.DataFrame({"age": [0.5], "site": "B", "sex": "F"})
    z = np.linspace(-6, 6, 400)
    values, scans = chart.values_at(z[:, None], scan), scan.loc[[0] * len(z)]
    assert chart.place(values, scans).z[:, 0] == pytest.approx(z)
    area = integrate.cumulative_trapezoid(np.exp(chart.log_density(values, scans))[:, 0], values[:, 0], initial=0)
    assert area == pytest.approx(stats.norm.cdf(z), abs=1e-3)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"age": 4.5}, "4.5 years, is outside the chart's ages"),
        ({"age": np.nan}, "no age"),
        ({"site": "New"}, "not calibrated for the site New"),
        ({"sex": "2"}, "Its sex is '2', and the chart has only 'F', 'M'"),
    ],
)
def test_a_scan_that_the_chart_does_not_cover_gets_a_reason_and_no_number(chart, change, words):
    values, scans, _ = study(np.random.default_rng(4), 1, 40)
    placed = chart.place(values, scans.assign(**change))
    assert np.isnan(placed.z).all() and words in placed.reasons[0]


def test_repeat_visits_do_not_pass_for_more_children():
    values, scans, _ = study(np.random.default_rng(5), 90, 10)
    again = np.tile(values, (4, 1)), pd.concat([scans] * 4)
    once, repeated, unaware = (
        np.median(GrowthChart.fit(*data).place(values, scans).margin)
        for data in ((values, scans), again, (again[0], again[1].drop(columns="cluster")))
    )
    assert repeated == pytest.approx(once, rel=0.1) and unaware < 0.75 * once


def test_a_short_scan_is_allowed_its_noise_though_the_chart_saw_only_long_ones():
    rng = np.random.default_rng(6)
    mixing = np.linalg.cholesky(0.3 + 0.7 * np.eye(6))
    weights = np.zeros((6, 6))
    weights[:3, 3:] = weights[3:, :3] = 1 / 18

    def scanned(count, frames):
        series = rng.normal(size=(count, frames, 6)) @ mixing.T
        z = np.arctanh([np.corrcoef(own.T) * (weights > 0) for own in series])
        values = (z * weights).sum((1, 2)) + rng.normal(0, 0.05, count)
        return values[:, None], children(rng, count, "A").assign(effective_frames=frames)

    noise = sampling_variance(np.arctanh(0.3 * (1 - np.eye(6))), weights)
    long, short = scanned(800, 400), scanned(800, 50)
    aware, unaware = (np.nanstd(GrowthChart.fit(*long, noise=own).place(*short).z) for own in ([noise], None))
    assert aware == pytest.approx(1, abs=0.08) and unaware > 1.5
    assert sampling_variance(np.array([[0, 0.9], [0.9, 0]]), (1 - np.eye(2)) / 2) == pytest.approx(1)


@pytest.mark.parametrize("controls", [5, 12, 40])
def test_a_new_site_is_calibrated_on_a_few_controls_and_its_intervals_carry_that_error(chart, controls):
    rng, found, hits, margins = np.random.default_rng(controls), [], [], []
    for _ in range(12):
        values, scans, _ = study(rng, controls, 40, ["New"])
        extended = chart.with_sites(values, scans.assign(age=scans.age.clip(0.01, 3.9)))
        values, scans, z = study(rng, 40, 40, ["New"])
        placed = extended.place(values, scans)
        found.append(placed.z), margins.append(placed.margin)
        hits.append((np.abs(placed.z - z) <= placed.margin)[np.isfinite(placed.z)])
    assert abs(np.nanmean(found)) < 0.1 and 0.9 < np.nanstd(found) < 1.1
    assert 0.92 < np.concatenate(hits).mean() < 0.985
    assert np.nanmedian(margins) > 1.7 / np.sqrt(controls + 1)
    old = study(rng, 9, 40)[:2]
    assert np.array_equal(extended.place(*old).z, chart.place(*old).z, equal_nan=True)


def test_no_coefficient_rests_on_one_person():
    """A stray age, a tiny site, a rare level and a measure that few have would each be fitted all but exactly."""
    values, scans, _ = study(np.random.default_rng(7), 60, 4)
    scans.loc[0, "age"], scans.loc[1, "site"], scans.loc[2, "sex"] = 30, "New", "X"
    values[(scans.site == "B") & (scans.index != 4), 1] = values[10:, 2] = np.nan
    changed = values.copy()
    changed[:3] += 1
    changed[4, 1] += 1
    one, other = (GrowthChart.fit(own, scans, ["sex"]) for own in (values, changed))
    np.testing.assert_equal(vars(one.posterior), vars(other.posterior))
    assert one.terms.ages[1] < 4.1 and not {*one.terms.ages} & {*scans.age} and one.sites == ["all", "A", "B", "C"]
    z = one.place(np.nan_to_num(values), scans).z
    assert np.isnan(z[:3]).all() and np.isnan(z[4, 1]) and np.isnan(z[:, 2]).all() and np.isfinite(z[3:, 0]).all()


def test_wild_values_and_a_single_age_do_not_break_the_fit():
    rng = np.random.default_rng(8)
    scans = pd.DataFrame({"age": np.full(200, 0.5)})
    values = np.column_stack([rng.normal(size=200), rng.standard_t(2, 200), rng.exponential(size=200), np.ones(200)])
    values[0, 0] = 60
    z = GrowthChart.fit(values, scans).place(values, scans).z
    assert z[1:, :3].std(0) == pytest.approx(1, abs=0.2) and z[0, 0] > 4 and np.isnan(z[:, 3]).all()
    with pytest.raises(DataError, match="needs 20 participants"):
        GrowthChart.fit(values[:19], scans[:19])


def test_the_spread_does_not_bend_around_one_wild_value_in_a_tiny_study():
    rng, scans = np.random.default_rng(11), pd.DataFrame({"age": np.repeat([0.0, 1.0, 2.0], [9, 2, 9])})
    values = rng.normal(size=(20, 2))
    values[9, 1] = 250
    placed = GrowthChart.fit(values, scans).place(values, scans)
    assert np.isfinite(placed.margin).all() and placed.z[9, 1] > 2 and placed.margin.max() < 4


def test_stored_charts_place_alike_and_a_damaged_file_is_named(chart, tmp_path):
    values, scans, _ = study(np.random.default_rng(9), 6, 40)
    path = Charts("raw", list(map(str, range(40))), {"rest": chart}).save(tmp_path)
    placed = load_charts(tmp_path).place(values, scans.assign(task=["rest"] * 5 + ["movie"]))
    np.testing.assert_allclose(placed.z[:5], chart.place(values[:5], scans[:5]).z)
    assert placed.reasons[5] == "There is no chart for the task 'movie', only for 'rest'."
    whole = path.read_bytes()
    assert load_charts(tmp_path).save(tmp_path).read_bytes() == whole
    for content in (whole[:-9], whole[:-9] + b"123456789"):
        path.write_bytes(content)
        with pytest.raises(DataError, match=r"chart\.safetensors is damaged"):
            load_charts(tmp_path)


def test_calibration_finds_a_site_that_is_too_wide_and_counts_people_not_measures():
    rng = np.random.default_rng(10)
    scans = children(rng, 900)
    z = np.repeat(rng.normal(size=(900, 1)) * np.where(scans[["site"]] == "B", 1.5, 1), 50, axis=1)
    table = calibration(z, scans).set_index(["by", "group"])
    assert table.sd_z_lower["site", "B"] > 1.2 and table.sd_z_lower["site", "A"] < 1 < table.sd_z_upper["site", "A"]
    assert table.outer["site", "B"] == pytest.approx(np.mean(np.abs(z[scans.site == "B"]) > stats.norm.isf(0.05)))
    assert (table.mean_z_upper - table.mean_z)["site", "A"] == pytest.approx(1.96 / 300**0.5, rel=0.15)
    assert table.scans["age"].tolist() == [300] * 3


def test_real_newborns_who_were_held_out_are_calibrated_at_every_age(shared):
    scans = pd.read_csv(shared / "neonates" / "scans.tsv", sep="\t")
    scans = scans.assign(age=(scans.scan_age - 40) * 7 / 365.25, cluster=scans.participant_id, site="dHCP")
    values = np.arctanh(np.load(shared / "neonates" / "matrices.npz")["clean"][:, *np.triu_indices(25, 1)])[:, ::5]
    z, folds = np.empty_like(values), pd.factorize(scans.cluster)[0] % 3
    for fold in range(3):
        held = folds == fold
        z[held] = GrowthChart.fit(values[~held], scans[~held]).place(values[held], scans[held]).z
    table = calibration(z, scans)
    assert table.sd_z.between(0.9, 1.1).all() and table.outer.between(0.08, 0.12).all()
