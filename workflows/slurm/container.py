"""Where the jobs' commands run: in an image with the study's folders mounted, or in this Python."""

import argparse
import os
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from bids_mrgan.errors import MissingInputError

RUNTIMES = ("apptainer", "singularity")


@dataclass(frozen=True)
class Container:
    """Every folder is mounted under its own name, so paths mean the same inside and out. `image` may be None."""

    image: Path | None
    folders: tuple[Path, ...]
    read_only: Path
    variables: tuple[str, ...]

    @property
    def python(self) -> list[str]:
        return ["python" if self.image else sys.executable, "-P", "-m"]

    def options(self, *, gpu: bool = False) -> list[str]:
        """What goes between `apptainer` and the command."""
        mounts = [word for folder in self.folders for word in _mount(folder, folder == self.read_only)]
        return ["exec", "--cleanenv", *["--nv"] * gpu, *mounts, str(self.image)]

    def existing(self) -> Container:
        """Without the output and work folders, if they are yet to be made."""
        return replace(self, folders=tuple(folder for folder in self.folders if folder.exists()))

    def sees(self, path: Path) -> bool:
        return self.image is None or any(map(path.is_relative_to, self.folders))


def is_inside_image() -> bool:
    """Whether this process runs under Apptainer or Singularity."""
    return any(os.environ.get(f"{runtime.upper()}_CONTAINER") for runtime in RUNTIMES)


def container_for(args: argparse.Namespace) -> Container:
    """The container that sees every path among the options. One that does not exist is refused."""
    named = {action.option_strings[-1]: getattr(args, action.dest) for action in args.passed_on}
    paths = {flag: path for flag, path in named.items() if isinstance(path, Path)}
    image = [] if is_inside_image() or not args.image else [("--image", args.image)]
    for flag, path in (("BIDS_DIR", args.bids_dir), *paths.items(), *image, *(("--bind", one) for one in args.bind)):
        # Without an image, the atlas folder is filled as it is needed.
        if not path.exists() and (flag != "--atlas-dir" or args.image):
            raise MissingInputError(f"There is no {path} ({flag}). Check the path, and in a container its mount.")
    stores = _stores(args)
    needed = [*paths.values(), *args.bind, *stores.values(), *_pooled(args)]
    # A file's whole folder, for the sidecars and session tables beside it.
    inputs = {path.parent if path.is_file() and len(path.parents) > 1 else path for path in needed}
    written = _outermost({args.out_dir, args.work_dir or args.out_dir})
    others = [path for path in _outermost(inputs) if not any(map(path.is_relative_to, (args.bids_dir, *written)))]
    variables = tuple(f"{name}={path}" for name, path in stores.items())
    return Container(args.image, tuple(sorted({args.bids_dir, *written, *others})), args.bids_dir, variables)


def _stores(args: argparse.Namespace) -> dict[str, Path]:
    """The folders of atlas files that the environment names. An image has its own atlas."""
    names = ["TEMPLATEFLOW_HOME"] + ([] if args.image else ["BIDS_MRGAN_ATLAS_DIR"])
    named = {name: Path(os.environ[name]).resolve() for name in names if os.environ.get(name)}
    return {name: path for name, path in named.items() if path.is_dir() or not args.image}


def _pooled(args: argparse.Namespace) -> list[Path]:
    if not args.pool:
        return []
    from bids_mrgan.cohort.datasets import main_dataset, read_pool

    from ..options.group import demographics

    datasets = read_pool(args.pool, main_dataset(args.bids_dir, args.out_dir, demographics(args)))
    paths = [path for one in datasets for path in (one.root, one.source, one.demographics.participants) if path]
    if absent := [path for path in paths if not path.exists()]:
        raise MissingInputError(f"There is no {absent[0]}, which {args.pool} names. Correct that table.")
    return paths


def _outermost(paths: set[Path]) -> set[Path]:
    return {path for path in paths if paths.isdisjoint(path.parents)}


def _mount(folder: Path, read_only: bool) -> list[str]:
    if set(',:"\\').isdisjoint(str(folder)):
        return ["--bind", f"{folder}:{folder}{':ro' * read_only}"]
    # --bind cannot spell these. --mount, which is newer, takes a row of CSV.
    escaped = str(folder).replace('"', '""')
    return ["--mount", f'type=bind,"src={escaped}","dst={escaped}"{",ro" * read_only}']
