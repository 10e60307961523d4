"""The list of participants and scans that --exclude names."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from ..demographics.cells import bare_label, cell_value, label_key, name_key
from ..demographics.notes import Notes
from ..demographics.sheets import SESSION_COLUMNS, SUBJECT_COLUMNS
from ..derivatives.names import entity
from ..errors import DataError
from ..files.tables import read_table
from ..wording import some
from .roster import Roster


@dataclass(frozen=True)
class _Entry:
    """A line of an exclusion list. `name` holds BIDS entities, from `sub` on."""

    dataset: str | None
    name: str
    reason: str | None

    def covers(self, dataset: str, scan: str) -> bool:
        wanted = (part.partition("-") for part in self.name.split("_") if "-" in part)
        return name_key(self.dataset or dataset) == name_key(dataset) and all(
            label_key(entity(scan, key.lower()) or "", key) == label_key(label, key) for key, _, label in wanted
        )


def exclude_listed(roster: Roster, path: Path, notes: Notes) -> None:
    table, reasons, unmatched = roster.table, np.full(len(roster.table), None), []
    people = table.groupby(table["participant_id"].map(lambda label: label_key(label, "sub"))).indices
    datasets, names = table["dataset"].to_numpy(), table["name"].to_numpy()
    entries = list(_entries(path))
    if not entries:
        notes.warn(f"{path.name} lists no one, and so excludes nothing.")
    for entry in entries:
        subject = entity(entry.name, "sub") or ""
        rows = [
            int(row) for row in people.get(label_key(subject, "sub"), ()) if entry.covers(datasets[row], names[row])
        ]
        if len(set(datasets[rows])) > 1:
            raise DataError(
                f"{path} lists {entry.name}, and the datasets {some(sorted(set(datasets[rows])))} each have one. "
                f"Say which, as {datasets[rows[0]]}/{entry.name} or in a dataset column."
            )
        rows = [row for row in rows if entity(names[row], "sub") == subject] or rows
        reasons[rows] = f"It is listed in {path.name}" + (f": {entry.reason.rstrip('.')}." if entry.reason else ".")
        unmatched += [] if rows else [entry.name]
    roster.drop(pd.notna(reasons), pd.Series(reasons))
    if unmatched:
        notes.warn(f"These entries of {path.name} match no scan, and so exclude nothing: {some(unmatched)}.")


def _entries(path: Path) -> Iterator[_Entry]:
    """From a table, or from a plain list of participants or scans."""
    if path.is_file() and not path.read_bytes().strip():
        return
    table = read_table(path, keys=("scan", *SUBJECT_COLUMNS))
    main = table.find("scan", *SUBJECT_COLUMNS)
    if main is None:
        if len(table.columns) > 1:
            table.require("participant_id", "Give it a header, or list one participant or scan on each line.")
        yield from (_entry(text) for name, cells in table.columns.items() for text in (name, *cells))
        return
    others = [table.find(*names) for names in (SESSION_COLUMNS, ["task"], ["dataset"], ["reason"])]
    for row, cell in enumerate(table.columns[main]):
        if text := cell_value(cell):
            yield _entry(text, *(column and cell_value(table.columns[column][row]) for column in others))


def _entry(
    text: str,
    session: str | None = None,
    task: str | None = None,
    dataset: str | None = None,
    reason: str | None = None,
) -> _Entry:
    folder, _, name = text.rpartition("/")
    labels = {"sub": name, "ses": session, "task": task}
    return _Entry(folder or dataset, "_".join(f"{k}-{bare_label(v, k)}" for k, v in labels.items() if v), reason)
