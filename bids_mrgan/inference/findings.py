"""One effect, tested on a stack of matrices."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..analysis.networks import WHOLE_BRAIN, Networks
from ..atlas.parcels import UNASSIGNED
from ..cohort.charts import MOTION
from ..errors import DataError
from ..progress import progress
from ..stats.design import as_labels, as_table, check_aligned
from ..stats.edges import Matrices, check_shape, read_matrices, spans, to_edges
from ..wording import counted
from .effect import Effect, EffectModel, is_number
from .measures import average_edges, fit_measures
from .resampling import NullDraws, draw_null, number_components
from .settings import Inference
from .sites import compare_sites
from .weights import noise_terms, with_covariance

LOGGER = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sample:
    """The scans that an effect is tested on, and its model.

    Attributes
    ----------
    used : ndarray of shape (all scans,)
        False for a scan that lacks a covariate or the effect, or belongs to another group.
    table : DataFrame
        The effect and the covariates. Like `sites` and `dof`, it has a row for each scan used.
    fitted : EffectModel
        As yet without weights.
    """

    used: np.ndarray
    table: pd.DataFrame
    sites: np.ndarray
    dof: np.ndarray | None
    fitted: EffectModel

    @classmethod
    def of(
        cls, effect: Effect, table: pd.DataFrame, sites: np.ndarray, clusters: np.ndarray, dof: np.ndarray | None = None
    ) -> Self:
        """Choose the scans and build the model, or raise a DataError that says why the effect cannot be tested."""
        if MOTION in table and effect.column != MOTION:
            motion = pd.to_numeric(table[MOTION], errors="coerce").astype(float)
            # A pipeline that left no motion estimates should not cost a site its place in the study.
            typical = motion.groupby(sites).transform("median").fillna(motion.dropna().median() if motion.any() else 0)
            table = table.assign(**{MOTION: motion.fillna(typical)})
        used = effect.has_value(table) & table.notna().all(axis=1).to_numpy()
        if not used.any():
            empty = ", ".join(f"{name} ({count})" for name, count in table.isna().sum().items() if count)
            raise DataError(f"No scan has every column of the model. The missing values are in {empty}.")
        table = table[used].reset_index(drop=True).infer_objects()
        if infinite := [name for name, values in table.items() if is_number(values) and np.isinf(values).any()]:
            raise DataError(f"The column {infinite[0]} has an infinite value. Give a number, or leave it missing.")
        fitted = EffectModel.of(effect, table, sites[used], clusters[used])
        fitted.check(table)
        return cls(used, table, sites[used], None if dof is None else dof[used], fitted)


@dataclass(frozen=True)
class Findings:
    """What `estimate_effect` found. The tables are those of `mrgan stats`, which docs/stats.md describes.

    Attributes
    ----------
    edges, parcels, networks : DataFrame
        A row for each edge, in the order of `np.triu_indices`; each parcel; and each network pair.
    components : DataFrame
        The network-based statistic, with the largest component first.
    sites : DataFrame
        A row for each network pair and site.
    means : DataFrame
        The network pairs' values, with a row for each scan used, indexed by its place among all scans.
    fitted : EffectModel
        The design, contrasts, weights and correlation within clusters.
    """

    edges: pd.DataFrame
    parcels: pd.DataFrame
    networks: pd.DataFrame
    components: pd.DataFrame
    sites: pd.DataFrame
    means: pd.DataFrame
    fitted: EffectModel


def estimate_effect(
    fc: Matrices,
    sites: ArrayLike | None,
    covariates: pd.DataFrame,
    effect: str,
    *,
    clusters: ArrayLike | None = None,
    dof: ArrayLike | None = None,
    parcels: pd.DataFrame | None = None,
    levels: Sequence[object] | None = None,
    permutations: int = Inference.permutations,
    threshold: float = Inference.threshold,
    weighted: bool = True,
    random_state: int = 0,
) -> Findings:
    """Estimate and test one effect on every edge, parcel and network pair, at equal site and covariates.

    The model is y = effect + site + s(log(age + 0.75)) + covariates, by generalized least squares, with CR2 standard
    errors over clusters. Each measure uses the scans that have it.

    Parameters
    ----------
    fc : array of shape (scans, parcels, parcels)
        Fisher z: symmetric, with a zero diagonal and NaN for missing. It is not modified.
    sites : array of shape (scans,), or None
        None stands for the column `site` of the covariates, or else for a single site.
    covariates : DataFrame
        A row for each scan. Every column is in the model: `age`, in years, as a smooth curve, other numbers as lines,
        and anything else as groups. A scan with a missing value is left out, but a missing `mean_fd` is taken to be
        its site's median.
    effect : str
        A column, or `age:COLUMN` for a difference between curves.
    clusters : array of shape (scans,), optional
        Equal for the scans of one participant or family. Give it if there are repeat visits.
    dof : array of shape (scans,), optional
        Each scan's effective number of frames, or any other measure of its length, for the weights.
    parcels : DataFrame, optional
        A row for each parcel, with `name` and `network`, as `load_matrices` gives it.
    levels : sequence, optional
        The groups to compare, the baseline first. By default all, sorted, or in the order of a Categorical.
    permutations : int
        The draws behind each family-wise p.
    threshold : float
        The two-sided p under which an edge joins a component.
    weighted : bool
        Whether scans are weighted by their precision.

    Returns
    -------
    Findings
        Estimates are in Fisher z: for the last level less the first, for one unit, or for one year.

    Raises
    ------
    DataError
        If site or a covariate fixes the effect, or too few people carry it.
    """
    settings = Inference(permutations, threshold, weighted, random_state)
    check_shape(fc)
    check_aligned(sites=sites, covariates=covariates, clusters=clusters, dof=dof)
    count, table = fc.shape[0], as_table(covariates, fc.shape[0])
    sites = table.pop("site") if sites is None and "site" in table else sites
    names, networks = _parcels(parcels, fc.shape[1])
    if dof is not None and np.shape(dof) != (count,):
        raise DataError(f"There are {count} scans but dof has shape {np.shape(dof)}. Give one value for each scan.")
    sample = Sample.of(
        Effect.named(effect).within(table, None if levels is None else list(levels)),
        table,
        as_labels(["all"] * count if sites is None else sites, "sites", count),
        np.arange(count) if clusters is None else as_labels(clusters, "clusters", count),
        None if dof is None else np.asarray(dof, float),
    )
    if left_out := count - len(sample.table):
        LOGGER.warning(f"Left out {counted(left_out, 'scan')} with a missing value, or of another group.")
    return find(edges_of(fc, np.flatnonzero(sample.used)), sample, names, networks, settings)


def edges_of(fc: Matrices, rows: np.ndarray) -> np.ndarray:
    """Those scans as a new float32 table of (scans, edges), in which each edge's values lie together."""
    edges = np.empty((len(rows), fc.shape[1] * (fc.shape[1] - 1) // 2), np.float32, order="F")
    for own in progress(list(spans(edges)), "Reading matrices", unit="chunk"):
        edges[own[0] : own[-1] + 1] = to_edges(read_matrices(fc, rows[own]))
    return edges


def find(edges: np.ndarray, sample: Sample, names: Sequence[str], networks: Networks, settings: Inference) -> Findings:
    """Test the sample's effect on its table of `edges`, which is overwritten."""
    terms = noise_terms(sample.table, sample.sites, sample.dof) if settings.weighted else None
    fitted = replace(sample.fitted, model=with_covariance(sample.fitted.model, edges, terms))
    fitted.check(sample.table)  # the weights may have taken degrees of freedom
    by_parcel, by_pair = average_edges(edges, networks.pair_grid, networks.codes)
    means = pd.DataFrame(by_pair, np.flatnonzero(sample.used), networks.pairs, copy=True)
    by_site, p_sites = compare_sites(fitted, sample.table, sample.sites, by_pair)
    by_site.insert(0, "network_pair", np.array(networks.pairs)[by_site.index])
    first, second = np.array(names)[np.array(np.triu_indices(len(names), 1))]
    by_edge, null = _family({"parcel_a": first, "parcel_b": second}, fitted, edges, settings, settings.threshold)
    if by_edge["p"].isna().all():
        raise DataError("No edge can be tested: each is constant, or present in too few people. Check the matrices.")
    by_edge["component"] = number_components(by_edge["p"].to_numpy() < settings.threshold)
    return Findings(
        edges=by_edge,
        parcels=_family({"parcel": names}, fitted, by_parcel, settings)[0],
        networks=_family({"network_pair": networks.pairs}, fitted, by_pair, settings)[0].assign(p_sites=p_sites),
        components=_components(by_edge, null),
        sites=by_site.reset_index(drop=True),
        means=means,
        fitted=fitted,
    )


def _family(
    labels: dict[str, ArrayLike],
    fitted: EffectModel,
    values: np.ndarray,
    settings: Inference,
    threshold: float | None = None,
) -> tuple[pd.DataFrame, NullDraws]:
    table, residuals = fit_measures(fitted, values)
    null = draw_null(residuals, fitted.terms, settings.permutations, settings.random_seed, threshold)
    table.insert(list(table).index("p_fdr") + 1, "p_fwe", null.p_of_measures(table["p"].to_numpy()))
    return pd.DataFrame(labels).join(table), null


def _components(edges: pd.DataFrame, null: NullDraws) -> pd.DataFrame:
    rows = [
        (number, len(own), len({*own["parcel_a"], *own["parcel_b"]}), (own["estimate"] > 0).sum())
        for number, own in edges[edges["component"] > 0].groupby("component")
    ]
    table = pd.DataFrame(rows, columns=["component", "edges", "parcels", "positive"], dtype=int)
    table.insert(2, "p_fwe", null.p_of_components(table["edges"].to_numpy()))
    return table


def _parcels(parcels: pd.DataFrame | None, count: int) -> tuple[list[str], Networks]:
    table = pd.DataFrame(index=range(count)) if parcels is None else pd.DataFrame(parcels)
    if len(table) != count:
        raise DataError(f"The matrices have {count} parcels but the table has {len(table)}. Give one row for each.")
    names = list(map(str, table.get("name", range(count))))
    if "network" not in table or table["network"].isna().all():
        return names, Networks.of([WHOLE_BRAIN] * count)
    return names, Networks.of(table["network"].astype(object).fillna(UNASSIGNED).astype(str).tolist())
