"""The participant level's rules for excluding a scan. A record holds a rule's name, and reports show its words."""

import re
from typing import Literal

from ..denoise.settings import MIN_DEGREES_OF_FREEDOM

Rule = Literal["", "min_time", "degrees_of_freedom", "frames", "parcels", "empty_matrix"]
_WORDS: dict[Rule, str] = {
    "min_time": "under {:g} s of usable data",
    "degrees_of_freedom": f"under {MIN_DEGREES_OF_FREEDOM} degrees of freedom after denoising",
    "frames": "too few frames",
    "parcels": "too few parcels with a signal",
    "empty_matrix": "an empty matrix",
}
# The reasons in records that were written without a rule. These follow stored files, and not today's messages.
_EARLIER_REASONS: dict[Rule, str] = {
    "min_time": "--min-time asks for",
    "degrees_of_freedom": "degrees of freedom.* are needed",
    "frames": "frames are left",
    "parcels": "Too few parcels are covered|Fewer than two parcels",
    "empty_matrix": "matrix has no edge",
}


def rule_words(rule: Rule, min_time: float | None = None) -> str:
    """The words that follow "excluded for". `min_time` is the limit in seconds."""
    return _WORDS.get(rule, "another reason").format(min_time)


def earlier_rule(reason: str) -> Rule:
    """The rule of a record that has only a reason."""
    return next((rule for rule, pattern in _EARLIER_REASONS.items() if re.search(pattern, reason)), "")
