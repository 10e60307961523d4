"""The participant level's Nipype graph: batches of scans, a stored model if there is one, then reports."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from nipype import Node, Workflow

from bids_mrgan.demographics.settings import Demographics
from bids_mrgan.derivatives.records import read_records
from bids_mrgan.reports.subject.page import update_reports
from bids_mrgan.scans.processing import process_scans
from bids_mrgan.scans.study import Job, Study

from ..runtime.graph import add_step
from ..runtime.resources import Resources

if TYPE_CHECKING:
    from bids_mrgan.cohort.apply import Applied

T = TypeVar("T")
# A node costs about as much as one table of series does, and Nipype's scheduler slows with thousands of them.
_SERIES_BATCH = 50
_MOST_NODES = 250
_RUN_GB, _WARP_GB = 0.4, 2.0


@dataclass(frozen=True)
class StoredModel:
    """The model in `folder`, to be applied to `scans`."""

    folder: Path
    demographics: Demographics
    scans: frozenset[str]


def init_participant_wf(
    jobs: Sequence[Job], subjects: Sequence[str], study: Study, resources: Resources, model: StoredModel | None = None
) -> Workflow:
    """Process `jobs`, and bring the reports of `subjects` up to date.

    Nodes named `scans*` return a list of `Outcome`, and the node `harmonize` an `Applied`.
    """
    workflow = Workflow("participant")
    has_images = not all(job.is_series for job in jobs)
    if has_images:
        import_module("bids_mrgan.denoise.clean")  # once, for every worker to share
    batches = _batches(jobs, 1 if has_images else _SERIES_BATCH, resources.nprocs)
    if len(jobs) <= resources.nprocs and all(run.kind != "gifti" for job in jobs for run in job.scan.runs):
        batches = [jobs] if jobs else []  # threads will do, and share one copy of the libraries
    node_of: dict[str, dict[str, Node]] = {subject: {} for subject in subjects}
    for number, batch in enumerate(batches):
        memory = _WARP_GB if any(run.is_warped for job in batch for run in job.scan.runs) else _RUN_GB
        runs = sum(len(job.scan.runs) for job in batch) if has_images else 1
        threads = max(1, min(runs, resources.nprocs // len(batches), int(resources.mem_mb / 1024 / memory)))
        name, call = f"scans{number:04}", partial(process_scans, batch, study, threads)
        node = add_step(workflow, name, call, n_procs=threads, mem_gb=threads * memory)
        for job in batch:
            node_of[job.scan.participant_id][name] = node
    if model:
        every = {name: node for nodes in node_of.values() for name, node in nodes.items()}
        node = add_step(workflow, "harmonize", harmonize, after=every, mem_gb=1, model=model, study=study)
        node_of = {subject: {"applied": node} for subject in subjects}
    for number, group in enumerate(_batches(subjects, _SERIES_BATCH, resources.nprocs)):
        after = {name: node for subject in group for name, node in node_of[subject].items()}
        add_step(workflow, f"reports{number:04}", update_reports, after=after, out_dir=study.out_dir, subjects=group)
    return workflow


def needs_workers(workflow: Workflow, subjects: Sequence[str]) -> bool:
    """Whether there is enough to do to repay starting processes."""
    return "scans0001" in workflow.list_node_names() or len(subjects) > _SERIES_BATCH


def harmonize(model: StoredModel, study: Study, **_finished: object) -> "Applied":
    from bids_mrgan.cohort.apply import apply_stored_model

    subjects = sorted({scan.partition("_")[0] for scan in model.scans})
    records = [own for subject in subjects for own in read_records(study.out_dir, subject) if own.scan in model.scans]
    return apply_stored_model(model.folder, records, study.bids_dir, study.out_dir, model.demographics)


def _batches(items: Sequence[T], size: int, workers: int) -> list[Sequence[T]]:
    """Batches of about `size`: smaller to keep `workers` busy, larger to keep the graph small."""
    size = max(1, min(size, math.ceil(len(items) / workers)), math.ceil(len(items) / max(_MOST_NODES, 4 * workers)))
    return [items[start : start + size] for start in range(0, len(items), size)]
