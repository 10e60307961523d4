"""The group level's growth charts: fitting or extending them, and judging them on held-out people."""

import logging
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from bids_mrgan.analysis import centiles
from bids_mrgan.analysis.centiles import HeldOut
from bids_mrgan.analysis.networks import Summary, networks_of
from bids_mrgan.charts.storage import Charts
from bids_mrgan.cohort.apply import harmonize
from bids_mrgan.cohort.matrices import EdgeFile, chunks
from bids_mrgan.cohort.models import model_id, person_keys
from bids_mrgan.errors import DataError

from .plan import GroupPlan
from .steps import keep, load, with_new_sites

LOGGER = logging.getLogger(__name__)


def make_charts(plan: GroupPlan, method: str, summary: Path) -> Path:
    """The file of the charts of one of `plan.charted`."""
    study, (store, result) = plan.study, plan.chart(method)

    def write() -> None:
        charts = centiles.study_charts(study, method, load(Summary, summary).charted, networks_of(study.parcels))
        if method in study.methods:
            charts = replace(charts, provenance=charts.provenance | {"model_id": model_id(result.path.parent)})
        charts.save(result.path.parent)

    return store.make(result, write)


def judge_charts(plan: GroupPlan, raw: Path, summaries: dict[str, Path]) -> Path:
    """The `HeldOut` of the main method's charts."""
    study, method = plan.study, plan.study.charted_method

    def judge() -> HeldOut:
        values = load(Summary, summaries[method]).charted
        if study.charts is None:
            return centiles.cross_validated(study, values, networks_of(study.parcels))
        return _judge_stored(plan, study.charts, EdgeFile(raw), load(Summary, summaries["raw"]).charted, values)

    return keep(plan, "held-out-charts", [plan.chart(method)[1].key, study.chart_scans.to_json()], judge)


def _judge_stored(plan: GroupPlan, charts: Charts, fc: EdgeFile, raw: np.ndarray, values: np.ndarray) -> HeldOut:
    """A known site's new people are held out already. A new site is learnt again without each fold of its own."""
    study, scans, pairs = plan.study, plan.study.chart_scans, len(networks_of(plan.study.parcels).pairs)
    judged = study.table["fit"].to_numpy() & ~np.isin(person_keys(study.table), charts.provenance["fitted_people"])
    z = np.where(judged[:, None], charts.place(values, scans).z, np.nan)
    new = np.flatnonzero(judged & ~scans["site"].isin(charts.sites) & study.settings.add_sites & bool(charts.tasks))
    errors: dict[str, list[pd.DataFrame]] = {"raw": [], study.charted_method: []}
    for kept, held in centiles.split(study, new) if len(new) else ():
        with suppress(DataError):  # too few are left to learn the site from
            own, later = _harmonized_without(plan, fc, kept, new) if study.new_sites else values, scans.iloc[held]
            z[held] = charts.with_sites(own[kept], scans.iloc[kept]).place(own[held], later).z
            expected = centiles.expected_values(charts, later, study.reference_site)
            labels = pd.MultiIndex.from_frame(later[["site", "cluster"]])
            for method, found in {"raw": raw, study.charted_method: own}.items():
                errors[method].append(pd.DataFrame((found[held] - expected)[:, :pairs], labels))
    gaps = {
        site: {
            method: centiles.held_out_gap([fold[fold.index.isin([site], 0)].droplevel(0) for fold in folds])
            for method, folds in errors.items()
        }
        for site in sorted(set(scans["site"].iloc[new]))
    }
    return HeldOut(z, {site: own for site, own in gaps.items() if np.isfinite(own["raw"]).all()})


def _harmonized_without(plan: GroupPlan, fc: EdgeFile, kept: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The charts' values of the scans `rows`, under a model that has learnt their sites from `kept` alone."""
    study, networks = plan.study, networks_of(plan.study.parcels)
    model = with_new_sites(plan, kept, fc, ", to measure it on the rest")
    values = np.full((len(study.table), len(networks.measures)), np.nan)
    for some, matrices in chunks(fc, f"Measuring {model.label}", rows):
        harmonized = harmonize(model, matrices, study.table.iloc[some], study.traits.iloc[some])
        values[some] = networks.charted(*networks.sums(harmonized))
    return values
