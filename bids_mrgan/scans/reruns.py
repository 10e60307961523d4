"""Keeping what is current in the output folder, and withdrawing what is not."""

import logging
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..derivatives import names
from ..derivatives.records import ScanRecord, read_records, write_record
from ..derivatives.stamps import fingerprint, stamp_files
from .screening import blank_record
from .study import Job, Study
from .writing import possible_files

LOGGER = logging.getLogger(__name__)
_UNFINISHED = "The participant level has not finished this scan. Run it again."
_GONE = "Its input files are no longer in the dataset."


def earlier_records(out_dir: Path, subjects: Sequence[str]) -> dict[str, ScanRecord]:
    folders = [f"sub-{label}" for label in subjects] or ["sub-*"]
    return {record.scan: record for folder in folders for record in read_records(out_dir, folder)}


def is_current(record: ScanRecord | None, job: Job, study: Study) -> bool:
    """Whether `record` and its files are what processing `job` would give. A failed scan is always tried again."""
    if record is None or record.status == "failed" or any(run.problem and run.data for run in job.scan.runs):
        return False
    return was_attempted(record, job, study) and all((study.out_dir / name).exists() for name in record.files)


def was_attempted(record: ScanRecord | None, job: Job, study: Study) -> bool:
    """Whether `record` is the end of an attempt, good or bad, with the present inputs and settings."""
    if record is None:
        return False
    # Once DataLad has dropped the content, nothing says which space was fetched, but the record does.
    stamps = stamp_files(
        study.bids_dir, job.input_names(study) if job.scan.is_fetched else record.inputs, record.inputs
    )
    return fingerprint(stamps, job.settings(study)) == record.fingerprint


def reset(job: Job, earlier: ScanRecord | None, study: Study) -> None:
    """Mark a scan as unfinished, then remove its results: a job that is killed leaves nothing stale as done."""
    out = study.out_dir
    files = {
        *(path.relative_to(out).as_posix() for path in possible_files(job, study)),
        *(earlier.files if earlier else ()),
    }
    record = replace(blank_record(job, study, _UNFINISHED), files=tuple(sorted(files)))
    write_record(out, record)
    if earlier:
        _remove_results(out, record)


def retire(earlier: Iterable[ScanRecord], jobs: Sequence[Job], study: Study) -> list[ScanRecord]:
    """Deal with records whose scans were not found this time. Returns those newly excluded."""
    found, retired = {job.scan.name for job in jobs}, []
    keys = {_without_part(job.scan.name) for job in jobs if job.scan.is_fetched}
    for record in (record for record in earlier if record.scan not in found):
        if _without_part(record.scan) in keys:  # the same scan, as it was named in another space
            write_record(study.out_dir, replace(record, status="failed", reason=_UNFINISHED))
            _remove_results(study.out_dir, record)
            names.record_path(study.out_dir, record.scan).unlink()
        elif record.reason != _GONE and _is_gone(record, study):
            # Its raw results stay: they may be the only copy left.
            retired.append(replace(record, status="excluded", reason=_GONE, fingerprint=""))
            write_record(study.out_dir, retired[-1])
            _remove(names.harmonized_paths(study.out_dir, record.scan))
    return retired


def remove_drafts(out_dir: Path, scans: Iterable[str], started: float) -> None:
    """Remove what a killed job was writing. A living job's drafts are younger than this run, which `started` then."""
    folders = {out_dir}
    for scan in scans:
        folders |= {names.func_dir(out_dir, scan), names.figure_path(out_dir, scan, "").parent}
    for draft in (draft for folder in folders for draft in folder.glob(".*.partial")):
        with suppress(OSError):
            if draft.stat().st_mtime < started:
                draft.unlink()


def _is_gone(record: ScanRecord, study: Study) -> bool:
    expected = record.inputs or [names.func_dir(Path(), record.scan)]
    return not all(os.path.lexists(study.bids_dir / name) for name in expected)


def _remove_results(out_dir: Path, record: ScanRecord) -> None:
    own = [Path(name) for name in record.files if name.startswith(f"{record.participant_id}/") and ".." not in name]
    _remove([names.report_path(out_dir, record.participant_id), *names.harmonized_paths(out_dir, record.scan)])
    _remove(out_dir / name for name in own)


def _remove(paths: Iterable[Path]) -> None:
    for path in paths:
        path.unlink(missing_ok=True)


def _without_part(scan: str) -> str:
    return scan.replace("_part-mag", "")
