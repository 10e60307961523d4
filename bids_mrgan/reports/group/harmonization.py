"""Figures of the site effect, of what each method changed, and of training."""

import math

import numpy as np
import pandas as pd
from matplotlib.cm import ScalarMappable
from matplotlib.colors import FuncNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ...analysis.networks import mean_of_present
from ...analysis.results import Results
from ..colors import BLUE, FEW_SITES
from ..cortex import Brain
from ..style import DIVERGING, SEQUENTIAL, AgeLocator, age_scale, new_figure
from .parts import Look, color_limit, dot_size, note, pair_map

_SHARE = "YlOrRd"  # pale where nothing is left, so that the shading of the surface still shows


def by_site_figure(results: Results, look: Look) -> Figure:
    figure = new_figure(look.rows_height() + 0.3)
    panels = figure.subplots(1, len(results.summaries), sharex=True, squeeze=False)[0]
    within = np.diag(results.networks.pair_grid)
    for axes, (method, summary) in zip(panels, results.summaries.items(), strict=True):
        look.strips(
            axes, results.table["site"], mean_of_present(summary.network_means[:, within].T), labels=method == "raw"
        )
        axes.set(title=results.labels[method], xlabel="Within networks (mean z)" if len(within) > 1 else "Mean z")
    note(figure, "Each mark is a scan, and each bar a site's median.")
    return figure


def cortex_figure(results: Results, brain: Brain) -> Figure | None:
    """The site effect in each parcel's edges, in a row for each method."""
    shares = {results.labels[method]: 100 * metrics.by_parcel for method, metrics in results.metrics.items()}
    if not brain.views or not all(map(len, shares.values())):
        return None
    colors = ScalarMappable(Normalize(0, color_limit(np.array([*shares.values()]))), _SHARE)
    figure = new_figure(0.3 + (1.75 if brain.surface else 2.1) * len(shares))
    grid = figure.subplots(len(shares), 1 + len(brain.views), squeeze=False, width_ratios=[1] + [12] * len(brain.views))
    for (margin, *panels), (label, values) in zip(grid, shares.items(), strict=True):
        brain.draw(panels, values, colors)
        margin.text(0.5, 0.5, label, rotation=90, ha="center", va="center", fontsize=10)
        margin.set_axis_off()
    for axes, view in zip(grid[0, 1:], brain.views, strict=True):
        axes.set_title(view)
    figure.colorbar(colors, ax=grid, label="Variance explained by site (%)", shrink=0.7, panchor=False)
    return figure


def site_effect_figure(results: Results) -> Figure | None:
    if len(results.networks.names) < 2:
        return None
    figure = new_figure(min(4.2, 1.2 + 9 / len(results.metrics)))
    panels = figure.subplots(1, len(results.metrics))
    limit = color_limit(100 * results.metrics["raw"].site_effect)
    for axes, (method, metrics) in zip(panels, results.metrics.items(), strict=True):
        image = pair_map(axes, 100 * metrics.site_effect, results.networks, limit, signed=False, left=method == "raw")
        axes.set_title(f"{results.labels[method]}: {metrics.measures['site_effect']:z.1%}")
    figure.colorbar(image, ax=panels, label="Variance explained by site (%)", shrink=0.8)
    return figure


def embedding_figure(results: Results, look: Look) -> Figure:
    """The first two principal components, by site and by age. Many sites get a row each, and not only a colour."""
    scans, few = results.table[results.held_out], len(results.sites) <= FEW_SITES
    heights = [2.8] * 2 if few else [0.6 + 0.15 * len(results.sites)] * 2 + [2.6]
    figure = new_figure(sum(heights))
    panels = figure.subplots(len(heights), len(results.metrics), height_ratios=heights)
    ages = look.ages(scans["age"])
    norm = FuncNorm(age_scale(look.unit), ages.min(), ages.quantile(0.97))
    style = {"cmap": SEQUENTIAL, "linewidths": 0, "norm": norm, "rasterized": len(ages) > 500}
    for (*by_site, by_age), (method, metrics) in zip(panels.T, results.metrics.items(), strict=True):
        x, y = metrics.embedding.T
        if few:
            look.scatter(by_site[0], scans["site"], x, y, 0.9)
            by_site[0].set(xticks=[], yticks=[], ylabel="Component 2" * (method == "raw"))
        for number, axes in enumerate(() if few else by_site):
            look.strips(axes, scans["site"], metrics.embedding[:, number], labels=method == "raw")
            axes.set(xticks=[], xlabel=f"Component {number + 1}")
        by_site[0].set_title(results.labels[method])
        dots = by_age.scatter(x, y, dot_size(len(x)), ages, **style)
        by_age.set(xlabel="Component 1", ylabel="Component 2" * (method == "raw"), xticks=[], yticks=[])
    figure.colorbar(
        dots, ax=panels[-1], label=look.age_label, pad=0.01, extend="max", ticks=AgeLocator(look.unit), format="{x:g}"
    )
    if few:
        look.legend(figure)
    note(figure, "Each mark is a held-out scan" + ("." if few else ", and each bar a site's median."))
    return figure


def change_figure(results: Results, method: str) -> Figure:
    """A row for each site, and a block of columns for each network. One colour scale serves all methods."""
    changes = {name: means - results.site_pair_means["raw"] for name, means in results.site_pair_means.items()}
    limit, names = color_limit(np.array([changes[name] for name in results.models])), results.networks.names
    figure = new_figure(1.7 + 0.18 * len(results.sites))
    axes, values = figure.subplots(), changes[method][:, results.networks.pair_grid.ravel()]
    box = (-0.5, len(names) - 0.5, len(results.sites) - 0.5, -0.5)
    image = axes.imshow(values, DIVERGING, vmin=-limit, vmax=limit, aspect="auto", extent=box, interpolation="none")
    axes.vlines(np.arange(0.5, len(names) - 1), *box[2:], color="white", linewidth=2)
    reference = results.models[method].reference_site_
    axes.set_yticks(range(len(results.sites)), [site + " (reference)" * (site == reference) for site in results.sites])
    axes.set_xticks(range(len(names)), names, rotation=35, ha="right", rotation_mode="anchor")
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    figure.colorbar(image, label="Change in mean z", pad=0.01, aspect=10 + len(results.sites))
    blocks = " Each block is one network, paired with every network in the same order." * (len(names) > 1)
    note(figure, f"After {results.labels[method]} minus raw, averaged over each site's scans.{blocks}")
    return figure


def training_figure(results: Results, method: str) -> Figure | None:
    history = pd.DataFrame(results.models[method].history_)
    if history.empty:
        return None
    losses = history.set_index(["stage", "step"]).select_dtypes("number")
    lines = [
        (f"{stage}: {name}".replace("_", " "), values.dropna().droplevel("stage"))
        for stage, steps in losses.groupby("stage", sort=False)
        for name, values in steps.items()
        if values.notna().any()
    ]
    columns = min(len(lines), 4)
    rows = math.ceil(len(lines) / columns)
    figure = new_figure(0.2 + 1.6 * rows)
    for place, (title, values) in enumerate(lines, 1):
        axes = figure.add_subplot(rows, columns, place)
        axes.plot(values, color=BLUE, linewidth=1, marker="." if len(values) < 30 else "")
        axes.set_title(title, fontsize=9)
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    figure.supxlabel("Step", fontsize=9)
    return figure
