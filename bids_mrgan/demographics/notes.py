"""What the reader of the results should be told."""

from dataclasses import dataclass, field
from typing import Self


class Concern(str):
    """A warning as the log shows it: its `finding`, then its `advice`. `evidence` is the id of a part of group.html."""

    finding: str
    advice: str
    evidence: str

    def __new__(cls, finding: str, advice: str = "", evidence: str = "") -> Self:
        self = super().__new__(cls, f"{finding} {advice}".strip())
        self.finding, self.advice, self.evidence = finding, advice, evidence
        return self


@dataclass
class Notes:
    """Sentences for the log and the report. `warnings` should worry the reader, and `facts` need not."""

    facts: list[str] = field(default_factory=list)
    warnings: list[Concern] = field(default_factory=list)
    fit_obstacle: str = ""
    """Why no model can be fitted for cross-validation, in words that follow "because". A warning has the details."""

    def inform(self, text: str) -> None:
        if text not in self.facts:
            self.facts.append(text)

    def warn(self, finding: str, advice: str = "", evidence: str = "cohort") -> None:
        if (concern := Concern(finding, advice, evidence)) not in self.warnings:
            self.warnings.append(concern)

    def extend(self, other: Notes, prefix: str = "") -> None:
        for text in other.facts:
            self.inform(prefix + text)
        for concern in other.warnings:
            self.warn(prefix + concern.finding, concern.advice, concern.evidence)
