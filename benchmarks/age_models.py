"""The age models of `mrgan evaluate` at 400 parcels, on simulated matrices.

Ridge stands beside scikit-learn's RidgeCV with the same penalties and subject folds, and beside its quicker
leave-one-scan-out mode, which repeat visits would mislead. BC-GCN stands beside the same network written with
convolutions, as it is published.
"""

import numpy as np
import torch
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import GroupKFold
from timing import seconds
from torch import nn

from bids_mrgan.evaluate import bcgcn, ridge
from bids_mrgan.nn.memory import reusing_memory

PARCELS = 400


class PlainPath(nn.Module):
    def __init__(self, inputs):
        super().__init__()
        self.rows, self.own = nn.Conv2d(inputs, 16, (1, PARCELS)), nn.Conv2d(inputs, 16, 1)
        self.gate = nn.Sequential(nn.Linear(16, 4, False), nn.ReLU(), nn.Linear(4, 16, False), nn.Sigmoid())

    def forward(self, edges):
        ends = self.rows(edges)
        paths = ends + ends.mT
        return (paths * self.gate(paths.mean((2, 3)))[..., None, None] + self.own(edges)).relu()


def report(what, ours, theirs):
    print(f"{what}: ours {ours:.3f} s, peer {theirs:.3f} s, {theirs / ours:.1f}x")


@reusing_memory()  # as in training, and for the peers too
def main(scans=300):
    rng = np.random.default_rng(0)
    ages, subjects = rng.uniform(0, 800, scans), np.arange(scans) // 2
    fc = rng.standard_normal((scans, PARCELS, PARCELS), np.float32) / 10 + np.float32(ages / 8000)[:, None, None]
    edges = fc[:, *np.triu_indices(PARCELS, 1)]
    penalties, folds = ridge.PENALTIES * edges.var(0).sum(), list(GroupKFold(ridge.FOLDS).split(ages, groups=subjects))
    ours = seconds(lambda: ridge.Ridge().fit(fc, ages, subjects), 2)
    report(f"Ridge, {scans} scans, subject folds", ours, seconds(lambda: RidgeCV(penalties, cv=folds).fit(edges, ages)))
    report("  against leave-one-scan-out", ours, seconds(lambda: RidgeCV(penalties).fit(edges, ages), 2))

    pooling = nn.Conv2d(16, 64, (1, PARCELS)), nn.ReLU(), nn.Conv2d(64, 256, (PARCELS, 1)), nn.ReLU()
    plain = nn.Sequential(*map(PlainPath, (1, 16, 16)), *pooling, nn.Flatten(), nn.Linear(256, 1))
    network, batch = bcgcn.Network(PARCELS), torch.from_numpy(fc[:12])
    size = bcgcn.PASS_VALUES["cpu"] // PARCELS**2
    ours = seconds(lambda: [network(part).sum().backward() for part in batch.split(size)], 3)
    report("BC-GCN, 12 scans forward and backward", ours, seconds(lambda: plain(batch[:, None]).sum().backward(), 2))


if __name__ == "__main__":
    main()
