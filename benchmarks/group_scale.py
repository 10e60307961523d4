"""Time and peak memory of the whole `group` command as the study grows, on simulated scans of 400 parcels.

    python benchmarks/group_scale.py --scans 1200 12000 --sites 20 --folder /scratch

12,000 scans need about 35 GB in the folder. To save more, the raw matrices are links to 60 distinct ones for each
site, so they are read from the page cache, where a real study's would come from the disk.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from bids_mrgan.atlas.parcels import Parcels
from bids_mrgan.connectivity import fisher_z_matrix
from bids_mrgan.derivatives.dataset import start_output, write_parcels
from bids_mrgan.derivatives.names import matrix_path
from bids_mrgan.derivatives.records import ScanRecord, write_record
from bids_mrgan.derivatives.tsv import write_matrix

DISTINCT, VISITS, SIZE, NETWORKS = 60, 3, 400, 17


def make_study(folder: Path, scans: int, sites: int) -> None:
    """A participant-level output, written directly."""
    rng, out = np.random.default_rng(0), folder / "out"
    members = np.arange(SIZE) * NETWORKS // SIZE
    parcels = Parcels(
        "Simulated",
        tuple(range(1, SIZE + 1)),
        tuple(f"Parcel{n}" for n in range(SIZE)),
        tuple(f"Network{n}" for n in members),
        tuple(map(tuple, rng.uniform(-70, 70, (SIZE, 3)).round(1).tolist())),
    )
    start_output(out, folder / "in")
    write_parcels(out, parcels)
    artefacts, rows = rng.normal(0, 0.4, (sites, SIZE)), []
    for number in range(scans):
        child, visit = divmod(number, VISITS)
        site, scan = child % sites, f"sub-{child}_ses-{visit}_task-rest"
        source = folder / "distinct" / f"{site}-{rng.integers(DISTINCT)}.tsv"
        if not source.exists():
            shared = rng.normal(size=(500, NETWORKS))[:, members] + rng.normal(size=(500, 1)) * artefacts[site]
            write_matrix(source, fisher_z_matrix([shared + rng.normal(0, 1.3, (500, SIZE))]), parcels.names, {})
        measures = {"mean_fd": rng.uniform(0.05, 0.4), "seconds_kept": rng.uniform(200, 600)}
        write_record(out, ScanRecord(scan, "done", atlas=parcels.label, **measures))
        matrix_path(out, scan, parcels.label).hardlink_to(source)
        rows.append(
            (f"sub-{child}", f"ses-{visit}", f"Site{site}", 2 * visit + rng.uniform(0, 2), rng.choice(["F", "M"]))
        )
    (folder / "in").mkdir()
    table = pd.DataFrame(rows, columns=["participant_id", "session_id", "site", "age", "sex"])
    table.to_csv(folder / "in" / "participants.tsv", sep="\t", index=False)


def measure(folder: Path, options: list[str]) -> tuple[float, float, float]:
    """Seconds by the clock, seconds of processor time, and the peak memory in GB of the largest process."""
    command = [Path(sys.executable).with_name("bids_mrgan"), folder / "in", folder / "out", "group", *options]
    start = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit("The group level failed.")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scans", type=int, nargs="+", default=[150, 600])
    parser.add_argument("--sites", type=int, default=4)
    parser.add_argument("--method", default="mrgan")
    parser.add_argument("--folder", type=Path, help="for the temporary study")
    args, options = parser.parse_known_args()
    costs = []
    for scans in args.scans:
        with tempfile.TemporaryDirectory(dir=args.folder) as name:
            make_study(folder := Path(name), scans, args.sites)
            (wall, cpu, memory), (again, _, _) = (
                measure(folder, ["--method", args.method, *options]) for _ in range(2)
            )
            page = (folder / "out" / "group.html").stat().st_size / 1e6
        costs.append(cpu / scans)
        print(
            f"{scans:,} scans: {wall:.0f} s ({cpu:.0f} s of CPU), peak {memory:.2f} GB, page {page:.1f} MB, "
            f"rerun {again:.0f} s; CPU per scan {costs[-1] / costs[0]:.2f}x the first size's",
            flush=True,
        )


if __name__ == "__main__":
    main()
