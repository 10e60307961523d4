"""Growth charts as the command line uses them: a stored model's, and the table of scans that they read."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from ..atlas.parcels import Parcels
from ..charts.storage import Charts, load_charts
from ..charts.terms import FRAMES
from ..demographics.cells import one_spelling
from ..demographics.notes import Notes
from ..demographics.settings import Demographics
from ..demographics.traits import SEX, trait_name
from ..errors import DataError
from ..wording import counted, some
from .chart_files import chart_path, holds_only_a_chart
from .models import check_processing, model_id

MOTION = "mean_fd"
_REFIT = "To get one, run the group level again on the study that the model was fitted on."


def open_charts(folder: Path) -> Charts:
    """The charts that --model names. If the folder has none, they place no one, and say why."""
    if not chart_path(folder).exists():
        cause = "The model has no growth chart: it is of format version 1, or was saved without one."
        return _none(f"{cause} {_REFIT}")
    charts = load_charts(folder)
    if holds_only_a_chart(folder):
        if charts.method != "raw":
            raise DataError(f"The chart in {folder} is of harmonized matrices, and model.json is missing. Copy it too.")
    elif charts.provenance.get("model_id") != model_id(folder):
        return _none(f"The growth chart in the model's folder is another model's. {_REFIT}")
    return charts


def _none(reason: str) -> Charts:
    """Charts of no method, which give every scan that reason."""
    return Charts("", [], absent={"": reason})


def for_atlas(charts: Charts, parcels: Parcels) -> Charts:
    """A harmonizer knows nothing of networks, but a chart's measures are means over them."""
    if not charts.tasks or charts.provenance.get("networks") == list(parcels.networks or ()):
        return charts
    reason = "The atlas's networks are not those of the growth chart. Use the same --atlas-labels as its study did."
    return _none(reason)


def check_unharmonized(charts: Charts, table: pd.DataFrame, parcels: Parcels) -> None:
    """For a chart with no harmonizer: refuse the scans that a harmonizer would."""
    stored = charts.provenance
    if (stored.get("atlas"), stored.get("parcel_names")) != (parcels.label, list(parcels.names)):
        raise DataError(f"The chart is for the parcels of {stored.get('atlas')}, and these differ. Use its atlas.")
    check_processing(stored, table)


def new_covariates(demographics: Demographics, traits: pd.DataFrame, *, adjust_motion: bool) -> list[str]:
    """What a new chart may depend on. A diagnosis is not among them: it would compare patients with patients."""
    names = dict.fromkeys([SEX, trait_name(demographics.state_column or SEX)])
    return [*(name for name in names if name in traits and name != MOTION), *[MOTION] * adjust_motion]


def traits_of(charts: Charts) -> tuple[str, ...]:
    """The columns of the user's tables that stored charts would read."""
    return tuple(name for name in charts.covariates if name != MOTION)


def chart_table(table: pd.DataFrame, traits: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """What a chart reads of some scans. `names` are its covariates."""
    columns = {name: table[name].astype(float) if name == MOTION else traits.get(name) for name in names}
    return table[["task", "site", "cluster", "age", FRAMES]].assign(**columns).reset_index(drop=True)


def stored_chart_table(table: pd.DataFrame, traits: pd.DataFrame, charts: Charts, state: str | None) -> pd.DataFrame:
    """The same, in the spellings of stored charts. The column `state` stands for theirs, whatever that was called."""
    found = {}
    for name in traits_of(charts):
        if (values := traits.get(trait_name(state) if state and name != SEX else name)) is not None:
            known = [level for chart in charts.tasks.values() for level in chart.terms.shares.get(name, ())]
            found[name] = values.map(one_spelling(values.dropna(), known)).astype(object)
    return chart_table(table, pd.DataFrame(found), charts.covariates)


def unplaced(names: Sequence[str], reasons: Sequence[str]) -> list[str]:
    """Which of the scans `names` get no centile, and why: a sentence for each kind of reason."""
    found, texts = pd.DataFrame({"scan": list(names), "reason": list(reasons)}, dtype=str).query("reason != ''"), []
    for _, own in found.groupby(found["reason"].str.replace(r"[-\d.]+", "", regex=True)):
        example = "For example: " * (own["reason"].nunique() > 1) + own["reason"].iloc[0]
        texts.append(f"No centile for {counted(len(own), 'scan')} ({some(own['scan'], 3)}). {example}")
    return texts


def note_shortfalls(
    names: Sequence[str], reasons: Sequence[str], scans: pd.DataFrame, charts: Charts, notes: Notes
) -> None:
    """Warn of the scans that stored charts cannot place, or can place only roughly."""
    for text in unplaced(names, reasons):
        notes.warn(text)
    for name in traits_of(charts):
        if count := sum(lacks and not reason for lacks, reason in zip(scans[name].isna(), reasons, strict=True)):
            notes.warn(
                f"The growth chart depends on {name}, which is unknown for {counted(count, 'scan')}. They are compared "
                f"with people of any {name}. Add the column to the table for a closer comparison."
            )
