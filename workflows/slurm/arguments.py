"""The command line of each level, from that of `mrgan slurm`."""

import argparse
from collections.abc import Collection

from ..options.values import spelled

# The group level applies a stored model to every scan, so the array need not.
_NOT_FOR_ARRAY = ("participant_label", "model", "add_sites", "device")
_NOT_FOR_GROUP = ("bids_filter_file",)


def participant_arguments(args: argparse.Namespace) -> list[str]:
    """Without the subjects, which each task adds."""
    return [*_command_line(args, "participant", _NOT_FOR_ARRAY), *_allocation(args.nprocs, args.mem_mb)]


def group_arguments(args: argparse.Namespace) -> list[str]:
    device = ["--device=cuda"] if args.gpu and args.device == "auto" else []
    return [*_command_line(args, "group", _NOT_FOR_GROUP), *device, *_allocation(args.group_nprocs, args.group_mem_mb)]


def study_arguments(args: argparse.Namespace) -> list[str]:
    """Everything that describes the study, for the checks."""
    return _command_line(args, "participant", ())


def _command_line(args: argparse.Namespace, level: str, left_out: Collection[str]) -> list[str]:
    """Written from the parsed values, in which every path is absolute."""
    words = [str(args.bids_dir), str(args.out_dir), level]
    for action in args.passed_on:
        value = getattr(args, action.dest)
        if value != action.default and action.dest not in (*left_out, "dry_run"):
            words += spelled(next(flag for flag in action.option_strings if flag.startswith("--")), value)
    return words + ([f"--work-dir={args.work_dir}"] if args.work_dir else [])


def _allocation(nprocs: int, mem_mb: int) -> list[str]:
    # A container with a clean environment cannot see Slurm's variables.
    return [f"--nprocs={nprocs}", f"--mem-mb={mem_mb}"]
