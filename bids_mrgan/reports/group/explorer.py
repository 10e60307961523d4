"""The data with which explorer.js draws any network pair."""

import base64
from typing import Any

import numpy as np
import pandas as pd

from ...analysis.centiles import centile_curves, kinds_of
from ...analysis.results import Results
from ...analysis.trajectories import ALL_SITES, Curves
from ..ages import age_ticks, axis_label, conception
from ..colors import FEW_SITES, PALETTE
from .centiles import charts_of, kind_label
from .parts import Look

MAX_DRAWN = 1500  # scans, at 400 bytes each for every method: the page is to stay under 12 MB
_STEP, _MISSING = 2e-4, -(2**15)
_CENTILES = (2.5, 10, 50, 90, 97.5)
_WHOLE_CURVES = 60  # of single sites, at 24 kB each for 153 pairs. If there are more, they get fewer points


def drawn_scans(table: pd.DataFrame) -> np.ndarray:
    """Every scan or, in a large study, those of randomly chosen subjects. The curves use them all."""
    people = pd.factorize(table["subject"])[0]
    return np.flatnonzero(np.random.default_rng(0).random(people.max() + 1)[people] < MAX_DRAWN / len(table))


def visits_of(scans: pd.DataFrame) -> list[np.ndarray]:
    """The rows of each child who has several scans of a task, youngest first."""
    ages = scans["age"].to_numpy()
    return [
        rows[ages[rows].argsort()]
        for rows in map(np.asarray, scans.groupby(["subject", "task"]).indices.values())
        if len(rows) > 1
    ]


def explorer_data(results: Results, look: Look) -> dict[str, Any]:
    rows = drawn_scans(results.table)
    scans, traits = results.table.iloc[rows], results.study.traits.iloc[rows]
    stride = min(5, 1 + sum(curves.site != ALL_SITES for curves in results.curves) // _WHOLE_CURVES)
    charts, ages = _charts(results, look, rows), look.ages(results.table["age"].to_numpy())
    low, high = np.quantile(np.concatenate([ages, *(chart["ages"] for chart in charts)]), [0, 1])
    return {
        "missing": _MISSING,
        "palette": PALETTE,
        "fewSites": FEW_SITES,
        "conception": conception(look.unit),
        "ageTicks": age_ticks(low, high, look.unit, 9),
        "ageLabel": axis_label(look.unit),
        "colors": list(look.colors.items()),
        "networks": results.networks.names,
        "pairGrid": results.networks.pair_grid.tolist(),
        "edgeCounts": results.networks.edge_counts.astype(int).tolist(),
        "scans": {name: scans[name].tolist() for name in ("scan", "site", "task")},
        "ages": (look.ages(scans["age"])).round(3).tolist(),
        "visits": [own.tolist() for own in visits_of(scans)],
        "splits": [[name, traits[name].fillna("").tolist()] for name in results.study.split_by],
        "methods": [
            {"name": method, "label": results.labels[method], "values": _packed(summary.network_means[rows])}
            for method, summary in results.summaries.items()
        ],
        "curves": [_curves(curves, look, stride) for curves in results.curves],
        "centiles": _CENTILES,
        "charts": charts,
    }


def _packed(values: np.ndarray) -> dict[str, Any]:
    """(rows, pairs) as 16-bit steps, pair by pair: a tenth of the size of JSON numbers."""
    step = max(_STEP, float(np.fmax.reduce(np.abs(values), None, initial=0)) / (-_MISSING - 1))
    steps = np.nan_to_num(np.round(values.T / step), nan=_MISSING)
    return {"step": step, "text": base64.b64encode(steps.astype("<i2").tobytes()).decode()}


def _curves(curves: Curves, look: Look, stride: int) -> dict[str, Any]:
    is_pooled, is_drawn = curves.site == ALL_SITES, np.pad(np.isfinite(curves.fit).any(1), 1)
    ends = (is_drawn[1:-1] != is_drawn[:-2]) | (is_drawn[1:-1] != is_drawn[2:])
    kept = ends | is_pooled | (np.arange(len(ends)) % stride == 0)
    arrays = ("fit", "margin", *("rate", "rate_margin") * is_pooled)
    return (
        {name: getattr(curves, name) for name in ("method", "task", "site", "column", "level")}
        | {"ages": look.ages(curves.ages[kept]).round(3).tolist()}
        | {name: _packed(getattr(curves, name)[kept]) for name in arrays}
    )


def _charts(results: Results, look: Look, rows: np.ndarray) -> list[dict[str, Any]]:
    """For each task, sex and state: the centile curves, and which of the scans `rows` belong on them."""
    found, scans = [], results.study.chart_scans.iloc[rows]
    for task, chart in charts_of(results).items():
        for kind in kinds_of(chart):
            grid, curves = centile_curves(chart, kind, _CENTILES)
            alike = (scans[["task", *kind]].to_numpy() == np.array([task, *kind.values()], object)).all(1)
            found.append(
                {
                    "method": results.study.charted_method,
                    "task": task,
                    "label": kind_label(kind),
                    "rows": np.flatnonzero(alike).tolist(),
                    "ages": look.ages(grid["age"]).round(3).tolist(),
                    "curves": [_packed(curve[:, : len(results.networks.pairs)]) for curve in curves],
                }
            )
    return found
