"""How often the group level asks about an unused column, on ABIDE's real scans. See docs/accuracy.md.

Each trial draws participants from three of the six largest sites, and makes up columns that are uneven over them:
groups in half of the trials, and measurements in the others. One column may have an effect planted, as a shift in z.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from bids_mrgan.cohort.unprotected import linked_to_connectivity, uneven_columns
from bids_mrgan.connectivity import fisher_z_matrix

SHARES = np.array([0.15, 0.45, 0.75])  # of patients, at the three sites
# Where the effect is, its size, and the number of columns without one.
CASES = [("none", 0, 1), ("none", 0, 20), ("network", 0.1, 0), ("network", 0.2, 0), ("network", 0.2, 20)]
CASES += [("30 parcels", 0.1, 0), ("30 parcels", 0.2, 0), ("everywhere", 0.05, 0), ("everywhere", 0.1, 0)]


def is_asked(table: pd.DataFrame, fc: np.ndarray, networks: np.ndarray, columns: dict[str, np.ndarray]) -> bool:
    texts, covariates = pd.DataFrame(columns).astype(str), table[["age", "sex"]]
    uneven = uneven_columns(texts, (), table, covariates)
    return bool(uneven and linked_to_connectivity(uneven, table, covariates, fc.__getitem__, list(networks)))


def trial(seed: int, table: pd.DataFrame, fc: np.ndarray, networks: np.ndarray, size: int, case: tuple) -> bool:
    rng, (where, shift, idle) = np.random.default_rng(seed), case
    sites = rng.permutation(table["site"].value_counts().index[:6])[:3]
    rows = rng.permutation(np.flatnonzero(table["site"].isin(sites)))[:size]
    table, fc = table.iloc[rows].reset_index(drop=True), fc[rows]
    share = SHARES[table["site"].factorize()[0]]
    # A measurement has the site means and about the spread of a group's indicator.
    columns = [rng.normal(share, 0.43) if seed % 2 else rng.random(size) < share for _ in range(idle + bool(shift))]
    members = {
        "network": networks == rng.choice(networks[networks != "Other"]),
        "30 parcels": rng.permutation(len(networks)) < 30,
    }.get(where, np.ones(len(networks), dtype=bool))
    fc[:, np.outer(members, members)] += shift * columns[0][:, None]
    return is_asked(table, fc, networks, {f"c{n}": values for n, values in enumerate(columns)})


def main(source: Path, trials: int) -> None:
    table = pd.read_csv(source / "participants.tsv", sep="\t")
    table = table.assign(dataset="ABIDE", cluster=table["participant_id"])
    with np.load(source / "timeseries.npz") as series:
        fc = np.array([fisher_z_matrix([series[label].astype(float)]) for label in table["participant_id"]])
    networks = pd.read_csv(source / "parcels.tsv", sep="\t")["network"].to_numpy()
    print("effect", "shift", "idle columns", "asked, with 60 scans", "with 180", sep="\t")
    for case in CASES:
        rates = [np.mean([trial(n, table, fc, networks, size, case) for n in range(trials)]) for size in (60, 180)]
        print(*case, *(f"{rate:.1%}" for rate in rates), sep="\t", flush=True)
    print("All of ABIDE, with its real diagnosis:", is_asked(table, fc, networks, {"dx": table["diagnosis"]}))
    rng, asked = np.random.default_rng(0), []
    for _ in range(trials // 10):
        # Half of the sites keep a third of their patients, and the others a third of their controls.
        thinned = (table["diagnosis"] == "ASD") == (rng.permutation(20) < 10)[table["site"].factorize()[0]]
        rows = np.flatnonzero(~thinned | (rng.random(len(table)) < 1 / 3))
        own = table.iloc[rows].reset_index(drop=True)
        asked.append(is_asked(own, fc[rows], networks, {"dx": own["diagnosis"]}))
    print(f"The same, thinned to be uneven (about {len(rows)} scans): {sum(asked)} of {len(asked)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="the folder of ABIDE's files, as in docs/import.md")
    parser.add_argument("--trials", type=int, default=200)
    main(**vars(parser.parse_args()))
