"""What a scan would keep, and whether that is enough. Nothing here reads a voxel or writes a file."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ..connectivity import missing_parcels
from ..denoise.provenance import processing_differences, stated_denoising
from ..denoise.settings import MIN_DEGREES_OF_FREEDOM, Denoising
from ..derivatives.records import RunRecord, ScanRecord
from ..derivatives.rules import Rule
from ..errors import DataError, MissingInputError
from ..files.numeric import NumericTable, read_numeric
from ..inputs.images import read_timing
from ..inputs.matrices import Matrix, read_imported_matrix
from ..inputs.names import TABLES, Run
from ..inputs.series import Series, read_series
from .settings import ScanJob, ScanSettings

if TYPE_CHECKING:
    from ..denoise.plan import DenoisingPlan

_NO_MASK = "There is no brain mask, so only voxels that are constant or as dark as air were left out."
_NO_LENGTH = "The length in seconds is not known, so --min-time was not applied. `mrgan import` takes tr and frames."


@dataclass(frozen=True)
class Screened:
    """A run with the `design` that will denoise it or, if it came denoised, its `series` or `matrix`."""

    run: Run
    record: RunRecord
    kept: NDArray[np.bool_]
    fd: NDArray[np.float64] | None
    design: DenoisingPlan | None = None
    series: Series | None = None
    matrix: Matrix | None = None

    def excluded(self, rule: Rule, reason: str) -> Screened:
        return replace(self, record=replace(self.record, status="excluded", rule=rule, reason=reason))


def screen_runs(job: ScanJob, study: ScanSettings, *, check_images: bool = True) -> list[Screened]:
    """Decide which frames and runs of a scan are kept, from its tables and headers.

    Parameters
    ----------
    job : ScanJob
    study : ScanSettings
    check_images : bool
        Whether to open an image's header even where the tables give its length and timing.

    Returns
    -------
    list of Screened
        One for each run. A run that keeps too little is excluded; one whose files are wrong raises an AppError.
    """
    screened = [_screen_run(run, job, study, check_images) for run in job.scan.runs]
    screened = [_unless_joined(one, screened) for one in screened]
    stated = {one.run.name: stated_denoising([one.series]) for one in screened if one.series and not one.record.reason}
    for (name, own), (other_name, other) in combinations(stated.items(), 2):
        for setting, (first, second) in processing_differences(own, other).items():
            raise DataError(
                f"The runs of one scan were denoised differently: {setting} is {first} in {name} and {second} in "
                f"{other_name}. Denoise them alike, or leave one out with --bids-filter-file."
            )
    return screened


def screen_design(run: Run, design: DenoisingPlan) -> Screened:
    """A run of images with the record that its `design` gives it: excluded if too few degrees of freedom are left."""
    record = replace(
        _run_record(run, design.repetition_time, design.kept, design.fd),
        dummy_frames=design.dummy_frames,
        degrees_of_freedom=round(design.degrees_of_freedom, 1),
        notes=design.notes + (_NO_MASK,) * (run.kind == "volume" and not run.mask),
    )
    screened = Screened(run, record, design.kept, design.fd, design=design)
    if design.degrees_of_freedom >= MIN_DEGREES_OF_FREEDOM:
        return screened
    return screened.excluded(
        "degrees_of_freedom",
        f"It keeps {record.frames_kept} of {record.frames} frames ({record.seconds_kept:g} s), which leaves "
        f"{int(design.degrees_of_freedom)} degrees of freedom after filtering and {len(design.names)} "
        f"regressors; {MIN_DEGREES_OF_FREEDOM} are needed.",
    )


def scan_record(job: ScanJob, study: ScanSettings, screened: Sequence[Screened]) -> ScanRecord:
    """The scan's record from its runs', without the fingerprint and files.

    Its figures are those of the runs that are used or, if none passed its own checks, of them all.
    """
    passed = [one for one in screened if one.record.status == "done"]
    runs = [one.record for one in passed or screened]
    read = [one.record for one in screened if len(one.kept) or one.matrix or one.design]
    seconds = _total(run.seconds_kept for run in runs if run in read)
    moved = [(run.mean_fd, run.frames or 1) for run in runs if run.mean_fd is not None]
    freedom = [run.degrees_of_freedom for run in runs if run.degrees_of_freedom is not None]
    series = [one.series for one in passed or screened if one.series]
    rule: Rule = ""
    reason = ""
    if not passed:
        rule = next((run.rule for run in runs if run.rule), rule)
        reason = " ".join(f"{run.run}: {run.reason}" for run in runs) if len(runs) > 1 else runs[0].reason
    elif seconds is not None and seconds < study.min_time:
        rule, reason = "min_time", f"It keeps {seconds:g} s, and --min-time asks for {study.min_time:g}."
    blank = blank_record(job, study)
    return replace(
        blank,
        status="excluded" if reason else "done",
        rule=rule,
        reason=reason,
        denoising=stated_denoising(series) if series else blank.denoising,
        min_time=None if seconds is None else study.min_time,
        repetition_time=runs[0].repetition_time,
        frames=_total(run.frames for run in read),
        frames_kept=_total(run.frames_kept for run in runs if run in read),
        seconds_kept=seconds,
        mean_fd=round(sum(fd * n for fd, n in moved) / sum(n for _, n in moved), 6) if moved else None,
        degrees_of_freedom=round(sum(freedom), 1) if freedom else None,
        runs=tuple(
            (one.excluded(rule, reason) if reason and not one.record.reason else one).record for one in screened
        ),
    )


def _total(values: Iterable[float | None]) -> Any:
    """None if any of them is not known."""
    parts = list(values)
    return None if None in parts else round(sum(filter(None, parts)), 3)


def blank_record(job: ScanJob, study: ScanSettings, reason: str = "") -> ScanRecord:
    """The record of a scan that has no results."""
    supplied = {"supplied": "matrices"} if job.scan.runs[0].kind == "matrix" else {}
    return ScanRecord(
        job.scan.name,
        "failed",
        reason,
        atlas=study.atlas.label,
        space=", ".join(sorted({run.space for run in job.scan.runs if run.space})) or None,
        pipeline=study.pipeline,
        infant=study.infant,
        min_time=study.min_time,
        min_coverage=None if job.is_denoised else study.min_coverage,
        denoising=stated_denoising(()) | supplied if job.is_denoised else asdict(study.denoising),
    )


def _screen_run(run: Run, job: ScanJob, study: ScanSettings, check_image: bool) -> Screened:
    if not run.data and any(other.data for other in job.scan.runs):
        return _unread(run, run.problem)
    if run.problem:
        raise DataError(run.problem)
    if run.kind not in TABLES:
        return screen_design(run, _design(run, job.denoising(study), check_image))
    screened = _screen_matrix(run, study) if run.kind == "matrix" else _screen_series(run, study)
    record, stated = screened.record, run.metadata().get("MeanFramewiseDisplacement")
    if screened.fd is None and isinstance(stated, int | float) and math.isfinite(stated):
        record = replace(record, mean_fd=float(stated))
    notes = (_NO_LENGTH,) * (record.seconds_kept is None and study.min_time > 0)
    screened, left = replace(screened, record=replace(record, notes=notes)), record.frames_kept
    is_enough = left is None or left > MIN_DEGREES_OF_FREEDOM
    return screened if is_enough else screened.excluded("frames", f"Only {left} frames are left.")


def _screen_series(run: Run, study: ScanSettings) -> Screened:
    series = read_series(run, study.atlas)
    record = _run_record(run, series.repetition_time, series.kept, series.fd)
    return Screened(run, record, series.kept, series.fd, series=series)


def _screen_matrix(run: Run, study: ScanSettings) -> Screened:
    matrix = read_imported_matrix(run, study.atlas)
    frames, tr = matrix.frames, matrix.repetition_time
    seconds = round(frames * tr, 3) if frames and tr else None
    record = RunRecord(run.name, "done", repetition_time=tr, frames=frames, frames_kept=frames, seconds_kept=seconds)
    screened = Screened(run, record, np.empty(0, dtype=bool), None, matrix=matrix)
    return screened.excluded("empty_matrix", "Its matrix has no edge.") if missing_parcels(matrix.z).all() else screened


def _unless_joined(one: Screened, runs: Sequence[Screened]) -> Screened:
    """Where runs differ only in `dir`, XCP-D 0.6.0 wrote the joined series over the first, and only its rows tell."""
    for other in runs:
        if one.series and other.series and "_run-" not in other.run.name and not one.record.reason:
            part, whole = one.series.values, other.series.values
            if len(whole) > len(part) and np.isclose(whole[1:], part[0], 1e-6, 0, equal_nan=True).all(axis=1).any():
                return _unread(one.run, f"Its frames are in {other.run.name}, which joins the scan's runs.")
    return one


def _unread(run: Run, reason: str) -> Screened:
    return Screened(run, RunRecord(run.name, "excluded", reason), np.empty(0, dtype=bool), None)


def _run_record(run: Run, tr: float | None, kept: NDArray[np.bool_], fd: NDArray[np.float64] | None) -> RunRecord:
    known = np.empty(0) if fd is None else fd[np.isfinite(fd)]
    return RunRecord(
        run.name,
        "done",
        space=run.space,
        repetition_time=tr,
        frames=len(kept),
        frames_kept=int(kept.sum()),
        seconds_kept=tr and round(float(kept.sum() * tr), 3),
        mean_fd=round(float(known.mean()), 6) if len(known) else None,
    )


def _design(run: Run, settings: Denoising, check_image: bool) -> DenoisingPlan:
    from ..denoise.plan import plan_denoising  # SciPy's filters take most of a second to import

    confounds, metadata = _confounds(run, settings), run.metadata()
    frames, tr = len(confounds or ()), metadata.get("RepetitionTime")
    if tr is None and "VolumeTiming" in metadata:
        raise DataError(f"{run.data[0]} was sampled unevenly (VolumeTiming), which filters cannot take. Leave it out.")
    if check_image or not confounds or tr is None:
        frames, header_tr = read_timing(run)
        tr = header_tr if tr is None else tr
    if confounds and len(confounds) != frames:
        raise DataError(
            f"{run.data[0]} has {frames} frames, but {confounds.path.name} has {len(confounds)} rows. "
            "They must come from the same preprocessing, with no frame removed since."
        )
    if frames < 2:
        raise DataError(f"{run.data[0]} has a single frame. Leave it out, or copy the whole run.")
    return plan_denoising(confounds, frames, run.checked_repetition_time(tr), settings, run.confounds_sidecar)


def _confounds(run: Run, settings: Denoising) -> NumericTable | None:
    if run.confounds:
        return read_numeric(run.confounds)
    if settings.needs_confounds:
        raise MissingInputError(
            f"{run.data[0]} has no confounds table, {run.name}_desc-confounds_timeseries.tsv. "
            "Add it, or take the run out; or, for data that are already denoised, give -p none --fd-thresh 0."
        )
    return None
