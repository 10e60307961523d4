"""The datasets of a study: the main one, and those that --pool adds."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..demographics.ages import unit_in
from ..demographics.cells import cell_value, name_key
from ..demographics.settings import UNITS_PER_YEAR, Demographics
from ..derivatives.dataset import is_output
from ..derivatives.names import pooled_dir
from ..errors import DataError, MissingInputError
from ..files.tables import Table, column_key, read_table

_PAIR = r"([^=;,]+)=([^=;,]+)"
_OPTIONS = ("site_column", "site_pattern", "age_column")
_COLUMNS = ("name", "path", "participants", "age_unit", *_OPTIONS)


@dataclass(frozen=True)
class Dataset:
    """`root` is its participant-level output, `source` what that was made from, and `target` takes new matrices.

    `extras` are its cells in the pool table's other columns, by `column_key`: `<trait>`, `<trait>_column` and
    `<trait>_values`.
    """

    name: str
    root: Path
    source: Path
    target: Path
    demographics: Demographics
    extras: dict[str, str] = field(default_factory=dict)

    @property
    def is_pooled(self) -> bool:
        return self.root != self.target

    def constant(self, trait: str) -> str | None:
        return self.extras.get(column_key(trait))

    def column(self, trait: str) -> str:
        """What its own table calls the trait."""
        return self.extras.get(column_key(f"{trait}_column"), trait)

    def translations(self, trait: str) -> dict[str, str]:
        """The study's word for each of its own values, by `name_key`."""
        pairs = re.findall(_PAIR, self.extras.get(column_key(f"{trait}_values"), ""))
        return {name_key(own): common.strip() for own, common in pairs}

    def unused(self, traits: Iterable[str]) -> list[str]:
        used = {column_key(trait + ending) for trait in traits for ending in ("", "_column", "_values")}
        return sorted(self.extras.keys() - used)


def main_dataset(bids_dir: Path, out_dir: Path, demographics: Demographics) -> Dataset:
    return Dataset(demographics.dataset_name or bids_dir.name, out_dir, bids_dir, out_dir, demographics)


def read_pool(path: Path, main: Dataset) -> list[Dataset]:
    """The further datasets. Relative paths start from the table's own folder."""
    table = read_table(path, keys=("name", "path"))
    for column in ("name", "path"):
        table.require(column, f"A --pool table has the columns {', '.join(_COLUMNS)}; the first two are required.")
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
    unit = given.get("age_unit")
    if unit and not unit_in(unit):
        raise DataError(f"{place}: age_unit is {unit!r}. Write one of {', '.join(UNITS_PER_YEAR)}.")
    try:
        re.compile(given.get("site_pattern", ""))
    except re.error as error:
        raise DataError(f"{place}: site_pattern is not a regular expression ({error}). Correct it.") from error
    demographics = replace(
        main.demographics,
        participants=_resolve(table.path, given["participants"]) if "participants" in given else None,
        site_column=given.get("site_column"),
        site_pattern=given.get("site_pattern"),
        age_column=given.get("age_column"),
        age_unit=unit and unit_in(unit),
        dataset_name=name,
    )
    extras = {column_key(column): text for column, text in filled.items() if column not in known}
    for column, text in filled.items():
        if column_key(column).endswith("values") and not re.fullmatch(rf"{_PAIR}([;,]{_PAIR})*[;,]?", text):
            raise DataError(f"{place}: {column} is {text!r}. Write it as in `0=control; 1=patient`.")
    return Dataset(name, root, _source(root), pooled_dir(main.root, name), demographics, extras)


def _resolve(table: Path, cell: str) -> Path:
    return (table.parent / Path(cell).expanduser()).resolve()


def _source(root: Path) -> Path:
    links = json.loads((root / "dataset_description.json").read_bytes()).get("DatasetLinks", {})
    source = (root / links.get("preprocessed", ".")).resolve()
    return source if source.is_dir() else root
