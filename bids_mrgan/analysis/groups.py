"""Who is in the study, by site and by group, and whether motion or exclusion differs between groups."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..cohort.exclusions import LISTED
from ..cohort.study import Study
from ..stats.design import indicators
from ..stats.linear import MIN_DF, LinearModel

ALPHA = 0.05  # as in `mrgan stats`: a difference that is missed costs more than one that is checked in vain
UNKNOWN = "unknown"
_MOST_LEVELS = 8  # a column with more is not a grouping that a table can show


@dataclass(frozen=True)
class GroupBalance:
    """Motion and exclusion in the groups of one column. Each p is for no difference within sites, or NaN.

    Attributes
    ----------
    motion : dict
        By group, the median mean FD in mm of the scans that are done. Empty without motion estimates.
    lost : dict
        By group, how many scans were excluded for quality or by a list, and out of how many.
    """

    column: str
    motion: dict[str, float]
    motion_p: float
    lost: dict[str, tuple[int, int]]
    lost_p: float


def group_columns(study: Study) -> pd.DataFrame:
    """For every scan found, sex and the columns of groups that the options name."""
    fitted_on = study.settings.fit_on[:1] if study.settings.fit_on else ()
    names = dict.fromkeys(("sex", *study.split_by, *study.coding.levels, *fitted_on))
    traits = study.scans.traits
    shown = [name for name in names if name in traits and name not in ("task", "site")]
    return traits[[name for name in shown if 0 < traits[name].nunique() <= _MOST_LEVELS]]


def table_one(scans: pd.DataFrame, groups: pd.DataFrame) -> pd.DataFrame:
    """A paper's first table: a row for the whole study, for each site, and for each group.

    `scans` and `groups` have a row for every scan found. All but `excluded` and `failed` describes the scans that are
    done. Age, in years, and mean FD, in mm, are over scans. A column `NAME=LEVEL` counts participants.
    """
    groups, is_done = groups.fillna(UNKNOWN), scans["status"] == "done"
    members = {
        f"{name}={level}": values == level for name, values in groups.items() for level in sorted(set(values[is_done]))
    }
    people = pd.DataFrame({name: scans["subject"].where(own) for name, own in members.items()}, scans.index)
    columns = [("all", pd.Series("all", scans.index)), ("site", scans["site"].fillna(UNKNOWN)), *groups.items()]
    return pd.DataFrame(
        {"column": name, "level": level, **_described(scans.iloc[rows], people.iloc[rows])}
        for name, values in columns
        for level, rows in values.groupby(values).indices.items()
    )


def _described(scans: pd.DataFrame, people: pd.DataFrame) -> dict[str, float]:
    counts, is_done = scans["status"].value_counts(), scans["status"] == "done"
    ages, motion = scans["age"][is_done], scans["mean_fd"][is_done].dropna()
    return {
        "participants": scans["subject"][is_done].nunique(),
        **{status: counts.get(status, 0) for status in ("done", "excluded", "failed")},
        **{str(name): own[is_done].nunique() for name, own in people.items()},
        "age_mean": ages.mean(),
        "age_sd": ages.std(),
        "age_min": ages.min(),
        "age_max": ages.max(),
        **dict(zip(("mean_fd_median", "mean_fd_q1", "mean_fd_q3"), motion.quantile([0.5, 0.25, 0.75]), strict=True)),
    }


def group_balances(scans: pd.DataFrame, groups: pd.DataFrame) -> Iterator[GroupBalance]:
    """For each column of `groups` that has two groups or more. Both tables have a row for every scan found."""
    is_done = scans["status"] == "done"
    is_lost = scans["poor_quality"] | (scans["rule"] == LISTED)
    table = scans.assign(lost=is_lost)[(is_done | is_lost) & scans["site"].notna()]
    for name, values in groups.items():
        judged = table.assign(level=values).dropna(subset="level")
        if judged["level"].nunique() > 1:
            moved = judged[~judged["lost"] & judged["mean_fd"].notna()]
            yield GroupBalance(
                str(name),
                {str(level): own.median() for level, own in moved.groupby("level")["mean_fd"]},
                _p_of_levels(moved, moved["mean_fd"].rank()),
                {str(level): (int(own.sum()), len(own)) for level, own in judged.groupby("level")["lost"]},
                _p_of_levels(judged, judged["lost"]),
            )


def _p_of_levels(scans: pd.DataFrame, values: pd.Series) -> float:
    if scans["level"].nunique() < 2:
        return np.nan
    return p_within_sites(values, indicators(scans["level"].to_numpy(str))[:, 1:], scans["site"], scans["cluster"])


def p_within_sites(values: pd.Series, columns: np.ndarray, sites: pd.Series, clusters: pd.Series) -> float:
    """For no relation of `values` to (scans, k) `columns`, in a linear model with site and CR2 errors by cluster.

    NaN if the values are constant, or too few degrees of freedom are left.
    """
    if values.nunique() < 2:
        return np.nan
    model = LinearModel.of(columns, indicators(sites.to_numpy(str)), clusters=clusters.to_numpy(str))
    test = model.joint_test(values.to_numpy(float)[:, None], np.eye(columns.shape[1], model.design.shape[1]))
    return float(test.p[0]) if test.df[0] >= MIN_DF else np.nan
