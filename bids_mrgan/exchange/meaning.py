"""What an array holds, and which parcel is which. What the file and the table leave open is refused, never guessed."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..atlas.parcels import Parcels, check_parcels
from ..connectivity import fisher_z
from ..errors import DataError
from .formats import Array, Kind, are_names

UNNAMED = "Imported"  # the label of an atlas that comes without a table
_ROUNDING = 2e-3  # what three decimals can leave between the two triangles, or above r = 1
_CORNER = 6  # rows and columns: so many are never symmetric in a series, and outlast most damage to a matrix
_SELF = 3.8  # the z of r = 0.999: on the diagonal, a tool's stand-in for infinity
_LARGEST_Z = 19  # that of the last float below r = 1
_ATLAS_VALUE = re.compile(r"(?:NZ)?Mean_(\d+)")  # AFNI's header has each parcel's value in the atlas image
_NUMBER = re.compile(r"(?:(?:NZ)?Mean_|[VX])?(\d+)(?:\.0)?")


def is_matrix(array: Array, stated: Kind | None) -> bool:
    """Whether `array` is a matrix, as the table has `stated` or as the file shows. A contradiction is refused."""
    is_square = array.values.shape[0] == array.values.shape[1]
    is_symmetric = is_square and _is_symmetric(_both_triangles(array.values))
    if stated and array.kind and stated != array.kind:
        raise DataError(f"The table calls {array.path} {stated}, but its format holds {array.kind}. Correct its kind.")
    kind, corner = stated or array.kind, array.values[: (side := min(_CORNER, *array.values.shape)), :side]
    if not is_square and side > 2 and (np.abs(corner) > 0).sum() > side and _is_symmetric(corner):
        raise DataError(f"{array.path} starts as a symmetric matrix, but is {array.size}. Copy or make it again.")
    if kind == "series" and is_symmetric:
        raise DataError(f"{array.path} is symmetric, so it is a matrix and no series. Give its kind as r or z.")
    if kind in ("r", "z") and not is_symmetric:
        raise DataError(f"{array.path} is {array.size} and not symmetric, so it is no matrix of correlations.")
    if not kind and is_square and not is_symmetric and not array.frames_in_rows:
        raise DataError(
            f"{array.path} is {array.size} but not symmetric. If it is a series, give its kind as series. A matrix "
            "must be symmetric."
        )
    return is_symmetric


def as_fisher_z(array: Array, stated: Kind | None) -> Array:
    """A matrix as Fisher z, with a zero diagonal. A parcel whose edges are all exactly 0 is missing, and NaN."""
    values = _both_triangles(array.values)
    diagonal = values.diagonal().copy()
    edges = np.where(np.eye(len(values), dtype=bool), np.nan, values / 2 + values.T / 2)
    empty = ~(np.abs(edges) > 0).any(axis=1)
    edges[empty] = edges[:, empty] = np.nan
    largest = np.fmax.reduce(np.abs(edges), axis=None, initial=0)
    kind = _r_or_z(diagonal[~empty & ~np.isnan(diagonal)], largest, stated or array.kind, array.path)
    z = fisher_z(edges) if kind == "r" else edges.clip(*fisher_z(np.array([-1.0, 1.0])))
    np.fill_diagonal(z, 0)
    return replace(array, values=np.asarray(z, np.float64), kind=kind)


def _r_or_z(diagonal: NDArray[np.float64], largest: float, stated: Kind | None, path: Path) -> Kind:
    """From the diagonal and the `largest` edge. A diagonal that was blanked leaves small edges undecided."""
    fits_r, is_blank = largest <= 1 + _ROUNDING, (np.abs(diagonal) <= _ROUNDING).all()
    is_ones = not is_blank and np.allclose(diagonal, 1, rtol=0, atol=_ROUNDING)
    is_huge = not is_blank and (diagonal > _SELF).all() and (np.isinf(diagonal).any() or np.ptp(diagonal) == 0)
    possible = {
        "r": fits_r and (np.abs(diagonal) <= 1 + _ROUNDING).all(),
        "z": not _LARGEST_Z < largest < np.inf and (is_blank or is_huge or (is_ones and not fits_r)),
    }
    shown = "r" if is_ones and fits_r else "z" if possible["z"] and not possible["r"] and not is_ones else None
    if (kind := stated or shown) and possible[kind]:
        return "r" if kind == "r" else "z"
    found = f"its diagonal is {_range(diagonal)}, and its largest edge {largest:.3g}"
    if not any(possible.values()):
        raise DataError(f"{path} holds neither r nor Fisher z: {found}. Give the correlations, or the series.")
    if stated:
        raise DataError(f"{path} does not hold {stated}: {found}. Correct its kind in the table.")
    raise DataError(f"{path} does not show whether it holds r or Fisher z: {found}. Give r or z in a column kind.")


def frames_first(array: Array, parcels: Parcels | None, frames: int | None, frames_in: str | None) -> Array:
    """A series as (frames, parcels).

    Parameters
    ----------
    array : Array
    parcels : Parcels or None
        Those of --atlas-labels.
    frames : int or None
        The table's count.
    frames_in : {"rows", "columns"} or None
        The user's word, for files that do not say.
    """
    rows, columns = array.values.shape
    if array.frames_in_rows or are_names(array.header):
        in_rows = True
    elif frames_in:
        in_rows = frames_in == "rows"
    elif rows != columns and frames in (rows, columns):
        in_rows = frames == rows
    elif rows != columns and parcels:
        in_rows = len(parcels) != rows  # a size that fits neither way is refused later
    else:
        raise DataError(
            f"{array.path} is {array.size}, and nothing says which of those are the frames. "
            "Give --frames-in rows or --frames-in columns."
        )
    return replace(array, kind="series") if in_rows else Array(array.path, array.values.T, kind="series")


def parcels_of(array: Array, label: str) -> Parcels:
    """The parcels in the columns of `array`, for a study without an atlas table."""
    count = array.values.shape[1]
    names = array.header if are_names(array.header) else [f"Parcel{number}" for number in range(1, count + 1)]
    values = [int(match[1]) for match in map(_ATLAS_VALUE.fullmatch, names) if match]
    indices = values if len(values) == count else range(1, count + 1)
    check_parcels(array.path, indices, names)
    return Parcels(label, tuple(indices), tuple(names))


def in_parcel_order(array: Array, parcels: Parcels, source: Path) -> NDArray[np.float64]:
    """The values with a column for each of `parcels`, which are those of `source`; for a matrix, a row too."""
    columns = _named_columns(array, parcels, source) or _numbered_columns(array, parcels, source)
    if columns is None:
        raise DataError(
            f"{array.path} is {array.size}, which does not fit the {len(parcels)} parcels of {source}. Every file "
            "needs every parcel of one atlas, with n/a for one that is missing."
        )
    if columns == list(range(array.values.shape[1])):
        return array.values
    padded = np.pad(array.values, (0, 1), constant_values=np.nan)  # so that the column -1 is a missing parcel
    return padded[:-1, columns] if array.kind == "series" else padded[np.ix_(columns, columns)]


def _named_columns(array: Array, parcels: Parcels, source: Path) -> list[int] | None:
    """None if the header has no names to go by."""
    if not are_names(array.header):
        return None
    for spell in (str, _plain):
        found = list(map(spell, array.header))
        where = {name: column for column, name in enumerate(found)}
        columns = [where.get(spell(name), -1) for name in parcels.names]
        if -1 not in columns and len(set(columns)) == len(columns) and len(where) == len(found):
            # Without an atlas table, more columns are a sign of another atlas, and not of a choice among them.
            return columns if len(columns) == len(found) or parcels.label != UNNAMED else None
    if all(map(_NUMBER.fullmatch, array.header)):
        return None
    absent = next((name for name, column in zip(parcels.names, columns, strict=True) if column < 0), None)
    problem = f"lacks the parcel {absent} of {source}" if absent else "has a name twice"
    raise DataError(
        f"{array.path} {problem}: its {len(array.header)} columns start with {', '.join(array.header[:3])}. The files, "
        "and the table of --atlas-labels, must spell the parcels alike."
    )


def _numbered_columns(array: Array, parcels: Parcels, source: Path) -> list[int] | None:
    """By the atlas's values if the header has them, or else in order. None if the size is wrong."""
    count = array.values.shape[1]
    numbers = [int(match[1]) for match in map(_NUMBER.fullmatch, array.header) if match]
    counts_up = not numbers or numbers in (list(range(count)), list(range(1, count + 1)))
    # A gap in the numbers shows which parcels were lost. Without one, fewer columns may be another atlas.
    if numbers and set(numbers) <= set(parcels.indices) and (count == len(parcels) or not counts_up):
        where = {number: column for column, number in enumerate(numbers)}
        return [where.get(index, -1) for index in parcels.indices] if len(where) == count else None
    if count != len(parcels) or not (counts_up or parcels.label == UNNAMED):
        return None
    if list(parcels.indices) != sorted(parcels.indices):
        raise DataError(
            f"{array.path} does not name its parcels, and the rows of {source} are not in order of index, so its "
            "columns could follow either. If they follow the index, sort that table by it. If not, renumber its rows."
        )
    return list(range(count))


def _plain(name: str) -> str:
    """Without case or punctuation, and without the X that R puts before a digit."""
    return re.sub(r"^x(?=\d)|[\W_]", "", name.casefold())


def _both_triangles(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """A square array, mirrored if one of its triangles was left empty."""
    for full in (values, values.T):
        if not (np.abs(np.tril(full, -1)) > 0).any():
            return np.where(np.tri(len(full), dtype=bool), full.T, full)
    return values


def _is_symmetric(values: NDArray[np.float64]) -> bool:
    # Relative to the values, so that a series in small units does not pass.
    scale = np.abs(values[np.isfinite(values)]).max(initial=0)
    return np.allclose(values, values.T, rtol=0, atol=_ROUNDING * min(1, scale), equal_nan=True)


def _range(values: Sequence[float] | NDArray[np.float64]) -> str:
    return (
        " to ".join(dict.fromkeys(f"{value:.3g}" for value in (min(values), max(values)))) if len(values) else "empty"
    )
