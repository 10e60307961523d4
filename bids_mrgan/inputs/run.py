"""A run's files, and a scan's runs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from ..errors import DataError
from ..files.reading import read_json

Kind = Literal["cifti", "volume", "gifti", "series"]


@dataclass(frozen=True)
class Run:
    """One run in one representation. `problem` says why it cannot be processed, if it cannot.

    `data` is one file, or the left and right hemispheres, or nothing for a run that is in no usable space.
    `sidecars` go from the most general to the run's own.
    Where `is_warped`, the atlas must be brought to MNIInfant: by `transforms`, or else by the cohort's warp.
    """

    name: str
    kind: Kind
    data: tuple[Path, ...]
    space: str | None = None
    cohort: str | None = None
    atlas: str = ""
    sidecars: tuple[Path, ...] = ()
    mask: Path | None = None
    confounds: Path | None = None
    confounds_sidecar: Path | None = None
    outliers: Path | None = None
    motion: Path | None = None
    is_warped: bool = False
    transforms: tuple[Path, ...] = ()
    problem: str = ""

    @property
    def needs_cohort_warp(self) -> bool:
        return self.is_warped and not self.transforms

    @property
    def files(self) -> list[Path]:
        single = (self.mask, self.confounds, self.confounds_sidecar, self.outliers, self.motion)
        return [*self.data, *self.sidecars, *self.transforms, *filter(None, single)]

    def metadata(self) -> dict[str, Any]:
        return {key: value for sidecar in self.sidecars for key, value in read_json(sidecar).items()}


@dataclass(frozen=True)
class Scan:
    """The runs that differ only in `run` and `dir`."""

    name: str
    runs: tuple[Run, ...]

    @property
    def is_fetched(self) -> bool:
        return any(path.exists() for run in self.runs for path in run.data)

    @property
    def participant_id(self) -> str:
        return self.name.partition("_")[0]


def checked_repetition_time(value: object, run: Run) -> float:
    """`value` as seconds, if it can be a repetition time."""
    if value is None:
        sidecar = run.data[0].name.partition(".")[0] + ".json"
        raise DataError(f"{run.data[0]} has no repetition time. Put RepetitionTime, in seconds, in {sidecar}.")
    try:
        seconds = float(str(value))
    except ValueError:
        seconds = 0.0
    if not 0.02 <= seconds <= 30:
        raise DataError(f"The RepetitionTime of {run.data[0]} is {value!r}. Give it in seconds, from 0.02 to 30.")
    return seconds
