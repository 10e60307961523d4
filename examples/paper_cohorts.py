"""Write a simulated study with the sizes and ages of the MR-GAN paper's four cohorts. See docs/paper.md.

The children and scanners are those of `mrgan demo`, as time series of its 48 phantom parcels. None of it is real.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from bids_mrgan.derivatives.names import func_dir
from bids_mrgan.derivatives.tsv import write_series
from bids_mrgan.files.atomic import write_json
from bids_mrgan.progress import progress
from bids_mrgan.simulate.cohort import REPETITION_TIME, SITES, simulate_series
from bids_mrgan.simulate.phantom import phantom

# Children, scans, and ages in months.
COHORTS = {
    "BCP": (305, 661, (0, 73)),
    "MAP": (79, 328, (0, 75)),
    "Calgary": (67, 156, (31, 85)),
    "Pixar": (61, 61, (42, 72)),
}


def draw_visits(rng: np.random.Generator) -> pd.DataFrame:
    rows = []
    for site, (children, scans, months) in COHORTS.items():
        counts = 1 + np.bincount(rng.integers(children, size=scans - children), minlength=children)
        for child, count in enumerate(counts):
            for visit, age in enumerate(np.sort(rng.uniform(*months, count)).round(2), 1):
                rows.append((f"sub-{site}{child}", f"ses-{visit}", site, age, "FM"[child % 2]))
    return pd.DataFrame(rows, columns=["participant_id", "session_id", "site", "age_months", "sex"])


def lay_out(target: Path) -> None:
    visits, parcels = draw_visits(np.random.default_rng(0)), phantom().table
    scanners = {cohort: site.name for cohort, site in zip(COHORTS, SITES, strict=True)}
    description = {"Name": "Simulated cohorts", "BIDSVersion": "1.10.0", "DatasetType": "derivative"}
    write_json(target / "dataset_description.json", description | {"GeneratedBy": [{"Name": "simulation"}]})
    visits.to_csv(target / "participants.tsv", sep="\t", index=False)
    parcels.to_csv(target / "atlas-Phantom_dseg.tsv", sep="\t", index=False)
    for child, session, site, months, _ in progress(visits.to_numpy(), "Writing", unit="scan"):
        run, series = f"{child}_{session}_task-rest", simulate_series(child, session, scanners[site], months)
        path = func_dir(target, run) / f"{run}_atlas-Phantom_timeseries.tsv"
        write_series(path, series, parcels["name"].tolist(), {"RepetitionTime": REPETITION_TIME})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", type=Path)
    lay_out(parser.parse_args().target)
