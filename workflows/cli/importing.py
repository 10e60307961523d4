"""`mrgan import`: the way in for other tools' parcel series and matrices."""

import argparse
import shlex
from typing import Any

from bids_mrgan.denoise.settings import Denoising

from ..options.values import absolute_path, number


def add_parser(subparsers: Any) -> None:
    summary = "lay out other tools' parcel series or matrices as a dataset for the participant level"
    parser = subparsers.add_parser("import", help=summary, description=f"{summary.capitalize()}.")
    add = parser.add_argument
    add(
        "table",
        metavar="TABLE",
        type=absolute_path,
        help="a row for each file: participant_id, path, and optionally session_id, task, run, tr, frames, kind "
        "(series, r or z), variable, outliers and temporal_mask; other columns become the demographics",
    )
    add("folder", metavar="DIR", type=absolute_path, help="where the dataset goes: a new folder, or an earlier import")
    add(
        "--atlas-labels",
        type=absolute_path,
        metavar="TSV",
        help="the parcels: index, name and optionally network (default: the first file's columns, with no networks)",
    )
    add("--frames-in", choices=("rows", "columns"), help="for series whose files do not show which axis is time")
    add(
        "-f",
        "--fd-thresh",
        type=number(float),
        default=Denoising.fd_thresh,
        metavar="MM",
        help="which of DCAN's motion masks to censor by; 0 turns all censoring off (default: %(default)s)",
    )
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    from bids_mrgan.exchange.importing import ImportSettings, import_study

    import_study(args.table, args.folder, ImportSettings(args.atlas_labels, args.frames_in, args.fd_thresh))
    print(f"Go on with:\n  bids_mrgan {shlex.quote(str(args.folder))} OUT_DIR participant")
