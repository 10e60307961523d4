"""One run of the group level: its study, and the key and place of each result. Nothing here knows of Nipype."""

import argparse
import logging
import os
import shutil
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from bids_mrgan.analysis.metrics import can_measure
from bids_mrgan.analysis.placing import centile_result
from bids_mrgan.analysis.tables import TABLES
from bids_mrgan.cohort.apply import HarmonizedScans
from bids_mrgan.cohort.chart_files import CENTILES_ENDING, centiles_path, chart_path, drawings_path, raw_chart_dir
from bids_mrgan.cohort.folds import FOLDS, NEVER
from bids_mrgan.cohort.matrices import EdgeFile
from bids_mrgan.cohort.models import harmonizer_settings, model_id
from bids_mrgan.cohort.output import study_key
from bids_mrgan.cohort.study import Study, assemble
from bids_mrgan.cohort.training import ModelFit, cached_model, open_model, scans_key
from bids_mrgan.derivatives.dataset import link_datasets
from bids_mrgan.derivatives.names import matrix_path, model_dir
from bids_mrgan.derivatives.results import cache_of, follow_study, group_result, matrix_checksums, table_result
from bids_mrgan.derivatives.stamps import checksum, result_key
from bids_mrgan.derivatives.store import Result, Store
from bids_mrgan.harmonize.methods import METHODS, harmonizer_class
from bids_mrgan.reports.subject.page import Cached, withdraw_reports
from bids_mrgan.wording import counted

from ..options.group import group_settings

LOGGER = logging.getLogger(__name__)


@dataclass(frozen=True)
class GroupPlan:
    """A study, and where its results go.

    Attributes
    ----------
    store, cache : Store
        The output folder, and the part of the work folder that belongs to it.
    folds : list of ndarray
        The rows that each fold holds out, to measure the methods on. There is none if the study is too small.
    key : str
        Stands for all that is known of the scans used.
    given_id : str or None
        Of the model that --model names.
    given_chart : str
        The checksum of its chart; empty if it has none.
    atlas_dir : Path or None
        Where the report's surface is, if not in the default folder.
    has_report : bool
    stale_reports : list of str
        What `prepare` found: whether the group report is current, and which subjects' reports are not.
    """

    study: Study
    store: Store
    cache: Store
    folds: Sequence[np.ndarray]
    key: str
    given_id: str | None
    given_chart: str
    atlas_dir: Path | None = None
    has_report: bool = False
    stale_reports: Sequence[str] = ()

    def fit(self, method: str, fold: int | None = None) -> ModelFit:
        """The fit on every scan that may be learnt from, or on those that `fold` does not hold out."""
        study, rows = self.study, np.flatnonzero(self.study.table["fit"])
        rows = rows if fold is None else np.setdiff1d(rows, self.folds[fold])
        return ModelFit(method, study.training, study.table, study.covariates, rows, self.cache)

    def is_given(self, method: str) -> bool:
        """Whether the method's model is that of --model, perhaps with new sites, and not fitted here."""
        return bool(self.given_id) and method in self.study.methods

    @property
    def given(self) -> Result:
        """A copy of --model, which may name the output's own model, and so be set aside."""
        return cached_model(self.cache, "given", self.given_id or "")

    def model(self, method: str, fold: int | None = None) -> tuple[Store, Result]:
        """A model, and its store. Only those whose matrices are written are among the outputs."""
        study, fit = self.study, self.fit(method, fold)
        if not self.is_given(method):
            scans = self.provenance_key(fit.rows)
            key = result_key(fit.key, scans, *([] if fold is None else [self.fit(method).key]))
        elif study.new_sites:
            scans, key = "", result_key(self.given_id, self.provenance_key(fit.rows), study.traits.to_json())
        else:
            scans, key, fold = "", result_key(self.given_id), None
        if method in study.methods and fold is None:
            return self.store, Result(
                model_dir(self.store.root, method, private=not harmonizer_class(method).is_shareable), key, study=scans
            )
        return self.cache, cached_model(self.cache, method, key)

    @property
    def charted(self) -> tuple[str, ...]:
        """The methods that have charts. Under --model no other has any: its scans are no norm for each other."""
        study = self.study
        return (study.charted_method,) * bool(self.given_chart) if study.charts else ("raw", *study.compared)

    def chart(self, method: str) -> tuple[Store, Result]:
        """A method's charts, and their store. Among the outputs are a model's or, if there is no model, raw's."""
        study, rows = self.study, np.flatnonzero(self.study.table["fit"])
        scans = [self.provenance_key(rows), study.chart_scans.iloc[rows].to_json(), study.parcels.networks]
        learns = not study.charts or study.settings.add_sites
        model = None if method == "raw" else self.model(method)[1]
        key = result_key(method, model and model.key, self.given_chart, scans * learns)
        if method not in (study.methods or ["raw"]):
            return self.cache, Result(chart_path(self.cache.root / "charts" / method), key)
        folder = model.path if model else raw_chart_dir(self.store.root)
        return self.store, Result(chart_path(folder), key, study=model.key if model else "")

    def report(self) -> Result:
        """The report and its tables. Their key depends on the models, so it is final only once those are in place."""
        study, found = self.study, self.study.scans
        results = [self.model(method)[1] for method in study.methods]
        models = [self.store.is_current(result) and model_id(result.path) for result in results]
        scans = found.table.drop(columns=["root", "target", "matrix"]).to_json(), found.traits.to_json()
        settings = repr(replace(study.settings, device="auto"))
        key = result_key(self.key, models, self.given_chart, scans, settings, vars(study.notes))
        result = group_result(self.store.root, key, TABLES)
        return replace(result, parts=[*result.parts, drawings_path(self.store.root)])

    def harmonized(self, model: Path) -> HarmonizedScans:
        """The study's scans under the model in that folder."""
        study = self.study
        return HarmonizedScans(model, study.table, study.traits, study.parcels, study.settings.device)

    def cached_matrices(self, edge_files: Sequence[str]) -> dict[str, Cached]:
        """By participant, where their TSV files' matrices are in `edge_files`: raw's, then each compared method's."""
        study, found = self.study, defaultdict[str, dict[Path, tuple[EdgeFile, int]]](dict)
        for method, file in zip((None, *study.compared), edge_files, strict=True):
            if method is None or method in study.methods:
                edges = EdgeFile(Path(file))
                for row, (subject, root, scan) in enumerate(
                    study.table[["participant_id", "target", "name"]].to_numpy()
                ):
                    found[subject][matrix_path(root, scan, study.parcels.label, method)] = edges, row
        return dict(found)

    def provenance_key(self, rows: np.ndarray) -> str:
        """Stands for some scans, with all that a model records of them."""
        study, table = self.study, self.study.table.iloc[rows]
        labels = table[["participant_id", "processing"]].to_dict("list")
        settings = asdict(study.coding), study.settings.fit_on, study.training.reference_site
        atlas = study.parcels.label, study.parcels.names
        return result_key(scans_key(table, study.covariates.iloc[rows]), labels, settings, atlas)


def plan_group(args: argparse.Namespace) -> GroupPlan:
    """Read and check everything but the matrices' values. Nothing is written."""
    settings = group_settings(args)
    if settings.model:
        open_model(settings.model)  # a damaged one is refused before anything relies on it
    study = assemble(args.bids_dir, args.out_dir, settings, matrix_checksums)
    held = (np.flatnonzero(study.table["fold"] == fold) for fold in range(FOLDS))
    folds = [rows for rows in held if can_measure(study.table.iloc[rows], study.covariates.iloc[rows])]
    study.table["fold"] = NEVER
    for fold, rows in enumerate(folds):
        study.table.loc[rows.tolist(), "fold"] = fold
    table = study.table.drop(columns=["root", "target", "matrix"])
    key = result_key(study_key(study), table.to_json(), study.traits.to_json(), repr(study.parcels))
    given = model_id(settings.model) if settings.model else None
    chart = checksum(chart_path(settings.chart)) if settings.chart and study.charts and study.charts.method else ""
    store, cache = Store(args.out_dir), cache_of(args.out_dir, args.work_dir)
    return GroupPlan(study, store, cache, folds, key, given, chart, args.atlas_dir)


def prepare(plan: GroupPlan) -> GroupPlan:
    """Set aside what is out of date and bring back what is wanted again. Returns the plan of what is left to do."""
    study, store = plan.study, plan.store
    link_datasets(store.root, {dataset.name: dataset.root for dataset in study.datasets[1:]})
    # If no model was ever here, harmonized matrices are the participant level's work, with a model from elsewhere.
    has_models = bool(
        study.methods or any(store.paths(name) or (store.root / name).exists() for name in ("models", "private"))
    )
    models = _settle_models(plan)
    has_charts = _settle_charts(plan, models)
    has_report = store.get(plan.report()) and has_charts
    follow_study(store, study_key(study))
    if has_models:
        _settle_matrices(plan, models, complete=has_report)
    if has_models or study.charts:
        _settle_centiles(plan)
    scans = study.scans.table
    stale = withdraw_reports(store, scans["participant_id"][scans["root"] == store.root].unique())
    store.log_moves()
    return replace(plan, has_report=has_report, stale_reports=stale)


def describe(study: Study) -> None:
    """Log who is in the study."""
    table = study.table
    LOGGER.info(
        "Using %s of %s: %s at %s, aged %.3g to %.3g years",
        f"{len(table):,}",
        counted(len(study.scans.table), "scan"),
        counted(table["subject"].nunique(), "subject"),
        counted(table["site"].nunique(), "site"),
        table["age"].min(),
        table["age"].max(),
    )
    for site, scans in table.groupby("site"):
        parts = [counted(len(scans), "scan"), f"{scans['age'].min():.3g} to {scans['age'].max():.3g} years"]
        parts += [f"{scans['fit'].sum()} to fit on"] * bool(study.settings.fit_on)
        for name in study.coding.levels:
            counts = study.traits[name][scans.index].fillna("n/a").value_counts().sort_index()
            parts.append(f"{name} " + " / ".join(f"{count} {value}" for value, count in counts.items()))
        LOGGER.info("  %s: %s", site, ", ".join(parts))
    if study.methods and not study.settings.model:
        targets = {
            harmonizer_settings(method, study.training)["reference_site"] or "the pooled sites"
            for method in study.methods
        }
        LOGGER.info(
            "Mapping to %s. Covariates: %s.", " and ".join(sorted(targets)), ", ".join(["age", *study.coding.names])
        )
    for text in study.notes.facts:
        LOGGER.info(text)
    for text in study.notes.warnings:
        LOGGER.warning(text)


def _settle_models(plan: GroupPlan) -> dict[str, Path]:
    """Leave only the models of this study in the output, and return their folders by method."""
    study, store, found = plan.study, plan.store, {}
    if source := study.settings.model:
        plan.cache.make(plan.given, lambda: _copy_model(source, plan.given.path))
    scans = plan.provenance_key(np.flatnonzero(study.table["fit"]))
    for method in METHODS:
        folder = plan.model(method)[1].path if method in study.methods else model_dir(store.root, method)
        receipt = store.receipt(folder)
        stays = (
            store.is_current(plan.model(method)[1]) if method in study.methods else receipt and receipt.study == scans
        )
        if not stays:  # with a receipt of its own, so that it can come back
            store.set_aside(Result(chart_path(folder)))
        if method not in study.methods:
            # Not asked for this time, but still right if it was fitted on these very scans.
            store.follow(Result(folder, study=scans))
        elif plan.is_given(method) and not study.new_sites:
            store.make(plan.model(method)[1], partial(_copy_model, plan.given.path, folder))
        else:
            store.get(plan.model(method)[1])
        if folder.exists():
            found[method] = folder
    return found


def _settle_charts(plan: GroupPlan, models: dict[str, Path]) -> bool:
    """Leave only the charts of `models` or of the raw study in the output. Returns whether none is left to make."""
    store, wanted = plan.store, [result for own, result in map(plan.chart, plan.charted) if own is plan.store]
    for folder in (raw_chart_dir(store.root), *models.values()):
        if (path := chart_path(folder)) not in [result.path for result in wanted]:
            # A model that was not asked for this time keeps the chart that it had.
            receipt = None if plan.study.charts and folder.name in plan.study.methods else store.receipt(folder)
            store.follow(Result(path, study=receipt.key if receipt else ""))
    has_model = {raw_chart_dir(store.root), *models.values()}
    for result in wanted:
        if result.path.parent not in has_model:
            store.set_aside(result)
    return all([result.path.parent in has_model and store.get(result) for result in wanted])  # noqa: C419 (get each)


def _settle_centiles(plan: GroupPlan) -> None:
    """Of the participant level's tables of centiles, leave those that this study would give too."""
    study, store = plan.study, plan.store
    found = {path for root in store.root.glob("sub-*/") for path in _files_under(root, (CENTILES_ENDING,))}
    for row, name in enumerate(study.table["name"] if study.charts and found else ()):
        if centiles_path(store.root, name) in found and study.table["root"][row] == store.root:
            matrix = matrix_path(store.root, name, study.parcels.label, next(iter(study.methods), None))
            result = centile_result(store.root, name, plan.given_chart, matrix, study.chart_scans.iloc[row])
            found -= {result.path} if store.is_current(result) else set()
    for path in found:
        store.set_aside(table_result(path))


def _settle_matrices(plan: GroupPlan, models: dict[str, Path], *, complete: bool) -> None:
    """Leave only the harmonized matrices of `models`. If `complete`, also write those that are missing."""
    store, wanted = plan.store, set()
    for method, folder in models.items():
        scans = plan.harmonized(folder)
        wanted |= {result.path for result in scans.results}
        missing = scans.missing(store)
        if complete and method in plan.study.methods:
            scans.make(store, missing)
    for path in _harmonized_files(store.root) - wanted:
        store.set_aside(table_result(path))


def _harmonized_files(out_dir: Path) -> set[Path]:
    """Every harmonized matrix that is on disk, or has left its sidecar there."""
    endings = tuple(f"_stat-fisherz_desc-{method}_relmat.{kind}" for method in METHODS for kind in ("tsv", "json"))
    roots = (*out_dir.glob("sub-*/"), out_dir / "pooled")
    return {path.with_suffix(".tsv") for root in roots for path in _files_under(root, endings)}


def _files_under(root: Path, endings: tuple[str, ...]) -> list[Path]:
    return [Path(folder, name) for folder, _, names in os.walk(root) for name in names if name.endswith(endings)]


def _copy_model(source: Path, target: Path) -> None:
    """Byte for byte, so that it keeps its id."""
    target.mkdir(parents=True, exist_ok=True)
    for file in (*source.glob("arrays-*.safetensors"), source / "model.json"):
        shutil.copyfile(file, target / file.name)
