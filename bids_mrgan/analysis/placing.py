"""Placing single children on a stored chart: their tables, and what their reports draw."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
from scipy import special

from .. import __version__
from ..charts.chart import GrowthChart, Placement
from ..charts.storage import Charts
from ..cohort import charts as stored
from ..cohort.chart_files import centiles_path, chart_path, holds_only_a_chart
from ..cohort.datasets import Dataset, main_dataset
from ..cohort.matrices import MatrixFiles, chunks
from ..cohort.models import digest, refuse_unknown_sites
from ..cohort.scan_table import ScanTable, Wanted, read_scan_table
from ..cohort.training import open_model
from ..demographics.notes import Notes
from ..demographics.settings import Demographics
from ..derivatives.dataset import read_parcels
from ..derivatives.names import matrix_path, source_uri
from ..derivatives.records import ScanRecord
from ..derivatives.results import table_result
from ..derivatives.stamps import checksum, result_key
from ..derivatives.store import Result, Store
from ..derivatives.tsv import write_frame
from ..errors import DataError
from ..wording import counted
from .centiles import centile_curves, typical_scans
from .networks import Networks, networks_of
from .review import UNUSUAL_Z

LOGGER = logging.getLogger(__name__)
DRAWN_CENTILES = (2.5, 10, 25, 50, 75, 90, 97.5)
_DRAWING_VERSION = 2  # of what `drawings` gives, so that files in an earlier layout are made again


def placement_columns(z: np.ndarray, margin: np.ndarray) -> dict[str, np.ndarray]:
    """The columns that every table of centiles has. The bounds are those of the 95% interval."""
    scores = {"": z, "_lower": z - margin, "_upper": z + margin}
    centiles = {f"centile{end}": 100 * special.ndtr(own) for end, own in scores.items()}
    return {name: own.round(3) for name, own in (centiles | {f"z{end}": own for end, own in scores.items()}).items()}


def drawings(
    charts: Charts, networks: Networks, table: pd.DataFrame, scans: pd.DataFrame, values: np.ndarray, placed: Placement
) -> dict[str, Any]:
    """What reports/subject/chart.py reads, as JSON values.

    `table` has the labels of `scans`. The result has `visits` by participant, and the `charts` that they are drawn on:
    one for each task and combination of levels. A visit is drawn at the value that its z has on that chart.
    """
    panels = networks.shown_on_charts
    shown = [*range(len(networks.pairs), len(networks.measures)), *networks.pair_grid.diagonal().tolist()]
    shown = panels if len(networks.pairs) == 1 else shown
    numbers = np.stack([values, placed.z, placed.margin], -1)[:, shown].astype(float).round(5)
    pairs = placed.z[:, : len(networks.pairs)]
    visits = [
        {"scan": name, "age": None if np.isnan(age) else age, "reason": reason}
        for name, age, reason in zip(table["name"], scans["age"], placed.reasons, strict=True)
    ]
    drawn_charts, usable = {}, scans[np.array(placed.reasons, object) == ""]
    for task, own in usable.groupby("task"):
        chart = charts.tasks[str(task)]
        for _, alike in own.groupby(["task", *chart.terms.shares], dropna=False):
            kind = {name: level for name in chart.terms.shares if pd.notna(level := alike[name].iloc[0])}
            curves = _curves(chart, kind, panels) | {"task": task, "method": charts.method}
            curves |= {"panels": [networks.label(m) for m in panels], "measures": [networks.label(m) for m in shown]}
            drawn_charts[key := digest(curves)], rows = curves, alike.index.to_numpy()
            scores = placed.z[rows] + np.array([-1, 0, 1])[:, None, None] * placed.margin[rows]
            heights = chart.values_at(scores, typical_scans(chart, alike["age"].to_numpy(), kind))[..., panels]
            for row, drawn in zip(rows, heights.transpose(1, 2, 0).round(5), strict=True):
                visits[row] |= {"chart": key, "numbers": _listed(numbers[row]), "drawn": _listed(drawn)}
                visits[row] |= {"unknown": [name for name in chart.terms.shares if name not in kind]}
                visits[row] |= {"pairs": int(np.isfinite(pairs[row]).sum()), "outside": _outside(pairs[row], networks)}
    by_participant = defaultdict(list)
    for participant, visit in zip(table["participant_id"], visits, strict=True):
        by_participant[participant].append(visit)
    return {"charts": drawn_charts, "visits": by_participant}


def _outside(z: np.ndarray, networks: Networks) -> list[tuple[str, float]]:
    """Of the network pairs with those scores, the label and z of the unusual ones, from the most extreme."""
    ranked = np.argsort(-np.abs(z), kind="stable").tolist()
    return [(networks.label(pair), round(float(z[pair]), 2)) for pair in ranked if abs(z[pair]) > UNUSUAL_Z]


def _curves(chart: GrowthChart, kind: dict[str, Any], panels: list[int]) -> dict[str, Any]:
    scans, curves = centile_curves(chart, kind, DRAWN_CENTILES)
    return {
        "kind": kind,
        "participants": chart.participants[0],
        "ages": scans["age"].round(5).tolist(),
        "centiles": DRAWN_CENTILES,
        "curves": _listed(curves[..., panels].transpose(2, 0, 1).round(5)),
    }


def _listed(values: np.ndarray) -> list[Any]:
    return np.where(np.isfinite(values), values.astype(object), None).tolist()  # type: ignore[call-overload]


def centile_result(root: Path, scan: str, chart: str, matrix: Path, known: pd.Series) -> Result:
    """A scan's table of centiles. `chart` is the chart's checksum, and `known` the row that it read."""
    key = result_key(_DRAWING_VERSION, chart, checksum(matrix), known.drop("cluster").to_json())
    return table_result(centiles_path(root, scan), key)


def place_scans(
    folder: Path, records: Sequence[ScanRecord], bids_dir: Path, store: Store, demographics: Demographics
) -> tuple[list[Path], list[str]]:
    """Write the centiles of each finished scan that the model in `folder` has harmonized.

    Returns their files, and warnings.
    """
    charts, notes = stored.open_charts(folder), Notes()
    model = None if holds_only_a_chart(folder) else open_model(folder)
    method, records = model.method if model else None, [record for record in records if record.status == "done"]
    if not records:
        return [], []
    parcels, sites = read_parcels(store.root, records), model.sites_ if model else charts.sites
    found, no_age = _read_tables(records, main_dataset(bids_dir, store.root, demographics), charts, sites, notes)
    table = found.table.assign(
        source=np.array([matrix_path(store.root, one.scan, one.atlas, method) for one in records])
    )
    if not model:
        refuse_unknown_sites(sites, table["site"].dropna())
        stored.check_unharmonized(charts, table, parcels)
    for name in table["name"][~(present := table["source"].map(Path.exists).astype(bool))]:
        store.set_aside(table_result(centiles_path(store.root, name)))
    if not present.any():
        return [], [*notes.warnings]
    charts, table = stored.for_atlas(charts, parcels), table[present]
    scans = stored.stored_chart_table(table, found.traits[present], charts, demographics.state_column)
    table, networks = table.reset_index(drop=True), networks_of(parcels)
    reasons = [no_age if no_age and charts.tasks else own for own in charts.reasons(scans)]
    stored.note_shortfalls(table["scan"].tolist(), reasons, scans, charts, notes)
    chart_id = checksum(chart_path(folder)) if charts.method else ""
    results = [
        centile_result(store.root, table["name"][row], chart_id, table["source"][row], scans.iloc[row])
        for row in table.index
    ]
    waiting = np.flatnonzero([not store.get(result) for result in results])
    for rows, matrices in chunks(MatrixFiles(table["source"].tolist(), parcels.names), "Placing scans", waiting):
        for row, values in zip(rows, networks.charted(*networks.sums(matrices))[:, None], strict=True):
            own = scans.iloc[[row]].reset_index(drop=True)
            placed = replace(charts.place(values, own), reasons=[reasons[row]])
            drawn = drawings(charts, networks, table.iloc[[row]], own, values, placed)
            sources = {"Sources": [source_uri(table["source"][row], store.root)], "ChartId": chart_id}
            _write_centiles(results[row].path, networks, values, placed, sources | {"Drawing": drawn})
            store.add(results[row])
    if count := reasons.count(""):
        for fact in notes.facts:  # how the ages were read
            LOGGER.info(fact)
        example = results[reasons.index("")].path
        LOGGER.info("Placed on the growth chart: %s. See the reports, or %s.", counted(count, "scan"), example)
    return [result.path for result in results], [*notes.warnings]


def _read_tables(
    records: Sequence[ScanRecord], dataset: Dataset, charts: Charts, sites: Sequence[str], notes: Notes
) -> tuple[ScanTable, str]:
    """The scans, and why their ages cannot be read. Harmonizing may need none, so that is no error."""
    state = dataset.demographics.state_column
    optional = (*stored.traits_of(charts), *([state] if state and charts.tasks else ()))
    wanted = Wanted(optional=optional, ages=bool(charts.tasks), sites=tuple(sites))
    try:
        return read_scan_table([(dataset, records)], wanted, notes), ""
    except DataError as error:
        plain = replace(wanted, optional=(), ages=False)
        return read_scan_table([(dataset, records)], plain, notes), f"Its age and traits could not be read. {error}"


def _write_centiles(
    path: Path, networks: Networks, values: np.ndarray, placed: Placement, about: dict[str, Any]
) -> None:
    columns = {"mean_z": values[0]} | placement_columns(placed.z[0], placed.margin[0])
    numbers = {name: pl.Series(own, dtype=pl.Float32, nan_to_null=True) for name, own in columns.items()}
    sidecar = {
        "Description": "Where this scan lies on a stored growth chart, with 95% intervals for the chart's own error.",
        "WhyNotPlaced": placed.reasons[0] or None,
        "SoftwareVersion": __version__,
    }
    write_frame(path, pl.DataFrame({"network_pair": networks.measures} | numbers).fill_nan(None), sidecar | about)
