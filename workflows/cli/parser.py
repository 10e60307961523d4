"""The command line of the BIDS App. Nothing here imports a numerical library."""

import argparse
import math
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn, TypeVar

from bids_mrgan import __version__
from bids_mrgan.errors import UsageError

LEVELS = ("participant", "group")
N = TypeVar("N", int, float)


class Parser(argparse.ArgumentParser):
    """Raises `UsageError` where argparse would exit with 2, which BEP027 reserves."""

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See `{self.prog} --help`.")


def absolute_path(text: str) -> Path:
    """An argument type. Nipype runs each node in a folder of its own, so no path may stay relative."""
    return Path(text).expanduser().resolve()


def number(kind: type[N], low: float = 0, high: float = math.inf) -> Callable[[str], N]:
    """An argument type for a finite number from `low` to `high`."""

    def convert(text: str) -> N:
        value = kind(text)
        if not (math.isfinite(value) and low <= value <= high):
            allowed = f"at least {low}" if high == math.inf else f"from {low} to {high}"
            raise argparse.ArgumentTypeError(f"must be {allowed}, not {text}")
        return value

    convert.__name__ = kind.__name__
    return convert


def build_parser() -> Parser:
    from . import group_options, participant_options

    parser = Parser(
        prog="bids_mrgan",
        usage="%(prog)s BIDS_DIR OUT_DIR {participant,group} [options]",
        description="Parcel connectivity from preprocessed fMRI, with the site effect removed and development kept.",
    )
    parser.add_argument(
        "bids_dir",
        metavar="BIDS_DIR",
        type=absolute_path,
        help="output of fMRIPrep, NiBabies or XCP-D, or parcel time series; never written to",
    )
    parser.add_argument("out_dir", metavar="OUT_DIR", type=absolute_path, help="where the results go")
    parser.add_argument(
        "analysis_level",
        metavar="{participant,group}",
        help="participant makes each scan's matrix; group then harmonizes them all and reports",
    )
    participant_options.add_options(parser)
    group_options.add_options(parser)
    _add_resource_options(parser)
    return parser


def _add_resource_options(parser: Parser) -> None:
    group = parser.add_argument_group("resources")
    group.add_argument(
        "--nprocs", "--n_cpus", type=number(int, 1), metavar="N", help="processors (default: the job's allocation)"
    )
    group.add_argument(
        "--mem-mb", "--mem_mb", type=number(int, 1), metavar="MB", help="memory (default: the job's allocation)"
    )
    group.add_argument(
        "-w", "--work-dir", type=absolute_path, metavar="DIR", help="for temporary files (default: OUT_DIR/.work)"
    )
    group.add_argument(
        "--nipype-plugin-file", type=absolute_path, metavar="FILE", help="YAML with a Nipype plugin and its plugin_args"
    )
    group.add_argument("-v", "--verbose", action="count", default=0, help="show every detail that the log keeps")
    group.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
