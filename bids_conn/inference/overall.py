"""One test of whether a run found anything, over all its families of tests."""

from collections.abc import Iterable

import numpy as np

from bids_conn.inference.pvalues import ALPHA, FamilyNull, overall_p
from bids_conn.inference.results import EDGES, Result

OVERALL = "overall"
#: No edge's |z| is larger.
_LARGEST_Z = 40.0
_PRECISION = 1e-3


def overall_test(results: Iterable[Result]) -> dict[str, float]:
    """Return each family's best corrected p, and the overall p.

    A family joins by being among the ``families`` of a result.
    """
    families = _families(results)
    best = {name: p for name, (_, p) in families.items()}
    return best | {OVERALL: overall_p(list(families.values()))}


def edge_threshold(results: Iterable[Result]) -> float:
    """Return the least |z| at which a single edge would be a finding, or NaN if none would be.

    It must pass the correction for all edges, and the overall test with the other families as they
    are. The results must include a test of single edges.
    """
    others = _families(results)
    edges = others.pop(EDGES)[0]
    last = len(edges.largest) - 1

    def is_finding(z: float) -> bool:
        family = edges.with_real(last, z)
        p = float(family.p_fwer(last, z))
        return p <= ALPHA and overall_p([(family, p), *others.values()]) <= ALPHA

    low, high = 0.0, _LARGEST_Z
    if not is_finding(high):
        return np.nan
    while high - low > _PRECISION:
        middle = (low + high) / 2
        low, high = (low, middle) if is_finding(middle) else (middle, high)
    return high


def _families(results: Iterable[Result]) -> dict[str, tuple[FamilyNull, float]]:
    """Return each family by its name, with the smallest p that any of the results reports."""
    families: dict[str, tuple[FamilyNull, float]] = {}
    for name, tests in (each for result in results for each in result.families.items()):
        _, smallest = families.get(name, (None, 1.0))
        families[name] = tests.family, float(np.min(tests.p_fwer, initial=smallest))
    return families
