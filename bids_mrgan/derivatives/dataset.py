"""The files that describe an output folder as a whole."""

import csv
import io
import json
import os
from collections.abc import Iterable
from pathlib import Path

from .. import __version__
from ..atlas.parcels import Parcels, read_labels
from ..errors import DataError, OutputError
from ..files.atomic import write_json, write_text
from .names import parcels_path, sidecar_path
from .records import ScanRecord

NAME = "bids_mrgan"
_NOT_IN_BIDS = (
    "*.html",
    "logs",
    "figures",
    "group",
    "models",
    "pooled",
    "evaluate",
    "atlas-*_dseg.*",
    "*_record.json",
    "*_relmat.*",
    "*_timeseries.*",
    "*_stat-coverage_bold.*",
)


def check_folders(bids_dir: Path, out_dir: Path, work_dir: Path | None) -> None:
    """Refuse folders in which writing could damage the input or another pipeline's results."""
    if out_dir == bids_dir or out_dir in bids_dir.parents or _writes_into(out_dir, bids_dir):
        raise OutputError(
            f"The output folder {out_dir} overlaps the input folder {bids_dir}, which is never written to. "
            "Choose a folder beside it."
        )
    if work_dir and _writes_into(work_dir, bids_dir):
        raise OutputError(f"The work folder {work_dir} is inside the input folder. Choose one outside it.")
    if out_dir.exists() and not out_dir.is_dir():
        raise OutputError(f"{out_dir} is a file. Choose a folder for the output.")
    # Listed before the description is read: a job that starts alongside writes its description first.
    has_subjects = any(out_dir.glob("sub-*/"))
    owner = _producer(out_dir)
    if owner != NAME and (owner or has_subjects):
        raise OutputError(f"{out_dir} holds {owner or 'another dataset'}, not {NAME} results. Choose a new folder.")


def _writes_into(folder: Path, bids_dir: Path) -> bool:
    """Whether `folder` is part of the input dataset. BIDS sets its `derivatives/<name>` aside for other datasets."""
    return folder.is_relative_to(bids_dir) and bids_dir / "derivatives" not in folder.parents


def is_output(folder: Path) -> bool:
    return _producer(folder) == NAME


def start_output(out_dir: Path, bids_dir: Path) -> None:
    """Create the output folder with its description. Jobs that share the folder write the same bytes."""
    description = {
        "Name": "Parcel connectivity, harmonized across sites",
        "BIDSVersion": "1.10.0",
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": NAME, "Version": __version__}],
        "DatasetLinks": {"preprocessed": Path(os.path.relpath(bids_dir, out_dir)).as_posix()},
    }
    write_json(out_dir / "dataset_description.json", description)
    ignore = out_dir / ".bidsignore"
    own = ignore.read_text(encoding="utf-8").splitlines() if ignore.exists() else []
    write_text(ignore, "\n".join(dict.fromkeys([*_NOT_IN_BIDS, *own])) + "\n")


def write_parcels(out_dir: Path, parcels: Parcels) -> None:
    columns: dict[str, Iterable[object] | None] = {
        "index": parcels.indices,
        "name": parcels.names,
        "network": parcels.networks,
        "color": parcels.colors,
    }
    if parcels.centroids:
        columns |= dict(zip("xyz", zip(*parcels.centroids, strict=True), strict=True))
    present = {name: values for name, values in columns.items() if values}
    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows([present, *zip(*present.values(), strict=True)])
    path = parcels_path(out_dir, parcels.label)
    write_json(sidecar_path(path), {"Description": "The parcels, in the order of every series and matrix."})
    write_text(path, text.getvalue())


def read_parcels(out_dir: Path, records: Iterable[ScanRecord]) -> Parcels:
    """The atlas that the finished scans among `records` share."""
    labels = [label for label, _ in sorted({(r.atlas, r.atlas_digest) for r in records if r.status == "done"})]
    if not labels:
        raise DataError(f"{out_dir} has no finished scan. Run the participant level first, and see its summary.")
    if len(labels) > 1:
        raise DataError(
            f"The scans in {out_dir} use different atlases, or versions of one ({', '.join(labels)}). "
            "Run the participant level on all of them with one."
        )
    return read_labels(parcels_path(out_dir, labels[0]), labels[0])


def _producer(folder: Path) -> str | None:
    try:
        description = json.loads((folder / "dataset_description.json").read_bytes())
        return str(description["GeneratedBy"][0]["Name"])
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, LookupError, TypeError):
        return "another dataset"
