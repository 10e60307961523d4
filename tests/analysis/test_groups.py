import numpy as np
import pandas as pd
import pytest

from bids_mrgan.analysis.groups import group_balances
from bids_mrgan.analysis.warnings import imbalances, processed_unlike
from bids_mrgan.inference.effect import Effect, EffectModel
from bids_mrgan.inference.measures import p_values


def study(sites, groups, lost, motion):
    people = [f"sub-{number}" for number in range(len(sites))]
    scans = pd.DataFrame({"site": sites, "cluster": people, "poor_quality": lost, "mean_fd": motion, "rule": ""})
    return scans.assign(status=np.where(lost, "excluded", "done")), pd.DataFrame({"group": groups})


def test_uneven_exclusion_is_named_with_the_p_that_mrgan_stats_gives():
    groups, sites = np.repeat(["patient", "control"], [162, 171]), np.resize([*"ABC"], 333)
    lost = np.isin(np.arange(333), [*range(17), *range(162, 168)])
    scans, table = study(sites, groups, lost, np.resize([0.1, 0.2], 333))
    (balance,) = group_balances(scans, table)
    fitted = EffectModel.of(Effect("group").within(table), table, sites, scans.cluster.to_numpy())
    assert balance.lost_p == pytest.approx(p_values(fitted, fitted.model, lost[:, None].astype(float))[0])
    assert [concern.finding for concern in imbalances(balance)] == [
        "Exclusion differs by group: 6 of 171 scans in control, 17 of 162 scans in patient."
    ]


@pytest.mark.parametrize(
    ("infants", "children", "differ"),
    [
        ({"head_radius": 35}, {"head_radius": 50}, False),
        ({"head_radius": 35}, {"head_radius": 35}, False),
        ({"head_radius": 35}, {"head_radius": 80}, True),
        ({"head_radius": 50}, {"head_radius": 35}, True),
        ({"head_radius": 35}, {"head_radius": 50, "fd_thresh": 0.5}, True),
    ],
)
def test_the_default_head_radius_of_each_age_is_no_difference_in_denoising(infants, children, differ):
    processing = [{"fd_thresh": 0.3} | own for own in (infants, children)]
    assert processed_unlike(pd.DataFrame({"infant": [True, False], "processing": processing})) == differ


def test_a_difference_in_motion_between_sites_is_not_put_down_to_their_groups():
    sites = np.repeat(["A", "B"], 200)
    groups = np.repeat(["patient", "control", "patient", "control"], [160, 40, 40, 160])
    motion = np.resize([0.1, 0.15, 0.2, 0.25], 400) + 0.3 * (sites == "A")
    (balance,) = group_balances(*study(sites, groups, np.zeros(400, bool), motion))
    assert balance.motion["patient"] > 2 * balance.motion["control"] and not any(imbalances(balance))
