"""The record of a study that the group level leaves in its output, for tools that come after it."""

import json
from dataclasses import asdict, dataclass
from os.path import relpath
from pathlib import Path

import pandas as pd

from ..atlas.parcels import Parcels, read_labels
from ..derivatives.names import parcels_path, study_path
from ..derivatives.stamps import stamp_files
from ..errors import DataError, MissingInputError
from ..files.atomic import write_json
from .matrices import Stack, write_stack
from .models import digest
from .settings import Training
from .study import Study

FORMAT_VERSION = 1
_COLUMNS = ["scan", "dataset", "participant_id", "subject", "session_id", "task", "site", "age", "fit", "digest"]


@dataclass(frozen=True)
class GroupOutput:
    """The scans that were used, with ages in years. `covariates` is what the harmonizers were given for them."""

    table: pd.DataFrame
    covariates: pd.DataFrame
    training: Training
    parcels: Parcels
    files: list[Path]

    @property
    def key(self) -> str:
        """Changes with anything that a later analysis of these scans depends on."""
        return digest(self.table.to_json(), self.covariates.to_json(), asdict(self.training))

    def check_files(self) -> None:
        """Refuse raw matrices that are no longer those of the study."""
        stamps = stamp_files(Path(), map(str, self.files), {})
        for file, content in zip(self.files, self.table["digest"], strict=True):
            if stamps[str(file)]["content"] != content:
                raise DataError(f"{file} has changed or gone since the group level ran. Run the group level again.")

    def raw_matrices(self, path: Path) -> Stack:
        """Copy the raw matrices into a new .npy file."""
        self.check_files()
        return write_stack(path, self.files, self.parcels.names)


def write_study(out_dir: Path, study: Study, results: dict[str, object]) -> None:
    table = study.table[_COLUMNS].astype(object)
    content = {
        "format_version": FORMAT_VERSION,
        "atlas": study.parcels.label,
        "training": asdict(study.training),
        **results,
        "scans": table.where(table.notna(), None).to_dict("list"),
        "covariates": study.covariates.to_dict("list"),
        "matrices": [relpath(file, out_dir) for file in study.table["matrix"]],
    }
    write_json(study_path(out_dir), content)


def load_group(out_dir: Path) -> GroupOutput:
    path = study_path(out_dir)
    if not path.is_file():
        raise MissingInputError(
            f"{out_dir} has no finished group result. Run `bids_mrgan BIDS_DIR {out_dir} group` first."
        )
    try:
        stored = json.loads(path.read_bytes())
        if stored["format_version"] <= FORMAT_VERSION:
            return GroupOutput(
                pd.DataFrame(stored["scans"]),
                pd.DataFrame(stored["covariates"]),
                Training(**stored["training"]),
                read_labels(parcels_path(out_dir, stored["atlas"]), stored["atlas"]),
                [(out_dir / name).resolve() for name in stored["matrices"]],
            )
    except (ValueError, LookupError, TypeError) as error:
        raise DataError(f"{path} is damaged ({error}). Run the group level again.") from error
    raise DataError(f"{path} was written by a newer release of bids_mrgan. Upgrade to read it.")
