"""A study's charts, one for each task, and their file: chart.safetensors, which cannot hold code."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import safetensors.numpy

from ..errors import DataError, MissingInputError
from ..files.atomic import atomic
from ..wording import listed
from . import CHART_FILE
from .chart import GrowthChart, Placement
from .fitting import Posterior
from .terms import Terms

FORMAT_VERSION = 1
_ARRAYS = ("origin", "unit", "noise")
_VALUES = ("sites", "participants", "correlation", "independent")


@dataclass(frozen=True)
class Charts:
    """The charts of one method's matrices. The methods are `GrowthChart`'s, for tables that also have `task`.

    Attributes
    ----------
    measures : list of str
        The names of the columns of values.
    tasks : dict of GrowthChart
    absent : dict
        Why a task has no chart. The key "" stands for all tasks.
    provenance : dict
        JSON values that describe the scans that were fitted.
    """

    method: str
    measures: list[str]
    tasks: dict[str, GrowthChart] = field(default_factory=dict)
    absent: dict[str, str] = field(default_factory=dict)
    provenance: dict[str, Any] = field(default_factory=dict)

    def fitted(self, values: np.ndarray, scans: pd.DataFrame, covariates: Sequence[str], noise: np.ndarray) -> Self:
        """With a new chart for each task that has enough participants."""
        tasks, absent = {}, {}
        for task, rows in _by_task(scans):
            try:
                tasks[task] = GrowthChart.fit(values[rows], scans.iloc[rows], covariates, noise)
            except DataError as error:
                absent[task] = f"There is no chart for the task {task}. {error}"
        return replace(self, tasks=tasks, absent=absent)

    def with_sites(self, values: np.ndarray, scans: pd.DataFrame) -> Self:
        known = ((task, rows) for task, rows in _by_task(scans) if task in self.tasks)
        added = {task: self.tasks[task].with_sites(values[rows], scans.iloc[rows]) for task, rows in known}
        return replace(self, tasks=self.tasks | added)

    @property
    def covariates(self) -> list[str]:
        return list(dict.fromkeys(name for chart in self.tasks.values() for name in chart.covariates))

    @property
    def sites(self) -> list[str]:
        return sorted({site for chart in self.tasks.values() for site in chart.sites[1:]})

    def reasons(self, scans: pd.DataFrame) -> list[str]:
        found = np.empty(len(scans), object)
        for task, rows in _by_task(scans):
            found[rows] = self.tasks[task].reasons(scans.iloc[rows]) if task in self.tasks else self._why_absent(task)
        return found.tolist()

    def place(self, values: np.ndarray, scans: pd.DataFrame) -> Placement:
        z, margin = np.full((2, *values.shape), np.nan)
        for task, rows in _by_task(scans):
            if task in self.tasks:
                own = self.tasks[task].place(values[rows], scans.iloc[rows])
                z[rows], margin[rows] = own.z, own.margin
        return Placement(z, margin, self.reasons(scans))

    def _why_absent(self, task: str) -> str:
        others = f", only for {listed(self.tasks)}" * bool(self.tasks)
        return self.absent.get(task) or self.absent.get("") or f"There is no chart for the task {task!r}{others}."

    def save(self, folder: str | PathLike[str]) -> Path:
        """Write chart.safetensors in `folder`, for `load_charts`."""
        arrays, tasks = dict[str, np.ndarray](), []
        for place, (task, chart) in enumerate(self.tasks.items()):
            own = {name: getattr(chart, name) for name in _ARRAYS} | vars(chart.posterior)
            arrays |= {f"{place}/{name}": np.ascontiguousarray(array) for name, array in own.items()}
            tasks.append({"task": task, "terms": asdict(chart.terms)} | {key: getattr(chart, key) for key in _VALUES})
        stored = {"format_version": FORMAT_VERSION, **vars(self), "tasks": tasks, "arrays_sha256": _digest(arrays)}
        with atomic(path := Path(folder, CHART_FILE)) as draft:
            draft.write_bytes(safetensors.numpy.save(arrays, {"description": json.dumps(stored)}))
        return path


def load_charts(folder: str | PathLike[str]) -> Charts:
    """Read the growth charts in a model's folder, such as OUT_DIR/models/mrgan, or in OUT_DIR/chart."""
    path = Path(folder, CHART_FILE)
    if not path.is_file():
        raise MissingInputError(f"{folder} has no {CHART_FILE}. The group level writes it beside the model.")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            stored = json.loads(file.metadata()["description"])
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if stored["format_version"] <= FORMAT_VERSION:
            if _digest(arrays) != stored["arrays_sha256"]:
                raise ValueError("its arrays do not match their checksum")
            tasks = {own["task"]: _restore(own, arrays, place) for place, own in enumerate(stored["tasks"])}
            return Charts(stored["method"], stored["measures"], tasks, {**stored["absent"]}, {**stored["provenance"]})
    except (safetensors.SafetensorError, ValueError, LookupError, TypeError) as error:
        raise DataError(f"The chart {path} is damaged ({error}). Copy the whole folder again.") from error
    raise DataError(f"The chart {path} was written by a newer release of bids_mrgan. Upgrade to read it.")


def _restore(stored: dict[str, Any], arrays: dict[str, np.ndarray], place: int) -> GrowthChart:
    own = {name: stored[name] for name in _VALUES}
    own.update({name: arrays[f"{place}/{name}"] for name in _ARRAYS})
    posterior = Posterior(**{part.name: arrays[f"{place}/{part.name}"] for part in fields(Posterior)})
    return GrowthChart(terms=Terms(**stored["terms"]), posterior=posterior, **own)


def _digest(arrays: dict[str, np.ndarray]) -> str:
    return hashlib.sha256(b"".join(arrays[name].tobytes() for name in sorted(arrays))).hexdigest()


def _by_task(scans: pd.DataFrame) -> Iterator[tuple[str, np.ndarray]]:
    return ((str(task), np.asarray(rows)) for task, rows in sorted(scans.groupby("task").indices.items()))
