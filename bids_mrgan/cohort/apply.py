"""Writing harmonized matrices, each marked with the model and the input that made it."""

import json
from collections.abc import Iterable, Iterator, Sequence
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
from ..derivatives.names import matrix_path, sidecar_path, source_uri
from ..derivatives.records import ScanRecord
from ..derivatives.stamps import stamp_files
from ..derivatives.tsv import read_matrix, write_matrix
from ..harmonize.base import Harmonizer
from ..harmonize.loading import load_model
from .datasets import main_dataset
from .models import check_scans, coding_of, digest, model_id, protected_by, refuse_unknown_sites
from .roster import Wanted, read_roster
from .selection import drop_unknown


class Application:
    """One model applied to the scans of `table`, which needs a column `digest` of their raw matrices."""

    def __init__(
        self, model: Harmonizer, folder: Path, table: pd.DataFrame, traits: pd.DataFrame, parcels: Parcels
    ) -> None:
        self.model, self.parcels, self.model_id = model, parcels, model_id(folder)
        self._scans = table.to_dict("records")
        self._sites = table["site"].to_numpy(str)
        self._covariates = coding_of(model).covariates(table["age"], traits) if model.reads_covariates else None
        values = [None] * len(table) if self._covariates is None else self._covariates.to_dict("records")
        self.inputs = [digest(scan["digest"], scan["site"], own) for scan, own in zip(self._scans, values, strict=True)]
        self.paths = [matrix_path(scan["target"], scan["name"], parcels.label, model.method) for scan in self._scans]

    def transform(self, chunks: Iterable[tuple[np.ndarray, np.ndarray]]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for rows, matrices in chunks:
            covariates = None if self._covariates is None else self._covariates.iloc[rows]
            yield rows, self.model.transform(matrices, self._sites[rows], covariates)

    def is_current(self, row: int) -> bool:
        try:
            stored = json.loads(sidecar_path(self.paths[row]).read_bytes())
            return self.paths[row].exists() and (stored["ModelId"], stored["InputId"]) == (
                self.model_id,
                self.inputs[row],
            )
        except (OSError, ValueError, LookupError, TypeError):
            return False

    def outdated(self) -> np.ndarray:
        """The rows whose matrices are missing, or were made by another model or from another input."""
        return np.flatnonzero([not self.is_current(row) for row in range(len(self.paths))])

    def remove(self, rows: Iterable[int]) -> None:
        for row in rows:
            self.paths[row].unlink(missing_ok=True)
            sidecar_path(self.paths[row]).unlink(missing_ok=True)

    def write(self, row: int, matrix: np.ndarray) -> None:
        write_matrix(self.paths[row], matrix, self.parcels.names, self._sidecar(row))

    def _sidecar(self, row: int) -> dict[str, Any]:
        scan, model = self._scans[row], self.model
        dataset = "" if scan["root"] == scan["target"] else scan["dataset"]
        return {
            "Description": "Fisher z between parcels, harmonized to the reference site.",
            "Sources": [source_uri(scan["matrix"], scan["root"], dataset)],
            "Method": model.method,
            "Site": scan["site"],
            "ReferenceSite": model.reference_site_,
            "SiteAddedAfterFit": scan["site"] in model.added_sites_,
            "Protected": protected_by(model),
            "RemovedWithSite": coding_of(model).removed_with_site,
            "Denoising": scan["processing"],
            "ModelId": self.model_id,
            "InputId": self.inputs[row],
            "SoftwareVersion": __version__,
        }


@dataclass(frozen=True)
class Applied:
    """By scan: the harmonized matrices, and why other scans have none."""

    method: str
    paths: dict[str, Path]
    skipped: dict[str, str]
    warnings: list[str]


def wanted_by(model: Harmonizer, *, learning: bool = False) -> Wanted:
    """What the tables must give to apply the model or, if `learning`, to add a site to it."""
    if not (learning or model.reads_covariates):
        return Wanted(optional=(), ages=False, sites=tuple(model.sites_))
    coding = coding_of(model)
    return Wanted(tuple(coding.required), tuple(coding.baselines), bool(model.design_.knots), tuple(model.sites_))


def apply_stored_model(
    model_dir: Path, records: Sequence[ScanRecord], bids_dir: Path, out_dir: Path, demographics: Demographics
) -> Applied:
    """Harmonize the finished scans among `records`, writing only what is missing or outdated."""
    model, notes = load_model(model_dir), Notes()
    records = [record for record in records if record.status == "done"]
    if not records:
        return Applied(model.method, {}, {}, [])
    wanted, parcels = wanted_by(model), read_parcels(out_dir, records)
    roster = read_roster([(main_dataset(bids_dir, out_dir, demographics), records)], wanted, notes)
    for name in ("site", "age")[: 1 + wanted.ages]:
        drop_unknown(roster, roster.table[name], name, notes)
    for name in wanted.traits:
        drop_unknown(roster, roster.traits[name], name, notes)
    table, skipped = roster.table[roster.used], roster.table[~roster.used]
    for name in skipped["name"]:
        stale = matrix_path(out_dir, name, parcels.label, model.method)
        for path in (stale, sidecar_path(stale)):
            path.unlink(missing_ok=True)
    refuse_unknown_sites(model, table["site"])
    check_scans(model, table, roster.traits[roster.used], parcels, notes)
    stamps = stamp_files(Path(), map(str, table["matrix"]), {})
    table = table.assign(digest=[stamp["content"] for stamp in stamps.values()])
    application = Application(model, model_dir, table, roster.traits[roster.used], parcels)
    application.remove(rows := application.outdated())
    scans = ((np.array([row]), read_matrix(table["matrix"].iloc[row], parcels.names)[None]) for row in rows)
    for (row,), (matrix,) in application.transform(scans):
        application.write(row, matrix)
    paths = dict(zip(table["scan"], application.paths, strict=True))
    return Applied(model.method, paths, dict(zip(skipped["scan"], skipped["reason"], strict=True)), notes.warnings)
