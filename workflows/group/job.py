"""One run of the group level: its study, and where each intermediate result is kept.

Every name holds a digest of what the result depends on, so one that exists is current.
"""

import json
import shutil
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import safetensors.numpy

from bids_mrgan import __version__
from bids_mrgan.cohort.matrices import Stack, write_stack
from bids_mrgan.cohort.models import digest, harmonizer_settings
from bids_mrgan.cohort.study import Study
from bids_mrgan.derivatives.stamps import Stamps, stamp_files
from bids_mrgan.files.atomic import atomic, write_json

T = TypeVar("T")


def work_folder(work_dir: Path, out_dir: Path) -> Path:
    """Several outputs may share one work folder."""
    return work_dir / ("group" if work_dir.is_relative_to(out_dir) else f"group-{digest(str(out_dir))}")


class Checksums:
    """Checksums of files, read again only if they look different from the last run's."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "stamps.json"
        try:
            self._stamps: Stamps = json.loads(self._path.read_bytes())
        except (OSError, ValueError):
            self._stamps = {}

    def __call__(self, files: Sequence[Path]) -> list[str]:
        self._stamps = stamp_files(Path(), map(str, files), self._stamps)
        return [self._stamps[str(file)]["content"] for file in files]

    def save(self) -> None:
        write_json(self._path, self._stamps)


@dataclass(frozen=True)
class Job:
    """`stored` is the id of the model that --model names, if any."""

    study: Study
    out_dir: Path
    work: Path
    stored: str | None = None

    def __deepcopy__(self, memo: object) -> "Job":
        # Nipype copies each node several times, and nothing here is ever changed.
        return self

    def scans_key(self, rows: np.ndarray) -> str:
        """Stands for these scans' matrices and everything that a fit is told about them."""
        study = self.study
        table = study.table.loc[rows, ["digest", "site", "participant_id", "processing"]].to_dict("list")
        people = study.table["subject"][rows].factorize()[0].tolist()
        covariates = study.covariates[rows].to_dict("list")
        atlas = (study.parcels.label, study.parcels.names)
        return digest(
            __version__, table, people, covariates, asdict(study.coding), atlas, study.training.reference_site
        )

    @cached_property
    def study_key(self) -> str:
        table = self.study.table
        marks = table[["fit", "held_out", "mean_fd", "session_id"]].to_json()
        return digest(
            self.scans_key(np.ones(len(table), bool)), marks, self.study.parcels.networks, self.study.traits.to_json()
        )

    def taught(self, holdout: bool) -> np.ndarray:
        table = self.study.table
        return (table["fit"] & ~(table["held_out"] & holdout)).to_numpy()

    def is_stored(self, method: str) -> bool:
        return bool(self.stored) and method in self.study.methods

    def fit_key(self, method: str, holdout: bool = False) -> str:
        settings = self.stored if self.is_stored(method) else harmonizer_settings(method, self.study.training)
        return digest(method, settings, self.scans_key(self.taught(holdout)))

    def model_dir(self, method: str, holdout: bool = False) -> Path:
        if method in self.study.methods and not holdout:
            return self.out_dir / "models" / method
        return self.work / f"{method}-{'holdout' if holdout else 'all'}-{self.fit_key(method, holdout)}"

    def checkpoint_dir(self, method: str, holdout: bool) -> Path:
        return self.work / f"{method}-checkpoint-{self.fit_key(method, holdout)}"

    @property
    def stored_dir(self) -> Path:
        return self.work / f"stored-{self.stored}"

    @cached_property
    def stack(self) -> Stack:
        size = len(self.study.parcels)
        name = f"matrices-{digest(self.study.table['digest'].tolist())}.npy"
        return Stack(self.work / name, (len(self.study.table), size, size))

    def matrices(self) -> Stack:
        """The raw matrices, read from their files the first time that a step needs them."""
        if not self.stack.path.exists():
            write_stack(self.stack.path, self.study.table["matrix"].tolist(), self.study.parcels.names)
        return self.stack

    def result_path(self, name: str, *keys: object) -> Path:
        return self.work / f"{name}-{digest(self.study_key, *keys)}.safetensors"

    def tidy(self) -> None:
        """Remove large files that an earlier, interrupted run left and this one cannot use."""
        for path in {*self.work.glob(".*.partial"), *self.work.glob("matrices-*.npy")} - {self.stack.path}:
            path.unlink()


def keep(path: Path, make: Callable[[], Any]) -> Path:
    """Store a dataclass of arrays and JSON values at `path`, unless it is there already."""
    if not path.exists():
        fields = vars(make())
        arrays = {name: np.ascontiguousarray(value) for name, value in fields.items() if isinstance(value, np.ndarray)}
        others = {name: json.dumps(value) for name, value in fields.items() if name not in arrays}
        with atomic(path) as draft:
            draft.write_bytes(safetensors.numpy.save(arrays, others))
        remove_older(path)
    return path


def recall(kind: Callable[..., T], path: Path) -> T:
    with safetensors.safe_open(path, "numpy") as file:
        others = {name: json.loads(text) for name, text in (file.metadata() or {}).items()}
        return kind(**{name: file.get_tensor(name) for name in file.keys()}, **others)  # noqa: SIM118


def remove_older(path: Path) -> None:
    """Remove the results that differ from `path` only in their digest."""
    for other in set(path.parent.glob(f"{path.name.rpartition('-')[0]}-*")) - {path}:
        shutil.rmtree(other) if other.is_dir() else other.unlink()
