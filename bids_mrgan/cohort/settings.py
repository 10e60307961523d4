"""The choices that the group level leaves to the user. Nothing here imports a numerical library."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from ..demographics.settings import Demographics
from ..files.tables import column_key
from ..harmonize.methods import DEFAULT_METHOD


@dataclass(frozen=True)
class Selection:
    """Who is in the study. Ages are corrected, in years, and an empty tuple of labels means all."""

    age_range: tuple[float, float] | None = None
    max_mean_fd: float | None = None
    exclude: Path | None = None
    subjects: tuple[str, ...] = ()
    sessions: tuple[str, ...] = ()
    tasks: tuple[str, ...] = ()


@dataclass(frozen=True)
class Training:
    """How a new model is fitted. None asks for the largest site, or for the preset's epochs."""

    reference_site: str | None = None
    preset: str = "default"
    epochs: int | None = None
    random_seed: int = 0
    reference_chosen: bool = False  # by the program; a method that can do without one then maps to the pooled sites


@dataclass(frozen=True)
class GroupSettings:
    """`methods` are those whose matrices are written. With `model`, that stored model is the only one.

    `chart` is the folder of stored growth charts: that of `model`, or one that holds a chart of raw matrices alone.
    """

    demographics: Demographics = field(default_factory=Demographics)
    selection: Selection = field(default_factory=Selection)
    training: Training = field(default_factory=Training)
    pool: Path | None = None
    methods: tuple[str, ...] = (DEFAULT_METHOD,)
    fit_on: tuple[str, str] | None = None
    model: Path | None = None
    chart: Path | None = None
    add_sites: bool = False
    device: str = "auto"
    split_by: tuple[str, ...] | None = None
    adjust_motion: bool = False

    def spelled_alike(self, fixed: Iterable[str]) -> Self:
        """With one spelling for each column that the options name: that in `fixed`, or else the first typed."""
        spellings = {column_key(name): name for name in fixed}

        def spell(name: str) -> str:
            return spellings.setdefault(column_key(name), name)

        own = self.demographics
        covariates = own.covariates and tuple(map(spell, own.covariates))
        return replace(
            self,
            demographics=replace(own, covariates=covariates, state_column=own.state_column and spell(own.state_column)),
            fit_on=self.fit_on and (spell(self.fit_on[0]), self.fit_on[1]),
            split_by=self.split_by and tuple(map(spell, self.split_by)),
        )
