"""The group report's part on development: trajectories and their rates here, with the growth chart and the explorer."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ...analysis.results import Results
from ...analysis.trajectories import ALL_SITES, Curves, fastest_growth
from ..colors import BLUE, FEW_SITES, GREY, INK, RED
from ..style import new_figure
from . import centiles
from .explorer import drawn_scans, explorer_data, visits_of
from .parts import Look, note

_MOST_TASKS = 6  # with figures each; the explorer has them all
_MOST_SITES, _SITES_A_ROW = 40, 5  # with a panel each; likewise
_MOST_JOINED = 100
_BAND = "Band: pointwise 95% confidence interval"


def section(results: Results, look: Look) -> dict[str, Any]:
    """What templates/development.html shows."""
    return {
        "tasks": _tasks(results),
        "explorer": explorer_data(results, look),
        "drawn": len(drawn_scans(results.table)),
        "peaks": _peaks(results, look),
        "charts": centiles.section(results, look),
    }


def figures(results: Results, look: Look) -> Iterator[tuple[str, Figure | None]]:
    """That section's figures, by name."""
    for task in _tasks(results)[:_MOST_TASKS]:
        yield f"trajectories_task-{task}", trajectory_figure(results, look, task)
        if len(results.sites) > FEW_SITES:
            yield f"trajectories_by_site_task-{task}", site_figure(results, look, task)
        yield f"rates_of_change_task-{task}", rate_figure(results, look, task)
        if task in centiles.charts_of(results):
            yield f"centiles_task-{task}", centiles.centile_figure(results, look, task, drawn_scans(results.table))
            yield f"centiles_calibration_task-{task}", centiles.calibration_figure(results, look, task)


def _tasks(results: Results) -> list[str]:
    return results.table["task"].value_counts().sort_index().sort_values(ascending=False, kind="stable").index.tolist()


def _by_site(results: Results, method: str, task: str) -> dict[str, Curves]:
    return {own.site: own for own in results.curves if (own.method, own.task, own.column) == (method, task, "")}


def _peaks(results: Results, look: Look) -> list[list[str]]:
    """The rows of the table of fastest growth."""
    rows = []
    for task in _tasks(results):
        if curves := _by_site(results, results.study.charted_method, task).get(ALL_SITES):
            found = fastest_growth(curves)
            for pair in np.flatnonzero(np.isfinite(found["age"])).tolist():
                ages = (look.ages(found[name][pair]) for name in ("age", "age_lower", "age_upper"))
                age, rate = "{:.1f} ({:.1f} to {:.1f})".format(*ages), f"{found['rate'][pair]:.3g}"
                rows.append([results.networks.label(pair), task, age, rate])
    return rows


def _drawn_rows(results: Results, task: str) -> np.ndarray:
    rows = drawn_scans(results.table)
    return rows[results.table["task"].to_numpy()[rows] == task]


def trajectory_figure(results: Results, look: Look, task: str) -> Figure:
    """A few sites have a curve each. More would be a tangle, and are in `site_figure`."""
    pairs, rows = results.networks.featured, _drawn_rows(results, task)
    scans, single, few = results.table.iloc[rows], len(results.summaries) == 1, len(results.sites) <= FEW_SITES
    ages, visits = look.ages(scans["age"].to_numpy()), visits_of(scans)
    figure = new_figure(4 if single else 1.2 + 2.2 * len(pairs))
    shape = (1, len(pairs)) if single else (len(pairs), len(results.summaries))
    panels = figure.subplots(*shape, sharex=True, sharey="none" if single else "row", squeeze=False)
    for pair, row in zip(pairs, panels.reshape(len(pairs), -1), strict=True):
        row[0].set_ylabel(f"{results.networks.label(pair)} (mean z)")
        for axes, (method, summary) in zip(row, results.summaries.items(), strict=True):
            points = np.column_stack([ages, summary.network_means[rows, pair]])
            _join_visits(axes, [points[own] for own in visits])
            if few:
                look.scatter(axes, scans["site"], points[:, 0], points[:, 1], 0.55 if len(rows) < 500 else 0.35)
            else:
                _plain_dots(axes, *points.T)
            for site, curves in _by_site(results, method, task).items():
                if site == ALL_SITES:
                    _band(axes, look.ages(curves.ages), curves.fit[:, pair], curves.margin[:, pair], INK)
                elif len(results.sites) > 1:
                    _site_curve(axes, curves, pair, look, marked=few)
        _limit(row[0], np.array([summary.network_means[rows, pair] for summary in results.summaries.values()]))
    for axes, method in zip(panels[0], () if single else results.summaries, strict=False):
        axes.set_title(results.labels[method], fontweight="bold")
    for axes in panels[-1]:
        look.age_axis(axes)
    if few:
        look.legend(figure, Line2D([], [], color=INK, linewidth=2, label="all sites"))
    note(figure, f"Black: all scans. {_BAND}." + " Thin curves: single sites." * (len(results.sites) > 1))
    return figure


def site_figure(results: Results, look: Look, task: str) -> Figure:
    """The first featured pair at each site, in a panel that bears its name."""
    method, pair, rows = results.study.charted_method, results.networks.featured[0], _drawn_rows(results, task)
    scans, curves = results.table.iloc[rows], _by_site(results, method, task)
    values, ages = results.summaries[method].network_means[rows, pair], look.ages(scans["age"].to_numpy())
    sites = sorted(scans["site"].value_counts().index[:_MOST_SITES])
    figure = new_figure(0.8 + 1.6 * (lines := -(-len(sites) // _SITES_A_ROW)))
    panels = figure.subplots(lines, _SITES_A_ROW, sharex=True, sharey=True, squeeze=False)
    for axes, site in zip(panels.flat, sites, strict=False):
        _plain_dots(axes, ages[own := (scans["site"] == site).to_numpy()], values[own])
        if pooled := curves.get(ALL_SITES):
            axes.plot(look.ages(pooled.ages), pooled.fit[:, pair], color=INK, linewidth=1, linestyle="--")
        if one := curves.get(site):
            _band(axes, look.ages(one.ages), one.fit[:, pair], one.margin[:, pair], BLUE)
        axes.set_title(site, pad=2)
    _limit(panels[0, 0], values)
    for axes in panels[-1]:
        look.age_axis(axes)
    figure.supylabel(f"{results.networks.label(pair)} (mean z), {results.labels[method]}", fontsize="medium")
    note(figure, f"Blue: the site's own curve. {_BAND}. Dashed: all sites.")
    return figure


def rate_figure(results: Results, look: Look, task: str) -> Figure | None:
    method, pairs = results.study.charted_method, results.networks.featured
    if not (curves := _by_site(results, method, task).get(ALL_SITES)):
        return None
    figure, ages, peaks = new_figure(3.2, 11 if len(pairs) > 1 else 7), look.ages(curves.ages), fastest_growth(curves)
    for axes, pair in zip(figure.subplots(1, len(pairs), squeeze=False)[0], pairs, strict=True):
        axes.axhline(0, color=GREY, linewidth=0.8)
        _band(axes, ages, curves.rate[:, pair], curves.rate_margin[:, pair], INK)
        axes.plot(look.ages(peaks["age"][pair]), peaks["rate"][pair], "v", color=RED, markersize=9, zorder=6)
        axes.set(title=results.networks.label(pair), ylabel="Change in mean z a year")
        look.age_axis(axes)
    has_peak = np.isfinite(peaks["age"][pairs]).any()
    note(figure, f"{results.labels[method]}, all scans. {_BAND}." + " Triangle: fastest growth." * bool(has_peak))
    return figure


def _band(axes: Axes, ages: np.ndarray, curve: np.ndarray, margin: np.ndarray, color: str) -> None:
    axes.fill_between(ages, curve - margin, curve + margin, color=color, alpha=0.18, linewidth=0, zorder=3)
    axes.plot(ages, curve, color=color, linewidth=2, zorder=5)


def _site_curve(axes: Axes, curves: Curves, pair: int, look: Look, *, marked: bool) -> None:
    """A `marked` curve has its site's colour, and its marker at each end."""
    style: dict[str, Any] = {"color": BLUE, "linewidth": 0.8}
    if marked:
        style = {"color": look.colors[curves.site], "marker": look.markers[curves.site], "markevery": [0, -1]}
        style |= {"markeredgecolor": INK, "markeredgewidth": 0.6}
    axes.plot(look.ages(curves.ages), curves.fit[:, pair], zorder=4, **style)


def _join_visits(axes: Axes, paths: list[np.ndarray]) -> None:
    """Those of some children, if there are many: hundreds of crossing lines are a grey field, and take megabytes."""
    some = paths[:: 1 + len(paths) // _MOST_JOINED]
    axes.add_collection(LineCollection(some, colors=GREY, linewidths=0.4, alpha=0.35, zorder=1), autolim=False)


def _plain_dots(axes: Axes, ages: np.ndarray, values: np.ndarray) -> None:
    """In one flat colour, which makes a far smaller file than translucent dots do."""
    axes.scatter(ages, values, 6, color="#b9bfc8", linewidths=0, antialiased=False, rasterized=len(ages) > 20)


def _limit(axes: Axes, values: np.ndarray) -> None:
    """Fit the axis to the scans, so that neither a wide band nor a stray scan flattens the curves."""
    values = values[np.isfinite(values)]
    if values.size:
        low, high = np.quantile(values, [0.002, 0.998])
        axes.set_ylim(low - 0.08 * (high - low) - 1e-3, high + 0.08 * (high - low) + 1e-3)
    else:
        axes.text(0.5, 0.5, "No scan has an edge in this network", ha="center", transform=axes.transAxes)
