"""Everything that the group level has measured, gathered for the tables and the report."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from ..charts.chart import Placement
from ..charts.storage import Charts
from ..cohort.folds import NEVER
from ..cohort.study import Study
from ..harmonize.base import Harmonizer
from .centiles import HeldOut, calibration_table
from .metrics import Metrics, jackknife_margin
from .networks import Networks, Summary, mean_of_present, networks_of
from .quality import Quality, distances, outliers, qcfc_measures
from .trajectories import Curves, trajectories


@dataclass(frozen=True)
class Results:
    """`summaries` has `raw` and then each compared method. So has `metrics`, unless too few subjects are held out."""

    study: Study
    summaries: dict[str, Summary]
    quality: Quality
    metrics: dict[str, Metrics]
    models: dict[str, Harmonizer]
    charts: dict[str, Charts] = field(default_factory=dict)
    """For every method or, with --model, for its own alone."""
    held_out_charts: HeldOut | None = None

    @property
    def table(self) -> pd.DataFrame:
        return self.study.table

    @property
    def main_method(self) -> str:
        """The method whose matrices the user is most likely to take."""
        return next(iter(self.study.methods or self.study.compared), "raw")

    @property
    def labels(self) -> dict[str, str]:
        return {"raw": "Raw"} | {method: model.label for method, model in self.models.items()}

    @property
    def held_out(self) -> np.ndarray:
        """Which scans the metrics rest on."""
        return (self.table["fold"] != NEVER).to_numpy() & bool(self.metrics)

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
    def placements(self) -> dict[str, Placement]:
        scans = self.study.chart_scans
        return {method: charts.place(self.summaries[method].charted, scans) for method, charts in self.charts.items()}

    @cached_property
    def calibration(self) -> pd.DataFrame:
        """That of the charts of `study.charted_method`; empty if too few people could be held out."""
        held = self.held_out_charts
        return calibration_table(held.z, self.study.chart_scans) if held else pd.DataFrame()

    @property
    def new_site_gaps(self) -> dict[str, dict[str, list[float]]]:
        """The `HeldOut.gaps` of the sites that --add-sites brought in, unless `metrics` has them."""
        gaps = self.held_out_charts.gaps if self.held_out_charts else {}
        return {site: own for site, own in gaps.items() if not self.metrics or site not in self.metrics["raw"].gaps}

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
        scans = self.study.scans
        strength = mean_of_present(self.summaries["raw"].network_means.T)
        measured = {
            "held_out": self.held_out,
            "fold": (self.table["fold"] + 1).astype("Int64").where(self.held_out).array,
            "similarity": self.quality.similarity,
            "outlier": outliers(self.table, self.quality.similarity, strength),
        }
        return scans.table.join(pd.DataFrame(measured, index=scans.table.index[scans.used]))

    @cached_property
    def measures(self) -> dict[str, dict[str, float]]:
        """By method, the measures of harmonization.tsv."""
        measures = {method: dict(metrics.measures) for method, metrics in self.metrics.items()}
        for own in measures.values():
            before, chance = measures["raw"]["site_effect"], measures["raw"]["site_effect_chance"]
            own["site_effect_left"] = own["site_effect"] / before if before > chance else np.nan
            own["held_out_scans"] = float(self.held_out.sum())
        return measures | {"raw": measures.get("raw", {}) | self.qcfc}

    @cached_property
    def margins(self) -> dict[str, dict[str, float]]:
        """By method, half the 95% interval of each measure that has one."""
        margins = {}
        for method, metrics in self.metrics.items():
            left = np.divide(metrics.replicates["site_effect"], self.metrics["raw"].replicates["site_effect"])
            replicates = {**metrics.replicates, "site_effect_left": left}
            margins[method] = {name: jackknife_margin(values) for name, values in replicates.items()}
        return margins

    def compare(self, first: str, second: str, measure: str) -> int:
        """-1 if the method `first` is clearly lower in `measure`, 1 if clearly higher, and 0 if that is unclear."""
        one, other = self.metrics[first], self.metrics[second]
        difference = one.measures[measure] - other.measures[measure]
        margin = jackknife_margin(np.subtract(one.replicates[measure], other.replicates[measure]))
        return int(np.sign(difference)) if abs(difference) > margin else 0
