"""A finished study, for the tools and analyses that come after the group level: group/study.json, and the matrices."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from os import PathLike
from os.path import relpath
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from ..atlas.parcels import Parcels, read_labels
from ..derivatives.names import matrix_path, model_dir, parcels_path, pooled_dir, sidecar_path, study_path
from ..derivatives.results import cache_of, matrix_checksums
from ..derivatives.stamps import result_key
from ..derivatives.store import Store
from ..errors import DataError, MissingInputError
from ..files.atomic import write_json
from ..files.reading import read_json, reading
from ..harmonize.methods import DEFAULT_METHOD, METHODS
from ..stats.edges import Matrices
from .matrices import EdgeFile, MatrixFiles, cached_edges, chunks, harmonized_key, raw_key
from .models import model_id
from .settings import Training

if TYPE_CHECKING:
    from .datasets import Dataset
    from .study import Study  # with all that reads tables, which readers of a finished study need not wait for

FORMAT_VERSION = 1
_LABELS = ["scan", "dataset", "participant_id", "session_id", "task", "site"]
_COLUMNS = [*_LABELS, "subject", "cluster", "age", "effective_frames", "fit", "digest"]


@dataclass(frozen=True)
class GroupOutput:
    """What the group level left in `out_dir`.

    Attributes
    ----------
    table : DataFrame
        A row for each scan used: its labels, `subject`, `cluster` (its family, or else its subject), `age` in years,
        `fit` (whether harmonizers may learn from it) and `digest` (the checksum of its raw matrix).
    covariates : DataFrame
        What the harmonizers were given for those scans.
    raw_files : list of Path
    key : str
        Changes with anything that an analysis of these scans depends on. Give it as the `study` of a `Result`.
    warnings : list of str
        Those at the top of the report.
    """

    out_dir: Path
    table: pd.DataFrame
    covariates: pd.DataFrame
    training: Training
    parcels: Parcels
    raw_files: list[Path]
    key: str
    warnings: list[str]

    @property
    def methods(self) -> list[str]:
        """Those whose models and matrices were written."""
        return [method for method in METHODS if (model_dir(self.out_dir, method) / "model.json").exists()]

    def scans(self) -> pd.DataFrame:
        """The rows of group/scans.tsv for the scans of `table`, with `subject`."""
        return _used_scans(self)

    def matrices(self, method: str, cache: Store) -> EdgeFile:
        """The matrices of `method`, which may be raw. Their TSV files are parsed only if `cache` lacks them."""
        files, key = self.files(method)
        return cached_edges(cache, method, key, files.shape, chunks(files, "Reading matrices"))

    def readable(self, method: str) -> Matrices:
        """As `matrices`, through the default cache. If that is read-only or full, they come from the TSV files."""
        with suppress(OSError):
            return self.matrices(method, cache_of(self.out_dir))
        return self.files(method)[0]

    def files(self, method: str) -> tuple[MatrixFiles, str]:
        """The TSV files of `method`, and their key. One that is missing, changed or of another model is refused."""
        if method == "raw":
            found = zip(self.raw_files, matrix_checksums(self.raw_files), self.table["digest"], strict=True)
            if changed := [file for file, now, then in found if now != then]:
                raise DataError(f"{changed[0]} has changed or gone since the group level ran. Run both levels again.")
            return MatrixFiles(self.raw_files, self.parcels.names), raw_key(self.table["digest"])
        if method not in self.methods:
            raise MissingInputError(
                f"{self.out_dir} has no {method} matrices. Choose from {', '.join(['raw', *self.methods])}, or run the "
                "group level with that --method."
            )
        store, model, files = Store(self.out_dir), model_id(model_dir(self.out_dir, method)), []
        for dataset, _, scan in (name.rpartition("/") for name in self.table["scan"]):
            root = pooled_dir(self.out_dir, dataset) if dataset else self.out_dir
            files.append(matrix_path(root, scan, self.parcels.label, method))
        key = harmonized_key(model, [_input_id(store, file, model) for file in files])
        return MatrixFiles(files, self.parcels.names), key


class StudyMatrices(NamedTuple):
    """`fc` is (scans, parcels, parcels) Fisher z. The tables have a row for each scan, and for each parcel."""

    fc: np.ndarray
    scans: pd.DataFrame
    parcels: pd.DataFrame


def load_matrices(
    out_dir: str | PathLike[str], method: str = DEFAULT_METHOD, *, memmap: str | PathLike[str] | None = None
) -> StudyMatrices:
    """Read the matrices of every scan that the group level used, pooled datasets included.

    They come from the cache in `out_dir/.work`. If it lacks them, it is filled where that is possible.

    Parameters
    ----------
    out_dir : path
        The output of the group level.
    method : str
        "raw", or one whose matrices were written.
    memmap : path, optional
        A new .npy file to hold them, in place of memory.

    Returns
    -------
    fc : ndarray of shape (scans, parcels, parcels)
        float32 Fisher z, with a zero diagonal and NaN for missing.
    scans : DataFrame
        The rows of group/scans.tsv for those scans, with `subject`, which is unique across datasets.
    parcels : DataFrame
        `name` and `network`.
    """
    group = load_group(Path(out_dir).resolve())
    source = group.readable(method)
    if memmap:
        Path(memmap).touch(exist_ok=False)
    fc = np.lib.format.open_memmap(memmap, "w+", np.float32, source.shape) if memmap else np.empty(source.shape, "f4")
    for rows, matrices in chunks(source, "Reading matrices"):
        fc[rows] = matrices
    parcels = pd.DataFrame({"name": group.parcels.names, "network": group.parcels.networks})
    return StudyMatrices(fc, group.scans(), parcels)


def load_group(out_dir: Path) -> GroupOutput:
    """Read group/study.json, of this release or an earlier one."""
    path = study_path(out_dir)
    if not path.is_file():
        raise MissingInputError(
            f"{out_dir} has no finished group result. Run `bids_mrgan BIDS_DIR {out_dir} group` first."
        )
    try:
        stored = json.loads(path.read_bytes())
        if stored["format_version"] <= FORMAT_VERSION:
            return GroupOutput(
                out_dir,
                pd.DataFrame({"cluster": stored["scans"]["subject"], "effective_frames": None} | stored["scans"]),
                pd.DataFrame(stored["covariates"]),
                Training(**stored["training"]),
                read_labels(parcels_path(out_dir, stored["atlas"]), stored["atlas"]),
                [(out_dir / name).resolve() for name in stored["matrices"]],
                stored["key"],
                stored["concerns"],
            )
    except (ValueError, LookupError, TypeError) as error:
        raise DataError(f"{path} is damaged ({error}). Run the group level again.") from error
    raise DataError(f"{path} was written by a newer release of bids_mrgan. Upgrade to read it.")


def write_study(out_dir: Path, study: Study, files: list[Path], warnings: list[str]) -> None:
    """Write group/study.json, which `load_group` reads. `files` are the report and its tables."""
    content = {
        "format_version": FORMAT_VERSION,
        "key": study_key(study),
        "files": [file.relative_to(out_dir).as_posix() for file in files],
        "concerns": warnings,
        **_description(study),
        "matrices": [relpath(file, out_dir) for file in study.table["matrix"]],
        "datasets": [_stored_dataset(dataset, out_dir) for dataset in study.datasets],
    }
    write_json(study_path(out_dir), content)


def study_key(study: Study) -> str:
    """The `key` that `load_group` will give."""
    return result_key(_description(study))


def _description(study: Study) -> dict[str, Any]:
    table = study.table[_COLUMNS].astype(object)
    return {
        "atlas": study.parcels.label,
        "training": asdict(study.training),
        "scans": table.where(table.notna(), None).to_dict("list"),
        "covariates": study.covariates.to_dict("list"),
    }


def _stored_dataset(dataset: Dataset, out_dir: Path) -> dict[str, Any]:
    """What `columns.read_columns` needs to read its tables again."""
    settings = asdict(dataset.demographics)
    paths = {"root": dataset.root, "source": dataset.source, "participants": settings.pop("participants")}
    relative = {name: path and relpath(path, out_dir) for name, path in paths.items()}
    return {"name": dataset.name, **relative, "demographics": settings, "extras": dataset.extras}


def _input_id(store: Store, file: Path, model: str) -> str:
    receipt = store.receipt(file)  # release 0.1.0 wrote none
    is_whole = store.is_whole(receipt) if receipt else file.exists()
    if not is_whole or (sidecar := read_json(sidecar_path(file))).get("ModelId") != model:
        raise DataError(f"{file} is missing, has changed, or is not of this study's model. Run the group level again.")
    return str(sidecar.get("InputId"))


def _used_scans(group: GroupOutput) -> pd.DataFrame:
    path, labels = study_path(group.out_dir).with_name("scans.tsv"), dict.fromkeys(_LABELS, str)
    with reading(path):
        scans = pd.read_csv(path, sep="\t", dtype=labels, na_values="n/a", keep_default_na=False)
        scans = scans[scans["status"] == "done"].drop(columns=["status", "reason"]).reset_index(drop=True)
        # The stored labels, since the table guards some against spreadsheets.
        return scans.infer_objects().assign(
            **{name: group.table[name].tolist() for name in ("scan", "site", "subject")}
        )
