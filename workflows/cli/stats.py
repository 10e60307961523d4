"""`mrgan stats`: one effect, tested on a group output."""

import argparse
import re
from typing import TYPE_CHECKING, Any

from bids_mrgan.harmonize.methods import DEFAULT_METHOD, METHODS
from bids_mrgan.inference.settings import MOST_PERMUTATIONS, RAW, Inference, Question

from ..options.values import absolute_path, number
from ..runtime.command import LOGGER, add_log_file
from ..runtime.resources import allocated_cpus, limit_threads

if TYPE_CHECKING:
    from bids_mrgan.inference.study import StudySample


def add_parser(subparsers: Any) -> None:
    summary = "test one effect on every edge, parcel and network pair, and write its tables and report"
    parser = subparsers.add_parser("stats", help=summary, description=f"{summary.capitalize()}.")
    add = parser.add_argument
    add("out_dir", metavar="OUT_DIR", type=absolute_path, help="the output of the group level")
    add(
        "--effect",
        required=True,
        metavar="COLUMN",
        help="age, any column of the participants table, or age:COLUMN for a difference between curves",
    )
    add(
        "--levels",
        nargs="+",
        metavar="LEVEL",
        help="the groups to compare, the baseline first (default: all, in sorted order)",
    )
    add(
        "--covariates",
        nargs="+",
        action="extend",
        metavar="COLUMN",
        help="columns to adjust for, beside age, site, motion and those that the group level protected",
    )
    add(
        "--method",
        type=str.lower,
        choices=(*METHODS, RAW),
        help=f"the matrices to test (default: {DEFAULT_METHOD}, or else those that the group level wrote)",
    )
    add(
        "--permutations",
        type=number(int, 1, MOST_PERMUTATIONS),
        default=Inference.permutations,
        metavar="N",
        help="the draws behind each family-wise p (default: %(default)s)",
    )
    add(
        "--threshold",
        type=number(float),
        default=Inference.threshold,
        metavar="P",
        help="the p under which an edge joins a component of the network-based statistic (default: %(default)s)",
    )
    add("--unweighted", action="store_true", help="give every scan the same weight, whatever its precision")
    add("--name", type=_name, help="of the report and its folder in OUT_DIR/stats (default: the effect)")
    add(
        "--participants",
        type=absolute_path,
        metavar="TABLE",
        help="the table that holds those columns (default: the group level's)",
    )
    add("--atlas-dir", type=absolute_path, metavar="DIR", help="the atlas folder, for the surface in the figures")
    add("--random-seed", type=number(int, 0, 2**32 - 1), default=0, metavar="N", help="for the draws (default: 0)")
    add("--nprocs", type=number(int, 1), metavar="N", help="processors (default: the job's allocation)")
    add(
        "-w",
        "--work-dir",
        type=absolute_path,
        metavar="DIR",
        help="for the cache; name the group level's (default: OUT_DIR/.work)",
    )
    parser.set_defaults(run=run)


def _name(text: str) -> str:
    if text != _file_name(text):
        raise argparse.ArgumentTypeError(f"must be up to 60 letters, digits and + . _ -, without .html, not {text!r}")
    return text


def _file_name(text: str) -> str:
    return re.sub(r"^\W|^$|[^\w+.-]|\.(?=html$)", "_", text.replace(":", "-by-")[:60])  # Windows forbids a colon


def run(args: argparse.Namespace) -> None:
    settings = Inference(args.permutations, args.threshold, not args.unweighted, args.random_seed)
    levels = args.levels and tuple(args.levels)
    question = Question(args.effect, tuple(args.covariates or ()), levels, args.method, args.participants)
    limit_threads(args.nprocs or allocated_cpus())
    from bids_mrgan.cohort.output import load_group
    from bids_mrgan.inference.study import sample_study

    study = sample_study(load_group(args.out_dir), question)
    add_log_file(args.out_dir, "stats")
    for text in study.notes.facts:
        LOGGER.info(text)
    _make(study, settings, args)


def _make(study: StudySample, settings: Inference, args: argparse.Namespace) -> None:
    """Leave the report and its folder in place, and print what it says."""
    from bids_mrgan.atlas.store import AtlasStore
    from bids_mrgan.atlas.surface import load_surface
    from bids_mrgan.derivatives.results import cache_of
    from bids_mrgan.derivatives.stamps import result_key
    from bids_mrgan.derivatives.store import Result, Store, locked
    from bids_mrgan.files.reading import read_json
    from bids_mrgan.inference.output import find_in, findings_key, write_tables
    from bids_mrgan.reports.findings.page import SUMMARY, write_findings_report

    store, cache = Store(args.out_dir), cache_of(args.out_dir, args.work_dir)
    folder = args.out_dir / "stats" / (args.name or _file_name(study.sample.fitted.effect.name))
    surface = load_surface(study.group.parcels, AtlasStore.at(args.atlas_dir))
    key = result_key(findings_key(study, settings), surface is None)
    result = Result(folder.with_name(f"{folder.name}.html"), key, [folder], study.group.key)

    def write() -> None:
        found = [find_in(study, source, settings, cache) for source in study.sources]
        for place, source, own in zip((folder, folder / RAW), study.sources, found, strict=False):
            write_tables(place, study, source, own, settings)
        write_findings_report(result.path, folder, study, found, settings, surface)

    with locked(cache.root / f"stats-{folder.name}.lock", wait=True):
        store.make(result, write)
    store.log_moves()
    summary = read_json(folder / SUMMARY)
    for text in summary["Warnings"]:
        LOGGER.warning(text)
    print("\n".join([*summary["Finding"], f"Report: {result.path}"]))
