"""Whether a chart's z is standard normal in people that it was not fitted on."""

import numpy as np
import pandas as pd
from scipy import special

OUTER = float(special.ndtri(0.95))  # 10% of a standard normal lie further from zero
_FIGURES = ("mean_z", "sd_z", "outer")
COLUMNS = [
    *("by", "group", "participants", "scans"),
    *(f"{name}{end}" for name in _FIGURES for end in ("", "_lower", "_upper")),
]


def calibration(z: np.ndarray, scans: pd.DataFrame) -> pd.DataFrame:
    """The mean and SD of z, and the share of it in the outer 10%, with 95% intervals.

    Parameters
    ----------
    z : ndarray of shape (scans, measures)
        NaN for missing. The measures are pooled.
    scans : DataFrame
        `site`, `age` and `cluster`.

    Returns
    -------
    DataFrame
        A row for all scans, for each site and for each third of the ages, as `by` says. The `group` of a third is its
        number from the youngest. `age_from` and `age_to` are the ages in a row, in years.
    """
    placed = np.isfinite(z).any(1)
    z, scans = z[placed], scans[placed].reset_index(drop=True)
    thirds = np.ceil(3 * scans["age"].rank(pct=True)).astype(int).astype(str)
    rows = []
    for by, groups in {"all": ["all"] * len(scans), "site": scans["site"], "age": thirds}.items():
        for group, own in scans.groupby(np.asarray(groups)):
            sizes, figures = (own["cluster"].nunique(), len(own)), _figures(z[own.index], own["cluster"])
            rows.append((by, group, *sizes, *figures, own["age"].min(), own["age"].max()))
    return pd.DataFrame(rows, columns=[*COLUMNS, "age_from", "age_to"])


def _figures(z: np.ndarray, clusters: pd.Series) -> list[float]:
    """A scan's measures are far from independent, so the intervals are the jackknife's over clusters."""
    parts = np.isfinite(z), np.nan_to_num(z), np.nan_to_num(z) ** 2, np.abs(z) > OUTER
    sums = pd.DataFrame(np.column_stack([part.sum(1) for part in parts])).groupby(clusters.to_numpy()).sum().to_numpy()
    count, total = len(sums), sums.sum(0)
    found, margin = _of_sums(total[None])[0], np.full(3, np.nan)
    if count > 2:
        margin = special.stdtrit(count - 1, 0.975) * np.sqrt((count - 1) * _of_sums(total - sums).var(0))
    bounds = [-np.inf, 0, 0], [np.inf, np.inf, 1]
    return np.clip([found, found - margin, found + margin], *bounds).T.ravel().tolist()


def _of_sums(sums: np.ndarray) -> np.ndarray:
    mean, square, outer = (sums[:, 1:] / sums[:, :1]).T
    return np.column_stack([mean, np.sqrt((square - mean**2).clip(0)), outer])
