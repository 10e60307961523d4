"""What the participant level has to do in an output folder. Nothing here knows of Nipype."""

import argparse
import logging
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from bids_mrgan.atlas.volumes import WARP_GB
from bids_mrgan.cohort.chart_files import centiles_path
from bids_mrgan.demographics.settings import Demographics
from bids_mrgan.denoise.settings import Denoising
from bids_mrgan.derivatives.dataset import write_parcels
from bids_mrgan.derivatives.names import description_of_atlas
from bids_mrgan.derivatives.records import ScanRecord
from bids_mrgan.derivatives.results import table_result, withdraw_group
from bids_mrgan.derivatives.store import Store
from bids_mrgan.errors import UsageError
from bids_mrgan.files.atomic import write_json
from bids_mrgan.progress import progress
from bids_mrgan.reports.subject.page import withdraw_reports
from bids_mrgan.scans import reruns
from bids_mrgan.scans.settings import ScanJob, ScanSettings
from bids_mrgan.wording import counted

from ..options.group import demographics
from ..runtime.resources import in_batches
from .planning import fetch_atlas, plan_study
from .summary import log_some

LOGGER = logging.getLogger(__name__)
BATCH = 50  # scans of parcel series, or reports: a node costs about as much as one of them
_FORMS = {"series": "parcel series", "matrix": "matrices"}
_RUN_GB = 0.4  # a process that reads a volume in blocks of frames peaks at 0.3


@dataclass(frozen=True)
class ParticipantPlan:
    """The scans that were selected.

    Attributes
    ----------
    pending : list of ScanJob
        Those to process.
    records : dict of ScanRecord
        By scan. After `prepare`, only those of the scans that need no processing.
    stale_reports : list of str
        The participants whose reports are to be written, once `prepare` has found them.
    """

    study: ScanSettings
    demographics: Demographics
    store: Store
    jobs: Sequence[ScanJob]
    pending: Sequence[ScanJob]
    records: dict[str, ScanRecord]
    started: float
    stale_reports: Sequence[str] = ()

    @property
    def has_images(self) -> bool:
        return not all(job.is_denoised for job in self.pending)

    @property
    def run_gb(self) -> float:
        """The memory that one run takes while it is processed."""
        return WARP_GB if any(run.is_warped for job in self.pending for run in job.scan.runs) else _RUN_GB

    def batches(self, processors: int) -> list[Sequence[ScanJob]]:
        """The pending scans, dealt among nodes."""
        if len(self.pending) <= processors and all(
            run.kind != "gifti" for job in self.pending for run in job.scan.runs
        ):
            return [self.pending]  # threads will do, and share one copy of the libraries
        return in_batches(self.pending, 1 if self.has_images else BATCH, processors)


def plan_participant(args: argparse.Namespace) -> ParticipantPlan:
    """Find the scans, and which of them are current. Nothing is written to the output folder."""
    started, store = time.time(), Store(args.out_dir)
    check_model_options(args)
    jobs, study, selection = plan_study(args)
    earlier = reruns.earlier_records(study.out_dir, selection.subjects)
    checked = progress(jobs, "Checking earlier results", unit="scan")
    pending = [job for job in checked if not reruns.is_current(store, earlier.get(job.scan.name), job, study)]
    fetch_atlas(pending, study)
    return ParticipantPlan(study, demographics(args), store, jobs, pending, earlier, started)


def prepare(plan: ParticipantPlan) -> ParticipantPlan:
    """Set aside what is out of date and bring back what is wanted again. Returns the plan of what is left to do."""
    study, store, earlier = plan.study, plan.store, plan.records
    describe(plan.jobs, study)
    reruns.remove_drafts(store, (job.scan.name for job in plan.jobs), plan.started)
    retired = reruns.retire(store, earlier.values(), plan.jobs, study)
    log_some(logging.WARNING, [f"{record.scan} is now excluded. {record.reason}" for record in retired])
    altered = {record.scan for record in retired}
    altered |= {
        job.scan.name for job in plan.pending if not reruns.was_attempted(earlier.get(job.scan.name), job, study)
    }
    for path in (centiles_path(store.root, scan) for scan in altered):
        if path.exists():
            store.set_aside(table_result(path))
    if altered and withdraw_group(store, altered):
        LOGGER.warning("The group report used scans that have changed, so it is set aside. Run the group level again.")
    elif altered and (store.root / "group.html").exists():
        LOGGER.info("The group report will include the new scans once the group level is run again.")
    records = {job.scan.name: earlier.get(job.scan.name) for job in plan.jobs}
    for job in progress(plan.pending, "Preparing", unit="scan"):
        records[job.scan.name] = reruns.renew(store, job, records[job.scan.name], study)
    write_parcels(store.root, study.atlas.parcels)
    write_json(description_of_atlas(store.root, study.atlas.label), study.atlas.description)
    subjects = {job.scan.participant_id for job in plan.jobs} | {record.participant_id for record in retired}
    stale = withdraw_reports(store, sorted(subjects))
    store.log_moves()
    if current := {scan: record for scan, record in records.items() if record}:
        LOGGER.info("Up to date already: %s.", counted(len(current), "scan"))
    pending = [job for job in plan.pending if job.scan.name not in current]
    return replace(plan, pending=pending, records=current, stale_reports=stale)


def check_model_options(args: argparse.Namespace) -> None:
    """Refuse now what applying --model would refuse after every scan."""
    if args.add_sites:
        raise UsageError("--add-sites learns from all of a site's scans, so it belongs to the group level.")


def describe(jobs: Sequence[ScanJob], study: ScanSettings) -> None:
    """Log what was found."""
    runs = [run for job in jobs for run in job.scan.runs]
    spaces = Counter(_FORMS.get(run.kind, run.space) for run in runs if not run.problem)
    subjects = counted(len({job.scan.participant_id for job in jobs}), "subject")
    found = ", ".join(f"{counted(count, 'run')} in {space}" for space, count in spaces.most_common())
    LOGGER.info("Found %s of %s: %s.", counted(len(jobs), "scan"), subjects, found or "none usable")
    if len(spaces) > 1 and not spaces.keys() <= set(_FORMS.values()):
        LOGGER.warning("No one space has every run. If the space differs by site, it adds to the site effect.")
    if spaces.keys() & _FORMS.values() and study.denoising != Denoising():
        LOGGER.warning("Parcel series and matrices count as denoised, so the denoising options do not apply to them.")
