"""Writing harmonized matrices, each marked with the model and the input that made it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .. import __version__
from ..atlas.parcels import Parcels
from ..demographics.notes import Notes
from ..demographics.settings import Demographics
from ..derivatives.dataset import read_parcels
from ..derivatives.names import matrix_path, source_uri
from ..derivatives.records import ScanRecord
from ..derivatives.results import matrix_checksums, table_result
from ..derivatives.stamps import result_key
from ..derivatives.store import Store
from ..derivatives.tsv import write_matrix
from ..harmonize.base import Harmonizer
from ..stats.edges import Matrices
from .datasets import main_dataset
from .matrices import MatrixFiles, chunks, harmonized_key, in_threads
from .models import check_scans, coding_of, digest, model_id, refuse_unknown_sites
from .scan_table import Wanted, read_scan_table
from .selection import drop_unknown
from .training import about, open_model


def harmonize(model: Harmonizer, raw: np.ndarray, table: pd.DataFrame, traits: pd.DataFrame) -> np.ndarray:
    """Apply `model` to `raw`, the (scans, parcels, parcels) matrices of the rows of `table` and `traits`."""
    covariates = coding_of(model).covariates(table["age"], traits) if model.reads_covariates else None
    return model.transform(raw, table["site"].to_numpy(str), covariates, dof=about(table)["dof"])


class HarmonizedScans:
    """The model in `folder`, applied to some scans.

    Parameters
    ----------
    table, traits : DataFrame
        A row for each scan, as in `Study`. The column `digest` holds the checksums of the raw matrices.

    Attributes
    ----------
    results : list of Result
        Each scan's harmonized matrix, for the store.
    key : str
        Stands for all of them.
    """

    def __init__(
        self, folder: Path, table: pd.DataFrame, traits: pd.DataFrame, parcels: Parcels, device: str = "auto"
    ) -> None:
        self.model, self.model_id, self.parcels = open_model(folder, device), model_id(folder), parcels
        self._table, self._traits, self._scans = table, traits, table.to_dict("records")
        self._coding, self._corrections, dof = coding_of(self.model), self.model.corrections_, about(table)["dof"]
        covariates = self._coding.covariates(table["age"], traits) if self.model.reads_covariates else None
        values = [None] * len(table) if covariates is None else covariates.to_dict("records")
        self._inputs = [digest(*own) for own in zip(table["digest"], table["site"], values, dof.tolist(), strict=True)]
        self.key = harmonized_key(self.model_id, self._inputs)
        paths = (matrix_path(scan["target"], scan["name"], parcels.label, self.model.method) for scan in self._scans)
        keys = (result_key(self.model_id, own) for own in self._inputs)
        self.results = list(map(table_result, paths, keys, strict=True))

    def missing(self, store: Store) -> np.ndarray:
        """The rows whose matrices `store` lacks, once it has set the outdated aside and brought back what it has."""
        return np.flatnonzero([not store.get(result) for result in self.results])

    def transform(self, rows: np.ndarray, raw: np.ndarray) -> np.ndarray:
        """Harmonize `raw`, the (rows, parcels, parcels) matrices of those scans."""
        return harmonize(self.model, raw, self._table.iloc[rows], self._traits.iloc[rows])

    def write(self, store: Store, rows: Iterable[int], matrices: np.ndarray) -> None:
        """Put harmonized `matrices` in `store` as those rows, on all processors."""

        def write_one(row: int, matrix: np.ndarray) -> None:
            write_matrix(self.results[row].path, matrix, self.parcels.names, self._sidecar(row))
            store.add(self.results[row])

        in_threads(write_one, rows, matrices)

    def make(self, store: Store, rows: np.ndarray, raw: Matrices | None = None) -> None:
        """Harmonize and write those rows of `raw`, which by default is read from the scans' TSV files."""
        raw = raw or MatrixFiles([scan["matrix"] for scan in self._scans], self.parcels.names)
        for some, matrices in chunks(raw, f"Applying {self.model.label}", rows):
            self.write(store, some, self.transform(some, matrices))

    def _sidecar(self, row: int) -> dict[str, Any]:
        scan, model = self._scans[row], self.model
        dataset = "" if scan["root"] == scan["target"] else scan["dataset"]
        return {
            "Description": "Fisher z between parcels, harmonized to the reference site, or else the pooled sites.",
            "Sources": [source_uri(scan["matrix"], scan["root"], dataset)],
            "Method": model.method,
            "MethodLabel": model.label,
            "Corrections": self._corrections[scan["site"]],
            "Site": scan["site"],
            "ReferenceSite": model.reference_site_,
            "SiteAddedAfterFit": scan["site"] in model.added_sites_,
            "Protected": model.protected_,
            # Such a matrix holds part of these values, and must not be used to predict them.
            "CovariatesReadIntoMatrix": model.protected_ if model.reads_covariates else [],
            "RemovedWithSite": self._coding.removed_with_site,
            "Denoising": scan["processing"],
            "ModelId": self.model_id,
            "InputId": self._inputs[row],
            "SoftwareVersion": __version__,
        }


@dataclass(frozen=True)
class Applied:
    """The harmonized `matrices`, and by scan the reason that others were `skipped`."""

    matrices: list[Path]
    skipped: dict[str, str]
    warnings: list[str]


def wanted_by(model: Harmonizer, *, learning: bool = False) -> Wanted:
    """What the tables must give to apply the model or, if `learning`, to add a site to it."""
    if not (learning or model.reads_covariates):
        return Wanted(optional=(), ages=False, sites=tuple(model.sites_))
    coding = coding_of(model)
    return Wanted(tuple(coding.required), tuple(coding.baselines), bool(model.design_.knots), tuple(model.sites_))


def apply_stored_model(
    folder: Path, records: Sequence[ScanRecord], bids_dir: Path, store: Store, demographics: Demographics
) -> Applied:
    """Harmonize the finished scans among `records` with the model in `folder`, writing only what `store` lacks."""
    model, notes = open_model(folder), Notes()
    records = [record for record in records if record.status == "done"]
    if not records:
        return Applied([], {}, [])
    wanted, parcels = wanted_by(model), read_parcels(store.root, records)
    found = read_scan_table([(main_dataset(bids_dir, store.root, demographics), records)], wanted, notes)
    for name in ("site", "age")[: 1 + wanted.ages]:
        drop_unknown(found, found.table[name], name, notes)
    for name in wanted.traits:
        drop_unknown(found, found.traits[name], name, notes)
    table, traits, skipped = found.table[found.used], found.traits[found.used], found.table[~found.used]
    refuse_unknown_sites(model.sites_, table["site"])
    check_scans(model, table, traits, parcels, notes)
    for name in skipped["name"]:
        store.set_aside(table_result(matrix_path(store.root, name, parcels.label, model.method)))
    paths = []
    if len(table):
        scans = HarmonizedScans(folder, table.assign(digest=matrix_checksums(list(table["matrix"]))), traits, parcels)
        scans.make(store, scans.missing(store))
        paths = [result.path for result in scans.results]
    store.log_moves()
    return Applied(paths, dict(zip(skipped["scan"], skipped["reason"], strict=True)), [*notes.warnings])
