"""The record of each scan found: what became of it, why, and from which inputs and settings."""

import json
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal

from ..errors import DataError
from ..files.atomic import write_json
from .names import entity, record_path
from .rules import Rule, earlier_rule, rule_words
from .stamps import Stamps

FORMAT_VERSION = 1
Status = Literal["done", "excluded", "failed"]


@dataclass(frozen=True)
class RunRecord:
    """One run. `frames` leaves out dummy frames, `mean_fd` is in mm over them, and None means not known."""

    run: str
    status: Status
    reason: str = ""
    space: str | None = None
    repetition_time: float | None = None
    dummy_frames: int | None = None
    frames: int | None = None
    frames_kept: int | None = None
    seconds_kept: float | None = None
    mean_fd: float | None = None
    degrees_of_freedom: float | None = None
    notes: tuple[str, ...] = ()
    rule: Rule = ""


@dataclass(frozen=True)
class ScanRecord:
    """One scan. Its raw matrix is current if, and only if, `status` is `done`.

    `pipeline` is fMRIPrep, NiBabies, XCP-D or unknown. `infant` says that a pipeline or template for infants had a
    part in the dataset. `denoising` holds the settings as JSON values, with `strategy` = `input` for series that came
    denoised. `frames` counts every run, and the other figures only the runs used. `effective_frames` is how many
    independent frames the matrix is worth. `files` lists what was written, relative to the output folder.
    `rule` names the check that excluded the scan, and `reason` explains it.
    """

    scan: str
    status: Status
    reason: str = ""
    atlas: str = ""
    atlas_digest: str = ""
    space: str | None = None
    pipeline: str = "unknown"
    infant: bool = False
    denoising: dict[str, Any] = field(default_factory=dict)
    min_time: float | None = None
    min_coverage: float | None = None
    repetition_time: float | None = None
    frames: int | None = None
    frames_kept: int | None = None
    seconds_kept: float | None = None
    mean_fd: float | None = None
    degrees_of_freedom: float | None = None
    effective_frames: float | None = None
    missing_parcels: int | None = None
    runs: tuple[RunRecord, ...] = ()
    fingerprint: str = ""
    inputs: Stamps = field(default_factory=dict)
    files: tuple[str, ...] = ()
    rule: Rule = ""

    @property
    def left_out_for(self) -> str:
        """Why it is not done, in words that are the same for all scans that one rule excluded."""
        if self.status == "excluded":
            return rule_words(self.rule, self.min_time)
        return "an error in processing" if self.status == "failed" else ""

    @property
    def participant_id(self) -> str:
        return f"sub-{entity(self.scan, 'sub')}"

    @property
    def session_id(self) -> str | None:
        session = entity(self.scan, "ses")
        return session and f"ses-{session}"

    @property
    def task(self) -> str | None:
        return entity(self.scan, "task")


def write_record(root: Path, record: ScanRecord) -> None:
    """Write `record` into the output folder `root`, whole or not at all."""
    write_json(record_path(root, record.scan), {"format_version": FORMAT_VERSION, **asdict(record)})


def read_record(path: Path) -> ScanRecord:
    """Read one record. A damaged one comes back as a failed scan, so that it is listed and then redone."""
    try:
        stored = json.loads(path.read_bytes())
        newer = stored["format_version"] > FORMAT_VERSION
        if not newer:
            stored.setdefault("infant", stored.get("pipeline") == "NiBabies" or stored.get("space") == "MNIInfant")
            for part in (stored, *stored["runs"]):
                part.setdefault("rule", earlier_rule(part.get("reason", "")))
            runs = tuple(RunRecord(**_known(RunRecord, run)) for run in stored["runs"])
            return replace(ScanRecord(**_known(ScanRecord, stored)), runs=runs)
    except ValueError, KeyError, TypeError, AttributeError:
        reason = f"Its record, {path.name}, is damaged. Run the participant level again."
        return ScanRecord(path.name.removesuffix("_record.json"), "failed", reason)
    raise DataError(f"{path} was written by a newer release of bids_mrgan. Upgrade to read it.")


def read_records(root: Path, participant_id: str = "sub-*") -> list[ScanRecord]:
    """Every record in an output folder, or those of one participant, sorted by scan."""
    patterns = (f"{participant_id}/func/sub-*_record.json", f"{participant_id}/ses-*/func/sub-*_record.json")
    return sorted((read_record(path) for pattern in patterns for path in root.glob(pattern)), key=lambda r: r.scan)


def _known(kind: type, stored: dict[str, Any]) -> dict[str, Any]:
    names = {entry.name for entry in fields(kind)}
    return {key: tuple(value) if isinstance(value, list) else value for key, value in stored.items() if key in names}
