"""The table that lists the files to import: a row for each run."""

import os
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from ..demographics.cells import bare_label, cell_value, missing_codes, to_number, words
from ..errors import DataError, MissingInputError
from ..files.tables import Table, read_table
from ..inputs.names import REPETITION_TIMES, drop_entities, join
from ..wording import counted, some
from .formats import Kind

# The columns that describe the files, each under the names that it may have.
_COLUMNS = {
    "participant_id": ("participant_id", "participant", "subject_id", "subject", "sub_id"),
    "session_id": ("session_id", "session"),
    "task": ("task",),
    "run": ("run",),
    "path": ("path",),
    "frames": ("frames", "n_frames", "num_frames", "number_of_frames", "n_volumes", "number_of_volumes"),
    "kind": ("kind",),
    "variable": ("variable",),
    "outliers": ("outliers", "censor"),
    "temporal_mask": ("temporal_mask", "tmask"),
}
_TR = re.compile(r"(tr|repetition ?time)( in)?( s| secs?| seconds?|(?P<ms> ?(ms|msecs?|milliseconds?)))?")
_MEAN_FD = ("mean_fd", "mean_fd_mm", "mean_fd (mm)", "mean_fd [mm]")
_ENTITIES = {"participant_id": "sub", "session_id": "ses", "task": "task", "run": "run"}
_KINDS: dict[str, Kind] = {"series": "series", "timeseries": "series", "r": "r", "z": "z", "fisherz": "z"}


@dataclass(frozen=True)
class Entry:
    """One row. `run` is its BIDS name, `repetition_time` is in seconds and `mean_fd` in mm. None is not stated."""

    run: str
    path: Path
    kind: Kind | None
    variable: str | None
    outliers: Path | None
    temporal_mask: Path | None
    repetition_time: float | None
    frames: int | None
    mean_fd: float | None

    @property
    def scan(self) -> str:
        return drop_entities(self.run, "run")


def read_manifest(path: Path) -> tuple[list[Entry], dict[str, list[str]]]:
    """Read and check the table of files. Relative paths start from its own folder.

    Returns
    -------
    entries : list of Entry
    demographics : dict of list of str
        The other columns, after the labels as they are spelled in the file names.
    """
    table = read_table(path, keys=("path", *_COLUMNS["participant_id"]))
    own = {name: column for name, spellings in _COLUMNS.items() if (column := table.find(*spellings))}
    own |= _tr_column(table)
    for name in {"participant_id", "path"} - own.keys():
        table.require(name, "The table of files needs participant_id and path.")
    if not table.lines:
        raise DataError(f"{path} lists no file. Add a row for each run.")
    labels = {key: _labels(table, own[name], key) for name, key in _ENTITIES.items() if name in own}
    motion = _motion(table)
    entries = [_entry(table, row, own, labels, motion[row]) for row in range(len(table.lines))]
    _check_entries(table, entries)
    demographics = {
        name: [f"{key}-{label}".removeprefix("task-") if label else "n/a" for label in labels[key]]
        for name, key in _ENTITIES.items()
        if key in labels and key != "run"
    }
    taken = set(own.values())
    _refuse_unread_files(table, taken)
    if len({entry.scan for entry in entries}) < len(entries):
        taken.add(table.find(*_MEAN_FD) or "")  # a scan would have several; each run's sidecar has its own
    return entries, demographics | {name: cells for name, cells in table.columns.items() if name not in taken}


def _refuse_unread_files(table: Table, read: Collection[str]) -> None:
    """Such a column may be the frames to censor, under a name that is not known."""
    for name, cells in table.columns.items():
        first = table.path.parent / next(filter(cell_value, cells), "").replace("\\", "/")
        if name not in read and os.path.isfile(first):  # noqa: PTH113 (it may be too long)
            raise DataError(
                f"The column {name} of {table.path} names files, which would not be read. If they mark frames, call it "
                "outliers (1 is censored) or temporal_mask (1 is kept). If not, remove it."
            )


def _tr_column(table: Table) -> dict[str, str]:
    """The column of repetition times, if there is one. Its name may state the unit, as `TR (ms)` does."""
    found = [name for name in table.columns if _TR.fullmatch(words(name))]
    if len(found) > 1:
        raise DataError(f"{table.path} has several columns of repetition times: {some(found)}. Keep one.")
    return {"tr": found[0]} if found else {}


def _repetition_time(cell: str, column: str, place: str) -> float:
    """In seconds."""
    in_ms = (match := _TR.fullmatch(words(column))) and match["ms"]
    seconds = (to_number(cell) or 0) / (1000 if in_ms else 1)
    if not REPETITION_TIMES[0] <= seconds <= REPETITION_TIMES[1]:
        how = "milliseconds, such as 800" if in_ms else "seconds, such as 0.8"
        raise DataError(f"{place}: {column} is {cell!r}. Give the repetition time in {how}.")
    return seconds


def _labels(table: Table, column: str, key: str) -> list[str]:
    """A column as BIDS labels, which have only letters and digits. Two that would become one are refused."""
    typed = [bare_label(cell_value(cell) or "", key) for cell in table.columns[column]]
    labels, meanings = [re.sub("[^A-Za-z0-9]", "", text) for text in typed], dict[str, str]()
    for line, text, label in zip(table.lines, typed, labels, strict=True):
        if not label and (text or key == "sub"):
            raise DataError(f"{table.path}, line {line}: {column} is {text!r}. Give a label of letters and digits.")
        if meanings.setdefault(label.casefold(), text) != text:
            raise DataError(
                f"{table.path}, line {line}: the {column} {text!r} differs from {meanings[label.casefold()]!r} only in "
                "case or punctuation. Spell them alike if they are one, and tell them apart by a letter if not."
            )
    return labels


def _motion(table: Table) -> list[float | None]:
    column = table.find(*_MEAN_FD)
    cells = [cell_value(cell) or "" for cell in table.columns[column]] if column else [""] * len(table.lines)
    codes = missing_codes(filter(None, cells))
    return [None if cell in codes else to_number(cell) for cell in cells]


def _entry(table: Table, row: int, own: dict[str, str], labels: dict[str, list[str]], mean_fd: float | None) -> Entry:
    place = f"{table.path}, line {table.lines[row]}"
    cells = {name: table.columns[column][row] for name, column in own.items() if cell_value(table.columns[column][row])}
    if "path" not in cells:
        raise DataError(f"{place} has no path. Give the run's file, or remove the row.")
    kind = _KINDS.get(re.sub(r"[\W_]", "", cells.get("kind", "").lower()))
    if "kind" in cells and not kind:
        raise DataError(f"{place}: kind is {cells['kind']!r}. Write series, r or z.")
    tr = _repetition_time(cells["tr"], own["tr"], place) if "tr" in cells else None
    frames = to_number(cells.get("frames", ""))
    if "frames" in cells and not (frames and frames > 0 and frames.is_integer()):
        raise DataError(f"{place}: frames is {cells['frames']!r}. Give the number of frames, such as 420.")
    if {"outliers", "temporal_mask"} <= cells.keys():
        raise DataError(f"{place} has both {own['outliers']} and {own['temporal_mask']}. Keep one.")
    entities = {key: labels[key][row] if key in labels else "" for key in _ENTITIES.values()}
    entities["task"] = entities["task"] or "rest"
    return Entry(
        join({key: label for key, label in entities.items() if label}),
        table.resolve(cells["path"]),
        kind,
        cells.get("variable"),
        table.resolve(cells["outliers"]) if "outliers" in cells else None,
        table.resolve(cells["temporal_mask"]) if "temporal_mask" in cells else None,
        tr,
        int(frames) if frames else None,
        mean_fd,
    )


def _check_entries(table: Table, entries: list[Entry]) -> None:
    if absent := [entry.path for entry in entries if not entry.path.is_file()]:
        raise MissingInputError(
            f"{table.path} lists {counted(len(absent), 'file')} that cannot be found: {some(absent, 3)}. "
            "Give each path in full, or from the table's own folder."
        )
    remedy = "Tell them apart with a column session_id, task or run, filled in both rows."
    _refuse_repeats(table, (entry.run for entry in entries), f"are the same run. {remedy}")
    _refuse_repeats(table, ((entry.path, entry.variable) for entry in entries), "name the same file. Correct one.")
    lines = {entry.run: line for entry, line in zip(entries, table.lines, strict=True)}
    for entry in (entry for entry in entries if entry.scan != entry.run and entry.scan in lines):
        raise DataError(f"{table.path}, lines {lines[entry.scan]} and {lines[entry.run]} are of one scan. {remedy}")


def _refuse_repeats(table: Table, keys: Iterable[object], problem: str) -> None:
    first: dict[object, int] = {}
    for key, line in zip(keys, table.lines, strict=True):
        if first.setdefault(key, line) != line:
            raise DataError(f"{table.path}, lines {first[key]} and {line} {problem}")
