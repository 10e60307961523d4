"""Pieces that several of the group report's figures use."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.lines import Line2D
from matplotlib.markers import MarkerStyle

from ...analysis.networks import Networks
from ..ages import age_unit, in_unit
from ..colors import site_colors, site_markers
from ..style import DIVERGING, SEQUENTIAL, age_axis

_BAND = ((0, -0.5), (1, -0.5), (1, 0.5), (0, 0.5))  # across the axes, and one row high


@dataclass(frozen=True)
class Look:
    """What stays the same from figure to figure: the unit of age, and each site's colour and marker."""

    unit: str
    colors: dict[str, str]
    markers: dict[str, str]

    @classmethod
    def of(cls, table: pd.DataFrame, *, neonatal: bool) -> Look:
        unit = age_unit(table["age"].max(), table["age"].median(), neonatal=neonatal)
        return cls(unit, site_colors(table["site"]), site_markers(table["site"]))

    def ages(self, years: Any) -> Any:
        """Corrected ages in years, in the unit that is shown."""
        return in_unit(years, self.unit)

    @property
    def age_label(self) -> str:
        return f"Age ({self.unit})"

    def age_axis(self, axes: Axes) -> None:
        age_axis(axes, self.unit)

    def scatter(self, axes: Axes, sites: pd.Series, x: np.ndarray, y: np.ndarray, alpha: float = 0.75) -> None:
        """Each site's colour and marker. They are one collection, since each takes milliseconds to make."""
        known = np.isfinite(x) & np.isfinite(y)
        codes, names = pd.factorize(sites.to_numpy()[known])
        colors = to_rgba_array([self.colors[name] for name in names], alpha)[codes]
        style: dict[str, Any] = {"linewidths": 0, "rasterized": len(x) > 500}
        dots = axes.scatter(x[known], y[known], dot_size(len(x)), colors, **style)
        shapes = [MarkerStyle(self.markers[name]) for name in names]
        paths = [shape.get_path().transformed(shape.get_transform()) for shape in shapes]
        dots.set_paths([paths[code] for code in codes])

    def legend(self, figure: Figure, *extra: Line2D) -> None:
        handles = [
            Line2D([], [], color=color, marker=self.markers[site], linestyle="", label=site)
            for site, color in self.colors.items()
        ]
        handles += extra
        longest = max(len(str(handle.get_label())) for handle in handles)
        figure.legend(
            handles=handles,
            title="Site",
            loc="outside lower center",
            ncols=max(1, 135 // (longest + 6)),
            handletextpad=0.3,
            columnspacing=1.1,
        )

    def site_rows(self, axes: Axes, *, labels: bool = True) -> dict[str, int]:
        """Give each site a row, from the top, and return their places."""
        axes.set_yticks(range(len(self.colors) * labels), list(self.colors) * labels)
        axes.set_ylim(len(self.colors) - 0.5, -0.5)
        axes.tick_params(axis="y", length=0)
        bands = [[(x, row + y) for x, y in _BAND] for row in range(0, len(self.colors), 2)]
        style: dict[str, Any] = {"color": "#f4f6f9", "linewidth": 0, "zorder": 0}
        axes.add_collection(PolyCollection(bands, transform=axes.get_yaxis_transform(), **style), autolim=False)
        return {site: row for row, site in enumerate(self.colors)}

    def strips(self, axes: Axes, sites: pd.Series, values: np.ndarray, *, labels: bool = True) -> None:
        """Each site's values in its row, with a bar at the median."""
        rows = self.site_rows(axes, labels=labels)
        jitter = np.random.default_rng(0).uniform(-0.3, 0.3, len(sites))
        self.scatter(axes, sites, values, sites.map(rows).to_numpy() + jitter, 0.6)
        medians = pd.Series(values).groupby(sites.to_numpy()).median()
        places = np.array([rows[site] for site in medians.index])
        axes.vlines(medians, places - 0.42, places + 0.42, color="black", linewidth=1.4)

    def rows_height(self, per_site: float = 0.5) -> float:
        """Inches for a panel with a row for each site."""
        return 0.9 + min(per_site * len(self.colors), max(4.0, 0.2 * len(self.colors)))


def note(figure: Figure, text: str) -> None:
    """Say above a figure what its marks are, so that its file needs no caption."""
    figure.suptitle(text, x=0.005, ha="left", fontsize=9, color="#566070")


def dot_size(count: int) -> float:
    return float(np.clip(260 / np.sqrt(count + 1), 3, 24))


def pair_map(
    axes: Axes, values: np.ndarray, networks: Networks, limit: float, *, signed: bool, left: bool, below: bool = True
) -> AxesImage:
    """A value for each network pair as a square. `left` and `below` ask for the networks' names."""
    colors = DIVERGING if signed else SEQUENTIAL
    image = axes.imshow(values[networks.pair_grid], cmap=colors, vmin=-limit * signed, vmax=limit)
    places, size = range(len(networks.names)), 8 if len(networks.names) < 20 else 6
    axes.set_yticks(places if left else [], networks.names if left else [], fontsize=size)
    axes.set_xticks(places if below else [], networks.names if below else [], fontsize=size, rotation=90)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return image


def color_limit(values: np.ndarray) -> float:
    sizes = np.abs(values[np.isfinite(values)])
    return max(float(np.quantile(sizes, 0.99)) if sizes.size else 0, 1e-3)
