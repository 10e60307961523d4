"""The trajectory figure, and the data with which the page draws any other pair."""

import base64
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ...analysis.results import Results
from ...analysis.trajectories import ALL_SITES, Curves
from ..colors import GREY, INK
from ..style import new_figure
from .parts import LOG_TICKS, Look

MAX_DRAWN = 2500
_FEW_SITES = 6
_STEP, _MISSING = 2e-4, -(2**15)
_MOST_TASKS = 6  # with a figure each; the explorer has them all


def section(results: Results, look: Look) -> dict[str, Any]:
    """What templates/development.html shows."""
    drawn = len(drawn_scans(results.table))
    return {"tasks": _tasks(results), "explorer": explorer_data(results, look), "drawn": drawn}


def figures(results: Results, look: Look) -> Iterator[tuple[str, Figure | None]]:
    """That section's figures, by name."""
    for task in _tasks(results)[:_MOST_TASKS]:
        yield f"trajectories_task-{task}", trajectory_figure(results, look, task)


def _tasks(results: Results) -> list[str]:
    return results.table["task"].value_counts().sort_index().sort_values(ascending=False, kind="stable").index.tolist()


def pair_label(results: Results, pair: int) -> str:
    names, grid = results.networks.names, results.networks.pair_grid
    return (
        "Whole brain" if len(names) == 1 else " to ".join(dict.fromkeys(names[i] for i in np.argwhere(grid == pair)[0]))
    )


def drawn_scans(table: pd.DataFrame) -> np.ndarray:
    """Every scan or, in a large study, those of randomly chosen subjects. The curves use them all."""
    people = pd.factorize(table["subject"])[0]
    return np.flatnonzero(np.random.default_rng(0).random(people.max() + 1)[people] < MAX_DRAWN / len(table))


def _visits(scans: pd.DataFrame) -> list[np.ndarray]:
    """The rows of each child who has several scans of a task, youngest first."""
    ages = scans["age"].to_numpy()
    return [
        rows[ages[rows].argsort()]
        for rows in map(np.asarray, scans.groupby(["subject", "task"]).indices.values())
        if len(rows) > 1
    ]


def trajectory_figure(results: Results, look: Look, task: str) -> Figure:
    pairs, rows = results.networks.featured, drawn_scans(results.table)
    rows = rows[results.table["task"].to_numpy()[rows] == task]
    scans, single = results.table.iloc[rows], len(results.summaries) == 1
    ages, visits = look.ages(scans["age"].to_numpy()), _visits(scans)
    figure = new_figure(3.8 if single else 0.9 + 2.2 * len(pairs))
    shape = (1, len(pairs)) if single else (len(pairs), len(results.summaries))
    panels = figure.subplots(*shape, sharex=True, sharey="none" if single else "row", squeeze=False)
    for pair, row in zip(pairs, panels.reshape(len(pairs), -1), strict=True):
        row[0].set_ylabel(f"{pair_label(results, pair)} (mean z)")
        for axes, (method, summary) in zip(row, results.summaries.items(), strict=True):
            points = np.column_stack([ages, summary.network_means[rows, pair]])
            axes.add_collection(
                LineCollection(
                    [points[own] for own in visits],
                    colors=GREY,
                    linewidths=0.4,
                    alpha=0.35,
                    zorder=1,
                    rasterized=len(rows) > 500,
                )
            )
            look.scatter(axes, scans["site"], points[:, 0], points[:, 1], 0.55 if len(rows) < 500 else 0.35)
            _draw_curves(
                axes, [c for c in results.curves if (c.method, c.task, c.column) == (method, task, "")], pair, look
            )
        _limit(row[0], np.array([summary.network_means[rows, pair] for summary in results.summaries.values()]))
    for axes, method in zip(panels[0], () if single else results.summaries, strict=False):
        axes.set_title(results.labels[method], fontweight="bold")
    for axes in panels[-1]:
        look.age_axis(axes)
    look.legend(figure, Line2D([], [], color=INK, linewidth=2, label="all sites"))
    return figure


def _draw_curves(axes: Axes, all_curves: list[Curves], pair: int, look: Look) -> None:
    for curves in all_curves:
        ages, fit, margin = look.ages(curves.ages), curves.fit[:, pair], curves.margin[:, pair]
        if curves.site == ALL_SITES:
            axes.fill_between(ages, fit - margin, fit + margin, color=INK, alpha=0.18, linewidth=0, zorder=3)
            axes.plot(ages, fit, color=INK, linewidth=2, zorder=5)
        elif len(look.colors) > 1:
            few = len(look.colors) <= _FEW_SITES
            axes.plot(ages, fit, color=look.colors[curves.site], linewidth=1.5 if few else 1.1, zorder=4)


def _limit(axes: Axes, values: np.ndarray) -> None:
    """Fit the axis to the scans, so that neither a wide band nor a stray scan flattens the curves."""
    values = values[np.isfinite(values)]
    if values.size:
        low, high = np.quantile(values, [0.002, 0.998])
        axes.set_ylim(low - 0.08 * (high - low) - 1e-3, high + 0.08 * (high - low) + 1e-3)


def _packed(values: np.ndarray) -> str:
    """(rows, pairs) as 16-bit steps, pair by pair: a tenth of the size of JSON numbers."""
    steps = np.nan_to_num(np.clip(np.round(values.T / _STEP), _MISSING + 1, -_MISSING - 1), nan=_MISSING)
    return base64.b64encode(steps.astype("<i2").tobytes()).decode()


def explorer_data(results: Results, look: Look) -> dict[str, Any]:
    """What explorer.js reads."""
    rows = drawn_scans(results.table)
    scans, traits = results.table.iloc[rows], results.study.traits.iloc[rows]
    return {
        "step": _STEP,
        "missing": _MISSING,
        "logTicks": LOG_TICKS if look.log_age else None,
        "ageLabel": look.age_label,
        "colors": list(look.colors.items()),
        "networks": results.networks.names,
        "pairGrid": results.networks.pair_grid.tolist(),
        "scans": {name: scans[name].tolist() for name in ("scan", "site", "task")},
        "ages": (look.ages(scans["age"])).round(3).tolist(),
        "visits": [own.tolist() for own in _visits(scans)],
        "splits": [[name, traits[name].fillna("").tolist()] for name in results.study.split_by],
        "methods": [
            {"name": method, "label": results.labels[method], "values": _packed(summary.network_means[rows])}
            for method, summary in results.summaries.items()
        ],
        "curves": [
            {name: getattr(curves, name) for name in ("method", "task", "site", "column", "level")}
            | {
                "ages": (look.ages(curves.ages)).round(3).tolist(),
                "fit": _packed(curves.fit),
                "margin": _packed(curves.margin),
            }
            for curves in results.curves
        ],
    }
