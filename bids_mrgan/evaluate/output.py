"""The files and the summary of one evaluation."""

import re
from dataclasses import asdict
from pathlib import Path

import pandas as pd
import polars as pl

from .. import __version__
from ..cohort.models import digest
from ..cohort.output import GroupOutput, load_group
from ..derivatives.superseded import set_aside
from ..derivatives.tsv import write_frame
from ..files.reading import read_json
from ..wording import some
from .prediction import Predictions
from .scores import score
from .settings import PROTOCOLS, Evaluation
from .split import ages_in_days

_KINDS = ("predictions", "scores")


def default_name(settings: Evaluation) -> str:
    """Readable, and different for any other settings."""
    train, test = (re.sub(r"[^A-Za-z0-9+]", "", "+".join(s))[:40] for s in (settings.train_sites, settings.test_sites))
    return f"train-{train}_test-{test}_model-{settings.model}_id-{digest(asdict(settings))[:6]}"


def write_results(out_dir: Path, name: str, group: GroupOutput, settings: Evaluation, predictions: Predictions) -> str:
    """Write evaluate/<name>_scores.tsv and <name>_predictions.tsv, and return a summary to print."""
    train, test = group.table.iloc[predictions.train], group.table.iloc[predictions.test]
    ages = ages_in_days(test)
    scores = score(predictions.days, ages, test["subject"].to_numpy())
    sidecar = {
        "Description": f"Cross-site age prediction, in days. {PROTOCOLS[settings.protocol]}",
        "Sources": ["bids::group/study.json"],
        "StudyId": group.key,
        "Settings": asdict(settings),
        "Harmonizers": asdict(group.training),
        "Train": _describe(train),
        "Test": _describe(test),
        "SoftwareVersion": __version__,
    }
    by_scan = pl.DataFrame({"scan": test["scan"].tolist(), "age_days": ages, **predictions.days})
    by_method = pl.DataFrame(scores.assign(model=settings.model, protocol=settings.protocol).to_dict("list"))
    paths = [out_dir / "evaluate" / f"{name}_{kind}.tsv" for kind in _KINDS]
    paths[1].unlink(missing_ok=True)  # so that older scores never stand beside newer predictions
    for path, frame in zip(paths, (by_scan, by_method), strict=True):
        write_frame(path, frame.with_columns(pl.col(pl.Float64).round(2)), sidecar)
    sides = [
        f"{verb} on {len(scans)} scans of {scans['subject'].nunique()} subjects at {some(scans['site'].unique())}"
        for verb, scans in (("Trained", train), ("Tested", test))
    ]
    return "\n".join([*sides, "", *_lines(scores), "", PROTOCOLS[settings.protocol], f"Written to {paths[1]}"])


def set_outdated_aside(out_dir: Path) -> list[str]:
    """Move the results that were made from another study than the group level's present one, and name them."""
    folder, moved = out_dir / "evaluate", []
    sidecars = [path for kind in _KINDS for path in folder.glob(f"*_{kind}.json")]
    key = load_group(out_dir).key if sidecars else None
    for sidecar in sidecars:
        if (own := read_json(sidecar).get("StudyId")) != key:
            set_aside([sidecar.with_suffix(".tsv"), sidecar], folder, folder / "superseded" / digest(own))
            moved.append(sidecar.with_suffix(".tsv").name)
    return moved


def _describe(scans: pd.DataFrame) -> dict[str, object]:
    days = ages_in_days(scans)
    return {
        "sites": sorted(set(scans["site"])),
        "scans": len(scans),
        "subjects": int(scans["subject"].nunique()),
        "age_days": [days.min(), days.max()],
    }


def _lines(scores: pd.DataFrame) -> list[str]:
    lines = [f"{'method':<10} {'MAE in days (95% interval)':<30} gain over raw"]
    for method, mae, low, high, gain, least, most in scores.itertuples(index=False):
        against = "" if method in ("constant", "raw") else f"{gain:+.1f} ({least:+.1f} to {most:+.1f})"
        lines.append(f"{method:<10} {f'{mae:.1f} ({low:.1f} to {high:.1f})':<30} {against}".rstrip())
    return lines
