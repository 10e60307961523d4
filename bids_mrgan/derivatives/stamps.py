"""Telling whether a scan's inputs or settings have changed since it was processed."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from isal.isal_zlib import crc32

# For each input, by its path within the dataset: `seen`, which costs one stat, and `content`, which costs a read.
Stamps = dict[str, dict[str, str]]
_BLOCK = 1 << 20


def stamp_files(root: Path, files: Iterable[str], earlier: Stamps) -> Stamps:
    """Stamp `files` under `root`. A file is read only if it looks different from its `earlier` stamp."""
    stamps = {}
    for name in files:
        seen = _seen(root / name)
        known = earlier.get(name, {}).get("seen") == seen and earlier[name]["content"] != "unreadable"
        stamps[name] = earlier[name] if known else {"seen": seen, "content": _content(root / name)}
    return stamps


def changed_files(root: Path, stamps: Stamps) -> list[str]:
    """The stamped files that are still under `root` but hold something else now."""
    now = stamp_files(root, (name for name in stamps if (root / name).exists()), stamps)
    return [name for name, stamp in now.items() if stamp["content"] != stamps[name]["content"]]


def fingerprint(stamps: Stamps, settings: Mapping[str, object]) -> str:
    """A digest of what the inputs hold and of the settings. Moving or copying the dataset does not change it."""
    content = {name: stamp["content"] for name, stamp in stamps.items()}
    return hashlib.sha256(json.dumps([content, settings], sort_keys=True).encode()).hexdigest()[:24]


def _seen(path: Path) -> str:
    try:
        # A git-annex link names its content, so results stay current after `datalad drop`.
        if path.is_symlink() and "annex" in (target := path.readlink()).parts:
            return target.name
        status = path.stat()
    except OSError:
        return "unreadable"
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def _content(path: Path) -> str:
    checksum = size = 0
    try:
        with path.open("rb") as stream:
            if path.suffix == ".gz":  # it ends with a checksum of all that it holds
                size = stream.seek(max(0, path.stat().st_size - _BLOCK))
            while block := stream.read(_BLOCK):
                checksum, size = crc32(block, checksum), size + len(block)
    except OSError:
        return "unreadable"
    return f"{size}:{checksum:08x}"
