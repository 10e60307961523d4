"""One value for each parcel, drawn on the brain: on the cortical surface where there is one, and else as dots."""

from functools import cached_property

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from PIL import Image, ImageDraw

from ..atlas.parcels import Parcels
from ..atlas.surface import Hemisphere, Surface
from .colors import GREY

# The hemisphere of each view, and the way along x from which it is seen.
_VIEWS = {"Left lateral": (0, -1), "Left medial": (0, 1), "Right medial": (1, -1), "Right lateral": (1, 1)}
_PIXELS = 640  # across a view: over 200 to the inch in a figure of the page's width
_UNLABELLED = (0.82, 0.82, 0.82, 1)


class Brain:
    """An atlas, ready to be drawn many times.

    Parameters
    ----------
    parcels : Parcels
    surface : Surface, optional
        From `atlas.surface.load_surface`. Parcels that are not on it, or all without it, are dots at their centroids.

    Examples
    --------
    >>> brain = Brain(parcels, load_surface(parcels, AtlasStore.at()))
    >>> if brain.views:
    ...     brain.draw(figure.subplots(1, len(brain.views)), values, ScalarMappable(Normalize(-1, 1), "RdBu_r"))
    """

    def __init__(self, parcels: Parcels, surface: Surface | None = None) -> None:
        self.surface, self._centres = surface, np.array(parcels.centroids or ())
        on_surface = np.concatenate([[0], *(side.numbers for side in surface or ())])
        self._is_dot = ~np.isin(np.arange(1, len(parcels) + 1), on_surface) & bool(parcels.centroids)

    @property
    def views(self) -> list[str]:
        """The title of each panel that `draw` needs. Empty if the atlas has neither a surface nor centroids."""
        if self.surface:
            return [*_VIEWS, *["Subcortex, from above"] * bool(self._is_dot.any())]
        return ["Left", "From above", "Right"] * bool(self._is_dot.any())

    def draw(self, panels: list[Axes], values: np.ndarray, colors: ScalarMappable) -> None:
        """Draw (parcels,) `values` in one panel for each of `views`. A parcel with NaN is grey."""
        fills = np.where(np.isfinite(values)[:, None], colors.to_rgba(np.nan_to_num(values)), _UNLABELLED)
        for axes, view in zip(panels, self.views, strict=True):
            axes.set_axis_off()
            if view in _VIEWS:
                numbers, light = self._pictures[view]
                picture = (255 * np.vstack([np.zeros(4), _UNLABELLED, fills])).astype(np.float32)[numbers]
                picture[..., :3] *= light[..., None]
                axes.imshow(picture.round().astype(np.uint8))  # matplotlib copies and checks floats many times
            else:
                self._draw_dots(axes, view, values, fills)

    @cached_property
    def _pictures(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        return {name: _render(self.surface[side], way) for name, (side, way) in _VIEWS.items() if self.surface}

    def _draw_dots(self, axes: Axes, view: str, values: np.ndarray, fills: np.ndarray) -> None:
        from scipy.spatial import ConvexHull, QhullError  # slow to import, and a surface needs no outline

        x, y, z = self._centres.T
        places = np.column_stack({"Left": (-y, z), "Right": (y, z)}.get(view, (x, y)))
        shown = np.flatnonzero(self._is_dot & {"Left": x <= 0, "Right": x >= 0}.get(view, True))
        shown = shown[np.argsort(np.nan_to_num(np.abs(values[shown]), nan=-1), kind="stable")]  # the largest on top
        size = np.clip(9000 / self._is_dot.sum(), 12, 90)
        axes.scatter(places[shown, 0], places[shown, 1], s=size, c=fills[shown], edgecolors=GREY, linewidths=0.3)
        axes.set_aspect("equal")
        places = places[self._is_dot]
        try:
            outline = places[ConvexHull(places).vertices]
        except QhullError:  # the centroids lie on a line
            return
        axes.fill(*(1.15 * outline - 0.15 * places.mean(0)).T, facecolor="#f4f6f9", edgecolor="#dde1e7", zorder=0)


def _render(side: Hemisphere, way: int) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's parcel number plus 1, with 0 beyond the outline, and its share of the light.

    Triangles are painted from the back to the front, once, and any number of maps then only colour the pixels.
    """
    corners = side.points[side.triangles]
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    facing = way * normals[:, 0] / np.linalg.norm(normals, axis=1)
    order = np.argsort(way * corners[:, :, 0].mean(1))
    order = order[facing[order] > 0]
    flat = corners[:, :, 1:] * (way, -1)
    flat = (flat - flat.min((0, 1))) * (_PIXELS - 1) / np.ptp(flat[..., 0])
    image = Image.new("I", (_PIXELS, int(flat[..., 1].max()) + 1), -1)
    pen = ImageDraw.Draw(image)
    for face, outline in zip(order.tolist(), flat[order].reshape(-1, 6).tolist(), strict=True):
        pen.polygon(outline, face)
    faces, numbers = np.asarray(image), side.numbers[side.triangles]
    majority = np.where(numbers[:, 1] == numbers[:, 2], numbers[:, 1], numbers[:, 0])
    return np.where(faces < 0, 0, majority[faces] + 1), 0.6 + 0.4 * np.sqrt(facing.clip(0), dtype=np.float32)[faces]
