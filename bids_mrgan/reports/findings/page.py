"""stats/NAME.html, its figures as SVG, and what it says as JSON."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ...atlas.surface import Surface
from ...files.atomic import write_json
from ...inference.balance import exclusion_balance, motion_balance
from ...inference.findings import Findings
from ...inference.output import networks_of
from ...inference.settings import ALPHA, Inference
from ...inference.study import StudySample
from ..cortex import Brain
from ..page import write_page
from ..style import data_uri, save_svg, styled
from . import figures, text
from .text import Units, p_text, passed

SUMMARY = "summary.json"
_LISTED = 15  # rows of a table on the page; the files have them all


def write_findings_report(
    path: Path, folder: Path, study: StudySample, found: list[Findings], settings: Inference, surface: Surface | None
) -> None:
    """Write the page at `path`, and its figures and `SUMMARY` in `folder`. `found` goes with `study.sources`."""
    main, units = found[0], Units(found[0].fitted.effect, study.neonatal)
    compared = {source.label: own for source, own in zip(study.sources, found, strict=True)}
    images = {}
    with styled():
        for name, figure in _figures(study, compared, units, surface):
            if figure is not None:
                images[name] = data_uri(figure)
                save_svg(figure, folder / "figures" / f"{name}.svg")
    checks = list(_balance(study, units))
    methods, references = text.methods_text(study, main, settings)
    summary = {
        "Finding": text.finding(main, units),
        "Warnings": [*study.notes.warnings, *(said for said, differs in checks if differs), *text.caveats(main)],
        "Notes": [*(said for said, differs in checks if not differs), *study.notes.facts],
        "Methods": methods,
        "References": references,
    }
    write_json(folder / SUMMARY, summary)
    write_page(
        path,
        "findings.html",
        summary=summary,
        folder=folder.name,
        table=study.table,
        units=units,
        terms=main.fitted.terms,
        settings=settings,
        labels=list(compared),
        images=images,
        counts=_counts(compared),
        agreement=_agreement(found),
        rows={name: _rows(found, name, units) for name in ("networks", "parcels", "edges")},
        components=[_component(main, row) for row in main.components.head(_LISTED).itertuples()],
    )


def _figures(
    study: StudySample, compared: figures.Compared, units: Units, surface: Surface | None
) -> Iterator[tuple[str, Figure | None]]:
    yield "networks", figures.networks_figure(compared, networks_of(study), units)
    yield "values", figures.values_figure(next(iter(compared.values())), study.sample.table, units)
    yield "parcels", figures.parcels_figure(compared, Brain(study.group.parcels, surface), units)
    yield "edges", figures.edges_figure(compared, networks_of(study), units)
    yield "sites", figures.forest_figure(compared, units, without=False)
    yield "without_site", figures.forest_figure(compared, units, without=True)


def _balance(study: StudySample, units: Units) -> Iterator[tuple[str, bool]]:
    """A sentence each on motion and exclusion, and whether it tells of a difference."""
    if motion := motion_balance(study):
        differs, caveat = motion.p <= ALPHA, " The model allows for mean FD, but only as a straight line."
        yield text.motion_text(motion, units.effect) + caveat * differs, differs
    exclusion = exclusion_balance(study)
    yield text.exclusion_text(exclusion, units.effect), exclusion.p <= ALPHA


def _counts(compared: figures.Compared) -> list[list[str]]:
    """For each family, how many were tested, and how many pass in each set of matrices."""
    rows = []
    for title, name in (("Edges", "edges"), ("Parcels", "parcels"), ("Network pairs", "networks")):
        tables = [getattr(found, name) for found in compared.values()]
        counts = [tables[0]["p"].count(), *(passed(table, column) for table in tables for column in ("p_fwe", "p_fdr"))]
        rows.append([title, *(f"{count:,}" for count in counts)])
    components = [found.components for found in compared.values()]
    return [
        *rows,
        ["Components", str(len(components[0])), *(cell for own in components for cell in (str(passed(own)), ""))],
    ]


def _agreement(found: list[Findings]) -> tuple[float, float]:
    """Over edges, the harmonized estimates' correlation with the raw ones, and their size as a share of those."""
    own, raw = (one.edges["estimate"].where(one.edges["p"].notna()) for one in (found[0], found[-1]))
    return own.corr(raw) if own.nunique() > 2 else np.nan, np.sqrt((own**2).mean() / (raw**2).mean())


def _rows(found: list[Findings], name: str, units: Units) -> list[list[Any]]:
    """The rows of one table with the smallest p, and beside each the raw matrices' result."""
    main, *raw = (getattr(own, name) for own in found)
    rows = []
    for place, row in main.dropna(subset="p").nsmallest(_LISTED, "p").iterrows():
        cells = [text.row_name(row), row.n, units.interval(row), f"{row.statistic:.2f}"]
        cells += map(p_text, (row.p, row.p_fdr, row.p_fwe))
        rows.append(
            cells + [cell for own in raw for cell in (units.interval(own.loc[place]), p_text(own.p_fwe[place]))]
        )
    return rows


def _component(found: Findings, row: Any) -> list[Any]:
    edges = found.edges[found.edges["component"] == row.component]
    hubs = pd.concat([edges["parcel_a"], edges["parcel_b"]]).value_counts().head(3)
    named = ", ".join(f"{parcel} ({count})" for parcel, count in hubs.items())
    return [row.component, row.edges, row.positive, row.parcels, p_text(row.p_fwe), named]
