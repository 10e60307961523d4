"""The one scale of every age axis."""

import numpy as np
import pytest

from bids_mrgan.reports.ages import conception, in_unit
from bids_mrgan.reports.style import age_axis, new_figure, styled
from bids_mrgan.stats.design import GESTATION


def drawn(years, unit, width):
    """Each age's place from 0 to 1, and the box of each tick's label, on an axis of `width` inches."""
    with styled():
        axes, ages = new_figure(2, width).subplots(), in_unit(np.array(years), unit)
        axes.plot(ages, ages)
        axes.get_xlim()  # as drawing some other things does, this settles the limits
        age_axis(axes, unit)
        axes.figure.draw_without_rendering()
        places = (axes.transData - axes.transAxes).transform(np.column_stack([ages, ages]))[:, 0]
        return places, [label.get_window_extent() for label in axes.get_xticklabels()]


@pytest.mark.parametrize(("unit", "oldest"), [("months", 8), ("years", 18)])
def test_newborns_have_room_beside_children(unit, oldest):
    places, _ = drawn([-0.25, 0.08, oldest], unit, 4)  # a linear axis gives 27 to 44 weeks under 4%
    assert places[1] - places[0] > 0.12 and conception(unit) == in_unit(-GESTATION, unit)


@pytest.mark.parametrize(
    ("years", "unit"),
    [
        ((-0.27, 0.1), "postmenstrual weeks"),
        ((0, 0.5), "months"),
        ((-0.25, 8), "months"),
        ((-0.25, 18), "years"),
        ((9, 11), "years"),
        ((6, 64), "years"),
        ((1, 1), "months"),
    ],
)
def test_an_axis_has_three_labels_or_more_and_none_touch(years, unit):
    _, boxes = drawn(years, unit, 2.5)
    assert len(boxes) >= 3 and all(box.count_overlaps(boxes) == 1 for box in boxes)
