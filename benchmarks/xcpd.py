"""Our denoising beside XCP-D's function for it, on real confounds tables. `xcp_d.utils.utils` must be importable.

    python benchmarks/xcpd.py CONFOUNDS.tsv [CONFOUNDS.tsv ...] [--tr 2]

The voxels are simulated: networks, noise, and artefacts that follow the table. XCP-D denoises voxels, which are then
averaged; we average first. It is given the table's own columns and FD, so nothing of ours goes into its side.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from xcp_d.utils.utils import denoise_with_nilearn

from bids_mrgan.denoise.clean import clean
from bids_mrgan.denoise.plan import plan_denoising
from bids_mrgan.denoise.settings import Denoising
from bids_mrgan.files.numeric import read_numeric

PARCELS, VOXELS = 100, 10
MOTION = [f"{kind}_{axis}" for kind in ("trans", "rot") for axis in "xyz"]
TISSUES = ["global_signal", "csf", "white_matter"]


def expanded(names):
    return [name + ending for name in names for ending in ("", "_derivative1", "_power2", "_derivative1_power2")]


STRATEGIES = {"24P": expanded(MOTION), "27P": expanded(MOTION) + TISSUES, "36P": expanded(MOTION + TISSUES)}


def simulate(table, rng):
    artefacts = table[STRATEGIES["36P"]].pipe(lambda own: (own - own.mean()) / own.std()).to_numpy()
    sources = np.column_stack([rng.standard_normal((len(table), 7)), artefacts / 3])
    shared = np.repeat(sources @ rng.standard_normal((sources.shape[1], PARCELS)), VOXELS, axis=1)
    return 1000 + shared + 5 * rng.standard_normal(shared.shape)


def parcel_means(voxels):
    return voxels.reshape(len(voxels), PARCELS, VOXELS).mean(2)


def compare(path, tr, strategy, upper):
    """Whether the same frames are kept, and the largest difference in r: as it is, and with scaled regressors."""
    table, settings = pd.read_csv(path, sep="\t").fillna(0), Denoising(strategy, dummy_scans=0, upper_bpf=upper)
    voxels, kept = simulate(table, np.random.default_rng(0)), table.framewise_displacement.to_numpy() <= 0.3
    plan = plan_denoising(read_numeric(path), len(table), tr, settings)
    ours, confounds = np.corrcoef(clean(parcel_means(voxels), plan).T), table[STRATEGIES[strategy]]
    gaps = []
    for regressors in (confounds, confounds / confounds.std()):
        theirs = denoise_with_nilearn(voxels, regressors, None, kept, upper, settings.lower_bpf, 2, tr, 1)
        gaps.append(np.abs(ours - np.corrcoef(parcel_means(theirs[kept]).T)).max())
    return (
        f"same frames {(plan.kept == kept).all()}, r within {gaps[0]:.1e}, or {gaps[1]:.1e} if it scales its regressors"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path, nargs="+")
    parser.add_argument("--tr", type=float, default=2)
    args = parser.parse_args()
    warnings.simplefilter("ignore")  # nilearn's
    for path in args.tables:
        print(path.name)
        for strategy in STRATEGIES:
            for upper in (0, 0.08):
                print(f"  {strategy}, low-pass {upper or 'off'}: {compare(path, args.tr, strategy, upper)}")


if __name__ == "__main__":
    main()
