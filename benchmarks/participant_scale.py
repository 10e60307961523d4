"""How the participant level grows with the number of scans, on simulated parcel series of 150 frames.

    python benchmarks/participant_scale.py [--scans 1200 12000] [--parcels 400]

Each scan of 400 parcels leaves about 3 MB in the temporary folder. Linux only.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
from participant import measure


def write_study(bids, scans, parcels):
    """Every scan is a link to one table, to spare the disk."""
    names, series = [f"parcel{number}" for number in range(parcels)], bids / "series.tsv"
    values = np.random.default_rng(0).standard_normal((150, parcels))
    np.savetxt(series, values, "%.6f", "\t", header="\t".join(names), comments="")
    rows = "".join(f"{number + 1}\t{name}\tnetwork{number % 17}\n" for number, name in enumerate(names))
    (bids / "parcels.tsv").write_text(f"index\tname\tnetwork\n{rows}")
    (bids / "task-rest_timeseries.json").write_text('{"RepetitionTime": 2}')
    for subject in (f"sub-{number:05}" for number in range(scans)):
        (bids / subject / "func").mkdir(parents=True)
        (bids / subject / "func" / f"{subject}_task-rest_atlas-Noise_timeseries.tsv").symlink_to(series)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scans", nargs="+", type=int, default=[300, 1200])
    parser.add_argument("--parcels", type=int, default=400)
    args = parser.parse_args()
    for scans in args.scans:
        with tempfile.TemporaryDirectory() as bids, tempfile.TemporaryDirectory() as out:
            write_study(Path(bids), scans, args.parcels)
            command = (Path(sys.executable).with_name("bids_mrgan"), bids, out, "participant")
            (seconds, peak), (again, _) = (measure(*command, "--atlas-labels", Path(bids, "parcels.tsv")) for _ in "12")
        print(
            f"{scans:6} scans {seconds:6.1f} s, {1000 * seconds / scans:.1f} ms each, {peak:.0f} MB; "
            f"rerun {again:.1f} s"
        )


if __name__ == "__main__":
    main()
