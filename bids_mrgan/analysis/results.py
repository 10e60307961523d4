"""Everything that the group level has measured, gathered for the tables and the report."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..atlas.parcels import Parcels
from ..cohort.study import Study
from .judge import Verdict
from .networks import WHOLE_BRAIN, Networks
from .quality import Quality, distances, outliers, qcfc_measures
from .summary import Summary, mean_of_present
from .trajectories import Curves, trajectories


def networks_of(parcels: Parcels) -> Networks:
    return Networks.of(parcels.networks or [WHOLE_BRAIN] * len(parcels))


@dataclass(frozen=True)
class ModelFacts:
    """What the report says about a model."""

    reference_site: str
    added_sites: list[str]
    protected: list[str]
    settings: dict[str, Any]
    history: list[dict[str, Any]]
    fit_on: tuple[str, str] | None
    is_idle: bool
    """Whether it has a network that changes nothing."""


@dataclass(frozen=True)
class Results:
    """`summaries` has `raw` and then each compared method. So has `verdicts`, unless too few subjects are held out."""

    study: Study
    summaries: dict[str, Summary]
    quality: Quality
    verdicts: dict[str, Verdict]
    models: dict[str, ModelFacts]

    @property
    def table(self) -> pd.DataFrame:
        return self.study.table

    @property
    def main_method(self) -> str:
        """The method whose matrices the user is most likely to take."""
        return next(iter(self.study.methods or self.study.compared), "raw")

    @cached_property
    def networks(self) -> Networks:
        return networks_of(self.study.parcels)

    @cached_property
    def sites(self) -> list[str]:
        return sorted(set(self.table["site"]))

    @cached_property
    def curves(self) -> list[Curves]:
        return trajectories(
            self.table,
            {method: summary.network_means for method, summary in self.summaries.items()},
            reference_site=self.study.reference_site,
            splits=self.study.traits[list(self.study.split_by)],
            adjust_motion=self.study.settings.adjust_motion,
        )

    @cached_property
    def site_pair_means(self) -> dict[str, np.ndarray]:
        """By method, (sites, pairs)."""
        members = [(self.table["site"] == site).to_numpy() for site in self.sites]
        return {
            method: np.array([mean_of_present(summary.network_means[rows]) for rows in members])
            for method, summary in self.summaries.items()
        }

    @cached_property
    def edge_lengths(self) -> np.ndarray:
        """In mm; NaN for an atlas without coordinates."""
        centroids = self.study.parcels.centroids
        return distances(np.array(centroids)) if centroids else np.full(len(self.quality.qcfc), np.nan)

    @cached_property
    def qcfc(self) -> dict[str, float]:
        return qcfc_measures(self.quality, self.edge_lengths)

    @cached_property
    def scans(self) -> pd.DataFrame:
        """Every scan found, with what was measured of those used."""
        roster = self.study.roster
        strength = mean_of_present(self.summaries["raw"].network_means.T)
        measured = {
            "held_out": self.table["held_out"].to_numpy() & bool(self.verdicts),
            "similarity": self.quality.similarity,
            "outlier": outliers(self.table, self.quality.similarity, strength),
        }
        return roster.table.join(pd.DataFrame(measured, index=roster.table.index[roster.used]))

    @cached_property
    def measures(self) -> dict[str, dict[str, float]]:
        """By method, the measures of harmonization.tsv."""
        measures = {method: dict(verdict.measures) for method, verdict in self.verdicts.items()}
        for own in measures.values():
            before = measures["raw"]["site_effect"]
            own["site_effect_left"] = (
                own["site_effect"] / before if before > measures["raw"]["site_effect_chance"] else np.nan
            )
            own["held_out_scans"] = float(self.table["held_out"].sum())
        return measures | {"raw": measures.get("raw", {}) | self.qcfc}
