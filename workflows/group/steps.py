"""The steps that measure and publish a study. Each does only what is missing, and returns where its result is."""

import json
import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from bids_mrgan.analysis.concerns import concerns
from bids_mrgan.analysis.judge import Verdict, judge
from bids_mrgan.analysis.networks import edges
from bids_mrgan.analysis.quality import Quality, assess
from bids_mrgan.analysis.results import ModelFacts, Results, networks_of
from bids_mrgan.analysis.summary import Chunks, Summary, summarize
from bids_mrgan.analysis.tables import write_tables
from bids_mrgan.cohort.apply import Application
from bids_mrgan.cohort.matrices import chunks
from bids_mrgan.cohort.models import digest, fitted_on, model_id, protected_by
from bids_mrgan.cohort.output import write_study
from bids_mrgan.derivatives.names import study_path
from bids_mrgan.harmonize.methods import METHOD_LABELS
from bids_mrgan.wording import counted

from .cache import keep, recall
from .fitting import is_current
from .job import Job

LOGGER = logging.getLogger(__name__)


def summarize_raw(job: Job, **_earlier: object) -> Path:
    return keep(job.result_path("raw-summary"), lambda: _summary(job, chunks(job.matrices(), "Averaging by network")))


def assess_quality(job: Job, summary: Path) -> Path:
    def make() -> Quality:
        return assess(
            chunks(job.matrices(), "Relating motion to edges"), job.study.table, recall(Summary, summary).site_means
        )

    return keep(job.result_path("raw-quality"), make)


def harmonize(job: Job, method: str, *, summarized: bool = True, **_earlier: object) -> Path:
    """Write the matrices that are missing, if the method was asked for, and summarize all scans in the same pass."""
    application = _application(job, method, holdout=False)
    missing = set(application.outdated().tolist()) if method in job.study.methods else set()
    path = job.result_path(f"{method}-summary", application.model_id)

    def harmonized(rows: np.ndarray | None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for chunk, matrices in application.transform(chunks(job.matrices(), f"Applying {METHOD_LABELS[method]}", rows)):
            for row, matrix in zip(chunk, matrices, strict=True):
                if row in missing:
                    application.write(row, matrix)
            yield chunk, matrices

    if missing:
        LOGGER.info("Harmonizing %s with %s", counted(len(missing), "scan"), METHOD_LABELS[method])
    if summarized and not path.exists():
        return keep(path, lambda: _summary(job, harmonized(None)))
    for _ in harmonized(np.array(sorted(missing))) if missing else ():
        pass
    return path


def judge_method(job: Job, method: str, **_earlier: object) -> Path | None:
    """None if the method could not be fitted without the held-out subjects."""
    if method != "raw" and not (job.model_dir(method, holdout=True) / "model.json").exists():
        return None
    study, rows = job.study, np.flatnonzero(job.study.table["held_out"])

    def make() -> Verdict:
        before = after = _edges(chunks(job.matrices(), "Reading held-out scans", rows))
        if method != "raw":
            scans = chunks(job.matrices(), f"Judging {METHOD_LABELS[method]}", rows)
            after = _edges(_application(job, method, holdout=True).transform(scans))
        table, covariates = study.table.iloc[rows], study.covariates.iloc[rows]
        return judge(before, after, table, covariates, networks_of(study.parcels), study.reference_site)

    return keep(job.result_path(f"{method}-verdict", method == "raw" or model_id(job.model_dir(method, True))), make)


def publish(job: Job, quality: Path, **paths: Path) -> list[str]:
    """Write the tables and the report, and return what should worry the reader.

    `paths` are the results of the steps `summary_<method>` and `verdict_<method>`.
    """
    from bids_mrgan.reports.group.page import write_group_report

    study, methods = job.study, ("raw", *job.study.compared)
    judged = all(paths.get(f"verdict_{method}") for method in methods)
    results = Results(
        study,
        {method: recall(Summary, paths[f"summary_{method}"]) for method in methods},
        recall(Quality, quality),
        {method: recall(Verdict, paths[f"verdict_{method}"]) for method in methods if judged},
        {method: _facts(job, method) for method in study.compared},
    )
    found = concerns(results)
    files = [*write_tables(job.out_dir / "group", results), *write_group_report(job.out_dir, results, found)]
    names = [file.relative_to(job.out_dir).as_posix() for file in files]
    write_study(job.out_dir, study, {"key": results_key(job), "files": names, "concerns": found})
    return found


def results_key(job: Job) -> str:
    """Stands for everything that the tables and the report show."""
    study, roster = job.study, job.study.roster
    models = [is_current(job, method) and model_id(job.model_dir(method)) for method in study.methods]
    scans = roster.table.drop(columns=["root", "target", "matrix"]).to_json(), roster.traits.to_json()
    return digest(job.study_key, models, scans, repr(replace(study.settings, device="auto")), vars(study.notes))


def published(job: Job) -> list[str] | None:
    """What `publish` returned, if all that it wrote is there and current."""
    try:
        stored = json.loads(study_path(job.out_dir).read_bytes())
        whole = stored["key"] == results_key(job) and all((job.out_dir / name).exists() for name in stored["files"])
        return stored["concerns"] if whole else None
    except (OSError, ValueError, LookupError, TypeError):
        return None


def _application(job: Job, method: str, *, holdout: bool) -> Application:
    study, folder = job.study, job.model_dir(method, holdout)
    return Application(job.open_model(folder), folder, study.table, study.traits, study.parcels)


def _summary(job: Job, scans: Chunks) -> Summary:
    return summarize(scans, job.study.table["site"].to_numpy(str), networks_of(job.study.parcels))


def _edges(scans: Chunks) -> np.ndarray:
    return np.concatenate([edges(matrices) for _, matrices in scans])


def _facts(job: Job, method: str) -> ModelFacts:
    model = job.open_model(job.model_dir(method))
    history = list(getattr(model, "history_", ()))
    return ModelFacts(
        model.reference_site_,
        model.added_sites_,
        protected_by(model),
        model.get_params(),
        history,
        fitted_on(model),
        not getattr(model, "network_acts_", True),
    )
