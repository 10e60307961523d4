"""A finished study's matrices, for an analysis of the user's own."""

from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..derivatives.names import matrix_path, pooled_dir, sidecar_path
from ..derivatives.tsv import read_matrix
from ..errors import DataError, MissingInputError
from ..files.reading import read_json
from ..progress import progress
from .models import model_id
from .output import GroupOutput, load_group

_LABELS = dict.fromkeys(("scan", "dataset", "participant_id", "session_id", "task", "site"), str)


class Matrices(NamedTuple):
    """`fc` is (scans, parcels, parcels) Fisher z. The tables have a row for each scan, and for each parcel."""

    fc: np.ndarray
    scans: pd.DataFrame
    parcels: pd.DataFrame


def load_matrices(
    out_dir: str | PathLike[str], method: str = "mrgan", *, memmap: str | PathLike[str] | None = None
) -> Matrices:
    """Read the matrices of every scan that the group level used, pooled datasets included.

    `method` is raw, or one whose matrices were written. `memmap` names a new .npy file to hold them in place of memory.
    """
    out_dir = Path(out_dir)
    group = load_group(out_dir)
    files, parcels = _files(out_dir, group, method), group.parcels
    shape = (len(files), len(parcels), len(parcels))
    if memmap:
        Path(memmap).touch(exist_ok=False)
    fc = np.lib.format.open_memmap(memmap, "w+", np.float32, shape) if memmap else np.empty(shape, np.float32)
    for row, file in enumerate(progress(files, "Reading matrices", unit="scan")):
        fc[row] = read_matrix(file, parcels.names)
    scans = pd.read_csv(
        out_dir / "group" / "scans.tsv", sep="\t", dtype=_LABELS, na_values="n/a", keep_default_na=False
    )
    scans = scans[scans["status"] == "done"].drop(columns=["status", "reason"]).reset_index(drop=True).infer_objects()
    # The stored labels, since the table guards some against spreadsheets.
    scans = scans.assign(**{name: group.table[name] for name in ("scan", "site", "subject")})
    return Matrices(fc, scans, pd.DataFrame({"name": parcels.names, "network": parcels.networks}))


def _files(out_dir: Path, group: GroupOutput, method: str) -> list[Path]:
    if method == "raw":
        group.check_files()
        return group.files
    written = sorted(path.parent.name for path in out_dir.glob("models/*/model.json"))
    if method not in written:
        raise MissingInputError(
            f"{out_dir} has no {method} matrices. Choose from {', '.join(['raw', *written])}, or run the group level "
            "with that --method."
        )
    files, expected = [], model_id(out_dir / "models" / method)
    for key in group.table["scan"]:
        dataset, _, scan = key.rpartition("/")
        files.append(
            matrix_path(pooled_dir(out_dir, dataset) if dataset else out_dir, scan, group.parcels.label, method)
        )
        if not files[-1].exists() or read_json(sidecar_path(files[-1])).get("ModelId") != expected:
            raise DataError(f"{files[-1]} is missing, or is not of this study's model. Run the group level again.")
    return files
