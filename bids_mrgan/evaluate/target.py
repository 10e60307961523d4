"""What is to be predicted: age, a score, or which of two groups a scan is in."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from ..cohort.columns import read_columns
from ..cohort.covariates import is_numeric
from ..cohort.output import GroupOutput
from ..demographics.cells import name_key, to_number
from ..demographics.settings import UNITS_PER_YEAR
from ..errors import DataError, UsageError
from ..wording import counted, some
from .settings import AGE, Evaluation


@dataclass(frozen=True)
class Target:
    """`values` has a number for each scan, or NaN: days of age, the score, or 0 and 1 for the two `levels`."""

    name: str
    values: np.ndarray
    levels: tuple[str, ...] = ()

    @classmethod
    def age(cls, table: pd.DataFrame) -> Target:
        return cls(AGE, ages_in_days(table))


def ages_in_days(table: pd.DataFrame) -> np.ndarray:
    """Corrected ages, rounded so that 800 days is still 800 after its trip through years."""
    return (table["age"].to_numpy(float) * UNITS_PER_YEAR["days"]).round(6)


def read_target(group: GroupOutput, settings: Evaluation, participants: Path | None = None) -> Target:
    """The settings' target for each scan of the study, from the user's tables as they are now."""
    name = settings.target
    if name == AGE:
        return Target.age(group.table)
    columns, coded = read_columns(group, [name], participants)
    texts = columns[name]
    numbers = texts.map(to_number, na_action="ignore").astype(float)
    # A few whole numbers may be a short scale or several groups, and the user has to say which two groups.
    if not settings.levels and name not in coded and is_numeric(texts):
        if numbers.count() < texts.count():
            odd = some(map(repr, texts[texts.notna() & numbers.isna()].unique()))
            raise DataError(f"The column {name} holds numbers, but also {odd}. Write n/a for what is missing.")
        return Target(name, numbers.to_numpy())
    levels = _two_levels(texts.dropna().unique().tolist(), settings.levels, name)
    if settings.model != "ridge":
        raise UsageError(f"{name} is two groups, and BC-GCN predicts a number. Leave out --model.")
    return Target(name, texts.map({levels[0]: 0.0, levels[1]: 1.0}).to_numpy(float), levels)


def _two_levels(found: Sequence[str], asked: Sequence[str] | None, name: str) -> tuple[str, ...]:
    known = {name_key(level): level for level in sorted(found, key=lambda level: (to_number(level) or 0, level))}
    levels = tuple(dict.fromkeys(known.get(name_key(level), "") for level in asked or known))
    if len(levels) != 2 or "" in levels:
        raise DataError(
            f"The column {name} has {counted(len(known), 'group')} ({some(known.values(), 12)}), and a prediction is "
            "between two of them. Name those with --levels."
        )
    return levels
