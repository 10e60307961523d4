"""Fitting, extending or adopting each method's model, unless it is already there."""

import logging
import shutil
import time
from dataclasses import asdict
from pathlib import Path

import numpy as np

from bids_mrgan.analysis.judge import can_judge
from bids_mrgan.cohort.models import coding_of, model_id, new_harmonizer, record_scans
from bids_mrgan.errors import AppError, DataError, TemporaryError
from bids_mrgan.files.atomic import atomic
from bids_mrgan.harmonize.base import Harmonizer
from bids_mrgan.harmonize.chunks import Subset
from bids_mrgan.harmonize.methods import METHOD_LABELS
from bids_mrgan.harmonize.storage import read_model
from bids_mrgan.wording import counted

from .cache import remove_older
from .job import Job

LOGGER = logging.getLogger(__name__)
_LONGEST_WAIT = 4 * 3600


def is_judged(job: Job) -> bool:
    held = job.study.table["held_out"].to_numpy()
    return can_judge(job.study.table[held], job.study.covariates[held])


def provenance(folder: Path) -> dict[str, object] | None:
    """None unless the folder holds a whole model."""
    try:
        return dict(read_model(folder)[0]["provenance"])
    except (AppError, KeyError):
        return None


def is_current(job: Job, method: str, holdout: bool = False) -> bool:
    folder = job.model_dir(method, holdout)
    if (stored := provenance(folder)) is None:
        return False
    if job.is_stored(method) and not job.study.new_sites:
        return model_id(folder) == job.stored
    return stored.get("fit_key") == job.fit_key(method, holdout)


def copy_model(source: Path, target: Path) -> None:
    """Byte for byte, so that it keeps its id, and with model.json last."""
    for file in (*source.glob("*.safetensors"), source / "model.json"):
        with atomic(target / file.name) as draft:
            shutil.copyfile(file, draft)


def fit_method(job: Job, method: str, *, judged: bool, **_earlier: object) -> None:
    """Leave the method's model in its folder and, if it is `judged`, one that has not seen the held-out subjects."""
    for holdout in _needed(job, method, judged):
        folder = job.model_dir(method, holdout)
        if job.is_stored(method) and not job.study.new_sites:
            copy_model(job.stored_dir, folder)
        elif model := _learn(job, method, holdout):
            model.provenance |= {
                "fit_key": job.fit_key(method, holdout),
                "scans_key": job.scans_key(job.taught(holdout)),
            }
            model.save(folder)
        if folder.parent == job.work:
            remove_older(folder)
    for checkpoint in job.work.glob(f"{method}-checkpoint-*"):
        shutil.rmtree(checkpoint, ignore_errors=True)


def _learn(job: Job, method: str, holdout: bool) -> Harmonizer | None:
    """None if the study is too small to be fitted without its held-out subjects."""
    try:
        return _extended(job, holdout) if job.is_stored(method) else _fitted(job, method, holdout)
    except DataError as error:
        if not holdout:
            raise
        LOGGER.warning("%s cannot be judged on held-out subjects. Without them: %s", METHOD_LABELS[method], error)
        return None


def assist(job: Job, *, judged: bool) -> None:
    """The part of torchrun's other ranks: join each MR-GAN fit that the first rank will make, and write nothing."""
    if "mrgan" not in job.study.methods or job.stored:
        return
    for holdout in _needed(job, "mrgan", judged):
        deadline = time.monotonic() + _LONGEST_WAIT
        while not job.stack.path.exists():
            if time.monotonic() > deadline:
                raise TemporaryError(f"The first rank has not written {job.stack.path}. Give all ranks one --work-dir.")
            time.sleep(0.5)
        _learn(job, "mrgan", holdout)


def _needed(job: Job, method: str, judged: bool) -> list[bool]:
    return [holdout for holdout in (False, True)[: 1 + judged] if not is_current(job, method, holdout)]


def _fitted(job: Job, method: str, holdout: bool) -> Harmonizer:
    study, rows = job.study, np.flatnonzero(job.taught(holdout))
    table, fc = study.table.iloc[rows], Subset(job.matrices(), rows)
    purpose = ", without the held-out subjects, to judge it" if holdout else ""
    LOGGER.info("Fitting %s on %s%s", METHOD_LABELS[method], counted(len(rows), "scan"), purpose)
    model = new_harmonizer(method, study.training, study.settings.device, job.checkpoint_dir(method, holdout))
    model.fit(fc, table["site"], study.covariates.iloc[rows], table["subject"])
    record_scans(model, table, study.parcels)
    model.provenance |= {"coding": asdict(study.coding), "fit_on": study.settings.fit_on}
    return model


def _extended(job: Job, holdout: bool) -> Harmonizer:
    study, model = job.study, job.open_model(job.stored_dir)
    ages = study.table.groupby("site")["age"].agg(["min", "max"])
    waiting = list(study.new_sites)
    while waiting:
        # One new site may be the link between another's ages and the model's.
        known = np.array(list(model.age_ranges_.values()) or [[0.0]])
        site = min(waiting, key=lambda s: max(ages["min"][s] - known.max(), known.min() - ages["max"][s], 0))
        waiting.remove(site)
        rows = np.flatnonzero(job.taught(holdout) & (study.table["site"] == site).to_numpy())
        table = study.table.iloc[rows]
        LOGGER.info("Adding the site %s to a copy of the model, from %s", site, counted(len(rows), "scan"))
        covariates = coding_of(model).covariates(table["age"], study.traits.iloc[rows])
        model.add_site(Subset(job.matrices(), rows), site, covariates, table["subject"])
        record_scans(model, table, study.parcels)
    return model
