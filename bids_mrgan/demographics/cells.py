"""The meaning of what people type into a table's cells."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

_MISSING = {"", "n/a", "na", "nan", "null", "#n/a", ".", "-"}
_SEXES = {"m": "M", "male": "M", "boy": "M", "f": "F", "female": "F", "girl": "F", "o": "O", "other": "O"}
SEXES = frozenset(_SEXES.values())


def cell_value(cell: str) -> str | None:
    """None for a missing value. Spaces are tidied, and a spreadsheet's `35343.0` is `35343`."""
    text = " ".join(unicodedata.normalize("NFC", cell).split())
    if not text.isprintable():  # NULs and zero-width spaces would make a second site of the same name
        text = "".join(filter(str.isprintable, text)).strip()
    return None if text.casefold() in _MISSING else re.sub(r"^(-?\d+)\.0+$", r"\1", text)


def to_number(text: str) -> float | None:
    """A finite number, with a decimal point or comma. `1,234` could be either of two, and is None."""
    if re.fullmatch(r"-?\d+,\d+", text) and not re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text):
        text = text.replace(",", ".")
    try:
        value = float(text)
    except ValueError:
        return None
    return value if math.isfinite(value) and "_" not in text else None


def name_key(name: str) -> str:
    """Equal for names that differ only in case or spaces."""
    return "".join(name.split()).casefold()


def bare_label(label: str, prefix: str) -> str:
    return re.sub(rf"(?i)^{prefix}[-_]", "", label)


def label_key(label: str, prefix: str) -> str:
    """Equal for a BIDS label with or without its prefix, its case, and the leading zeros that spreadsheets drop."""
    text = re.sub(rf"^{prefix}(?=\d)", "", bare_label(label, prefix).casefold())
    return str(int(text)) if text.isdecimal() else text


def one_spelling(names: Iterable[str], preferred: Iterable[str] = ()) -> dict[str, str]:
    """Map each name to the `preferred` spelling of it, or else the commonest."""
    counts = Counter(names)
    chosen = {name_key(name): name for name in preferred}
    for name in sorted(counts, key=lambda name: (-counts[name], name)):
        chosen.setdefault(name_key(name), name)
    return {name: chosen[name_key(name)] for name in counts}


def sex_label(text: str) -> str:
    return _SEXES.get(text.casefold(), text)
