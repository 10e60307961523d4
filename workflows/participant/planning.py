"""From the options to the scans that they select. Nothing here writes to the output folder."""

import argparse
import logging
from collections.abc import Sequence
from dataclasses import replace

from bids_mrgan.atlas.atlas import Atlas
from bids_mrgan.atlas.store import AtlasStore
from bids_mrgan.denoise.settings import Denoising, default_head_radius
from bids_mrgan.derivatives.names import entity
from bids_mrgan.inputs.discovery import InputDataset, choose_atlas, find_dataset
from bids_mrgan.inputs.names import TABLES
from bids_mrgan.inputs.selection import RunFilter
from bids_mrgan.scans.settings import ScanJob, ScanSettings

from ..options.group import demographics
from .model_atlas import ModelAtlas

LOGGER = logging.getLogger(__name__)


def plan_study(args: argparse.Namespace) -> tuple[list[ScanJob], ScanSettings, RunFilter]:
    """Find the scans that the options select, and fix the settings that they share."""
    denoising = _denoising(args)
    selection = RunFilter.from_options(
        args.participant_label, args.session_id, args.task_id, args.bids_filter_file, args.space
    )
    subcortex = args.subcortex.removeprefix("none")
    atlas = choose_atlas(args.bids_dir, AtlasStore.at(args.atlas_dir), args.atlas, args.atlas_labels, subcortex)
    dataset = _find_for_model(args, selection, atlas) if args.model else find_dataset(args.bids_dir, selection, atlas)
    has_images = not all(ScanJob(scan).is_denoised for scan in dataset.scans)
    if args.head_radius is None and has_images:
        denoising = replace(denoising, head_radius=default_head_radius(infant=dataset.infant))
    limits = args.min_time, args.min_coverage
    study = ScanSettings(
        args.bids_dir, args.out_dir, dataset.pipeline, dataset.atlas, denoising, *limits, dataset.infant
    )
    return _jobs(dataset, args), study, selection


def _find_for_model(args: argparse.Namespace, selection: RunFilter, atlas: Atlas) -> InputDataset:
    stored = ModelAtlas.read(args.model)
    if atlas.image or not atlas.table:  # a table alone takes its label from the series that are found
        stored.check(atlas)
    dataset = find_dataset(args.bids_dir, selection, atlas)
    stored.check(dataset.atlas)
    return dataset


def fetch_atlas(pending: Sequence[ScanJob], study: ScanSettings) -> None:
    """Get and check what the scans need now, so that a missing file stops the job at once."""
    _ = study.atlas.digest
    runs = [run for job in pending for run in job.scan.runs if run.kind not in TABLES and not run.problem]
    for space in {run.space for run in runs}:
        study.atlas.fetch(space)
    for cohort in sorted({run.cohort or "" for run in runs if run.needs_cohort_warp}):
        study.atlas.store.cohort_warp(cohort)


def _denoising(args: argparse.Namespace) -> Denoising:
    return Denoising(
        strategy=args.nuisance_regressors,
        dummy_scans=args.dummy_scans,
        fd_thresh=args.fd_thresh,
        head_radius=Denoising.head_radius if args.head_radius is None else args.head_radius,
        motion_filter_type=args.motion_filter_type,
        band_stop_min=args.band_stop_min,
        band_stop_max=args.band_stop_max,
        lower_bpf=args.lower_bpf,
        upper_bpf=args.upper_bpf,
    )


def _jobs(dataset: InputDataset, args: argparse.Namespace) -> list[ScanJob]:
    jobs = [ScanJob(scan) for scan in dataset.scans]
    if args.motion_filter_type != "age" or all(job.is_denoised for job in jobs):
        return jobs
    from bids_mrgan.demographics.sheets import ScanId
    from bids_mrgan.demographics.traits import scan_ages

    ids = [ScanId(entity(s.name, "sub") or "", entity(s.name, "ses"), entity(s.name, "task")) for s in dataset.scans]
    ages = scan_ages(ids, dataset.root, demographics(args), infant=dataset.infant)
    if known := [age for age in ages if age is not None]:
        LOGGER.info("Choosing the motion filter for ages from %.3g to %.3g years.", min(known), max(known))
    return [ScanJob(scan, age) for scan, age in zip(dataset.scans, ages, strict=True)]
