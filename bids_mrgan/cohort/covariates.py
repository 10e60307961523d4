"""Which traits a harmonizer protects, and how their text becomes its covariates."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from ..demographics.cells import name_key, to_number
from ..demographics.notes import Notes
from ..errors import DataError
from ..harmonize.design import check_design
from ..wording import some
from .spellings import describe, linked_values

UNKNOWN = "unknown"
_MOST_CODES = 5


@dataclass(frozen=True)
class Coding:
    """The covariates beside age. `levels` maps each categorical one's values to the levels that the model knows.

    A trait in `baselines` was not asked for by name, so a value that is missing or new takes that level.
    `removed_with_site` names the traits that could not be told from site.
    """

    numeric: list[str] = field(default_factory=list)
    levels: dict[str, dict[str, str]] = field(default_factory=dict)
    baselines: dict[str, str] = field(default_factory=dict)
    removed_with_site: list[str] = field(default_factory=list)

    @property
    def names(self) -> list[str]:
        return [*self.numeric, *self.levels]

    @property
    def required(self) -> list[str]:
        return [name for name in self.names if name not in self.baselines]

    def covariates(self, ages: pd.Series, traits: pd.DataFrame) -> pd.DataFrame:
        columns = {"age": ages} | {name: _numbers(traits[name]) for name in self.numeric}
        for name, levels in self.levels.items():
            known = {name_key(value): level for value, level in levels.items()}
            coded = [known.get(name_key(value), self.baselines.get(name, value)) for value in _texts(traits, name)]
            columns[name] = pd.Series(coded, index=ages.index)
        return pd.DataFrame(columns).reset_index(drop=True)

    def new_values(self, name: str, traits: pd.DataFrame) -> list[str]:
        known = set(map(name_key, self.levels[name]))
        return sorted({value for value in _texts(traits, name) if name_key(value) not in known})


def _texts(traits: pd.DataFrame, name: str) -> list[str]:
    return traits[name].fillna(UNKNOWN).tolist() if name in traits else [UNKNOWN] * len(traits)


def _numbers(values: pd.Series) -> pd.Series:
    numbers = values.map(to_number).astype(float)
    if numbers.isna().any():
        raise DataError(
            f"The column {values.name} holds numbers, but also {some(map(repr, values[numbers.isna()].unique()))}. "
            "Write plain numbers such as 1234.5, and n/a for what is missing."
        )
    return numbers


def is_numeric(values: pd.Series) -> bool:
    """Whether text holds a measurement. A few whole numbers are codes: as levels they fit a line just as well."""
    numbers = pd.Series(values.dropna().unique()).map(to_number).astype(float)
    few_codes = len(numbers) <= _MOST_CODES and (numbers.isna() | (numbers % 1 == 0)).all()
    return bool(numbers.notna().mean() > 0.5 and not few_codes)


def named_coding(
    traits: pd.DataFrame, names: Sequence[str], coded: Collection[str], fit: np.ndarray, notes: Notes
) -> Coding:
    """Covariates that the user asked for, whatever the design makes of them."""
    numeric = [name for name in names if name not in coded and is_numeric(traits[name])]
    levels = {}
    for name in (name for name in names if name not in numeric):
        seen = traits[name][fit].value_counts().sort_index()
        levels[name] = {value: str(value if value in seen else seen.idxmax()) for value in sorted(set(traits[name]))}
        if len(seen) < len(levels[name]):
            absent = some(value for value in levels[name] if value not in seen)
            notes.inform(f"No fitted scan has {name} = {absent}, so that difference takes no part in the fit.")
    return Coding(numeric, levels)


def add_where_separable(
    coding: Coding, table: pd.DataFrame, traits: pd.DataFrame, names: Sequence[str], reference: str | None, notes: Notes
) -> Coding:
    """Protect each of `names` as far as it varies within sites, among these fitted scans, and say what is not."""
    for name in names:
        values = traits[name].fillna(UNKNOWN)
        if values.nunique() < 2:
            continue
        baseline = str(values.value_counts().sort_index().idxmax())
        groups = linked_values(values, table["site"])
        # Site could mimic a contrast between groups, so each gives up its commonest value to the baseline.
        levels = {str(value): str(value) for value in sorted(set(values))}
        levels |= {str(own.sum(axis=1).idxmax()): baseline for own in groups}
        trial = replace(coding, levels=coding.levels | {name: levels}, baselines=coding.baselines | {name: baseline})
        varies = len(set(levels.values())) > 1
        try:
            check_design(table["site"], trial.covariates(table["age"], traits), reference)
        except DataError:
            notes.warn(
                f"The column {name} is not protected in its own right: it repeats site or another covariate, or the "
                "study is too small for it."
            )
            continue
        coding = trial if varies else coding
        if len(groups) > 1:
            coding = replace(coding, removed_with_site=[*coding.removed_with_site, name])
            notes.warn(
                f"{name.capitalize()} is fixed by site ({describe(groups)}), so the difference that it makes between "
                "those sites is removed along with the site effect."
                + (" Within sites it is protected." if varies else "")
            )
    return coding


def stored_coding(
    provenance: Mapping[str, object], numeric: Collection[str], levels: Mapping[str, list[str]]
) -> Coding:
    """A model's coding. One saved from Python has only the names and levels of its design."""
    stored = provenance.get("coding")
    if isinstance(stored, dict):
        return Coding(**stored)
    return Coding(list(numeric), {name: {level: level for level in known} for name, known in levels.items()})
