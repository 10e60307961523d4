"""What the group report's figures share: type, colour maps, and the way into a page."""

import base64
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

import matplotlib
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG, RendererSVG
from matplotlib.figure import Figure
from matplotlib.ticker import Locator
from PIL import Image

from ..files.atomic import write_text
from .ages import age_ticks, axis_label, from_axis, to_axis
from .colors import GREY, INK

DIVERGING = matplotlib.colormaps["RdBu_r"].with_extremes(bad="#bbbbbb")
SEQUENTIAL = matplotlib.colormaps["viridis"].with_extremes(bad="#bbbbbb")

_LARGE = 80_000  # bytes of base64; colour bars, matrices and views of the cortex are smaller, and stay exact
_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titley": 1.0,  # or else each drawing measures the ticks again, in case some are on top
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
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
    return _Canvas(Figure(figsize=(width, height), dpi=72, layout="constrained")).figure


class _Canvas(FigureCanvasSVG):
    """All figures are laid out with one renderer, since matplotlib keeps the sizes of texts by renderer."""

    _renderer = RendererSVG(1, 1, io.StringIO())

    def get_renderer(self) -> RendererSVG:
        return self._renderer


def _lay_out(figure: Figure) -> None:
    """Fix the layout. Left to `savefig`, it is worked out for each file, in a whole drawing that is thrown away."""
    if engine := figure.get_layout_engine():
        for axes in figure.axes:
            # Placing a spine or a label measures all the ticks once more.
            axes.spines[:].set_in_layout(False)
            for axis in (axes.xaxis, axes.yaxis):
                if not axis.get_label_text():
                    axis.set_label_coords(0.5, 0.5)
        engine.execute(figure)
        figure.set_layout_engine(None)


class AgeLocator(Locator):
    """The ticks of `ages.age_ticks`, as many as the axis has room for."""

    def __init__(self, unit: str) -> None:
        self.unit = unit

    def __call__(self) -> list[float]:
        axis: Any = self.axis
        low, high = axis.get_view_interval()
        return age_ticks(low, high, self.unit, min(max(axis.get_tick_space() + 1, 4), 14))


def age_scale(unit: str) -> tuple[Any, Any]:
    """Matplotlib's forward and inverse functions for ages in `unit`."""
    return partial(to_axis, unit=unit), partial(from_axis, unit=unit)


def age_axis(axes: Axes, unit: str) -> None:
    """Make x an axis of ages in `unit`."""
    axes.set_xlabel(axis_label(unit))
    axes.set_xscale("function", functions=age_scale(unit))
    axes.xaxis.set(major_locator=AgeLocator(unit), major_formatter="{x:g}")
    axes.autoscale_view(scaley=False)  # margins that were taken on a linear scale would be lopsided


def data_uri(figure: Figure) -> str:
    """The `src` of an image."""
    _lay_out(figure)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130)
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def as_svg(figure: Figure) -> str:
    """With its text as text, and what is rasterized at a resolution for print."""
    _lay_out(figure)
    buffer = io.StringIO()
    figure.savefig(buffer, format="svg", dpi=200, metadata={"Date": None})
    return buffer.getvalue()


def svg_uri(svg: str) -> str:
    """The `src` of an image. Not base64, which would inflate the pictures inside a second time."""
    svg = re.sub(r'(?<=image/png;base64,)[^"]+', lambda found: _smaller(found[0]), svg)
    return "data:image/svg+xml;charset=utf-8," + quote(re.sub(r">\s+<", "><", svg), safe=" =:/,;+()")


def _smaller(encoded: str) -> str:
    """A large PNG, which is a cloud of translucent dots, in 256 colours: a third of the size, and alike to the eye."""
    if len(encoded) < _LARGE:
        return encoded
    buffer = io.BytesIO()
    Image.open(io.BytesIO(base64.b64decode(encoded))).quantize(method=Image.Quantize.FASTOCTREE).save(buffer, "PNG")
    return base64.b64encode(buffer.getvalue()).decode()


def save_svg(figure: Figure, path: Path) -> None:
    write_text(path, as_svg(figure))
