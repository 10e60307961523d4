"""Whether the participant level's atlas is that of --model. Nothing here loads a harmonizer, which may need torch."""

from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Self

from bids_mrgan.atlas.atlas import Atlas
from bids_mrgan.atlas.catalog import CORTEX, split_label
from bids_mrgan.cohort.chart_files import holds_only_a_chart
from bids_mrgan.errors import DataError
from bids_mrgan.harmonize.storage import read_model


@dataclass(frozen=True)
class ModelAtlas:
    """The atlas that the model or chart in `folder` was fitted on. One saved from Python may not record it."""

    folder: Path
    label: str | None
    names: list[str] | None

    @classmethod
    def read(cls, folder: Path) -> Self:
        if holds_only_a_chart(folder):
            from bids_mrgan.charts.storage import load_charts  # it brings SciPy

            stored = load_charts(folder).provenance
        else:
            found = read_model(folder)[0].get("provenance")
            stored = found if isinstance(found, dict) else {}
        label, names = stored.get("atlas"), stored.get("parcel_names")
        return cls(folder, label if isinstance(label, str) else None, names if isinstance(names, list) else None)

    def check(self, atlas: Atlas) -> None:
        """Refuse another atlas, with the flags that choose this one."""
        if self.label and self.label != atlas.label:
            raise self._refusal("atlas", self.label, atlas.label)
        # Of a built-in atlas the label says all, and its table may not have been downloaded yet.
        for stored, own in zip_longest(self.names, atlas.parcels.names) if atlas.table and self.names else ():
            if stored != own:
                raise self._refusal("parcel_names", stored, own)

    def _refusal(self, what: str, stored: str | None, own: str | None) -> DataError:
        cortex, subcortex = split_label(self.label or "")
        flags = f"--atlas {cortex}"
        if cortex not in CORTEX:
            flags = f"its study's --atlas and --atlas-labels (for XCP-D's or imported series, {flags})"
        added = f" --subcortex {subcortex}" if subcortex else ", without --subcortex"
        return DataError(
            f"The data would not match {self.folder}: {what} is {stored!r} in the model and {own!r} here. "
            f"Give {flags}{added}."
        )
