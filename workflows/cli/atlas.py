"""`mrgan atlas`: download the atlas files ahead of an offline run."""

import argparse
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from bids_mrgan.atlas.catalog import DEFAULT, PARCELLATIONS
from bids_mrgan.errors import AppError, MissingInputError
from bids_mrgan.wording import counted

from ..options.values import absolute_path
from ..runtime.command import LOGGER

if TYPE_CHECKING:
    from bids_mrgan.atlas.files import Download
    from bids_mrgan.atlas.store import AtlasStore

_REMEDY = "Check the network and the folder, then try again."


def add_parser(subparsers: Any) -> None:
    summary = "download the atlas files, for machines without a network"
    parser = subparsers.add_parser("atlas", help=summary, description=summary.capitalize())
    parser.add_argument(
        "folder",
        metavar="DIR",
        nargs="?",
        type=absolute_path,
        help="where to put them (default: BIDS_MRGAN_ATLAS_DIR, or else your cache)",
    )
    parser.add_argument(
        "--for",
        dest="bids_dir",
        metavar="BIDS_DIR",
        type=absolute_path,
        help="also download the infant warps that this dataset needs, about 143 MB for each cohort",
    )
    parser.add_argument(
        "--atlas",
        nargs="+",
        action="extend",
        choices=("all", *PARCELLATIONS),
        metavar="NAME",
        help=f"only these, and fail without any: all, {', '.join(PARCELLATIONS)} (default: all, of which only "
        f"{DEFAULT} must arrive)",
    )
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    from bids_mrgan.atlas.store import AtlasStore
    from bids_mrgan.atlas.surface import MESH_FILES
    from bids_mrgan.inputs.discovery import choose_atlas, find_dataset
    from bids_mrgan.inputs.selection import RunFilter

    if args.bids_dir and not args.bids_dir.is_dir():
        raise MissingInputError(f"There is no folder {args.bids_dir}. Give --for the preprocessed dataset.")
    store = AtlasStore.at(args.folder)
    wanted = args.atlas if args.atlas and "all" not in args.atlas else [DEFAULT, *PARCELLATIONS]
    for name in dict.fromkeys(wanted):
        _fetch(store, name, PARCELLATIONS[name].files, is_needed=bool(args.atlas) or name == DEFAULT)
    _fetch(store, "The mesh for figures", MESH_FILES, is_needed="all" in (args.atlas or ()))
    scans = find_dataset(args.bids_dir, RunFilter(), choose_atlas(args.bids_dir, store)).scans if args.bids_dir else ()
    for cohort in sorted({run.cohort or "" for scan in scans for run in scan.runs if run.needs_cohort_warp}):
        print(f"The warp to MNIInfant cohort {cohort} is {store.cohort_warp(cohort)}")
    print(f"The atlas files are in {store.folder}\nUse them with --atlas-dir or BIDS_MRGAN_ATLAS_DIR.")


def _fetch(store: AtlasStore, name: str, files: Sequence[Download], *, is_needed: bool) -> None:
    """A mirror or a folder may have only some atlases, so the lack of one that was not asked for stops no other."""
    errors = []
    for file in files:
        try:
            store.fetch(file, _REMEDY)
        except AppError as error:
            if is_needed:
                raise
            errors.append(error)
    if errors:
        LOGGER.warning("%s lacks %s of %d. %s", name, counted(len(errors), "file"), len(files), errors[0])
