"""Advice and evidence for the warnings from reading the study, which are plain sentences."""

import re

from ...analysis.warnings import Concern

# By a pattern in the warning: what to do, unless it says so itself, and the part of the page that shows it.
_ADVICE = {
    "^Left out for being processed": ("", "scans-excluded"),
    "^Left out for being a copy": ("Check whose scan it is, and correct the dataset.", "scans-excluded"),
    "^Left out for having no": ("Fill in the table to bring them back.", "scans-excluded"),
    "set aside as too small": ("Check --site-column, and merge sites only if they share a protocol.", "scans-excluded"),
    "lists no one": ("Check that it is the file that you meant.", "scans"),
    "is mostly unknown at": ("Fill it in if you can.", "table-groups"),
    "is not protected in its own right": ("Check its effect in the raw matrices.", "table-groups"),
    "is fixed by site": ("Draw no conclusion about it from differences between those sites.", "cohort"),
    "Ignored in the --pool table": ("Check their spelling.", "cohort"),
    "sees no covariates": ("Check the effect of age against the raw matrices.", "harmonization"),
    "cannot compare with ComBat|^No one could be held out": ("", "harmonization"),
    "does not record its atlas|was not processed as the model": ("Check it against the model's study.", "denoising"),
    "The model has not seen": ("Check the spelling, or fit a new model.", "table-groups"),
    "Outside them": ("Treat those scans with caution, or leave them out with --age-range.", "table-groups"),
    "a single age": ("Give each visit its own age if you can.", "cohort"),
}


def as_concern(text: str) -> Concern:
    if isinstance(text, Concern):
        return text
    return Concern(text, *next((own for pattern, own in _ADVICE.items() if re.search(pattern, text)), ("", "cohort")))
