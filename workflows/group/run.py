"""The group level, from its options to its report."""

import argparse
import logging
from collections.abc import Callable
from functools import partial

from nipype import Workflow

from bids_mrgan.analysis.tables import write_scans
from bids_mrgan.cohort.models import model_id
from bids_mrgan.cohort.study import Study, assemble
from bids_mrgan.errors import DataError, UsageError
from bids_mrgan.evaluate.output import set_outdated_aside
from bids_mrgan.harmonize.mrgan.distributed import is_writer
from bids_mrgan.reports.subject.page import report_is_current, update_reports
from bids_mrgan.wording import counted, some

from ..options.group import group_settings
from ..runtime.graph import add_step, run_graph
from ..runtime.resources import Resources, limit_threads
from . import steps
from .cache import Checksums, remove_older
from .fitting import assist, copy_model, fit_method, is_judged
from .housekeeping import clear_outdated, clear_results, link_pooled, only_writer
from .job import Job, work_folder

LOGGER = logging.getLogger(__name__)
_REPORTS_A_STEP = 100
_SITE_BYTES = 128  # for each matrix entry: the least that Transport's summary of a site takes


def run_group(args: argparse.Namespace, resources: Resources, start: Callable[[], None]) -> int:
    """`start` opens the output folder and its log, once the study is known to be sound."""
    settings, work = group_settings(args), work_folder(resources.work_dir, args.out_dir)
    checksums = Checksums(work)
    study = assemble(args.bids_dir, args.out_dir, settings, checksums)
    job = Job(study, args.out_dir, work, model_id(settings.model) if settings.model else None)
    _check_machine(study, resources)
    if args.dry_run:
        _describe(study)
        return 0
    if not is_writer():
        if steps.published(job) is None:
            assist(job, judged=is_judged(job))
        return 0
    start()
    _describe(study)
    with only_writer(job.out_dir):
        checksums.save()
        found = _update(job, resources)
        _refresh_subject_reports(job, resources)
    for text in found:
        LOGGER.warning(text)
    print(f"Report: {job.out_dir / 'group.html'}")
    if study.spoilt:
        raise DataError(
            f"The results leave out {counted(len(study.spoilt), 'scan')} whose matrix is missing or older than its "
            f"input: {some(study.spoilt)}. Run the participant level again, then the group level."
        )
    return 0


def _check_machine(study: Study, resources: Resources) -> None:
    """Refuse now, before any earlier result is removed, what the fit would fail on later."""
    if "mrgan" in study.methods and study.settings.device != "auto":
        from bids_mrgan.nn.device import resolve_device

        resolve_device(study.settings.device)
    sites, parcels = study.table["site"].nunique(), len(study.parcels)
    needed = _SITE_BYTES * sites * parcels**2 / 2**20
    if (
        set(study.methods) - {"combat"}
        and not study.settings.model
        and not resources.plugin
        and needed > resources.mem_mb
    ):
        raise UsageError(
            f"Fitting {counted(sites, 'site')} of {parcels} parcels takes over {needed:,.0f} MB, and this job has "
            f"{resources.mem_mb:,}. Check --site-column, give the job more memory, or use --method combat."
        )


def _update(job: Job, resources: Resources) -> list[str]:
    """Remove what is outdated, then make what is missing. Returns what should worry the reader."""
    _prepare(job)
    found = steps.published(job)
    if found is None:
        clear_results(job.out_dir)
        write_scans(job.out_dir / "group", job.study.roster.table, job.study)
    clear_outdated(job)
    if found is None:
        found = run_graph(init_group_wf(job), resources)["publish"]
    else:
        LOGGER.info("The models, tables and report are up to date.")
        for method in job.study.methods:
            steps.harmonize(job, method, summarized=False)
    job.stack.path.unlink(missing_ok=True)
    if moved := set_outdated_aside(job.out_dir):
        LOGGER.info(
            "These age predictions were of an earlier study, and are now in evaluate/superseded: %s", some(moved)
        )
    return found


def _prepare(job: Job) -> None:
    job.tidy()
    link_pooled(job)
    if job.study.settings.model:
        # --model may name the output's own model, which extending would move aside.
        copy_model(job.study.settings.model, job.stored_dir)
        remove_older(job.stored_dir)


def _refresh_subject_reports(job: Job, resources: Resources) -> None:
    """They show each scan's harmonized matrices, so they follow those. A pooled dataset's are never touched."""
    scans = job.study.roster.table
    subjects = scans["participant_id"][scans["root"] == job.out_dir].unique()
    stale = [subject for subject in subjects if not report_is_current(job.out_dir, subject)]
    workflow = Workflow("subject_reports")
    for start in range(0, len(stale), _REPORTS_A_STEP):
        batch = stale[start : start + _REPORTS_A_STEP]
        add_step(workflow, f"from_{start}", update_reports, out_dir=job.out_dir, subjects=batch)
    if parallel := len(stale) > 2 * _REPORTS_A_STEP:
        limit_threads(1)  # for the workers, which share the processors
    if stale:
        run_graph(workflow, resources, parallel=parallel, what="Subject reports")


def _describe(study: Study) -> None:
    table = study.table
    LOGGER.info(
        "Using %s of %s: %s at %s, aged %.3g to %.3g years",
        f"{len(table):,}",
        counted(len(study.roster.table), "scan"),
        counted(table["subject"].nunique(), "subject"),
        counted(table["site"].nunique(), "site"),
        table["age"].min(),
        table["age"].max(),
    )
    for site, scans in table.groupby("site"):
        parts = [counted(len(scans), "scan"), f"{scans['age'].min():.3g} to {scans['age'].max():.3g} years"]
        parts += [f"{scans['fit'].sum()} to fit on"] * bool(study.settings.fit_on)
        for name in study.coding.levels:
            counts = study.traits[name][scans.index].fillna("n/a").value_counts().sort_index()
            parts.append(f"{name} " + " / ".join(f"{count} {value}" for value, count in counts.items()))
        LOGGER.info("  %s: %s", site, ", ".join(parts))
    if study.methods and not study.settings.model:
        protected = ", ".join(["age", *study.coding.names])
        LOGGER.info("Reference site: %s. Covariates: %s.", study.training.reference_site, protected)
    for text in study.notes.facts:
        LOGGER.info(text)
    for text in study.notes.warnings:
        LOGGER.warning(text)


def init_group_wf(job: Job) -> Workflow:
    """Fit, apply and judge each method, then report."""
    workflow, judged = Workflow("group"), is_judged(job)
    step = partial(add_step, workflow, job=job)
    # MR-GAN goes first and alone: torchrun's other ranks wait for it, and it wants every processor.
    fits = (
        {"mrgan": step("fit_mrgan", fit_method, method="mrgan", judged=judged)} if "mrgan" in job.study.methods else {}
    )
    raw = step("summary_raw", steps.summarize_raw, after=dict(fits))
    results = [raw, step("quality", steps.assess_quality, after={"summary": raw})]
    if judged:
        results.append(step("verdict_raw", steps.judge_method, after={"raw": raw}, method="raw"))
    for method in job.study.compared:
        fit = fits.get(method) or step(f"fit_{method}", fit_method, after={"raw": raw}, method=method, judged=judged)
        results.append(step(f"summary_{method}", steps.harmonize, after={"fit": fit, "raw": raw}, method=method))
        if judged:
            results.append(step(f"verdict_{method}", steps.judge_method, after={"fit": fit, "raw": raw}, method=method))
    step("publish", steps.publish, after={node.name: node for node in results})
    return workflow
