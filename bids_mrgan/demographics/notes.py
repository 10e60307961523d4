"""What the reader of the results should be told."""

from dataclasses import dataclass, field


@dataclass
class Notes:
    """Sentences for the log and the report. `warnings` should worry the reader, and `facts` need not."""

    facts: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def inform(self, text: str) -> None:
        if text not in self.facts:
            self.facts.append(text)

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)

    def extend(self, other: Notes, prefix: str = "") -> None:
        for text in other.facts:
            self.inform(prefix + text)
        for text in other.warnings:
            self.warn(prefix + text)
