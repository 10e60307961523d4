"""Noticing that sites write the same trait in different ways, such as M and F at one and 1 and 2 at another."""

import numpy as np
import pandas as pd
from scipy import sparse

from ..demographics.cells import SEXES
from ..demographics.traits import SEX
from ..errors import DataError
from ..wording import some

RECODE = (
    "Write the values alike in every table, or translate a pooled dataset's in a column {}_values of the pool table"
)


def linked_values(values: pd.Series, sites: pd.Series) -> list[pd.DataFrame]:
    """Counts by value and site, for each group of values that a chain of shared sites makes comparable."""
    counts = pd.crosstab(values, sites)
    present = counts.to_numpy() > 0
    _, groups = sparse.csgraph.connected_components(sparse.csr_array(present @ present.T))
    return [counts[groups == group] for group in np.unique(groups)]


def describe(groups: list[pd.DataFrame]) -> str:
    return "; ".join(f"{some(own.index, 6)} at {some(own.columns[own.any()], 3)}" for own in groups)


def refuse_unlike_spellings(name: str, values: pd.Series, sites: pd.Series) -> None:
    """Refuse a trait that varies at two sites with no value in common, or a code for sex beside M and F."""
    if values.isna().all():
        return
    groups = linked_values(values, sites)
    named = [set(own.index) <= SEXES for own in groups]
    if sum(len(own) > 1 for own in groups) > 1 or (name == SEX and any(named) and not all(named)):
        raise DataError(
            f"The sites do not write {name} alike ({describe(groups)}), so they cannot be compared at equal {name}. "
            f"{RECODE.format(name)}."
        )
