"""How numbers, lists and analyses are written, in the page, the figures and the terminal."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from bids_conn.models.registry import description_of
from bids_conn.phrases import counted, joined
from bids_conn.resampling.pvalues import ALPHA


def p_text(p: float) -> str:
    """Write a p-value, with as many digits as it takes to stay on its side of the level."""
    if math.isnan(p):
        return "n/a"
    if p < 0.00095:
        p = max(p, 1e-300)  # an underflow is no proof
        return f"{p:.1e}" if p < 0.00005 else f"{p:.4f}"
    texts = (f"{p:.{digits}f}" for digits in range(3, 18))
    return next(text for text in texts if (float(text) <= ALPHA) == (p <= ALPHA))


def percent(share: float) -> str:
    """Write a share as a percentage."""
    return "n/a" if math.isnan(share) else f"{share:.1%}"


def number(value: float) -> str:
    """Write an effect size, a correlation or an area under the curve."""
    return "n/a" if math.isnan(value) else f"{round(value, 2) + 0.0:.2f}".replace("-", "−")


def interval(row: Mapping[str, Any]) -> str:
    """Write the interval of a row's effect size."""
    low, high = row["effect_low"], row["effect_high"]
    return "n/a" if math.isnan(low) else f"{number(low)} to {number(high)}"


def checks_survived(row: Mapping[str, Any]) -> str:
    """Write "21 of 23", for a finding that was checked."""
    survived, run = row["checks_survived"], row["checks_run"]
    return "" if math.isnan(run) else f"{survived:.0f} of {run:.0f}"


def amount(value: float) -> str:
    """Write a score or its error, to three digits or to the unit."""
    text = f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:#.3g}"
    return "n/a" if math.isnan(value) else text.replace("-", "−", 1 if value < 0 else 0)


def is_bare_label(label: str) -> bool:
    """Tell whether a group's label, such as 1 or yes, says nothing without its column's name."""
    return bool(re.fullmatch(r"[-\d.]+|yes|no|y|n|true|false", label, re.IGNORECASE))


def method_title(method: str) -> str:
    """Return what prose calls a method."""
    return description_of(method).title


def span(values: Any, form: str) -> str:
    """Write "60% to 70%", or one of them if they read the same, by the filter of that name."""
    return " to ".join(dict.fromkeys(map(FILTERS[form], values.agg(["min", "max"]))))


def units(networks: Iterable[Any]) -> str:
    """Write "networks", "lobes" or "networks or lobes", for several connectomes' results."""
    return " or ".join(sorted({f"{results.sets.unit}s" for results in networks}, reverse=True))


#: What the templates call them.
FILTERS: dict[str, Callable[..., str]] = {
    "counted": counted,
    "joined": joined,
    "p": p_text,
    "percent": percent,
    "number": number,
    "interval": interval,
    "checks_survived": checks_survived,
    "amount": amount,
    "points": lambda share: f"{round(100 * share, 1) + 0.0:.1f}".replace("-", "−"),
    "whole_percent": lambda share: f"{round(100 * share, 0) + 0.0:.0f}%".replace("-", "−"),
    "power": lambda share: "over 99%" if share > 0.99 else f"{share:.0%}",
    "thousands": "{:,.0f}".format,
    "span": span,
    "units": units,
    "method": method_title,
}
