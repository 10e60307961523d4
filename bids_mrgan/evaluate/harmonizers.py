"""The harmonizer of one fold: fitted once and kept, then applied without the scans' ages."""

import logging
import shutil
from pathlib import Path

import numpy as np
import pandas as pd

from .. import __version__
from ..cohort.models import digest, harmonizer_settings, load_on, new_harmonizer
from ..cohort.output import GroupOutput
from ..harmonize.base import Harmonizer
from ..harmonize.chunks import Matrices, Subset

log = logging.getLogger(__name__)


def fitted(method: str, group: GroupOutput, fc: Matrices, rows: np.ndarray, store: Path, device: str) -> Harmonizer:
    """A model of those scans with the group level's settings, from `store` if it has been fitted before."""
    scans, covariates = group.table.iloc[rows], group.covariates.iloc[rows]
    data = scans[["digest", "site", "subject"]].to_dict("list"), covariates.to_dict("list")
    folder = store / f"{method}-{digest(__version__, harmonizer_settings(method, group.training), *data)}"
    if not (folder / "model.json").exists():
        log.info("Fitting %s on %d scans", method, len(rows))
        checkpoints = folder.with_name(f".{folder.name}-checkpoints")
        model = new_harmonizer(method, group.training, device, checkpoints)
        model.fit(Subset(fc, rows), scans["site"], covariates, scans["subject"]).save(folder)
        shutil.rmtree(checkpoints, ignore_errors=True)
    return load_on(folder, device)


def blind_covariates(covariates: pd.DataFrame, taught: np.ndarray, age: float, count: int) -> pd.DataFrame:
    """The same covariates for `count` scans: those of the `taught` scan that is nearest to `age`.

    Not age alone, because sleep state or head size would give it away.
    """
    typical = taught[np.abs(covariates["age"].to_numpy(float)[taught] - age).argmin()]
    return covariates.iloc[np.full(count, typical)]
