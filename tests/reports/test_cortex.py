from dataclasses import replace

import numpy as np
import pytest
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize

from bids_mrgan.atlas.atlas import Atlas
from bids_mrgan.atlas.parcels import Parcels
from bids_mrgan.atlas.store import AtlasStore
from bids_mrgan.atlas.surface import load_surface
from bids_mrgan.reports.cortex import Brain
from bids_mrgan.reports.style import new_figure


@pytest.fixture
def store(shared):
    return AtlasStore(shared / "atlas", offline=True)


def drawn(brain, values):
    panels = new_figure(2).subplots(1, len(brain.views))
    brain.draw(panels, values, ScalarMappable(Normalize(-1, 1), "bwr"))
    return dict(zip(brain.views, panels, strict=True))


@pytest.mark.parametrize("cortex", ["Schaefer100", "Schaefer400", "MyersLabonte", "Tu326"])
def test_each_parcel_lies_on_the_mesh_where_its_centroid_says(store, cortex):
    parcels = Atlas(store, cortex).parcels
    centroids = np.array(parcels.centroids)
    for side, sign in zip(load_surface(parcels, store), (-1, 1), strict=True):
        numbers = np.unique(side.numbers[side.numbers > 0])
        centres = np.array([side.points[side.numbers == number].mean(0) for number in numbers])
        assert np.mean(np.sign(centroids[numbers - 1, 0]) == sign) > 0.98
        assert all(np.corrcoef(centres[:, axis], centroids[numbers - 1, axis])[0, 1] > 0.93 for axis in (1, 2))


def test_the_left_frontal_lobe_is_drawn_on_the_left_at_the_front_and_the_subcortex_as_dots(store):
    parcels = Atlas(store, "Schaefer100", subcortex="Tian16").parcels
    x, y, _ = np.array(parcels.centroids).T
    panels = drawn(Brain(parcels, load_surface(parcels, store)), np.where((x < 0) & (y > 30), 1, np.nan))
    red = {
        view: np.nonzero(np.ptp(axes.images[0].get_array()[..., :3], axis=2) > 127)[1]
        for view, axes in panels.items()
        if axes.images
    }
    assert red["Left lateral"].max() < 320 < red["Left medial"].min()
    assert not len(red["Right lateral"]) and not len(red["Right medial"])
    assert len(panels["Subcortex, from above"].collections[0].get_offsets()) == 16


def test_without_the_mesh_or_for_another_atlas_parcels_are_dots(store, tmp_path):
    parcels = Atlas(store, "Schaefer100").parcels
    assert load_surface(parcels, AtlasStore(tmp_path, offline=True)) is None
    assert load_surface(replace(parcels, names=parcels.names[::-1]), store) is None
    panels = drawn(Brain(parcels), np.sign(np.array(parcels.centroids)[:, 0]))
    assert [len(axes.collections[0].get_offsets()) for axes in panels.values()] == [50, 100, 50]
    assert (panels["Right"].collections[0].get_facecolors()[:, 2] == 0).all()
    assert Brain(Parcels("Own", (1, 2, 3), ("a", "b", "c"))).views == []
