"""Tell the spellings of one unit from another unit. Nothing is converted."""

import re
import unicodedata

#: Each unit's other spellings, in the singular and without spaces.
_SPELLINGS = {
    "year": "y yr a yearold yearofage",
    "month": "mo mon mth monthold",
    "week": "w wk",
    "day": "d",
    "hour": "h hr",
    "minute": "min",
    "second": "s sec",
    "millisecond": "ms msec",
    "millimeter": "mm",
    "centimeter": "cm",
    "meter": "m",
    "mm3": "cubicmillimeter cubicmm millimeter3 microliter μl ul",
    "cm3": "cubiccentimeter cubiccm centimeter3 cc milliliter ml",
    "liter": "l",
    "kilogram": "kg",
    "gram": "g",
    "milligram": "mg",
    "pound": "lb",
    "percent": "% pct percentage",
    "point": "pt",
    "degree": "deg °",
    "arbitraryunit": "au arbitrary",
}
_UNITS = {each: unit for unit, others in _SPELLINGS.items() for each in others.split()}


def same_units(first: str, second: str) -> bool:
    """Tell whether two texts name one unit, as ``years`` and ``y`` do."""
    return _unit(first) == _unit(second)


def _unit(text: str) -> list[str]:
    text = unicodedata.normalize("NFKC", text).casefold().replace("(s)", "")
    text = re.sub(r"(?<=\w\w)s\b", "", text)  # a plural, but not that of ms
    text = re.sub(r"[\s.^*_()\[\]]", "", re.sub(r"(me|li)tre", r"\1ter", text))
    return [_UNITS.get(part, part) for part in text.split("/")]
