"""The group level's steps, as plain functions from files to files. Each makes only what its store lacks."""

import json
import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from bids_mrgan.analysis.centiles import HeldOut
from bids_mrgan.analysis.metrics import Metrics, measure_method
from bids_mrgan.analysis.networks import Summary, networks_of, summarize
from bids_mrgan.analysis.quality import Quality, assess
from bids_mrgan.analysis.results import Results
from bids_mrgan.analysis.tables import write_tables
from bids_mrgan.analysis.warnings import find_warnings
from bids_mrgan.charts.storage import load_charts
from bids_mrgan.cohort.matrices import Chunks, EdgeFile, MatrixFiles, cached_edges, chunks, raw_key
from bids_mrgan.cohort.models import coding_of, model_id, record_scans
from bids_mrgan.cohort.output import write_study
from bids_mrgan.cohort.training import about, open_model
from bids_mrgan.derivatives.stamps import result_key
from bids_mrgan.derivatives.store import Result
from bids_mrgan.errors import DataError
from bids_mrgan.files.atomic import atomic
from bids_mrgan.harmonize.base import Harmonizer
from bids_mrgan.harmonize.methods import harmonizer_class
from bids_mrgan.stats.edges import Subset, to_edges
from bids_mrgan.wording import counted

from .plan import GroupPlan

LOGGER = logging.getLogger(__name__)


def read_raw(plan: GroupPlan) -> Path:
    """Gather the raw matrices into one file of edges."""
    files = MatrixFiles(plan.study.table["matrix"].tolist(), plan.study.parcels.names)
    source = chunks(files, "Reading matrices")
    return cached_edges(plan.cache, "raw", raw_key(plan.study.table["digest"]), files.shape, source).path


def fit_models(plan: GroupPlan, method: str, raw: Path) -> tuple[Path, list[Path]]:
    """The method's model, and one for each fold: or for no fold, if the study is too small to be fitted without it."""

    def model(fold: int | None) -> Path:
        def make() -> None:
            template = None if fold is None else open_model(whole, plan.study.settings.device)
            plan.fit(method, fold).save(learn(plan, method, fold, raw, template), result.path)

        store, result = plan.model(method, fold)
        return store.make(result, make)

    whole = model(None)
    try:
        return whole, [model(fold) for fold in range(len(plan.folds))]
    except DataError as error:
        LOGGER.warning(
            "%s cannot be measured on held-out subjects. Without them: %s", harmonizer_class(method).label, error
        )
        return whole, []


def learn(plan: GroupPlan, method: str, fold: int | None, raw: Path, whole: Harmonizer | None) -> Harmonizer:
    """Fit one model or, with --model, add the new sites to a copy of it. Nothing is saved.

    A fold's fit takes the `whole` study's model as its template.
    """
    study, fit = plan.study, plan.fit(method, fold)
    if plan.is_given(method):
        return with_new_sites(plan, fit.rows, EdgeFile(raw))
    purpose = "" if fold is None else f", without fold {fold + 1} of {len(plan.folds)}, to measure it"
    model = fit.run(EdgeFile(raw), study.settings.device, purpose, whole)
    record_scans(model.provenance, study.table.iloc[fit.rows], study.parcels)
    model.provenance |= {"coding": asdict(study.coding), "fit_on": study.settings.fit_on}
    return model


def harmonize(plan: GroupPlan, model: Path, raw: Path) -> tuple[Path, list[Path]]:
    """Apply a model to every scan. Returns a file of edges and, if its method was asked for, the TSV files."""
    scans, fc = plan.harmonized(model), EdgeFile(raw)
    method, files = scans.model.method, [result.path for result in scans.results]
    is_asked = method in plan.study.methods
    waiting = np.isin(range(len(files)), scans.missing(plan.store)) if is_asked else np.ones(len(files), bool)
    if is_asked and waiting.any():
        LOGGER.info("Harmonizing %s with %s", counted(int(waiting.sum()), "scan"), scans.model.label)

    def harmonized() -> Chunks:
        """Those that were written before are read back, so that the edges are exactly what the TSV files hold."""
        for rows, matrices in chunks(fc, f"Applying {scans.model.label}"):
            if (new := waiting[rows]).any():
                matrices[new] = made = scans.transform(rows[new], matrices[new])
                if is_asked:
                    scans.write(plan.store, rows[new], made)
            matrices[~new] = MatrixFiles(files, plan.study.parcels.names)[rows[~new]]
            waiting[rows] = False
            yield rows, matrices

    path = cached_edges(plan.cache, method, scans.key, fc.shape, harmonized()).path
    if is_asked:
        scans.make(plan.store, np.flatnonzero(waiting), fc)  # any, only if the cache had the edges already
    return path, files if is_asked else []


def summarize_edges(plan: GroupPlan, method: str, file: Path) -> Path:
    """The `Summary` of one method's edges."""
    sites, networks = plan.study.table["site"].to_numpy(str), networks_of(plan.study.parcels)
    scans = chunks(EdgeFile(file), "Averaging by network")
    return keep(plan, f"{method}-means", file.stem, lambda: summarize(scans, sites, networks))


def assess_quality(plan: GroupPlan, raw: Path, summary: Path) -> Path:
    """The `Quality` of the raw matrices."""

    def make() -> Quality:
        return assess(np.load(raw, mmap_mode="r"), plan.study.table, load(Summary, summary).site_means)

    return keep(plan, "quality", raw.stem, make)


def score_method(plan: GroupPlan, method: str, raw: Path, models: Sequence[Path]) -> Path:
    """The method's `Metrics` on the held-out scans, each harmonized by its fold's model. Raw has no `models`."""
    study, fc, rows = plan.study, EdgeFile(raw), np.sort(np.concatenate(plan.folds))

    def harmonized(fold: int) -> np.ndarray:
        if not models:
            return fc.edges(plan.folds[fold])
        scans = plan.harmonized(models[fold])
        parts = chunks(fc, f"Measuring {scans.model.label}", plan.folds[fold])
        return np.concatenate([to_edges(scans.transform(*part)) for part in parts])

    def score() -> Metrics:
        table, covariates, networks = study.table.iloc[rows], study.covariates.iloc[rows], networks_of(study.parcels)
        reference = str(study.training.reference_site)
        return measure_method(lambda some: fc.edges(rows[some]), harmonized, table, covariates, networks, reference)

    return keep(plan, f"{method}-metrics", [study.training.reference_site, *map(model_id, models)], score)


def write_report(
    plan: GroupPlan,
    quality: Path,
    summaries: Sequence[Path],
    metrics: Sequence[Path],
    models: Sequence[Path],
    charts: Sequence[Path],
    held_out: Path | None,
) -> Path:
    """Write the tables and the report, and return group/study.json.

    `models` has one for each method compared, and `summaries` starts with raw's. So does `metrics`, but they are shown
    only if every method has them. `charts` are those of `plan.charted`, and `held_out` is their judgement.
    """
    study, out, methods = plan.study, plan.store.root, ("raw", *plan.study.compared)

    def write() -> None:
        from bids_mrgan.reports.group.page import write_group_report  # matplotlib is slow to import

        scores = dict(zip(methods, metrics, strict=True)) if len(metrics) == len(methods) else {}
        given = {study.charted_method: study.charts} if study.charts else {}
        results = Results(
            study,
            {method: load(Summary, file) for method, file in zip(methods, summaries, strict=True)},
            load(Quality, quality),
            {method: load(Metrics, file) for method, file in scores.items()},
            {model.method: model for model in map(open_model, models)},
            given | {method: load_charts(file.parent) for method, file in zip(plan.charted, charts, strict=True)},
            load(HeldOut, held_out) if held_out else None,
        )
        warnings = find_warnings(results)
        files = [*write_tables(out / "group", results), *write_group_report(out, results, warnings, plan.atlas_dir)]
        write_study(out, study, files, warnings)

    return plan.store.make(plan.report(), write)


def with_new_sites(plan: GroupPlan, fitted: np.ndarray, fc: EdgeFile, purpose: str = "") -> Harmonizer:
    """A copy of --model that has learnt the new sites from the scans `fitted`. `purpose` ends the log's lines."""
    study, model = plan.study, open_model(plan.given.path, plan.study.settings.device)
    ages = study.table.groupby("site")["age"].agg(["min", "max"])
    waiting = list(study.new_sites)
    while waiting:
        # One new site may be the link between another's ages and the model's.
        known = np.array(list(model.age_ranges_.values()) or [[0.0]])
        site = min(waiting, key=lambda s: max(ages["min"][s] - known.max(), known.min() - ages["max"][s], 0))
        waiting.remove(site)
        rows = fitted[study.table["site"].iloc[fitted] == site]
        table = study.table.iloc[rows]
        LOGGER.info("Adding the site %s to a copy of the model, from %s%s", site, counted(len(rows), "scan"), purpose)
        covariates = coding_of(model).covariates(table["age"], study.traits.iloc[rows])
        model.add_site(Subset(fc, rows), site, covariates, **about(table))
        record_scans(model.provenance, table, study.parcels)
    return model


def keep(plan: GroupPlan, name: str, sources: object, make: Callable[[], Any]) -> Path:
    """Keep what `make` gives, a dataclass of arrays and JSON values, in the cache."""
    result = Result(plan.cache.root / "measures" / f"{name}.safetensors", result_key(plan.key, sources))

    def write() -> None:
        fields = vars(make())
        arrays = {name: np.ascontiguousarray(value) for name, value in fields.items() if isinstance(value, np.ndarray)}
        others = {name: json.dumps(value) for name, value in fields.items() if name not in arrays}
        with atomic(result.path) as draft:
            draft.write_bytes(safetensors.numpy.save(arrays, others))

    return plan.cache.make(result, write)


def load[T](kind: Callable[..., T], path: Path) -> T:
    with safetensors.safe_open(path, "numpy") as file:
        others = {name: json.loads(text) for name, text in (file.metadata() or {}).items()}
        return kind(**{name: file.get_tensor(name) for name in file.keys()}, **others)  # noqa: SIM118
