"""The tables that describe a dataset's people and visits, and which of their rows belong to a scan."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from ..derivatives.names import entity
from ..errors import MissingInputError
from ..files.reading import read_json
from ..files.tables import Table, read_table
from .cells import bare_label, cell_value, label_key, name_key

SUBJECT_COLUMNS = ("participant_id", "participant", "subject_id", "subject", "sub_id", "sub", "src_subject_id", "id")
SESSION_COLUMNS = ("session_id", "session", "ses", "visit_id", "visit")


class ScanId(NamedTuple):
    """A scan's labels, without their prefixes."""

    subject: str
    session: str | None = None
    task: str | None = None

    def __str__(self) -> str:
        return "_".join(f"{key}-{label}" for key, label in zip(("sub", "ses", "task"), self, strict=True) if label)


@dataclass(eq=False)
class Sheet:
    """One table with its JSON sidecar. `kind` is participants, sessions or scans.

    `subjects` are the labels that have scans, for a table that names several people; it is None for one person's.
    """

    table: Table
    kind: str
    sidecar: dict[str, Any] = field(default_factory=dict)
    subjects: Collection[str] | None = None

    @property
    def label(self) -> str:
        """For messages about every table of its kind."""
        return self.table.path.name if self.subjects is not None else f"*_{self.kind}.tsv"

    @cached_property
    def session_column(self) -> str | None:
        return self.table.find(*SESSION_COLUMNS)

    def cell(self, column: str, row: int) -> str | None:
        return cell_value(self.table.columns[column][row])

    def about(self, column: str) -> dict[str, Any]:
        """The sidecar's entry for a column. Some sidecars nest their entries one level down."""
        for entries in (self.sidecar, *self.sidecar.values()):
            for name, entry in entries.items() if isinstance(entries, dict) else ():
                if name_key(name) == name_key(column) and isinstance(entry, dict):
                    return entry
        return {}

    def levels(self, column: str) -> dict[str, str]:
        """What the sidecar says that each code of a column means."""
        levels = self.about(column).get("Levels")
        entries = levels.items() if isinstance(levels, dict) else ()
        return {code: str(text.get("Description", code) if isinstance(text, dict) else text) for code, text in entries}

    def person_rows(self, subject: str) -> list[int]:
        return list(range(len(self.table.lines))) if self.subjects is None else self._people.get(subject, [])

    def visit_rows(self, scan: ScanId) -> list[int]:
        """The rows that name the scan's visit or, if the table or the scan has no visits, all the person's."""
        rows = self.person_rows(scan.subject)
        if self.kind == "scans":
            return self._file_rows(rows, scan)
        if self.session_column and scan.session:
            keys = {row: label_key(self.cell(self.session_column, row) or "", "ses") for row in rows}
            named = [row for row in rows if keys[row] == label_key(scan.session, "ses")]
            rows = named or [row for row in rows if not keys[row]]
        if len(rows) > 1 and scan.task and (task := self.table.find("task", "task_id")):
            wanted = label_key(scan.task, "task")
            rows = [row for row in rows if label_key(self.cell(task, row) or "", "task") == wanted] or rows
        return rows

    def names_visit(self, row: int) -> bool:
        return self.kind == "scans" or bool(self.session_column and self.cell(self.session_column, row))

    def _file_rows(self, rows: list[int], scan: ScanId) -> list[int]:
        """The scan's own runs, or else the visit's other files, such as its anatomical image."""
        files = self.table.columns[self.table.require("filename")]
        names = {row: Path(files[row]).name for row in rows}
        rows = [row for row in rows if entity(names[row], "ses") in (scan.session, None)]
        own = [row for row in rows if entity(names[row], "task") == scan.task]
        return own or [row for row in rows if entity(names[row], "task") is None]

    @cached_property
    def _people(self) -> dict[str, list[int]]:
        """Each subject's rows. A loose match counts only where no other subject or label could be meant."""
        remedy = "Give the column of subject labels that name."
        column = self.table.find(*SUBJECT_COLUMNS) or self.table.require("participant_id", remedy)
        exact: dict[str, list[int]] = {}
        for row in range(len(self.table.lines)):
            exact.setdefault(bare_label(self.cell(column, row) or "", "sub"), []).append(row)
        typed, scanned = _by_key(exact), _by_key(self.subjects or ())
        loose = {
            labels[0]: sorted(row for label in typed.get(key, ()) for row in exact[label])
            for key, labels in scanned.items()
            if len(labels) == 1 and len(typed.get(key, ())) == 1
        }
        return loose | exact


def _by_key(labels: Iterable[str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for label in labels:
        groups.setdefault(label_key(label, "sub"), []).append(label)
    return groups


class Sheets:
    """Every table of one dataset. `source` is a table, or a folder laid out as BIDS."""

    def __init__(self, source: Path, scans: Collection[ScanId]) -> None:
        self._read: dict[Path, Sheet | None] = {}
        self._subjects = {scan.subject for scan in scans}
        self.source = source
        if source.is_dir():
            self._root: Path | None = source
            main = self._open(source / "participants.tsv", "participants", shared=True)
            self.main = main or self._open(source / "participants.csv", "participants", shared=True)
        else:
            self._root = source.parent if source.name == "participants.tsv" else None
            self.main = Sheet(read_table(source, SUBJECT_COLUMNS), "participants", _sidecar(source), self._subjects)
        self._of = {scan: self._find(scan) for scan in scans}
        self.all = list(dict.fromkeys(sheet for sheets in self._of.values() for sheet in sheets))
        if not self.all:
            raise MissingInputError(_no_table(source))

    def of(self, scan: ScanId) -> list[Sheet]:
        """The tables that may describe a scan, the most specific first."""
        return self._of[scan]

    def _find(self, scan: ScanId) -> list[Sheet]:
        found = []
        if self._root:
            subject = f"sub-{scan.subject}"
            folder, session = self._root / subject, f"ses-{scan.session}"
            found = [
                self._open(folder / session / f"{subject}_{session}_scans.tsv", "scans"),
                self._open(folder / f"{subject}_scans.tsv", "scans"),
                self._open(folder / f"{subject}_sessions.tsv", "sessions"),
                self._open(self._root / "sessions.tsv", "sessions", shared=True),
            ]
        return [sheet for sheet in (*found, self.main) if sheet]

    def _open(self, path: Path, kind: str, *, shared: bool = False) -> Sheet | None:
        if path not in self._read:
            self._read[path] = None
            if path.exists() or path.is_symlink():
                inherited = _sidecar(self._root / f"{kind}.tsv") if self._root else {}
                table = read_table(path, (*SUBJECT_COLUMNS, "session_id", "filename"))
                self._read[path] = Sheet(table, kind, inherited | _sidecar(path), self._subjects if shared else None)
        return self._read[path]


def _sidecar(table: Path) -> dict[str, Any]:
    path = table.with_suffix(".json")
    return read_json(path) if path.exists() else {}


def _no_table(folder: Path) -> str:
    raw = next((parent for parent in folder.parents[:3] if (parent / "participants.tsv").exists()), None)
    hint = f" (perhaps {raw})" if raw else ""
    return (
        f"{folder} has no participants.tsv, and preprocessing does not copy it. Give a table with each "
        f"participant_id's site and age, or the raw BIDS dataset, with --participants{hint}."
    )
