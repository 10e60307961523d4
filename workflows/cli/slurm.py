"""`mrgan slurm`: a participant job array and a group job that follows it."""

import argparse
import os
import re
from collections.abc import Callable
from typing import Any

from ..options import group as group_options
from ..options import participant as participant_options
from ..options.values import absolute_path, number


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "slurm",
        help="write, and on request submit, Slurm jobs for both levels",
        usage="%(prog)s BIDS_DIR OUT_DIR [options] [options of bids_mrgan]",
        description="Check a study, and write a Slurm job array for its unfinished subjects and a group job that "
        "follows it. The options in `bids_mrgan --help` are passed on to the level that they belong to.",
    )
    parser.add_argument("bids_dir", metavar="BIDS_DIR", type=absolute_path, help="the preprocessed dataset")
    parser.add_argument("out_dir", metavar="OUT_DIR", type=absolute_path, help="the scripts go in its logs/slurm/")
    parser.add_argument("--submit", action="store_true", help="also submit them; not possible from inside an image")
    _add_shared(parser.add_argument_group("both jobs"))
    _add_array(parser.add_argument_group("the participant array"))
    _add_group(parser.add_argument_group("the group job"))
    own = len(parser._actions)
    participant_options.add_options(parser)
    group_options.add_options(parser)
    passed_on = parser._actions[own:]
    for action in passed_on:
        action.help = argparse.SUPPRESS
    parser.set_defaults(run=run, passed_on=passed_on)


def run(args: argparse.Namespace) -> int:
    from ..slurm.run import run_slurm

    return run_slurm(args)


def _add_shared(group: argparse._ArgumentGroup) -> None:
    group.add_argument(
        "--image",
        type=absolute_path,
        default=os.environ.get("APPTAINER_CONTAINER") or os.environ.get("SINGULARITY_CONTAINER"),
        metavar="SIF",
        help="the Apptainer or Singularity image (default: the one that this runs in, or else none)",
    )
    group.add_argument(
        "--bind", type=absolute_path, action="append", default=[], metavar="DIR", help="a further folder to mount"
    )
    group.add_argument("--partition", type=_name, metavar="NAME", help="Slurm's partition (default: the cluster's)")
    group.add_argument("--account", type=_name, metavar="NAME", help="the account to charge (default: yours)")
    group.add_argument(
        "--sbatch",
        type=_option,
        action="append",
        default=[],
        metavar="OPTION",
        help="any other option of sbatch, as --sbatch=--qos=long; may be repeated",
    )
    group.add_argument(
        "-w", "--work-dir", type=absolute_path, metavar="DIR", help="for temporary files (default: OUT_DIR/.work)"
    )


def _add_array(group: argparse._ArgumentGroup) -> None:
    group.add_argument(
        "--batch-size", type=number(int, 1), default=10, metavar="N", help="subjects a task (default: %(default)s)"
    )
    group.add_argument("--max-running", type=number(int, 1), metavar="N", help="tasks at a time (default: no limit)")
    _add_allocation(group, "--", nprocs=4, mem_mb=8000, time="2:00:00")


def _add_group(group: argparse._ArgumentGroup) -> None:
    _add_allocation(group, "--group-", nprocs=8, mem_mb=16000, time="12:00:00")
    group.add_argument("--group-partition", type=_name, metavar="NAME", help="its own partition (default: --partition)")
    group.add_argument("--gpu", type=_name, nargs="?", const=True, metavar="TYPE", help="train on one GPU")
    group.add_argument(
        "--group-sbatch", type=_option, action="append", default=[], metavar="OPTION", help="--sbatch for it alone"
    )
    group.add_argument(
        "--allow-incomplete", action="store_true", help="run even if a task was stopped before it tried every scan"
    )


def _add_allocation(group: argparse._ArgumentGroup, prefix: str, nprocs: int, mem_mb: int, time: str) -> None:
    for name, kind, default, unit, text in (
        ("nprocs", number(int, 1), nprocs, "N", "processors"),
        ("mem-mb", number(int, 1), mem_mb, "MB", "memory"),
        ("time", _duration, time, "H:MM:SS", "time limit"),
    ):
        group.add_argument(prefix + name, type=kind, default=default, metavar=unit, help=f"{text} (default: {default})")


def _matching(pattern: str, expected: str) -> Callable[[str], str]:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise argparse.ArgumentTypeError(f"must be {expected}, not {text!r}")
        return text

    return check


_name = _matching(r"[\w.,+@-]+", "a name without spaces or quotes")
# Slurm reads 2:00 as two minutes, which nobody means.
_duration = _matching(r"\d+|\d+:\d\d:\d\d|\d+-\d+(:\d\d){0,2}", "minutes, H:MM:SS or DAYS-HOURS")
_option = _matching(r"--[a-z][a-z-]*(=[^\n\r'\\]+)?", "a long option of sbatch, such as --qos=long")
