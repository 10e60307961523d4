"""`Transport`: the closed form as a harmonizer."""

from typing import Any

import numpy as np

from ...nn.memory import reusing_memory
from ..base import Harmonizer, Study
from ..chunks import refuse_infinite
from ..records import from_arrays, to_arrays
from ..storage import Arrays
from .fitting import ClosedForm


class Transport(Harmonizer):
    """Undo each site's blur, noise, artefact and mixing of signals, as far as the evidence goes.

    Every output is a valid correlation matrix. Covariates are used only in fitting.

    Parameters
    ----------
    reference_site : str, optional
        The site with the most scans, by default. Its scans pass unchanged.
    random_state : int
        Seeds the draws that measure sampling noise.
    """

    method = "transport"

    @reusing_memory()
    def _fit(self, study: Study) -> None:
        self.closed_form_ = ClosedForm.fit(study, self.random_state).with_mixings(study, self.random_state, {})

    def _add_site(self, study: Study) -> None:
        draft = self.closed_form_.draft_site(study, self.random_state)
        self.closed_form_ = self.closed_form_.with_site(study, draft, self.random_state)

    def _transform(
        self, fc: np.ndarray, rows: np.ndarray, sites: np.ndarray, covariates: np.ndarray, out: np.ndarray
    ) -> None:
        refuse_infinite(np.isinf(fc).any((1, 2)), rows)
        out[sites == 0] = fc[sites == 0]
        for site in np.unique(sites[sites > 0]):
            steps, scans = self.closed_form_.maps[site], fc[sites == site]
            out[sites == site] = steps.filling.restore(steps.measure(scans), scans)

    def _state(self) -> tuple[dict[str, Any], Arrays]:
        return {}, to_arrays(self.closed_form_)

    def _restore(self, details: dict[str, Any], arrays: Arrays) -> None:
        self.closed_form_ = from_arrays(ClosedForm, arrays)
        self.closed_form_.check(len(self.sites_), self.parcels_)
