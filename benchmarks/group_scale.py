"""The whole `group` command, beside a script that reads the matrices with pandas, runs neuroCombat and writes them.

    python benchmarks/group_scale.py --scans 1200 --sites 20 --effect scanner
    python benchmarks/group_scale.py --scans 1200 12000 --sites 20 --no-peer --folder /scratch
    python benchmarks/group_scale.py --study BIDS_DIR OUT_DIR --covariates group

Without --study the scans are simulated; 12,000 of 400 parcels need about 50 GB in the folder. With it, OUT_DIR is the
output of a participant level, and is copied. Other options go to the group level.
"""

import argparse
import contextlib
import io
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from neuroCombat import neuroCombat

from bids_mrgan.atlas.parcels import Parcels
from bids_mrgan.connectivity import fisher_z_matrix
from bids_mrgan.derivatives.dataset import start_output, write_parcels
from bids_mrgan.derivatives.names import matrix_path
from bids_mrgan.derivatives.records import ScanRecord, write_record
from bids_mrgan.derivatives.tsv import write_matrix

VISITS, NETWORKS, FRAMES = 3, 17, 500


def make_study(folder: Path, scans: int, sites: int, size: int, effect: str) -> None:
    """A participant-level output, written directly.

    Under "mixing" each site mixes the signals in its own way. Under "scanner" it adds an artefact and noise, at a
    strength that varies between scans, for which MR-GAN trains a network.
    """
    rng, out = np.random.default_rng(0), folder / "out"
    members = np.arange(size) * NETWORKS // size
    parcels = Parcels(
        "Simulated",
        tuple(range(1, size + 1)),
        tuple(f"Parcel{n}" for n in range(size)),
        tuple(f"Network{n}" for n in members),
        tuple(map(tuple, rng.uniform(-70, 70, (size, 3)).round(1).tolist())),
    )
    start_output(out, folder / "in")
    write_parcels(out, parcels)
    artefacts, mixings, rows = rng.normal(0.4, 0.2, (sites, size)), rng.normal(0, 0.06, (sites, NETWORKS, size)), []
    artefacts[0] = 0
    for number in range(scans):
        child, visit = divmod(number, VISITS)
        site, scan, strength = child % sites, f"sub-{child}_ses-{visit}_task-rest", rng.lognormal(0, 0.3)
        own = np.random.default_rng(child).normal(0, 0.1, (NETWORKS, size)) + np.eye(NETWORKS)[:, members]
        series = rng.normal(size=(FRAMES, NETWORKS)) @ (own + mixings[site] * (effect == "mixing"))
        series += rng.normal(0, 1.3, (FRAMES, size))
        if effect == "scanner":
            series += strength * (rng.normal(size=(FRAMES, 1)) + 2 * rng.normal(size=series.shape)) * artefacts[site]
        measures = {"mean_fd": rng.uniform(0.05, 0.4), "seconds_kept": FRAMES, "effective_frames": FRAMES}
        write_record(out, ScanRecord(scan, "done", atlas=parcels.label, **measures))
        write_matrix(matrix_path(out, scan, parcels.label), fisher_z_matrix([series]), parcels.names, {})
        age, sex = 2 * visit + rng.uniform(0, 2), "FM"[child // sites % 2]
        rows.append((f"sub-{child}", f"ses-{visit}", f"Site{site}", age, sex))
    (folder / "in").mkdir()
    table = pd.DataFrame(rows, columns=["participant_id", "session_id", "site", "age", "sex"])
    table.to_csv(folder / "in" / "participants.tsv", sep="\t", index=False)


def usual_script(out: Path) -> None:
    """What a researcher writes: read, neuroCombat with age and sex, and write."""
    scans = pd.read_csv(out / "group" / "scans.tsv", sep="\t").query("status == 'done'")
    files = [next(out.glob(f"{name.partition('_')[0]}/**/{name}_*stat-fisherz_relmat.tsv")) for name in scans["scan"]]
    frames = [pd.read_csv(file, sep="\t", index_col=0) for file in files]
    upper = np.triu_indices(len(frames[0]), 1)
    edges = np.nan_to_num([frame.to_numpy()[upper] for frame in frames])
    with contextlib.redirect_stdout(io.StringIO()):
        adjusted = neuroCombat(edges.T, scans[["site", "age", "sex"]], "site", ["sex"], ["age"])["data"].T
    for file, frame, own in zip(files, frames, adjusted, strict=True):
        matrix = np.zeros(frame.shape)
        matrix[upper] = own
        pd.DataFrame(matrix + matrix.T, frame.index, frame.columns).to_csv(file.with_suffix(".peer"), sep="\t")


def measure(*command: object) -> tuple[float, float, float]:
    """Seconds by the clock, seconds of processor time, and the peak memory in GB of the largest process."""
    start = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen([*map(str, command)], stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit("The command failed.")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 2**20


def compare(bids_dir: Path, out: Path, options: list[str], *, peer: bool) -> None:
    command = Path(sys.executable).with_name("bids_mrgan"), bids_dir, out, "group", *options
    (wall, cpu, memory), (again, _, _) = measure(*command), measure(*command)
    scans, page = len(pd.read_csv(out / "group" / "scans.tsv", sep="\t")), (out / "group.html").stat().st_size / 1e6
    print(
        f"{scans:,} scans: {wall:.0f} s ({cpu:.0f} s of CPU, {1000 * cpu / scans:.0f} ms a scan), "
        f"peak {memory:.2f} GB, page {page:.1f} MB, rerun {again:.0f} s",
        flush=True,
    )
    if peer:
        theirs = measure(sys.executable, __file__, "--usual-script", out)
        print(
            f"  the script: {theirs[0]:.0f} s ({theirs[1]:.0f} s of CPU), peak {theirs[2]:.2f} GB; "
            f"we are {theirs[0] / wall:.2f}x as fast"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scans", type=int, nargs="+", default=[150, 600])
    parser.add_argument("--sites", type=int, default=4)
    parser.add_argument("--parcels", type=int, default=400)
    parser.add_argument("--effect", choices=["mixing", "scanner"], default="mixing")
    parser.add_argument("--study", type=Path, nargs=2, metavar=("BIDS_DIR", "OUT_DIR"))
    parser.add_argument("--folder", type=Path, help="for the temporary study")
    parser.add_argument("--no-peer", action="store_true")
    parser.add_argument("--usual-script", type=Path, help=argparse.SUPPRESS)
    args, options = parser.parse_known_args()
    if args.usual_script:
        return usual_script(args.usual_script)
    for scans in [None] if args.study else args.scans:
        with tempfile.TemporaryDirectory(dir=args.folder) as name:
            folder = Path(name)
            if args.study:
                shutil.copytree(args.study[1], folder / "out")
            else:
                make_study(folder, scans, args.sites, args.parcels, args.effect)
            compare(args.study[0] if args.study else folder / "in", folder / "out", options, peer=not args.no_peer)
    return None


if __name__ == "__main__":
    main()
