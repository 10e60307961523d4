"""An effect's findings in an output folder: testing each source of matrices, and writing the tables."""

import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

from .. import __version__
from ..analysis.networks import WHOLE_BRAIN, Networks
from ..derivatives.stamps import result_key
from ..derivatives.store import Store
from ..derivatives.tsv import for_spreadsheets, write_frame
from .effect import Effect
from .findings import Findings, edges_of, find
from .settings import Inference
from .study import Source, StudySample

TABLES = {
    "edges": "The effect on each edge. component is that of components.tsv, or 0.",
    "parcels": "The effect on the mean of each parcel's edges.",
    "networks": "The effect on the mean of each network pair's edges. p_sites tests whether it differs between sites.",
    "components": "The network-based statistic: connected sets of edges whose p is under the threshold.",
    "sites": "The effect at each site alone and, in the columns that end in _without, at all the others.",
    "means": "What networks.tsv was fitted to: each scan's mean Fisher z by network pair.",
    "design": "The model: each scan's cluster, weight, correlation with its cluster, and row of the design matrix.",
}


def networks_of(study: StudySample) -> Networks:
    return Networks.of(study.group.parcels.networks or [WHOLE_BRAIN] * len(study.group.parcels))


def findings_key(study: StudySample, settings: Inference) -> str:
    """Stands for all that the tables and the report are made from."""
    effect, sources = asdict(study.sample.fitted.effect), list(map(asdict, study.sources))
    columns = study.columns.to_json(double_precision=15)
    return result_key(study.group.key, effect, sources, columns, asdict(study.notes), asdict(settings))


def find_in(study: StudySample, source: Source, settings: Inference, cache: Store) -> Findings:
    """Test the study's effect on one method's matrices."""
    edges = edges_of(study.matrices(source, cache), np.flatnonzero(study.sample.used))
    return find(edges, study.sample, study.group.parcels.names, networks_of(study), settings)


def estimate_meaning(effect: Effect) -> str:
    """What `estimate` is, to follow "Fisher z"."""
    between = f"{effect.levels[-1]} less {effect.levels[0]}" if effect.levels else f"for one unit of {effect.column}"
    if effect.on_curve:
        return "a year, as the mean slope of the age curve" + (f", {between}" if effect.column else "")
    return f"in {between}" if effect.levels else between


def write_tables(folder: Path, study: StudySample, source: Source, found: Findings, settings: Inference) -> None:
    """Write each of `TABLES`, with a sidecar that names the levels and the model."""
    model, scans = found.fitted.model, study.table
    design = pd.DataFrame(model.design, columns=_syntactic(found.fitted.column_names))
    covariance: dict[str, Any] = {
        "cluster": model.clusters + 1,
        "weight": model.weights,
        "correlation": model.correlation,
    }
    tables = vars(found) | {
        "means": scans[["scan"]].join(found.means.reset_index(drop=True)),
        "design": scans[["scan", "site"]].assign(**covariance).join(design),
    }
    about = _sidecar(study, source, found, settings)
    for name, description in TABLES.items():
        write_frame(
            folder / f"{name}.tsv", _frame(tables[name], exact=name == "design"), {"Description": description} | about
        )


def _sidecar(study: StudySample, source: Source, found: Findings, settings: Inference) -> dict[str, Any]:
    fitted, effect = found.fitted, found.fitted.effect
    terms = [f"s({name})" if name == "age" else name for name in fitted.blocks]
    return {
        "Sources": ["bids::group/study.json"],
        "StudyId": study.group.key,
        "Atlas": study.group.parcels.label,
        "Method": source.method,
        "HarmonizedWithoutReadingEffect": source.is_blinded,
        "Effect": effect.name,
        "Levels": effect.levels,
        "Estimate": f"Fisher z {estimate_meaning(effect)}. lower and upper bound its 95% interval.",
        "Statistic": "t" if fitted.terms == 1 else f"F with {fitted.terms} numerator degrees of freedom",
        "Model": " + ".join([effect.name.replace("age", "s(age)", effect.on_curve), *terms]),
        "EstimateContrast": fitted.sizes[-1, : fitted.terms].tolist(),
        "Scans": len(study.table),
        "Participants": int(study.table["subject"].nunique()),
        "Clusters": int(study.table["cluster"].nunique()),
        "Settings": asdict(settings),
        "SoftwareVersion": __version__,
    }


def _syntactic(names: list[str]) -> list[str]:
    """Distinct names that R takes as they are."""
    plain = pd.Series([re.sub(r"\W", "_", name) for name in names])
    return (plain + plain.groupby(plain).cumcount().map(lambda repeats: "_" * repeats)).tolist()


def _frame(table: pd.DataFrame, *, exact: bool) -> pl.DataFrame:
    """With float32's digits, unless it is `exact`. A p value keeps its range."""
    columns = []
    for name, values in table.items():
        column = pl.Series(str(name), values.tolist() if values.dtype.kind == "O" else values.to_numpy())
        if column.dtype.is_float() and not (exact or re.match("p(_|$)", str(name))):
            column = column.cast(pl.Float32)
        columns.append(column)
    return for_spreadsheets(pl.DataFrame(columns))
