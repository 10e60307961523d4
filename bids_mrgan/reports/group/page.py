"""group.html, and its main figures as SVG."""

import re
from collections.abc import Iterator
from os.path import relpath
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pandas as pd
from matplotlib.figure import Figure

from ...analysis.results import Results
from ...analysis.warnings import age_overlap, exclusion_follows
from ...cohort.models import distinct
from ...derivatives.names import report_path
from ..colors import PALETTE
from ..page import number, write_page
from ..style import data_uri, save_svg, styled
from . import cohort, harmonization, trajectories
from .methods import denoising_text, methods_text
from .parts import Look

_SAVED = ("ages", "qcfc", "by_site", "site_effect", "embedding", "trajectories", "centiles", "rates")


def write_group_report(out_dir: Path, results: Results, warnings: list[str]) -> list[Path]:
    """Returns the files written."""
    look = Look.of(results.table, neonatal=results.study.neonatal)
    images, files = {}, [out_dir / "group.html"]
    with styled():
        for name, figure in _figures(results, look):
            if figure is not None:
                images[name] = data_uri(figure)
                if name.startswith(_SAVED):
                    figure.set_layout_engine("none")  # already laid out
                    save_svg(figure, path := out_dir / "group" / "figures" / f"{name}.svg")
                    files.append(path)
    text, references = methods_text(results)
    write_page(
        files[0],
        "group.html",
        results=results,
        study=results.study,
        look=look,
        labels=results.labels,
        palette=PALETTE,
        images=images,
        warnings=[*warnings, *results.study.notes.warnings],
        counts=results.scans["status"].value_counts().to_dict(),
        reasons=_reasons(results.scans),
        sites=_site_rows(results, look),
        processing=_processing_rows(results.table),
        exclusion=exclusion_follows(results.scans),
        scans=_scan_rows(results, out_dir),
        development=trajectories.section(results, look),
        methods_text=text,
        references=references,
    )
    return files


def _figures(results: Results, look: Look) -> Iterator[tuple[str, Figure | None]]:
    yield "ages", cohort.ages_figure(results, look)
    yield "conditions", cohort.conditions_figure(results, look)
    yield "motion", cohort.motion_figure(results, look)
    yield "qcfc", cohort.qcfc_figure(results)
    yield "by_site", harmonization.by_site_figure(results, look) if len(results.sites) > 1 or results.models else None
    yield "site_effect", harmonization.site_effect_figure(results)
    yield "embedding", harmonization.embedding_figure(results, look)
    for method in results.models:
        yield f"change_{method}", harmonization.change_figure(results, method)
        yield f"training_{method}", harmonization.training_figure(results, method)
    yield from trajectories.figures(results, look)


def _reasons(scans: pd.DataFrame) -> list[tuple[str, int, str]]:
    """Status, count and one example for each kind of reason. Reasons that differ only in numbers or file are one."""
    lost = scans[scans["status"] != "done"]
    kinds = [re.sub(r"\S*[\d/]\S*", "", reason) for reason in lost["reason"]]
    rows = []
    for _, own in lost.groupby([lost["status"].to_numpy(), pd.Series(kinds, index=lost.index, dtype=object)]):
        example = "For example: " * (own["reason"].nunique() > 1) + own["reason"].iloc[0]
        rows.append((own["status"].iloc[0], len(own), example))
    return sorted(rows, key=lambda row: -row[1])


def _site_rows(results: Results, look: Look) -> list[list[Any]]:
    overlap, rows = age_overlap(results.table), []
    found = results.scans["site"].value_counts()
    for site, scans in results.table.groupby("site"):
        ages, visits = look.ages(scans["age"]), scans.groupby("subject")["session_id"].nunique()
        rows.append(
            [
                site,
                len(scans),
                found[str(site)] - len(scans),
                len(visits),
                int((visits > 1).sum()),
                f"{ages.min():.1f}\xa0to\xa0{ages.max():.1f}",
                f"{overlap[str(site)]:.0%}" if len(overlap) > 1 else "n/a",
                number(float(scans["mean_fd"].dropna().quantile(0.5))),
                number(float(scans["seconds_kept"].dropna().quantile(0.5)) / 60, 1),
                ", ".join(sorted(set(scans["task"]))),
            ]
        )
    return rows


def _processing_rows(table: pd.DataFrame) -> list[tuple[str, str]]:
    rows = []
    for kind in distinct(table["processing"]):
        sizes = table["site"][[own == kind for own in table["processing"]]].value_counts().sort_index()
        rows.append((", ".join(f"{site} ({size})" for site, size in sizes.items()), f"Series {denoising_text(kind)}."))
    return rows


def _scan_rows(results: Results, out_dir: Path) -> list[dict[Any, Any]]:
    scans = results.scans.astype(object)
    rows = scans.where(scans.notna(), None).to_dict("records")
    for row in rows:
        report = report_path(row["root"], row["participant_id"])
        # This folder's own are written after this page.
        row["link"] = quote(relpath(report, out_dir)) if Path(row["root"]) == out_dir or report.exists() else None
    return rows
