"""The list of every scan, which templates/scans.js filters, sorts and draws."""

import re
from functools import partial
from os.path import relpath
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pandas as pd

from ...analysis.results import Results
from ...analysis.review import exclusion_entry
from ...analysis.warnings import flags_by_scan
from ...cohort.exclusions import LISTED
from ...derivatives.names import report_path
from .parts import Look


def scan_list(results: Results, look: Look, out_dir: Path) -> dict[str, Any]:
    """`columns` have a value for every scan found, and `unknown` names those that are empty throughout.

    `rules` have the words, the count and an example of each. `prefix` names this dataset in an --exclude file.
    """
    scans, is_pooled = results.scans, len(results.study.datasets) > 1
    lost = scans[scans["status"] != "done"]
    rules = lost.groupby("rule")["reason"].agg(["size", "first"]).sort_values("size", ascending=False, kind="stable")
    notes = flags_by_scan(results).map(lambda flags: "; ".join(flags.values()))
    # What a new exclusion file has to repeat, with the user's own reason.
    listed = lost["reason"][lost["rule"] == LISTED].map(lambda reason: re.sub(r"^[^:]*(: |$)|\.$", "", reason))
    table = scans[["scan", "site", "status"]].assign(
        age=look.ages(scans["age"]).round(3),
        fd=scans["mean_fd"].round(6),
        seconds=scans["seconds_kept"],
        missing=scans["missing_parcels"].astype("Int64"),
        similarity=scans["similarity"].astype(float).round(6),
        note=notes.reindex(scans.index).astype(object).where(scans["status"] == "done", scans["reason"]),
        rule=lost["rule"].map(rules.index.get_loc).astype("Int64"),
        listed=listed,
        page=pd.Series(
            map(partial(_link, out_dir), scans["root"], scans["participant_id"], strict=True), scans.index, object
        ),
    )
    cells = table.astype(object)
    return {
        "columns": cells.where(cells.notna(), None).to_dict("list"),
        "unknown": [name for name, values in table.items() if values.isna().all()],
        "prefix": exclusion_entry("", results.study.datasets[0].name, pooled=is_pooled),
        "rules": list(rules.itertuples(name=None)),
    }


def _link(out_dir: Path, root: Path, participant_id: str) -> str | None:
    if root == out_dir:  # its subject reports are written after this page
        return quote(report_path(Path(), participant_id).name)
    report = report_path(root, participant_id)
    return quote(relpath(report, out_dir)) if report.exists() else None
