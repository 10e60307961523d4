"""SVG and PNG primitives for the subject report. Matplotlib would take longer than a table of series does."""

import base64
import io
import zlib
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageColor

from ..colors import GREY, INK

WIDTH = 1120
Palette = NDArray[np.uint8]


def ramp(anchors: Sequence[str], levels: int, *extra: str) -> Palette:
    """(levels + extras, 3): an even blend through `anchors`, then the `extra` colours."""
    rgb = np.array([ImageColor.getrgb(anchor) for anchor in anchors]).T
    steps = np.linspace(0, len(anchors) - 1, levels)
    blend = np.column_stack([np.interp(steps, np.arange(len(anchors)), channel) for channel in rgb])
    return np.vstack([blend.round(), *map(ImageColor.getrgb, extra)]).astype(np.uint8)


def quantize(values: NDArray[Any], low: float, high: float, levels: int) -> NDArray[np.uint8]:
    """Indices into a ramp of `levels`, with NaN on its first extra colour."""
    scaled = np.clip((values - low) * (levels / (high - low)), 0, levels - 1)
    scaled[np.isnan(scaled)] = levels
    return scaled.astype(np.uint8)


def document(height: float, parts: Iterable[str]) -> str:
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height:.0f}" viewBox="0 0 {WIDTH} '
        f'{height:.0f}" font-family="system-ui,Helvetica,Arial,sans-serif" font-size="12" fill="{INK}">'
        f"{''.join(parts)}</svg>"
    )


def raster(indices: NDArray[np.uint8], palette: Palette, x: float, y: float, width: float, height: float) -> str:
    image = Image.fromarray(np.ascontiguousarray(indices))
    image.putpalette(palette.tobytes())
    png = io.BytesIO()
    image.save(png, "PNG", compress_type=zlib.Z_RLE)  # noise has no repeats worth a search
    # Enlarged cells stay sharp; shrunken ones are blended, or some would vanish.
    sharp = ' style="image-rendering:pixelated"' if width >= image.width and height >= image.height else ""
    return (
        f'<image {_box(x, y, width, height)} preserveAspectRatio="none"{sharp} '
        f'href="data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"/>'
    )


def text(content: str, x: float, y: float, anchor: str = "start", *, size: int = 12, fill: str = INK) -> str:
    """`y` is the middle of the line."""
    place = f'x="{x:.1f}" y="{y + size / 3:.1f}" text-anchor="{anchor}" font-size="{size}" fill="{fill}"'
    return f"<text {place}>{escape(''.join(filter(str.isprintable, content)))}</text>"


def rectangle(x: float, y: float, width: float, height: float, fill: str) -> str:
    return f'<rect {_box(x, y, width, height)} fill="{fill}"/>'


def line(points: Iterable[Sequence[float]], stroke: str = GREY, width: float = 1, *, dashed: bool = False) -> str:
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    dashes = ' stroke-dasharray="5 4"' if dashed else ""
    return f'<polyline points="{path}" fill="none" stroke="{stroke}" stroke-width="{width}"{dashes}/>'


def dots(points: Iterable[Sequence[float]], color: str, size: float) -> str:
    path = "".join(f"M{x:.0f} {y:.0f}h0" for x, y in points)
    return f'<path d="{path}" stroke="{color}" stroke-width="{size}" stroke-linecap="round"/>'


def scale(palette: Palette, levels: int, x: float, y: float, low: str, high: str) -> str:
    """A colour bar 140 wide, with a label at each end."""
    bar = raster(np.arange(levels, dtype=np.uint8)[np.newaxis], palette, x, y - 5, 140, 10)
    return bar + text(low, x - 6, y, "end") + text(high, x + 146, y)


def key(color: str, label: str, x: float, y: float) -> str:
    return rectangle(x, y - 5, 10, 10, color) + text(label, x + 16, y)


def hex_color(rgb: NDArray[np.uint8]) -> str:
    return f"#{rgb.tobytes().hex()}"


def data_uri(svg: str) -> str:
    # Not base64, which would inflate the pictures inside a second time.
    return "data:image/svg+xml;charset=utf-8," + svg.replace("%", "%25").replace("#", "%23").replace('"', "'")


def _box(x: float, y: float, width: float, height: float) -> str:
    return f'x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}"'
