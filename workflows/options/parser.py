"""The command line of the BIDS App. Nothing here imports a numerical library."""

import argparse
from typing import NoReturn

from bids_mrgan import __version__
from bids_mrgan.errors import UsageError

from . import group, participant
from .values import absolute_path, number

LEVELS = ("participant", "group")


class Parser(argparse.ArgumentParser):
    """Raises `UsageError` where argparse would exit with 2, which BEP027 reserves."""

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See `{self.prog} --help`.")


def build_parser() -> Parser:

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
    participant.add_options(parser)
    group.add_options(parser)
    _add_resource_options(parser)
    return parser


def _add_resource_options(parser: Parser) -> None:
    add = parser.add_argument_group("resources").add_argument
    add("--nprocs", "--n_cpus", type=number(int, 1), metavar="N", help="processors (default: the job's allocation)")
    add("--mem-mb", "--mem_mb", type=number(int, 1), metavar="MB", help="memory (default: the job's allocation)")
    add("-w", "--work-dir", type=absolute_path, metavar="DIR", help="for temporary files (default: OUT_DIR/.work)")
    add(
        "--nipype-plugin-file", type=absolute_path, metavar="FILE", help="YAML with a Nipype plugin and its plugin_args"
    )
    add("-v", "--verbose", action="count", default=0, help="show every detail that the log keeps")
    add("--version", action="version", version=f"%(prog)s {__version__}")
