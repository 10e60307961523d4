"""Finding a study's scans, and making sure that their matrices are current."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..atlas.parcels import Parcels
from ..demographics.notes import Notes
from ..derivatives.dataset import read_parcels
from ..derivatives.names import func_dir, matrix_path
from ..derivatives.records import ScanRecord, read_records
from ..derivatives.stamps import changed_files
from ..errors import DataError, MissingInputError
from ..wording import counted, some
from .datasets import Dataset


@dataclass(frozen=True)
class Found:
    """`spoilt` are the scans that finished the participant level but are no longer current; they count as failed."""

    records: list[tuple[Dataset, list[ScanRecord]]]
    parcels: Parcels
    spoilt: list[str]


def gather(datasets: Sequence[Dataset], notes: Notes) -> Found:
    found, atlases, spoilt = [], [], []
    for dataset in datasets:
        stored = read_records(dataset.root)
        if not stored:
            raise MissingInputError(
                f"{dataset.root} has no scans yet. Run the participant level first, with this OUT_DIR."
            )
        atlases.append(read_parcels(dataset.root, stored))
        _check_same_atlas(atlases[0], atlases[-1], datasets[0], dataset)
        records = [_checked(dataset, record) for record in stored]
        spoilt += [new.scan for old, new in zip(stored, records, strict=True) if new is not old]
        _note_unprocessed(dataset, records, notes)
        found.append((dataset, records))
    return Found(found, atlases[0], spoilt)


def _check_same_atlas(first: Parcels, other: Parcels, main: Dataset, dataset: Dataset) -> None:
    if (first.label, first.names) != (other.label, other.names):
        raise DataError(
            f"{dataset.name} uses the atlas {other.label} ({len(other)} parcels), whose name or parcels differ from "
            f"those of {first.label} ({len(first)}) in {main.name}. Run the participant level on both with one atlas."
        )


def _checked(dataset: Dataset, record: ScanRecord) -> ScanRecord:
    if record.status != "done":
        return record
    if not matrix_path(dataset.root, record.scan, record.atlas).is_file():
        reason = "Its matrix is missing."
    elif dataset.source != dataset.root and (changed := changed_files(dataset.source, record.inputs)):
        reason = f"Its input has changed since its matrix was made ({Path(changed[0]).name})."
    else:
        return record
    return replace(record, status="failed", reason=f"{reason} Run the participant level again.")


def _note_unprocessed(dataset: Dataset, records: Sequence[ScanRecord], notes: Notes) -> None:
    """A job that never ran, or was killed, leaves no record at all."""
    done = {func_dir(dataset.source, record.scan) for record in records}
    folders = sorted({*dataset.source.glob("sub-*/func"), *dataset.source.glob("sub-*/ses-*/func")} - done)
    if folders:
        names = some(folder.parent.relative_to(dataset.source) for folder in folders)
        notes.warn(
            f"The participant level has no result for {counted(len(folders), 'visit')} of {dataset.name}: {names}. "
            "If they belong in the study, run it on them."
        )
