"""Harmonizers as the command line uses them: made from settings, and tied to the data that they fit."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from ..atlas.parcels import Parcels
from ..charts.storage import Charts
from ..demographics.cells import SEXES
from ..demographics.notes import Notes
from ..demographics.traits import SEX
from ..denoise.provenance import processing_differences
from ..errors import DataError
from ..harmonize.base import Harmonizer
from ..harmonize.methods import harmonizer_class, load_model
from ..stats.design import GESTATION, age_ranges, check_overlap
from ..wording import counted, some
from .covariates import UNKNOWN, Coding, stored_coding
from .settings import Training

_AGE_REACH = 2  # how far beyond its data, as a factor of the time since conception, an age curve is used


def digest(*content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


def harmonizer_settings(method: str, training: Training) -> dict[str, Any]:
    """Those of the settings that `method` takes, and that change what it learns."""
    kind = harmonizer_class(method)
    settings = {
        "reference_site": None if training.reference_chosen and not kind.needs_reference else training.reference_site,
        "random_state": training.random_seed * kind.is_random,
        "preset": training.preset,
        "epochs": training.epochs,
    }
    return {name: value for name, value in settings.items() if name in kind().get_params()}


def new_harmonizer(
    method: str, training: Training, device: str = "auto", checkpoint_dir: Path | None = None
) -> Harmonizer:
    """An unfitted harmonizer."""
    kind, machine = harmonizer_class(method), {"device": device, "checkpoint_dir": checkpoint_dir}
    settings: dict[str, Any] = {name: machine[name] for name in kind.machine_settings}
    return kind(**harmonizer_settings(method, training), **settings)


def load_on(folder: Path, device: str) -> Harmonizer:
    model = load_model(folder)
    if "device" in model.machine_settings:
        model.set_params(device=device)
    return model


def model_id(folder: Path) -> str:
    """Differs between any two models: model.json holds the checksum of the arrays."""
    return hashlib.sha256((folder / "model.json").read_bytes()).hexdigest()[:16]


def coding_of(model: Harmonizer) -> Coding:
    return stored_coding(model.provenance, model.design_.scales, model.design_.levels)


def fitted_on(model: Harmonizer | Charts) -> tuple[str, str] | None:
    """The column and value that --fit-on named, if it did."""
    condition = model.provenance.get("fit_on")
    return (condition[0], condition[1]) if condition else None


def person_keys(table: pd.DataFrame) -> list[str]:
    """Tells later runs who a model was fitted on.

    The labels cannot be read off, but whoever can guess one, such as sub-001, can check whether it is there.
    """
    return [digest(site, label)[:12] for site, label in zip(table["site"], table["participant_id"], strict=True)]


def distinct(settings: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    return [json.loads(text) for text in sorted({json.dumps(entry, sort_keys=True) for entry in settings})]


def record_scans(stored: dict[str, Any], table: pd.DataFrame, parcels: Parcels) -> None:
    """Add the scans that a model or chart has just learnt from to its provenance."""
    by_site = {str(site): distinct(settings) for site, settings in table.groupby("site")["processing"]}
    stored |= {
        "atlas": parcels.label,
        "parcel_names": list(parcels.names),
        "denoising_by_site": stored.get("denoising_by_site", {}) | by_site,
        "fitted_people": sorted({*stored.get("fitted_people", ()), *person_keys(table)}),
    }


def check_scans(model: Harmonizer, table: pd.DataFrame, traits: pd.DataFrame, parcels: Parcels, notes: Notes) -> None:
    """Refuse another atlas, or scans that were processed unlike those from which their site's effect was learnt."""
    model.require(atlas=parcels.label, parcel_names=list(parcels.names))
    if model.parcels_ != len(parcels):
        raise DataError(f"The scans have {len(parcels)} parcels and the model has {model.parcels_}. Use its atlas.")
    if not model.provenance.get("denoising_by_site"):
        notes.warn(
            "The model does not record its atlas and denoising, so it could not be checked that they match.",
            "Check it against the model's study.",
            "denoising",
        )
    check_processing(model.provenance, table)
    _check_ages(model, table, notes)
    if model.reads_covariates:
        _refuse_sex_codes(model, traits)
        coding = coding_of(model)
        for name, baseline in coding.baselines.items():
            if new := coding.new_values(name, traits):
                notes.warn(
                    f"The model has not seen {name} = {some(new)}, and treats those scans as {baseline}.",
                    "Check the spelling, or fit a new model.",
                    "table-groups",
                )


def check_processing(provenance: dict[str, Any], table: pd.DataFrame) -> None:
    by_site = provenance.get("denoising_by_site", {})
    for scan, site, settings in zip(table["scan"], table["site"], table["processing"], strict=True):
        if site in by_site and (differences := _unlike(settings, by_site[site])):
            raise DataError(
                f"{scan} was not processed as the model's scans from {site} were: {'; '.join(differences)}. "
                "Run the participant level with the model's denoising settings, or fit a new model."
            )


def check_new_sites(model: Harmonizer, table: pd.DataFrame, traits: pd.DataFrame) -> None:
    """Refuse now what adding the sites of these scans would refuse later."""
    new = table["site"].isin(unknown_sites(model, table["site"]))
    if new.any():
        _refuse_sex_codes(model, traits[new])
        ages = age_ranges(table["site"][new].to_numpy(str), table[new])
        check_overlap(model.age_ranges_ and model.age_ranges_ | ages, model.sites_[0])


def _refuse_sex_codes(model: Harmonizer, traits: pd.DataFrame) -> None:
    coding = coding_of(model)
    if SEX in coding.levels and SEX in traits:
        new, known = set(traits[SEX].dropna()), set(coding.levels[SEX]) - {UNKNOWN}
        if new and new.isdisjoint(known) and not new | known <= SEXES:
            raise DataError(
                f"The table writes sex as {some(sorted(new))}, and the model's scans had {some(sorted(known))}. "
                "Write it as they did."
            )


def _unlike(given: dict[str, Any], known: list[dict[str, Any]]) -> list[str]:
    """How a scan differs from all the kinds of processing that the model knows at its site, or from the nearest."""
    each = (processing_differences(given, one, minor=True) for one in known)
    found = processing_differences(given, *known, minor=True) or min(each, key=len)
    return [f"{name} is {stored} in the model and {own} here" for name, (own, stored) in found.items()]


def _check_ages(model: Harmonizer, table: pd.DataFrame, notes: Notes) -> None:
    if not model.age_ranges_:
        return
    low, high = (pick(age for ages in model.age_ranges_.values() for age in ages) for pick in (min, max))
    fitted = f"The model was fitted on ages {low:.3g} to {high:.3g} years"
    old = table[table["site"].isin(model.sites_)]
    far = ~(old["age"] + GESTATION).between((low + GESTATION) / _AGE_REACH, (high + GESTATION) * _AGE_REACH)
    if model.reads_covariates and model.design_.knots and far.any():
        raise DataError(
            f"{fitted}, and its age curve cannot be carried to {old['age'][far].iloc[0]:.3g}, the age of "
            f"{old['scan'][far].iloc[0]}. Check --age-unit, leave such scans out, or fit a new model."
        )
    if outside := int(((table["age"] < low) | (table["age"] > high)).sum()):
        notes.warn(
            f"{fitted}. Outside them: {counted(outside, 'scan')}.",
            "Treat those scans with caution, or leave them out of the group level with --age-range.",
            "table-groups",
        )


def unknown_sites(model: Harmonizer, sites: Iterable[str]) -> list[str]:
    return sorted(set(sites) - set(model.sites_))


def refuse_unknown_sites(known: Sequence[str], sites: Iterable[str]) -> None:
    if unknown := sorted(set(sites) - set(known)):
        raise DataError(
            f"The model does not know the site {some(unknown)}; it knows {some(known, 40)}. Correct the name "
            "(--site-column, or --dataset-name for a dataset with one site), or extend the model at the group level "
            "with --add-sites."
        )
