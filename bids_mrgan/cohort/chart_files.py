"""Where the growth charts' files go. Nothing here imports a numerical library."""

from pathlib import Path

from ..charts import CHART_FILE
from ..derivatives.names import func_dir, study_path

CENTILES_ENDING = "_centiles.tsv"


def chart_path(folder: Path) -> Path:
    return folder / CHART_FILE


def raw_chart_dir(out_dir: Path) -> Path:
    """A model's folder holds its chart. A study that is not harmonized has no model, and its chart stands alone."""
    return out_dir / "chart"


def holds_only_a_chart(folder: Path) -> bool:
    return chart_path(folder).is_file() and not (folder / "model.json").exists()


def centiles_path(root: Path, scan: str) -> Path:
    """One scan's centiles, from the participant level."""
    return func_dir(root, scan) / f"{scan}{CENTILES_ENDING}"


def drawings_path(out_dir: Path) -> Path:
    """What the subject reports draw of the group level's centiles."""
    return study_path(out_dir).with_name("subject_charts.json")
