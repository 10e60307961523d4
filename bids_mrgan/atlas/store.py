"""The folder of atlas files, filled on first use."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path

import pooch

from ..errors import DataError, MissingInputError
from ..files.atomic import atomic
from ..files.reading import reading
from .files import COHORT_WARPS, Download

LOGGER = logging.getLogger(__name__)
_FETCH = "On a machine with a network, run `mrgan atlas DIR`; then give --atlas-dir DIR."
_FETCH_WARP = (
    "The adult atlas cannot be laid on MNIInfant without this warp. On a machine with a network, run "
    "`mrgan atlas DIR --for BIDS_DIR`, then give --atlas-dir DIR; or set TEMPLATEFLOW_HOME to a folder that has it; "
    "or run NiBabies again with --cifti-output or --output-spaces MNI152NLin6Asym."
)


@dataclass(frozen=True)
class AtlasStore:
    """`mirror` is the address of a copy of an atlas folder, to download from in place of the publishers."""

    folder: Path
    templateflow: Path | None = None
    mirror: str | None = None
    offline: bool = False

    @classmethod
    def at(cls, folder: Path | None = None) -> AtlasStore:
        """The store in `folder`, or where the environment says."""
        setting = os.environ.get
        return cls(
            Path(folder or setting("BIDS_MRGAN_ATLAS_DIR") or pooch.os_cache("bids_mrgan")).absolute(),
            Path(setting("TEMPLATEFLOW_HOME") or pooch.os_cache("templateflow")).absolute(),
            setting("BIDS_MRGAN_MIRROR"),
            setting("BIDS_MRGAN_OFFLINE", "0") not in ("", "0"),
        )

    def fetch(self, file: Download, remedy: str = _FETCH) -> Path:
        """The checked local copy of `file`. One that is absent or damaged is downloaded."""
        path = self.folder / file.name
        if path.is_file() and _is_intact(path, file):
            return path
        error, state = (DataError, "is damaged") if path.is_file() else (MissingInputError, "is missing")
        obstacle = self._obstacle(path) or self._download(file, path)
        if obstacle:
            raise error(f"The atlas file {path} {state}, and {obstacle}. {remedy}")
        return path

    def cohort_warp(self, cohort: str) -> Path:
        """The transform that brings MNI152NLin6Asym onto an MNIInfant cohort."""
        if cohort not in COHORT_WARPS:
            raise DataError(f"MNIInfant has cohorts 1 to {len(COHORT_WARPS)}, not {cohort}. Check the file names.")
        file = COHORT_WARPS[cohort]
        # TemplateFlow looks after its own folder, in which a file not yet fetched is empty.
        if self.templateflow and (path := self.templateflow / file.name).is_file() and path.stat().st_size:
            return path
        return self.fetch(file, _FETCH_WARP)

    def _obstacle(self, path: Path) -> str | None:
        if self.offline:
            return "BIDS_MRGAN_OFFLINE forbids a download"
        nearest = next(folder for folder in path.parents if folder.exists())
        return None if os.access(nearest, os.W_OK) else f"{nearest} is read-only"

    def _download(self, file: Download, path: Path) -> str | None:
        """Download `file`, or say why not."""
        url = f"{self.mirror.rstrip('/')}/{file.name}" if self.mirror else file.url
        LOGGER.info("Downloading %s", file.name)
        try:
            with atomic(path) as draft:
                pooch.HTTPDownloader(progressbar=path.suffix == ".h5", chunk_size=1 << 16)(url, str(draft), None)
                if not _is_intact(draft, file):
                    raise DataError
        except DataError:
            return f"what {url} sent has the wrong checksum"
        except OSError as error:  # those of requests included
            LOGGER.debug("The download failed: %s", error)
            return f"its download from {url} failed ({error.strerror or type(error).__name__})"
        return None


def _is_intact(path: Path, file: Download) -> bool:
    with reading(path):
        return pooch.file_hash(str(path), file.algorithm) == file.checksum
