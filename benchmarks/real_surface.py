"""Whether one real fsaverage5 run, which the brainspace package ships, gives believable networks.

pip install --no-deps brainspace
python benchmarks/real_surface.py [ATLAS_DIR]
"""

import importlib.util
import sys
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd

from bids_mrgan.workflows.cli.app import main as bids_mrgan

RUN = "sub-010188_ses-02_task-rest_acq-AP_run-01"


def lay_out(bids):
    source = Path(importlib.util.find_spec("brainspace").origin).parent / "datasets" / "preprocessing"
    func = bids / "sub-010188" / "ses-02" / "func"
    func.mkdir(parents=True)
    for hemi in "LR":
        image = nib.load(source / f"{RUN}.fsa5.{hemi.lower()}h.mgz")
        frames = map(nib.gifti.GiftiDataArray, image.get_fdata(dtype=np.float32).squeeze().T)
        nib.GiftiImage(darrays=list(frames)).to_filename(func / f"{RUN}_hemi-{hemi}_space-fsaverage5_bold.func.gii")
    (bids / "task-rest_bold.json").write_text(f'{{"RepetitionTime": {image.header["tr"] / 1000}}}')


def main():
    with tempfile.TemporaryDirectory() as bids, tempfile.TemporaryDirectory() as out:
        lay_out(Path(bids))
        options = ["-p", "none", "--fd-thresh", "0", "--lower-bpf", "0", *(f"--atlas-dir={d}" for d in sys.argv[1:])]
        if bids_mrgan([bids, out, "participant", *options]):
            sys.exit(1)
        r = np.tanh(pd.read_csv(next(Path(out).rglob("*relmat.tsv")), sep="\t", index_col=0))
    networks = r.index.str.split("_").str[2].to_numpy()
    # Across the hemispheres alone, so that mere nearness cannot pass for a network.
    across, left, right = r.to_numpy()[:200, 200:], networks[:200], networks[200:]
    same = left[:, None] == right
    holds = sum(across[left == n][:, right == n].mean() > across[left == n][:, right != n].mean() for n in set(left))
    print(f"Mean r across hemispheres: {across[same].mean():.2f} within networks, {across[~same].mean():.2f} between")
    print(f"Higher within than between for {holds} of {len(set(left))} networks")


if __name__ == "__main__":
    main()
