"""What should worry the reader of a group report, and what to do about it."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain, combinations, repeat

import numpy as np
import pandas as pd

from ..cohort.folds import NEVER
from ..cohort.models import distinct
from ..demographics.notes import Concern
from ..denoise.provenance import processing_differences
from ..denoise.settings import default_head_radius
from ..wording import counted, some
from .groups import ALPHA as GROUP_ALPHA
from .groups import GroupBalance, group_balances, group_columns
from .quality import correlation_p
from .results import Results
from .review import qc_flags

_ALPHA = 0.01  # several checks are made on every study
_FEW_SUBJECTS = 15  # the sampling error of such a site's mean is as large as a usual site effect
GAP_LEFT = 0.6  # a gap is an RMS, so this is over a third of its variance
_EFFECT_LOST = 0.8  # of a protected effect is kept, at the top of its interval
_INDIVIDUAL = 0.9  # a correlation with the raw differences between scans; below it, a fifth of their variance is new
_WITHOUT_SITES = "Keep site in your models, and check that a finding holds without {}, as `mrgan stats` does."
_CHECK_RAW = "Repeat your analysis on the raw matrices with site in the model, or try another --method."
Gaps = dict[str, list[float]]
"""As `Metrics.gaps`."""


def find_warnings(results: Results) -> list[str]:
    """Sentences for the top of the report, and the log. Each is a `Concern`."""
    checks = (_failures, _harmonization, _covariates, _design, _processing, _exclusion, _groups, _motion, _flagged)
    return [concern for check in checks for concern in check(results)]


def _failures(results: Results) -> Iterator[Concern]:
    failed = results.scans["scan"][results.scans["status"] == "failed"]
    if len(failed):
        yield Concern(
            f"{counted(len(failed), 'scan')} failed: {some(failed, 3)}.",
            "Mend the causes, which are also in group/scans.tsv, and run both levels again.",
            "scans-failed",
        )


def _harmonization(results: Results) -> Iterator[Concern]:
    if results.new_site_gaps:
        name, reference = results.labels[results.main_method], results.study.reference_site
        yield from gaps_left(name, reference, *new_site_gaps(results), evidence="new-sites")
    elif results.study.methods and not results.metrics:
        yield Concern(
            f"The site effect that is left was not measured, because {why_unmeasured(results)}.",
            "Keep site in your models, and compare each finding with that of the raw matrices.",
            "harmonization",
        )
    for method in results.study.methods if results.metrics else ():
        own, raw = results.measures[method], results.measures["raw"]["site_effect"]
        name = results.labels[method]
        if own["site_effect"] > max(0.01, own["site_effect_chance"], raw / 2):
            yield Concern(
                f"After {name}, site still explains {own['site_effect']:.1%} of the variance in held-out participants "
                f"({raw:.1%} before).",
                "Keep site in your models, and try another --method or --reference-site.",
                "measures",
            )
        reference = str(results.study.training.reference_site)
        yield from gaps_left(name, reference, results.metrics["raw"].gaps, results.metrics[method].gaps)
        yield from losses(results, method)


def why_unmeasured(results: Results) -> str:
    """The words that follow "because", for a study that has no `metrics`."""
    study = results.study
    if len(results.sites) == 1:
        return "the study has only one site"
    if study.notes.fit_obstacle:
        return study.notes.fit_obstacle
    if (results.table["fold"] != NEVER).any():
        return "a fit without the held-out participants failed, as the log explains"
    if study.settings.model:
        return "too few participants are known to be new to the stored model"
    return "too few participants could be held out"


def new_site_gaps(results: Results) -> tuple[Gaps, Gaps]:
    """Before and after, for the sites that --add-sites brought in and that only the growth chart could judge."""
    gaps = results.new_site_gaps
    return {site: own["raw"] for site, own in gaps.items()}, {s: own[results.main_method] for s, own in gaps.items()}


def losses(results: Results, method: str) -> Iterator[Concern]:
    """What a method should have kept, and did not."""
    own, name = results.measures[method], results.labels[method]
    for measure, margin in results.margins[method].items():
        if (effect := effect_of(measure)) and own[measure] + margin < _EFFECT_LOST:
            yield Concern(f"{name} kept only {own[measure]:.0%} of the effect of {effect}.", _CHECK_RAW, "measures")
    if own["individual"] < _INDIVIDUAL:
        finding = f"{name} changed the differences between participants (r = {own['individual']:.2f} with raw)."
        yield Concern(finding, _CHECK_RAW, "measures")


def effect_of(measure: str) -> str | None:
    """The covariate, if the measure is the share of its effect that was kept."""
    return "age" if measure == "age_slope" else measure[7:] if measure.startswith("effect_") else None


def _covariates(results: Results) -> Iterator[Concern]:
    for model in (results.models[method] for method in results.study.methods):
        named = [name for name in model.protected_ if name != "age"]
        if model.reads_covariates and model.reference_site_ is not None and named:
            yield Concern(
                f"{model.label} scaled every site's residuals to {model.reference_site_}'s, and left the effects of "
                f"{some(named)} unscaled, which can inflate tests of them.",
                "Leave out --reference-site.",
                "harmonization",
            )


def gap_states(before: Gaps, after: Gaps) -> dict[str, str]:
    """For each site where most of the gap is left, and that is more than chance: what became of it, in words."""
    return {
        site: "larger than before" if gap > before[site][0] else "mostly still there"
        for site, (gap, chance) in after.items()
        if gap > max(chance, before[site][0] * GAP_LEFT)
    }


def gaps_left(method: str, reference: str, before: Gaps, after: Gaps, evidence: str = "gaps") -> Iterator[Concern]:
    states = gap_states(before, after)
    for state in sorted(set(states.values())):
        sites = [
            f"{site} (from {before[site][0]:.3f} to {after[site][0]:.3f})" for site in states if states[site] == state
        ]
        yield Concern(
            f"After {method}, the difference from the site {reference}, in Fisher z, is {state} at {some(sites)}.",
            _WITHOUT_SITES.format("each of them" if len(sites) > 1 else "it"),
            evidence,
        )


def _design(results: Results) -> Iterator[Concern]:
    table = results.table
    if not results.study.methods or len(results.sites) < 2:
        return
    people = table.groupby("site")["subject"].nunique()
    if few := [f"{site} ({count})" for site, count in people.items() if count < _FEW_SUBJECTS]:
        yield Concern(
            f"Sites with under {_FEW_SUBJECTS} participants give too little evidence for a full correction: "
            f"{some(few)}.",
            _WITHOUT_SITES.format("each of them" if len(few) > 1 else "it"),
            "table-sites",
        )
    if thin := [f"{site} ({share:.0%})" for site, share in age_overlap(table).items() if share < 0.25]:
        yield Concern(
            f"Site is hard to tell from age where few scans have an age that another site covers: {some(thin)}.",
            "Trust changes with age only within such a site, or keep to the shared ages with --age-range.",
            "design",
        )


def age_overlap(table: pd.DataFrame) -> dict[str, float]:
    """The share of each site's scans whose age lies within the range of another site."""
    ranges = table.groupby("site")["age"].agg(["min", "max"])
    overlap = {}
    for site, ages in table.groupby("site")["age"]:
        others, column = ranges.drop(index=site).to_numpy(), ages.to_numpy()[:, None]
        overlap[str(site)] = float(((column >= others[:, 0]) & (column <= others[:, 1])).any(1).mean())
    return overlap


def _processing(results: Results) -> Iterator[Concern]:
    if mixed := [site for site, scans in results.table.groupby("site") if processed_unlike(scans)]:
        yield Concern(
            f"Scans within one site differ in denoising or space ({some(mixed)}), and no harmonizer removes that.",
            "Run the participant level on all of them with the same settings.",
            "denoising",
        )
    elif processed_unlike(results.table):
        yield Concern(
            "Sites differ in denoising or space. That difference is part of their site effect.",
            "Process them alike if you can, and otherwise report it.",
            "denoising",
        )


def processed_unlike(scans: pd.DataFrame) -> bool:
    """Whether some of the scans differ in processing. Head radii that are all the defaults for their ages do not."""
    radii = scans["processing"].map(lambda own: own.get("head_radius")).dropna()
    is_default = (radii == [default_head_radius(infant=own) for own in scans["infant"][radii.index]]).all()
    pairs = combinations(distinct(scans["processing"]), 2)
    found = {name for one, other in pairs for name in processing_differences(one, other, minor=True)}
    return bool(found - {"head_radius"} if is_default else found)


def exclusion_follows(scans: pd.DataFrame) -> list[Concern]:
    """Which of site and age go with exclusion for quality, among the scans that are done or so excluded."""
    judged = scans[(scans["status"] == "done") | scans["poor_quality"]].dropna(subset=["site", "age"])
    lost = judged["poor_quality"].to_numpy(bool)
    if lost.sum() < 3:
        return []
    from scipy import stats  # half a second, which most studies need not spend

    found, advice = [], "Report it, and check that your findings hold with a looser --max-mean-fd or --min-time."
    # Each site against the rest, exactly: the counts are too small for chi-squared.
    sites = judged["poor_quality"].groupby(judged["site"]).agg(["sum", "size"])
    chance = stats.hypergeom.sf(sites["sum"] - 1, len(lost), lost.sum(), sites["size"]) * len(sites)
    if worst := [f"{row.Index} lost {row.sum} of {row.size}" for row in sites[chance < _ALPHA].itertuples()]:
        found.append(Concern(f"Exclusion for quality follows site: {some(worst)}.", advice, "table-sites"))
    ages = judged["age"].to_numpy()
    if stats.mannwhitneyu(ages[lost], ages[~lost]).pvalue < _ALPHA:
        finding = (
            f"Exclusion for quality follows age: the median is {np.median(ages[lost]):.3g} years among excluded scans "
            f"and {np.median(ages[~lost]):.3g} among the rest."
        )
        found.append(Concern(finding, advice, "motion"))
    return found


def _exclusion(results: Results) -> Iterator[Concern]:
    yield from exclusion_follows(results.scans)


def _groups(results: Results) -> Iterator[Concern]:
    for balance in group_balances(results.scans, group_columns(results.study)):
        yield from imbalances(balance)


def imbalances(balance: GroupBalance) -> Iterator[Concern]:
    if balance.lost_p <= GROUP_ALPHA:
        counts = some((f"{lost} of {count} scans in {level}" for level, (lost, count) in balance.lost.items()), 8)
        yield Concern(
            f"Exclusion differs by {balance.column}: {counts}.",
            "Report it, and check that a difference between these groups holds under another limit.",
            "balance",
        )
    if balance.motion_p <= GROUP_ALPHA:
        medians = some((f"{median:.3f} mm in {level}" for level, median in balance.motion.items()), 8)
        yield Concern(
            f"Motion differs by {balance.column}: the median mean FD is {medians}.",
            "Allow for mean FD when you compare these groups, as `mrgan stats` does.",
            "balance",
        )


def _motion(results: Results) -> Iterator[Concern]:
    scans = results.table.dropna(subset="mean_fd").drop_duplicates("subject")
    if len(scans) >= 20 and min(scans["mean_fd"].nunique(), scans["age"].nunique()) > 1:
        r = scans["age"].rank().corr(scans["mean_fd"].rank())
        if correlation_p(r, len(scans) - 2) < _ALPHA and abs(r) > 0.2 and not results.study.settings.adjust_motion:
            finding = f"Motion changes with age (r = {r:.2f})."
            yield Concern(finding, "Check the trajectories with --adjust-motion.", "motion")
    if (share := results.qcfc.get("qcfc_significant", 0)) > 0.2:
        finding = f"Motion is still related to {share:.0%} of edges (p < 0.05, where chance gives 5%)."
        yield Concern(finding, "Consider stricter denoising, or --max-mean-fd.", "qcfc")


def flags_by_scan(results: Results) -> pd.Series:
    """The `qc_flags` of each scan that is done."""
    scans, parcels = results.scans[results.scans["status"] == "done"], len(results.study.parcels)
    columns = scans["mean_fd"], scans["missing_parcels"], repeat(parcels), scans["outlier"]
    return pd.Series(map(qc_flags, *columns, strict=False), scans.index, dtype=object)


def _flagged(results: Results) -> Iterator[Concern]:
    found = flags_by_scan(results)
    if count := sum(map(bool, found)):
        kinds = some(f"{size:,} with {kind}" for kind, size in Counter(chain(*found)).most_common())
        yield Concern(
            f"{counted(count, 'scan')} to check: {kinds}.",
            "They are still in the study. Look at them, and list any that are faulty in --exclude.",
            "scans-check",
        )
