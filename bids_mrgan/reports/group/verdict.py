"""The top of the group report: whether harmonization worked, in words."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ...analysis.results import Results
from ...analysis.warnings import GAP_LEFT, effect_of, gap_states, losses, new_site_gaps, why_unmeasured
from ...wording import counted, some

EDGES, WHOLE = "site_effect", "site_effect_whole_matrix"
_NOTABLE = 0.05  # of an effect; two methods can differ clearly by less, but not so as to change a choice
WHOLE_MATRIX = {
    "site_effect_strength": "mean connectivity",
    "site_effect_edge_sd": "SD of the edges",
    "site_effect_segregation": "segregation of brain networks",
    "site_effect_modularity": "modularity",
    "site_effect_clustering": "clustering coefficient",
    "site_effect_dimension": "effective dimension",
    "site_effect_typicality": "correlation with the mean matrix",
}


@dataclass(frozen=True)
class Verdict:
    """`tone` is `done`, `warning`, `failed` or empty, as for a note. `answers` are by question."""

    headline: str
    tone: str
    answers: dict[str, str]


def verdict(results: Results) -> Verdict:
    answers = dict(_answers(results)) if results.metrics else {}
    if not results.study.methods:
        one_site = len(results.sites) == 1
        headline = "With one site there is nothing to harmonize" if one_site else "No harmonized matrices were written"
        return Verdict(headline, "", answers)
    if not results.metrics and results.new_site_gaps:
        return _of_new_sites(results)
    if not results.metrics:
        return Verdict(f"The matrices are harmonized but not checked, because {why_unmeasured(results)}", "warning", {})
    return Verdict(*_headline(results), answers)


def _of_new_sites(results: Results) -> Verdict:
    before, after = new_site_gaps(results)
    states, reference = gap_states(before, after), results.study.reference_site
    answers = {
        site: f"In participants who were held out of the fit, its difference from {reference} went from "
        f"{before[site][0]:.3f} to {gap:.3f} in Fisher z. Chance alone gives up to {chance:.3f}."
        for site, (gap, chance) in after.items()
    }
    if states:
        return Verdict(f"Harmonization left most of the site effect at {some(states)}", "warning", answers)
    if all(gap <= chance for gap, chance in before.values()):
        return Verdict(f"There was no clear site effect to remove at {some(after)}", "", answers)
    if unsure := [site for site, (gap, chance) in before.items() if gap > chance and after[site][0] > GAP_LEFT * gap]:
        return Verdict(
            f"No clear site effect is left at {some(unsure)}, but it did not clearly fall", "warning", answers
        )
    return Verdict(f"Harmonization worked: little or no site effect is left at {some(after)}", "done", answers)


def estimate(results: Results, method: str, measure: str, *, interval: str = "") -> str:
    """A measure, and its 95% interval if it has one. `interval` is how the brackets start."""
    value, margin = results.measures[method][measure], results.margins[method].get(measure, np.nan)
    style = "z.1%" if measure.startswith((EDGES, "identification")) else "z.0%" if effect_of(measure) else "z.2f"
    if not np.isfinite(value):
        return "n/a"
    return f"{value:{style}}" + f" ({interval}{value - margin:{style}}\xa0to\xa0{value + margin:{style}})" * (
        margin > 1e-6
    )


def _is_clear(results: Results, method: str, measure: str) -> bool:
    """Whether a site effect is above zero by its interval or, in the edges, by the shuffles."""
    own = results.measures[method]
    by_shuffles = measure == EDGES and own[EDGES] > own["site_effect_chance"]
    return own[measure] > 0 and (by_shuffles or own[measure] > results.margins[method][measure])


def _is_mostly_left(results: Results, measure: str) -> bool:
    main = results.main_method
    before, after = (results.measures[method][measure] for method in ("raw", main))
    return _is_clear(results, main, measure) and after > before / 2


def _sites_left(results: Results) -> list[str]:
    gaps = results.metrics["raw"].gaps, results.metrics[results.main_method].gaps
    return [*gap_states(*gaps), *gap_states(*new_site_gaps(results))]


def _headline(results: Results) -> tuple[str, str]:
    main = results.main_method
    change = results.compare(main, "raw", EDGES)
    limits = ["it weakened what it should keep"] * any(losses(results, main))
    limits += ["a site effect is left in graph measures"] * _is_mostly_left(results, WHOLE)
    limits += [f"a site effect remains at {counted(len(sites), 'site')}"] if (sites := _sites_left(results)) else []
    but = f", but {' and '.join(limits)}" * bool(limits)
    if change > 0 and _is_clear(results, main, EDGES):
        return "Harmonization did not work: the site effect grew", "failed"
    if not _is_clear(results, "raw", EDGES):
        return f"The edges had no clear site effect to remove{but}", "warning" if limits else ""
    if _is_mostly_left(results, EDGES):
        if change < 0:
            return "Harmonization worked only in part: over half of the site effect is left", "warning"
        return "Harmonization did not clearly reduce the site effect", "failed"
    if change == 0:
        return f"No clear site effect is left, in a study too small to be sure that it fell{but}", "warning"
    gone = (
        "most of the site effect is gone"
        if _is_clear(results, main, EDGES)
        else "no clear site effect is left in the edges"
    )
    return f"Harmonization worked: {gone}{but}", "warning" if limits else "done"


def _answers(results: Results) -> Iterator[tuple[str, str]]:
    main, labels = results.main_method, results.labels
    people = results.table["subject"][results.held_out].nunique()
    yield (
        "Site effect",
        f"Site explained {results.measures['raw'][EDGES]:z.1%} of the variance in the edges before, and "
        f"{estimate(results, main, EDGES, interval='95% interval ')} after {labels[main]}. That is measured in "
        f"{counted(people, 'participant')}, each held out: harmonized by a model that was fitted without them.",
    )
    for other in (method for method in results.metrics if method not in ("raw", main)):
        yield f"Against {labels[other]}", " ".join(_comparison(results, other))
    yield "What is left", " ".join(_left(results))
    yield "What was kept", " ".join(_kept(results))


def _comparison(results: Results, other: str) -> Iterator[str]:
    main = results.main_method
    subject = results.labels[main]
    for measure, where in ((EDGES, "In the edges"), (WHOLE, "In graph measures, such as modularity")):
        own, theirs = (results.measures[method][measure] for method in (main, other))
        how = ("neither clearly more nor less", "more", "less")[results.compare(main, other, measure)]
        if np.isfinite(own + theirs):
            yield f"{where}, {subject} leaves {how} ({own:z.1%} against {theirs:z.1%})."
            subject = "it"
    for measure, own in results.measures[main].items():
        if _is_share(measure, own) and (sign := results.compare(main, other, measure)):
            theirs, how = results.measures[other][measure], "more" if sign > 0 else "less"
            if abs(own - theirs) >= _NOTABLE:
                yield f"It keeps {how} of the effect of {effect_of(measure)} ({own:.0%} against {theirs:.0%})."


def _left(results: Results) -> Iterator[str]:
    main = results.main_method
    own = results.measures[main]
    small = "A site effect" if _is_mostly_left(results, EDGES) else "A smaller site effect"
    remains = "remains" if own[EDGES] > results.margins[main][EDGES] else "may remain"
    yield (
        f"{small} {remains} in the edges." if _is_clear(results, main, EDGES) else "No clear site effect in the edges."
    )
    if _is_clear(results, main, WHOLE):
        worst = max((name for name in WHOLE_MATRIX if name in own), key=own.__getitem__)
        yield (
            f"Site explains {own[WHOLE]:z.1%} of the variance in graph measures ({results.measures['raw'][WHOLE]:z.1%} "
            f"before), most of all in {WHOLE_MATRIX[worst]} ({own[worst]:z.1%})."
        )
    elif np.isfinite(own[WHOLE]):
        before = results.measures["raw"][WHOLE]
        yield f"In graph measures it is {own[WHOLE]:z.1%} ({before:z.1%} before), which cannot be told from none."
    if sites := _sites_left(results):
        yield f"Still unlike the site {results.study.training.reference_site}: {some(sites)}."
    yield "Keep site in any model that you fit."


def _kept(results: Results) -> Iterator[str]:
    own = results.measures[results.main_method]
    shares = [
        f"{share:.0%} of the effect of {effect_of(name)}" for name, share in own.items() if _is_share(name, share)
    ]
    yield from [f"{some(shares, 8)}."] if shares else ()
    if weak := [effect_of(name) for name, share in own.items() if effect_of(name) and np.isnan(share)]:
        yield f"Too weak in the raw matrices to follow: {some(weak, 8)}."
    if np.isfinite(own["individual"]):
        yield f"Differences between participants correlate {own['individual']:.2f} with the raw ones."


def _is_share(measure: str, value: float) -> bool:
    return bool(effect_of(measure) and np.isfinite(value))
