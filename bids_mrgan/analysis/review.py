"""Why a scan deserves a look, and how to exclude it. Nothing here imports a numerical library."""

from statistics import NormalDist

HIGH_MOTION = 0.5  # mm of mean FD: the average frame would be censored even by Power et al. (2012)
MANY_MISSING = 0.1  # of the parcels; a fifth of the edges go with them
UNUSUAL_Z = NormalDist().inv_cdf(0.975)  # beyond the outermost centiles that are drawn


def qc_flags(mean_fd: float | None, missing_parcels: float | None, parcels: int, outlier: str | None) -> dict[str, str]:
    """What is unusual about a scan that is done, by kind. `mean_fd` is in mm, and `outlier` from `quality.outliers`."""
    found = {}
    if mean_fd is not None and mean_fd > HIGH_MOTION:
        found[f"a mean FD over {HIGH_MOTION:g} mm"] = f"high motion (mean FD {mean_fd:.2f} mm)"
    if missing_parcels is not None and missing_parcels > MANY_MISSING * parcels:
        found[f"over {MANY_MISSING:.0%} of parcels missing"] = f"{missing_parcels:.0f} of {parcels} parcels missing"
    if outlier:
        found["outlying connectivity"] = f"outlier ({outlier})"
    return found


def exclusion_entry(scan: str, dataset: str, *, pooled: bool) -> str:
    """How an --exclude file names a scan. In a `pooled` study, another dataset may have a scan of the same name."""
    return f"{dataset}/{scan}" if pooled and "/" not in scan else scan
