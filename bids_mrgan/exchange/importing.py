"""`mrgan import`: laying out other tools' series and matrices as a dataset that the participant level reads."""

import csv
import io
import logging
import shutil
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import __version__
from ..atlas.parcels import Parcels, label_from_name, read_labels
from ..derivatives import names, tsv
from ..derivatives.dataset import BIDS_VERSION, producer, write_parcels
from ..derivatives.stamps import checksum
from ..derivatives.store import Result, Store
from ..errors import DataError, OutputError
from ..files.atomic import write_json, write_text
from ..files.reading import read_json
from ..inputs.listing import IMPORTER
from ..inputs.names import IMPORTED, UNKNOWN
from ..progress import progress
from ..wording import counted
from . import meaning
from .censoring import Censoring, check_polarity, outliers_beside, read_censoring
from .formats import Array, read_array
from .manifest import Entry, read_manifest

LOGGER = logging.getLogger(__name__)
_DRAFT = ".import.partial"
_OWN_FILES = ("atlas-*", "sub-*/func/*", "sub-*/ses-*/func/*", "participants.*")
_DESCRIBED = {"series": "series", "r": "matrices of r", "z": "matrices of Fisher z"}


@dataclass(frozen=True)
class ImportSettings:
    """`frames_in` is rows or columns, for series that do not say. `fd_thresh`, in mm, chooses among DCAN's masks."""

    atlas_labels: Path | None = None
    frames_in: str | None = None
    fd_thresh: float = 0.3


def import_study(table: Path, folder: Path, settings: ImportSettings) -> None:
    """Lay out the files that `table` lists in `folder`. One that is refused leaves the folder as it was.

    The folder is new, empty, or an earlier import, whose files are set aside where they differ.
    """
    entries, demographics = read_manifest(table)
    _check_folder(folder, [table, *filter(None, [settings.atlas_labels]), *(entry.path for entry in entries)])
    with _drafted(folder) as draft:
        layout = _Layout(draft, settings)
        for entry in progress(entries, "Importing", unit="file"):
            layout.add(entry)
        check_polarity(layout.censored, table)
        assert layout.parcels
        write_parcels(draft, layout.parcels)
        write_text(draft / "participants.tsv", _as_tsv(demographics))
        if (sidecar := table.with_suffix(".json")).exists():
            write_json(draft / "participants.json", read_json(sidecar))
    found = "; ".join(f"{what}: {count:,}" for what, count in layout.counts.items())
    scans = counted(len({entry.scan for entry in entries}), "scan")
    LOGGER.info("Imported %s of %d parcels (%s).", scans, len(layout.parcels), found)


class _Layout:
    """Writes each run under `root`. Without an atlas table, the first file fixes the `parcels`."""

    def __init__(self, root: Path, settings: ImportSettings) -> None:
        self.root, self.settings, self.counts = root, settings, Counter[str]()
        self.source = labels = settings.atlas_labels
        self.parcels: Parcels | None = read_labels(labels, label_from_name(labels)) if labels else None
        self.censored: list[Censoring] = []
        self._first_of_scan: dict[str, tuple[Path, bool]] = {}
        self._first_of_format: dict[str, tuple[Path, bool]] = {}

    def add(self, entry: Entry) -> None:
        array = read_array(entry.path, entry.variable)
        is_matrix = meaning.is_matrix(array, entry.kind)
        other, was_matrix = self._first_of_scan.setdefault(entry.scan, (entry.path, is_matrix))
        if is_matrix != was_matrix:
            raise DataError(f"{other} and {entry.path} are a series and a matrix of one scan. List only one kind.")
        array = meaning.as_fisher_z(array, entry.kind) if is_matrix else self._frames_first(array, entry)
        self.parcels, self.source = (
            self.parcels or meaning.parcels_of(array, meaning.UNNAMED),
            self.source or array.path,
        )
        values = meaning.in_parcel_order(array, self.parcels, self.source)
        self.counts[_DESCRIBED[array.kind or "series"]] += 1
        sidecar = {
            "SourceFile": entry.path.name,
            "RepetitionTime": entry.repetition_time or _stated_repetition_time(array) or UNKNOWN,
            "MeanFramewiseDisplacement": entry.mean_fd,
        }
        if is_matrix:
            np.fill_diagonal(values, 0)
            path = names.matrix_path(self.root, entry.run, self.parcels.label, IMPORTED)
            tsv.write_matrix(path, values, self.parcels.names, sidecar | {"FramesKept": entry.frames})
        else:
            values, censoring = self._censored(values, entry)
            path = names.series_path(self.root, entry.run, self.parcels.label)
            tsv.write_series(path, values, self.parcels.names, sidecar | censoring)

    def _frames_first(self, array: Array, entry: Entry) -> Array:
        parcels = self.parcels if self.settings.atlas_labels else None
        series = meaning.frames_first(array, parcels, entry.frames, self.settings.frames_in)
        is_turned = series.values.shape != array.values.shape
        if not (entry.frames or self.settings.frames_in):
            # A file with a parcel too few, and as many frames as the atlas has parcels, would pass for a turned one.
            other, was_turned = self._first_of_format.setdefault(entry.path.suffix, (entry.path, is_turned))
            if is_turned != was_turned:
                raise DataError(
                    f"{entry.path} is {array.size}, and fits the atlas only the other way round from {other}. "
                    "One of them has the wrong size. If not, give each file's length in a column frames."
                )
        self.counts.update(["with frames in columns"] * is_turned)
        return series

    def _censored(self, values: NDArray[np.float64], entry: Entry) -> tuple[NDArray[np.float64], dict[str, Any]]:
        """The series with NaN in its censored frames, and what its sidecar says of them."""
        path, sidecar = entry.temporal_mask or entry.outliers or outliers_beside(entry.path), dict[str, Any]()
        kept = np.ones(len(values), dtype=bool)
        if path and self.settings.fd_thresh:
            flags = read_censoring(path, self.settings.fd_thresh, is_mask=bool(entry.temporal_mask))
            self.censored.append(flags)
            kept, limit = flags.kept, flags.limit
            if len(values) not in (len(kept), kept.sum()):
                raise DataError(
                    f"{entry.path} has {len(values)} frames, but {path} lists {len(kept)} and keeps {kept.sum()}. "
                    "Name the run's own in a column outliers."
                )
            sidecar = {"OutliersFile": path.name, "FramewiseDisplacementThreshold": limit}
            self.counts[f"censored by *{path.suffix}" + f" at {limit} mm" * bool(limit)] += 1
        if entry.frames not in (None, len(values), len(kept), kept.sum()):
            raise DataError(f"{entry.path} has {len(values)} frames, and the table says {entry.frames}. Correct it.")
        spaced = np.full((len(kept), values.shape[1]), np.nan)
        spaced[kept] = values[kept] if len(values) == len(kept) else values
        return spaced, sidecar


def _stated_repetition_time(array: Array) -> object:
    """From the JSON file of the same name, or else the file's own header."""
    sidecar = array.path.with_name(f"{array.path.name.partition('.')[0]}.json")
    return (read_json(sidecar) if sidecar.is_file() else {}).get("RepetitionTime", array.repetition_time)


def _as_tsv(columns: Mapping[str, Sequence[str]]) -> str:
    """Without the repeats that a scan's runs make."""
    rows = dict.fromkeys(zip(*([cell or "n/a" for cell in cells] for cells in columns.values()), strict=True))
    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows([list(columns), *rows])
    return text.getvalue()


def _check_folder(folder: Path, inputs: Sequence[Path]) -> None:
    if producer(folder) != IMPORTER and (folder.is_file() or {path.name for path in folder.glob("*")} - {_DRAFT}):
        raise OutputError(f"{folder} is not empty, and is not an earlier import. Choose a new folder for the dataset.")
    if inside := {path.resolve() for path in inputs if path.is_relative_to(folder)} & set(_own_files(folder)):
        raise OutputError(f"{min(inside)} is part of the dataset that this import replaces. Move it out of {folder}.")


def _own_files(folder: Path) -> list[Path]:
    """In the order in which they are put in place: without its table, a dataset is plainly unfinished."""
    return [path for pattern in _OWN_FILES for path in sorted(folder.glob(pattern))]


@contextmanager
def _drafted(folder: Path) -> Iterator[Path]:
    """Yield a hidden folder, whose files replace the dataset's only if the block succeeds."""
    draft, is_new = folder / _DRAFT, not folder.exists()
    shutil.rmtree(draft, ignore_errors=True)
    try:
        yield draft
        _publish(draft, folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        if is_new:
            with suppress(OSError):
                folder.rmdir()


def _publish(draft: Path, folder: Path) -> None:
    description = {
        "Name": "Imported parcel series and matrices",
        "BIDSVersion": BIDS_VERSION,
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": IMPORTER, "Version": __version__}],
    }
    write_json(folder / "dataset_description.json", description)
    store = Store(folder)
    outdated = [path for path in _own_files(folder) if checksum(path) != checksum(draft / path.relative_to(folder))]
    if outdated:
        store.set_aside(Result(outdated[-1], parts=outdated))
        store.log_moves()
    _move_into(draft, folder)


def _move_into(source: Path, target: Path) -> None:
    """Whole folders at once. A file that is there already has the same content, and keeps its date."""
    for path in sorted(source.iterdir(), key=lambda path: path.name == "participants.tsv"):
        if not (target / path.name).exists():
            path.rename(target / path.name)
        elif path.is_dir():
            _move_into(path, target / path.name)
