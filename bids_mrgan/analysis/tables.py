"""The group level's TSV files: the numbers behind every figure."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

from .. import __version__
from ..charts.chart import Placement
from ..cohort.chart_files import drawings_path
from ..cohort.scan_table import MEASURES
from ..cohort.study import Study
from ..demographics.settings import postmenstrual_weeks
from ..derivatives.tsv import for_spreadsheets, write_frame
from ..files.atomic import write_text
from .centiles import CENTILES, centile_curves, kinds_of
from .placing import drawings, placement_columns
from .results import Results
from .trajectories import ALL_SITES, Curves, fastest_growth

_SCAN_COLUMNS = ["scan", "dataset", "participant_id", "session_id", "task", "site", "age", "status", "reason"]
_SCAN_DETAILS = [*MEASURES, "space", "pipeline", "fit", "held_out", "fold", "similarity", "outlier"]
_NOT_CHARTED = "The stored chart is of another method's matrices."
TABLES = {
    "scans": "Every scan found, and what became of it. Age is in years, mean_fd in mm and times in seconds.",
    "table1": "The study as a whole, by site and by group. NAME=LEVEL counts participants. Age and mean FD are over "
    "the scans that are done.",
    "networks": "Each scan's mean Fisher z by network pair, and its centile and z on the chart, with 95% intervals.",
    "overall": "As networks.tsv, for overall strength and segregation. A scan that has no centile has the reason.",
    "centiles": "The growth charts' curves, at the average site and for a scan of the usual length.",
    "calibration": "The z of held-out people on the chart. Ideally its mean is 0, its SD 1, and the outer share 0.1.",
    "trajectories": "Mean Fisher z and its rate a year, with pointwise 95% bands, by site and pooled (all).",
    "fastest_growth": "The age at which a pooled trajectory rises fastest, for those that clearly have one.",
    "trajectories_split": "As trajectories.tsv, pooled over sites within each level of a column.",
    "harmonization": "Measures of each method on held-out subjects, with 95% intervals, and QC-FC of the raw matrices.",
    "site_effect": "The share of variance that site explains at equal age and covariates, in held-out subjects.",
    "site_gaps": "Each site's RMS gap in Fisher z to the reference site, when held out, and what chance could give.",
    "corrections": "What each method did to each site's scans.",
    "site_means": "Each site's mean Fisher z by network pair, and its change from raw.",
    "embedding": "The first two principal components of the held-out scans' edges.",
    "training": "The losses of each model that is trained in steps.",
    "qcfc": "Each raw edge's correlation with mean FD, given site and age. Distance is in mm.",
}


def write_tables(folder: Path, results: Results) -> list[Path]:
    tables = {
        "networks": _placed(results, overall=False),
        "overall": _placed(results, overall=True),
        "fastest_growth": _fastest_growth(results),
        "trajectories": _curves([curves for curves in results.curves if not curves.column], results).drop(
            "column", "level"
        ),
        "harmonization": _harmonization(results),
        "site_means": _site_means(results),
        **dict(_chart_tables(results)),
        **dict(_optional_tables(results)),
    }
    written = [_write(folder, name, frame, results.study) for name, frame in tables.items()]
    _write_drawings(drawings_path(folder.parent), results)
    return [write_scans(folder, results.scans, results.study), *written]


def write_scans(folder: Path, scans: pd.DataFrame, study: Study) -> Path:
    table = scans[[*_SCAN_COLUMNS, *(name for name in _SCAN_DETAILS if name in scans)]]
    table = table.astype(dict.fromkeys(("frames", "frames_kept", "missing_parcels"), "Int64"))
    table["fit"] &= (table["status"] == "done") & bool(study.compared)
    traits = study.scans.traits.drop(columns=["task", "dataset", "site", "mean_fd"], errors="ignore")
    table = table.join(
        traits.rename(columns={name: f"{name}_in_table" for name in (*_SCAN_COLUMNS, *_SCAN_DETAILS)})
    ).astype(object)
    cells = table.where(table.notna() & (table != ""), None).to_dict("list")
    return _write(folder, "scans", pl.DataFrame({str(name): values for name, values in cells.items()}), study)


def _write(folder: Path, name: str, frame: pl.DataFrame, study: Study) -> Path:
    sidecar = {
        "Description": TABLES[name],
        "Sources": ["bids::group/study.json"],
        "Atlas": study.parcels.label,
        "Age": "Corrected age: years since the due date, or since birth where gestation is unknown.",
        "ReferenceSite": study.reference_site if study.compared else None,
        "Covariates": ["age", *study.coding.names],
        "RemovedWithSite": study.coding.removed_with_site,
        "Settings": json.loads(json.dumps(asdict(study.settings), default=str)),
        "SoftwareVersion": __version__,
    }
    if study.neonatal and "age" in frame.columns:
        weeks = pl.Series("postmenstrual_weeks", postmenstrual_weeks(frame["age"].cast(pl.Float64).to_numpy()).round(3))
        frame = frame.insert_column(frame.columns.index("age") + 1, weeks)
    write_frame(folder / f"{name}.tsv", for_spreadsheets(frame), sidecar)
    return folder / f"{name}.tsv"


def _by_pair(
    results: Results, rows: Mapping[str, Any], values: Mapping[str, np.ndarray], names: Sequence[str] = ()
) -> pl.DataFrame:
    """A row for each row of `rows` and each network pair, or each of `names`; `values` are (rows, pairs)."""
    pairs = pl.DataFrame({"network_pair": names or results.networks.pairs})
    frame = pl.DataFrame(rows).join(pairs, how="cross", maintain_order="left_right")
    return frame.with_columns(pl.Series(name, array.ravel().astype(np.float32)) for name, array in values.items())


def _placed(results: Results, *, overall: bool) -> pl.DataFrame:
    """Each scan on its method's chart: for the network pairs, or for the `overall` measures that follow them."""
    parts, count = [], len(results.networks.pairs)
    part = slice(count, None) if overall else slice(count)
    for method, summary in results.summaries.items():
        none = np.full_like(summary.charted, np.nan)
        placed = results.placements.get(method) or Placement(none, none, [_NOT_CHARTED] * len(none))
        rows: dict[str, Any] = {"scan": results.table["scan"].tolist(), "method": method}
        rows |= {"reason": pl.Series([own or None for own in placed.reasons], dtype=pl.String)} if overall else {}
        values = {"mean_z": summary.charted[:, part] if overall else summary.network_means}
        values |= placement_columns(placed.z[:, part], placed.margin[:, part])
        parts.append(_by_pair(results, rows, values, results.networks.measures[part]))
    table = pl.concat(parts)
    return table.select(pl.exclude("reason"), "reason").rename({"network_pair": "measure"}) if overall else table


def _chart_tables(results: Results) -> Iterator[tuple[str, pl.DataFrame]]:
    parts, labels = [], ["method", "task", "network_pair"]
    for method, charts in results.charts.items():
        for task, chart in charts.tasks.items():
            for scans, values in (centile_curves(chart, kind) for kind in kinds_of(chart)):
                rows = pd.concat([scans.drop(columns="site").assign(centile=float(own)) for own in CENTILES])
                named = {"method": method, "task": task} | {str(name): own.tolist() for name, own in rows.items()}
                parts.append(_by_pair(results, named, {"value": values}, charts.measures))
    if parts:
        table = pl.concat(parts, how="diagonal").filter(pl.col("value").is_not_nan())
        table = table.select(*labels, pl.exclude(*labels, "age", "centile", "value"), "age", "centile", "value")
        yield "centiles", table.sort(table.columns[:-1])
    if len(results.calibration):
        frame = pl.DataFrame({"method": results.study.charted_method} | results.calibration.round(5).to_dict("list"))
        yield "calibration", frame.select("method", "task", pl.exclude("method", "task"))


def _write_drawings(path: Path, results: Results) -> None:
    """For the subject reports of this output folder. A study that is too small for a chart leaves them as they are."""
    study, method = results.study, results.study.charted_method
    if (charts := results.charts.get(method)) and (charts.tasks or study.charts):
        table = results.table.assign(participant_id=results.table["participant_id"].where(_is_own(results.table), ""))
        values, placed = results.summaries[method].charted, results.placements[method]
        drawn = drawings(charts, results.networks, table, study.chart_scans, values, placed)
        drawn["visits"].pop("", None)
        write_text(path, json.dumps(drawn, separators=(",", ":")))


def _is_own(table: pd.DataFrame) -> pd.Series:
    return table["root"] == table["target"]


def _fastest_growth(results: Results) -> pl.DataFrame:
    labels, numbers = ("method", "task", "column", "level"), ("age", "age_lower", "age_upper", "rate")
    parts = [
        pl.DataFrame(schema=dict.fromkeys((*labels, "network_pair"), pl.String) | dict.fromkeys(numbers, pl.Float32))
    ]
    for curves in (curves for curves in results.curves if curves.site == ALL_SITES):
        rows = {name: pl.Series([getattr(curves, name) or None], dtype=pl.String) for name in labels}
        parts.append(_by_pair(results, rows, fastest_growth(curves)).filter(pl.col("age").is_not_nan()))
    return pl.concat(parts)


def _curves(all_curves: Sequence[Curves], results: Results) -> pl.DataFrame:
    labels = ("method", "site", "task", "column", "level", "network_pair")
    numbers = ("fit", "lower", "upper", "rate", "rate_lower", "rate_upper")
    schema = dict.fromkeys(labels, pl.String()) | {"age": pl.Float64()} | dict.fromkeys(numbers, pl.Float32())
    parts = [pl.DataFrame(schema=schema)]
    for curves in all_curves:
        rows = {name: getattr(curves, name) for name in labels[:-1]} | {"age": curves.ages}
        values = {"fit": curves.fit, "lower": curves.fit - curves.margin, "upper": curves.fit + curves.margin}
        rate, margin = curves.rate, curves.rate_margin
        values |= {"rate": rate, "rate_lower": rate - margin, "rate_upper": rate + margin}
        frame = _by_pair(results, rows, values).filter(pl.col("fit").is_not_nan())
        parts.append(frame.sort("network_pair", "age").select(list(schema)))
    return pl.concat(parts)


def _harmonization(results: Results) -> pl.DataFrame:
    rows = [
        (method, name, value, value - margin, value + margin)
        for method, measures in results.measures.items()
        for name, value in measures.items()
        for margin in [results.margins.get(method, {}).get(name, np.nan)]
    ]
    schema = {"method": pl.String(), "measure": pl.String()} | dict.fromkeys(("value", "lower", "upper"), pl.Float32())
    return pl.DataFrame(rows, schema=schema, orient="row")


def _site_means(results: Results) -> pl.DataFrame:
    raw = results.site_pair_means["raw"]
    return pl.concat(
        _by_pair(results, {"method": method, "site": results.sites}, {"mean_z": means, "change": means - raw})
        for method, means in results.site_pair_means.items()
    )


def _optional_tables(results: Results) -> Iterator[tuple[str, pl.DataFrame]]:
    if split := [curves for curves in results.curves if curves.column]:
        yield "trajectories_split", _curves(split, results)
    gaps = [(method, site, *own, "edges") for method, one in results.metrics.items() for site, own in one.gaps.items()]
    for site, methods in results.new_site_gaps.items():
        gaps += [(method, site, *own, "network pairs") for method, own in methods.items()]
    if gaps or results.metrics:
        schema = {"method": pl.String, "site": pl.String, "gap": pl.Float32, "chance": pl.Float32, "over": pl.String}
        yield "site_gaps", pl.DataFrame(gaps, schema=schema, orient="row")
    if results.metrics:
        shares = np.array([metrics.site_effect for metrics in results.metrics.values()])
        yield "site_effect", _by_pair(results, {"method": list(results.metrics)}, {"share": shares})
        scans = results.table["scan"][results.held_out].tolist()
        places = (
            pl.DataFrame(
                {"scan": scans, "method": method, "pc1": metrics.embedding[:, 0], "pc2": metrics.embedding[:, 1]}
            )
            for method, metrics in results.metrics.items()
        )
        yield "embedding", pl.concat(places)
    applied = [
        (method, site, "; ".join(steps) or "none")
        for method, model in results.models.items()
        for site, steps in model.corrections_.items()
    ]
    if applied:
        yield "corrections", pl.DataFrame(applied, schema=["method", "site", "correction"], orient="row")
    if steps := [{"method": method} | step for method, model in results.models.items() for step in model.history_]:
        yield "training", pl.DataFrame(steps, infer_schema_length=None)
    if results.qcfc:
        first, second = np.array(results.study.parcels.names)[np.array(np.triu_indices(len(results.study.parcels), 1))]
        numbers = {"distance": results.edge_lengths, "r": results.quality.qcfc, "p": results.quality.qcfc_p}
        columns = {name: values.astype(np.float32) for name, values in numbers.items()}
        yield "qcfc", pl.DataFrame({"parcel_a": first, "parcel_b": second, **columns})
