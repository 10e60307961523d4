"""The report on one participant, built from what the output folder holds."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ...analysis.review import qc_flags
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
from .caching import until_changed
from .chart import Visits, chart_section, read_visits
from .drawing import data_uri
from .group_qc import GroupQC, has_study, read_group_qc

Cached = Mapping[Path, tuple[Any, int]]
"""For the TSV file of a matrix: an array of matrices that holds it, and its row there."""
_UNCHANGED = 1e-5  # Fisher z: rounding in float32
_SHOWS_GROUP = ".store/reports-show-group"  # exists while some report may show what the group level found
_read_labels = until_changed(read_labels)


@dataclass(frozen=True)
class _Scan:
    """A scan as its page shows it.

    Attributes
    ----------
    record : ScanRecord
        With the status, reason and mean FD that the group level gave it.
    group : GroupQC or None
        None unless the group level has seen the scan as it is now.
    figures, matrices : dict
        By run and kind; and by method, with a caption.
    problem : str
        Why a matrix cannot be shown.
    """

    record: ScanRecord
    group: GroupQC | None
    figures: dict[str, dict[str, str]]
    matrices: dict[str, tuple[str, str]] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)
    problem: str = ""


@dataclass(frozen=True)
class Sources:
    """What a participant's report shows: their folder's `files`, the `group` level's view by scan, and the chart."""

    report: Path
    files: list[Path]
    group: dict[str, GroupQC]
    charted: Visits

    @classmethod
    def of(cls, out_dir: Path, participant_id: str) -> Sources:
        files = [Path(folder, name) for folder, _, own in os.walk(out_dir / participant_id) for name in own]
        group, charted = read_group_qc(out_dir, participant_id), read_visits(out_dir, participant_id, files)
        return cls(names.report_path(out_dir, participant_id), files, group, charted)

    @property
    def result(self) -> Result:
        """Records and sidecars say what each matrix was made from, so the matrices themselves need not be read."""
        shown: dict[str, object] = {scan: vars(one) for scan, one in self.group.items()}
        for file in self.files:
            if file.name.endswith(("_record.json", "_relmat.json")):
                shown[file.name] = checksum(file)
            elif file.name.endswith("_relmat.tsv"):
                shown[file.name] = True
        return Result(self.report, result_key(shown, self.charted.visits))  # a visit names its chart by a digest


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
    stale = [subject for subject in subjects if not store.is_current(Sources.of(store.root, subject).result)]
    for subject in stale:
        store.discard(Result(names.report_path(store.root, subject)))
    return stale


def make_report(store: Store, participant_id: str, cached: Cached) -> Path:
    """Put a participant's report in the store, and return its path."""
    sources, marker = Sources.of(store.root, participant_id), store.root / _SHOWS_GROUP
    if not marker.exists() and has_study(store.root):
        write_text(marker, "")
    return store.make(sources.result, lambda: write_subject_report(store.root, participant_id, cached, sources))


def write_subject_report(
    out_dir: Path, participant_id: str, cached: Cached | None = None, sources: Sources | None = None
) -> Path:
    """Write `sub-X.html`, with the harmonized matrices if there are any. Those that are `cached` are not parsed."""
    sources = sources or Sources.of(out_dir, participant_id)
    records, chart = read_records(out_dir, participant_id), chart_section(sources.charted)
    scans = [_scan(out_dir, one, sources.group.get(one.scan), cached or {}) for one in records]
    write_page(sources.report, "subject.html", participant_id=participant_id, scans=scans, chart=chart)
    return sources.report


def _scan(out_dir: Path, record: ScanRecord, group: GroupQC | None, cached: Cached) -> _Scan:
    group = group if group and group.describes(record) else None
    shown = record
    if group and record.status == "done":
        status: Any = group.status
        shown = replace(record, status=status, reason=group.reason, mean_fd=group.measures["mean_fd"])
    scan = _Scan(shown, group, {run.run: _stored_figures(out_dir, run.run) for run in record.runs})
    if record.status != "done":
        return scan
    try:
        parcels = _read_labels(names.parcels_path(out_dir, record.atlas), record.atlas)
        matrices, missing = _matrices(out_dir, record, parcels, cached)
    except AppError as error:
        return replace(scan, problem=str(error))
    found = qc_flags(shown.mean_fd, record.missing_parcels, len(parcels), group.outlier if group else None)
    return replace(scan, matrices=matrices, missing=missing, flags=list(found.values()))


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
