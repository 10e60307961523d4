import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bids_mrgan.analysis.metrics import (
    WHOLE_MATRIX,
    can_measure,
    jackknife_margin,
    measure_method,
    whole_matrix_measures,
)
from bids_mrgan.analysis.networks import Networks, summarize
from bids_mrgan.analysis.quality import assess, distances, outliers, qcfc_measures
from bids_mrgan.analysis.warnings import exclusion_follows, gaps_left
from bids_mrgan.stats.edges import to_edges

PARCELS = 30
NETWORKS = Networks.of(["A", "B", "C"] * 10)
UPPER = np.triu_indices(PARCELS, 1)
EDGES = len(UPPER[0])


def squares(values):
    matrices = np.zeros((len(values), PARCELS, PARCELS), np.float32)
    matrices[:, *UPPER] = values
    return matrices + matrices.transpose(0, 2, 1)


def in_chunks(matrices):
    return [(rows, matrices[rows]) for rows in np.array_split(np.arange(len(matrices)), 7)]


def cohort(rng, people, visits=1):
    subject = np.repeat(np.arange(people), visits)
    table = pd.DataFrame(
        {"subject": subject, "cluster": subject, "session_id": np.tile(np.arange(visits), people).astype(str)}
    )
    return table.assign(site=np.take(list("XYZ"), subject % 3), age=rng.uniform(0, 3, len(table)) + subject % 3)


def metrics(before, after, table, covariates=("age",), folds=1):
    table = table.assign(fold=table.subject // 3 % folds)
    before, after = before.astype(np.float32), after.astype(np.float32)
    return measure_method(
        before.__getitem__, lambda fold: after[table.fold == fold], table, table[list(covariates)], NETWORKS, "X"
    )


def measures(before, after, table):
    return metrics(before, after, table).measures


def test_network_means_leave_out_the_diagonal_and_missing_edges():
    matrices = squares(np.random.default_rng(0).normal(1, 1, (2, EDGES)))
    matrices[0, 3] = matrices[0, :, 3] = matrices[1, 2::3] = matrices[1, :, 2::3] = np.nan
    found = pd.DataFrame(NETWORKS.means(matrices), columns=NETWORKS.pairs)
    assert NETWORKS.pairs == ["A-A", "A-B", "A-C", "B-B", "B-C", "C-C"]
    assert found["A-A"][0] == pytest.approx(np.nanmean(matrices[0, ::3, ::3][np.triu_indices(10, 1)]))
    assert found["B-C"][0] == pytest.approx(matrices[0, 1::3, 2::3].mean())
    assert found.loc[1].isna().tolist() == [False, False, True, False, True, True]
    assert NETWORKS.edge_means(to_edges(matrices[1])) == pytest.approx(found.loc[1].to_numpy(), rel=1e-5, nan_ok=True)


def test_site_effect_is_the_planted_share_and_sits_in_the_planted_pair():
    rng = np.random.default_rng(1)
    table = cohort(rng, 300)
    values = rng.normal(size=(300, EDGES)) + np.log(table[["age"]].to_numpy() + 0.25)
    within_b = NETWORKS.pair_grid[NETWORKS.codes[UPPER[0]], NETWORKS.codes[UPPER[1]]] == 3
    shift = 3 * (table.site == "Y").to_numpy()  # the middle site, so that a line in age hardly absorbs it
    values[:, within_b] += shift[:, None]
    found = metrics(values, values, table)
    assert found.site_effect[3] == pytest.approx(shift.var() / (1 + shift.var()), abs=0.08)
    assert np.abs(np.delete(found.site_effect, 3)).max() < 0.01
    assert abs(np.corrcoef(found.embedding[:, 1], shift)[0, 1]) > 0.8


def test_neither_age_nor_repeat_visits_pass_for_a_site_effect():
    rng, found = np.random.default_rng(2), []
    for _ in range(40):
        table = cohort(rng, 30, visits=3)
        own = (rng.normal(size=(30, 5)) @ rng.normal(size=(5, EDGES)))[table.subject]
        values = own + rng.normal(size=own.shape) + 2 * np.log(table[["age"]].to_numpy() + 0.25)
        found.append(measures(values, values, table))
    found = pd.DataFrame(found)
    assert abs(found.site_effect.mean()) < 0.015
    assert (found.site_effect > found.site_effect_chance).sum() <= 6
    assert found.site_effect_chance.mean() == pytest.approx(1.7 * found.site_effect.std(), rel=0.35)


def test_what_is_kept_is_measured_outside_the_reference_site():
    rng = np.random.default_rng(3)
    table = cohort(rng, 60, visits=2)
    before = (
        rng.normal(size=(60, EDGES))[table.subject]
        + 0.3 * rng.normal(size=(120, EDGES))
        + table[["age"]].to_numpy() / 3
    )
    halved = np.where((table.site == "X").to_numpy()[:, None], before, before / 2)
    kept = metrics(before, halved, table, folds=3).measures
    assert [kept[name] for name in ("individual", "spread", "age_slope", "identification")] == pytest.approx(
        [1, 0.5, 0.5, 1], abs=1e-4
    )
    lost = measures(before, rng.normal(size=before.shape), table)
    assert abs(lost["individual"]) < 0.05 and lost["identification"] < 0.15


def test_a_second_task_in_the_same_visit_does_not_count_as_identification():
    rng = np.random.default_rng(4)
    table = cohort(rng, 30, visits=2).assign(session_id="1")
    values = rng.normal(size=(30, EDGES))[table.subject]
    assert "identification" not in measures(values, values, table)
    assert not can_measure(table[:12], table[["age"]][:12])


def test_qcfc_is_the_partial_correlation_and_sees_distance():
    rng = np.random.default_rng(5)
    table = cohort(rng, 200).assign(age=1.0)
    table["mean_fd"] = rng.uniform(0, 0.5, 200) + 0.3 * (table.site == "Y")
    lengths = distances(rng.uniform(0, 100, (PARCELS, 3)))
    values = rng.normal(size=(200, EDGES)) + table[["mean_fd"]].to_numpy() * (80 - lengths) / 15
    values[5, 0] = np.nan
    matrices = squares(values)
    quality = assess(values, table, summarize(in_chunks(matrices), table.site.to_numpy(str), NETWORKS).site_means)
    centred = (
        pd.DataFrame({"fd": table.mean_fd, "edge": values[:, 7]}).groupby(table.site).transform(lambda x: x - x.mean())
    )
    r = stats.pearsonr(centred.fd, centred.edge).statistic
    assert quality.qcfc[7] == pytest.approx(r, abs=1e-4)
    assert quality.qcfc_p[7] == pytest.approx(2 * stats.t.sf(abs(r) * np.sqrt(196 / (1 - r**2)), 196), rel=1e-2)
    assert np.isfinite(quality.qcfc).all()
    assert qcfc_measures(quality, lengths)["qcfc_distance"] < -0.8


def test_only_the_planted_outliers_are_flagged():
    rng = np.random.default_rng(6)
    table = cohort(rng, 90).assign(mean_fd=np.nan)
    values = rng.normal(size=EDGES) + 0.5 * rng.normal(size=(90, EDGES)) + rng.normal(0, 0.1, (90, 1))
    values[4], values[9] = rng.permutation(values[4]), values[9] + 2
    matrices = squares(values)
    quality = assess(values, table, summarize(in_chunks(matrices), table.site.to_numpy(str), NETWORKS).site_means)
    assert np.flatnonzero(outliers(table, quality.similarity, values.mean(1))).tolist() == [4, 9]
    assert qcfc_measures(quality, np.ones(EDGES)) == {}


@pytest.mark.parametrize("follows", ["site", "age", None])
def test_exclusion_that_follows_site_or_age_is_named(follows):
    rng = np.random.default_rng(7)
    scans = cohort(rng, 300).assign(age=rng.uniform(0, 5, 300))
    chance = {"site": 0.4 * (scans.site == "Z"), "age": 0.5 * (scans.age > 3.5), None: 0.15}[follows]
    scans["poor_quality"] = rng.random(300) < chance
    scans["status"] = np.where(scans.poor_quality, "excluded", "done")
    assert [text.split()[4].rstrip(":") for text in exclusion_follows(scans)] == ([follows] if follows else [])


def test_each_sites_gap_is_the_planted_one_however_noisy_the_site():
    rng, found = np.random.default_rng(7), []
    for _ in range(20):
        table = cohort(rng, 45).assign(age=rng.uniform(0, 3, 45))
        values = rng.normal(size=(45, EDGES)) * np.where(table.site == "Z", 1.5, 1)[:, None] + table[["age"]].to_numpy()
        values[table.site == "Y"] += 0.5 * rng.choice([-1, 1], EDGES)
        found.append(metrics(values, values, table).gaps)
    shifted, noisy = (np.array([gaps[site] for gaps in found]).T for site in "YZ")
    assert shifted[0].mean() == pytest.approx(0.5, abs=0.02) and (shifted[0] > shifted[1]).all()
    assert noisy[0].mean() < 0.1 and (noisy[0] > noisy[1]).sum() <= 2


def test_a_gap_that_stays_or_widens_is_named_unless_chance_could_give_it():
    before = {site: [0.1, 0.02] for site in ("closed", "stays", "widens", "noisy")}
    after = {"closed": [0.05, 0.02], "stays": [0.08, 0.02], "widens": [0.12, 0.02], "noisy": [0.12, 0.15]}
    wider, staying = gaps_left("ComBat", "X", before, after)
    assert wider.finding.endswith("larger than before at widens (from 0.100 to 0.120).")
    assert staying.finding.endswith("mostly still there at stays (from 0.100 to 0.080).")


def test_the_site_effect_is_found_in_the_parcel_that_has_it():
    rng = np.random.default_rng(3)
    table = cohort(rng, 300).assign(age=rng.uniform(0, 3, 300))
    shift = np.outer(table.site == "Y", (UPPER[0] == 7) | (UPPER[1] == 7)) * 3 / 2**0.5  # a variance of 1
    values = rng.normal(size=(300, EDGES)) + shift
    shares = metrics(values, values, table, folds=3).by_parcel
    assert shares[7] == pytest.approx(0.5, abs=0.04)
    assert np.delete(shares, 7) == pytest.approx(1 / PARCELS, abs=0.02)  # each has one edge with it


def test_intervals_cover_the_planted_share_and_none_where_there_is_none():
    rng, hits = np.random.default_rng(8), []
    for size in (0, 0.5) * 15:
        table = cohort(rng, 150).assign(age=rng.uniform(0, 3, 150))
        patterns = rng.normal(size=(8, EDGES)) / 8**0.5
        noise = rng.normal(size=(150, 8)) @ patterns + rng.normal(size=(150, EDGES))
        shift = size * rng.choice([-1, 1], EDGES) * (table.site == "Y").to_numpy()[:, None]
        found = metrics(noise + shift, noise + shift, table, folds=3)
        planted = shift.var(0).mean() / (shift.var(0).mean() + noise.var(0).mean())
        margin = jackknife_margin(found.replicates["site_effect"])
        hits.append(abs(found.measures["site_effect"] - planted) < margin < 0.03)
    assert np.mean(hits) >= 0.9


def test_correcting_each_fold_by_the_others_means_is_not_mistaken_for_perfection():
    rng = np.random.default_rng(9)
    table = cohort(rng, 90).assign(age=1.0)
    values, fold = rng.normal(size=(90, EDGES)), table.subject // 3 % 3
    corrected = np.stack(
        [y - values[(table.site == s) & (fold != f)].mean(0) for y, s, f in zip(values, table.site, fold, strict=True)]
    )
    # Each correction is off by the error of a mean of 20, and the three sites' errors vary by two thirds of that.
    assert metrics(values, corrected, table, folds=3).measures["site_effect"] == pytest.approx(1 / 30, abs=0.008)


def test_a_noisier_site_shows_in_the_whole_matrix_but_not_in_the_edges():
    rng = np.random.default_rng(10)
    table = cohort(rng, 120).assign(age=1.0)
    values = 0.3 * rng.random(EDGES) + rng.normal(0, 0.1, (120, EDGES)) * np.where(table.site == "Z", 2, 1)[:, None]
    found = measures(values, values, table)
    assert abs(found["site_effect"]) < 0.01 < 0.9 < min(found["site_effect_edge_sd"], found["site_effect_typicality"])


def test_the_share_kept_of_a_named_effect_is_given_only_where_there_is_one():
    rng = np.random.default_rng(11)
    table = cohort(rng, 180).assign(patient=rng.random(180) < 0.5, hand=rng.choice(["L", "R"], 180))
    noise, effect = rng.normal(size=(180, EDGES)), table[["patient"]].to_numpy() * rng.normal(0, 0.5, EDGES)
    found = metrics(noise + effect, 0.3 * noise + 0.7 * effect, table, ("age", "patient", "hand"), folds=3).measures
    assert found["effect_patient"] == pytest.approx(0.7, abs=0.02)
    assert np.isnan(found["effect_hand"])


def test_whole_matrix_measures_match_networkx():
    import networkx

    z = np.random.default_rng(12).normal(0.2, 0.3, (2, EDGES)).astype(np.float32)
    found = dict(zip(WHOLE_MATRIX, whole_matrix_measures(z[:1], z[1], NETWORKS)[0], strict=True))
    r = np.tanh(squares(z[:1])[0])
    communities = [set(np.flatnonzero(NETWORKS.codes == code)) for code in range(3)]
    power = np.linalg.eigvalsh(r + np.eye(PARCELS))
    assert found["modularity"] == pytest.approx(
        networkx.community.modularity(networkx.Graph(r.clip(0)), communities), abs=1e-5
    )
    assert found["dimension"] == pytest.approx(power.sum() ** 2 / np.square(power).sum(), rel=1e-4)
    assert found["typicality"] == pytest.approx(np.corrcoef(z)[0, 1], abs=1e-5)
