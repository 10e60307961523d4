"""Telling the user what became of each scan."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence

from bids_mrgan.analysis.review import MANY_MISSING
from bids_mrgan.derivatives.records import ScanRecord
from bids_mrgan.errors import DataError
from bids_mrgan.scans.processing import Outcome
from bids_mrgan.scans.settings import ScanSettings
from bids_mrgan.wording import counted, some

LOGGER = logging.getLogger(__name__)
_SHOWN = 20  # messages of a kind: about a screenful


def summarize(outcomes: Sequence[Outcome], study: ScanSettings, done: str = "done") -> int:
    """Log every note, exclusion and failure, and return the exit code."""
    records = sorted((outcome.record for outcome in outcomes), key=lambda record: record.scan)
    for note, count in Counter(note for record in records for run in record.runs for note in run.notes).items():
        LOGGER.warning("%s (%s)", note, counted(count, "run"))
    dropped = [run for record in records if record.status == "done" for run in record.runs if run.status != "done"]
    log_some(logging.INFO, [f"The run {run.run} is left out. {run.reason}" for run in dropped])
    log_some(logging.INFO, [f"{r.scan} is excluded. {r.reason}" for r in records if r.status == "excluded"])
    log_some(logging.ERROR, [f"{r.scan} failed. {r.reason}" for r in records if r.status == "failed"])
    _warn_of_missing_parcels(records, study)
    statuses = Counter(record.status for record in records)
    tally = f"{statuses['done']} {done}, {statuses['excluded']} excluded, {statuses['failed']} failed"
    LOGGER.info("%s: %s.", counted(len(records), "scan"), tally)
    codes = {outcome.exit_code for outcome in outcomes} - {0}
    return DataError.exit_code if len(codes) > 1 else max(codes, default=0)


def _warn_of_missing_parcels(records: Sequence[ScanRecord], study: ScanSettings) -> None:
    counts = {record.scan: record.missing_parcels for record in records if record.missing_parcels}
    parcels = len(study.atlas.parcels) if counts else 0
    if many := {scan: count for scan, count in counts.items() if count > MANY_MISSING * parcels}:
        LOGGER.warning(
            "Up to %d of the %d parcels are missing in %s (%s). A parcel is missing if it has a signal in under "
            "--min-coverage %g of its extent, or if its supplied series is empty. Check the subject reports, the brain "
            "mask and the atlas's space.",
            *(max(many.values()), parcels, counted(len(many), "scan"), some(many, 3), study.min_coverage),
        )


def summarize_model(harmonized: int, skipped: Mapping[str, str], warnings: Sequence[str]) -> int:
    """Log what a stored model did, and return the exit code."""
    log_some(logging.WARNING, warnings)
    log_some(logging.ERROR, [f"{scan} is not harmonized: {reason}" for scan, reason in skipped.items()])
    if harmonized or skipped:
        LOGGER.info("Harmonized with the stored model: %s.", counted(harmonized, "scan"))
    return DataError.exit_code if skipped else 0


def log_some(level: int, messages: Sequence[str]) -> None:
    """Show the first few, and keep the rest in the log."""
    for number, message in enumerate(messages):
        LOGGER.log(level if number < _SHOWN else logging.DEBUG, "%s", message)
    if len(messages) > _SHOWN:
        LOGGER.log(level, "... and %d more, which are in logs/.", len(messages) - _SHOWN)
