"""The numbers that surveys write for "refused" and "unknown", which are no amounts."""

import re

import numpy as np

_ALWAYS = (-99, -999, -9999, -99999)
#: 77, 98, 555, 996, 9999 and the like; one digit: 7 to 9, or any that is negative; UK Biobank's.
_CODE = re.compile(r"-?(([5-9])\2+|9+[5-8]|[789])|-\d|-121|-818")
_NO_ANSWER = re.compile(
    r"(refused?|declined?|prefers? not)( to \w+)?|(do ?n[o'’]?t|does not) know|unknown|missing"
    r"|(not|no) (known|answer(ed)?|applicable|available|reported|asked|data|response)|n/?a"
)


def means_no_answer(meaning: str) -> bool:
    """Tell whether a sidecar explains a value as the absence of one."""
    return _NO_ANSWER.fullmatch(meaning.casefold().strip(" .")) is not None


def find_codes(values: np.ndarray) -> list[float]:
    """Return the values that are spelled like a code and lie apart from all the others.

    An IQ of 99 or an age of 77 lies among its neighbours, and is an amount.
    """
    distinct = [float(each) for each in np.unique(values)]
    always = [each for each in distinct if each in _ALWAYS]
    rest = [each for each in distinct if each not in _ALWAYS]
    return always + _too_low(rest) + _too_high(rest)


def _is_code(value: float) -> bool:
    return _CODE.fullmatch(f"{value:.10g}") is not None


def _too_low(rising: list[float]) -> list[float]:
    """Return negative codes under a measure that is otherwise never negative, or far above them."""
    for count in range(1, len(rising) - 1):
        last, others = rising[count - 1], rising[count:]
        if last >= 0 or not (_is_code(last) or (last <= -100 and last.is_integer())):
            break
        gap, span = others[0] - last, others[-1] - others[0]
        is_balanced_scale = rising[0] == -others[-1]
        if others[0] < 0 or not _is_code(last):
            is_apart = last < -9 and gap > span
        else:
            is_apart = not is_balanced_scale and gap >= (2 if others[0] >= 1 else 5)
        if is_apart:
            return rising[:count] + _too_low(others)
    return []


def _too_high(rising: list[float]) -> list[float]:
    """Return codes that a wide gap parts from the largest amount."""
    amounts = [each for each in rising if each >= 0 or not _is_code(each)]
    for count in range(1, len(amounts) - 1):
        first, others = amounts[-count], amounts[:-count]
        if not _is_code(first):
            break
        span = others[-1] - others[0]
        # A small number is more often a real value, so it must lie further out.
        if first - others[-1] >= max(3, span / 2 if first >= 97 else span):
            return amounts[-count:]
    return []
