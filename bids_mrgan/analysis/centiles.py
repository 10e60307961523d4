"""A study's growth charts: fitting them, their centile curves, and judging them on people that they did not see."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from ..charts.calibration import calibration
from ..charts.chart import AVERAGE_SITE, GrowthChart
from ..charts.storage import Charts
from ..cohort.folds import FOLDS
from ..cohort.models import record_scans
from ..cohort.study import Study
from ..stats.design import MIN_SITE_PARTICIPANTS, age_grid, subject_folds
from .metrics import GAP_QUANTILE
from .networks import Networks, mean_of_present

CENTILES = (2.5, 5, 10, 25, 50, 75, 90, 95, 97.5)
_AGES = 30
_SHUFFLES = 1000  # ten lie beyond `GAP_QUANTILE`


@dataclass(frozen=True)
class HeldOut:
    """How the main method's charts did on people whom they were not fitted on.

    Attributes
    ----------
    z : ndarray of shape (scans, measures)
        NaN for the scans that were not judged.
    gaps : dict
        For each site that --add-sites brought in, raw and then for the method: its RMS gap in Fisher z over the
        network pairs, to what the chart expects of the reference site, and the gap that chance could give.
    """

    z: np.ndarray
    gaps: dict[str, dict[str, list[float]]]


def study_charts(study: Study, method: str, values: np.ndarray, networks: Networks) -> Charts:
    """Fit charts on the study's --fit-on scans or, with --model, calibrate the stored ones for its new sites.

    `values` is the (scans, measures) of `Networks.charted`.
    """
    rows = np.flatnonzero(study.table["fit"])
    if study.charts is None:
        provenance = {"networks": list(study.parcels.networks or ()), "fit_on": study.settings.fit_on}
        charts = _fitted(Charts(method, networks.measures, provenance=provenance), study, values, rows, networks)
    else:
        rows = rows[~study.table["site"].isin(study.charts.sites).to_numpy()[rows] & study.settings.add_sites]
        charts = study.charts.with_sites(values[rows], study.chart_scans.iloc[rows])
        charts = replace(charts, provenance=dict(charts.provenance))
    if len(rows):
        record_scans(charts.provenance, study.table.iloc[rows], study.parcels)
    return charts


def _fitted(charts: Charts, study: Study, values: np.ndarray, rows: np.ndarray, networks: Networks) -> Charts:
    noise = networks.sampling_variances(mean_of_present(values[rows]))
    return charts.fitted(values[rows], study.chart_scans.iloc[rows], study.chart_covariates, noise)


def split(study: Study, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each fold, those of `rows` to learn from and those to hold out. No cluster is in both."""
    table, rng = study.table.iloc[rows], np.random.default_rng(study.training.random_seed)
    folds = subject_folds(table["site"], table["cluster"], FOLDS, rng)
    return ((rows[folds != fold], rows[folds == fold]) for fold in np.unique(folds))


def cross_validated(study: Study, values: np.ndarray, networks: Networks) -> HeldOut:
    """Place each --fit-on scan on charts that are fitted without its cluster."""
    z, empty = np.full(values.shape, np.nan, np.float32), Charts("", networks.measures)
    for kept, held in split(study, np.flatnonzero(study.table["fit"])):
        z[held] = _fitted(empty, study, values, kept, networks).place(values[held], study.chart_scans.iloc[held]).z
    return HeldOut(z, {})


def expected_values(charts: Charts, scans: pd.DataFrame, site: str) -> np.ndarray:
    """(scans, measures): the mean that the charts give such scans at `site`, or else at the average site."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(15)
    found = np.full((len(scans), len(charts.measures)), np.nan)
    for task, chart in charts.tasks.items():
        moved = scans.assign(site=site if site in chart.sites else AVERAGE_SITE)
        if (rows := (scans["task"] == task).to_numpy() & (chart.reasons(moved) == "").to_numpy()).any():
            found[rows] = np.average(chart.values_at(nodes[:, None, None], moved[rows]), 0, weights)
    return found


def held_out_gap(folds: Sequence[pd.DataFrame]) -> list[float]:
    """A site's RMS gap, less what sampling adds, and the gap that chance exceeds once in a hundred.

    Each fold has a row for each of its scans, indexed by cluster: the measures less their expected values. The mean
    product of two clusters' rows estimates the squared gap, and random signs give its spread where there is none.
    """
    rng, squares = np.random.default_rng(0), []
    for fold in folds:
        errors = fold.dropna(how="all").groupby(level=0).mean().dropna(axis=1).to_numpy()
        if (count := len(errors)) > 1 and errors.size:
            centred = (errors - errors.mean(0)) * np.sqrt(count / (count - 1))
            sums = np.vstack([errors.sum(0), rng.choice([-1.0, 1.0], (_SHUFFLES, count)) @ centred])
            own = np.r_[np.square(errors).sum(), np.full(_SHUFFLES, np.square(centred).sum())]
            squares.append((np.square(sums).sum(1) - own) / (count * (count - 1) * errors.shape[1]))
    mean = np.mean(squares, 0) if squares else np.full(2, np.nan)
    return np.sqrt(np.clip([mean[0], np.quantile(mean[1:], GAP_QUANTILE)], 0, None)).tolist()


def calibration_table(z: np.ndarray, scans: pd.DataFrame) -> pd.DataFrame:
    """`calibration` for each task in which enough participants have a z; empty if none has."""
    placed = scans[np.isfinite(z).any(1)]
    parts = [
        calibration(z[own.index], own).assign(task=task)
        for task, own in placed.groupby("task")
        if own["cluster"].nunique() >= MIN_SITE_PARTICIPANTS
    ]
    return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()


def kinds_of(chart: GrowthChart) -> list[dict[str, Any]]:
    """Each combination of the chart's levels."""
    shares = chart.terms.shares
    return [dict(zip(shares, levels, strict=True)) for levels in product(*shares.values())]


def typical_scans(chart: GrowthChart, ages: np.ndarray, kind: dict[str, Any]) -> pd.DataFrame:
    """Scans of the usual length and motion, at the average site, with the levels that `kind` names."""
    medians = {name: median for name, (median, _) in chart.terms.numbers.items()}
    return pd.DataFrame({"age": ages, "site": AVERAGE_SITE, **medians, **kind})


def centile_curves(
    chart: GrowthChart, kind: dict[str, Any], centiles: Sequence[float] = CENTILES
) -> tuple[pd.DataFrame, np.ndarray]:
    """`typical_scans` over the chart's ages, and their values, as (centiles, ages, measures)."""
    scans = typical_scans(chart, age_grid(np.array(chart.terms.ages), _AGES), kind)
    return scans, chart.values_at(special.ndtri(np.divide(centiles, 100))[:, None, None], scans)
