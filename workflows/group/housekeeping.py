"""Making sure that nothing outdated stays in the output folder, looking current."""

import fcntl
import json
import logging
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bids_mrgan.analysis.tables import TABLES
from bids_mrgan.cohort.apply import Application
from bids_mrgan.derivatives.names import sidecar_path
from bids_mrgan.errors import TemporaryError
from bids_mrgan.files.atomic import write_json
from bids_mrgan.harmonize.loading import load_model
from bids_mrgan.harmonize.methods import METHODS

from .fitting import is_current, provenance
from .job import Job

LOGGER = logging.getLogger(__name__)


@contextmanager
def only_writer(out_dir: Path) -> Iterator[None]:
    """Two group jobs in one folder would each remove the other's results as outdated."""
    with (out_dir / "logs" / ".group.lock").open("a") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError) as error:
            raise TemporaryError(f"Another group job is writing to {out_dir}. Wait for it, or stop it.") from error
        except OSError:
            LOGGER.debug("This file system has no locks.")
        yield


def clear_outdated(job: Job) -> None:
    """Remove harmonized matrices that this study's models would not write, and move outdated models aside."""
    current: set[Path] = set()
    outdated = []
    for method in METHODS:
        folder = job.out_dir / "models" / method
        if folder.exists() and _belongs(job, method, folder):
            current |= _current_files(job, folder)
        elif folder.exists():
            outdated.append(folder)
    if not (job.study.methods or outdated or current):
        return  # whatever is harmonized here is the participant level's work, with a model from elsewhere
    if job.stored and not job.study.new_sites:
        # The participant level may have applied this very model already.
        current |= _current_files(job, job.stored_dir)
    stale = [path for path in _harmonized_files(job.out_dir) if path not in current]
    for path in stale:
        path.unlink()
    if removed := sum(path.suffix == ".tsv" for path in stale):
        LOGGER.info("Harmonized matrices that were out of date, and are removed: %d", removed)
    for folder in outdated:
        _retire(folder)
    _remove_empty(job.out_dir / "pooled")


def _belongs(job: Job, method: str, folder: Path) -> bool:
    if method in job.study.methods:
        return is_current(job, method)
    # Not asked for this time, but still right if it was fitted on these very scans.
    return (provenance(folder) or {}).get("scans_key") == job.scans_key(job.taught(holdout=False))


def _current_files(job: Job, folder: Path) -> set[Path]:
    study = job.study
    application = Application(load_model(folder), folder, study.table, study.traits, study.parcels)
    paths = [path for row, path in enumerate(application.paths) if application.is_current(row)]
    return {*paths, *map(sidecar_path, paths)}


def _harmonized_files(out_dir: Path) -> Iterator[Path]:
    endings = tuple(f"_stat-fisherz_desc-{method}_relmat.{kind}" for method in METHODS for kind in ("tsv", "json"))
    for root in (*out_dir.glob("sub-*/"), out_dir / "pooled"):
        for folder, _, names in os.walk(root):
            yield from (Path(folder, name) for name in names if name.endswith(endings))


def _retire(folder: Path) -> None:
    """A model may have taken hours, or have been published, so it is never deleted."""
    target = folder.parent / "superseded" / f"{folder.name}-{uuid.uuid4().hex[:8]}"
    target.parent.mkdir(exist_ok=True)
    folder.rename(target)
    LOGGER.info(
        "The earlier %s model does not belong to this study and its settings. It is now in %s", folder.name, target
    )


def _remove_empty(root: Path) -> None:
    for folder, _, _ in os.walk(root, topdown=False):
        with suppress(OSError):
            Path(folder).rmdir()


def clear_results(out_dir: Path) -> None:
    """Remove the report and the files that it was written with. Users' own files in group/ stay."""
    folder = out_dir / "group"
    tables = (folder / f"{name}.{kind}" for name in TABLES for kind in ("tsv", "json"))
    for path in (folder / "study.json", out_dir / "group.html", *tables):
        path.unlink(missing_ok=True)
    shutil.rmtree(folder / "figures", ignore_errors=True)


def link_pooled(job: Job) -> None:
    """Name the pooled datasets in the description, where the sidecars' `Sources` look for them."""
    links = {dataset.name: os.path.relpath(dataset.root, job.out_dir) for dataset in job.study.datasets[1:]}
    if links:
        path = job.out_dir / "dataset_description.json"
        description = json.loads(path.read_bytes())
        write_json(path, description | {"DatasetLinks": links | description["DatasetLinks"]})
