"""Harmonization as a step of a scikit-learn pipeline, fitted inside each fold. See docs/export.md."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.utils.validation import check_is_fitted

from .errors import DataError, UsageError
from .harmonize.base import Harmonizer
from .stats.design import AGE, as_labels, as_table, check_aligned
from .stats.edges import Subset, check_shape, spans, to_edges
from .wording import listed


@dataclass(frozen=True)
class LabelledMatrices:
    """What `with_sites` returns. scikit-learn indexes it like an array, and each scan's `labels` follow it."""

    fc: np.ndarray
    labels: dict[str, pd.DataFrame]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.fc.shape

    def __len__(self) -> int:
        return len(self.fc)

    def __getitem__(self, rows: Any) -> LabelledMatrices:
        rows = rows[0] if isinstance(rows, tuple) else rows
        return LabelledMatrices(self.fc[rows], {name: table.iloc[rows] for name, table in self.labels.items()})


def with_sites(
    fc: np.ndarray,
    sites: ArrayLike,
    covariates: pd.DataFrame | None = None,
    subjects: ArrayLike | None = None,
    dof: ArrayLike | None = None,
    families: ArrayLike | None = None,
) -> LabelledMatrices:
    """Matrices and all that `Harmonizer.fit` takes with them, as one `X`.

    It needs no metadata routing, which does not reach `predict` from a named scorer or from `cross_val_predict`.
    """
    given = {"sites": sites, "covariates": covariates, "subjects": subjects, "dof": dof, "families": families}
    check_aligned(**given)
    tables = {name: pd.DataFrame(values) for name, values in given.items() if values is not None}  # type: ignore[arg-type]
    for name, table in tables.items():
        if len(table) != len(fc):
            raise DataError(f"There are {len(fc)} scans but {len(table)} rows of {name}. Give one for each scan.")
    return LabelledMatrices(np.asanyarray(fc), tables)


class Harmonize(TransformerMixin, BaseEstimator):
    """Matrices in, harmonized edges out.

    The target cannot leak, whatever it is called among the covariates: they shape the fit, and `transform` never sees
    them. ComBat and CovBat, which would write a scan's covariates into its matrix, get the same ones for every scan.

    Parameters
    ----------
    harmonizer : Harmonizer
        Its settings are copied for each fit, and can be searched as `harmonizer__<setting>`.
    unknown_sites : {"error", "passthrough"}
        What becomes of scans from a site that the fit did not have. With "passthrough" they are not harmonized.

    Attributes
    ----------
    harmonizer_ : Harmonizer
    typical_ : DataFrame
        The covariates that every scan is given: those of the training scan nearest to the median age.
    mean_ : ndarray of shape (edges,)
        Of the harmonized training scans. It stands in for a missing edge.
    """

    __metadata_request__fit: ClassVar = dict.fromkeys(("sites", "covariates", "subjects", "dof", "families"), True)
    __metadata_request__transform: ClassVar = dict.fromkeys(("sites", "dof"), True)

    def __init__(self, harmonizer: Harmonizer, *, unknown_sites: str = "error") -> None:
        self.harmonizer = harmonizer
        self.unknown_sites = unknown_sites

    def fit(
        self,
        X: Any,
        y: ArrayLike | None = None,
        sites: ArrayLike | None = None,
        covariates: pd.DataFrame | None = None,
        subjects: ArrayLike | None = None,
        dof: ArrayLike | None = None,
        families: ArrayLike | None = None,
    ) -> Self:
        """Learn each site's effect from `X`: Fisher z of shape (scans, parcels, parcels), or what `with_sites` gave.

        The other arguments are those of `Harmonizer.fit`. `y` is only checked not to be the site in disguise.
        """
        self.fit_transform(X, y, sites=sites, covariates=covariates, subjects=subjects, dof=dof, families=families)
        return self

    def fit_transform(self, X: Any, y: ArrayLike | None = None, **labels: Any) -> np.ndarray:
        """`fit`, then `transform` on the same scans."""
        if self.unknown_sites not in ("error", "passthrough"):
            raise UsageError(f"unknown_sites is 'error' or 'passthrough', not {self.unknown_sites!r}.")
        fc, labels = _unpack(X, labels)
        _refuse_site_as_target(y, as_labels(labels["sites"], "sites", len(fc)))
        self.harmonizer_ = clone(self.harmonizer).fit(fc, **labels)
        covariates = as_table(labels.get("covariates"), len(fc))
        ages = covariates[AGE].to_numpy(float) if AGE in covariates else np.zeros(1)
        self.typical_ = covariates.iloc[[int(np.abs(ages - np.median(ages)).argmin())]]
        edges = self._edges(fc, labels)
        present = ~np.isnan(edges)
        self.mean_ = (edges.sum(0, float, where=present) / present.sum(0).clip(1)).astype(np.float32)
        np.copyto(edges, self.mean_, where=~present)
        return edges

    def transform(self, X: Any, sites: ArrayLike | None = None, dof: ArrayLike | None = None) -> np.ndarray:
        """Harmonize scans, each without regard to the others.

        Returns
        -------
        ndarray of shape (scans, edges)
            float32 Fisher z above the diagonal, in the order of `np.triu_indices(parcels, 1)`. None is missing.
        """
        check_is_fitted(self)
        edges = self._edges(*_unpack(X, {"sites": sites, "dof": dof}))
        np.copyto(edges, self.mean_, where=np.isnan(edges))
        return edges

    def get_feature_names_out(self, input_features: object = None) -> np.ndarray:
        """Each edge as its two parcels, counted from 0: `0-1`, `0-2` and so on."""
        check_is_fitted(self)
        return np.array(
            [f"{a}-{b}" for a, b in zip(*np.triu_indices(self.harmonizer_.parcels_, 1), strict=True)], object
        )

    def _edges(self, fc: np.ndarray, labels: dict[str, Any]) -> np.ndarray:
        model, sites = self.harmonizer_, as_labels(labels["sites"], "sites", len(fc))
        known = np.isin(sites, model.sites_)
        if not known.all() and self.unknown_sites == "error":
            raise DataError(
                f"The training fold has no scan of the site {listed(np.unique(sites[~known]))}, so its effect is not "
                "known, and learning it from these scans would need their targets. Use folds that each have every "
                "site, or pass unknown_sites='passthrough' to leave such scans unharmonized."
            )
        dof, edges = np.asarray(labels.get("dof", np.full(len(fc), np.nan)), float), to_edges(fc).astype(np.float32)
        rows = np.flatnonzero(known)
        for some in (rows[span] for span in spans(Subset(fc, rows))):
            covariates = self.typical_.iloc[np.zeros(len(some), int)]
            edges[some] = to_edges(model.transform(fc[some], sites[some], covariates, dof=dof[some]))
        return edges


def _unpack(X: Any, given: dict[str, Any]) -> tuple[np.ndarray, dict[str, Any]]:
    """The matrices, and those of `Harmonizer.fit`'s other arguments that came with them or beside them."""
    labels = {name: values for name, values in given.items() if values is not None}
    if isinstance(X, LabelledMatrices):
        X, labels = X.fc, {name: t if name == "covariates" else t.iloc[:, 0] for name, t in X.labels.items()} | labels
    check_shape(fc := np.asanyarray(X))
    if "sites" not in labels:
        raise UsageError(
            "Harmonize needs each scan's site, and got none. scikit-learn passes params on only with "
            "enable_metadata_routing, and never through a named scorer or cross_val_predict. In place of fc, give "
            "bids_mrgan.sklearn.with_sites(fc, sites, covariates), which works everywhere."
        )
    return fc, labels


def _refuse_site_as_target(y: ArrayLike | None, sites: np.ndarray) -> None:
    targets = pd.DataFrame(np.zeros(len(sites)) if y is None else np.asarray(y))
    if len(targets.drop_duplicates()) > 1 and len(targets.assign(site=sites).drop_duplicates()) == len(set(sites)):
        raise DataError(
            "Every site has a single value of the target, so a scan's site gives it away, and harmonizing by site "
            "would write it into the matrix. The target must vary within sites."
        )
