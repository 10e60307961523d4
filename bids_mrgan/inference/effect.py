"""An effect and what it is adjusted for, as a design matrix with contrasts; and whether a study can test it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from ..demographics.cells import to_number
from ..errors import DataError, UsageError
from ..files.tables import column_key
from ..stats.design import AGE, Design, indicators, is_collinear, log_age, natural_spline
from ..stats.linear import MIN_DF, LinearModel
from ..wording import counted, listed, some

_AMPLE_DF = 10  # below it, the far tail of F is so heavy that little survives a correction
_MIN_CLUSTERS = 5  # in a group: its mean then has those degrees of freedom
_MOST_LEVELS = 12  # more different texts than this are labels, dates or remarks
_DIFFERENCE_TERMS = 3  # enough for a gap that opens and closes again; each further term costs power


@dataclass(frozen=True)
class Effect:
    """What is tested.

    Attributes
    ----------
    column : str or None
        The groups or the number. None for age itself.
    on_curve : bool
        Whether the test is of the age curve: that it is flat or, with a `column`, that its shape does not depend on it.
    levels : tuple of str
        The groups, the baseline first. Empty for a number.
    """

    column: str | None
    on_curve: bool = False
    levels: tuple[str, ...] = ()

    @classmethod
    def named(cls, text: str) -> Self:
        """Read `age`, `COLUMN` or `age:COLUMN`."""
        parts = [part.strip() for part in text.split(":", 1)]
        others = [part for part in parts if part.casefold() != AGE]
        if not all(parts):
            raise UsageError(f"The effect is age, a column, or age:COLUMN, not {text!r}.")
        if "site" in map(column_key, parts):
            raise DataError("Site is in every model, and cannot be the effect. The group report measures what it does.")
        if len(others) == len(parts):
            return cls(text.strip())
        return cls(others[0] if others else None, on_curve=True)

    @property
    def name(self) -> str:
        return f"{AGE}:{self.column}" if self.on_curve and self.column else self.column or AGE

    def within(self, table: pd.DataFrame, levels: Sequence[object] | None = None) -> Self:
        """The effect with its column spelled as in `table`, and with `levels`, or else all that the column has."""
        names = {column_key(name): name for name in table.columns}
        for name in filter(None, (self.column, AGE * self.on_curve)):
            if column_key(name) not in names:
                raise DataError(f"There is no column {name!r} to test. Choose from {listed(table.columns)}.")
        if self.column is None:
            if levels:
                raise UsageError("Age has no levels. Leave them out.")
            return self
        column = self.column if self.column in table else names[column_key(self.column)]
        return replace(self, column=column, levels=_levels(table[column].dropna(), levels))

    def has_value(self, table: pd.DataFrame) -> np.ndarray:
        """Which scans have a number, or belong to one of the groups."""
        values = table[self.column or AGE]
        return (values.notna() & (labels(values).isin(self.levels) if self.levels else True)).to_numpy()

    def columns(self, table: pd.DataFrame) -> np.ndarray:
        """(scans, k): an indicator of each group but the baseline; or the number, or age, less its mean."""
        values = table[self.column or AGE]
        if self.levels:
            return (labels(values).to_numpy()[:, None] == np.array(self.levels[1:], object)).astype(float)
        return (values.to_numpy(float) - values.to_numpy(float).mean())[:, None]


def labels(values: pd.Series) -> pd.Series:
    """Groups as text. A code reads the same whether or not a missing value has made its column floating."""
    return values.astype(object).map(lambda value: f"{value:.12g}" if isinstance(value, float) else str(value))


def is_number(values: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_bool_dtype(values)


def _levels(values: pd.Series, wanted: Sequence[object] | None) -> tuple[str, ...]:
    if is_number(values) and not wanted:
        return ()
    present = set(labels(values))
    found = sorted(present, key=lambda level: (to_number(level) or 0, level))
    if isinstance(values.dtype, pd.CategoricalDtype):
        found = [level for level in labels(values.cat.categories.to_series()) if level in present]
    if wanted:
        spellings = {level.casefold(): level for level in found} | {level: level for level in found}
        asked = labels(pd.Series(wanted, dtype=object))
        if unknown := [level for level in asked if level.casefold() not in spellings]:
            raise DataError(f"No scan has {values.name} = {listed(unknown)}. Choose from {some(found, _MOST_LEVELS)}.")
        found = list(dict.fromkeys(spellings.get(level) or spellings[level.casefold()] for level in asked))
    if not 2 <= len(found) <= _MOST_LEVELS:
        raise DataError(
            f"The column {values.name} gives {counted(len(found), 'group')} ({some(found) or 'it is empty'}). "
            f"An effect needs 2 to {_MOST_LEVELS} groups, or a column of plain numbers."
        )
    return tuple(found)


@dataclass(frozen=True)
class EffectModel:
    """The linear model of an effect.

    Attributes
    ----------
    model : LinearModel
    blocks : dict
        The design's columns for each covariate and for site, after those of the effect.
    tested : ndarray of shape (terms, columns)
        The contrasts that are all zero if there is no effect.
    sizes : ndarray of shape (k, columns)
        The contrasts that say how large it is: one for each level but the baseline, or else one in all. The last is
        the estimate. A curve's size is its mean slope: that of the straight line through it at the scans' ages, as far
        as every group reaches them.
    """

    effect: Effect
    model: LinearModel
    blocks: dict[str, np.ndarray]
    tested: np.ndarray
    sizes: np.ndarray

    @classmethod
    def of(cls, effect: Effect, table: pd.DataFrame, sites: np.ndarray, clusters: np.ndarray) -> Self:
        """The model of `effect`, site and the other columns of `table`, which has no missing values."""
        design, own = Design.of(table.drop(columns=effect.column or []), len(set(clusters))), effect.columns(table)
        blocks = {"site": indicators(sites)}
        blocks |= {
            f"{name} (column)" if name in blocks else name: block for name, block in design.blocks(table).items()
        }
        if not effect.on_curve:
            return cls._with(effect, own, np.eye(own.shape[1]), blocks, clusters)
        ages, shared = log_age(table[AGE]), _shared_ages(effect, table)
        most, distinct = len(design.knots) - 1, np.unique(ages[shared])
        years = np.where(shared, table[AGE] - table[AGE][shared].mean(), 0)
        if effect.column:
            # Scanners differ in gain, and so in slope. Where groups are uneven over sites, that would pass for one.
            blocks |= {effect.column: own, "age:site": blocks["site"] * (ages - ages.mean())[:, None]}
            most = min(most, _DIFFERENCE_TERMS, len(distinct) - 1)
        else:
            own = np.ones((len(table), 1))
            del blocks[AGE]
        # The curve is stiffened until it can neither pass for a site effect nor use up the test's degrees of freedom.
        for terms in range(most, 0, -1):
            curve = natural_spline(ages, np.quantile(distinct, np.linspace(0, 1, terms + 1)))
            curve -= curve.mean(0)
            columns = (own[:, :, None] * curve[:, None]).reshape(len(own), -1)
            slopes = np.kron(np.eye(own.shape[1]), years @ curve / (years @ years))
            fitted = cls._with(effect, columns, slopes, blocks, clusters)
            if not is_collinear(curve, [blocks["site"]]) and fitted.model.joint_df(fitted.tested) >= _AMPLE_DF:
                break
        return fitted

    @classmethod
    def _with(
        cls, effect: Effect, columns: np.ndarray, sizes: np.ndarray, blocks: dict[str, np.ndarray], clusters: np.ndarray
    ) -> Self:
        model = LinearModel.of(columns, *blocks.values(), clusters=clusters)
        tested = np.eye(columns.shape[1], model.design.shape[1])
        return cls(effect, model, blocks, tested, sizes @ tested)

    @property
    def terms(self) -> int:
        return len(self.tested)

    @property
    def column_names(self) -> list[str]:
        """Of the design: `effect_1` and so on, and then each block's name with a number."""
        widths = [("effect", self.terms), *((name, block.shape[1]) for name, block in self.blocks.items())]
        return [f"{name}_{place + 1}" for name, width in widths for place in range(width)]

    def check(self, table: pd.DataFrame) -> None:
        """Refuse an effect that the scans cannot tell from site or a covariate, or that rests on too few people."""
        effect, own = self.effect, self.effect.columns(table)
        name = effect.column or AGE
        if not np.ptp(own):
            raise DataError(f"Every scan has the same {name}, so there is no effect to test.")
        if effect.levels:
            _check_groups(effect, labels(table[name]).to_numpy(), self.model.clusters)
        others = {other: block for other, block in self.blocks.items() if other not in (name, "age:site")}
        if AGE in others:  # the curve is in log time, so it would hide a second column of age that a line exposes
            others[AGE] = np.column_stack([others[AGE], table[AGE].to_numpy(float)])
        _check_separable(name, own, others)
        if (df := self.model.joint_df(self.tested)) < MIN_DF:
            raise DataError(
                f"Too few people carry the effect of {effect.name}: beside {some(self.blocks, 20)}, the "
                f"{self.model.clusters.max() + 1} unrelated participants leave it {df:.1f} degrees "
                f"of freedom, and a test needs {MIN_DF}. Only differences within a site count. Add participants, name "
                "fewer covariates, or check the column for a stray value."
            )


def _shared_ages(effect: Effect, table: pd.DataFrame) -> np.ndarray:
    """Which scans have an age that every group reaches. Beyond those ages, a difference would be extrapolated."""
    ranges = (
        table[AGE].groupby(labels(table[effect.column]) if effect.levels else np.zeros(len(table))).agg(["min", "max"])
    )
    shared = table[AGE].between(ranges["min"].max(), ranges["max"].min()).to_numpy()
    if table[AGE][shared].nunique() > 1:
        return shared
    if len(ranges) == 1:
        raise DataError("Every scan has the same age, so there is no curve to test.")
    found = "; ".join(f"{level}, {low:.3g} to {high:.3g}" for level, low, high in ranges.itertuples())
    raise DataError(f"The groups share no span of ages ({found} years), so their curves cannot be compared.")


def _check_groups(effect: Effect, groups: np.ndarray, clusters: np.ndarray) -> None:
    sizes = {level: len(np.unique(clusters[groups == level])) for level in effect.levels}
    if small := [f"{level!r} ({size})" for level, size in sizes.items() if size < _MIN_CLUSTERS]:
        raise DataError(
            f"Too few people to test {effect.column}: a group needs {_MIN_CLUSTERS} unrelated participants, and there "
            f"are fewer in {', '.join(small)}. Check the spelling of its values, or name the levels to compare."
        )


def _check_separable(name: str, own: np.ndarray, others: dict[str, np.ndarray]) -> None:
    if is_collinear(own, [others["site"]]):
        raise DataError(
            f"{name!r} is confounded with site, wholly or for some of its values, and harmonization cannot separate "
            "the two. Check that all sites spell its values alike. If they do, the test needs scans in which it varies "
            "within a site."
        )
    if is_collinear(own, list(others.values())):
        twins = [other for other, block in others.items() if is_collinear(own, [others["site"], block])] or list(others)
        remedy = "Test age itself." if twins == [AGE] else "Test that instead, or take it out of the covariates."
        raise DataError(f"{name!r} repeats {listed(twins)}, which the model also holds. {remedy}")
