"""A finished study as the sample for one effect: its columns, its matrices, and what the reader should be told."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from ..cohort.charts import MOTION
from ..cohort.columns import read_columns
from ..cohort.covariates import is_numeric
from ..cohort.models import coding_of
from ..cohort.output import GroupOutput
from ..cohort.scan_table import MEASURES
from ..demographics.cells import to_number
from ..demographics.notes import Notes
from ..demographics.traits import trait_name
from ..derivatives.names import model_dir, sidecar_path, study_path
from ..derivatives.store import Store
from ..errors import DataError, MissingInputError
from ..files.reading import read_json, reading
from ..files.tables import column_key
from ..harmonize.methods import DEFAULT_METHOD, harmonizer_class, load_model
from ..stats.design import AGE
from ..stats.edges import Matrices
from ..wording import counted, some
from .effect import Effect, labels
from .findings import Sample
from .harmonized import Blinded, columns_for
from .settings import RAW, Question

_OWN_COLUMNS = (*MEASURES, "site", "task", "dataset", "session_id")  # which the user's tables need not have


@dataclass(frozen=True)
class Source:
    """The matrices of one method. `key` stands for them, and `is_blinded` says that they are `Blinded`."""

    method: str
    label: str
    key: str
    is_blinded: bool = False


@dataclass(frozen=True)
class StudySample:
    """One question, put to a finished study.

    Attributes
    ----------
    scans : DataFrame
        Every scan found, as in group/scans.tsv, as text.
    columns : DataFrame with the same rows
        Age, motion, the effect and the covariates that the user named.
    sample : Sample
        Of the scans that the group level used.
    sources : list of Source
        The matrices to test: those asked for, and then the raw ones if they are others.
    """

    group: GroupOutput
    scans: pd.DataFrame
    columns: pd.DataFrame
    sample: Sample
    sources: list[Source]
    notes: Notes

    @property
    def table(self) -> pd.DataFrame:
        """The group level's row for each scan in the sample."""
        return self.group.table[self.sample.used].reset_index(drop=True)

    @property
    def neonatal(self) -> bool:
        return "postmenstrual_weeks" in self.scans

    def matrices(self, source: Source, cache: Store) -> Matrices:
        """With a row for each scan that the group level used."""
        if not source.is_blinded:
            return self.group.matrices(source.method, cache)
        model, table = load_model(model_dir(self.group.out_dir, source.method)), self.group.table
        covariates = coding_of(model).covariates(table[AGE], _used(self.scans))
        tested = self.sample.fitted.effect.column or AGE
        return Blinded(
            model, self.group.matrices(RAW, cache), table["site"].to_numpy(), covariates, tested, _dof(table)
        )


def sample_study(group: GroupOutput, question: Question) -> StudySample:
    """Read the columns that `question` names, and refuse it if the study cannot answer it. Nothing is written."""
    path, notes = study_path(group.out_dir).with_name("scans.tsv"), Notes()
    with reading(path):
        scans = pd.read_csv(path, sep="\t", dtype=object, na_values="n/a", keep_default_na=False)
    if (scans["status"] == "done").sum() != len(group.table):
        raise DataError(f"{path} has been changed, and no longer lists the study's scans. Run the group level again.")
    effect = Effect.named(question.effect)
    effect = replace(effect, column=effect.column and _spelled(effect.column, scans))
    named = [name for asked in question.covariates if not columns_for(name := _spelled(asked, scans), group.covariates)]
    wanted = [name for name in dict.fromkeys([AGE, MOTION, effect.column, *named]) if name]
    columns = _read_columns(group, scans, wanted, question.participants, notes)
    table = _model_table(group, _used(scans, columns), effect)
    effect = effect.within(table, question.levels)
    sites, clusters = (group.table[name].to_numpy(str) for name in ("site", "cluster"))
    sample = Sample.of(effect, table, sites, clusters, _dof(group.table))
    sources = list(_sources(group, question.method, effect))
    _note_sample(table, sample, notes)
    _note_protection(group, sources[0], table, effect, notes)
    return StudySample(group, scans, columns, sample, sources, notes)


def _used(scans: pd.DataFrame, columns: pd.DataFrame | None = None) -> pd.DataFrame:
    return (scans if columns is None else columns)[scans["status"] == "done"].reset_index(drop=True)


def _dof(table: pd.DataFrame) -> np.ndarray:
    return table["effective_frames"].to_numpy(float, na_value=np.nan)


def _spelled(name: str, scans: pd.DataFrame) -> str:
    """As the group level spelled it, if it had the column."""
    name = trait_name(name)
    return next((known for known in scans.columns if column_key(known) == column_key(name)), name)


def _read_columns(
    group: GroupOutput, scans: pd.DataFrame, names: list[str], participants: Path | None, notes: Notes
) -> pd.DataFrame:
    """Numbers as floats and groups as text, for every scan found. The user's own tables have the last word."""
    texts, coded = scans.filter(names), {"site", "task", "dataset", "session_id"}
    if traits := [name for name in names if name not in (AGE, *_OWN_COLUMNS)]:
        try:
            found, levelled = read_columns(replace(group, table=scans), traits, participants)
        except MissingInputError as error:
            if participants or not set(traits) <= set(scans.columns):
                raise
            notes.warn(f"{some(traits)} is tested as the group level read it. {error}")
        else:
            _note_changes(_used(scans), _used(scans, found), notes)
            texts, coded = texts.drop(columns=traits, errors="ignore").join(found), coded | levelled
    numeric = [name for name in names if name in (AGE, *MEASURES) or (name not in coded and is_numeric(texts[name]))]
    return texts.assign(**{name: _numbers(texts[name]) for name in numeric})


def _note_changes(then: pd.DataFrame, now: pd.DataFrame, notes: Notes) -> None:
    for name in now.columns.intersection(then.columns):
        # scans.tsv guards a cell that a spreadsheet would run.
        if changed := (then[name].fillna("").str.lstrip("'") != now[name].fillna("").str.lstrip("'")).sum():
            notes.warn(
                f"The {name} of {counted(changed, 'scan')} has changed since the group level ran. The present values "
                "are tested. Run the group level again, so that it protects them."
            )


def _numbers(texts: pd.Series) -> pd.Series:
    numbers = texts.map(to_number, na_action="ignore").astype(float)
    if len(odd := texts[texts.notna() & numbers.isna()].unique()):
        raise DataError(
            f"The column {texts.name} holds numbers, but also {some(map(repr, odd))}. "
            "Write plain numbers such as 1234.5, and n/a for what is missing."
        )
    return numbers


def _model_table(group: GroupOutput, columns: pd.DataFrame, effect: Effect) -> pd.DataFrame:
    """What the group level protected, the task, motion, and the columns that the user named."""
    protected = group.covariates.drop(columns=columns_for(effect.column, group.covariates) if effect.column else [])
    table = protected.assign(task=group.table["task"]) if group.table["task"].nunique() > 1 else protected
    named = {name: columns[name] for name in columns.columns if name not in (AGE, "site")}
    return table.assign(**named, age=group.table[AGE])


def _sources(group: GroupOutput, method: str | None, effect: Effect) -> Iterator[Source]:
    method = method or (DEFAULT_METHOD if DEFAULT_METHOD in group.methods else next(iter(group.methods), RAW))
    if method != RAW:
        files, key = group.files(method)
        about = read_json(sidecar_path(files.files[0]))
        if (read := about.get("CovariatesReadIntoMatrix")) is None:  # of release 0.1.0
            read = about.get("Protected", []) if harmonizer_class(method).reads_covariates else []
        # No harmonizer models a difference between curves.
        is_read = columns_for(effect.name, pd.DataFrame(columns=read))
        yield Source(method, about.get("MethodLabel") or harmonizer_class(method).label, key, bool(is_read))
    yield Source(RAW, "Raw", group.files(RAW)[1])


def _note_sample(table: pd.DataFrame, sample: Sample, notes: Notes) -> None:
    effect, lacking = sample.fitted.effect, table.isna().sum()
    for name, count in lacking.items():
        if count and (name != MOTION or effect.column == MOTION):
            notes.warn(f"Left out for having no {name}: {counted(count, 'scan')}.")
    if effect.levels and (others := (~labels(table[effect.column].dropna()).isin(effect.levels)).sum()):
        notes.inform(f"Left out for being in another group of {effect.column}: {counted(others, 'scan')}.")
    if lacking[MOTION] == len(table):
        notes.warn("No scan has a motion estimate, so the model cannot allow for motion. Give mean_fd in the table.")
    elif lacking[MOTION] and effect.column != MOTION:
        notes.inform(f"Mean FD is missing for {counted(lacking[MOTION], 'scan')}, so the site's median is used.")


def _note_protection(group: GroupOutput, source: Source, table: pd.DataFrame, effect: Effect, notes: Notes) -> None:
    # After --fit-on, the scans that a harmonizer learnt from may all be of one group.
    varies = effect.column and table[effect.column][group.table["fit"]].nunique() > 1
    if source.is_blinded:
        notes.inform(
            f"The {source.label} matrices on disk have read each scan's {effect.name}, which would inflate its test. "
            f"So the same model was applied again without telling it the {effect.name}."
        )
    elif source.method != RAW and varies and not columns_for(str(effect.column), group.covariates):
        notes.inform(
            f"The group level did not protect {effect.column}. The test keeps its error rate, since it compares scans "
            f"within sites. But if {effect.column} is unbalanced across sites, {source.label} may have shrunk its "
            f"effect: see the raw estimates, or run the group level again with {effect.column} among the --covariates."
        )
