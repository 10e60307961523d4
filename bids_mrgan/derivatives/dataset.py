"""The files that describe an output folder as a whole."""

import csv
import io
import json
import os
from collections.abc import Iterable, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from .. import __version__
from ..atlas.parcels import Parcels, read_labels
from ..errors import DataError, OutputError
from ..files.atomic import write_json, write_text
from .names import parcels_path, sidecar_path
from .records import ScanRecord, read_records
from .results import ANALYSES
from .stamps import UNREADABLE, Stamps, stamp_files
from .store import SUPERSEDED

NAME = "bids_mrgan"
BIDS_VERSION = "1.11.0"
# Subjects whose inputs are compared to recognize a dataset: enough to outvote a few that were preprocessed again.
_COMPARED = 9
_FEWEST_REPLACED = 3  # one or two changed subjects are an everyday repair, and no sign of another dataset
_NOT_IN_BIDS = (
    "*.html",
    "logs",
    "figures",
    "group",
    "models",
    "chart",
    "private",
    "pooled",
    *ANALYSES,
    SUPERSEDED,
    "atlas-*_dseg.*",
    "atlas-*_description.json",  # valid, but the validator would miss the ignored files that it describes
    "*_record.json",
    "*_relmat.*",
    "*_centiles.*",
    "*_timeseries.*",
    "*_stat-coverage_bold.*",
)


def check_folders(bids_dir: Path, out_dir: Path, work_dir: Path | None) -> None:
    """Refuse folders in which writing could damage the input, or results of another pipeline or dataset."""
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
    owner = producer(out_dir)
    if owner != NAME and (owner or has_subjects):
        raise OutputError(f"{out_dir} holds {owner or 'another dataset'}, not {NAME} results. Choose a new folder.")
    if has_subjects and _is_another_dataset(bids_dir, out_dir):
        raise OutputError(
            f"{out_dir} holds the results of another dataset: the scans that they were made from are not in "
            f"{bids_dir}, or differ there. Give each dataset its own OUT_DIR, and join them at the group level with "
            "--pool. If these are the same scans preprocessed again, they need a new OUT_DIR too."
        )


def _is_another_dataset(bids_dir: Path, out_dir: Path) -> bool:
    """Judged by the content of the inputs, since datasets move, and containers mount them all under one name."""
    earlier, present = ({path.name for path in root.glob("sub-*/")} for root in (out_dir, bids_dir))
    shared = (_inputs_of(out_dir, subject) for subject in sorted(earlier & present))
    unchanged = (_has_same_data(bids_dir, stamps) for stamps in shared if stamps)
    if _description(out_dir).get("DatasetLinks", {}).get("preprocessed") == _link(bids_dir, out_dir):
        # In its own place a dataset may be preprocessed again, or lose subjects. Both at once is another dataset.
        return len(earlier & present) >= _FEWEST_REPLACED and not earlier <= present and not any(unchanged)
    if votes := list(islice(unchanged, _COMPARED)):
        return 2 * sum(votes) < len(votes)
    return bool(present) and any(_inputs_of(out_dir, subject) for subject in earlier)


def _inputs_of(out_dir: Path, subject: str) -> Stamps:
    stamps = (stamp for record in read_records(out_dir, subject) for stamp in record.inputs.items())
    return {name: stamp for name, stamp in stamps if stamp["content"] != UNREADABLE}


def _has_same_data(bids_dir: Path, stamps: Stamps) -> bool:
    """Whether any of the largest inputs is unchanged. Small ones, such as sidecars, are alike in many datasets."""
    sizes = {name: int(stamp["content"].partition(":")[0]) for name, stamp in stamps.items()}
    largest = (name for name, size in sizes.items() if 2 * size >= max(sizes.values()))
    return any(stamp_files(bids_dir, [name], stamps)[name]["content"] == stamps[name]["content"] for name in largest)


def _writes_into(folder: Path, bids_dir: Path) -> bool:
    """Whether `folder` is part of the input dataset. BIDS sets its `derivatives/<name>` aside for other datasets."""
    return folder.is_relative_to(bids_dir) and bids_dir / "derivatives" not in folder.parents


def is_output(folder: Path) -> bool:
    """Whether the folder's description names this program."""
    return producer(folder) == NAME


def start_output(out_dir: Path, bids_dir: Path) -> None:
    """Create the output folder with its description. Jobs that share the folder write the same bytes."""
    description = {
        "Name": "Parcel connectivity, harmonized across sites",
        "BIDSVersion": BIDS_VERSION,
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": NAME, "Version": __version__}],
        "DatasetLinks": {"preprocessed": _link(bids_dir, out_dir)},
    }
    write_json(out_dir / "dataset_description.json", description)
    ignore = out_dir / ".bidsignore"
    own = ignore.read_text(encoding="utf-8").splitlines() if ignore.exists() else []
    write_text(ignore, "\n".join(dict.fromkeys([*_NOT_IN_BIDS, *own])) + "\n")


def link_datasets(out_dir: Path, roots: Mapping[str, Path]) -> None:
    """Name pooled datasets in the description, where the sidecars' `Sources` look for them."""
    if roots:
        description, links = _description(out_dir), {name: _link(root, out_dir) for name, root in roots.items()}
        description["DatasetLinks"] = links | description["DatasetLinks"]
        write_json(out_dir / "dataset_description.json", description)


def _link(root: Path, out_dir: Path) -> str:
    return Path(os.path.relpath(root, out_dir)).as_posix()


def write_parcels(out_dir: Path, parcels: Parcels) -> None:
    """Write the atlas's table, with those of its optional columns that it has."""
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


def _description(folder: Path) -> dict[str, Any]:
    return json.loads((folder / "dataset_description.json").read_bytes())


def producer(folder: Path) -> str | None:
    """The program that the folder's description names, or None if it has none."""
    try:
        return str(_description(folder)["GeneratedBy"][0]["Name"])
    except FileNotFoundError, NotADirectoryError:
        return None
    except ValueError, LookupError, TypeError:
        return "another dataset"
