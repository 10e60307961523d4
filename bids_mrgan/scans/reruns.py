"""Each scan's results in the store: which are current, and what leaves with those that are not.

A scan's result is its record and the files that the record lists. Its key is the record's `fingerprint`.
"""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..derivatives import names
from ..derivatives.records import ScanRecord, read_record, read_records, write_record
from ..derivatives.results import table_result
from ..derivatives.stamps import fingerprint, stamp_files
from ..derivatives.store import Result, Store
from .screening import blank_record
from .settings import ScanJob, ScanSettings
from .writing import possible_files

_UNFINISHED = "The participant level has not finished this scan. Run it again."
_GONE = "Its input files are no longer in the dataset."


def earlier_records(out_dir: Path, subjects: Sequence[str]) -> dict[str, ScanRecord]:
    """By scan, the records of the subjects with these labels, or of all."""
    folders = [f"sub-{label}" for label in subjects] or ["sub-*"]
    return {record.scan: record for folder in folders for record in read_records(out_dir, folder)}


def was_attempted(record: ScanRecord | None, job: ScanJob, study: ScanSettings) -> bool:
    """Whether `record` is the end of an attempt, good or bad, with the present inputs and settings."""
    return record is not None and bool(record.fingerprint) and _key(job, record, study) == record.fingerprint


def is_current(store: Store, record: ScanRecord | None, job: ScanJob, study: ScanSettings) -> bool:
    """Whether `record` and its files are what processing `job` would give. A failed scan is always tried again."""
    if record is None or record.status == "failed" or _has_problem(job) or not was_attempted(record, job, study):
        return False
    return store.is_current(Result(names.record_path(store.root, record.scan), record.fingerprint))


def keep(store: Store, record: ScanRecord) -> None:
    """Put a finished scan in the store, unless it is there or has lost a file."""
    result = _result(store, record)
    is_finished = record.status != "failed" and record.fingerprint
    if is_finished and not store.receipt(result.path) and all(map(Path.exists, result.parts)):
        store.add(result)


def renew(store: Store, job: ScanJob, earlier: ScanRecord | None, study: ScanSettings) -> ScanRecord | None:
    """Replace a scan that is not current by a version that was set aside, and return its record.

    Without such a version, the scan is marked as unfinished, so that a job that is killed leaves it on record.
    """
    path, places = names.record_path(store.root, job.scan.name), possible_files(job, study)
    # The key of a new scan would cost a reading of its inputs, and find nothing.
    is_known = (earlier and earlier.fingerprint) or store.superseded(path)
    key = _key(job, earlier, study) if is_known and not _has_problem(job) else ""
    if earlier:
        _settle(store, earlier)
        if not key or key != earlier.fingerprint:
            _withdraw_views(store, earlier)
            store.set_aside(_result(store, earlier))
    if store.get(Result(path, key, places)):
        return read_record(path)
    files = tuple(sorted(place.relative_to(store.root).as_posix() for place in places))
    write_record(store.root, replace(blank_record(job, study, _UNFINISHED), files=files))
    return None


def retire(
    store: Store, earlier: Iterable[ScanRecord], jobs: Sequence[ScanJob], study: ScanSettings
) -> list[ScanRecord]:
    """Deal with records whose scans were not found this time. Returns those newly excluded."""
    found, retired = {job.scan.name for job in jobs}, []
    keys = {_without_part(job.scan.name) for job in jobs if job.scan.is_fetched}
    for record in (record for record in earlier if record.scan not in found):
        if _without_part(record.scan) in keys:  # the same scan, as it was named in another space
            _settle(store, record)
            _withdraw_views(store, record)
            store.set_aside(_result(store, record))
        elif record.reason != _GONE and _is_gone(record, study):
            # Its raw results stay in sight: they may be the only copy left.
            _withdraw_views(store, record)
            retired.append(replace(record, status="excluded", rule="", reason=_GONE, fingerprint=""))
            write_record(store.root, retired[-1])
    return retired


def remove_drafts(store: Store, scans: Iterable[str], started: float) -> None:
    """Remove what a killed job was writing. A living job's drafts are younger than this run, which `started` then."""
    folders = {store.root}
    for scan in scans:
        record = names.record_path(store.root, scan)
        folders |= {record.parent, store.receipt_path(record).parent, names.figure_path(store.root, scan, "").parent}
    for draft in (draft for folder in folders for draft in folder.glob(".*.partial")):
        with suppress(OSError):
            if draft.stat().st_mtime < started:
                draft.unlink()


def _key(job: ScanJob, earlier: ScanRecord | None, study: ScanSettings) -> str:
    stamps = earlier.inputs if earlier else {}
    # Once DataLad has dropped the content, nothing says which space was fetched, but the record does.
    files = job.input_names(study) if job.scan.is_fetched else stamps
    return fingerprint(stamp_files(study.bids_dir, files, stamps), job.settings(study))


def _result(store: Store, record: ScanRecord) -> Result:
    own = (name for name in record.files if name.startswith(f"{record.participant_id}/") and ".." not in name)
    return Result(names.record_path(store.root, record.scan), record.fingerprint, [store.root / name for name in own])


def _settle(store: Store, record: ScanRecord) -> None:
    """Deal with a scan that has no receipt: a killed job's, or one of release 0.1.0."""
    result = _result(store, record)
    keep(store, record)
    if record.status == "failed" and not store.receipt(result.path):
        for draft in (*result.parts, result.path):  # an attempt that never finished is no result
            draft.unlink(missing_ok=True)


def _withdraw_views(store: Store, record: ScanRecord) -> None:
    """Take away what was made from a scan: its harmonized matrices, and its participant's report."""
    store.discard(Result(names.report_path(store.root, record.participant_id)))
    for path in names.harmonized_paths(store.root, record.scan):
        store.set_aside(table_result(path))


def _has_problem(job: ScanJob) -> bool:
    return any(run.problem and run.data for run in job.scan.runs)


def _is_gone(record: ScanRecord, study: ScanSettings) -> bool:
    expected = record.inputs or [names.func_dir(Path(), record.scan)]
    return not all(os.path.lexists(study.bids_dir / name) for name in expected)


def _without_part(scan: str) -> str:
    return scan.replace("_part-mag", "")
