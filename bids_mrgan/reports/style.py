"""What all figures share: type, colour maps, and the way into a page."""

import base64
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from ..atomic import atomic
from .colors import GREY, INK

DIVERGING = matplotlib.colormaps["RdBu_r"].with_extremes(bad="#bbbbbb")
SEQUENTIAL = matplotlib.colormaps["viridis"].with_extremes(bad="#bbbbbb")

_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "legend.frameon": False,
    "text.color": INK,
    "text.parse_math": False,  # a site or file name may hold dollar signs
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "bids_mrgan",
}


@contextmanager
def styled() -> Iterator[None]:
    """Draw and save figures inside this block, or in a function decorated with `@styled()`."""
    with matplotlib.rc_context(_STYLE):
        yield


def new_figure(height: float, width: float = 11) -> Figure:
    """A figure, in inches, that needs neither pyplot nor a screen. The default width fills the page."""
    return Figure(figsize=(width, height), layout="constrained")


def data_uri(figure: Figure, *, dpi: int = 130, photo: bool = False) -> str:
    """The `src` of an image. `photo` gives JPEG, which is far smaller for carpets and brains."""
    kind = "jpeg" if photo else "png"
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind, dpi=dpi)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def save_svg(figure: Figure, path: Path) -> None:
    with atomic(path) as draft:
        figure.savefig(draft, format="svg", dpi=200, metadata={"Date": None})


def network_matrix(axes: Axes, matrix: np.ndarray, networks: Sequence[str], limit: float) -> AxesImage:
    """Draw a parcel matrix with each network's parcels together, coloured from -limit to limit.

    `networks` names each parcel's network, and is empty for an atlas that has none.
    """
    names = list(dict.fromkeys(networks))
    codes = np.array([names.index(name) for name in networks], dtype=int)
    order = np.argsort(codes, kind="stable") if names else np.arange(len(matrix))
    image = axes.imshow(matrix[np.ix_(order, order)], cmap=DIVERGING, vmin=-limit, vmax=limit, interpolation="nearest")
    sizes = np.bincount(codes)
    ends = np.cumsum(sizes) - 0.5
    axes.hlines(ends[:-1], -0.5, len(matrix) - 0.5, color=INK, linewidth=0.25)
    axes.vlines(ends[:-1], -0.5, len(matrix) - 0.5, color=INK, linewidth=0.25)
    axes.set_yticks(ends - sizes / 2, names, fontsize=6)
    axes.set_xticks([])
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return image
