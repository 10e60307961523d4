"""The growth chart in the group report: its centile curves, and how well they fit people whom they did not see."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.transforms import offset_copy

from ...analysis.centiles import centile_curves, kinds_of, typical_scans
from ...analysis.placing import DRAWN_CENTILES
from ...analysis.results import Results
from ...charts.chart import GrowthChart
from ...cohort.charts import unplaced
from ...wording import some
from ..colors import BLUE, GREY, INK, RED
from ..style import new_figure
from .parts import Look, dot_size, note

REFERENCES = (
    "Jones MC, Pewsey A. Sinh-arcsinh distributions. Biometrika 2009;96:761-780.",
    "Rigby RA, Stasinopoulos DM. Generalized additive models for location, scale and shape. Applied Statistics "
    "2005;54:507-554.",
)
_DOT = "#aab1bb"
_MOST_KINDS = 4  # rows of the figure; centiles.tsv and the explorer have them all
# Each figure of a calibration: its label, its ideal, and the range within which a centile errs by a few points at most.
_FIGURES = {
    "mean_z": ("Mean of z", 0.0, (-0.1, 0.1)),
    "sd_z": ("SD of z", 1.0, (0.9, 1.1)),
    "outer": ("Share in the outer 10%", 0.1, (0.08, 0.12)),
}


def charts_of(results: Results) -> dict[str, GrowthChart]:
    """By task, those that the report shows."""
    charts = results.charts.get(results.study.charted_method)
    return charts.tasks if charts else {}


def kind_label(kind: dict[str, Any]) -> str:
    return ", ".join(f"{name} {level}" for name, level in kind.items())


def section(results: Results, look: Look) -> dict[str, Any]:
    """What templates/development.html says of the charts."""
    method, table = results.study.charted_method, results.calibration
    reasons = results.placements[method].reasons if method in results.placements else [""] * len(results.table)
    judged = {}
    for task, rows in table.groupby("task") if len(table) else ():
        parts = rows[rows["by"] != "all"]
        off = [_row_label(row, look) for _, row in parts[_clearly_off(parts)].iterrows()]
        judged[task] = {"all": rows.iloc[0].to_dict(), "off": some(off, 8)}
    return {
        "label": results.labels[method],
        "tasks": charts_of(results),
        "unplaced": unplaced(results.table["scan"].tolist(), reasons),
        "judged": judged,
        "new_sites": [
            [site, *(f"{value:.3f}" for value in (own["raw"][0], *own[method]))]
            for site, own in results.new_site_gaps.items()
        ],
    }


def methods_sentence(results: Results) -> str:
    """For a paper's methods, with `REFERENCES`. It is empty if there is no chart."""
    if not charts_of(results):
        return ""
    terms = ", ".join([*results.charts[results.study.charted_method].covariates, "site"])
    return (
        f"Centiles came from a {'previously fitted ' * bool(results.study.charts)}model of location, scale and shape "
        "(Rigby and Stasinopoulos, 2005) with the sinh-arcsinh distribution (Jones and Pewsey, 2009), whose location "
        f"and scale depended on {terms} and a penalized spline of age."
    )


def _clearly_off(table: pd.DataFrame) -> pd.Series:
    """The rows with an interval that lies wholly outside its range."""
    beyond = (
        (table[f"{name}_upper"] < low) | (table[f"{name}_lower"] > high)
        for name, (_, _, (low, high)) in _FIGURES.items()
    )
    return pd.concat(beyond, axis=1).any(axis=1)


def _row_label(row: pd.Series, look: Look) -> str:
    if row["by"] == "age":
        return f"ages {look.ages(row['age_from']):.3g} to {look.ages(row['age_to']):.3g} {look.unit}"
    return "all scans" if row["by"] == "all" else str(row["group"])


def centile_figure(results: Results, look: Look, task: str, drawn: np.ndarray) -> Figure:
    """The chart for each sex and state, with those of the scans `drawn` at the values that their z has on it."""
    chart, measures = charts_of(results)[task], results.networks.shown_on_charts
    scans, z = results.study.chart_scans.iloc[drawn], results.placements[results.study.charted_method].z[drawn]
    usable = (scans["task"] == task).to_numpy() & np.isfinite(z).any(1)
    counts = Counter(map(tuple, scans[list(chart.terms.shares)].to_numpy()[usable]))
    kinds = sorted(kinds_of(chart), key=lambda kind: -counts[tuple(kind.values())])[:_MOST_KINDS]
    figure, others = new_figure(0.9 + 2.7 * len(kinds), 11 if len(measures) > 1 else 7), set[bool]()
    panels = figure.subplots(len(kinds), len(measures), sharex=True, sharey="col", squeeze=False)
    for kind, row in zip(sorted(kinds, key=kind_label), panels, strict=True):
        grid, curves = centile_curves(chart, kind, DRAWN_CENTILES)
        own = usable & (scans[list(kind)].to_numpy() == np.array(list(kind.values()), object)).all(1)
        ages, is_norm = scans["age"].to_numpy()[own], results.table["fit"].to_numpy()[drawn][own]
        heights = chart.values_at(z[own], typical_scans(chart, ages, kind))
        others |= {*~is_norm}
        for axes, measure in zip(row, measures, strict=True):
            for rows, color, marker in ((is_norm, _DOT, "o"), (~is_norm, RED, "x")):
                style: dict[str, Any] = {"color": color, "marker": marker, "linewidths": 0.7 * (marker == "x")}
                size, many = dot_size(int(own.sum())), own.sum() > 300
                axes.scatter(
                    look.ages(ages[rows]), heights[rows, measure], size, antialiased=not many, rasterized=many, **style
                )
            _draw_centiles(axes, look.ages(grid["age"].to_numpy()), curves[..., measure])
            axes.set_title("\n".join(filter(None, (results.networks.label(measure), kind_label(kind)))))
        row[0].set_ylabel("Mean Fisher z")
    for axes in panels[-1]:
        look.age_axis(axes)
    if True in others:
        entries = {"fitted on": (_DOT, "o"), "not fitted on": (RED, "x")}
        handles = [Line2D([], [], color=c, marker=m, linestyle="", label=name) for name, (c, m) in entries.items()]
        figure.legend(handles=handles, title="Scans", loc="outside lower center", ncols=2)
    note(figure, "Curves: centiles, as labelled. Dots: scans, adjusted to the average site and the usual scan length.")
    return figure


def _draw_centiles(axes: Axes, ages: np.ndarray, curves: np.ndarray) -> None:
    if np.isnan(curves).all():
        axes.text(0.5, 0.5, "Too few scans have this measure", ha="center", transform=axes.transAxes)
        return
    widths = [2 if centile == 50 else 0.8 for centile in DRAWN_CENTILES]
    lines = [np.column_stack([ages, curve]) for curve in curves]
    axes.add_collection(LineCollection(lines, colors=BLUE, linewidths=widths, zorder=2))
    beside = offset_copy(axes.transData, axes.get_figure(root=True), 3, -3, "points")
    for centile, end in zip(DRAWN_CENTILES, curves[:, -1], strict=True):
        if centile not in (25, 75):  # theirs would touch the others
            # The last label is the widest and highest, so the layout need measure no other.
            is_last = centile == DRAWN_CENTILES[-1]
            axes.text(ages[-1], end, f"{centile:g}", transform=beside, color=BLUE, in_layout=is_last)
    axes.margins(x=0.03)


def calibration_figure(results: Results, look: Look, task: str) -> Figure | None:
    table = results.calibration
    if not len(table) or not len(table := table[table["task"] == task]):
        return None
    table = table[(table["by"] != "site") | ((table["by"] == "site").sum() > 1)]
    places = np.arange(len(table)) + 0.6 * pd.factorize(table["by"])[0]
    figure = new_figure(1.1 + 0.21 * places[-1])
    panels = figure.subplots(1, len(_FIGURES), sharey=True)
    for axes, (name, (label, ideal, span)) in zip(panels, _FIGURES.items(), strict=True):
        axes.axvspan(*span, color="#eaf2f8", linewidth=0)
        axes.axvline(ideal, color=GREY, linewidth=0.8)
        axes.hlines(places, table[f"{name}_lower"], table[f"{name}_upper"], color=INK, linewidth=1)
        axes.plot(table[name], places, "o", color=INK, markersize=4)
        axes.set_xlabel(label)
        axes.tick_params(axis="y", length=0)
    panels[-1].xaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    labels = [f"{_row_label(row, look)} (n = {row['participants']:,})" for _, row in table.iterrows()]
    panels[0].set_yticks(places, labels)
    panels[0].set_ylim(places[-1] + 0.7, -0.7)
    note(figure, "Held-out participants, all measures pooled. Bars: 95% intervals. Shaded: close to the ideal.")
    return figure
