"""What the group level found about one participant's scans, from group/scans.tsv.

Every job of an array reads that table to see which reports are current, so it is read without pandas.
"""

import csv
import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from ...analysis.review import exclusion_entry
from ...derivatives.names import study_path
from ...derivatives.records import ScanRecord
from ..ages import age_unit, in_unit
from .caching import until_changed

# The measures that a scan is compared on: a title, a format, and whether a high value is the worse.
_COMPARED = {
    "mean_fd": ("Mean FD (mm)", ".2f", True),
    "seconds_kept": ("Time kept (s)", "g", False),
    "missing_parcels": ("Parcels missing", "g", True),
    "similarity": ("Similarity: correlation with the mean of the site's other scans", ".2f", False),
}
_RECORDED = ("mean_fd", "seconds_kept", "frames_kept", "effective_frames", "missing_parcels")
Row = dict[str, str]


@dataclass(frozen=True)
class GroupQC:
    """One scan in its study. Text is empty where it is not known.

    Attributes
    ----------
    entry : str
        Its line in an --exclude file.
    measures : dict
        Those that the group level took from the scan's record or, for mean FD, from the user's table.
    compared : list
        For each measure: its title, the scan's value, the site's median, and the scan's rank there.
    """

    site: str
    age: str
    status: str
    reason: str
    outlier: str
    entry: str
    measures: dict[str, float | None]
    compared: list[list[str]]

    def describes(self, record: ScanRecord) -> bool:
        """Whether the group level saw the scan as it is now.

        A change to a scan that is not in the study leaves the group's tables in place, with the old row.
        """
        if record.status != "done":
            return (self.status, self.reason.lstrip("'")) == (record.status, record.reason)
        pairs = ((getattr(record, name), self.measures[name]) for name in _RECORDED)
        is_same = all(own is None or (seen is not None and math.isclose(own, seen)) for own, seen in pairs)
        return is_same and self.status != "failed"


def read_group_qc(out_dir: Path, participant_id: str) -> dict[str, GroupQC]:
    """By scan. Empty unless the group level has finished, and found the participant."""
    study = _study(out_dir)
    return {row["scan"]: study.qc(row) for row in study.rows.get(participant_id, ())} if study else {}


def has_study(out_dir: Path) -> bool:
    return _study(out_dir) is not None


class _Study:
    def __init__(self, rows: list[Row]) -> None:
        self.rows, self.by_site = defaultdict[str, list[Row]](list), defaultdict[tuple[str, str], list[float]](list)
        self.is_pooled = any("/" in row["scan"] for row in rows)
        done = [row for row in rows if row["status"] == "done"]
        for row in rows:
            if "/" not in row["scan"]:
                self.rows[row["participant_id"]].append(row)
        for name in _COMPARED:
            for value, site in sorted((float(row[name]), row["site"]) for row in done if row[name]):
                self.by_site[site, name].append(value)
        ages = [float(row["age"]) for row in done]
        self.unit = age_unit(max(ages), median(ages), neonatal="postmenstrual_weeks" in rows[0])

    def qc(self, row: Row) -> GroupQC:
        return GroupQC(
            site=row["site"].removeprefix("'"),  # the table guards some text against spreadsheets
            age=row["age"] and f"{in_unit(float(row['age']), self.unit):z.1f} {self.unit}",
            status=row["status"],
            reason=row["reason"],
            outlier=row["outlier"],
            entry=exclusion_entry(row["scan"], row["dataset"].removeprefix("'"), pooled=self.is_pooled),
            measures={name: float(row[name]) if row.get(name) else None for name in _RECORDED},
            compared=[self._compare(row, name) for name in _COMPARED if row[name] and self.by_site[row["site"], name]],
        )

    def _compare(self, row: Row, name: str) -> list[str]:
        (title, style, high_is_worse), value, values = (
            _COMPARED[name],
            float(row[name]),
            self.by_site[row["site"], name],
        )
        lower, higher = bisect_left(values, value), len(values) - bisect_right(values, value)
        better = lower if high_is_worse else higher
        others, usual = (
            len(values) - (row["status"] == "done"),
            (values[len(values) // 2] + values[~(len(values) // 2)]) / 2,
        )
        place = f"{'higher' if high_is_worse else 'lower'} than {better:,} of the {others:,} others"
        return [title, format(value, style), format(usual, style), place if lower or higher else "the same as all"]


def _study(out_dir: Path) -> _Study | None:
    path = study_path(out_dir)
    return _read(path.with_name("scans.tsv")) if path.exists() else None


@until_changed
def _read(table: Path) -> _Study | None:
    """None for a table that has been damaged, or set aside meanwhile. The group level writes it again."""
    try:
        with table.open(encoding="utf-8", newline="") as file:
            rows = csv.DictReader(file, delimiter="\t", restval="")
            return _Study([{name: "" if cell == "n/a" else cell for name, cell in row.items()} for row in rows])
    except OSError, ValueError, LookupError, csv.Error:
        return None
