"""A participant's visits on the growth chart. `analysis.placing.drawings` says what the files hold."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from markupsafe import Markup

from ...analysis.review import UNUSUAL_Z
from ...cohort.chart_files import CENTILES_ENDING, drawings_path
from ...derivatives.names import sidecar_path
from ...errors import AppError
from ...files.reading import read_json
from ..ages import age_ticks, age_unit, axis_label, even_ticks, in_unit, to_axis
from ..colors import BLUE, GREY, INK, RED
from ..page import render
from . import drawing as draw
from .caching import until_changed

Json = dict[str, Any]
_PANEL, _LEFT, _RIGHT, _TOP, _HEIGHT = 300, 46, 34, 26, 190  # pixels; the page wraps the panels
_NEONATAL = 0.26  # years: a neonatal study's limit, after a chart has rounded it up


class Visits(NamedTuple):
    """A participant's `visits` from the youngest, and by key the `charts` that they are drawn on."""

    visits: list[Json]
    charts: Json


def read_visits(out_dir: Path, participant_id: str, files: Iterable[Path]) -> Visits:
    """`files` are the participant's. What the participant level placed comes before what the group level did."""
    own = (_read(sidecar_path(file)).get("Drawing", {}) for file in files if file.name.endswith(CENTILES_ENDING))
    visits, charts = dict[str, Json](), Json()
    for source in (_read_shared(drawings_path(out_dir)), *own):
        if "charts" in source:
            visits |= {visit["scan"]: visit for visit in source["visits"].get(participant_id, ())}
            charts |= source["charts"]
    return Visits(sorted(visits.values(), key=lambda visit: (visit["age"] or 0, visit["scan"])), charts)


def _read(path: Path) -> Json:
    """A damaged file shows nothing, until the level that wrote it makes it again."""
    try:
        return read_json(path)
    except AppError:
        return {}


_read_shared = until_changed(_read)


def chart_section(charted: Visits) -> Markup:
    """The part of a subject report that shows the chart. It is empty if there is none."""
    visits, groups = charted.visits, []
    for key in dict.fromkeys(visit["chart"] for visit in visits if "chart" in visit):
        chart, own = charted.charts[key], [visit for visit in visits if visit.get("chart") == key]
        unit = _unit(chart["ages"])
        groups.append(
            {
                "chart": chart,
                "panels": {name: _panel(chart, place, own) for place, name in enumerate(chart["panels"])},
                "visits": [visit | {"age": f"{in_unit(visit['age'], unit):.1f} {unit}"} for visit in own],
                "rows": [
                    (name, [_cells(*visit["numbers"][place]) for visit in own])
                    for place, name in enumerate(chart["measures"])
                ],
            }
        )
    unplaced = [visit for visit in visits if visit["reason"]]
    return render("chart.html", groups=groups, unplaced=unplaced) if visits else Markup()


def _unit(ages: list[float]) -> str:
    """For a chart with that grid of ages."""
    return age_unit(ages[-1], ages[len(ages) // 2], neonatal=ages[-1] <= _NEONATAL)


def _cells(value: float | None, z: float | None, margin: float | None) -> Json | None:
    if value is None or z is None or margin is None:
        return None
    low, middle, high = (_centile(own) for own in (z - margin, z, z + margin))
    interval = f"{z:.2f} ({z - margin:.2f} to {z + margin:.2f})"
    return {"value": value, "centile": f"{middle} ({low} to {high})", "z": interval, "outside": abs(z) > UNUSUAL_Z}


def _centile(z: float) -> str:
    centile = 100 * NormalDist().cdf(z)
    return "<0.1" if centile < 0.1 else ">99.9" if centile > 99.9 else f"{centile:.{0 if 5 < centile < 95 else 1}f}"


def _panel(chart: Json, place: int, visits: list[Json]) -> str | None:
    """One measure's centile curves. None if the chart lacks the measure."""
    curves, ages = np.array(chart["curves"][place], float), np.array(chart["ages"])
    if np.isnan(curves).any():
        return None
    marks = np.array([[visit["age"], *visit["drawn"][place]] for visit in visits], float)
    marks = marks[np.isfinite(marks).all(1)]
    heights = np.r_[curves.ravel(), marks[:, 1:].ravel()]
    low, high = heights.min() - 0.05 * np.ptp(heights), heights.max() + 0.05 * np.ptp(heights)

    unit = _unit(chart["ages"])
    ages, marks[:, 0] = in_unit(ages, unit), in_unit(marks[:, 0], unit)

    def x(own: Any) -> Any:
        return np.interp(to_axis(own, unit), to_axis(ages[[0, -1]], unit), [_LEFT, _PANEL - _RIGHT])

    def y(values: Any) -> Any:
        return _TOP + _HEIGHT * (high - values) / (high - low)

    parts = [draw.text(chart["panels"][place], _LEFT, 10, size=13), *_axes(ages, unit, low, high, x, y)]
    for centile, curve in zip(chart["centiles"], y(curves), strict=True):
        parts.append(draw.line(zip(x(ages), curve, strict=True), BLUE, 1.8 if centile == 50 else 0.7))
        parts += [draw.text(f"{centile:g}", _PANEL - _RIGHT + 4, curve[-1], size=11, fill=BLUE)] * (
            centile % 25 != 0 or centile == 50
        )
    points = list(zip(x(marks[:, 0]), y(marks[:, 2]), strict=True))
    parts += [draw.line([(x(age), y(first)), (x(age), y(last))], RED, 2) for age, first, _, last in marks]
    parts += [draw.line(points, RED), draw.dots(points, RED, 8)]
    return draw.data_uri(
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_PANEL}" height="{_TOP + _HEIGHT + 42}" '
        f'font-family="system-ui,Helvetica,Arial,sans-serif" fill="{INK}">{"".join(parts)}</svg>'
    )


def _axes(
    ages: np.ndarray, unit: str, low: float, high: float, x: Callable[..., Any], y: Callable[..., Any]
) -> Iterator[str]:
    bottom = _TOP + _HEIGHT
    yield draw.line([(_LEFT, _TOP), (_LEFT, bottom), (_PANEL - _RIGHT, bottom)], GREY)
    yield draw.text(axis_label(unit), (_LEFT + _PANEL - _RIGHT) / 2, bottom + 31, "middle")
    for tick in age_ticks(ages[0], ages[-1], unit, 8):
        yield draw.line([(x(tick), bottom), (x(tick), bottom + 4)])
        yield draw.text(f"{tick:g}", x(tick), bottom + 13, "middle")
    for tick in even_ticks(low, high, (high - low) / 5):
        yield draw.text(f"{tick:g}", _LEFT - 5, y(tick), "end")
