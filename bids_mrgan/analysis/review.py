"""Why a scan deserves a look, and which rule excluded it. Nothing here imports a numerical library."""

import re
from collections.abc import Iterable

from ..cohort.settings import Selection
from ..denoise.settings import MIN_DEGREES_OF_FREEDOM

HIGH_MOTION = 0.5  # mm of mean FD: the average frame would be censored even by Power et al. (2012)
MANY_MISSING = 0.1  # of the parcels; a fifth of the edges go with them
LISTED = "being on an exclusion list"
FAILED = "an error in processing"
_MOTION, _AGE = "a mean framewise displacement over {} mm", "an age outside {} years"
_TIME, _FREEDOM = "under {} s of usable data", "under {} degrees of freedom after denoising"
# The reasons that the two levels give, and for each the rule, in words that follow "excluded for".
_RULES = {
    r"^It is listed in ": LISTED,
    r"over --max-mean-fd, (\S+) mm": _MOTION,
    r"outside --age-range, (.*) years": _AGE,
    r"--min-time asks for ([\d.]*\d)": _TIME,
    r"degrees of freedom.*?; (\d+) are needed": _FREEDOM,
    r"frames are left": "too few frames",
    r"Too few parcels are covered|Fewer than two parcels": "too few parcels with a signal",
    r"matrix has no edge": "an empty matrix",
    r"^It is not selected by (\S+)\.": "not being selected by {}",
    r"^It has no mean FD": "having no mean framewise displacement",
    r"^It has no ([^:]+?)(:|\.$)": "having no {}",
    r"^It is a copy of ": "being a copy of another scan",
    r"^It was processed unlike ": "being processed unlike the rest of its site",
    r"^Its site is too small.* at least (\d+) participants": "coming from a site with under {} participants to fit on",
}


def doubts(mean_fd: float | None, missing_parcels: float | None, parcels: int, outlier: str | None) -> dict[str, str]:
    """What is unusual about a scan that is done, by kind. `mean_fd` is in mm, and `outlier` from `quality.outliers`."""
    found = {}
    if mean_fd is not None and mean_fd > HIGH_MOTION:
        found[f"a mean FD over {HIGH_MOTION:g} mm"] = f"high motion (mean FD {mean_fd:.2f} mm)"
    if missing_parcels is not None and missing_parcels > MANY_MISSING * parcels:
        found[f"over {MANY_MISSING:.0%} of parcels missing"] = f"{missing_parcels:.0f} of {parcels} parcels missing"
    if outlier:
        found["outlying connectivity"] = f"outlier ({outlier})"
    return found


def rule_of(status: str, reason: str) -> str:
    """The rule behind the `reason` of a scan that is not done. Scans that one rule excluded get the same words."""
    if status == "failed":
        return FAILED
    matches = ((re.search(pattern, reason), words) for pattern, words in _RULES.items())
    return next((words.format(*match.groups()) for match, words in matches if match), "another reason")


def rules_in_force(selection: Selection, min_times: Iterable[float], *, denoised: bool) -> list[str]:
    """The limits that scans had to meet, in the words of `rule_of`. `denoised` says that this program denoised some."""
    rules = [_FREEDOM.format(MIN_DEGREES_OF_FREEDOM)] * denoised + [_TIME.format(f"{time:g}") for time in min_times]
    rules += [_AGE.format("{:g} to {:g}".format(*selection.age_range))] if selection.age_range else []
    return rules + ([] if selection.max_mean_fd is None else [_MOTION.format(f"{selection.max_mean_fd:g}")])


def exclusion_entry(scan: str, dataset: str, *, pooled: bool) -> str:
    """How an --exclude file names a scan. In a `pooled` study, another dataset may have a scan of the same name."""
    return f"{dataset}/{scan}" if pooled and "/" not in scan else scan
