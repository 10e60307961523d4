"""The report's figures. Each takes the findings by the label of their matrices, with the raw ones last."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from ...analysis.networks import Networks
from ...inference.effect import labels
from ...inference.findings import Findings
from ...inference.settings import ALPHA
from ...stats.design import AGE, Design, age_grid
from ...stats.edges import to_matrices
from ...stats.linear import LinearModel
from ..ages import age_unit, in_unit
from ..colors import BLUE, GREY, INK, PALETTE
from ..cortex import Brain
from ..style import DIVERGING, age_axis, new_figure
from .text import Units, heterogeneous_pairs, p_text

Compared = Mapping[str, Findings]
_SHOWN_PAIRS = 3


def strongest_pairs(found: Findings) -> list[str]:
    return found.networks.dropna(subset="p").nsmallest(_SHOWN_PAIRS, "p")["network_pair"].tolist()


def _colors(tables: list[pd.DataFrame], units: Units, quantile: float = 1) -> ScalarMappable:
    """One scale for all, with white at zero."""
    limit = units.scale * pd.concat([table["estimate"] for table in tables]).abs().quantile(quantile)
    return ScalarMappable(Normalize(*np.array([-1, 1]) * (limit if limit > 0 else 1)), DIVERGING)


def _scale(colors: ScalarMappable) -> dict[str, Any]:
    return {"cmap": colors.cmap, "norm": colors.norm}


def _squares(compared: Compared, colors: ScalarMappable, units: Units) -> tuple[Figure, list[Axes]]:
    figure = new_figure(5.2, 11 if len(compared) > 1 else 6.6)
    panels = list(figure.subplots(1, len(compared), squeeze=False)[0])
    for axes, label in zip(panels, compared, strict=True):
        axes.set_title(label)
        axes.tick_params(length=0, labelsize=7)
        axes.spines[:].set_visible(False)
    figure.colorbar(colors, ax=panels, label=units.label, shrink=0.7)
    return figure, panels


def networks_figure(compared: Compared, networks: Networks, units: Units) -> Figure | None:
    if len(networks.names) < 2:
        return None
    colors, grid = _colors([found.networks for found in compared.values()], units), networks.pair_grid
    figure, panels = _squares(compared, colors, units)
    for axes, table in zip(panels, (found.networks for found in compared.values()), strict=True):
        axes.imshow(units.scale * table["estimate"].to_numpy()[grid], **_scale(colors))
        by_fwe, by_fdr = (table[name].to_numpy()[grid] <= ALPHA for name in ("p_fwe", "p_fdr"))
        for marked, inside, rim in ((by_fwe, "black", "white"), (by_fdr & ~by_fwe, "white", "black")):
            rows, columns = np.nonzero(marked)
            axes.scatter(columns, rows, s=min(40, 360 / len(grid)), c=inside, edgecolors=rim, linewidths=0.5)
        axes.set_xticks(range(len(grid)), networks.names, rotation=90)
        axes.set_yticks(range(len(grid)), networks.names)
    return figure


def edges_figure(compared: Compared, networks: Networks, units: Units) -> Figure:
    """Parcels in order of network: every estimate below the diagonal, and above it those that pass the FDR."""
    colors, order = (
        _colors([found.edges for found in compared.values()], units, 0.999),
        networks.codes.argsort(stable=True),
    )
    figure, panels = _squares(compared, colors, units)
    for axes, table in zip(panels, (found.edges for found in compared.values()), strict=True):
        every, kept = (
            to_matrices(units.scale * values.to_numpy())[np.ix_(order, order)]
            for values in (
                table["estimate"].where(table["p"].notna()),
                table["estimate"].where(table["p_fdr"] <= ALPHA, 0),
            )
        )
        axes.imshow(np.tril(every) + np.triu(kept), **_scale(colors), interpolation="nearest")
        axes.axline((0, 0), slope=1, color=GREY, linewidth=0.5)
        _mark_networks(axes, networks)
    return figure


def _mark_networks(axes: Axes, networks: Networks) -> None:
    if len(networks.names) < 2:
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(lambda place, _: f"{place + 1:.0f}")
            axis.set_label_text("Parcel")
        return
    sizes = np.bincount(networks.codes)
    ends = np.cumsum(sizes) - 0.5
    for end in ends[:-1]:
        axes.axhline(end, color=GREY, linewidth=0.3)
        axes.axvline(end, color=GREY, linewidth=0.3)
    named = sizes >= sizes.sum() / 60  # a narrower band has no room for its name
    places, names = (ends - sizes / 2)[named], np.array(networks.names)[named]
    axes.set_xticks(places, names, rotation=90, fontsize=6)
    axes.set_yticks(places, names, fontsize=6)


def parcels_figure(compared: Compared, brain: Brain, units: Units) -> Figure | None:
    if not brain.views:
        return None
    (main, first), *others = ((label, found.parcels) for label, found in compared.items())
    rows = {main: first["estimate"], f"{main}, FDR under {ALPHA:.0%}": first["estimate"].where(first["p_fdr"] <= ALPHA)}
    rows |= {label: table["estimate"] for label, table in others}
    colors = _colors([found.parcels for found in compared.values()], units)
    figure = new_figure(0.3 + (1.75 if brain.surface else 2.3) * len(rows))
    grid = figure.subplots(len(rows), len(brain.views))
    for panels, (label, values) in zip(grid, rows.items(), strict=True):
        brain.draw(list(panels), units.scale * values.to_numpy(), colors)
        panels[0].text(-0.04, 0.5, label, transform=panels[0].transAxes, rotation=90, ha="right", va="center")
    for axes, view in zip(grid[0], brain.views, strict=True):
        axes.set_title(view)
    figure.colorbar(colors, ax=grid, label=units.label, shrink=0.7, panchor=False)
    return figure


def forest_figure(compared: Compared, units: Units, *, without: bool) -> Figure | None:
    """For the strongest network pairs and the most heterogeneous, each site's estimate or, `without`, the others'."""
    main = next(iter(compared.values()))
    sites, ending = main.sites["site"].unique().tolist(), "_without" * without
    pairs = list(dict.fromkeys([*strongest_pairs(main), *heterogeneous_pairs(main)[:1]]))
    if len(sites) < 2 or not pairs:
        return None
    figure, names = new_figure(1.6 + 0.24 * len(sites), 2 + 3 * len(pairs)), ["estimate", "lower", "upper"]
    panels = figure.subplots(1, len(pairs), sharey=True, squeeze=False)[0]
    for axes, pair in zip(panels, pairs, strict=True):
        for (label, found), shift, color in zip(compared.items(), (0, 0.3), (BLUE, GREY), strict=False):
            own = found.sites[found.sites["network_pair"] == pair][[name + ending for name in names]].to_numpy()
            pooled = found.networks[found.networks["network_pair"] == pair].iloc[0]
            estimate, lower, upper = units.scale * np.vstack([own, pooled[names].to_numpy(float)]).T
            rows = np.append(np.arange(len(sites)), len(sites) + 0.4) + shift - 0.15 * (len(compared) - 1)
            axes.hlines(rows, lower, upper, color=color, linewidth=1.2)
            axes.plot(estimate, rows, "s", color=color, markersize=3.5, label=label)
            if found is main:
                axes.axvline(estimate[-1], color=color, linewidth=0.8, linestyle=":")
                axes.set_title(pair + f"\nsites differ: p = {p_text(pooled['p_sites'])}" * (not without))
                _limit_to_most(axes, estimate, upper - lower)
        axes.axvline(0, color=INK, linewidth=0.8)
        axes.locator_params(axis="x", nbins=5)
    counts = main.sites.groupby("site")["n"].max()
    ticks = [f"Without {site}" if without else f"{site} ({counts[site]})" for site in sites]
    panels[0].set_yticks([*range(len(sites)), len(sites) + 0.4], [*ticks, "All sites"])
    panels[0].set_ylim(len(sites) + 1.2, -0.8)
    figure.supxlabel(units.label, fontsize=9)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=2)
    return figure


def _limit_to_most(axes: Axes, estimates: np.ndarray, widths: np.ndarray) -> None:
    """Show zero, every estimate and the usual interval. A tiny site's interval would flatten all the others."""
    margin = np.nanmedian(widths)
    axes.set_xlim(min(np.nanmin(estimates) - margin, -margin / 5), max(np.nanmax(estimates) + margin, margin / 5))


def values_figure(found: Findings, table: pd.DataFrame, units: Units) -> Figure | None:
    """The scans behind the strongest network pairs, at equal site and covariates. `table` is the sample's."""
    if not (pairs := strongest_pairs(found)):
        return None
    effect, figure = units.effect, new_figure(3.4, 2 + 3 * len(pairs) + 2 * (len(pairs) == 1))
    for axes, pair, values in zip(
        figure.subplots(1, len(pairs), squeeze=False)[0], pairs, _adjusted(found, pairs).T, strict=True
    ):
        known = np.isfinite(values)
        if effect.on_curve:
            _draw_curves(axes, found.fitted.model.on(known), table, values, units)
        elif effect.levels:
            groups = [values[known & (labels(table[effect.column]) == level)] for level in effect.levels]
            for place, (own, color) in enumerate(zip(groups, PALETTE, strict=False)):
                _dots(axes, place + np.random.default_rng(0).uniform(-0.3, 0.3, len(own)), own, color, len(values))
                axes.hlines(own.mean() if len(own) else np.nan, place - 0.4, place + 0.4, color=INK)
            axes.set_xticks(range(len(groups)), effect.levels, rotation=90 * (len(groups) > 4))
        else:
            x, slope = table[effect.column].to_numpy(float), found.networks.set_index("network_pair")["estimate"][pair]
            _dots(axes, x, values, BLUE, len(values))
            axes.axline((x[known].mean(), values[known].mean()), slope=slope, color=INK)
        axes.set(title=pair, xlabel=axes.get_xlabel() or effect.column)
    figure.axes[0].set_ylabel("Fisher z, adjusted")
    if effect.on_curve and effect.column:
        figure.axes[0].legend(title=effect.column)
    return figure


def _adjusted(found: Findings, pairs: list[str]) -> np.ndarray:
    """(scans, pairs), less what the model puts down to anything but the effect and, for a curve, age."""
    fitted, effect, values = found.fitted, found.fitted.effect, found.means[pairs].to_numpy()
    kept = (AGE, effect.column, "age:site") if effect.on_curve else ()
    owners = [name not in kept for name, block in fitted.blocks.items() for _ in block.T]
    removed, design = np.array([False] * fitted.terms + owners), fitted.model.design
    return values - (design - design.mean(0))[:, removed] @ fitted.model.fit(values).coefficients[removed]


def _dots(axes: Axes, x: np.ndarray, y: np.ndarray, color: str, count: int) -> None:
    axes.scatter(x, y, np.clip(260 / count**0.5, 3, 24), color, alpha=0.45, linewidths=0, rasterized=count > 500)


def _draw_curves(axes: Axes, model: LinearModel, table: pd.DataFrame, values: np.ndarray, units: Units) -> None:
    effect, unit = units.effect, age_unit(table[AGE].max(), table[AGE].median(), neonatal=units.neonatal)
    shown = partial(in_unit, unit=unit)
    parts = {"": np.ones(len(table), bool)}
    if effect.levels:
        parts = {level: (labels(table[effect.column]) == level).to_numpy() for level in effect.levels}
    elif effect.column:
        upper = (table[effect.column].rank(pct=True) > 0.5).to_numpy()
        parts = {"lower half": ~upper, "upper half": upper}
    for (label, rows), color in zip(parts.items(), PALETTE, strict=False):
        _dots(axes, shown(table[AGE][rows]), values[rows], color, len(values))
        if rows.any():
            design, grid = Design.of(table[[AGE]][rows]), pd.DataFrame({AGE: age_grid(table[AGE][rows].to_numpy(), 60)})
            columns, at = (np.column_stack([np.ones(len(own)), design.columns(own)]) for own in (table, grid))
            curve = replace(model, design=columns).on(rows).contrast(np.nan_to_num(values)[:, None], at)
            fit, margin = curve.estimate[:, 0], curve.margin[:, 0]
            axes.plot(shown(grid[AGE]), fit, color=color if effect.column else INK, label=label)
            axes.fill_between(shown(grid[AGE]), fit - margin, fit + margin, color=color, alpha=0.2, linewidth=0)
    age_axis(axes, unit)
