"""The unit in which a study's pages show age. Importing this loads no numerical library."""

from typing import Any

from ..demographics.settings import UNITS_PER_YEAR, postmenstrual_weeks

_WEEKS = "postmenstrual weeks"
_INFANT_YEARS = 8


def age_unit(oldest: float, median: float, *, neonatal: bool) -> str:
    """For a study whose corrected ages, in years, have that maximum and median."""
    return _WEEKS if neonatal else "months" if oldest <= _INFANT_YEARS or median < 3 else "years"


def in_unit(years: Any, unit: str) -> Any:
    """Convert corrected age in years, as a number or an array."""
    return postmenstrual_weeks(years) if unit == _WEEKS else years * UNITS_PER_YEAR[unit]
