"""Taking scans out of the study, each with its reason."""

import json
from collections import Counter
from collections.abc import Collection
from typing import Any

import pandas as pd

from ..demographics.cells import bare_label
from ..demographics.notes import Notes
from ..denoise.provenance import processing_differences
from ..errors import DataError, NoMatchError
from ..wording import counted, some
from .exclusions import exclude_listed
from .scan_table import ScanTable
from .settings import Selection


def select(found: ScanTable, selection: Selection, notes: Notes) -> None:
    table, rules = found.table, limit_rules(selection)
    _keep_labels(found, "participant_id", "sub", selection.subjects, "--participant-label")
    _keep_labels(found, "session_id", "ses", selection.sessions, "--session-id")
    _keep_labels(found, "task", "task", selection.tasks, "--task-id")
    if selection.exclude:
        exclude_listed(found, selection.exclude, notes)
    drop_unknown(found, table["site"], "site", notes)
    drop_unknown(found, table["age"], "age", notes)
    if selection.age_range:
        low, high = selection.age_range
        reason = f"Its age is outside --age-range, {low:g} to {high:g} years."
        found.drop(~table["age"].between(low, high), rules["age"], reason)
    if selection.max_mean_fd is not None:
        require_motion(found, "--max-mean-fd")
        reason = f"Its mean FD is over --max-mean-fd, {selection.max_mean_fd:g} mm."
        found.drop(table["mean_fd"] > selection.max_mean_fd, rules["mean_fd"], reason, for_quality=True)
        drop_unknown(
            found, table["mean_fd"], "mean FD to hold against --max-mean-fd", notes, "mean framewise displacement"
        )


def limit_rules(selection: Selection) -> dict[str, str]:
    """By column, the limits that `select` applies, in the words of `ScanTable.drop`."""
    rules = {"age": "an age outside {:g} to {:g} years".format(*selection.age_range)} if selection.age_range else {}
    if selection.max_mean_fd is not None:
        rules["mean_fd"] = f"a mean framewise displacement over {selection.max_mean_fd:g} mm"
    return rules


def drop_odd_processing(found: ScanTable, sites: Collection[str], notes: Notes) -> None:
    """A site's one correction cannot also fit a scan that was processed unlike the rest of that site."""
    table = found.table[found.used & found.table["site"].isin(sites)]
    reasons = pd.Series(None, index=found.table.index, dtype=object)
    for _, settings in table.groupby(["dataset", "site", "task"])["processing"]:
        kinds = settings.map(lambda own: json.dumps(own, sort_keys=True))
        accepted: list[dict[str, Any]] = []
        for text, _ in Counter(kinds).most_common():
            if odd := processing_differences(kind := json.loads(text), *accepted):
                how = "; ".join(f"{name} is {own}, not {usual}" for name, (own, usual) in odd.items())
                reasons[kinds.index[kinds == text]] = f"It was processed unlike most scans of its site: {how}."
            else:
                accepted.append(kind)
    if len(scans := found.table["scan"][reasons.notna()]):
        found.drop(reasons.notna(), "being processed unlike the rest of its site", reasons)
        notes.warn(
            f"Left out for being processed unlike the rest of their site: {counted(len(scans), 'scan')} "
            f"({some(scans, 3)}).",
            "Run the participant level on everyone with the same settings and --space.",
            "scans-excluded",
        )


def require_motion(found: ScanTable, flag: str) -> None:
    if found.table["mean_fd"].isna().all():
        raise DataError(f"{flag} needs each scan's motion, and these have none. Add a column mean_fd to the table.")


def drop_unknown(found: ScanTable, values: pd.Series, what: str, notes: Notes, in_rule: str = "") -> None:
    """`in_rule` replaces `what` in the words of the rule, which a paper's methods quote."""
    unknown = values.isna().to_numpy() & found.used
    if unknown.any():
        scans = found.table["scan"][unknown]
        notes.warn(
            f"Left out for having no {what}: {counted(len(scans), 'scan')} ({some(scans, 3)}).",
            "Fill in the table to bring them back.",
            "scans-excluded",
        )
    found.drop(unknown & found.table["why_unlisted"].isna(), f"having no {in_rule or what}", f"It has no {what}.")
    found.drop(
        unknown,
        "having no site or age",
        "It has no site or age: no row of the table names this participant and session.",
    )


def _keep_labels(found: ScanTable, column: str, prefix: str, labels: tuple[str, ...], flag: str) -> None:
    if labels:
        present = found.table[column].map(lambda label: bare_label(label, prefix), na_action="ignore")
        wanted = {bare_label(label, prefix) for label in labels}
        if absent := sorted(wanted - set(present)):
            raise NoMatchError(
                f"No scan matches {flag} {some(absent)}. The scans have: {some(present.dropna().unique())}."
            )
        found.drop(~present.isin(wanted), f"not being selected by {flag}", f"It is not selected by {flag}.")
