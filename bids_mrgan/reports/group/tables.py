"""The tables of group.html, as text, and Table 1 as a file."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import polars as pl

from ... import __version__
from ...analysis.groups import GroupBalance
from ...analysis.results import Results
from ...analysis.tables import TABLES
from ...analysis.warnings import age_overlap, effect_of, gap_states
from ...cohort.models import distinct
from ...derivatives.tsv import for_spreadsheets, write_frame
from ..page import number
from .methods import denoising_text
from .parts import Look
from .verdict import EDGES, WHOLE, WHOLE_MATRIX, estimate

_MEASURES = {
    EDGES: ("Site effect in the edges", "0%"),
    "site_effect_chance": ("\u2003by chance alone (95th percentile of shuffled sites)", ""),
    WHOLE: ("Site effect in graph measures, on average", "0%"),
    **{name: (f"\u2003{title}", "0%") for name, title in WHOLE_MATRIX.items()},
    "individual": ("Differences between participants: correlation with raw", "1"),
    "spread": ("SD between participants, as a multiple of raw", "near 1"),
    "identification": ("Scans most like another visit of the same participant", "raw or higher"),
}


class Table(NamedTuple):
    header: list[str]
    rows: list[list[Any]]


def write_table_one(path: Path, table: pd.DataFrame, look: Look) -> Path:
    """Write `analysis.groups.table_one` with ages in the page's unit, so that the two have the same numbers."""
    frame = pl.DataFrame({str(name): own.tolist() for name, own in _in_unit(table, look).round(4).items()})
    sidecar = {
        "Description": TABLES["table1"],
        "Units": {"age": look.unit, "mean_fd": "mm"},
        "Sources": ["bids::group/scans.tsv"],
        "SoftwareVersion": __version__,
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    write_frame(path, for_spreadsheets(frame), sidecar)
    return path


def _in_unit(table: pd.DataFrame, look: Look) -> pd.DataFrame:
    ages = {name: look.ages(table[name]) for name in ("age_mean", "age_min", "age_max")}
    return table.assign(**ages, age_sd=look.ages(table["age_sd"]) - look.ages(0))


def cohort_table(table: pd.DataFrame, columns: Iterable[str], look: Look, *, by_site: bool) -> Table:
    """The rows of `table_one` for the sites, or else those for the whole study and its groups."""
    counts = {name: [own for own in table.columns if own.startswith(f"{name}=")] for name in columns}
    has_motion = bool(table["mean_fd_median"].notna().any())
    header = ["Site" if by_site else "Group", "Participants", "Scans done", "Excluded or failed"]
    header += [f"{_capital(name)}: {' / '.join(c[len(name) + 1 :] for c in own)}" for name, own in counts.items()]
    header += [f"{look.age_label}: mean (SD)", "Age range", *["Mean FD (mm): median (quartiles)"] * has_motion]
    rows = []
    for row in _in_unit(table[(table["column"] == "site") == by_site], look).to_dict("records"):
        name = row["level"] if by_site else "All" if row["column"] == "all" else f"{row['column']}:\xa0{row['level']}"
        cells = [name, *(f"{n:,}" for n in (row["participants"], row["done"], row["excluded"] + row["failed"]))]
        cells += ["\xa0/\xa0".join(f"{row[level]:,}" for level in own) for own in counts.values()]
        cells += [_with(row["age_mean"], number(row["age_sd"], 1), 1), _span(row["age_min"], row["age_max"], 1)]
        motion = _with(row["mean_fd_median"], _span(row["mean_fd_q1"], row["mean_fd_q3"], 2), 2)
        rows.append(cells + [motion] * has_motion)
    return Table(header, rows)


def balance_table(balances: Sequence[GroupBalance]) -> Table:
    rows = []
    for balance in balances:
        if balance.motion:
            medians = "; ".join(f"{level} {median:.3f}" for level, median in balance.motion.items())
            rows.append([balance.column, "Median of mean FD (mm)", medians, _p(balance.motion_p)])
        counts = "; ".join(f"{level} {lost} of {count}" for level, (lost, count) in balance.lost.items())
        rows.append([balance.column, "Scans excluded for quality or by a list", counts, _p(balance.lost_p)])
    return Table(["Groups", "Measure", "In each group", "p, within sites"], rows)


def design_table(results: Results) -> Table:
    overlap, rows = age_overlap(results.table), []
    for site, scans in results.table.groupby("site"):
        visits = scans.groupby("subject")["session_id"].nunique()
        shared = f"{overlap[str(site)]:.0%}" if len(overlap) > 1 else "n/a"
        minutes = number(float(scans["seconds_kept"].dropna().quantile(0.5)) / 60, 1)
        rows.append([site, int((visits > 1).sum()), shared, minutes, ", ".join(sorted(set(scans["task"])))])
    shared = "Scans at ages that another site covers"
    return Table(["Site", "Participants with repeat visits", shared, "Median minutes kept", "Tasks"], rows)


def processing_table(table: pd.DataFrame) -> Table:
    rows = []
    for kind in distinct(table["processing"]):
        sizes = table["site"][[own == kind for own in table["processing"]]].value_counts().sort_index()
        sites = ", ".join(f"{site} ({size})" for site, size in sizes.items())
        rows.append(
            [f"All ({len(table):,})" if sizes.sum() == len(table) else sites, f"Series {denoising_text(kind)}."]
        )
    return Table(["Sites (scans)", "Processing"], rows)


def measures_table(results: Results) -> Table:
    raw = results.measures["raw"]
    kept = {name: (f"Effect of {effect_of(name)} within sites, as a share of raw", "100%") for name in raw}
    titles = _MEASURES | {name: title for name, title in kept.items() if effect_of(name)}
    rows = [
        [title, *(estimate(results, method, name) for method in results.metrics), ideal]
        for name, (title, ideal) in titles.items()
        if name in raw
    ]
    return Table(["Measure", *(results.labels[method] for method in results.metrics), "Ideal"], rows)


def gaps_table(results: Results) -> Table:
    """The sites whose effect remains come first."""
    main = results.main_method
    before, after = (results.metrics[method].gaps for method in ("raw", main)) if results.metrics else ({}, {})
    states, rows = gap_states(before, after), []
    for site in sorted(after, key=lambda site: site not in states):
        state = states.get(site) or ("within chance" if after[site][0] <= after[site][1] else "smaller")
        gaps = [*(own.gaps[site][0] for own in results.metrics.values()), after[site][1]]
        rows.append([site, *(number(gap, 3) for gap in gaps), state])
    names = (results.labels[method] for method in results.metrics)
    return Table(["Site", *names, "By chance alone (99th percentile)", f"After {results.labels[main]}"], rows)


def _capital(name: str) -> str:
    return name[:1].upper() + name[1:]


def _with(value: float, detail: str, digits: int) -> str:
    return "n/a" if np.isnan(value) else f"{number(value, digits)} ({detail})"


def _span(low: float, high: float, digits: int) -> str:
    return "n/a" if np.isnan(low) else f"{number(low, digits)}\xa0to\xa0{number(high, digits)}"


def _p(p: float) -> str:
    return "< 0.001" if p < 0.001 else number(p, 3)
