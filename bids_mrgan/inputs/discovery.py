"""Finding the scans of a dataset."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..atlas.atlas import Atlas
from ..atlas.catalog import CORTEX, DEFAULT, FOUR_S_SUBCORTEX, FSL, INFANT, four_s, pooling_routes, split_label
from ..atlas.store import AtlasStore
from ..errors import AppError, UsageError
from ..files.numeric import read_header
from ..wording import counted
from . import refusals
from .listing import Companions, Description, functional_files, list_files
from .names import TABLES, BidsFile, Run, Scan, drop_entities, is_surface
from .selection import RunFilter
from .series import unidentified
from .spaces import AtlasFit, Ranking, in_template, kind_of

LOGGER = logging.getLogger(__name__)
_HEADERS_TRIED = 3  # so that one odd table does not speak for its atlas


@dataclass(frozen=True)
class InputDataset:
    """The `scans` found under `root`, the `pipeline` that wrote them, and whether they are `infant` data.

    `atlas` is the one asked for; given as a table alone, it now has the label that the series use.
    """

    root: Path
    pipeline: str
    infant: bool
    atlas: Atlas
    scans: tuple[Scan, ...]


def choose_atlas(
    root: Path, store: AtlasStore, name: str | Path | None = None, table: Path | None = None, subcortex: str = ""
) -> Atlas:
    """The atlas that the options ask for, for the dataset in `root`.

    Parameters
    ----------
    root : Path
    store : AtlasStore
    name : str or Path, optional
        A built-in atlas, one whose table the dataset holds, or the user's image. The default is an imported
        dataset's own atlas, and otherwise Schaefer400.
    table : Path, optional
        The user's table of parcels.
    subcortex : str
    """
    if isinstance(name, Path) or (table and not name):
        return Atlas.own(store, Path(name) if name else None, table, subcortex)
    if table:
        raise UsageError(f"--atlas-labels is for an atlas of your own. Leave out either it or --atlas {name}.")
    cortex, joined = split_label(name or DEFAULT)
    tables = _atlas_tables(root) if cortex not in CORTEX or (not name and Description.read(root).is_imported) else {}
    if not name and tables:
        return Atlas.own(store, None, min(tables.values()), subcortex)
    if own := next((path for label, path in tables.items() if label.casefold() == str(name).casefold()), None):
        return Atlas.own(store, None, own, subcortex)
    if built_in := next((label for label in CORTEX if label.casefold() == cortex.casefold()), None):
        return Atlas(store, built_in, subcortex=subcortex or joined)
    raise UsageError(
        f"There is no atlas {name}. Built in are {', '.join(CORTEX)}, and --subcortex adds Tian's. {root} has tables "
        f"for {', '.join(tables) or 'no other'}. Or give a label image, or a table alone with --atlas-labels."
        + (f" {pooling_routes([cortex])}" if four_s([cortex]) and not tables else "")
    )


def _atlas_tables(root: Path) -> dict[str, Path]:
    """By label, the tables of parcels that XCP-D or `mrgan import` left in a dataset."""
    folders = ("", "atlases/**/", "sourcedata/atlases/**/")
    files = (BidsFile(path) for folder in folders for path in sorted(root.glob(f"{folder}*_dseg.tsv")))
    return {file.atlas: file.path for file in files if file.atlas}


def find_dataset(root: Path, selection: RunFilter, atlas: Atlas) -> InputDataset:
    """Find the scans in a folder of preprocessed derivatives, from file names and the headers of a few tables.

    Parameters
    ----------
    root : Path
    selection : RunFilter
        The subjects, entities and space asked for.
    atlas : Atlas
        Decides which spaces and series can be read.

    Returns
    -------
    InputDataset
        Each acquisition once, in its best version and space. A run that cannot be used says why in `problem`.
        A folder with nothing usable is refused.
    """
    description = Description.read(root)
    unknown = [label for label in selection.subjects if not (root / f"sub-{label}").is_dir()]
    if unknown and any(root.glob("sub-*/")):
        raise refusals.unknown_subjects(root, unknown)
    listed = list_files(root, selection.subjects)
    found = [file for file in listed if kind_of(file) and selection.allows(file)]
    if not found:
        raise refusals.nothing_found(root, selection, listed)
    allowed = list(filter(selection.allows_space, found))
    fit = replace(_fit(atlas, allowed, selection), old_xcpd=description.has_old_xcpd)
    usable = list(filter(fit.accepts, allowed))
    if not usable:
        raise refusals.no_fit(refusals.scope(root, selection), found, fit, selection)
    ranking = _ranking(root, usable, fit)
    runs = _choose_runs(_without_joined(found), ranking, selection, Companions(listed))
    runs += _never_resampled(listed, selection)
    if idle := sorted(set(selection.subjects) - {run.name.partition("_")[0].removeprefix("sub-") for run in runs}):
        LOGGER.warning("No run was found for sub-%s.", ", sub-".join(idle))
    if atlas.table and not atlas.image:
        atlas = Atlas(atlas.store, fit.series[0].removesuffix(atlas.subcortex), atlas.table, None, atlas.subcortex)
    scans = _group_scans(runs, ranking.spaces)
    return InputDataset(root, description.pipeline(found), description.is_infant(listed), atlas, scans)


def _fit(atlas: Atlas, files: Sequence[BidsFile], selection: RunFilter) -> AtlasFit:
    fit = AtlasFit(atlas, _atlas_space(atlas, files, selection) if atlas.image and not atlas.is_dlabel else None)
    # Series are the last resort: they were denoised by rules other than those asked for.
    return fit if any(map(fit.accepts, files)) else replace(fit, series=_matching_series(atlas, files))


def _atlas_space(atlas: Atlas, files: Sequence[BidsFile], selection: RunFilter) -> str | None:
    """The space of a user's volume: from its name, or --space, or the only one that the data are in."""
    volumes = [file for file in files if kind_of(file) == "volume" and in_template(file)]
    spaces = sorted({file.full_space for file in volumes if file.full_space})
    if atlas.named_space or not atlas.image or not spaces:
        return atlas.named_space
    is_adult = "MNI152" in atlas.image.name
    in_doubt = (is_adult and "MNI152" not in spaces[0]) or (spaces[0].startswith(INFANT) and not selection.space)
    if len(spaces) > 1 or in_doubt:
        raise UsageError(
            f"Nothing says which space {atlas.image} is in, and the data are in {', '.join(spaces)}. Name its space "
            f"with --space, or in its file name as space-<name>. One named space-{FSL} is warped to {INFANT}."
        )
    if not selection.space:
        LOGGER.info("Taking %s to be in %s, like the data.", atlas.image.name, spaces[0])
    return spaces[0]


def _matching_series(atlas: Atlas, files: Sequence[BidsFile]) -> tuple[str, ...]:
    """The labels of the series in which the atlas's parcels can be identified, the closest match first."""
    by_label = _grouped((file for file in files if kind_of(file) in TABLES), lambda file: file.atlas or "")
    widths, unread, example = {}, [], None
    for label, tables in by_label.items():
        headers = _some_headers(tables)
        if any(atlas.find_columns(header, label) for header in headers.values()):
            widths[label] = min(map(len, headers.values()))
        elif not headers:
            unread.append(label)
        example = example or next(iter(headers.items()), None)
    likely = [
        label
        for label in unread
        if label in (atlas.label, f"4S{len(atlas.parcels) + FOUR_S_SUBCORTEX}Parcels") or len(by_label) == 1
    ]
    if example and not widths and not likely:
        raise unidentified(*example, atlas, list(by_label))
    best = sorted(widths, key=lambda label: (label != atlas.label, widths[label]))
    if best and (dropped := widths[best[0]] - len(atlas.parcels)) > 0:
        keep = (
            f"--atlas {best[0]} keeps them, with the subcortex" if best[0].startswith("4S") else "Its table omits them"
        )
        LOGGER.info(
            "Of the columns of %s, %d are not in %s, and are left out. %s.", best[0], dropped, atlas.label, keep
        )
    # A user's names may be a subset of a finer atlas's, so only the closest match is theirs.
    return tuple((best[:1] if atlas.table else best) or likely or unread[:1])


def _some_headers(tables: Sequence[BidsFile]) -> dict[Path, list[str]]:
    headers = {}
    for table in tables:
        try:
            headers[table.path] = read_header(table.path)[kind_of(table) == "matrix" :]
        except AppError:
            continue  # it fails later, as its own scan
        if len(headers) == _HEADERS_TRIED:
            break
    return headers


def _ranking(root: Path, usable: list[BidsFile], fit: AtlasFit) -> Ranking:
    if len({(file.space, file.version) for file in usable}) == 1:
        return Ranking.of(usable[:1], fit)
    # Every job of an array must make the same choice, so it rests on the names of all subjects' files.
    return Ranking.of([*usable, *filter(fit.accepts, functional_files(root))], fit)


def _without_joined(files: Sequence[BidsFile]) -> list[BidsFile]:
    """XCP-D writes its joined runs beside the single ones, without `run` and (except in 0.6.0) without `dir`."""
    joined = set()
    for file in (file for file in files if kind_of(file) == "series"):
        own = file.acquisition
        joined |= {drop_entities(own, "run"), drop_entities(own, "run", "dir")} - {own}
    return [file for file in files if kind_of(file) != "series" or file.acquisition not in joined]


def _choose_runs(
    found: Sequence[BidsFile], ranking: Ranking, selection: RunFilter, companions: Companions
) -> list[Run]:
    runs, passed_over = [], []
    for files in _grouped(found, lambda file: file.acquisition).values():
        options = sorted(filter(ranking.fit.accepts, filter(selection.allows_space, files)), key=ranking.place)
        if not options:
            problem = str(refusals.no_fit(files[0].run, files, ranking.fit, selection))
            runs.append(Run(files[0].run, kind_of(files[0]) or "volume", (), problem=problem))
            continue
        runs.append(_best(options, ranking, companions))
        # Single echoes beside a combined run are fMRIPrep's by-product, and no choice.
        rivals = [one for one in options if ("echo" in one.entities) == ("echo" in options[0].entities)]
        passed_over += [(options[0].path.name, one.path.name) for one in rivals if one.version != options[0].version][
            :1
        ]
    if passed_over:
        LOGGER.warning(
            "Found in several versions, of which one is read: %s, such as %s and not %s. --bids-filter-file chooses "
            "another. Separate acquisitions must differ in ses, task, acq, ce, dir or run.",
            counted(len(passed_over), "run"),
            *passed_over[0],
        )
    return runs


def _best(options: Sequence[BidsFile], ranking: Ranking, companions: Companions) -> Run:
    file, kind = options[0], kind_of(options[0]) or "volume"
    run = companions.pair(file, kind, is_warped=kind == "volume" and ranking.fit.is_warped(file))
    for rival in options:
        if rival.path not in run.data and ranking.place(rival) == ranking.place(file):
            return replace(run, problem=f"{file.path} and {rival.path.name} hold the same run. Leave only one.")
    return run


def _never_resampled(listed: Sequence[BidsFile], selection: RunFilter) -> list[Run]:
    """The runs of which there is only a confounds table, so that they too are accounted for."""
    known = {file.acquisition for file in listed if kind_of(file)}
    tables = (file for file in listed if file.entities.get("desc") == "confounds" and file.path.suffix == ".tsv")
    alone = {file.acquisition: file for file in tables if file.acquisition not in known and selection.allows(file)}
    return [Run(file.run, "volume", (), problem=refusals.no_bold(file)) for file in alone.values()]


def _group_scans(runs: Sequence[Run], spaces: Sequence[str]) -> tuple[Scan, ...]:
    scans = []
    for members in _grouped(runs, lambda run: drop_entities(run.name, "run", "dir", "part")).values():
        best = min(members, key=lambda run: spaces.index(run.space or "") if run.data else len(spaces))
        alike = [_unless_unlike(run, best) for run in sorted(members, key=lambda run: run.name)]
        scans.append(Scan(drop_entities(best.name, "run", "dir"), tuple(alike)))
    return tuple(sorted(scans, key=lambda scan: scan.name))


def _unless_unlike(run: Run, best: Run) -> Run:
    """Two templates give nearly the same parcel series, but a surface and a volume do not."""
    if not run.data or is_surface(run.space or "") == is_surface(best.space or ""):
        return run
    problem = f"It is not in {best.space} like the scan's other runs, and surfaces are not joined with volumes."
    return Run(run.name, run.kind, (), problem=problem)


def _grouped[T](items: Iterable[T], key: Callable[[T], str]) -> dict[str, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups
