"""The results that both levels and the later tools have to know of, and what leaves with what."""

import hashlib
import json
from collections.abc import Iterable, Sequence, Set
from pathlib import Path

from . import names
from .stamps import checksum
from .store import Result, Store, locked

# The folders of the tools that analyse a finished study, and the files of theirs that release 0.1.0 left there.
ANALYSES = {"evaluate": ("*_scores.tsv", "*_predictions.tsv"), "stats": ()}


def cache_of(out_dir: Path, work_dir: Path | None = None) -> Store:
    """The cache of an output folder. Several may share one `work_dir`, which is `.work` in it by default."""
    work_dir = work_dir or names.work_path(out_dir)
    own = "group" if work_dir.is_relative_to(out_dir) else f"group-{hashlib.sha256(bytes(out_dir)).hexdigest()[:16]}"
    return Store(work_dir / own, is_cache=True)


def table_result(path: Path, key: str = "") -> Result:
    """A TSV file with its sidecar."""
    return Result(path, key, [names.sidecar_path(path)])


def group_result(out_dir: Path, key: str = "", tables: Iterable[str] = ()) -> Result:
    """The group report with its figures, the `tables` of those names, and any other that group/study.json lists."""
    folder = names.study_path(out_dir).parent
    listed = [out_dir / name for name in _study(out_dir)[0] if name.startswith("group/") and name.endswith(".tsv")]
    files = [*listed, *(folder / f"{name}.tsv" for name in tables)]
    parts = [*files, *map(names.sidecar_path, files), folder / "figures", out_dir / "group.html"]
    return Result(names.study_path(out_dir), key, parts)


def withdraw_group(store: Store, scans: Set[str]) -> bool:
    """Set the group report aside, with every analysis of its study, if it used any of `scans`."""
    if scans.isdisjoint(_study(store.root)[1]):
        return False
    with locked(names.lock_path(store.root)) as is_held:
        if is_held:  # or else another job of the array is at it
            follow_study(store, "")
            store.set_aside(group_result(store.root))
    return is_held


def follow_study(store: Store, study: str) -> None:
    """Leave in place the analyses of the study with that key, bringing back any that were set aside, and no other."""
    for tool, patterns in ANALYSES.items():
        known = store.paths(tool)
        for path in sorted(known):
            store.follow(Result(path, study=study))
        kept = {store.root / name for path in known if (receipt := store.receipt(path)) for name in receipt.files}
        for path in {path for pattern in patterns for path in (store.root / tool).glob(pattern)} - kept:
            store.set_aside(table_result(path))


def matrix_checksums(files: Sequence[Path]) -> list[str]:
    """Those of some raw matrices, in any output folders. Their scans' receipts save reading them."""
    stores: dict[Path, Store] = {}
    found = []
    for file in files:
        scan = file.name.rpartition("_atlas-")[0]
        root = file.parents[3 if names.entity(scan, "ses") else 2]
        store = stores.get(root) or stores.setdefault(root, Store(root))
        receipt = store.receipt(file.with_name(f"{scan}_record.json"))
        found.append(store.checksum(receipt, str(file).removeprefix(f"{root}/")) if receipt else checksum(file))
    return found


def _study(out_dir: Path) -> tuple[list[str], list[str]]:
    """The files and the scans that group/study.json lists, if it can be read."""
    try:
        stored = json.loads(names.study_path(out_dir).read_bytes())
        return list(map(str, stored["files"])), list(map(str, stored["scans"]["scan"]))
    except FileNotFoundError, ValueError, LookupError, TypeError:
        return [], []
