"""Which traits a harmonizer protects, and how their text becomes its covariates."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from scipy import sparse

from ..demographics.cells import MOST_LEVELS, SEXES, name_key, to_number
from ..demographics.notes import Notes
from ..demographics.traits import SEX
from ..errors import DataError
from ..stats.design import check_design
from ..wording import some

UNKNOWN = "unknown"
RECODE = (
    "Write the values alike in every table, or translate a pooled dataset's in a column {}_values of the pool table"
)


@dataclass(frozen=True)
class Coding:
    """How the traits beside age become covariates.

    Attributes
    ----------
    numeric : list of str
        The measurements.
    levels : dict
        For each categorical trait, the level that the model knows each of its values by.
    baselines : dict
        For each trait that was not asked for by name, the level that a missing or new value takes.
    shares : dict
        For such a trait that a site mostly lacks, each other level's share of the study. It is coded as indicators,
        and a missing value takes those shares: with the baseline, the site would be taken for all of one sex.
    removed_with_site : list of str
        The traits that could not be told from site.
    """

    numeric: list[str] = field(default_factory=list)
    levels: dict[str, dict[str, str]] = field(default_factory=dict)
    baselines: dict[str, str] = field(default_factory=dict)
    shares: dict[str, dict[str, float]] = field(default_factory=dict)
    removed_with_site: list[str] = field(default_factory=list)

    @property
    def names(self) -> list[str]:
        return [*self.numeric, *self.levels]

    @property
    def required(self) -> list[str]:
        return [name for name in self.names if name not in self.baselines]

    def covariates(self, ages: pd.Series, traits: pd.DataFrame) -> pd.DataFrame:
        """What a harmonizer is given: a row for each scan, with `age` in years first."""
        columns = {"age": ages} | {name: _numbers(traits[name]) for name in self.numeric}
        for name, levels in self.levels.items():
            known = {name_key(value): level for value, level in levels.items()}
            texts = pd.Series(_texts(traits, name), ages.index)
            coded = texts.map(name_key).map(known).astype(object)
            if name not in self.shares:
                columns[name] = coded.where(coded.notna(), self.baselines.get(name, texts)).astype(str)
            for level, share in self.shares.get(name, {}).items():
                label = name if len(self.shares[name]) == 1 else f"{name} {level}"
                columns[label] = (coded == level).astype(float).where(coded.notna(), share)
        return pd.DataFrame(columns).reset_index(drop=True)

    def new_values(self, name: str, traits: pd.DataFrame) -> list[str]:
        """The values of a trait that the model has not seen, and so takes for the baseline."""
        if name in self.shares:
            return []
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
    """Whether text holds a measurement. A few whole numbers are levels."""
    numbers = pd.Series(values.dropna().unique()).map(to_number).astype(float)
    few_codes = len(numbers) <= MOST_LEVELS and (numbers.isna() | (numbers % 1 == 0)).all()
    return bool(numbers.notna().mean() > 0.5 and not few_codes)


def named_coding(
    traits: pd.DataFrame, names: Sequence[str], coded: Collection[str], fit: np.ndarray, notes: Notes
) -> Coding:
    """Covariates that the user asked for, whatever the design makes of them."""
    numeric = [name for name in names if name not in coded and is_numeric(traits[name])]
    if numeric:
        notes.inform(
            f"Protected as a straight line: {some(numeric)}. For groups, write words or give Levels in a sidecar."
        )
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
        lacking = traits[name].isna().groupby(table["site"]).mean() > 0.5
        values = traits[name].dropna() if lacking.any() else traits[name].fillna(UNKNOWN)
        if values.nunique() < 2:
            continue
        baseline = str(values.value_counts().sort_index().idxmax())
        groups = linked_values(values, table["site"])
        # Site could mimic a contrast between groups, so each gives up its commonest value to the baseline.
        levels = {str(value): str(value) for value in sorted(set(values))}
        levels |= {str(own.sum(axis=1).idxmax()): baseline for own in groups}
        trial = replace(coding, levels=coding.levels | {name: levels}, baselines=coding.baselines | {name: baseline})
        varies = len(set(levels.values())) > 1
        if lacking.any() and varies:
            shares = {
                level: float((values.map(levels) == level).mean()) for level in sorted({*levels.values()} - {baseline})
            }
            trial = replace(trial, shares=coding.shares | {name: shares})
            notes.warn(
                f"{name.capitalize()} is mostly unknown at {some(lacking.index[lacking])}. Scans without it are taken "
                "to have the same mix as the rest of the study.",
                "Fill it in if you can.",
                "table-groups",
            )
        try:
            check_design(table["site"], trial.covariates(table["age"], traits), reference, table["subject"])
        except DataError:
            notes.warn(
                f"The column {name} is not protected in its own right: it repeats site or another covariate, or the "
                "study is too small for it.",
                "Check its effect in the raw matrices.",
                "table-groups",
            )
            continue
        coding = trial if varies else coding
        if len(groups) > 1:
            coding = replace(coding, removed_with_site=[*coding.removed_with_site, name])
            notes.warn(
                f"{name.capitalize()} is confounded with site ({describe(groups)}), so its effect between "
                "those sites is removed along with the site effect."
                + (" Within sites it is protected." if varies else ""),
                "Draw no conclusion about it from differences between those sites.",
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


def linked_values(values: pd.Series, sites: pd.Series) -> list[pd.DataFrame]:
    """Counts by value and site, for each group of values that a chain of shared sites makes comparable."""
    counts = pd.crosstab(values, sites)
    present = counts.to_numpy() > 0
    _, groups = sparse.csgraph.connected_components(sparse.csr_array(present @ present.T))
    return [counts[groups == group] for group in np.unique(groups)]


def describe(groups: list[pd.DataFrame]) -> str:
    """The result of `linked_values`, for a message."""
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
