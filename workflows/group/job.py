"""One run of the group level: its study, and where each intermediate result is kept.

Every name holds a digest of what the result depends on, so one that exists is current.
"""

from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from bids_mrgan import __version__
from bids_mrgan.cohort.matrices import Stack, write_stack
from bids_mrgan.cohort.models import digest, harmonizer_settings, load_on
from bids_mrgan.cohort.study import Study
from bids_mrgan.harmonize.base import Harmonizer


def work_folder(work_dir: Path, out_dir: Path) -> Path:
    """Several outputs may share one work folder."""
    return work_dir / ("group" if work_dir.is_relative_to(out_dir) else f"group-{digest(str(out_dir))}")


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
            __version__,
            table,
            people,
            covariates,
            asdict(study.coding),
            study.settings.fit_on,
            atlas,
            study.training.reference_site,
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

    def open_model(self, folder: Path) -> Harmonizer:
        return load_on(folder, self.study.settings.device)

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
