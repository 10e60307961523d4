"""The participants, scans and runs that --exclude lists, in a plain list or a table."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from ..demographics.cells import bare_label, cell_value, label_key, name_key, words
from ..demographics.notes import Notes
from ..demographics.sheets import SESSION_COLUMNS, SUBJECT_COLUMNS
from ..derivatives.names import entity
from ..errors import DataError
from ..files.reading import read_text
from ..files.tables import Table, column_key, is_workbook, read_table, read_workbook
from ..wording import some
from .scan_table import ScanTable

LISTED = "being on an exclusion list"
_NAME_COLUMNS = ("scan", "filename", "file", "path", "bids_name", *SUBJECT_COLUMNS, "participants", "subjects")
# Entities that say how a run is stored, and so do not narrow an entry.
_STORAGE = ("space", "cohort", "res", "den", "hemi", "desc", "atlas", "seg", "stat", "echo", "part", "proc")
# The entities that a table may give in columns of their own.
_ENTITIES = {
    "ses": (*SESSION_COLUMNS, "timepoint", "wave", "eventname"),
    "task": ("task", "task_id"),
    "acq": ("acq", "acquisition"),
    "dir": ("dir", "direction"),
    "run": ("run", "run_id", "run_number"),
}
_REMARKS = re.compile(r"\b(reasons?|why|notes?|comments?|remarks?|date|rater|reviewer|by|site|dataset|age|sex)\b")
_NOTES = re.compile(r"\b(notes?|comments?|remarks?)\b")
_ORDER = r"excl\w*|drop(ped)?|removed?|reject(ed)?|omit(ted)?|discard(ed)?"
_LEAVE = re.compile(rf"{_ORDER}|bad|fail(ed)?|unusable")
_VERDICT_WORDS = 2  # a longer note, such as "only two good minutes", may mean the opposite of its one telling word
_KEEP = re.compile(r"incl\w*|keep|use|usable|accept(ed)?|pass(ed)?|ok(ay)?|good|fine")
_ANSWERS = dict.fromkeys(("yes", "y", "true", "1", "x"), True) | dict.fromkeys(("no", "n", "false", "0"), False)


@dataclass(frozen=True)
class _Entry:
    """One thing to leave out. `name` is as the user wrote it: a label, BIDS entities or a file's path."""

    place: str
    name: str
    dataset: str | None = None
    reason: str | None = None

    @property
    def labels(self) -> dict[str, str]:
        """By entity. A bare label is a participant's."""
        text = "_".join(re.findall(r"(?i)\b(?:sub|ses)-[^/]*", self.name)) or self.name.rpartition("/")[2]
        first, *rest = re.split(r"_(?=[A-Za-z]+-)", bare_label(text, "sub"))
        pairs = (part.partition("-") for part in rest)
        labels = {key.lower(): re.sub(r"(_bold|_timeseries|_relmat|\.).*", "", label) for key, _, label in pairs}
        return {"sub": first.removesuffix(".html")} | {key: labels[key] for key in labels if key not in _STORAGE}

    def names_dataset(self, dataset: str, datasets: Collection[str]) -> bool:
        """Whether it can be about that dataset's functional scans. A path may name a dataset among its folders."""
        *folders, _ = map(name_key, self.name.split("/"))
        if not {"anat", "dwi", "fmap"}.isdisjoint(folders):
            return False
        named = [folder for folder in folders if folder in map(name_key, datasets)]
        if len(folders) == 1 and not re.match("sub-|ses-|func$", folders[0]):
            named = folders
        return name_key(dataset) in (named or [name_key(self.dataset or dataset)])

    def names_run(self, run: str) -> bool:
        return all(label_key(entity(run, key) or "", key) == label_key(own, key) for key, own in self.labels.items())


def exclude_listed(scans: ScanTable, path: Path, notes: Notes) -> None:
    """Take out the scans that a file lists.

    An entry that matches nothing is refused, since a slip in it would leave a bad scan in the study. The exception is
    someone whom the tables know, but who has no scans.
    """
    table = scans.table
    entries = list(_read_entries(path, {label_key(label, "ses") for label in table["session_id"].dropna()}))
    if not entries:
        notes.warn(
            f"{path.name} lists no one, and so excludes nothing.", "Check that it is the file that you meant.", "scans"
        )
    by_participant = table.groupby(table["participant_id"].map(lambda label: label_key(label, "sub"))).indices
    runs, datasets = table["runs"].tolist(), table["dataset"].tolist()
    known = set(datasets)
    listed: dict[int, dict[str, _Entry]] = {}
    for entry in entries:
        key = label_key(entry.labels["sub"], "sub")
        own = [int(row) for row in by_participant.get(key, ())]
        found = [(row, run) for row in own if entry.names_dataset(datasets[row], known) for run in runs[row]]
        found = [(row, run) for row, run in found if entry.names_run(run)]
        if len(both := sorted({datasets[row] for row, _ in found})) > 1:
            raise DataError(
                f"{entry.place} lists {entry.name}, and the datasets {some(both)} each have one. "
                f"Say which, as {both[0]}/{entry.name} or in a dataset column."
            )
        if not found and (own or key not in scans.participants):
            nearest = some([run for row in own for run in runs[row]] or table["participant_id"].unique(), 3)
            raise DataError(
                f"{entry.place}: {entry.name!r} matches no scan; the study has {nearest}. "
                "Correct it, or put # before it."
            )
        for row, run in [pair for pair in found if entity(pair[1], "sub") == entry.labels["sub"]] or found:
            listed.setdefault(row, {})[run] = entry
    reasons = pd.Series({row: _reason(runs[row], own, path) for row, own in listed.items()}, table.index, dtype=object)
    scans.drop(reasons.notna(), LISTED, reasons)


def _reason(runs: dict[str, bool], listed: dict[str, _Entry], path: Path) -> str | None:
    """Why a scan is left out, or None if the listed runs have no part in its matrix. `runs` says which have."""
    used = {run for run in runs if runs[run]} or set(runs)
    if used.isdisjoint(listed):
        return None
    entry = listed[min(used.intersection(listed))]
    if others := used.difference(listed):
        raise DataError(
            f"{entry.place} lists {entry.name}, but that run is joined with {some(sorted(others))} in one matrix. "
            "Run the participant level without it, using --bids-filter-file, or list the whole scan."
        )
    return f"It is listed in {path.name}" + (f": {entry.reason.rstrip('.')}." if entry.reason else ".")


def _read_entries(path: Path, sessions: set[str]) -> Iterator[_Entry]:
    lines = _lines(path)
    cells = (cell for line in lines.values() for cell in re.split(r"[\t,;|]", line.partition("#")[0]))
    if lines and {column_key(cell.strip('"')) for cell in cells}.isdisjoint(map(column_key, _NAME_COLUMNS)):
        yield from (entry for n, line in lines.items() for entry in _line_entries(line, f"{path}, line {n}"))
    else:
        yield from _table_entries(read_table(path, _NAME_COLUMNS), sessions)


def _lines(path: Path) -> dict[int, str]:
    """By number. A workbook has them only if one sheet is filled; among several, a header must tell which is meant."""
    if not is_workbook(path):
        return dict(enumerate(read_text(path).split("\n"), 1))
    sheets = list(read_workbook(path).values())
    return {line: "\t".join(cells) for line, cells in sheets[0]} if len(sheets) == 1 else {}


def _line_entries(line: str, place: str) -> Iterator[_Entry]:
    """One entry, or several that each start with `sub-`. What follows `#` is their reason."""
    text, _, comment = line.replace("\\", "/").partition("#")
    parts = [part for cell in re.split(r"""[\t,;|"']""", text) if (part := cell_value(cell))]
    parts = [word for part in parts for word in ([part] if "/" in part else part.split())]
    names = re.sub(rf"\n(?=({'|'.join(_ENTITIES)})-)", "_", "\n".join(parts)).splitlines()
    if len(names) > 1 and not all("sub-" in name.casefold() for name in names):
        raise DataError(
            f"{place}: {text.strip()!r} is not one participant or scan. Put # before a remark, or give the file a "
            "header such as participant_id, session_id, reason."
        )
    yield from (_Entry(place, name, None, comment.strip(' \t",;') or None) for name in names)


def _table_entries(table: Table, sessions: set[str]) -> Iterator[_Entry]:
    """Every row, unless a column gives verdicts, as a sheet of quality ratings does."""
    main = table.find(*_NAME_COLUMNS) or table.require("participant_id", "Give the table a header.")
    entities = {key: column for key, names in _ENTITIES.items() if (column := table.find(*names))}
    dataset, reason, participant = table.find("dataset"), table.find("reason"), table.find(*SUBJECT_COLUMNS)
    rows = [
        (f"{table.path}, line {line}", {name: cell_value(cells[row]) for name, cells in table.columns.items()})
        for row, line in enumerate(table.lines)
        if not next(iter(table.columns.values()))[row].startswith("#")
    ]
    others = [name for name in table.columns if name not in (main, participant, *entities.values())]
    values = {name: {cells[name] for _, cells in rows} for name in others}
    verdicts = _verdict_columns(values, table.path)
    if "ses" not in entities and not any("ses-" in (cells[main] or "") for _, cells in rows):
        _refuse_unread_visits({name: values[name] for name in others if name not in verdicts}, sessions, table.path)
    for place, cells in rows:
        name, _, comment = (cells[main] or cells.get(participant or "") or "").replace("\\", "/").partition("#")
        if name and (not verdicts or any(_is_excluded(column, cells[column], place) for column in verdicts)):
            labels = [f"{key}-{bare_label(label, key)}" for key, column in entities.items() if (label := cells[column])]
            why = cells.get(reason or "") or comment.strip() or None
            yield _Entry(place, "_".join([name.strip(), *labels]), cells.get(dataset or ""), why)


def _refuse_unread_visits(columns: dict[str, set[str | None]], sessions: set[str], path: Path) -> None:
    """Unread, a column that holds only the study's `sessions` would cost each participant all their visits."""
    for name, values in columns.items():
        labels = {label_key(value, "ses") for value in values if value}
        if labels and labels <= sessions and not _REMARKS.search(words(name)):
            raise DataError(
                f"{path} has a column {name}, whose values are visits of the study. To exclude only those visits, call "
                "it session_id. To exclude every visit of each participant, remove it."
            )


def _verdict_columns(columns: dict[str, set[str | None]], path: Path) -> list[str]:
    """Of the columns with these values, those that say whom to keep. A column that might is refused."""
    verdicts = [
        name
        for name, values in columns.items()
        if not _REMARKS.search(words(name)) and (_sense(name) is not None or _says_keep(values))
    ] or [name for name, values in columns.items() if _says_keep(values) or _notes_decide(name, values)]
    unclear = [name for name, values in columns.items() if len(values) > 1 and not _REMARKS.search(words(name))]
    if unclear and not verdicts:
        raise DataError(
            f"{path} has a column {unclear[0]}, so it may list scans to keep as well. Add a column exclude, with yes "
            "or no in each row, or remove that one."
        )
    return verdicts


def _says_keep(values: set[str | None]) -> bool:
    return any(_KEEP.fullmatch(words(value)) for value in values if value)


def _notes_decide(name: str, values: set[str | None]) -> bool:
    """Whether a column of notes speaks for some row, or orders out only some. Being listed is then not the verdict."""
    notes = [words(value or "") for value in values] if _NOTES.search(words(name)) else []
    orders = {bool(re.search(rf"\b({_ORDER})\b", note)) for note in notes}
    return len(orders) > 1 or any(_sense(note) is False or note in ("yes", "no") for note in notes)


def _sense(text: str) -> bool | None:
    """True for a word or name such as `exclude` or `qc_fail`, False for one such as `keep`, and otherwise None."""
    found = {
        bool(_LEAVE.fullmatch(word)) for word in words(text).split() if _LEAVE.fullmatch(word) or _KEEP.fullmatch(word)
    }
    is_negated = bool(re.search(r"\b(not|no|non|dont|don t)\b", words(text)))
    return found.pop() != is_negated if len(found) == 1 else None


def _is_excluded(column: str, value: str | None, place: str) -> bool:
    question, answer = _sense(column), _ANSWERS.get((value or "").casefold())
    if question is not None and answer is not None:
        return question == answer
    if value is None and question:
        return False
    verdict = _sense(value or "")
    is_prose = _NOTES.search(words(column)) and len(words(value or "").split()) > _VERDICT_WORDS
    if verdict is None or (is_prose and not verdict):
        raise DataError(
            f"{place}: {column} is {value or 'empty'!r}, which does not say whether to leave the scan out. "
            "Write pass or fail, or use a column exclude with yes or no."
        )
    return verdict
