"""Lay ABIDE I parcel time series out as a derivative that bids_mrgan reads. See docs/group.md.

The source folder holds timeseries.npz (a frames-by-parcels array for each participant_id), participants.tsv
(with site, age and tr) and parcels.tsv (index, name, network, x, y, z).
"""

import argparse
import shutil
from pathlib import Path

import numpy as np
import pandas as pd

from bids_mrgan.derivatives.names import func_dir
from bids_mrgan.derivatives.tsv import write_series
from bids_mrgan.files.atomic import write_json
from bids_mrgan.progress import progress


def lay_out(source: Path, target: Path, sites: list[str] | None = None) -> None:
    people = pd.read_csv(source / "participants.tsv", sep="\t", dtype=str, keep_default_na=False)
    people = people[people["site"].isin(sites)] if sites else people
    names = pd.read_csv(source / "parcels.tsv", sep="\t")["name"].tolist()
    description = {
        "Name": "ABIDE I",
        "BIDSVersion": "1.10.0",
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": "C-PAC"}],
    }
    write_json(target / "dataset_description.json", description)
    people.to_csv(target / "participants.tsv", sep="\t", index=False)
    shutil.copyfile(source / "parcels.tsv", target / "atlas-CC200_dseg.tsv")
    with np.load(source / "timeseries.npz") as series:
        for person in progress(people.to_dict("records"), "Writing", unit="scan"):
            run = f"{person['participant_id']}_task-rest"
            path = func_dir(target, run) / f"{run}_atlas-CC200_timeseries.tsv"
            # An empty parcel is all zeros, which bids_mrgan reads as missing.
            write_series(path, series[person["participant_id"]], names, {"RepetitionTime": float(person["tr"])})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("target", type=Path)
    parser.add_argument("--sites", nargs="+", help="only these sites")
    lay_out(**vars(parser.parse_args()))
