"""The datasets of a study, which are the main one and those that --pool adds, and the scans that each has."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from ..atlas.catalog import four_s, pooling_routes
from ..atlas.parcels import Parcels
from ..demographics.age_columns import kind_in, unit_in
from ..demographics.cells import cell_value, name_key
from ..demographics.notes import Notes
from ..demographics.settings import AGE_KINDS, UNITS_PER_YEAR, Demographics
from ..derivatives.dataset import is_output, read_parcels
from ..derivatives.names import func_dir, matrix_path, pooled_dir
from ..derivatives.records import ScanRecord, read_records
from ..derivatives.stamps import changed_files
from ..errors import DataError, MissingInputError
from ..files.reading import read_json
from ..files.tables import Table, column_key, read_table
from ..wording import counted, some

_PAIR = r"([^=;,]+)=([^=;,]+)"
# The flags that describe one dataset's table. A pooled dataset has its own, and inherits none.
_OPTIONS = (
    "participants",
    "participant_column",
    "session_column",
    "site_column",
    "site_pattern",
    "age_column",
    "age_unit",
    "age_kind",
    "gestation_column",
    "family_column",
)
_COLUMNS = ("name", "path", *_OPTIONS)
_MISSPELLED = 0.88  # difflib's ratio: `age_units` is within it of `age_unit`, and `state_column` not of `site_column`


@dataclass(frozen=True)
class Dataset:
    """`root` is its participant-level output, `source` what that was made from, and `target` takes new matrices.

    `extras` are its cells in the pool table's other columns, by `column_key`: `<trait>`, `<trait>_column` and
    `<trait>_values`. `headings` are those columns' names as they were typed.
    """

    name: str
    root: Path
    source: Path
    target: Path
    demographics: Demographics
    extras: dict[str, str] = field(default_factory=dict)
    headings: tuple[str, ...] = ()

    @property
    def is_pooled(self) -> bool:
        return self.root != self.target

    @property
    def traits(self) -> list[str]:
        """The keys of the traits that its row of the pool table speaks of."""
        return sorted({re.sub("(column|values)$", "", key) for key in self.extras})

    def constant(self, trait: str) -> str | None:
        """The one value that it has for the trait, if the pool table gives one."""
        return self.extras.get(column_key(trait))

    def column(self, trait: str) -> str:
        """What its own table calls the trait."""
        return self.extras.get(column_key(f"{trait}_column"), trait)

    def translations(self, trait: str) -> dict[str, str]:
        """The study's word for each of its own values, by `name_key`."""
        pairs = re.findall(_PAIR, self.extras.get(column_key(f"{trait}_values"), ""))
        return {name_key(own): common.strip() for own, common in pairs}

    def unused(self, traits: Iterable[str]) -> list[str]:
        """The columns of its cells that are about none of `traits`."""
        used = {column_key(trait + ending) for trait in traits for ending in ("", "_column", "_values")}
        return [name for name in self.headings if column_key(name) not in used]


def main_dataset(bids_dir: Path, out_dir: Path, demographics: Demographics) -> Dataset:
    """The dataset that the command line names."""
    return Dataset(demographics.dataset_name or bids_dir.name, out_dir, bids_dir, out_dir, demographics)


def read_pool(path: Path, main: Dataset) -> list[Dataset]:
    """The further datasets. Relative paths start from the table's own folder."""
    table = read_table(path, keys=("name", "path"))
    for column in ("name", "path"):
        table.require(column, f"A --pool table has the columns {', '.join(_COLUMNS)}; the first two are required.")
    for column in table.columns:
        near = get_close_matches(column_key(column), keys := {column_key(n): n for n in _COLUMNS}, 1, _MISSPELLED)
        if near and near[0] != column_key(column):
            raise DataError(f"{path} has a column {column}, which is not an option. Did you mean {keys[near[0]]}?")
    if not table.lines:
        raise DataError(f"{path} lists no dataset. Add a row for each further one, or leave out --pool.")
    datasets = [main]
    for row, line in enumerate(table.lines):
        dataset = _dataset(table, row, main)
        for other in datasets:
            if name_key(other.name) == name_key(dataset.name) or other.root == dataset.root:
                raise DataError(
                    f"{path}, line {line}: {dataset.name} repeats the name or folder of {other.name} ({other.root}). "
                    "List each further dataset once, and leave out the main one, which --dataset-name names."
                )
        datasets.append(dataset)
    return datasets[1:]


def _dataset(table: Table, row: int, main: Dataset) -> Dataset:
    known = {column: name for name in _COLUMNS if (column := table.find(name))}
    filled = {column: cells[row] for column, cells in table.columns.items() if cell_value(cells[row])}
    given = {known[column]: text for column, text in filled.items() if column in known}
    place, name = f"{table.path}, line {table.lines[row]}", cell_value(given.get("name", "")) or ""
    if not re.fullmatch(r"\w[\w .+-]*", name) or "path" not in given:
        raise DataError(f"{place} needs a path, and a name of letters, digits, spaces or hyphens (found: {name!r}).")
    root = _resolve(table.path, given["path"])
    if not is_output(root):
        raise MissingInputError(
            f"{place}: {root} is not an output folder of bids_mrgan. Run the participant level on that dataset, and "
            "give its OUT_DIR, in full or relative to this table."
        )
    if main.root.is_relative_to(root) and main.root != root:
        raise DataError(f"{place}: the output folder is inside {root}, which is never written to. Move it out.")
    demographics = replace(main.demographics, dataset_name=name, **_options(given, table.path, place))
    headings = tuple(column for column in filled if column not in known)
    extras = {column_key(column): filled[column] for column in headings}
    for column, text in filled.items():
        if column_key(column).endswith("values") and not re.fullmatch(rf"{_PAIR}([;,]{_PAIR})*[;,]?", text):
            raise DataError(f"{place}: {column} is {text!r}. Write it as in `0=control; 1=patient`.")
    return Dataset(name, root, source_of(root), pooled_dir(main.root, name), demographics, extras, headings)


def _options(given: dict[str, str], table: Path, place: str) -> dict[str, Any]:
    options: dict[str, Any] = {name: given.get(name) for name in _OPTIONS}
    if "participants" in given:
        options["participants"] = _resolve(table, given["participants"])
    for name, meaning, choices in (("age_unit", unit_in, UNITS_PER_YEAR), ("age_kind", kind_in, AGE_KINDS)):
        if text := given.get(name):
            options[name] = text.casefold() if text.casefold() in choices else meaning(text)
            if not options[name]:
                raise DataError(f"{place}: {name} is {text!r}. Write one of {', '.join(choices)}.")
    options["age_kind"] = options["age_kind"] or kind_in(given.get("age_unit", ""))
    try:
        re.compile(given.get("site_pattern", ""))
    except re.error as error:
        raise DataError(f"{place}: site_pattern is not a regular expression ({error}). Correct it.") from error
    return options


def _resolve(table: Path, cell: str) -> Path:
    return (table.parent / Path(cell.replace("\\", "/")).expanduser()).resolve()


def source_of(root: Path) -> Path:
    """The input of an output folder, or that folder itself if the input has gone."""
    links = read_json(root / "dataset_description.json").get("DatasetLinks", {})
    source = (root / links.get("preprocessed", ".")).resolve()
    return source if source.is_dir() else root


@dataclass(frozen=True)
class FoundScans:
    """`stale` are the scans that finished the participant level but are no longer current; they count as failed."""

    records: list[tuple[Dataset, list[ScanRecord]]]
    parcels: Parcels
    stale: list[str]


def find_scans(datasets: Sequence[Dataset], notes: Notes) -> FoundScans:
    """Read every dataset's scan records, and check that they have one atlas and that their matrices are current."""
    found, atlases, stale = [], [], []
    for dataset in datasets:
        stored = read_records(dataset.root)
        if not stored:
            raise MissingInputError(
                f"{dataset.root} has no scans yet. Run the participant level first, with this OUT_DIR."
            )
        atlases.append(read_parcels(dataset.root, stored))
        _check_same_atlas(atlases[0], atlases[-1], datasets[0], dataset)
        records = [_checked(dataset, record) for record in stored]
        stale += [new.scan for old, new in zip(stored, records, strict=True) if new is not old]
        _note_unprocessed(dataset, records, notes)
        found.append((dataset, records))
    return FoundScans(found, atlases[0], stale)


def _check_same_atlas(first: Parcels, other: Parcels, main: Dataset, dataset: Dataset) -> None:
    if (first.label, first.names) != (other.label, other.names):
        labels = first.label, other.label
        raise DataError(
            f"{dataset.name} uses the atlas {other.label} ({len(other)} parcels), whose name or parcels differ from "
            f"those of {first.label} ({len(first)}) in {main.name}. Run the participant level on both with one atlas."
            + (f" {pooling_routes(labels)}" if four_s(labels) else "")
        )


def _checked(dataset: Dataset, record: ScanRecord) -> ScanRecord:
    if record.status != "done":
        return record
    if not matrix_path(dataset.root, record.scan, record.atlas).is_file():
        reason = "Its matrix is missing."
    elif dataset.source != dataset.root and (changed := changed_files(dataset.source, record.inputs)):
        reason = f"Its input has changed since its matrix was made ({Path(changed[0]).name})."
    else:
        return record
    return replace(record, status="failed", reason=f"{reason} Run the participant level again.")


def _note_unprocessed(dataset: Dataset, records: Sequence[ScanRecord], notes: Notes) -> None:
    """A job that never ran, or was killed, leaves no record at all."""
    done = {func_dir(dataset.source, record.scan) for record in records}
    folders = sorted({*dataset.source.glob("sub-*/func"), *dataset.source.glob("sub-*/ses-*/func")} - done)
    if folders:
        names = some(folder.parent.relative_to(dataset.source) for folder in folders)
        notes.warn(
            f"The participant level has no result for {counted(len(folders), 'visit')} of {dataset.name}: {names}. "
            "If they belong in the study, run it on them."
        )
