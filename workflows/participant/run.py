"""`bids_mrgan BIDS_DIR OUT_DIR participant`."""

import argparse
import logging
import shlex
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from bids_mrgan.denoise.settings import Denoising
from bids_mrgan.derivatives.dataset import write_parcels
from bids_mrgan.derivatives.records import ScanRecord
from bids_mrgan.derivatives.superseded import withdraw_group_results
from bids_mrgan.errors import DataError, UsageError
from bids_mrgan.harmonize.storage import description_path
from bids_mrgan.progress import progress
from bids_mrgan.reports.subject.page import report_is_current
from bids_mrgan.scans import reruns
from bids_mrgan.scans.processing import Outcome
from bids_mrgan.scans.study import Job, Study
from bids_mrgan.wording import counted

from ..options.group import carried_over, demographics
from ..runtime.graph import run_graph
from ..runtime.resources import Resources
from .dry_run import dry_run
from .graph import StoredModel, init_participant_wf, needs_workers
from .planning import fetch_atlas, plan_study
from .summary import log_some, summarize

LOGGER = logging.getLogger(__name__)


def run_participant(args: argparse.Namespace, resources: Resources, start: Callable[[], None]) -> int:
    """Run the level and return its exit code. `start` creates the output folder, once nothing stands in the way."""
    started = time.time()
    _check_model_options(args)
    jobs, study, selection = plan_study(args)
    if args.dry_run:
        _describe(jobs, study)
        return dry_run(jobs, study)
    model = args.model and StoredModel(args.model, demographics(args), frozenset(job.scan.name for job in jobs))
    code = _run(jobs, selection.subjects, study, resources, model, start, started)
    command = shlex.join(["bids_mrgan", str(args.bids_dir), str(args.out_dir), "group", *carried_over(args)])
    print(f"When every subject is done, harmonize and report with:\n  {command}", flush=True)
    return code


def _run(
    jobs: Sequence[Job],
    labels: Sequence[str],
    study: Study,
    resources: Resources,
    model: StoredModel | None,
    start: Callable[[], None],
    started: float,
) -> int:
    earlier = reruns.earlier_records(study.out_dir, labels)
    checked = progress(jobs, "Checking earlier results", unit="scan")
    current = {job.scan.name for job in checked if reruns.is_current(earlier.get(job.scan.name), job, study)}
    pending = [job for job in jobs if job.scan.name not in current]
    fetch_atlas(pending, study)
    start()
    _describe(jobs, study)
    if current:
        LOGGER.info("Up to date already: %s.", counted(len(current), "scan"))
    reruns.remove_drafts(study.out_dir, (job.scan.name for job in jobs), started)
    changed = _withdraw(jobs, pending, earlier, study)
    others = {job.scan.participant_id for job in jobs} - changed
    subjects = sorted(changed | {one for one in others if model or not report_is_current(study.out_dir, one)})
    results: dict[str, Any] = {}
    if subjects:
        workflow = init_participant_wf(pending, subjects, study, resources, model)
        results = run_graph(workflow, resources, parallel=needs_workers(workflow, subjects), what="Scans and reports")
    outcomes = [outcome for name, batch in results.items() if name.startswith("scans") for outcome in batch]
    outcomes += [Outcome(earlier[name]) for name in current]
    code = summarize(sorted(outcomes, key=lambda outcome: outcome.record.scan))
    return max(code, _summarize_model(results["harmonize"])) if model else code


def _withdraw(jobs: Sequence[Job], pending: Sequence[Job], earlier: dict[str, ScanRecord], study: Study) -> set[str]:
    """Take back every result that is out of date, and return the subjects affected."""
    retired = reruns.retire(earlier.values(), jobs, study)
    log_some(logging.WARNING, [f"{record.scan} is now excluded. {record.reason}" for record in retired])
    altered = {record.scan for record in retired}
    altered |= {job.scan.name for job in pending if not reruns.was_attempted(earlier.get(job.scan.name), job, study)}
    if altered and (folder := withdraw_group_results(study.out_dir, altered)):
        LOGGER.warning("The group report and its tables used scans that have changed. They are now in %s", folder)
    for job in progress(pending, "Preparing", unit="scan"):
        reruns.reset(job, earlier.get(job.scan.name), study)
    write_parcels(study.out_dir, study.atlas.parcels)
    if altered and (study.out_dir / "group.html").exists():
        LOGGER.info("The group report will include the new scans once the group level is run again.")
    return {job.scan.participant_id for job in pending} | {record.participant_id for record in retired}


def _check_model_options(args: argparse.Namespace) -> None:
    if args.add_sites:
        raise UsageError("--add-sites learns from all of a site's scans, so it belongs to the group level.")
    if args.model:
        description_path(args.model)


def _describe(jobs: Sequence[Job], study: Study) -> None:
    runs = [run for job in jobs for run in job.scan.runs]
    spaces = Counter("parcel series" if run.kind == "series" else run.space for run in runs if not run.problem)
    subjects = counted(len({job.scan.participant_id for job in jobs}), "subject")
    found = ", ".join(f"{counted(count, 'run')} in {space}" for space, count in spaces.most_common())
    LOGGER.info("Found %s of %s: %s.", counted(len(jobs), "scan"), subjects, found or "none usable")
    if len(spaces) > 1:
        LOGGER.warning("No one space has every run. If the space differs by site, it adds to the site effect.")
    if "parcel series" in spaces and study.denoising != Denoising():
        LOGGER.warning("Parcel series count as denoised, so the denoising options do not apply to them.")


def _summarize_model(applied: Any) -> int:
    log_some(logging.WARNING, applied.warnings)
    log_some(logging.ERROR, [f"{scan} is not harmonized: {reason}" for scan, reason in applied.skipped.items()])
    LOGGER.info("Harmonized with %s: %s.", applied.method, counted(len(applied.paths), "scan"))
    return DataError.exit_code if applied.skipped else 0
