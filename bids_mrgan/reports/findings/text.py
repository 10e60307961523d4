"""What the report says in words: the finding, what should worry its reader, and a methods paragraph."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ... import __version__
from ...atlas import catalog
from ...cohort.charts import MOTION
from ...demographics.settings import WEEKS_PER_YEAR, postmenstrual_weeks
from ...inference.balance import Balance
from ...inference.effect import Effect, labels
from ...inference.findings import Findings
from ...inference.settings import ALPHA, RAW, Inference
from ...inference.study import StudySample
from ...wording import counted, some

_REFERENCES = {
    "Bell and McCaffrey, 2002": "Bell RM, McCaffrey DF. Bias reduction in standard errors for linear regression with "
    "multi-stage samples. Survey Methodology 2002;28:169-181.",
    "Benjamini and Hochberg, 1995": "Benjamini Y, Hochberg Y. Controlling the false discovery rate: a practical and "
    "powerful approach to multiple testing. Journal of the Royal Statistical Society B 1995;57:289-300.",
    "Langsrud, 2005": "Langsrud Ø. Rotation tests. Statistics and Computing 2005;15:53-60.",
    "Pustejovsky and Tipton, 2018": "Pustejovsky JE, Tipton E. Small-sample methods for cluster-robust variance "
    "estimation and hypothesis testing in fixed effects models. Journal of Business and Economic Statistics "
    "2018;36:672-683.",
    "Zalesky et al., 2010": "Zalesky A, Fornito A, Bullmore ET. Network-based statistic: identifying differences in "
    "brain networks. NeuroImage 2010;53:1197-1207.",
}


@dataclass(frozen=True)
class Units:
    """How estimates are shown. In a study of newborns a slope is for a week, though the tables keep years."""

    effect: Effect
    neonatal: bool

    @property
    def scale(self) -> float:
        return 1 / WEEKS_PER_YEAR if self.neonatal and self.effect.on_curve else 1

    @property
    def period(self) -> str:
        return "a week" if self.neonatal else "a year"

    @property
    def label(self) -> str:
        effect = self.effect
        between = f"{effect.levels[-1]} \N{MINUS SIGN} {effect.levels[0]}" if effect.levels else ""
        between = between or (f"for one unit of {effect.column}" if effect.column else "")
        return ", ".join(filter(None, ["Fisher z" + f" {self.period}" * effect.on_curve, between]))

    def interval(self, row: Any, between: str = " (") -> str:
        """A row's estimate and interval, to two digits of the interval's half width."""
        values = self.scale * np.array([row.estimate, row.lower, row.upper])
        if not np.isfinite(values).all():
            return "n/a"
        digits = int(np.clip(1 - np.floor(np.log10((values[2] - values[1]) / 2)), 0, 12))
        estimate, lower, upper = (f"{value:.{digits}f}" for value in values)
        return f"{estimate}{between}{lower} to {upper})"


def p_text(p: float) -> str:
    return "n/a" if np.isnan(p) else f"{p:.2g}" if p < 0.1 else f"{p:.2f}"


def passed(table: pd.DataFrame, column: str = "p_fwe") -> int:
    return int((table[column] <= ALPHA).sum())


def finding(found: Findings, units: Units) -> list[str]:
    """The finding in a sentence, and then the sentences that size it."""
    effect, tables = units.effect, {"edge": found.edges, "parcel": found.parcels, "network pair": found.networks}
    if len(found.networks) == 1:
        del tables["network pair"]
    places = [f"{passed(own):,} of {counted(own['p'].count(), noun)}" for noun, own in tables.items() if passed(own)]
    places += ["the mean of all edges"] * (len(found.networks) == 1 and bool(passed(found.networks)))
    components = found.components[found.components["p_fwe"] <= ALPHA]
    if len(components):
        sizes = _joined([f"{size:,}" for size in components["edges"]])
        places.append(f"{'a connected component' if len(components) == 1 else 'connected components'} of {sizes} edges")
    if places:
        first = f"At a family-wise {ALPHA:.0%}, {_claim(effect)} in {_joined(places)}."
    else:
        first = f"At a family-wise {ALPHA:.0%}, there is no evidence that {_claim(effect)}."
    rates = _joined([counted(passed(own, "p_fdr"), noun) for noun, own in tables.items()])
    by_fdr = f"A false discovery rate of {ALPHA:.0%} passes {rates}."
    return [first, *_directions(found.edges, effect), by_fdr, *_strongest(found, units)]


def _directions(edges: pd.DataFrame, effect: Effect) -> Iterator[str]:
    estimates = edges["estimate"][edges["p_fwe"] <= ALPHA]
    if estimates.empty or len(effect.levels) > 2 or (effect.on_curve and effect.column):
        return
    up, down = f"{(estimates > 0).sum():,}", f"{(estimates < 0).sum():,}"
    among = f"Of the {counted(len(estimates), 'edge')}"
    if effect.levels:
        yield f"{among}, {effect.levels[1]} is above {effect.levels[0]} in {up} and below in {down}."
    else:
        slope = "mean slope" if effect.on_curve else "slope"
        yield f"{among}, the {slope} with {effect.name} is positive in {up} and negative in {down}."


def _claim(effect: Effect) -> str:
    subject = "the age curve of connectivity" if effect.on_curve and effect.column else "connectivity"
    if effect.levels:
        return f"{subject} differs by {effect.column} ({_joined(list(effect.levels))})"
    return f"{subject} changes with {effect.column or 'age'}"


def _strongest(found: Findings, units: Units) -> Iterator[str]:
    table, noun = (found.networks, "network pair") if len(found.networks) > 1 else (found.edges, "edge")
    size = "mean slope" if units.effect.on_curve else "estimate"
    # An F test covers more than the one estimate, whose interval may well hold zero.
    tested = "the whole curve" if units.effect.on_curve else "all the groups"
    link = ", with" if found.fitted.terms == 1 else f". The test of {tested} has"
    for _, best in table.dropna(subset="p").nsmallest(1, "p").iterrows():
        yield (
            f"The {noun} with the smallest p is {row_name(best)}. Its {size} ({units.label}) is "
            f"{units.interval(best, ' (95% interval ')}{link} a family-wise p of {p_text(best.p_fwe)}."
        )


def row_name(row: pd.Series) -> str:
    """That of an edge, a parcel or a network pair."""
    return " \N{EN DASH} ".join(row.loc[:"n"].iloc[:-1])


def motion_text(balance: Balance | None, effect: Effect) -> str:
    if balance is None:
        return ""
    medians = _joined([f"{median:.3f} mm in {part}" for part, median in balance.by_group.items()])
    return f"Motion {_verdict(balance, effect)}: the median mean FD is {medians}."


def exclusion_text(balance: Balance, effect: Effect) -> str:
    if not any(lost for lost, _ in balance.by_group):
        return f"No scan with a known {effect.column or 'age'} and site was left out."
    counts = _joined([f"{lost} of {count} in {part}" for part, (lost, count) in balance.by_group.items()])
    return f"Exclusion {_verdict(balance, effect)}: the scans left out, for any reason, are {counts}."


def _verdict(balance: Balance, effect: Effect) -> str:
    how = "between the groups" if effect.levels else f"with {effect.column or 'age'}"
    if np.isnan(balance.p):
        return f"cannot be compared {how}"
    return f"{'differs' if balance.p <= ALPHA else 'does not clearly differ'} {how} (p = {p_text(balance.p)})"


def heterogeneous_pairs(found: Findings) -> list[str]:
    """Of the network pairs with an effect, those in which it differs between sites, the clearest first."""
    pairs = found.networks[found.networks["p_fwe"] <= ALPHA].sort_values("p_sites")
    return pairs["network_pair"][pairs["p_sites"] <= ALPHA / max(len(pairs), 1)].tolist()


def caveats(found: Findings) -> Iterator[str]:
    """What weakens the findings: untested edges, and network pairs that depend on the site."""
    if untested := int(found.edges["p"].isna().sum()):
        yield f"Not tested, for being constant or present in too few people: {counted(untested, 'edge')}."
    pairs = found.networks[found.networks["p_fwe"] <= ALPHA]
    if differing := heterogeneous_pairs(found):
        yield f"The effect differs between sites in {some(differing)}."
    without = found.sites[found.sites["network_pair"].isin(pairs["network_pair"])]
    if found.sites["site"].nunique() > 1 and len(fragile := without[~(without["p_without"] <= ALPHA)]):
        cases = (f"{row.network_pair} without {row.site}" for row in fragile.itertuples())
        yield f"Some findings rest on one site. Even the uncorrected p is over {ALPHA}, or lost, in {some(cases)}."


def methods_text(study: StudySample, found: Findings, settings: Inference) -> tuple[str, list[str]]:
    """The paragraph, and the references that it cites."""
    text = " ".join([*_sample(study), *_model(study, found, settings), *_tests(found, settings)])
    return text, [reference for cited, reference in sorted((_REFERENCES | catalog.REFERENCES).items()) if cited in text]


def _sample(study: StudySample) -> Iterator[str]:
    table, effect, parcels, source = study.table, study.sample.fitted.effect, study.group.parcels, study.sources[0]
    ages, unit = (
        (postmenstrual_weeks(table["age"]), "postmenstrual weeks") if study.neonatal else (table["age"], "years")
    )
    groups = ""
    if effect.levels:
        sizes = table["subject"].groupby(labels(study.sample.table[effect.column])).nunique()
        groups = f" ({effect.column}: {'; '.join(f'{level}, n = {sizes[level]:,}' for level in effect.levels)})"
    yield (
        f"We analysed {counted(len(table), 'scan')} of {counted(table['subject'].nunique(), 'participant')}{groups}, "
        f"aged {ages.min():.3g} to {ages.max():.3g} {unit}, from {counted(table['site'].nunique(), 'site')}, with "
        f"bids_mrgan {__version__}. Connectivity was the Fisher z between the {len(parcels)} parcels of the "
        f"{catalog.title_of(parcels.label)}"
        + (f", harmonized with {source.label}" if source.method != RAW else "")
        + f", applied with {effect.name} held constant" * source.is_blinded
        + "."
    )


def _model(study: StudySample, found: Findings, settings: Inference) -> Iterator[str]:
    fitted, effect = found.fitted, found.fitted.effect
    spoken = {
        "age": "age (a natural cubic spline in log time since conception)",
        "age:site": "a slope of age for each site",
        MOTION: "mean framewise displacement",
    }
    several_sites = study.table["site"].nunique() > 1
    others = [spoken.get(name, name) for name in fitted.blocks if several_sites or name not in ("site", "age:site")]
    tested = spoken["age"] if effect.column is None else effect.column
    tested = f"the interaction of {tested} with a spline of age" if effect.on_curve and effect.column else tested
    yield (
        f"Each edge, and the mean of each parcel's and each network pair's edges, was regressed on {tested}"
        + (f", adjusting for {_joined(others)}" if others else "")
        + ", in the scans that had it."
    )
    if settings.weighted:
        yield "Scans were weighted by the inverse of their variance, as predicted from their length and the same terms."
    if (clusters := study.table["cluster"].nunique()) < len(study.table):
        who = "family" if clusters < study.table["subject"].nunique() else "participant"
        yield f"The scans of one {who} were a cluster, with a working correlation of {fitted.model.correlation:.2f}."


def _tests(found: Findings, settings: Inference) -> Iterator[str]:
    terms = found.fitted.terms
    test = "two-sided t tests with Satterthwaite's" if terms == 1 else f"F tests of {terms} terms with Hotelling-type"
    yield (
        f"Standard errors were cluster-robust (CR2; Bell and McCaffrey, 2002), in {test} degrees of freedom "
        "(Pustejovsky and Tipton, 2018). Edges, parcels and network pairs were corrected separately, for the false "
        "discovery rate (Benjamini and Hochberg, 1995), and for the family-wise error by the smallest p in "
        f"{settings.permutations:,} random rotations of the residuals (Langsrud, 2005). The same draws tested the "
        f"number of edges in connected components at p < {settings.threshold:g} (Zalesky et al., 2010)."
    )
    if found.sites["site"].nunique() > 1:
        yield "The model was also fitted to each site alone and without each, and sites were compared by Cochran's Q."


def _joined(names: list[str]) -> str:
    *first, last = names
    return f"{', '.join(first)} and {last}" if first else last
