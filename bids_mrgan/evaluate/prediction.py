"""Predicting the test scans' ages from raw matrices, and after each harmonizer."""

import logging
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ..cohort.models import load_on
from ..cohort.output import GroupOutput
from ..harmonize.base import Harmonizer
from ..harmonize.chunks import Matrices, Subset
from .harmonizers import blind_covariates, fitted
from .ridge import Ridge
from .settings import Evaluation
from .split import Fold, ages_in_days, plan_folds, train_and_test

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Predictions:
    """`train` and `test` are rows of the study. `days` has each method's ages for the test rows."""

    train: np.ndarray
    test: np.ndarray
    days: dict[str, np.ndarray]


def predict_ages(
    group: GroupOutput, settings: Evaluation, out_dir: Path, work_dir: Path, device: str = "auto"
) -> Predictions:
    """Every fold has its own harmonizer and its own age model, so a scan's age cannot reach its prediction.

    The method `constant` is the median training age: what a model must beat.
    """
    train, test = train_and_test(group.table, settings)
    folds = plan_folds(group.table, group.covariates, group.training.reference_site, train, test, settings)
    work_dir.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix="evaluate-", dir=work_dir) as scratch:
        run = _Run(group, settings, group.raw_matrices(Path(scratch, "raw.npy")), train, out_dir, Path(scratch), device)
        days = {"constant": np.full(len(test), np.median(ages_in_days(group.table)[train]))}
        log.info("Predicting age from the raw matrices")
        days["raw"] = run.predict(Subset(run.fc, train), Subset(run.fc, test))
        for method in settings.methods:
            days[method] = np.full(len(test), np.nan)
            for number, fold in enumerate(folds, 1):
                log.info("Predicting age after %s, fold %d of %d", method, number, len(folds))
                days[method][np.searchsorted(test, fold.test)] = run.predict_after(method, fold)
    return Predictions(train, test, days)


@dataclass(frozen=True)
class _Run:
    group: GroupOutput
    settings: Evaluation
    fc: Matrices
    train: np.ndarray
    out_dir: Path
    scratch: Path
    device: str

    def predict(self, train: Matrices, test: Matrices) -> np.ndarray:
        scans = self.group.table.iloc[self.train]
        ages, subjects = ages_in_days(scans), scans["subject"].to_numpy()
        if self.settings.model == "ridge":
            return Ridge(self.settings.random_seed).fit(train, ages, subjects).predict(test)
        from .bcgcn import BCGCN

        return (
            BCGCN(self.settings.random_seed, self.settings.epochs, self.device).fit(train, ages, subjects).predict(test)
        )

    def predict_after(self, method: str, fold: Fold) -> np.ndarray:
        table, rows = self.group.table, np.concatenate([self.train, fold.test])
        if self.settings.protocol == "paper":
            covariates = self.group.covariates.iloc[rows]
        else:
            typical = table["age"].iloc[self.train].median()
            covariates = blind_covariates(self.group.covariates, fold.taught, typical, len(rows))
        out = np.memmap(self.scratch / "harmonized", np.float32, "w+", shape=(len(rows), *self.fc.shape[1:]))
        self.harmonizer(method, fold).transform(Subset(self.fc, rows), table["site"].iloc[rows], covariates, out)
        return self.predict(out[: len(self.train)], out[len(self.train) :])

    def harmonizer(self, method: str, fold: Fold) -> Harmonizer:
        stored = self.out_dir / "models" / method
        if self.settings.protocol == "paper" and (stored / "model.json").exists():
            return load_on(stored, self.device)
        return fitted(method, self.group, self.fc, fold.taught, self.out_dir / "evaluate" / "harmonizers", self.device)
