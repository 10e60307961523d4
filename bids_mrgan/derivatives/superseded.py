"""Moving results that no longer hold out of the way. They may have been published, so they are never deleted."""

import json
from collections.abc import Iterable, Set
from contextlib import suppress
from pathlib import Path

from .names import sidecar_path, study_path


def set_aside(files: Iterable[Path], root: Path, target: Path) -> None:
    """Move `files`, in that order, from under `root` to the same places under `target`."""
    for file in files:
        moved = target / file.relative_to(root)
        moved.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):  # another job of the array got there first
            file.replace(moved)


def withdraw_group_results(out_dir: Path, scans: Set[str]) -> Path | None:
    """Set the group report and its tables aside if they used any of `scans`, and say where they went."""
    try:
        stored = json.loads(study_path(out_dir).read_bytes())
        used, key = stored["scans"]["scan"], int(stored["key"], 16)
        files = [out_dir / name for name in stored["files"] if name.startswith("group") and ".." not in name]
    except (FileNotFoundError, ValueError, LookupError, TypeError):
        return None
    if scans.isdisjoint(used):
        return None
    target = out_dir / "group" / "superseded" / f"{key:016x}"
    sidecars = [sidecar_path(file) for file in files if file.suffix == ".tsv"]
    # The list goes last, so that a job that is killed on the way can finish this.
    set_aside([*files, *sidecars, study_path(out_dir)], out_dir, target)
    return target
