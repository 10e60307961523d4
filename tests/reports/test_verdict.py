"""The verdict on planted site effects, of which a known part is removed."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from bids_mrgan.analysis.centiles import HeldOut
from bids_mrgan.analysis.metrics import measure_method
from bids_mrgan.analysis.networks import Networks
from bids_mrgan.analysis.results import Results
from bids_mrgan.demographics.notes import Notes
from bids_mrgan.reports.group.verdict import verdict

COUNT, EDGES = 90, 66
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"subject": range(COUNT), "cluster": range(COUNT), "session_id": "1"}).assign(
    site=[*"XYZ"] * 30, fold=np.arange(COUNT) // 3 % 3, age=RNG.uniform(0, 3, COUNT)
)
NOISE = 0.1 * RNG.normal(size=(COUNT, EDGES)) + RNG.uniform(0, 0.5, EDGES)
GROWTH = 0.1 * np.outer(TABLE.age - 1.5, RNG.normal(size=EDGES))
SITES = 0.1 * (RNG.normal(size=(3, EDGES)) * [[0], [1], [1]])[np.arange(COUNT) % 3]


def results(raw, held_out_charts=None, **methods):
    """Each argument is the share of the site effect and of growth that its matrices have."""

    def edges(site, growth):
        return (NOISE + site * SITES + growth * GROWTH).astype(np.float32)

    def measured(after):
        networks, folds = Networks.of([*"AB"] * 6), [edges(*after)[TABLE.fold == fold] for fold in range(3)]
        return measure_method(edges(*raw).__getitem__, folds.__getitem__, TABLE, TABLE[["age"]], networks, "X")

    reference = SimpleNamespace(reference_site="X")
    study = SimpleNamespace(
        table=TABLE, methods=("ours",), training=reference, parcels=SimpleNamespace(centroids=None), **vars(reference)
    )
    metrics = {name: measured(shares) for name, shares in {"raw": raw, **methods}.items()} if raw else {}
    models = {name: SimpleNamespace(label=name.title()) for name in methods}
    return Results(study, {}, SimpleNamespace(qcfc=np.full(EDGES, np.nan)), metrics, models, {}, held_out_charts)


@pytest.mark.parametrize(
    ("raw", "ours", "words", "tone"),
    [
        ((1, 1), (0, 1), "worked: no clear site effect is left", "done"),
        ((1, 1), (0, 0.5), "but it weakened what it should keep", "warning"),
        ((1, 1), (0.85, 1), "worked only in part", "warning"),
        ((1, 1), (1, 1), "did not clearly reduce", "failed"),
        ((1, 1), (2, 1), "the site effect grew", "failed"),
        ((0, 1), (0, 1), "no clear site effect to remove", ""),
    ],
)
def test_the_headline_follows_what_was_removed(raw, ours, words, tone):
    found = verdict(results(raw, ours=ours))
    assert words in found.headline and found.tone == tone


def test_a_pooled_datasets_warning_keeps_its_advice_and_evidence():
    own, study = Notes(), Notes()
    own.warn("Any words.", "Do this.", "scans")
    study.extend(own, "Elm: ")
    assert [vars(concern) for concern in study.warnings] == [
        {"finding": "Elm: Any words.", "advice": "Do this.", "evidence": "scans"}
    ]


def test_the_comparison_says_where_the_other_method_is_better():
    answer = verdict(results((1, 1), ours=(0.6, 0.85), theirs=(0, 1))).answers["Against Theirs"]
    assert (
        "In the edges, Ours leaves more" in answer and "It keeps less of the effect of age (85% against 100%)" in answer
    )


@pytest.mark.parametrize(("after", "words"), [(0.01, "worked"), (0.09, "left most of the site effect at New")])
def test_a_site_that_joins_a_stored_model_is_judged_on_its_own(after, words):
    charts = HeldOut(np.empty(0), {"New": {"raw": [0.1, 0.02], "ours": [after, 0.02]}})
    assert words in verdict(results(None, charts, ours=None)).headline
