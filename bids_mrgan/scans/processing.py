"""Taking one scan from its runs to its matrix."""

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ..connectivity import effective_frames, fisher_z_matrix, missing_parcels
from ..denoise.provenance import share_left
from ..derivatives.records import ScanRecord, write_record
from ..derivatives.stamps import fingerprint, stamp_files
from ..errors import AppError, DataError
from ..inputs.images import Extraction, extract
from ..inputs.series import blank_frames
from .screening import Screened, blank_record, scan_record, screen_design, screen_runs
from .settings import ScanJob, ScanSettings
from .writing import Measured, write_matrix_of, write_run

LOGGER = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    """`exit_code` is that of the error that failed the scan."""

    record: ScanRecord
    exit_code: int = 0


def process_scans(jobs: Sequence[ScanJob], study: ScanSettings, threads: int = 1) -> list[Outcome]:
    """Process each scan, sharing `threads` among scans and runs. Only a failure to write stops the rest."""
    return _spread(partial(_process, study=study, threads=max(1, threads // len(jobs))), jobs, threads)


def failure(job: ScanJob, study: ScanSettings, error: Exception) -> Outcome:
    """The outcome of a scan that `error` stopped."""
    if isinstance(error, AppError):
        return Outcome(blank_record(job, study, str(error)), error.exit_code)
    LOGGER.debug("%s failed", job.scan.name, exc_info=error)
    reason = f"{job.scan.name} met an unexpected {type(error).__name__}: {error}. Please report it."
    return Outcome(blank_record(job, study, reason), 1)


def _process(job: ScanJob, study: ScanSettings, threads: int) -> Outcome:
    # Stamped first, so that a file that changes while it is read counts as changed.
    stamps = stamp_files(study.bids_dir, job.input_names(study), {})
    try:
        runs = _measure_runs(job, study, threads)
    except Exception as error:
        outcome = failure(job, study, error)
    else:
        outcome = Outcome(_write_results(job, study, runs))
    record = replace(
        outcome.record,
        atlas_digest=study.atlas.digest,
        inputs=stamps,
        fingerprint=fingerprint(stamps, job.settings(study)),
    )
    write_record(study.out_dir, record)
    return replace(outcome, record=replace(record, inputs={}))


def _measure_runs(job: ScanJob, study: ScanSettings, threads: int) -> list[Measured]:
    screened = screen_runs(job, study)
    if scan_record(job, study, screened).status != "done":
        return [Measured(one) for one in screened]
    return _spread(partial(_measure, study=study), screened, threads)


def _spread[T, R](function: Callable[[T], R], items: Sequence[T], threads: int) -> list[R]:
    if min(threads, len(items)) == 1:
        return list(map(function, items))
    with ThreadPoolExecutor(threads) as pool:  # decompression, which takes the time, frees the interpreter
        return list(pool.map(function, items))


def _measure(screened: Screened, study: ScanSettings) -> Measured:
    if screened.record.status != "done" or screened.matrix:
        return Measured(screened)
    if screened.series:
        values = screened.series.values
        run = Measured(screened, Extraction(values, np.isfinite(values[0]).astype(float)), values)
    else:
        run = _denoise(screened, study)
    if run.cleaned is not None and np.isfinite(run.cleaned[0]).sum() < 2:
        reason = "Fewer than two parcels have a signal: the others' series are empty or constant."
        return replace(run, screened=run.screened.excluded("parcels", reason))
    return run


def _denoise(screened: Screened, study: ScanSettings) -> Measured:
    from ..denoise.clean import clean  # SciPy's filters take most of a second to import

    run, design = screened.run, screened.design
    assert design
    extraction = extract(run, study.atlas, study.min_coverage, design.dummy_frames)
    if len(extraction.series) != len(design.kept):
        raise DataError(f"{run.data[0]} does not hold as many frames as its header says. Make it again.")
    if (covered := int(np.isfinite(extraction.series).any(axis=0).sum())) < 2:
        reason = (
            f"Too few parcels are covered: {covered} of {len(extraction.coverage)} have a signal in --min-coverage "
            f"{study.min_coverage:g} of their extent, and the best has {extraction.coverage.max():.2f}. "
            "Check the brain mask, the registration and the atlas's space."
        )
        return Measured(screened.excluded("parcels", reason))
    design = replace(design, kept=design.kept & ~blank_frames(extraction.series))
    screened = screen_design(run, design)
    if screened.record.status != "done":
        return Measured(screened)
    return Measured(screened, extraction, clean(extraction.series, design))


def _effective_frames(run: Measured) -> float:
    """Bartlett's count, less the share of the degrees of freedom that the regressors took."""
    assert run.cleaned is not None
    kept, design, series = run.screened.kept, run.screened.design, run.screened.series
    spaced = np.full((len(kept), run.cleaned.shape[1]), np.nan)
    spaced[kept] = run.cleaned
    if series:
        return effective_frames([spaced]) * share_left(series)
    assert design
    return effective_frames([spaced]) * design.degrees_of_freedom / (design.degrees_of_freedom + len(design.names))


def _connectivity(runs: Sequence[Measured]) -> tuple[NDArray[np.float32], float | None]:
    """A scan's matrix and its effective frames. Imported matrices are averaged, by their lengths if all have one."""
    given = [run.screened.matrix for run in runs if run.screened.matrix]
    if not given:
        matrix = fisher_z_matrix([run.cleaned for run in runs if run.cleaned is not None])
        return matrix, round(sum(map(_effective_frames, runs)), 1)
    lengths = [one.effective_frames or 0 for one in given]
    matrix = np.average([one.z for one in given], axis=0, weights=lengths if all(lengths) else None)
    return matrix.astype(np.float32), round(sum(lengths), 1) if all(lengths) else None


def _write_results(job: ScanJob, study: ScanSettings, runs: Sequence[Measured]) -> ScanRecord:
    record = scan_record(job, study, [run.screened for run in runs])
    used = [run for run, own in zip(runs, record.runs, strict=True) if own.status == "done"]
    files = [
        path
        for run, own in zip(runs, record.runs, strict=True)
        for path in write_run(run, job, study, is_used=own.status == "done")
    ]
    if used:
        matrix, effective = _connectivity(used)
        record = replace(record, missing_parcels=int(missing_parcels(matrix).sum()), effective_frames=effective)
        files += write_matrix_of(record, matrix, [run.screened.run for run in used], study)
    return replace(record, files=tuple(path.relative_to(study.out_dir).as_posix() for path in files))
