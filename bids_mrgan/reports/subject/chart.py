"""A participant's visits on the growth chart. `analysis.placing.drawings` says what the files hold."""

import json
import os
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from pathlib import Path
from statistics import NormalDist
from typing import Any

import numpy as np
from markupsafe import Markup

from ...cohort.chart_files import CENTILES_ENDING, drawings_path
from ...derivatives.names import sidecar_path
from ...derivatives.stamps import result_key
from ..ages import age_unit, in_unit
from ..colors import BLUE, GREY, INK, RED
from ..page import _environment
from . import drawing as draw

Json = dict[str, Any]
_PANEL, _LEFT, _RIGHT, _TOP, _HEIGHT = 300, 46, 34, 26, 190  # pixels; the page wraps the panels
_CONCEPTION = 0.75  # years before the due date, as in `stats.design`, which would load pandas
_NEONATAL = 0.26  # years: a neonatal study's limit, after a chart has rounded it up
_OUTSIDE = NormalDist().inv_cdf(0.975)


def chart_key(out_dir: Path, participant_id: str) -> str | None:
    """Changes whenever `chart_section` would."""
    visits = _shown(out_dir, participant_id)[0]
    return result_key(visits) if visits else None  # a sheet's name is its digest


def chart_section(out_dir: Path, participant_id: str) -> Markup:
    """The part of a subject report that shows the chart. It is empty if there is none."""
    visits, sheets = _shown(out_dir, participant_id)
    if not visits:
        return Markup()
    groups = []
    for key in dict.fromkeys(visit["sheet"] for visit in visits if "sheet" in visit):
        sheet, own = sheets[key], [visit for visit in visits if visit.get("sheet") == key]
        unit, convert = _unit(sheet["ages"])
        groups.append(
            {
                "sheet": sheet,
                "panels": {name: _panel(sheet, place, own) for place, name in enumerate(sheet["panels"])},
                "visits": [visit | {"age": f"{convert(visit['age']):.1f} {unit}"} for visit in own],
                "rows": [
                    (name, [_cells(*visit["numbers"][place]) for visit in own])
                    for place, name in enumerate(sheet["measures"])
                ],
            }
        )
    unplaced = [visit for visit in visits if visit["reason"]]
    return Markup(_environment().get_template("chart.html").render(groups=groups, unplaced=unplaced))


def _shown(out_dir: Path, participant_id: str) -> tuple[list[Json], Json]:
    """The visits from the youngest, and their sheets. What the participant level placed comes before the group's."""
    sources = [_group_file(path, _version(path)) if (path := drawings_path(out_dir)).exists() else {}]
    for folder, _, names in os.walk(out_dir / participant_id):
        files = (sidecar_path(Path(folder, name)) for name in names if name.endswith(CENTILES_ENDING))
        sources += [_read(file).get("Drawing", {}) for file in files]
    visits, sheets = dict[str, Json](), Json()
    for source in sources:
        for visit in source.get("visits", {}).get(participant_id, ()):
            visits[visit["scan"]] = visit
            sheets |= {visit["sheet"]: source["sheets"][visit["sheet"]]} if "sheet" in visit else {}
    return sorted(visits.values(), key=lambda visit: (visit["age"] or 0, visit["scan"])), sheets


def _version(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return status.st_ino, status.st_mtime_ns, status.st_size


@lru_cache(maxsize=1)
def _group_file(path: Path, version: object) -> Json:
    return _read(path)


def _read(path: Path) -> Json:
    """A damaged file shows nothing, until the level that wrote it makes it again."""
    try:
        return dict(json.loads(path.read_bytes()))
    except OSError, ValueError, TypeError:
        return {}


def _unit(ages: Any) -> tuple[str, Callable[[Any], Any]]:
    """For a chart with that grid of ages: the unit, and the function that converts years to it."""
    unit = age_unit(ages[-1], ages[len(ages) // 2], neonatal=ages[-1] <= _NEONATAL)
    return unit, partial(in_unit, unit=unit)


def _cells(value: float | None, z: float | None, margin: float | None) -> Json | None:
    if value is None or z is None or margin is None:
        return None
    low, middle, high = (_centile(own) for own in (z - margin, z, z + margin))
    interval = f"{z:.2f} ({z - margin:.2f} to {z + margin:.2f})"
    return {"value": value, "centile": f"{middle} ({low} to {high})", "z": interval, "outside": abs(z) > _OUTSIDE}


def _centile(z: float) -> str:
    centile = 100 * NormalDist().cdf(z)
    return "<0.1" if centile < 0.1 else ">99.9" if centile > 99.9 else f"{centile:.{0 if 5 < centile < 95 else 1}f}"


def _panel(sheet: Json, place: int, visits: list[Json]) -> str | None:
    """One measure's centile curves, on the log of the time since conception. None if the chart lacks the measure."""
    curves, ages = np.array(sheet["curves"][place], float), np.array(sheet["ages"])
    if np.isnan(curves).any():
        return None
    marks = np.array([[visit["age"], *visit["drawn"][place]] for visit in visits], float)
    marks = marks[np.isfinite(marks).all(1)]
    heights = np.r_[curves.ravel(), marks[:, 1:].ravel()]
    low, high = heights.min() - 0.05 * np.ptp(heights), heights.max() + 0.05 * np.ptp(heights)

    def x(years: Any) -> Any:
        return np.interp(np.log(years + _CONCEPTION), np.log(ages[[0, -1]] + _CONCEPTION), [_LEFT, _PANEL - _RIGHT])

    def y(values: Any) -> Any:
        return _TOP + _HEIGHT * (high - values) / (high - low)

    parts = [draw.text(sheet["panels"][place], _LEFT, 10, size=13), *_axes(ages, low, high, x, y)]
    for centile, curve in zip(sheet["centiles"], y(curves), strict=True):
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


def _axes(ages: np.ndarray, low: float, high: float, x: Callable[..., Any], y: Callable[..., Any]) -> Iterator[str]:
    (unit, convert), bottom = _unit(ages), _TOP + _HEIGHT
    yield draw.line([(_LEFT, _TOP), (_LEFT, bottom), (_PANEL - _RIGHT, bottom)], GREY)
    yield draw.text(f"Age ({unit})", (_LEFT + _PANEL - _RIGHT) / 2, bottom + 31, "middle")
    last = -np.inf
    for tick in _ticks(convert(ages[0]), convert(ages[-1]), 12):
        if (place := x(np.interp(tick, convert(ages), ages))) > last + 30:
            yield draw.line([(place, bottom), (place, bottom + 4)]) + draw.text(
                f"{tick:g}", place, bottom + 13, "middle"
            )
            last = place
    for tick in _ticks(low, high, 5):
        yield draw.text(f"{tick:g}", _LEFT - 5, y(tick), "end")


def _ticks(low: float, high: float, most: int) -> np.ndarray:
    power = 10 ** np.floor(np.log10((high - low) / most))
    step = next(size * power for size in (1, 2, 5, 10) if (high - low) / (size * power) <= most)
    return (step * np.arange(np.ceil(low / step), high / step)).round(9) + 0
