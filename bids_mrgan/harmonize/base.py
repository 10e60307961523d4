"""The interface that all harmonizers share, and the checks on what is passed to it."""

import inspect
import json
from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass, is_dataclass
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .. import __version__
from ..errors import DataError, UsageError
from ..progress import progress
from ..wording import listed
from . import design as designs
from .chunks import Matrices, check_shape, read, spans
from .design import Design, as_labels, as_table
from .storage import Arrays, write_model


@dataclass(frozen=True)
class Study:
    """Scans to learn from. Every array has one row for each scan."""

    fc: Matrices
    sites: np.ndarray  # numbers into the model's `sites_`; 0 is the reference
    subjects: np.ndarray  # numbers, equal for the visits of one person
    covariates: np.ndarray  # the design's columns


class Harmonizer(ABC):
    """Learns how each site differs from a reference site, and maps scans onto the reference.

    `fc` is always (scans, parcels, parcels) Fisher z, with a zero diagonal and NaN for missing. It may be a memory
    map, and is never modified.

    Attributes
    ----------
    reference_site_ : str
    sites_ : list of str
        The reference first.
    added_sites_ : list of str
        Those that `add_site` brought in.
    provenance : dict
        Whatever the caller wants stored with the model, such as the atlas and denoising settings. See `require`.
    """

    method: ClassVar[str]
    reads_covariates: ClassVar[bool] = False  # when transforming
    unstored: ClassVar[tuple[str, ...]] = ()  # settings that belong to one machine

    def __init__(self, reference_site: str | None = None, random_state: int = 0) -> None:
        self.reference_site = reference_site
        self.random_state = random_state
        self.provenance: dict[str, Any] = {}

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in self.get_params().items())})"

    def fit(
        self, fc: Matrices, sites: ArrayLike, covariates: pd.DataFrame | None = None, subjects: ArrayLike | None = None
    ) -> Self:
        """Learn each site's effect at equal covariates.

        Every column of `covariates` is protected: `age`, in years, as a smooth curve, other numbers as lines and
        anything else as levels. `subjects` says which scans are visits of one person.
        """
        check_shape(fc)
        if not isinstance(self.random_state, int | np.integer) or self.random_state < 0:
            raise UsageError(f"The random seed must be a whole number from 0 up; got {self.random_state!r}.")
        labels, table = as_labels(sites, "sites", fc.shape[0]), as_table(covariates, fc.shape[0])
        design = designs.check_design(labels, table, self.reference_site)
        reference = designs.choose_reference(labels, self.reference_site)
        names = [reference, *sorted(set(labels.tolist()) - {reference})]
        vars(self).pop("sites_", None)  # a fit that fails must not leave half of two models
        self._fit(Study(fc, _numbered(labels, names), _people(subjects, fc), design.columns(table)))
        self.design_, self.parcels_, self.age_ranges_ = design, int(fc.shape[1]), designs.age_ranges(labels, table)
        self.added_sites_: list[str] = []
        self.sites_ = names
        return self

    @property
    def reference_site_(self) -> str:
        return self.sites_[0]

    def transform(
        self, fc: Matrices, sites: ArrayLike, covariates: pd.DataFrame | None = None, out: Any = None
    ) -> np.ndarray:
        """Return the scans as the reference site would have measured them: float32, or written to `out`.

        What is missing stays missing, and a scan's result does not depend on the other scans.
        """
        self._check_scans(fc)
        codes = self._codes(as_labels(sites, "sites", fc.shape[0]))
        columns = np.empty((len(codes), 0))
        if self.reads_covariates:
            columns = self.design_.columns(as_table(covariates, len(codes)))
        out = np.empty(fc.shape, np.float32) if out is None else _checked_output(out, fc)
        direct = isinstance(out, np.ndarray) and out.dtype == np.float32 and out.flags.c_contiguous
        for rows in progress(list(spans(fc)), f"Applying {type(self).__name__}", unit="chunk"):
            chunk = read(fc, rows)
            result = np.asarray(out[rows[0] : rows[-1] + 1]) if direct else np.empty_like(chunk)
            self._transform(chunk, rows, codes[rows], columns[rows], result)
            if not direct:
                out[rows] = result
        return out

    def fit_transform(
        self, fc: Matrices, sites: ArrayLike, covariates: pd.DataFrame | None = None, subjects: ArrayLike | None = None
    ) -> np.ndarray:
        return self.fit(fc, sites, covariates, subjects).transform(fc, sites, covariates)

    def add_site(
        self, fc: Matrices, site: str, covariates: pd.DataFrame | None = None, subjects: ArrayLike | None = None
    ) -> Self:
        """Learn one more site from its scans alone. The results of the earlier sites do not change."""
        self._check_scans(fc)
        site = str(site)
        if site in self.sites_:
            raise DataError(f"The model already has the site {site!r}. Use transform, or give the site a new name.")
        if not fc.shape[0]:
            raise DataError(f"There are no scans of the site {site!r} to learn from.")
        labels, table = np.full(fc.shape[0], site), as_table(covariates, fc.shape[0])
        designs.check_sizes(labels)
        columns = self.design_.columns(table)
        ranges = self.age_ranges_ and self.age_ranges_ | designs.age_ranges(labels, table)
        designs.check_overlap(ranges, self.reference_site_)
        self._add_site(Study(fc, np.zeros(len(labels), int), _people(subjects, fc), columns))
        self.sites_, self.added_sites_, self.age_ranges_ = [*self.sites_, site], [*self.added_sites_, site], ranges
        return self

    def require(self, **expected: Any) -> None:
        """Refuse data whose description differs from the entries of the same names in `provenance`."""
        found = _differences(_as_json(self.provenance), _as_json(expected))
        if found:
            raise DataError(
                f"The data do not match the model: {'; '.join(found)}. "
                "Process them as the model's own scans were, or fit a new model."
            )

    def save(self, folder: str | PathLike[str]) -> None:
        """Write model.json and a safetensors file of summaries, for `load_model`."""
        self._check_fitted()
        details, arrays = self._state()
        description = {
            "method": self.method,
            "written_by": f"bids_mrgan {__version__}",
            "settings": {name: value for name, value in self.get_params().items() if name not in self.unstored},
            "sites": self.sites_,
            "added_sites": self.added_sites_,
            "age_ranges": self.age_ranges_,
            "parcels": self.parcels_,
            "design": asdict(self.design_),
            "provenance": self.provenance,
            "details": details,
        }
        write_model(Path(folder), _as_json(description), arrays)

    @classmethod
    def restore(cls, description: dict[str, Any], arrays: Arrays) -> Self:
        model = cls(**description["settings"])
        model.sites_, model.added_sites_ = list(description["sites"]), list(description["added_sites"])
        model.age_ranges_, model.parcels_ = description["age_ranges"], description["parcels"]
        model.design_, model.provenance = Design(**description["design"]), description["provenance"]
        model._restore(description["details"], arrays)
        return model

    def _check_fitted(self) -> None:
        if not hasattr(self, "sites_"):
            raise UsageError(f"This {type(self).__name__} has not been fitted. Call fit first, or use load_model.")

    def _check_scans(self, fc: Matrices) -> None:
        self._check_fitted()
        check_shape(fc)
        if fc.shape[1] != self.parcels_:
            raise DataError(
                f"The matrices have {fc.shape[1]} parcels and the model has {self.parcels_}. Use the model's atlas."
            )

    def _codes(self, labels: np.ndarray) -> np.ndarray:
        codes = _numbered(labels, self.sites_)
        if (codes < 0).any():
            raise DataError(
                f"The model does not know the site {listed(np.unique(labels[codes < 0]))}; it knows "
                f"{listed(self.sites_)}. Correct the name, or extend the model with add_site (--add-sites)."
            )
        return codes

    @abstractmethod
    def _fit(self, study: Study) -> None: ...

    @abstractmethod
    def _add_site(self, study: Study) -> None:
        """Append one site, learnt from a study of its scans alone."""

    @abstractmethod
    def _transform(
        self, fc: np.ndarray, rows: np.ndarray, sites: np.ndarray, covariates: np.ndarray, out: np.ndarray
    ) -> None:
        """Harmonize one chunk into `out`. `rows` are its scans' numbers, for messages."""

    @abstractmethod
    def _state(self) -> tuple[dict[str, Any], Arrays]: ...

    @abstractmethod
    def _restore(self, details: dict[str, Any], arrays: Arrays) -> None: ...


def _numbered(labels: np.ndarray, names: list[str]) -> np.ndarray:
    """Each label's place among the names, or -1."""
    return pd.Index(names).get_indexer(pd.Index(labels))


def _people(subjects: ArrayLike | None, fc: Matrices) -> np.ndarray:
    count = fc.shape[0]
    return np.arange(count) if subjects is None else pd.factorize(as_labels(subjects, "subjects", count))[0]


def _checked_output(out: Any, fc: Matrices) -> Any:
    if tuple(out.shape) != tuple(fc.shape):
        raise UsageError(f"out has shape {tuple(out.shape)}, and needs that of fc, {tuple(fc.shape)}.")
    if isinstance(out, np.ndarray):
        if out.dtype.kind != "f" or not out.flags.writeable:
            raise UsageError("out must be a writable array of floating-point numbers.")
        if isinstance(fc, np.ndarray) and np.may_share_memory(out, fc):
            raise UsageError("out shares memory with fc, which is never modified. Give a separate array.")
    return out


def _as_json(content: dict[str, Any]) -> dict[str, Any]:
    return json.loads(json.dumps(content, default=lambda v: asdict(v) if is_dataclass(v) else v.tolist()))  # type: ignore[arg-type]


def _differences(stored: dict[str, Any], given: dict[str, Any]) -> list[str]:
    found = []
    for name in sorted(stored.keys() & given.keys()):
        ours, theirs = stored[name], given[name]
        if isinstance(ours, dict) and isinstance(theirs, dict):
            found += _differences(dict.fromkeys(theirs) | ours, dict.fromkeys(ours) | theirs)
        elif ours != theirs:
            if isinstance(ours, list) and isinstance(theirs, list) and len(ours) + len(theirs) > 12:
                pairs = ((a, b) for a, b in zip(ours, theirs, strict=False) if a != b)
                ours, theirs = next(pairs, (f"{len(ours)} long", f"{len(theirs)} long"))
            found.append(f"{name} is {ours!r} in the model and {theirs!r} here")
    return found
