"""How much site effect a method leaves in held-out scans, and what it keeps.

Each fold's scans are measured on their own, and the folds' sums are then added. Pooling the scans instead would flatter
every method: each fold is corrected by the others' mean, so over all folds the errors cancel.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import special

from ..stats.design import AGE, Design, indicators, subject_folds
from ..stats.edges import to_matrices
from ..stats.linear import LinearModel
from .networks import Networks, mean_of_present

MIN_FREEDOM = 3  # in a fold's model with site; with fewer, its variances are unusable
GROUPS = 20  # of participants, each left out in turn for the intervals
SHUFFLES = 200
GAP_QUANTILE = 0.99  # every site is looked at
USABLE = 0.9  # of the scans must have an edge
CLEAR_EFFECT = 3  # standard errors; a share of a smaller effect would be a ratio of noise
WHOLE_MATRIX = ("strength", "edge_sd", "segregation", "modularity", "clustering", "dimension", "typicality")


@dataclass(frozen=True)
class Metrics:
    """One method's results on the held-out scans.

    Attributes
    ----------
    measures : dict
        Those of harmonization.tsv.
    replicates : dict
        Most of them again, with each of `GROUPS` groups of participants left out. The groups are alike for all methods.
    site_effect : ndarray of shape (pairs,)
        The share of the edges' variance, at equal age and covariates, that site explains.
    embedding : ndarray of shape (scans, 2)
        The first principal components.
    gaps : dict
        By site: its RMS gap to the reference site in Fisher z, and the gap that chance could give.
    by_parcel : ndarray of shape (parcels,)
        As `site_effect`, over the edges of each parcel. Empty in a cache that was filled before it was measured.
    """

    measures: dict[str, float]
    replicates: dict[str, list[float]]
    site_effect: np.ndarray
    embedding: np.ndarray
    gaps: dict[str, list[float]]
    by_parcel: np.ndarray = field(default_factory=lambda: np.empty(0))


def jackknife_margin(replicates: Iterable[float]) -> float:
    """Half the width of a 95% interval, from the values with each group left out."""
    values = np.fromiter(replicates, float)
    return float(special.stdtrit(len(values) - 1, 0.975) * np.sqrt((len(values) - 1) * values.var()))


def whole_matrix_measures(edges: np.ndarray, usual: np.ndarray, networks: Networks) -> np.ndarray:
    """What researchers compute from one whole matrix: (scans, edges) of Fisher z to (scans, len(WHOLE_MATRIX)).

    They are the mean and SD of the edges; the mean within networks less that between; Newman's modularity of the
    positive weights, by network; their clustering coefficient (Zhang and Horvath 2005); the participation ratio of the
    eigenvalues; and the correlation with the `usual` edges, which also stand in for missing ones.
    """
    together = networks.codes[:, None] == networks.codes
    inside, rows = together[np.triu_indices(len(together), 1)], []
    for own in edges:
        z = np.where(np.isnan(own), usual, own)
        r = np.tanh(to_matrices(z))
        weights = r.clip(0)
        degree = weights.sum(1) + 1e-9
        triangles, triples = ((weights @ weights) * weights).sum(), (degree**2 - np.square(weights).sum(1)).sum()
        modularity = (
            weights[together].sum() / degree.sum() - np.square(np.bincount(networks.codes, degree) / degree.sum()).sum()
        )
        segregation = z[inside].mean() - z[~inside].mean() if 0 < inside.sum() < len(z) else 0
        typicality = _ratio((z - z.mean()) @ (usual - usual.mean()) / len(z), z.std() * usual.std())
        dimension = len(r) ** 2 / (len(r) + np.square(r).sum())
        rows.append(
            (
                z.mean(),
                z.std(),
                segregation,
                modularity * (~together).any(),
                _ratio(triangles, triples),
                dimension,
                typicality,
            )
        )
    return np.array(rows, float)


class _Fold:
    """One fold's models without and with site.

    Their rows are each cluster's mean at a site: counted as separate participants, a child's visits would pass for a
    site effect.
    """

    def __init__(self, table: pd.DataFrame, covariates: pd.DataFrame) -> None:
        unit = table.groupby(["cluster", "site"], sort=False).ngroup().to_numpy()
        self.first = np.unique(unit, return_index=True)[1]
        self.members = LinearModel.of(np.ones(len(unit)), clusters=unit).members.astype(np.float32)
        self.sites, columns = (
            table["site"].to_numpy(str)[self.first],
            Design.of(covariates, len(self.first)).columns(covariates),
        )
        self.without = LinearModel.of(np.ones(len(self.first)), self.average(columns))
        self.with_site = LinearModel.of(indicators(self.sites), self.average(columns))

    def average(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return (self.members @ np.nan_to_num(values)) / (self.members @ np.isfinite(values).astype(np.float32))

    @property
    def is_usable(self) -> bool:
        return self.without.rank < self.with_site.rank <= len(self.first) - MIN_FREEDOM

    def variances(self, values: np.ndarray, kept: np.ndarray) -> np.ndarray:
        """(2, measures) of complete values: the residual variance without site and with it, times the units kept."""
        result = np.zeros((2, values.shape[1]))
        models = self.without.on(kept), self.with_site.on(kept)
        for model, own in zip(models, result, strict=True) if kept.sum() > models[1].rank else ():
            own[:] = np.square(values[kept]).sum(0) - np.square(model.basis.T.astype(values.dtype) @ values).sum(0)
            own *= kept.sum() / (kept.sum() - model.rank)
        return result

    def shuffled(self, values: np.ndarray) -> np.ndarray:
        """(SHUFFLES, 2): `variances` summed over measures, when the residuals are dealt to the sites at random."""
        left, rng, count = self.without.residuals(values), np.random.default_rng(0), len(values)
        total, models = np.square(left).sum(), (self.without, self.with_site)
        orders = (rng.permutation(count) for _ in range(SHUFFLES))
        return np.array(
            [
                [(total - np.square(m.basis[order].T @ left).sum()) * count / (count - m.rank) for m in models]
                for order in orders
            ]
        )

    def gaps(self, values: np.ndarray, reference: str) -> dict[str, np.ndarray]:
        """By site: its squared gap summed over measures, less what sampling adds, and then that of each shuffle."""
        names, model = np.unique(self.sites), self.with_site
        places = np.eye(model.design.shape[1])[: len(names)]
        contrasts = places - places[names == reference].sum(0)
        # Among so few participants, some site may be confounded with age or a covariate.
        known = (names != reference) & model.is_estimable(contrasts) & (reference in names)
        weights = contrasts[known] @ model.estimator
        # Each participant's own residual stands for their noise, since some sites are noisier than others.
        left = model.residuals(values) / np.sqrt((1 - model.leverage).clip(0.05))[:, None]
        noise, rng = np.square(left).sum(1), np.random.default_rng(0)
        squares = [np.square(weights @ values).sum(1) - weights**2 @ noise]
        for signs in rng.choice([-1, 1], (SHUFFLES, len(values))):
            squares.append(np.square((weights * signs) @ left).sum(1) - weights**2 @ noise)
        return dict(zip(names[known].tolist(), np.transpose(squares), strict=True))


def can_measure(table: pd.DataFrame, covariates: pd.DataFrame) -> bool:
    """Whether the scans of one fold are enough to measure a site effect."""
    return table["site"].nunique() > 1 and _Fold(table, covariates).is_usable


def measure_method(
    raw: Callable[[np.ndarray], np.ndarray],
    harmonized: Callable[[int], np.ndarray],
    table: pd.DataFrame,
    covariates: pd.DataFrame,
    networks: Networks,
    reference_site: str,
) -> Metrics:
    """Compare the held-out scans before and after one method. Only one fold's edges are in memory at a time.

    Parameters
    ----------
    raw, harmonized : callable
        Give (scans, edges): for some rows of `table`, and for the rows of one fold under that fold's model.
    table, covariates : DataFrame
        A row for each held-out scan. `table` has `fold`, `site`, `subject`, `session_id` and `cluster`.
    """
    table, covariates = table.reset_index(drop=True), covariates.reset_index(drop=True)
    folds = {int(fold): np.asarray(rows) for fold, rows in table.groupby("fold").indices.items()}  # type: ignore[call-overload]
    groups = subject_folds(table["site"], table["cluster"], GROUPS, np.random.default_rng(0))
    survey = _Survey(raw, folds, table, covariates, reference_site)

    variances = np.zeros((1 + groups.max() + 1, 2, 1 + len(WHOLE_MATRIX)))  # with no group left out, and then with each
    by_edge, shuffled = np.zeros((2, survey.usable.sum())), np.zeros((SHUFFLES, 2))
    by_scan, gaps, hits, sample = np.zeros((len(table), 3 + 2 * len(survey.terms))), {}, [], []  # type: ignore[var-annotated]
    for number, rows in folds.items():
        fold, after = _Fold(table.iloc[rows], covariates.iloc[rows]), harmonized(number)
        whole = fold.average(whole_matrix_measures(after, np.nan_to_num(mean_of_present(after)), networks))
        before, after = (_centred(values[:, survey.usable]) for values in (raw(rows), after))
        units = fold.average(after)
        by_edge += fold.variances(units, np.ones(len(units), bool))
        # Sums over edges depend only on the products between rows, which a square factor has too.
        factor = _factor(units)
        for left_out, own in enumerate(variances, -1):
            kept = groups[rows][fold.first] != left_out
            own += np.column_stack(
                [fold.variances(factor, kept).sum(1), fold.variances(np.nan_to_num(whole - whole.mean(0)), kept)]
            )
        shuffled += fold.shuffled(factor)
        for site, squares in fold.gaps(factor, reference_site).items():
            gaps.setdefault(site, []).append(squares / after.shape[1])
        by_scan[rows] = survey.products(number, before, after)
        hits += _identified(after, table.iloc[rows])
        sample.append(after[:, :: 1 + after.shape[1] // 2000])

    sums = [by_scan[groups != left_out].sum(0) for left_out in range(-1, groups.max() + 1)]
    found = pd.DataFrame([_measures(*own, survey.terms) for own in zip(variances, sums, strict=True)])
    for term, place in zip(survey.terms, range(3, by_scan.shape[1], 2), strict=True):
        if sums[0][place] <= CLEAR_EFFECT / 2 * jackknife_margin(own[place] for own in sums[1:]):
            found[_kept_name(term)] = np.nan
    measures = {str(name): value for name, value in found.iloc[0].items()}
    measures["site_effect_chance"] = float(np.quantile(1 - shuffled[:, 1] / shuffled[:, 0].clip(1e-12), 0.95))
    measures |= {"identification": float(np.mean(hits))} if hits else {}
    explained, total = np.full((2, len(survey.usable)), np.nan)
    explained[survey.usable], total[survey.usable] = by_edge[0] - by_edge[1], by_edge[0]
    totals, embedding = networks.edge_means(total), np.empty((len(table), 2))
    embedding[np.concatenate([*folds.values()])] = _embedding(np.concatenate(sample))
    means = {site: np.mean(squares, 0) for site, squares in sorted(gaps.items())}
    return Metrics(
        measures,
        {str(name): values.tolist() for name, values in found.iloc[1:].items()},
        networks.edge_means(explained) / np.where(totals > 0, totals, np.nan),
        embedding,
        {
            site: np.sqrt(np.clip([own[0], np.quantile(own[1:], GAP_QUANTILE)], 0, None)).tolist()
            for site, own in means.items()
        },
        _share_by_parcel(explained, total),
    )


def _share_by_parcel(explained: np.ndarray, total: np.ndarray) -> np.ndarray:
    """Two (edges,) of variance to (parcels,) shares, with NaN for a parcel that has no usable edge."""
    top, bottom = (np.nansum(to_matrices(values), 1) for values in (explained, total))
    return top / np.where(bottom > 0, bottom, np.nan)


class _Survey:
    """What a first pass over the raw scans gives: the usable edges, and each covariate's effect in each fold."""

    def __init__(
        self,
        raw: Callable[[np.ndarray], np.ndarray],
        folds: dict[int, np.ndarray],
        table: pd.DataFrame,
        covariates: pd.DataFrame,
        reference_site: str,
    ) -> None:
        self.folds, self.sites = folds, table["site"].to_numpy(str)
        # The reference site is left as it is, and would flatter what a method keeps.
        self.moved = self.sites != reference_site
        blocks = Design.of(covariates, table["cluster"].nunique()).blocks(covariates)
        cells = indicators(table.groupby(["fold", "site"]).ngroup())
        self.terms, self.columns = list(blocks), []
        for term, block in blocks.items():
            others = LinearModel.of(cells, *(own for name, own in blocks.items() if name != term))
            # A spline's first column is a line in log age, which is the part that other participants show best.
            self.columns.append(
                LinearModel.of(others.residuals(block[:, :1] if term == AGE else block)).basis.astype(np.float32)
            )
        present, self.effects = 0, {}
        for number, rows in folds.items():
            present += np.isfinite(edges := raw(rows)).sum(0)
            edges = _centred(edges)
            self.effects[number] = [columns[rows].T @ edges for columns in self.columns]
        self.usable = np.asarray(present) >= USABLE * len(table)

    def products(self, fold: int, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """For each of a fold's scans: before x after, before^2 and after^2, about its site's mean; and then for each
        covariate, what it adds to the effect before and after.

        An effect is measured along its direction in the other folds, so that losing noise does not count as losing it.
        """
        rows = self.folds[fold]
        sites = LinearModel.of(indicators(self.sites[rows])).basis.astype(np.float32)
        before, after = (values - sites @ (sites.T @ values) for values in (before, after))
        parts = [np.einsum("se,se->s", a, b) for a, b in ((before, after), (before, before), (after, after))]
        for place, columns in enumerate(self.columns):
            direction = (sum(own[place] for own in self.effects.values()) - self.effects[fold][place])[:, self.usable]
            parts += [((values @ direction.T) * columns[rows]).sum(1) for values in (before, after)]
        return np.column_stack(parts) * self.moved[rows, None]


def _kept_name(term: str) -> str:
    return "age_slope" if term == AGE else f"effect_{term}"


def _measures(variances: np.ndarray, sums: np.ndarray, terms: list[str]) -> dict[str, float]:
    edges, *whole = (1 - _ratio(with_site, without) for without, with_site in variances.T)
    by_measure = {
        f"site_effect_{name}": share for name, share in zip(WHOLE_MATRIX, whole, strict=True) if np.isfinite(share)
    }
    return {
        "site_effect": edges,
        "site_effect_whole_matrix": float(np.mean([*by_measure.values()] or np.nan)),
        **by_measure,
        "individual": _ratio(sums[0], np.sqrt(sums[1] * sums[2])),
        "spread": float(np.sqrt(_ratio(sums[2], sums[1]))),
        **{
            _kept_name(term): _ratio(after, before)
            for term, (before, after) in zip(terms, sums[3:].reshape(-1, 2), strict=True)
        },
    }


def _centred(values: np.ndarray) -> np.ndarray:
    """Less each edge's mean, with zero for what is missing."""
    return np.nan_to_num(values - mean_of_present(values), copy=False)


def _ratio(top: float, bottom: float) -> float:
    return float(top / bottom) if abs(bottom) > 1e-12 else np.nan


def _factor(values: np.ndarray) -> np.ndarray:
    """F with F F' = values values', with the largest component last, and no more columns than rows."""
    wide = values.shape[1] >= len(values)
    variances, axes = np.linalg.eigh((values @ values.T if wide else values.T @ values).astype(float))
    return axes * np.sqrt(variances.clip(0)) if wide else values @ axes


def _identified(values: np.ndarray, table: pd.DataFrame) -> list[bool]:
    """For each scan with another visit: whether it is most like one of those, among the other scans of its site.

    Within a site, because a scanner's mark would otherwise help to name the child.
    """
    hits = []
    for rows in table.groupby("site").indices.values():
        scans = table.iloc[rows]
        subject, visit = (
            scans.groupby(keys, dropna=False).ngroup().to_numpy() for keys in ("subject", ["subject", "session_id"])
        )
        same_visit = visit[:, None] == visit
        own = (subject[:, None] == subject) & ~same_visit
        if subject.max() > 0 and own.any():
            patterns = values[rows] - values[rows].mean(0)
            patterns /= np.maximum(np.linalg.norm(patterns, axis=1, keepdims=True), 1e-12)
            nearest = np.where(same_visit, -np.inf, patterns @ patterns.T).argmax(1)
            hits += own[np.arange(len(rows)), nearest][own.any(1)].tolist()
    return hits


def _embedding(values: np.ndarray) -> np.ndarray:
    scores = _factor(values)[:, :-3:-1]
    return scores * np.where((scores**3).sum(0) < 0, -1, 1)
