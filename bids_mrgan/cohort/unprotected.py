"""Whether a column that nothing protects holds a difference that harmonization would remove.

That takes two things. The column is uneven over sites, which the table shows. And it goes with connectivity within
sites, which takes the matrices, so they are read only for the columns that pass the first test.
"""

import re
import shlex
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import linalg, sparse, special

from ..demographics.age_columns import is_age, visit_of
from ..demographics.cells import to_number, words
from ..demographics.notes import Notes
from ..demographics.sheets import SESSION_COLUMNS, SUBJECT_COLUMNS
from ..demographics.traits import PERHAPS_SITE
from ..files.tables import column_key
from ..stats.design import Design
from ..wording import some
from .covariates import UNKNOWN, is_numeric, linked_values

_ALPHA = 0.01  # of each test: a false alarm stops a run, and every study is tested
_MATERIAL = 0.1  # the share of a column's effect whose loss is worth a question
_FEWEST = 5  # clusters on each side of a contrast; the F test does not hold for rarer levels
_MOST_LEVELS = 12  # more different texts than this are labels, dates or remarks
# With less of its variance left, a column repeats age, a covariate or motion; or is confounded with site but for slips.
_OWN_SHARE, _WITHIN_SHARE = 0.1, 0.01
_FLIPS = 1999
# The test's time is bounded by drawing scans and edges at random. An effect worth a question shows in so many.
_MOST_SCANS, _MOST_EDGES, _MOST_COMPONENTS = 2000, 5000, 256
_NOT_BIOLOGY = re.compile(
    r"^(time|timepoint|wave|eventname|task|run|quality|model|batch)$"
    r"|\b(guid|subjectkey|filename|file|path|date|datetime|dob|notes?|comments?|remarks?|version|release"
    r"|(scan|visit|session|run) (number|no|order|year|time|length|duration)|age (group|band|bin|range|units?)"
    r"|(mean|median|max)?fd|framewise|motion|displacement|dvars|rmsd?|t?snr|cnr|outliers?|censored|scrubbed|euler"
    r"|qc|qa|(image|scan|data) quality|ghost|artifacts?|artefacts?|usable|excluded?|included?|rater|operator"
    r"|tr|te|repetition|echo|flip|voxel|slices?|multiband|coil|tesla|field strength|sequence|protocol|acq|acquisition"
    r"|frames|volumes|vols|timepoints|runs|software|pipeline)\b|^(anat|func) "
)


def may_be_biology(name: str) -> bool:
    """False for a column whose name says that it is a label, age, site, date, remark, or about motion or the scan."""
    is_label = column_key(name) in map(column_key, (*SUBJECT_COLUMNS, *SESSION_COLUMNS))
    is_technical = _NOT_BIOLOGY.search(words(name)) or PERHAPS_SITE.search(words(name))
    return not (is_label or is_technical or is_age(name) or visit_of(name))


@dataclass(frozen=True, eq=False)
class Uneven:
    """A column, or one of its levels, that is uneven over sites.

    Attributes
    ----------
    values : ndarray of shape (scans,)
        The level's indicator, or the column's ranks. NaN where it is missing.
    share : float
        The share of its variance, beyond the covariates, that lies between sites. A harmonizer that is not told of it
        removes about that share of its effect.
    level : str or None
        None for a measurement.
    """

    name: str
    values: np.ndarray
    share: float
    level: str | None


def uneven_columns(
    columns: pd.DataFrame, coded: Collection[str], table: pd.DataFrame, covariates: pd.DataFrame
) -> list[Uneven]:
    """Find the columns that differ between sites, at equal age and covariates, by a material share and beyond chance.

    The test is the F test of site in a linear model of the column. Each cluster counts as one observation, and a
    column's levels share its error rate (Bonferroni).

    Parameters
    ----------
    columns : DataFrame of text, with a row for each scan
    coded : collection of str
        The columns that are levels even if they look like numbers.
    table : DataFrame with `dataset`, `site`, `cluster` and `mean_fd`
    covariates : DataFrame
        Age and whatever else is protected.
    """
    design, with_motion, with_sites = _designs(table, covariates)
    found, sites, clusters = [], table["site"].to_numpy(), table["cluster"].to_numpy()
    for name, texts in columns.items():
        contrasts = _contrasts(texts, name in coded, table)
        for level, values in contrasts.items():
            known = np.isfinite(values)
            share, p = _site_test(values[known], design[known], sites[known], clusters[known])
            if share >= _MATERIAL and p < _ALPHA / len(contrasts):
                own, within = (_residuals(values[known], x[known]).var() for x in (with_motion, with_sites))
                if own > _OWN_SHARE * values[known].var() and within > _WITHIN_SHARE * values[known].var():
                    found.append(Uneven(str(name), values, share, level))
    return found


def warn_of_incomparable(columns: pd.DataFrame, coded: Collection[str], table: pd.DataFrame, notes: Notes) -> None:
    """Name the groups that only one site has, or writes its own way: no test can say whether they are uneven."""
    names = [
        name
        for name, texts in columns.items()
        if 1 < texts.nunique() <= _MOST_LEVELS and (name in coded or not is_numeric(texts))
        if any(len(group) > 1 and group.any().sum() == 1 for group in linked_values(texts, table["site"]))
    ]
    if names:
        notes.warn(
            f"Not protected, and recorded at one site alone or in its own words: {some(names)}. If the other sites "
            "have another mix of those groups, give each its values and name the column in --covariates."
        )


def question(linked: Sequence[Uneven], columns: pd.DataFrame, table: pd.DataFrame, default: Sequence[str]) -> str:
    """What to ask about the result of `linked_to_connectivity`. `default` is what is protected already."""
    worst = {column.name: column for column in sorted(linked, key=lambda column: column.share)}
    found = "; ".join(
        f"{own.share:.0%} for {name} ({_extremes(own, columns[name], table)})" for name, own in worst.items()
    )
    blanks = " Fill in its blanks first, or those scans are left out." * bool(
        columns[list(worst)].isna().any(axis=None)
    )
    return (
        "An unprotected column is unbalanced across sites, and associated with connectivity within them. "
        f"Harmonization would remove part of its effect: about {found}. To keep the effect, give "
        f"`{shlex.join(['--covariates', *default, *worst])}`.{blanks} If it is not biology, or does not matter to you, "
        f"give `{shlex.join(['--covariates', *default])}`."
    )


def _extremes(column: Uneven, texts: pd.Series, table: pd.DataFrame) -> str:
    values = _numbers(texts) if column.level is None else pd.Series(column.values, table.index)
    means = values.groupby(table["site"]).mean().dropna().sort_values().iloc[[0, -1]]
    low, high = (f"{mean:{'.3g' if column.level is None else '.0%'}} at {site}" for site, mean in means.items())
    return f"{'its mean' if column.level is None else repr(column.level)} is {low} and {high}"


def _designs(table: pd.DataFrame, covariates: pd.DataFrame) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Three nested designs: the intercept and covariates, then with the rank of motion, then with the sites."""
    design = np.column_stack([np.ones(len(table)), Design.of(covariates).columns(covariates)])
    with_motion = np.column_stack([design, table["mean_fd"].rank(pct=True).fillna(0.5)])
    return design, with_motion, np.column_stack([with_motion, pd.get_dummies(table["site"], dtype=float)])


def _contrasts(texts: pd.Series, is_coded: bool, table: pd.DataFrame) -> dict[str | None, np.ndarray]:
    """A measurement's ranks, under None, or the indicator of each common level."""
    if not is_coded and is_numeric(texts):
        is_label = re.search(r"\b(id|number|no)$", words(str(texts.name)))
        return {} if is_label else {None: _numbers(texts).rank().to_numpy()}
    if not 0 < texts.nunique() <= _MOST_LEVELS:
        return {}
    # A blank often means "no". It is a level, except at a site that has no values for a column with several.
    recorded = texts.notna().groupby([table["dataset"], table["site"]]).transform("any") | (texts.nunique() == 1)
    levels = texts.fillna(UNKNOWN).where(recorded)
    sizes = table["cluster"].groupby(levels).nunique().sort_values(kind="stable")
    common = sizes.index[sizes.between(_FEWEST, sizes.sum() - _FEWEST)]
    tested = common[:1] if len(sizes) == 2 else common
    return {level: np.where(recorded, levels == level, np.nan) for level in tested}


def _numbers(texts: pd.Series) -> pd.Series:
    return texts.map(to_number, na_action="ignore").astype(float)


def _residuals(values: np.ndarray, design: np.ndarray) -> np.ndarray:
    basis = linalg.orth(design)
    return values - basis @ (basis.T @ values)


def _site_test(values: np.ndarray, design: np.ndarray, sites: np.ndarray, clusters: np.ndarray) -> tuple[float, float]:
    """The partial R-squared of site, and its p value."""
    _, members, sizes = np.unique(clusters, return_inverse=True, return_counts=True)
    weights, indicators = sizes[members, None] ** -0.5, pd.get_dummies(sites, dtype=float).to_numpy()
    added, left = indicators.shape[1] - 1, len(sizes) - design.shape[1] - indicators.shape[1] + 1
    before, after = (
        np.square(_residuals(values[:, None] * weights, own * weights)).sum()
        for own in (design, np.column_stack([design, indicators]))
    )
    if added < 1 or left < 1 or np.isclose(before, 0):
        return 0.0, 1.0
    share = 1 - after / before
    return share, special.betaincc(added / 2, left / 2, share.clip(0, 1))


def linked_to_connectivity(
    uneven: Sequence[Uneven],
    table: pd.DataFrame,
    covariates: pd.DataFrame,
    read: Callable[[int], np.ndarray],
    networks: Sequence[str] | None,
) -> list[Uneven]:
    """Keep the columns that go with connectivity within sites, at equal age, covariates and motion.

    A widespread effect shows in the share of a column that the leading 1, 2, 4, ... principal components of the edges
    explain. A local one shows in its highest correlation with the mean z of a parcel or a pair of networks. The null
    distribution comes from flipping the sign of the column's residuals, cluster by cluster (Winkler et al. 2014,
    NeuroImage 92:381). Taking the maximum over statistics and columns holds the chance of any false alarm to 1%.

    Parameters
    ----------
    read : callable
        From a row's position in `table` to its (parcels, parcels) matrix, NaN for missing.
    networks : sequence of str or None
        Each parcel's network, if the atlas has them.
    """
    rng = np.random.default_rng(0)
    rows = np.sort(rng.permutation(len(table))[:_MOST_SCANS])
    design, clusters = _designs(table, covariates)[-1][rows], table["cluster"].iloc[rows].factorize()[0]
    edges, means = (_residuals(features, design) for features in _features(rows, read, networks, rng))
    # The mean of all edges varies most between scans. The components test it, and here it would only add noise.
    means = _unit_length(_residuals(means, edges.mean(axis=1, keepdims=True)), axis=0)
    components = _components(edges, design)
    signs = rng.choice([-1.0, 1.0], (1 + _FLIPS, clusters.max() + 1))
    signs[0] = 1  # the data as they are
    scores = np.array([_scores(own.values[rows], design, components, means, signs, clusters) for own in uneven])
    threshold = np.quantile(scores.max(axis=0), 1 - _ALPHA)
    return [column for column, own in zip(uneven, scores, strict=True) if own[0] > threshold]


def _features(
    rows: np.ndarray, read: Callable[[int], np.ndarray], networks: Sequence[str] | None, rng: np.random.Generator
) -> list[np.ndarray]:
    """(scans, edges), and (scans, parcels + network pairs) of mean z. Each is centred, and zero where it is missing."""
    parcels = len(read(rows[0]))
    first, second = rng.permutation(np.transpose(np.triu_indices(parcels, 1)))[:_MOST_EDGES].T
    members = pd.get_dummies(np.array(list(networks or [""] * parcels)), dtype=float).to_numpy()
    edges, means, pairs = [], [], np.triu_indices(members.shape[1])
    for matrix in map(read, rows):
        present = np.isfinite(matrix) & ~np.eye(parcels, dtype=bool)
        totals, counts = (
            np.concatenate([values.sum(axis=1), (members.T @ values @ members)[pairs]])
            for values in (np.where(present, matrix, 0), present)
        )
        edges.append(matrix[first, second])
        means.append(totals / np.where(counts, counts, np.nan))
    frames = (pd.DataFrame(np.array(features, dtype=float)) for features in (edges, means))
    return [np.nan_to_num(frame - frame.mean()) for frame in frames]


def _unit_length(values: np.ndarray, axis: int) -> np.ndarray:
    return values / np.linalg.norm(values, axis=axis, keepdims=True).clip(1e-6)


def _components(edges: np.ndarray, design: np.ndarray) -> np.ndarray:
    """Orthonormal (scans, components), largest first. Each scan is scaled alike, so that no outlier leads."""
    scaled = _residuals(_unit_length(edges, axis=1), design)
    count = np.clip((len(edges) - design.shape[1]) // 2, 1, min(_MOST_COMPONENTS, edges.shape[1]))
    return linalg.eigh(scaled @ scaled.T, subset_by_index=(len(edges) - count, len(edges) - 1))[1][:, ::-1]


def _scores(
    values: np.ndarray,
    design: np.ndarray,
    components: np.ndarray,
    means: np.ndarray,
    signs: np.ndarray,
    clusters: np.ndarray,
) -> np.ndarray:
    """For each flip of the clusters' signs, the highest of the statistics as a z score among the flips."""
    known = np.flatnonzero(np.isfinite(values))
    basis, own = linalg.orth(design[known]), _residuals(values[known], design[known])
    by_cluster = sparse.csr_array((own, (clusters[known], np.arange(len(known)))), (signs.shape[1], len(known)))
    # A flipped column is no longer free of the design, so that is taken out again.
    total = own @ own - np.square(signs @ (by_cluster @ basis)).sum(axis=1, keepdims=True)
    widespread, local = (
        np.square(signs @ (by_cluster @ _residuals(features[known], basis))) / total.clip(1e-12)
        for features in (components, means)
    )
    counts = 2 ** np.arange(components.shape[1].bit_length())
    # The cube root makes a sum of squares nearly normal (Wilson and Hilferty), so the statistics compete fairly.
    roots = np.cbrt(np.column_stack([widespread.cumsum(axis=1)[:, counts - 1], local.max(axis=1)]))
    return ((roots - roots.mean(axis=0)) / roots.std(axis=0).clip(1e-12)).max(axis=1)
