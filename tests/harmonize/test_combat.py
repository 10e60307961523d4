import numpy as np
import pandas as pd
import pytest
from neuroCombat import neuroCombat
from numpy.testing import assert_allclose
from scipy.interpolate import CubicSpline

from bids_mrgan import ComBat
from bids_mrgan.errors import DataError
from bids_mrgan.harmonize.base import Study
from bids_mrgan.harmonize.edgewise import fit_edges
from bids_mrgan.harmonize.folds import subject_folds
from bids_mrgan.harmonize.splines import natural_spline

UPPER = np.triu_indices(30, 1)


@pytest.mark.parametrize("reference", ["A", "C"])
def test_it_matches_neurocombat(study, reference, monkeypatch):
    monkeypatch.setattr(np, "int", int, raising=False)
    table = study.table.assign(motion=np.random.default_rng(0).gamma(2, size=len(study.table)))
    model = ComBat(reference).fit(study.fc, table.site, table[["age", "sex", "motion"]])
    ages = pd.DataFrame(model.design_.blocks(table)["age"]).add_prefix("age")
    covariates = pd.concat([table[["site", "sex", "motion"]], ages], axis=1)
    edges = study.fc[:, *UPPER].T.astype(float)
    theirs = neuroCombat(edges, covariates, "site", ["sex"], ["motion", *ages], ref_batch=reference)["data"].T
    assert_allclose(model.transform(study.fc, table.site, table)[:, *UPPER], theirs, atol=1e-5)


def test_an_edge_with_gaps_is_fitted_on_the_scans_that_have_it(study):
    rng, fc = np.random.default_rng(1), study.fc.copy()
    lacking = rng.random(len(fc)) < 0.3
    fc[lacking, 0] = fc[lacking, :, 0] = np.nan
    sites, x = pd.factorize(study.table.site)[0], rng.normal(size=(len(fc), 2))
    fit = fit_edges(Study(fc, sites, np.arange(len(fc)), x))
    for edge, rows in ((4, ~lacking), (100, slice(None))):
        expected, squares, *_ = np.linalg.lstsq(np.hstack([np.eye(3)[sites], x])[rows], fc[:, *UPPER][rows, edge])
        assert_allclose([*fit.means[:, edge], *fit.slopes[:, edge]], expected, atol=1e-9)
        assert_allclose(fit.squares[:, edge].sum(), squares[0])


def test_it_needs_known_covariates_when_applied(study):
    model = study.fit(ComBat())
    with pytest.raises(DataError, match="fitted with the covariate 'age'"):
        model.transform(study.fc, study.table.site)
    with pytest.raises(DataError, match="'sex' has the level 'X'"):
        model.transform(study.fc, study.table.site, study.table.assign(sex="X"))


def test_the_age_columns_span_scipys_natural_spline():
    knots, x = np.array([1, 1.5, 3, 4, 9]), np.linspace(1, 9, 50)
    curve = CubicSpline(knots, [0, 2, -1, 1, 3], bc_type="natural")(x)
    columns = np.column_stack([np.ones(50), natural_spline(x, knots)])
    assert_allclose(columns @ np.linalg.lstsq(columns, curve)[0], curve, atol=1e-9)
    assert_allclose(np.diff(natural_spline(np.arange(10.0, 15), knots), 2, axis=0), 0, atol=1e-9)


@pytest.mark.parametrize("seed", range(5))
def test_folds_keep_people_whole_and_sites_even(seed):
    rng = np.random.default_rng(seed)
    people = rng.integers(60, size=200)
    table = pd.DataFrame({"person": people, "site": people % 4})
    table["fold"] = subject_folds(table.site, table.person, 5, rng)
    assert (table.groupby("person").fold.nunique() == 1).all()
    counts = table.drop_duplicates("person").groupby(["site", "fold"]).size().unstack(fill_value=0)
    assert (counts.max(axis=1) - counts.min(axis=1) <= 1).all()
