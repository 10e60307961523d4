"""A small phantom brain and its atlas."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd

NETWORKS = ("VisCent", "DorsAttnA", "SomMotA", "SalVentAttnA", "ContA", "DefaultA")
PARCELS_PER_NETWORK = 8
_SHAPE, _VOXEL_MM = (14, 16, 12), 8.0


@dataclass(frozen=True)
class Phantom:
    """`labels` is the atlas volume, and `table` has each parcel's index, name, network and centroid in mm."""

    labels: np.ndarray
    affine: np.ndarray
    table: pd.DataFrame


@cache
def phantom() -> Phantom:
    """An ellipsoid, cut from back to front into networks, and around that axis into parcels."""
    centre = (np.array(_SHAPE) - 1) / 2
    offsets = np.moveaxis(np.indices(_SHAPE), 0, -1) - centre
    inside = np.square(offsets / centre).sum(-1) <= 1
    x, y, z = offsets[inside].T
    slab = np.argsort(np.argsort(y, kind="stable")) * len(NETWORKS) // len(y)
    wedge = ((np.arctan2(x, z) + np.pi) / (2 * np.pi) * PARCELS_PER_NETWORK).astype(int) % PARCELS_PER_NETWORK
    labels = np.zeros(_SHAPE, np.int16)
    labels[inside] = 1 + slab * PARCELS_PER_NETWORK + wedge
    affine = np.diag([_VOXEL_MM] * 3 + [1.0])
    affine[:3, 3] = -centre * _VOXEL_MM
    table = pd.DataFrame(offsets[inside] * _VOXEL_MM, columns=list("xyz")).groupby(labels[inside]).mean().round(1)
    table = table.rename_axis("index").reset_index()
    table.insert(1, "name", [f"{network}_{n + 1}" for network in NETWORKS for n in range(PARCELS_PER_NETWORK)])
    table.insert(2, "network", np.repeat(NETWORKS, PARCELS_PER_NETWORK))
    return Phantom(labels, affine, table)
