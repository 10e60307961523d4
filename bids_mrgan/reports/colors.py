"""The colours and markers that all reports share. Importing them does not load matplotlib."""

from collections.abc import Iterable
from itertools import cycle

INK, GREY, BLUE, RED = "#1c2430", "#8a93a0", "#0072b2", "#d55e00"

# Okabe and Ito's colour-blind-safe set, then Paul Tol's. No palette keeps twenty colours apart for every
# reader, so each site has a marker as well.
PALETTE = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9"),
    *("#332288", "#999933", "#882255", "#44aa99", "#aa4499", "#117733", "#ddcc77", "#cc6677"),
    *("#6699cc", "#997700", "#004488", "#ee99aa", "#663333", "#777777"),
)
_MARKERS = "os^DvPX<>"
FEW_SITES = 8  # can be told apart in a cloud of dots; more need a row each


def site_colors(sites: Iterable[str]) -> dict[str, str]:
    return dict(zip(sorted(set(sites)), cycle(PALETTE)))


def site_markers(sites: Iterable[str]) -> dict[str, str]:
    return dict(zip(sorted(set(sites)), cycle(_MARKERS)))
