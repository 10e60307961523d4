"""`bids_mrgan BIDS_DIR OUT_DIR participant`."""

import argparse
import logging
import shlex
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path

from bids_mrgan.scans.processing import Outcome

from ..options.group import carried_over
from ..runtime.resources import Resources
from .dry_run import dry_run
from .plan import ParticipantPlan, check_model_options, describe, plan_participant, prepare
from .planning import plan_study
from .summary import summarize

LOGGER = logging.getLogger(__name__)


def run_participant(args: argparse.Namespace, resources: Resources, start: Callable[[], None]) -> int:
    """Run the level and return its exit code. `start` creates the output folder, once nothing stands in the way."""
    if args.dry_run:
        check_model_options(args)
        jobs, study, _ = plan_study(args)
        describe(jobs, study)
        return dry_run(jobs, study)
    plan = plan_participant(args)
    start()
    plan = prepare(plan)
    if plan.pending or plan.stale_reports or args.model:
        code = _run_workflow(plan, args.model, resources)
    else:
        code = summarize([Outcome(record) for record in plan.records.values()], plan.study)
    command = shlex.join(["bids_mrgan", str(args.bids_dir), str(args.out_dir), "group", *carried_over(args)])
    print(f"When every subject is done, harmonize and report with:\n  {command}", flush=True)
    return code


def _run_workflow(plan: ParticipantPlan, model: Path | None, resources: Resources) -> int:
    from ..runtime.graph import run_workflow  # Nipype takes half a second to import
    from .workflow import init_scans_wf, write_plan

    batches, threads, fitting = plan.batches(resources.nprocs), 1, int(resources.mem_mb / 1024 / plan.run_gb)
    if plan.pending and not fitting:
        LOGGER.warning(
            "A run takes about %d MB, and --mem-mb, which counts megabytes, allows %d. Going on, one at a time.",
            *(1024 * plan.run_gb, resources.mem_mb),
        )
    if plan.has_images:
        import_module("bids_mrgan.denoise.clean")  # once, for every worker to share
        runs = max(sum(len(job.scan.runs) for job in batch) for batch in batches)
        threads = max(1, min(runs, resources.nprocs // len(batches), fitting))
    workers = resources.nprocs if len(batches) > 1 else 1
    workflow = init_scans_wf(model, threads=threads, mem_gb=threads * plan.run_gb, workers=workers)
    return run_workflow(workflow, resources, partial(write_plan, plan, resources.nprocs), "summary").exit_code
