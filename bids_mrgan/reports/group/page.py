"""group.html, with its figures as SVG and its Table 1."""

from collections.abc import Iterator
from pathlib import Path

from matplotlib.figure import Figure

from ...analysis.groups import group_balances, group_columns, table_one
from ...analysis.results import Results
from ...atlas.store import AtlasStore
from ...atlas.surface import load_surface
from ...files.atomic import write_text
from ..colors import PALETTE
from ..cortex import Brain
from ..page import write_page
from ..style import as_svg, styled, svg_uri
from . import cohort, harmonization, tables, trajectories
from .methods import methods_text
from .parts import Look
from .scan_list import scan_list
from .verdict import verdict


def write_group_report(
    out_dir: Path, results: Results, warnings: list[str], atlas_dir: Path | None = None
) -> list[Path]:
    """Returns the files written. `atlas_dir` has the surface to draw on, if that is not in the default folder."""
    look, folder = Look.of(results.table, neonatal=results.study.neonatal), out_dir / "group" / "figures"
    groups = group_columns(results.study)
    described = table_one(results.scans, groups)
    images, files = {}, [out_dir / "group.html", tables.write_table_one(folder.parent / "table1.tsv", described, look)]
    with styled():
        for name, figure in _figures(results, look, atlas_dir):
            if figure is not None:
                write_text(path := folder / f"{name}.svg", svg := as_svg(figure))
                images[name] = svg_uri(svg)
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
        verdict=verdict(results),
        concerns=[*warnings, *results.study.notes.warnings],
        counts=results.scans["status"].value_counts().to_dict(),
        tables={
            "groups": tables.cohort_table(described, groups.columns, look, by_site=False),
            "sites": tables.cohort_table(described, groups.columns, look, by_site=True),
            "balance": tables.balance_table(list(group_balances(results.scans, groups))),
            "design": tables.design_table(results),
            "processing": tables.processing_table(results.table),
            "measures": tables.measures_table(results),
            "gaps": tables.gaps_table(results),
        },
        scan_list=scan_list(results, look, out_dir),
        development=trajectories.section(results, look),
        methods_text=text,
        references=references,
    )
    return files


def _figures(results: Results, look: Look, atlas_dir: Path | None) -> Iterator[tuple[str, Figure | None]]:
    """By the name of each one's file."""
    yield "ages_by_site", cohort.ages_figure(results, look)
    yield "conditions_by_site_and_age", cohort.conditions_figure(results, look)
    yield "motion_and_time_kept", cohort.motion_figure(results, look)
    yield "qcfc_of_raw_edges", cohort.qcfc_figure(results)
    if len(results.sites) > 1 or results.models:
        yield "within_network_connectivity_by_site", harmonization.by_site_figure(results, look)
    if results.metrics:
        brain = Brain(results.study.parcels, load_surface(results.study.parcels, AtlasStore.at(atlas_dir)))
        yield "site_effect_on_cortex", harmonization.cortex_figure(results, brain)
        yield "site_effect_by_network_pair", harmonization.site_effect_figure(results)
        yield "principal_components_by_site_and_age", harmonization.embedding_figure(results, look)
    for method in results.models:
        yield f"change_by_site_{method}", harmonization.change_figure(results, method)
        yield f"training_losses_{method}", harmonization.training_figure(results, method)
    yield from trajectories.figures(results, look)
