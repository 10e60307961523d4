"""How every report shows age: its unit, and the scale and ticks of an axis."""

from typing import Any

import numpy as np

from ..demographics.settings import UNITS_PER_YEAR, postmenstrual_weeks

_WEEKS = "postmenstrual weeks"
_INFANT_YEARS = 8
_CONCEPTION = -0.75  # years of corrected age, as in `stats.design`, which would load pandas
_NEARLY_LINEAR = 2.5  # the ratio of an axis's ends, since conception, up to which even ticks look even
# The ages that people name, the roundest first. Postmenstrual weeks span too little to need them.
_ROUND_AGES = {
    "months": (0, 12, 24, 48, 96, 6, 3, -3, 192, 36, 60, 72, 120, 18, 9, 84, 1, -1, 2, -2, 30, 144, 240, 480, 960),
    "years": (0, 1, 2, 5, 10, 20, 40, 80, 0.5, 3, 7, 15, 30, 60, 4, 50, 0.25, -0.25, 1.5, 6, 8, 12, 25),
}


def age_unit(oldest: float, median: float, *, neonatal: bool) -> str:
    """For a study whose corrected ages, in years, have that maximum and median."""
    return _WEEKS if neonatal else "months" if oldest <= _INFANT_YEARS or median < 3 else "years"


def in_unit(years: Any, unit: str) -> Any:
    """Convert corrected age in years, as a number or an array."""
    return postmenstrual_weeks(years) if unit == _WEEKS else years * UNITS_PER_YEAR[unit]


def conception(unit: str) -> float:
    return float(in_unit(_CONCEPTION, unit))


def to_axis(ages: Any, unit: str) -> Any:
    """The place of ages in `unit` on an axis: the log of the time since conception, on which the curves are fitted.

    It gives newborns room beside children, and is nearly linear for either alone.
    """
    return np.log(np.maximum(ages - conception(unit), 1e-6))


def axis_label(unit: str) -> str:
    return f"Age ({unit}, log scale)"


def from_axis(places: Any, unit: str) -> Any:
    return np.exp(places) + conception(unit)


def age_ticks(low: float, high: float, unit: str, most: int) -> list[float]:
    """Round ages from `low` to `high`, in `unit`, that are at least 1 / `most` of the axis apart."""
    length = to_axis(high, unit) - to_axis(low, unit)
    if not length > 0:
        return []
    if length < np.log(_NEARLY_LINEAR) or unit not in _ROUND_AGES:
        # The ticks are closest at the top, where a step is this share of the axis for each unit.
        share = 1 / ((high - conception(unit)) * length)
        return even_ticks(
            low, high, min((high - low) / 3, 1 / (most * share)), (1, 2, 3, 6, 12, 24) * (unit == "months")
        )
    ticks: list[float] = []
    for age in _ROUND_AGES[unit]:
        if low <= age <= high and (abs(to_axis(np.array(ticks), unit) - to_axis(age, unit)) >= length / most).all():
            ticks.append(age)
    return sorted(ticks)


def even_ticks(low: float, high: float, least: float, preferred: tuple[int, ...] = ()) -> list[float]:
    """The multiples of the smallest round step that is at least `least`. A `preferred` step is taken if it is near."""
    rounded = (size * 10 ** np.floor(np.log10(least)) for size in (1, 2, 5, 10))
    step = next(size for size in (*preferred, *rounded) if least <= size <= 2.5 * least)
    return [round(float(count * step), 9) for count in range(int(np.ceil(low / step)), int(np.floor(high / step)) + 1)]
