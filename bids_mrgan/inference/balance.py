"""Whether motion or exclusion goes with the effect, and so could pass for it."""

from dataclasses import dataclass, replace

import pandas as pd

from ..analysis.groups import p_within_sites
from ..cohort.charts import MOTION
from ..stats.design import AGE
from .effect import labels
from .study import StudySample


@dataclass(frozen=True)
class Balance:
    """How something varies with the effect's column.

    Attributes
    ----------
    by_group : Series
        Its summary in each group or, for a number, in the lower and the upper half.
    p : float
        For no difference within sites. NaN if there is no test.
    """

    by_group: pd.Series
    p: float


def motion_balance(study: StudySample) -> Balance | None:
    """Median mean FD in mm, with a test of its ranks. None without motion estimates, or if motion is the effect."""
    scans = _with_effect(study)
    scans = scans[scans["in_sample"] & scans[MOTION].notna()]
    if scans.empty or study.sample.fitted.effect.column == MOTION:
        return None
    return Balance(scans[MOTION].groupby(scans["part"], observed=True).median(), _p(study, scans, scans[MOTION].rank()))


def exclusion_balance(study: StudySample) -> Balance:
    """Of the scans found that have a site and the effect's column, how many are not in the sample, and of how many."""
    scans = _with_effect(study)
    lost = ~scans["in_sample"]
    counts = lost.groupby(scans["part"], observed=True).agg(["sum", "size"])
    return Balance(pd.Series(list(counts.itertuples(index=False, name=None)), counts.index), _p(study, scans, lost))


def _with_effect(study: StudySample) -> pd.DataFrame:
    effect, found = study.sample.fitted.effect, study.scans
    in_sample = found.index.isin(found.index[found["status"] == "done"][study.sample.used])
    scans = pd.DataFrame({"value": study.columns[effect.column or AGE], MOTION: study.columns[MOTION]}).assign(
        site=found["site"], subject=found["dataset"] + "/" + found["participant_id"], in_sample=in_sample
    )[effect.has_value(study.columns) & found["site"].notna()]
    if effect.levels:
        return scans.assign(part=pd.Categorical(labels(scans["value"]), effect.levels))
    halves = [f"the {half} half of {effect.column or AGE}" for half in ("lower", "upper")]
    return scans.assign(
        part=pd.Categorical.from_codes(scans["value"].rank(pct=True).gt(0.5).astype(int), pd.Index(halves))
    )


def _p(study: StudySample, scans: pd.DataFrame, values: pd.Series) -> float:
    columns = replace(study.sample.fitted.effect, column="value").columns(scans)
    families = study.group.table.groupby("subject")["cluster"].first()  # known for those with a scan in the study
    return p_within_sites(values, columns, scans["site"], scans["subject"].map(families).fillna(scans["subject"]))
