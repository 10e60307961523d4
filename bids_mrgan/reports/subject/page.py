"""The report on one participant, built from what the output folder holds."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from ...analysis.review import doubts
from ...atlas.parcels import Parcels, read_labels
from ...connectivity import missing_parcels
from ...derivatives import names
from ...derivatives.records import ScanRecord, read_records
from ...derivatives.stamps import checksum, result_key
from ...derivatives.store import Result, Store, locked
from ...errors import AppError
from ...files.atomic import write_text
from ...files.reading import read_json
from ...harmonize.methods import METHODS
from ..page import write_page
from . import figures as draw
from .chart import chart_key, chart_section
from .drawing import data_uri
from .standing import Standing, has_study, standings

Cached = Mapping[Path, tuple[Any, int]]
"""For the TSV file of a matrix: an array of matrices that holds it, and its row there."""
_UNCHANGED = 1e-5  # Fisher z: rounding in float32
_SHOWS_GROUP = ".store/reports-show-group"  # exists while some report may show what the group level found


@dataclass(frozen=True)
class _Scan:
    """A scan as its page shows it.

    Attributes
    ----------
    record : ScanRecord
        With the status, reason and mean FD that the group level gave it.
    standing : Standing or None
        None unless the group level has seen the scan as it is now.
    figures, matrices : dict
        By run and kind; and by method, with a caption.
    problem : str
        Why a matrix cannot be shown.
    """

    record: ScanRecord
    standing: Standing | None
    figures: dict[str, dict[str, str]]
    matrices: dict[str, tuple[str, str]] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    problem: str = ""


def withdraw_reports(store: Store, subjects: Iterable[str]) -> list[str]:
    """Take away the reports that show something else than the folder now holds. Returns who is without one.

    Beside those of `subjects`, that is every report that shows a group result which has since been set aside.
    """
    marker = store.root / _SHOWS_GROUP
    if marker.exists() and not has_study(store.root):
        with locked(names.lock_path(store.root).with_name(".reports.lock")) as is_held:
            if is_held and marker.exists():  # or else another job of the array is at it
                stale = _withdraw(store, sorted({*subjects, *reported_subjects(store.root)}))
                marker.unlink()
                return stale
    return _withdraw(store, subjects)


def reported_subjects(out_dir: Path) -> set[str]:
    return {path.stem for path in out_dir.glob(names.report_path(Path(), "sub-*").name)}


def _withdraw(store: Store, subjects: Iterable[str]) -> list[str]:
    stale = [subject for subject in subjects if not store.is_current(_result(store.root, subject))]
    for subject in stale:
        store.discard(Result(names.report_path(store.root, subject)))
    return stale


def make_report(store: Store, participant_id: str, cached: Cached) -> Path:
    """Put a participant's report in the store, and return its path."""
    result, marker = _result(store.root, participant_id), store.root / _SHOWS_GROUP
    if not marker.exists() and has_study(store.root):
        write_text(marker, "")
    return store.make(result, lambda: write_subject_report(store.root, participant_id, cached))


def write_subject_report(out_dir: Path, participant_id: str, cached: Cached | None = None) -> Path:
    """Write `sub-X.html`, with the harmonized matrices if there are any. Those that are `cached` are not parsed."""
    seen = standings(out_dir, participant_id)
    scans = [_scan(out_dir, one, seen.get(one.scan), cached or {}) for one in read_records(out_dir, participant_id)]
    path = names.report_path(out_dir, participant_id)
    write_page(
        path, "subject.html", participant_id=participant_id, scans=scans, chart=chart_section(out_dir, participant_id)
    )
    return path


def _result(out_dir: Path, participant_id: str) -> Result:
    """Records and sidecars say what each matrix was made from, so the matrices themselves need not be read."""
    shown: dict[str, object] = {scan: vars(one) for scan, one in standings(out_dir, participant_id).items()}
    for folder, _, files in os.walk(out_dir / participant_id):
        for name in files:
            if name.endswith(("_record.json", "_relmat.json")):
                shown[name] = checksum(Path(folder, name))
            elif name.endswith("_relmat.tsv"):
                shown[name] = True
    return Result(names.report_path(out_dir, participant_id), result_key(shown, chart_key(out_dir, participant_id)))


def _scan(out_dir: Path, record: ScanRecord, standing: Standing | None, cached: Cached) -> _Scan:
    standing = standing if standing and standing.describes(record) else None
    shown = record
    if standing and record.status == "done":
        status: Any = standing.status
        shown = replace(record, status=status, reason=standing.reason, mean_fd=standing.measures["mean_fd"])
    scan = _Scan(shown, standing, {run.run: _stored_figures(out_dir, run.run) for run in record.runs})
    if record.status != "done":
        return scan
    try:
        table = names.parcels_path(out_dir, record.atlas)
        parcels = _parcels(table, record.atlas, table.stat().st_mtime_ns if table.exists() else 0)
        matrices, missing = _matrices(out_dir, record, parcels, cached)
    except AppError as error:
        return replace(scan, problem=str(error))
    found = doubts(shown.mean_fd, record.missing_parcels, len(parcels), standing.outlier if standing else None)
    return replace(scan, matrices=matrices, missing=missing, doubts=list(found.values()))


def _stored_figures(out_dir: Path, run: str) -> dict[str, str]:
    paths = {kind: names.figure_path(out_dir, run, kind) for kind in draw.KINDS}
    return {kind: data_uri(path.read_text(encoding="utf-8")) for kind, path in paths.items() if path.exists()}


def _matrices(
    out_dir: Path, record: ScanRecord, parcels: Parcels, cached: Cached
) -> tuple[dict[str, tuple[str, str]], list[str]]:
    from ...derivatives.tsv import read_matrix  # polars stays out of a process that only checks reports

    def read(path: Path) -> Any:
        return cached[path][0][cached[path][1]] if path in cached else read_matrix(path, parcels.names)

    raw = read(names.matrix_path(out_dir, record.scan, record.atlas))
    figures = {}
    for method in METHODS:
        if (path := names.matrix_path(out_dir, record.scan, record.atlas, method)).exists():
            harmonized, sidecar = read(path), read_json(names.sidecar_path(path))
            label, change = sidecar.get("MethodLabel", method), harmonized - raw
            if (abs(change) > _UNCHANGED).any():
                panels, caption = {"Raw": raw, label: harmonized, f"{label} minus raw": change}, ""
            else:
                is_reference = sidecar.get("ReferenceSite") and sidecar.get("ReferenceSite") == sidecar.get("Site")
                why = "is the reference, which the others are mapped to" if is_reference else "needed no correction"
                panels, caption = {f"Raw and {label}": raw}, f"{label} left this scan as it is: its site {why}."
            figures[label] = data_uri(draw.matrices(panels, parcels)), caption
    missing = [name for name, absent in zip(parcels.names, missing_parcels(raw), strict=True) if absent]
    return figures or {"": (data_uri(draw.matrices({"Raw": raw}, parcels)), "")}, missing


@lru_cache(maxsize=2)
def _parcels(table: Path, label: str, version: int) -> Parcels:
    return read_labels(table, label)
