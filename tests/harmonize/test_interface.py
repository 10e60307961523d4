"""What all harmonizers promise."""

import copy
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from site_effects import fisher_z, simulate
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from bids_mrgan import harmonize, load_model
from bids_mrgan.errors import DataError, MissingInputError, UsageError
from bids_mrgan.harmonize import methods
from bids_mrgan.stats.edges import Subset

ROOT = Path(__file__).parents[2]


def apply(model, study, rows=slice(None), fc=None, **options):
    table = study.table.iloc[rows]
    return model.transform((study.fc if fc is None else fc)[rows], table.site, table, **options)


def test_the_site_effect_shrinks_in_held_out_people(fitted, study, bound):
    assert study.error(fitted) < bound


def test_output_is_symmetric_and_the_reference_site_is_untouched(fitted, study):
    before = study.fc.copy()
    out, reference = apply(fitted, study), (study.table.site == "A").to_numpy()
    assert_array_equal(study.fc, before)
    assert_array_equal(out[reference], before[reference])
    assert_array_equal(out, out.swapaxes(1, 2))
    assert out.dtype == np.float32
    assert not np.einsum("nii->ni", out).any()


def test_a_scan_does_not_depend_on_its_company(fitted, study):
    rows = [97, 3, 55, 41]
    assert_allclose(apply(fitted, study, rows), apply(fitted, study)[rows], atol=1e-6)


def test_the_same_seed_gives_the_same_model_from_a_memory_map(make, fitted, study, tmp_path, monkeypatch):
    np.save(tmp_path / "fc.npy", study.fc)
    mapped, table = np.load(tmp_path / "fc.npy", mmap_mode="r"), study.table[study.table.train]
    monkeypatch.setattr("bids_mrgan.stats.edges.IN_MEMORY_BYTES", 0)
    again = make().fit(Subset(mapped, table.index.to_numpy()), table.site, table[["age", "sex"]], table.subject)
    out = np.lib.format.open_memmap(tmp_path / "out.npy", "w+", np.float32, mapped.shape)
    assert apply(again, study, fc=mapped, out=out) is out
    assert_array_equal(out, apply(fitted, study))


def test_a_template_chooses_the_steps_but_lends_no_site_effect(make, fitted, study):
    table = study.table[study.table.train]
    # Site B's scans are now the reference site's own, so nothing is left to correct there.
    fc, rows = study.fc[table.index], np.flatnonzero(table.site == "B")
    fc[rows] = study.truth[table.index[rows]]
    given = fc, table.site, table[["age", "sex"]], table.subject
    guided, free = make().fit(*given, template=fitted), make().fit(*given)
    there = (study.table.site == "B").to_numpy()
    assert_allclose(apply(guided, study)[there], apply(free, study)[there], atol=0.02)
    assert np.abs(apply(guided, study) - apply(fitted, study))[there].max() > 0.2
    with pytest.raises(UsageError, match="same method, sites and reference"):
        make(reference_site="B").fit(*given, template=fitted)


def test_a_saved_model_gives_the_same_results(fitted, study, tmp_path):
    fitted.save(tmp_path, private=True)
    assert {path.suffix for path in tmp_path.iterdir()} == {".json", ".safetensors"}
    loaded = load_model(tmp_path)
    loaded.device = "cpu"
    assert_array_equal(apply(loaded, study), apply(fitted, study))


@pytest.mark.parametrize("damage", ["arrays", "json", "version", "sites", "provenance", "gone"])
def test_a_damaged_model_is_refused(fitted, tmp_path, damage):
    fitted.save(tmp_path, private=True)
    description, arrays = tmp_path / "model.json", next(tmp_path.glob("*.safetensors"))
    edits = {"version": {"format_version": 99}, "sites": {"sites": list("ABCD")}, "provenance": {"provenance": None}}
    description.write_text(json.dumps(json.loads(description.read_text()) | edits.get(damage, {})))
    if damage == "arrays":
        arrays.write_bytes(arrays.read_bytes()[:-4] + b"\1\2\3\4")
    elif damage == "json":
        description.write_text(description.read_text()[:50])
    elif damage == "gone":
        description.unlink()
    with pytest.raises((DataError, MissingInputError), match=r"damaged|format version 99|no model.json") as error:
        load_model(tmp_path)
    assert str(tmp_path) in str(error.value)


def test_data_that_do_not_match_the_model_are_refused(fitted, study):
    model = copy.copy(fitted)
    model.provenance = {"atlas": "Schaefer400", "denoising": {"strategy": "36P", "band": [0.01, 0]}}
    model.require(atlas="Schaefer400", denoising={"strategy": "36P", "band": (0.01, 0)})
    with pytest.raises(DataError, match="strategy is '36P' in the model and '24P' here"):
        model.require(denoising={"strategy": "24P", "band": [0.01, 0]})
    with pytest.raises(DataError, match="29 parcels and the model has 30"):
        apply(model, study, fc=study.fc[:, 1:, 1:])


def test_an_unknown_site_is_refused(fitted, study):
    with pytest.raises(DataError, match="does not know the site 'Z'; it knows 'A', 'B', 'C'"):
        fitted.transform(study.fc[:1], ["Z"], study.table[:1])


def test_a_site_can_join_a_stored_model(make, study, tmp_path):
    late = (study.table.site == "C").to_numpy()
    study.fit(make(), rows=study.table.train.to_numpy() & ~late).save(tmp_path, private=True)
    model, table = load_model(tmp_path), study.table[late & study.table.train]
    before = apply(model, study, ~late)
    model.add_site(study.fc[table.index], "C", table, table.subject).save(tmp_path, private=True)
    model = load_model(tmp_path)
    assert model.added_sites_ == ["C"]
    assert_array_equal(apply(model, study, ~late), before)
    assert study.error(model, "C") < 0.75
    with pytest.raises(DataError, match="already has the site 'C'"):
        model.add_site(study.fc[table.index], "C", table)
    with pytest.raises(DataError, match=r"site 'D'.*do not overlap"):
        model.add_site(study.fc[table.index], "D", table.assign(age=table.age + 20))


def test_a_constant_edge_passes_through_and_takes_no_part(make, study):
    results = []
    for value in (0.0, 2.5):
        fc = study.fc.copy()
        fc[:, 2, 7] = fc[:, 7, 2] = value
        out = make().fit_transform(fc, study.table.site, study.table[["age"]])
        assert (out[:, 2, 7] == value).all()
        assert np.isfinite(out).all()
        out[:, 2, 7] = out[:, 7, 2] = 0
        results.append(out)
    assert_allclose(*results, atol=1e-6)


def test_gaps_stay_where_they_are_and_spoil_nothing(make, fitted, study):
    fc, table = study.fc.copy(), study.table[study.table.train]
    site_c = np.flatnonzero(study.table.site == "C")
    for scans, parcel in (([0], 4), ([41, 49], 9), (site_c, 20)):
        fc[scans, parcel] = fc[scans, :, parcel] = np.nan
    fc[42, 1, 2] = fc[42, 2, 1] = np.nan
    out = apply(make().fit(fc[table.index], table.site, table[["age", "sex"]], table.subject), study, fc=fc)
    assert_array_equal(np.isnan(out), np.isnan(fc))
    seen = ~np.isnan(fc)
    with_gaps, without = (np.square(result - study.truth)[seen].mean() for result in (out, apply(fitted, study)))
    assert with_gaps < 1.05 * without


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda t: t.assign(scanner=t.site.map({"A": "GE", "B": "GE", "C": "Philips"})),
            "'scanner' is confounded with site",
        ),
        (lambda t: t.assign(age_months=(t.age * 12).round()), "'age_months' repeats 'age'"),
        (lambda t: t.assign(female=t.sex == "F"), "'female' repeats 'sex'"),
        (lambda t: t.assign(site=t.site.where(t.index != 99, "D")), r"'D' \(1\): a site needs at least 5"),
        (lambda t: t.assign(age=t.age + 10 * (t.site == "C")), r"site 'C', 12.* do not overlap"),
        (lambda t: t.assign(age=t.age.where(t.index != 7)), "'age' of scan 7 is 'nan', not a number"),
        (lambda t: t.assign(sex=t.sex.where(t.index != 7)), "Scan 7 has no value in the covariate 'sex'"),
        (lambda t: t.assign(site=t.site.str.lower()), "reference site 'A' has no scans"),
    ],
)
def test_a_design_that_cannot_be_estimated_is_refused(make, study, change, message):
    table = change(study.table[["site", "age", "sex"]])
    with pytest.raises(DataError, match=message):
        make().fit(study.fc, table.site, table.drop(columns="site"))


@pytest.mark.parametrize(
    ("entry", "value", "message"),
    [
        ((3, 3), 1, "zero diagonal"),
        ((15, 2), 9, "not symmetric"),
        ((1, 2), 3, "not symmetric"),
        ((29, 28), np.nan, "not symmetric"),
        ((1, 2), np.inf, "infinite"),
    ],
)
def test_what_is_not_fisher_z_is_refused(make, fitted, study, entry, value, message):
    fc = study.fc.copy()
    fc[60][entry] = value
    with pytest.raises(DataError, match=f"Matrix 60 of fc .*{message}"):
        make().fit(fc, study.table.site)
    with pytest.raises(DataError, match=f"Matrix 60 of fc .*{message}"):
        apply(fitted, study, fc=fc)


def test_misuse_is_named(make, fitted, study):
    with pytest.raises(UsageError, match="has not been fitted"):
        apply(make(), study)
    with pytest.raises(UsageError, match="shares memory"):
        apply(fitted, study, out=study.fc)


def test_one_site_and_no_covariates_change_nothing(make, study):
    assert_array_equal(make().fit_transform(study.fc[:12], pd.Series(["A"] * 12)), study.fc[:12])


@pytest.mark.parametrize("final", [[], [RidgeClassifier()]], ids=["alone", "before a classifier"])
def test_a_scikit_learn_pipeline_cannot_pass_its_target_as_the_site(make, study, final):
    flatten = FunctionTransformer(lambda fc: fc.reshape(len(fc), -1))
    with pytest.raises(UsageError, match="remove the target"):
        make_pipeline(make(), *([flatten, *final] if final else [])).fit(study.fc, study.table.site)


def test_arguments_with_one_index_in_different_orders_are_refused(make, fitted, study):
    shuffled = study.table.sample(frac=1, random_state=0)
    with pytest.raises(DataError, match="sites and covariates have the same index in different orders"):
        make().fit(study.fc, study.table.site, shuffled[["age"]])
    with pytest.raises(DataError, match="sites and subjects have the same index"):
        make().fit(study.fc, study.table.site, None, shuffled.subject)
    with pytest.raises(DataError, match="same index"):
        fitted.transform(study.fc, shuffled.site, study.table)


def test_what_a_masked_array_hides_is_missing(fitted, study):
    hidden = np.zeros(study.fc.shape, bool)
    hidden[50, 3] = hidden[50, :, 3] = True
    gapped = np.where(hidden & ~np.eye(30, dtype=bool), np.nan, study.fc)
    masked = np.ma.masked_array(np.where(hidden, 7, study.fc), hidden)
    assert_array_equal(apply(fitted, study, fc=masked), apply(fitted, study, fc=gapped))


def test_the_size_of_a_site_is_its_participants(make, study):
    subjects = study.table.subject.where(study.table.site != "C", study.table.index % 2)
    with pytest.raises(DataError, match=r"'C' \(2\): a site needs at least 5"):
        make().fit(study.fc, study.table.site, None, subjects)


def test_ages_from_22_weeks_of_gestation_are_protected(make, study, bound):
    # The same places on the curve's scale, now from 22 to 42 weeks.
    scaled = np.log(study.table.age + 0.75)
    ages = 0.405 * np.exp((scaled - scaled.min()) / np.ptp(scaled) * np.log(0.79 / 0.405)) - 0.75
    preterm = replace(study, table=study.table.assign(age=ages))
    assert preterm.error(preterm.fit(make())) < bound


@pytest.mark.parametrize("scan", [3, 45], ids=["at the reference site", "elsewhere"])
def test_one_corrupt_scan_hardly_moves_the_others(make, scan):
    study, rng = simulate("dropout", people=(30, 30, 0), parcels=30), np.random.default_rng(0)
    series, corrupt = rng.normal(size=(200, 30)), study.fc.copy()
    series[50:53] += 40 * rng.normal(1, 0.5, 30)
    corrupt[scan] = fisher_z(series)
    models = [make().fit(fc, study.table.site, study.table[["age"]]) for fc in (study.fc, corrupt)]
    clean, moved = (np.delete(apply(model, study), scan, 0) for model in models)
    assert (moved - clean).std() < 0.2 * clean.std(0).mean()
    assert models[1].excluded_ == {scan: "outlying"}
    assert np.isfinite(apply(models[1], study, fc=corrupt)).all()


def test_each_site_is_told_what_was_done_to_it(fitted):
    assert [bool(steps) for steps in fitted.corrections_.values()] == [False, True, True]
    assert fitted.protected_ == ["age", "sex"] and fitted.describe().endswith(".")


def test_a_method_is_added_in_one_file(tmp_path, monkeypatch, study):
    source = (ROOT / "docs" / "architecture.md").read_text().split("```python\n")[1].split("```")[0]
    (tmp_path / "centre.py").write_text(source)
    monkeypatch.setattr(harmonize, "__path__", [*harmonize.__path__, str(tmp_path)])
    monkeypatch.setattr(methods, "METHODS", methods.find_methods())
    study.fit(methods.harmonizer_class("centre")("A")).save(tmp_path / "model")
    assert study.error(load_model(tmp_path / "model")) < 0.8
