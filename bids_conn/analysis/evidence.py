"""What the resamples of each analysis gave, and the correction of all of them together.

Evidence holds none of the data, so that of many scores can be kept until all have run.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pandas as pd

from bids_conn.analysis.corrections import (
    Result,
    association_result,
    correct_edges,
    correct_networks,
    correct_predictions,
    correct_regions,
    edge_threshold,
    network_tables,
    overall_test,
    prediction_result,
    region_tables,
    uncorrected_edges,
    with_edges,
)
from bids_conn.association.networks import NetworkPairs
from bids_conn.association.tests import (
    LargestChiSquare,
    LargestComponent,
    LargestT,
    Pools,
    number_components,
)
from bids_conn.data.features import EDGES, NETWORKS, REGIONS, Features
from bids_conn.prediction.targets import Target
from bids_conn.resampling.batches import Computation, Statistics
from bids_conn.resampling.pvalues import ALPHA, FamilyTests


@dataclass(frozen=True, eq=False)
class Resampled:
    """One computation's statistics, with what their correction needs to know."""

    name: str
    statistics: Statistics
    #: Those of its features.
    kind: str
    tier: str
    tests: Literal["predictions", "features", "components"] = "predictions"
    pools: Pools | None = None
    networks: NetworkPairs | None = None
    has_regions: bool = False
    #: Each edge's nodes, where components are what the significant edges form.
    pairs: np.ndarray | None = None

    @classmethod
    def create(cls, work: Computation, statistics: Statistics, features: Features) -> Self:
        """Take what a computation found in some features."""
        own = cls(work.fingerprint, statistics, features.kind, features.tier)
        if isinstance(work, LargestT):
            sets: dict[str, Any] = {"networks": work.networks, "has_regions": bool(work.regions)}
            return replace(own, tests="features", pools=work.pools, **sets)
        if isinstance(work, LargestComponent):
            pairs = work.pairs if work.method.is_threshold_free else None
            return replace(own, tests="components", pairs=pairs)
        return replace(own, tests="features") if isinstance(work, LargestChiSquare) else own


class Evidence(NamedTuple):
    """That of one analysis. A model that was fitted here also has its edges' own test."""

    tests: Sequence[Resampled]
    target: Target | None = None
    n_folds: int | None = None


def correct(evidence: Sequence[Evidence]) -> list[Result]:
    """Return each analysis's result, corrected within each family over all the analyses."""
    tests = {test.name: test for own in evidence for test in own.tests}
    models = correct_predictions(
        {name: test.statistics for name, test in tests.items() if test.tests == "predictions"}
    )
    features, uncorrected = _correct_features([*tests.values()])
    of_pairs = {k: (t.networks, t.statistics) for k, t in tests.items() if t.networks}
    of_regions = {k: t.statistics for k, t in tests.items() if t.has_regions}
    sets = {NETWORKS: correct_networks(of_pairs), REGIONS: correct_regions(of_regions)}
    tables = {NETWORKS: network_tables(of_pairs, sets[NETWORKS])}
    tables[REGIONS] = region_tables(of_regions, sets[REGIONS])
    results = []
    for (test, *others), target, n_folds in evidence:
        name, found = test.name, test.statistics
        if target:
            result = prediction_result(target, n_folds, found, models[name])
            result = with_edges(result, found, features[others[0].name]) if others else result
        else:
            result = association_result(test.kind, found, features[name], uncorrected.get(name))
        if test.pairs is not None:
            given = features[name].p_fwer <= ALPHA, found.observed["signed"]
            result.edges["component"] = number_components(test.pairs, *given)
        own: dict[str, Any] = {kind: tables[kind][name] for kind in sets if name in sets[kind]}
        families = {**result.families, **{kind: sets[kind][name] for kind in own}}
        is_single = any(t.tests == "features" and t.kind == EDGES for t in (test, *others))
        results.append(replace(result, families=families, has_single_edges=is_single, **own))
    return results


def _correct_features(
    tests: Sequence[Resampled],
) -> tuple[dict[str, FamilyTests], dict[str, pd.DataFrame]]:
    """Return the corrected tests of each kind of feature, and their uncorrected p and q."""
    corrected: dict[str, FamilyTests] = {}
    uncorrected: dict[str, pd.DataFrame] = {}
    for kind in dict.fromkeys(test.kind for test in tests):
        own, tiers = [t for t in tests if t.kind == kind], defaultdict[str, dict](dict)
        for test in (test for test in own if test.tests == "features"):
            tiers[test.tier][test.name] = test.statistics
        components = {t.name: t.statistics for t in own if t.tests == "components"}
        corrected |= correct_edges(list(tiers.values()), components)
        uncorrected |= uncorrected_edges({t.name: (t.pools, t.statistics) for t in own if t.pools})
    return corrected, uncorrected


def with_overall_test(results: Sequence[Result]) -> list[Result]:
    """Return the results with the overall test of all their families, and its edge threshold."""
    overall = overall_test(results)
    threshold = edge_threshold(results) if any(own.has_single_edges for own in results) else np.nan
    return [replace(each, overall=overall, edge_threshold=threshold) for each in results]
