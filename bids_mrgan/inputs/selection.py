"""Which runs the user asked for."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ..errors import UsageError
from ..files.reading import read_json
from .names import BidsFile

ANY = "*"
_LONG_NAMES = {
    "subject": "sub",
    "session": "ses",
    "acquisition": "acq",
    "ceagent": "ce",
    "reconstruction": "rec",
    "direction": "dir",
    "resolution": "res",
    "density": "den",
    "segmentation": "seg",
    "processing": "proc",
}
_SHORT_NAMES = {
    *_LONG_NAMES.values(),
    "task",
    "run",
    "echo",
    "part",
    "space",
    "cohort",
    "desc",
    "atlas",
    "hash",
    "chunk",
}
_NUMBERED = ("run", "echo", "res", "cohort")


@dataclass(frozen=True)
class RunFilter:
    """`filters` gives the labels allowed for an entity: None stands for its absence, and `*` for any label."""

    subjects: tuple[str, ...] = ()
    filters: tuple[tuple[str, tuple[str | None, ...]], ...] = ()
    space: str | None = None

    @classmethod
    def from_options(
        cls,
        subjects: Iterable[str] | None = None,
        sessions: Iterable[str] | None = None,
        tasks: Iterable[str] | None = None,
        filter_file: Path | None = None,
        space: str | None = None,
    ) -> RunFilter:
        """From the command line, where labels may carry their prefix."""
        filters = [(key, _labels(labels, key)) for key, labels in (("ses", sessions), ("task", tasks)) if labels]
        return cls(
            _labels(subjects or (), "sub"),
            (*filters, *(_read_filters(filter_file) if filter_file else ())),
            space and re.sub(r"[:_]cohort-", "+", space.removeprefix("space-")),
        )

    def allows(self, file: BidsFile) -> bool:
        """Whether `file` passes the filters. Subjects are chosen earlier, and the space later."""
        extension = file.ending.partition(".")[2]
        entities = file.entities | {"space": file.space, "cohort": file.cohort, "extension": extension}
        return all(any(_same(key, entities.get(key), one) for one in allowed) for key, allowed in self.filters)

    def allows_space(self, file: BidsFile) -> bool:
        """Whether `file` is in the space asked for, with or without its cohort."""
        spellings = {name.casefold() for name in (file.space, file.full_space) if name}
        return self.space is None or self.space.casefold() in spellings

    def describe(self) -> str:
        """The subjects and filters, for a message."""
        parts = [("sub", self.subjects)] if self.subjects else []
        return "; ".join(f"{key} = {', '.join(map(str, labels))}" for key, labels in (*parts, *self.filters))


def _labels(labels: Iterable[str], key: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(label.rstrip("/").removeprefix(f"{key}-") for label in labels))


def _same(key: str, label: str | None, wanted: str | None) -> bool:
    if label is None or wanted is None:
        return label == wanted
    return wanted in (ANY, label) or (key in _NUMBERED and label.lstrip("0") == wanted.lstrip("0"))


def _read_filters(path: Path) -> list[tuple[str, tuple[str | None, ...]]]:
    """The `bold` query of a pybids filter file, as fMRIPrep and XCP-D take it."""
    query = read_json(path).get("bold")
    if not isinstance(query, dict):
        raise UsageError(f'{path} has no "bold" entry. Write the filters as {{"bold": {{"task": "rest"}}}}.')
    filters = []
    for name, wanted in query.items():
        key = _LONG_NAMES.get(name, name)
        if key in _SHORT_NAMES or key == "extension":
            values = wanted if isinstance(wanted, list) else [wanted]
            filters.append((key, tuple(label for value in values for label in _query_labels(key, value))))
        elif key not in ("datatype", "suffix"):
            raise UsageError(f"{path} filters on {name!r}. Use any of: {', '.join(sorted(_SHORT_NAMES))}.")
    return filters


def _query_labels(key: str, value: object) -> list[str | None]:
    special: dict[str, list[str | None]] = {"NONE": [None], "ANY": [ANY], "REQUIRED": [ANY], "OPTIONAL": [None, ANY]}
    if value is None:
        return [None]
    if match := re.search(rf"Query\.({'|'.join(special)})", str(value)):
        return special[match[1]]
    return [str(value).removeprefix(f"{key}-").lstrip(".")]
