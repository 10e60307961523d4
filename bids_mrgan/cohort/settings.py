"""The choices that the group level leaves to the user. Nothing here imports a numerical library."""

from dataclasses import dataclass, field
from pathlib import Path

from ..demographics.settings import Demographics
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
