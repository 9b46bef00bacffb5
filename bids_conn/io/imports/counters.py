"""Tell the names in a header from label values, and from numbers that only count."""

import re
from collections.abc import Sequence

_NUMBERED = re.compile(r"(.*?)(\d+)(?:\.0+)?(\D*)")
#: What R, MATLAB and pandas call a column that has no name. They count any index as well.
_PLACEHOLDER = re.compile(r"(?i)(v|var|col(umn)?|unnamed)[\W_]*")
_TIME = re.compile(r"(?i)(t|tp|tr|time[\W_]?(point)?|vol(ume)?|frame)[\W_]*")
_LABEL = re.compile(r"(?i)(?:(?:nz)?mean|x|roi|region|parcel|node|label)?[#_ .-]?(\d+)(?:\.0+)?")


def counter_stem(names: Sequence[str]) -> str | None:
    """Return the text before the numbers, if the names only count: ``V`` for V1, V2, V3.

    A counter runs in order, from 0 or from 1. For any other names this is None.
    """
    parts = [match for name in names if (match := _NUMBERED.fullmatch(name))]
    if len(parts) < len(names) or len({part.group(1, 3) for part in parts}) != 1:
        return None
    stem, first = parts[0][1], int(parts[0][2])
    is_in_order = all(int(part[2]) == number for number, part in enumerate(parts, first))
    return stem if is_in_order and (first <= 1 or is_placeholder(stem)) else None


def is_counter(names: Sequence[str]) -> bool:
    """Tell whether names only count, as V1 to Vn and 0 to n - 1 do."""
    return counter_stem(names) is not None


def is_placeholder(stem: str) -> bool:
    """Tell whether a counter's text is what a program writes for want of a name."""
    return _PLACEHOLDER.fullmatch(stem) is not None


def counts_time(names: Sequence[str]) -> bool:
    """Tell whether names count volumes, as ``timepoint_0`` and so on do."""
    return _TIME.fullmatch(counter_stem(names) or "") is not None


def are_words(names: Sequence[str]) -> bool:
    """Tell whether names are distinct, and differ in more than their numbers."""
    stems = {re.sub(r"[\d\W_]", "", name) for name in names}
    return len(set(names)) == len(names) and len(stems) > 1


def label_values(names: Sequence[str]) -> list[int]:
    """Return the numbers of names such as ``17``, ``Mean_17`` or ``X17``, if all are so."""
    values = [int(match[1]) for name in names if (match := _LABEL.fullmatch(name))]
    return values if len(set(values)) == len(names) else []
