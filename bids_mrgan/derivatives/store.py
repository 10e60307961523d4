"""The store: which results in a folder are current, and what becomes of those that are not.

A result is some files, and a key that stands for all that they were made from (`stamps.result_key`). Once they are
written, the store keeps a receipt of the key and of each file's checksum. The result is current while that key is
wanted and the files match. Whatever else lies in its place is set aside, and comes back when its key is wanted again.

    .store/<top folder>/<id>.json                       the receipt of each result that is in place
    superseded/<time>/                                  what one command set aside, laid out as it was
    superseded/.store/<top folder>/<id>-<key>.json      the receipts of those
"""

import fcntl
import hashlib
import json
import logging
import os
import stat
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..files.atomic import write_text
from ..wording import counted
from .stamps import checksum

LOGGER = logging.getLogger(__name__)
SUPERSEDED = "superseded"
_RECEIPTS = ".store"


@dataclass(frozen=True)
class Result:
    """A result that is wanted.

    Attributes
    ----------
    path : Path
        The file or folder that identifies it. It leaves first and returns last, so readers can go by it.
    key : str
        Empty if no version of it is wanted.
    parts : sequence of Path
        Other files and folders that belong to it, if they exist.
    study : str
        The key of the scans that it describes, for `Store.follow`.
    """

    path: Path
    key: str = ""
    parts: Sequence[Path] = ()
    study: str = ""


@dataclass(frozen=True)
class Receipt:
    """What was stored. `files` are checksums by relative path, and `folder` is where they were set aside."""

    path: str
    key: str
    study: str
    files: dict[str, str]
    folder: str = ""
    written: int = field(default=0, compare=False)  # the receipt's own modification time, in ns


class Store:
    """The results under one folder.

    Parameters
    ----------
    root : Path
        An output folder, or a cache.
    is_cache : bool
        A cache holds only what can be made again, so it deletes what an output folder would set aside.
    """

    def __init__(self, root: Path, *, is_cache: bool = False) -> None:
        self.root, self.is_cache = root, is_cache
        self._folder, self._moves = _new_folder(), Counter[str]()

    def make(self, result: Result, write: Callable[[], object]) -> Path:
        """Call `write`, which writes the result's files, unless `get` finds them. Returns `result.path`."""
        if not self.get(result):
            write()
            self.add(result)
        return result.path

    def get(self, result: Result) -> bool:
        """Put `result` in place if the store has it, and say whether it has. If not, the place is left empty."""
        if self.is_current(result):
            return True
        self.set_aside(result)
        return self._bring_back(result)

    def follow(self, result: Result) -> bool:
        """`get` the latest version that describes `result.study`, whatever its key."""
        versions = [self.receipt(result.path), *self.superseded(result.path)]
        keys = (one.key for one in versions if one and result.study and one.study == result.study)
        return self.get(replace(result, key=next(keys, "")))

    def is_current(self, result: Result) -> bool:
        """Whether `result` is in place and whole. Changes nothing."""
        receipt = self.receipt(result.path)
        return receipt is not None and receipt.key == result.key and self.is_whole(receipt)

    def is_whole(self, receipt: Receipt) -> bool:
        return all(self.checksum(receipt, name) == stored for name, stored in receipt.files.items())

    def checksum(self, receipt: Receipt, name: str) -> str:
        """That of one of a receipt's files as it is now. It is read only if it is newer, or of another size."""
        with suppress(OSError, KeyError):
            status = os.stat(f"{self.root}/{name}")  # noqa: PTH116 (twice as quick, for every file of every scan)
            if status.st_mtime_ns <= receipt.written and receipt.files[name].startswith(f"{status.st_size}:"):
                return receipt.files[name]
        return checksum(self.root / name)

    def add(self, result: Result) -> None:
        """Take the files that are now in the result's place as its current version."""
        files = {name: checksum(self.root / name) for name in self._files([*result.parts, result.path])}
        if not files:
            return
        receipt = Receipt(self._name(result.path), result.key, result.study, files)
        _write(self.receipt_path(result.path), receipt)
        # Of a damaged copy of this very result, only the files that differ are worth keeping.
        if damaged := _read(index := self._index_path(result.path, result.key)):
            for name, stored in files.items():
                if checksum(copy := self._aside(damaged.folder, name)) == stored:
                    self._delete(copy)
            self._delete(index)

    def set_aside(self, result: Result) -> None:
        """Empty the result's place, whatever is in it."""
        receipt = self.receipt(result.path)
        listed = [self.root / name for name in receipt.files] if receipt else []
        files = self._files([*listed, *result.parts, result.path])[::-1]
        if self.is_cache:
            for name in files:
                self._delete(self.root / name)
        elif files:
            index = self._index_path(result.path, receipt.key if receipt else "")
            # A move that was interrupted goes on into the same folder.
            folder = begun.folder if (begun := _read(index)) else self._folder
            if any(os.path.lexists(self._aside(folder, name)) for name in files):
                folder = _new_folder()
            if receipt:
                _write(index, replace(receipt, folder=folder))
            for name in files:
                self._move(self.root / name, self._aside(folder, name))
            self._moves[folder] += 1
        if receipt:
            self._delete(self.receipt_path(result.path))

    def discard(self, result: Result) -> None:
        """Delete a file that only shows other results. One that the store did not write is set aside instead."""
        if (receipt := self.receipt(result.path)) and self.is_whole(receipt):
            self._delete(result.path)
        self.set_aside(result)

    def receipt(self, path: Path) -> Receipt | None:
        """That of the result at `path`. None if the store has not written one there."""
        return _read(self.receipt_path(path))

    def receipt_path(self, path: Path) -> Path:
        return self.root / f"{_RECEIPTS}/{self._id(path)}.json"

    def superseded(self, path: Path) -> list[Receipt]:
        """The versions of the result at `path` that were set aside, the latest first."""
        pattern = self._index_path(path, "*")
        found = filter(None, map(_read, pattern.parent.glob(pattern.name)))
        return sorted(found, key=lambda receipt: -receipt.written)

    def paths(self, top: str) -> set[Path]:
        """Of every result in the top-level folder `top`, be it in place or set aside."""
        files = (file for root in ("", SUPERSEDED) for file in (self.root / root / _RECEIPTS / top).glob("*.json"))
        return {self.root / receipt.path for receipt in map(_read, files) if receipt}

    def log_moves(self) -> None:
        """Say what has been set aside and brought back since the last call."""
        for folder, count in self._moves.items():
            what = counted(count, "earlier result")
            LOGGER.info(f"Set aside {what} in {self.root / folder}" if folder else f"Brought back {what}.")
        self._moves.clear()

    def _bring_back(self, result: Result) -> bool:
        receipt = _read(index := self._index_path(result.path, result.key))
        if not receipt or any(checksum(self._aside(receipt.folder, n)) != own for n, own in receipt.files.items()):
            return False
        _write(self.receipt_path(result.path), replace(receipt, folder=""))
        for name in receipt.files:
            self._move(self._aside(receipt.folder, name), self.root / name)
        self._delete(index)
        self._moves[""] += 1
        return True

    def _files(self, places: Sequence[Path]) -> list[str]:
        """The names of the files at or under `places`, each where it is last met."""
        names = [self._name(file) for place in places for file in _files_at(place)][::-1]
        # Some places come from lists on disk, which anyone may have edited.
        return [name for name in dict.fromkeys(names) if not {"", ".."} & set(name.split("/"))][::-1]

    def _name(self, path: Path) -> str:
        return str(path).removeprefix(f"{self.root}/")

    def _id(self, path: Path) -> str:
        """One folder of receipts for each subject keeps folders small, and the jobs of an array apart."""
        name = self._name(path)
        return f"{name.partition('/')[0].removesuffix('.html')}/{hashlib.sha256(os.fsencode(name)).hexdigest()[:16]}"

    def _index_path(self, path: Path, key: str) -> Path:
        return self.root / f"{SUPERSEDED}/{_RECEIPTS}/{self._id(path)}-{key}.json"

    def _aside(self, folder: str, name: str) -> Path:
        """A scan's files get the ending `.old`, so that a search for `*_relmat.tsv` finds only current ones."""
        return self.root / folder / (f"{name}.old" if "/sub-" in name else name)

    def _move(self, source: Path, target: Path) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        source.rename(target)
        self._prune(source)

    def _delete(self, path: Path) -> None:
        path.unlink(missing_ok=True)
        self._prune(path)

    def _prune(self, path: Path) -> None:
        """Remove the folders that `path` has left empty."""
        with suppress(OSError):
            while (path := path.parent) != self.root:
                path.rmdir()


@contextmanager
def locked(path: Path, *, wait: bool = False) -> Iterator[bool]:
    """Hold a lock on the file `path`. Yields False if another process has it, unless told to `wait` for it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        is_held = True
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError, PermissionError:
            is_held = False
        except OSError:
            LOGGER.debug("This file system has no locks.")
        yield is_held


def _files_at(place: Path) -> list[Path]:
    """A link counts as a file, wherever it leads."""
    try:
        is_folder = stat.S_ISDIR(place.lstat().st_mode)
    except FileNotFoundError, NotADirectoryError:
        return []
    return [file for inner in sorted(place.iterdir()) for file in _files_at(inner)] if is_folder else [place]


def _new_folder() -> str:
    return f"{SUPERSEDED}/{time.strftime('%Y%m%d-%H%M%S')}_{uuid.uuid4().hex[:4]}"


def _read(path: Path) -> Receipt | None:
    """None for a damaged receipt too: its files are then set aside, and made again."""
    try:
        with path.open("rb") as file:
            stored, written = json.load(file), os.fstat(file.fileno()).st_mtime_ns
        texts = {name: str(stored[name]) for name in ("path", "key", "study", "folder")}
        return Receipt(**texts, files=dict(stored["files"]), written=written)
    except FileNotFoundError, NotADirectoryError, ValueError, LookupError, TypeError:
        return None


def _write(path: Path, receipt: Receipt) -> None:
    write_text(path, json.dumps({name: value for name, value in vars(receipt).items() if name != "written"}))
