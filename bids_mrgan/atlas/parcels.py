"""The table that names an atlas's parcels and fixes their order."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..errors import DataError
from ..files.tables import Table, read_table

MIN_PARCELS = 3  # two give a single edge, and the harmonizers learn from the spread over edges
MAX_PARCELS = 2000  # two million edges, or 8 MB for each scan
UNASSIGNED = "Other"
_EMPTY = ("", "n/a", "na", "nan")
_BACKGROUND = re.compile(r"background|unknown|unlabel|medial.?wall|^(none|n/?a|\?*)$", re.IGNORECASE)


@dataclass(frozen=True)
class Parcels:
    """An atlas's parcels, in the order of every series and matrix.

    `label` is the A of `atlas-A`, `indices` are the values in the atlas image, `centroids` are RAS mm,
    and `colors` are `#rrggbb`.
    """

    label: str
    indices: tuple[int, ...]
    names: tuple[str, ...]
    networks: tuple[str, ...] | None = None
    centroids: tuple[tuple[float, ...], ...] | None = None
    colors: tuple[str, ...] | None = None

    def __len__(self) -> int:
        return len(self.names)

    @property
    def network_names(self) -> tuple[str, ...]:
        """Each network once, in order of first appearance; empty if the atlas has none."""
        return tuple(dict.fromkeys(self.networks or ()))

    def followed_by(self, other: Parcels) -> Parcels:
        """These parcels and then the `other`'s, whose indices go on from the highest here."""
        if shared := set(self.names) & set(other.names):
            raise DataError(f"The atlas {self.label} has {min(shared)} already. Leave out --subcortex.")
        return Parcels(
            self.label + other.label,
            self.indices + tuple(max(self.indices) + index for index in other.indices),
            self.names + other.names,
            tuple(name for part in (self, other) for name in part.networks or [UNASSIGNED] * len(part)),
            self.centroids and other.centroids and self.centroids + other.centroids,
            self.colors and other.colors and self.colors + other.colors,
        )


def read_labels(path: Path, label: str) -> Parcels:
    """Read an atlas's table.

    Parameters
    ----------
    path : Path
        A table with `index` and `name`, and optionally `network`, `x`, `y`, `z` (RAS mm) and `color`.
    label : str
        The A of `atlas-A`.

    Returns
    -------
    Parcels
        In the order of the rows, without a background row. Centres and colours are kept only if none is missing.
    """
    table = read_table(path, keys=("index", "name"))
    remedy = "An atlas table needs the columns index and name, and may have network."
    index, name = table.require("index", remedy), table.find("name", "label") or table.require("name", remedy)
    table = _without_background(table, index, name)
    indices, names = _whole_numbers(table, index), table.columns[name]
    check_parcels(path, indices, names)
    return Parcels(label, tuple(indices), tuple(names), _networks(table), _centroids(table), _colors(table))


def label_from_name(path: Path) -> str:
    """The atlas label in a file's name: its `atlas` or `seg` entity, or else the letters and digits of its stem."""
    stem = path.name.split(".")[0]
    entity = re.search(r"(?:^|_)(?:atlas|seg)-([A-Za-z0-9]+)", stem)
    return entity[1] if entity else re.sub("[^A-Za-z0-9]", "", stem.removesuffix("_dseg")) or "Custom"


def _without_background(table: Table, index: str, name: str) -> Table:
    # A table that counts its parcels from 0 must not lose the first one.
    entries = enumerate(zip(table.numbers(index), table.columns[name], strict=True))
    rows = [row for row, (value, text) in entries if value != 0 or not _BACKGROUND.search(text)]
    columns = {name: [cells[row] for row in rows] for name, cells in table.columns.items()}
    return Table(table.path, columns, [table.lines[row] for row in rows])


def _whole_numbers(table: Table, column: str) -> list[int]:
    values = table.numbers(column)
    for line, value in zip(table.lines, values, strict=True):
        if not 0 <= value < 2**31 or not value.is_integer():
            raise DataError(f"{table.path}, line {line}: index is {value:g}. Give the parcel's value in the image.")
    return [int(value) for value in values]


def check_parcels(path: Path, indices: Sequence[int], names: Sequence[str]) -> None:
    """Refuse the parcels that `path` lists if they are too few, too many, repeated, or named unsafely."""
    if not MIN_PARCELS <= len(names) <= MAX_PARCELS:
        raise DataError(f"{path} lists {len(names)} parcels. Use an atlas with {MIN_PARCELS} to {MAX_PARCELS}.")
    for name in names:
        # Names head the columns of TSVs, where a spreadsheet would run these as formulas.
        if not name or name == "Node" or name[0] in "=+-@" or '"' in name or not name.isprintable():
            raise DataError(
                f"In {path}, {name!r} cannot name a parcel. Give a name other than Node, "
                "without tabs or quotes, that starts with a letter or digit."
            )
    for what, values in (("index", indices), ("name", names)):
        value, count = Counter(map(str, values)).most_common(1)[0]
        if count > 1:
            raise DataError(f"{path} gives {count} parcels the {what} {value}. Make each one unique.")


def _networks(table: Table) -> tuple[str, ...] | None:
    # XCP-D's 4S tables give the subcortex no network, but name the atlas that each of its parcels is from.
    own = table.find("network")
    columns = [own] if own else [table.find("network_label") or _only_network_column(table), table.find("atlas_name")]
    rows = zip(*(table.columns[column] for column in columns if column), strict=True)
    cells = [next((cell for cell in row if cell.lower() not in _EMPTY), "") for row in rows]
    if not any(cells):
        return None
    spellings: dict[str, str] = {}
    return tuple(spellings.setdefault(cell.casefold(), cell or UNASSIGNED) for cell in cells)


def _only_network_column(table: Table) -> str | None:
    found = [name for name in table.columns if "network" in name.casefold()]
    if len(found) > 1:
        raise DataError(f"{table.path} may give networks in {' or '.join(found)}. Call the one to use network.")
    return next(iter(found), None)


def _centroids(table: Table) -> tuple[tuple[float, ...], ...] | None:
    columns = [column for axis in "xyz" if (column := table.find(axis))]
    if len(columns) < 3 or any(cell.lower() in _EMPTY for column in columns for cell in table.columns[column]):
        return None
    return tuple(zip(*(table.numbers(column, small=True) for column in columns), strict=True))


def _colors(table: Table) -> tuple[str, ...] | None:
    column = table.find("color", "colour")
    cells = table.columns[column] if column else [""]
    return tuple(cells) if all(re.fullmatch("#[0-9a-fA-F]{6}", cell) for cell in cells) else None
