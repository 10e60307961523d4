"""`--dry-run`: what was found, and what each scan would keep."""

from collections.abc import Sequence
from dataclasses import replace

from bids_mrgan.derivatives.records import ScanRecord
from bids_mrgan.errors import AppError
from bids_mrgan.progress import progress
from bids_mrgan.scans.processing import Outcome, failure
from bids_mrgan.scans.screening import Screened, scan_record, screen_runs
from bids_mrgan.scans.settings import ScanJob, ScanSettings

from .summary import summarize

_THRESHOLDS = (0.2, 0.3, 0.5)  # mm: the strict, usual and lenient limits of the literature


def dry_run(jobs: Sequence[ScanJob], study: ScanSettings) -> int:
    """Print a row for each scan, from its confounds alone. Returns the exit code."""
    is_filtered = study.denoising.motion_filter_type != "none"
    header = ["scan", "space", "runs", "mean_fd", "total_s", "kept_s", "dof"]
    header += [f"kept_s_fd{threshold:g}" for threshold in _THRESHOLDS] + ["kept_s_unfiltered"] * is_filtered
    rows, outcomes = [[*header, "status"]], []
    for job in progress(jobs, "Reading confounds", unit="scan"):
        try:
            screened = screen_runs(job, study, check_images=False)
            outcome = Outcome(scan_record(job, study, screened))
            cells = _figures(outcome.record, screened) + ([_unfiltered(job, study)] if is_filtered else [])
        except AppError as error:
            outcome, cells = failure(job, study, error), []
        row = [job.scan.name, outcome.record.space or "n/a", str(len(job.scan.runs)), *cells]
        rows.append([*row, *["n/a"] * (len(header) - len(row)), outcome.record.status.replace("done", "usable")])
        outcomes.append(outcome)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    print("\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows), flush=True)
    return summarize(outcomes, study, done="usable")


def _figures(record: ScanRecord, screened: Sequence[Screened]) -> list[str]:
    steps = [one.record.repetition_time or 0 for one in screened]
    total = sum((one.record.frames or 0) * step for one, step in zip(screened, steps, strict=True)) or None
    moving = [(one.fd, step) for one, step in zip(screened, steps, strict=True) if one.design and one.fd is not None]
    others = [sum((~(fd > limit)).sum() * step for fd, step in moving) if moving else None for limit in _THRESHOLDS]
    return [_cell(record.mean_fd, 3), *map(_cell, (total, record.seconds_kept, record.degrees_of_freedom, *others))]


def _unfiltered(job: ScanJob, study: ScanSettings) -> str:
    plain = replace(study.denoising, motion_filter_type="none", band_stop_min=None, band_stop_max=None)
    screened = screen_runs(job, replace(study, denoising=plain), check_images=False)
    return _cell(sum(one.record.seconds_kept or 0 for one in screened))


def _cell(value: float | None, digits: int = 0) -> str:
    return "n/a" if value is None else f"{value:.{digits}f}"
