"""Figures of who was scanned, how still they lay, and what denoising left of their motion."""

from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from ...analysis.results import Results
from ..colors import BLUE, FEW_SITES, GREY, INK, RED
from ..style import new_figure
from .parts import Look, dot_size, note

_LEVEL_STYLES = ((INK, "o"), (GREY, "^"), (RED, "x"), (BLUE, "+"), (INK, "1"), (GREY, "s"), (RED, "2"), (BLUE, "*"))


def ages_figure(results: Results, look: Look) -> Figure:
    figure = new_figure(look.rows_height(0.9))
    axes, table = figure.subplots(), results.table
    first = table.groupby(["site", "subject"])["age"].min()
    if len(first) > 0.8 * len(table):  # with few visits to join, sorting by age would only suggest a trend
        first[:] = np.random.default_rng(0).random(len(first))
    rank = first.groupby("site").rank(method="first")
    within = ((rank - 0.5) / rank.groupby("site").transform("size")).reindex(
        pd.MultiIndex.from_frame(table[["site", "subject"]])
    )
    ages = look.ages(table["age"].to_numpy())
    places = table["site"].map(look.site_rows(axes)).to_numpy() + 0.8 * (within.to_numpy() - 0.5)
    visits = {key: rows for key, rows in table.groupby(["site", "subject"]).indices.items() if len(rows) > 1}
    lines = [np.column_stack([ages[rows], places[rows]]) for rows in visits.values()]
    colors = [look.colors[table["site"].iloc[rows[0]]] for rows in visits.values()]
    axes.add_collection(LineCollection(lines, colors=colors, linewidths=0.6, alpha=0.5, rasterized=len(table) > 500))
    look.scatter(axes, table["site"], ages, places, 0.9)
    look.age_axis(axes)
    note(figure, "Each mark is a scan." + " A line joins one participant's visits." * bool(lines))
    return figure


def conditions_figure(results: Results, look: Look) -> Figure | None:
    """Task and state by site and age, where the study has more than one."""
    names = ("task", results.study.settings.demographics.state_column)
    columns = [results.study.traits[name].fillna("unknown") for name in names if name]
    columns = [values for values in columns if values.nunique() > 1]
    if not columns:
        return None
    figure, table = new_figure(look.rows_height() + 0.4), results.table
    for axes, values in zip(figure.subplots(1, len(columns), squeeze=False)[0], columns, strict=True):
        rows, levels = table["site"].map(look.site_rows(axes)).to_numpy(), values.groupby(values).indices
        for place, ((level, scans), (color, marker)) in enumerate(zip(levels.items(), cycle(_LEVEL_STYLES))):
            heights = rows[scans] + 0.8 * ((place + 0.5) / len(levels) - 0.5)
            ages = look.ages(table["age"].to_numpy()[scans])
            style = {"marker": marker, "alpha": 0.7, "label": f" {level}", "rasterized": len(table) > 500}
            axes.scatter(ages, heights, dot_size(len(table)), color, **style)
        look.age_axis(axes)
        axes.legend(
            title=values.name, loc="lower left", bbox_to_anchor=(0, 1), ncols=4, borderaxespad=0, handletextpad=0
        )
    return figure


def motion_figure(results: Results, look: Look) -> Figure | None:
    scans = results.scans[results.scans["site"].isin(results.sites)]
    lost = scans[scans["poor_quality"]]
    measures = {"mean_fd": ("Mean FD (mm)", 1), "seconds_kept": ("Time kept (minutes)", 60)}
    measures = {name: entry for name, entry in measures.items() if results.table[name].notna().any()}
    if not measures:
        return None
    height = max(2.3, 0.5 + 0.16 * len(results.sites))
    figure, table = new_figure(0.5 + height * len(measures)), results.table
    panels = figure.subplots(len(measures), 2, squeeze=False)
    for (by_site, by_age), (name, (label, scale)) in zip(panels, measures.items(), strict=True):
        values = table[name].to_numpy() / scale
        look.strips(by_site, table["site"], values)
        ages = look.ages(table["age"].to_numpy())
        if len(results.sites) <= FEW_SITES:
            look.scatter(by_age, table["site"], ages, values)
        else:
            by_age.scatter(ages, values, dot_size(len(ages)), GREY, linewidths=0, rasterized=len(ages) > 500)
        cross = {"color": INK, "marker": "x", "s": 18, "linewidths": 0.8, "rasterized": len(lost) > 500}
        by_site.scatter(lost[name] / scale, lost["site"].map(results.sites.index), **cross)
        by_age.scatter(look.ages(lost["age"]), lost[name] / scale, **cross)
        by_site.set_xlabel(label)
        by_age.set_ylabel(label)
        look.age_axis(by_age)
    crosses = " A black cross is a scan that was excluded for quality." * bool(len(lost))
    note(figure, f"Each mark is a scan, and each bar the median of a site's scans that are done.{crosses}")
    return figure


def qcfc_figure(results: Results) -> Figure | None:
    if not results.qcfc:
        return None
    known, placed = np.isfinite(results.quality.qcfc), "qcfc_distance" in results.qcfc
    values, lengths = results.quality.qcfc[known], results.edge_lengths[known]
    figure = new_figure(3, 11 if placed else 6)
    spread, *others = figure.subplots(1, 1 + placed, squeeze=False)[0]
    spread.hist(values, 50, color=BLUE)
    spread.axvline(0, color=INK, linewidth=0.8)
    spread.set(xlabel="QC-FC (partial correlation with mean FD)", ylabel="Edges")
    for axes in others:
        axes.hexbin(lengths, values, gridsize=(50, 16), cmap="Blues", mincnt=1, linewidths=0.1, rasterized=True)
        bins = (
            pd.DataFrame({"length": lengths, "r": values})
            .groupby(pd.qcut(pd.Series(lengths), 15, duplicates="drop"), observed=True)
            .mean()
        )
        axes.axhline(0, color=INK, linewidth=0.8)
        axes.plot(bins["length"], bins["r"], color=RED, linewidth=2)
        axes.set(xlabel="Distance between parcels (mm)", ylabel="QC-FC")
        note(figure, "On the right, darker cells hold more edges, and the line is their mean.")
    return figure
