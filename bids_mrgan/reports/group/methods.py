"""A methods paragraph, written from the settings that were really used."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from ... import __version__
from ...analysis.results import Results
from ...atlas import catalog
from ...cohort.models import distinct, fitted_on
from ...cohort.selection import limit_rules
from ...derivatives.rules import rule_words
from ...wording import counted
from ..ages import age_unit, in_unit
from . import centiles

REFERENCES = {
    "Bell and McCaffrey, 2002": "Bell RM, McCaffrey DF. Bias reduction in standard errors for linear regression with "
    "multi-stage samples. Survey Methodology 2002;28:169-181.",
    "Bhatia et al., 2019": "Bhatia R, Jain T, Lim Y. On the Bures-Wasserstein distance between positive definite "
    "matrices. Expositiones Mathematicae 2019;37:165-191.",
    "Chen et al., 2022": "Chen AA, et al. Mitigating site effects in covariance for machine learning in neuroimaging "
    "data. Human Brain Mapping 2022;43:1179-1195.",
    "Ciric et al., 2017": "Ciric R, et al. Benchmarking of participant-level confound regression strategies for the "
    "control of motion artifact in studies of functional connectivity. NeuroImage 2017;154:174-187.",
    "Fortin et al., 2018": "Fortin JP, et al. Harmonization of cortical thickness measurements across scanners and "
    "sites. NeuroImage 2018;167:104-120.",
    "Gorgolewski et al., 2011": "Gorgolewski K, et al. Nipype: a flexible, lightweight and extensible neuroimaging "
    "data processing framework in Python. Frontiers in Neuroinformatics 2011;5:13.",
    "Gu and Dao, 2023": "Gu A, Dao T. Mamba: linear-time sequence modeling with selective state spaces. "
    "arXiv:2312.00752, 2023.",
    "Johnson et al., 2007": "Johnson WE, Li C, Rabinovic A. Adjusting batch effects in microarray expression data "
    "using empirical Bayes methods. Biostatistics 2007;8:118-127.",
    "Power et al., 2012": "Power JD, et al. Spurious but systematic correlations in functional connectivity MRI "
    "networks arise from subject motion. NeuroImage 2012;59:2142-2154.",
    "Xia et al., 2025": "Xia W, et al. Mamba-based residual generative adversarial network for functional "
    "connectivity harmonization during infancy. IEEE ISBI 2025. doi:10.1109/ISBI60581.2025.10981047.",
}


def methods_text(results: Results) -> tuple[str, list[str]]:
    """The paragraph, and the references that it cites."""
    parts = (
        _study(results),
        *_pipelines(results),
        *_denoising(results),
        *_limits(results),
        _exclusions(results),
        _connectivity(results),
        *_harmonization(results),
        _curves(results),
        charted := centiles.methods_sentence(results),
    )
    text = " ".join(filter(None, parts))
    cited = [reference for citation, reference in (REFERENCES | catalog.REFERENCES).items() if citation in text]
    return text, sorted([*cited, *(centiles.REFERENCES if charted else ())])


def _joined(names: Iterable[str]) -> str:
    *first, last = names
    return f"{', '.join(first)} and {last}" if first else last


def _study(results: Results) -> str:
    table = results.table
    unit = age_unit(table["age"].max(), table["age"].median(), neonatal=results.study.neonatal)
    ages, at_term = in_unit(table["age"], unit), int((~table["age_corrected"]).sum())
    return (
        f"Functional connectivity was analysed with bids_mrgan {__version__}, which runs on Nipype (Gorgolewski et "
        f"al., 2011), in {counted(len(table), 'scan')} from {counted(table['subject'].nunique(), 'participant')} aged "
        f"{ages.min():.1f} to {ages.max():.1f} {unit} at {counted(len(results.sites), 'site')}."
        + " Age was corrected for gestation, and counts from the due date at 40 weeks."
        * (results.study.uses_gestation and not results.study.neonatal)
        + f" Gestation was not given for {counted(at_term, 'scan')}, for which birth was taken to be at term."
        * (0 < at_term < len(table))
    )


def _pipelines(results: Results) -> list[str]:
    sites = results.table[results.table["pipeline"] != "unknown"].groupby("pipeline")["site"].unique()
    parts = [
        name if len(own) == len(results.sites) else f"{name} ({_joined(sorted(own))})" for name, own in sites.items()
    ]
    return [f"The input was the output of {_joined(map(str, parts))}."] if parts else []


def _denoising(results: Results) -> list[str]:
    table = results.table
    kinds = distinct(table["processing"])
    sentences = []
    for kind in kinds:
        sites = sorted(set(table["site"][[own == kind for own in table["processing"]]]))
        start = f"For scans from {_joined(sites)}, parcel" if len(kinds) > 1 else "Parcel"
        sentences.append(f"{start} time series {denoising_text(kind, cite=True)}.")
    return sentences


def denoising_text(settings: dict[str, Any], *, cite: bool = False) -> str:
    """The end of a sentence that starts "Parcel time series"."""
    space = f" in {settings['space']} space" if settings.get("space") else ""
    if "supplied" in settings:
        return "were denoised and correlated beforehand, and supplied as matrices"
    if settings.get("strategy", "input") == "input":
        stated = [f"regressors: {settings['regressors']}"] if "regressors" in settings else []
        stated += [_plain(json.loads(settings["filters"]))] if "filters" in settings else []
        return f"were supplied already denoised{space}" + (f" ({'; '.join(stated)})" if stated else "")
    steps = [f"were averaged{space}", _dummy_text(settings["dummy_scans"])]
    if settings["fd_thresh"]:
        steps.append(
            f"frames with a framewise displacement{' (Power et al., 2012)' * cite} over {settings['fd_thresh']:g} mm, "
            f"at a head radius of {settings['head_radius']:g} mm, were interpolated before filtering and then censored"
        )
    steps.append(_motion_filter_text(settings))
    sides = [
        f"{side}-pass filtered at {settings[key]:g} Hz"
        for side, key in (("high", "lower_bpf"), ("low", "upper_bpf"))
        if settings[key]
    ]
    steps.append(f"the series were {_joined(sides)}" if sides else "")
    strategy = settings["strategy"]
    steps.append(
        "no confounds were regressed out"
        if strategy == "none"
        else f"the {strategy} confounds{' (Ciric et al., 2017)' * cite} were regressed out"
        + ", which leave the global signal in" * (strategy in ("32P", "26P"))
    )
    return "; ".join(filter(None, steps))


def _plain(value: Any) -> str:
    """A sidecar's nested entry as running text."""
    return ", ".join(f"{name}: {_plain(own)}" for name, own in value.items()) if isinstance(value, dict) else str(value)


def _dummy_text(dummy: int | str) -> str:
    if dummy == "auto":
        return "any frames marked as non-steady-state were dropped"
    return f"the first {counted(int(dummy), 'frame')} of each run dropped" if dummy else ""


def _motion_filter_text(settings: dict[str, Any]) -> str:
    low, high = settings.get("band_stop_min") or 0, settings.get("band_stop_max") or 0
    return {
        "notch": f"motion estimates were notch filtered at {low:g} to {high:g} breaths a minute",
        "lp": f"motion estimates were low-pass filtered at {low:g} breaths a minute",
        "age": "motion estimates were notch filtered at the breathing rate for each scan's age",
    }.get(settings["motion_filter_type"], "")


def _limits(results: Results) -> Iterator[str]:
    if values := sorted(set(results.table["min_coverage"].dropna()) - {0}):
        yield f"Parcels with a coverage under {' or '.join(f'{value:g}' for value in values)} were treated as missing."


def _exclusions(results: Results) -> str:
    """Every rule that excluded a scan, and every limit that was in force and excluded none."""
    scans, selection = results.scans, results.study.settings.selection
    lost = scans[scans["status"] != "done"]
    counts = Counter(lost["rule"])
    times = sorted(set(scans["min_time"].dropna()) - {0})
    limits = [rule_words("degrees_of_freedom")] if scans["degrees_of_freedom"].notna().any() else []
    limits += [*(rule_words("min_time", time) for time in times), *limit_rules(selection).values()]
    rules = [f"{rule} (n = {count:,})" for rule, count in counts.most_common()]
    unmet = [rule for rule in limits if rule not in counts]
    if not rules:
        return f"Scans were screened for {_joined(unmet)}, and none was excluded." if unmet else "No scan was excluded."
    text = f"Of {counted(len(scans), 'scan')} found, {len(lost):,} had to be left out, for {_joined(rules)}."
    return text + (f" Screening for {_joined(unmet)} excluded no others." if unmet else "")


def _connectivity(results: Results) -> str:
    parcels = results.study.parcels
    atlas = catalog.title_of(parcels.label)
    return (
        f"Connectivity was the Fisher z of the Pearson correlation between the {len(parcels)} parcels of the {atlas}."
    )


def _harmonization(results: Results) -> list[str]:
    study = results.study
    sentences = [_model_text(results, method) for method in study.methods] or ["The matrices were not harmonized."]
    if not study.methods:
        return sentences
    if condition := study.settings.fit_on or fitted_on(results.models[study.methods[0]]):
        sentences.append("Site effects were estimated from scans with {} = {}.".format(*condition))
    if study.coding.removed_with_site:
        sentences.append(
            f"Where {_joined(study.coding.removed_with_site)} was confounded with site, its effect was removed too."
        )
    if results.metrics:
        people = counted(results.table["subject"][results.held_out].nunique(), "participant")
        sentences.append(
            f"Harmonization was assessed by cross-validation in {people}, as the variance in connectivity that site "
            "explained at equal age and covariates."
        )
        others = (model for method, model in results.models.items() if method not in study.methods)
        sentences += [f"For comparison only, {model.describe()}" for model in others]
    return sentences


def _model_text(results: Results, method: str) -> str:
    """What was done leads, in the model's own words. The method's name may promise a part that did not act."""
    model = results.models[method]
    target = f"a reference site, {model.reference_site_}" if model.reference_site_ else "the pooled sites"
    text = f"{'Matrices were' if method == results.main_method else 'Separately, they were'} harmonized to {target}"
    if model.protected_:
        text += f", with {_joined(model.protected_)} as {'covariates' if model.protected_[1:] else 'a covariate'}"
    if results.study.settings.model:
        text += ", using a previously fitted model"
        text += f" extended to {_joined(model.added_sites_)}" if model.added_sites_ else ""
    return f"{text}. {model.describe()}" + (f" The random seed was {model.random_state}." if model.history_ else "")


def _curves(results: Results) -> str:
    unit = "family" if results.table["cluster"].nunique() < results.table["subject"].nunique() else "participant"
    where = "within and between networks" if len(results.networks.names) > 1 else "over the whole brain"
    return (
        f"Mean connectivity {where} was modelled, for each task, as a natural cubic spline of log(age + 9 months)"
        f"{', adjusted for mean framewise displacement' * results.study.settings.adjust_motion}. Pointwise 95% "
        f"confidence bands used bias-reduced standard errors clustered by {unit} (Bell and McCaffrey, 2002)"
        + (", and allowed for site in pooled curves of harmonized data." if results.models else ".")
    )
