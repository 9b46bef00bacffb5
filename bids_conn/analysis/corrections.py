"""Turn raw statistics into corrected p-values, and all families of tests into one overall test."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from scipy.stats import false_discovery_control

from bids_conn.association.networks import NetworkPairs
from bids_conn.association.score_test import chi_square_z
from bids_conn.association.tests import Pools, pooled_p
from bids_conn.data.features import EDGES, REGIONS
from bids_conn.io.store.results import OVERALL, PREDICTION
from bids_conn.prediction.targets import Target
from bids_conn.resampling.batches import Arrays, Statistics
from bids_conn.resampling.pvalues import ALPHA, FamilyNull, FamilyTests, overall_p, permutation_p

_NO_PERMUTATIONS = np.empty(0)
#: Permuted sums of z² are in single precision, and a tie must count against the observed one.
_ROUNDING = 1e-3
#: No edge's |z| is larger.
_LARGEST_Z = 40.0
_PRECISION = 1e-3


@dataclass(frozen=True, eq=False)
class Result:
    """What one method found in one connectome.

    Attributes
    ----------
    edges : DataFrame
        One row an edge, in the order of the input: ``score``, ``p_selected``, ``p_fwer`` and
        whatever else the method reports. ``Edgewise`` adds ``statistic``, ``p_uncorrected`` and
        ``q_fdr``.
    performance : dict
        One row of ``performance.tsv``. Empty for a test of edges alone.
    scores : (participants,) array
        Held-out scores; a positive one predicts the positive class. For several groups it is
        (participants, groups), and the largest wins. For a score it is the predicted score.
    null : (permutations,) array
        The tested metric of each permutation: balanced accuracy or, for a score, r.
    folds : (participants,) array or None
        The fold that held out each participant, from 1; NaN where several draws are averaged.
    baseline : (participants,) array or None
        For a score: what the confounds alone predict, or the training mean if there are none.
    networks, regions : DataFrame
        The tests of pairs of networks and of regions, which the command line runs.
    edge_threshold : float
        The |z| at which an edge passes its own test and the overall one; NaN if none can.
    has_single_edges : bool
        Whether each edge had a test of its own.
    families : dict
        By the name of each family of tests that it is part of, its statistics there.
    overall : dict of str to float
        The run's ``overall.tsv``: each family's best corrected p, and the ``overall`` p that allows
        for all the families having been tried.
    """

    edges: pd.DataFrame
    performance: dict[str, float]
    scores: np.ndarray
    null: np.ndarray
    folds: np.ndarray | None = None
    baseline: np.ndarray | None = None
    networks: pd.DataFrame = field(default_factory=pd.DataFrame)
    regions: pd.DataFrame = field(default_factory=pd.DataFrame)
    edge_threshold: float = np.nan
    families: Mapping[str, FamilyTests] = field(default_factory=dict)
    overall: Mapping[str, float] = field(default_factory=dict)
    has_single_edges: bool = False

    @property
    def outputs(self) -> np.ndarray:
        """All that was predicted of each participant, as the target takes it."""
        return (
            self.scores if self.baseline is None else np.column_stack([self.scores, self.baseline])
        )

    def adding(self, figures: Mapping[str, float]) -> "Result":
        """Return a copy whose performance has these figures too.

        Parameters
        ----------
        figures : dict of str to float
        """
        return replace(self, performance={**self.performance, **figures})


def correct_predictions(models: Mapping[str, Statistics]) -> dict[str, FamilyTests]:
    """Return each model's test by its name, corrected for all of them having been tried."""
    if not models:
        return {}
    family = FamilyNull(np.array([_of_every_vector(each, "statistic") for each in models.values()]))
    return {
        name: FamilyTests.create(family, test, family.largest[test, 0])
        for test, name in enumerate(models)
    }


def correct_edges(
    tiers: Sequence[Mapping[str, Statistics]], components: Mapping[str, Statistics]
) -> dict[str, FamilyTests]:
    """Return each test of edges by its name, corrected for the whole run.

    Single edges all have a z, so the largest stands for them all, as the family's last test. The
    sizes of components differ between connectomes, so those are joined by min-p. The two kinds
    share the error rate equally, as do the tiers of other features.
    """
    kinds = [each for each in (*({k: v} for k, v in components.items()), *tiers) if each]
    if not kinds:
        return {}
    maxima = [_largest(list(kind.values())) for kind in kinds]
    family, corrected = FamilyNull(np.array(maxima), as_one=range(len(components))), {}
    for position, kind in enumerate(kinds):
        for name, test in kind.items():
            own = FamilyTests.create(family, position, test.observed["statistic"])
            corrected[name] = own._replace(p_fwer=_one_if_constant(own.statistics, own.p_fwer))
    return corrected


def _largest(tests: Sequence[Statistics]) -> np.ndarray:
    """Return the largest statistic of each label vector, over some tests.

    Where a finding must pass further tests, each quantile is the largest of all theirs, so that a
    p is the largest of their p.
    """
    largest = np.max([_of_every_vector(test, "largest") for test in tests], axis=0)
    order, own = 1 + np.argsort(largest[1:], kind="stable"), [t.null for t in tests if t.null]
    further = [null.get("further_largest", null["largest"][:, None]) for null in own]
    for k in range(max((maxima.shape[1] for maxima in further), default=0)):
        others = np.max([maxima[:, min(k, maxima.shape[1] - 1)] for maxima in further], axis=0)
        largest[order] = np.maximum(largest[order], np.sort(others))
    return largest


def correct_contrasts(z: np.ndarray, freedom: int, edges: FamilyTests) -> np.ndarray:
    """Return the p of contrasts within a term, corrected for all of them and for every edge.

    No contrast's z² exceeds the χ² of its whole term, so it is judged as that would be (Scheffé).
    """
    assert isinstance(edges.tests, int)
    p = edges.family.p_fwer(edges.tests, chi_square_z(z**2, freedom))
    return np.maximum(p, 1 / (1 + edges.family.permutations))


def correct_networks(
    tests: Mapping[str, tuple[NetworkPairs, Statistics]],
) -> dict[str, FamilyTests]:
    """Return every pair's ``mean`` test and then its ``any`` test, corrected over all of them."""
    rows = {}
    for name, (networks, test) in tests.items():
        means = np.vstack([test.observed["mean"], *test.null.get("mean", ())])
        # As a root mean square, a sum is on the scale of |z|, by which ties in p are broken.
        rows[name] = np.hstack([means, np.sqrt(_squares(test, "any") / networks.sizes)]).T
    return _by_min_p(rows)


def correct_regions(tests: Mapping[str, Statistics]) -> dict[str, FamilyTests]:
    """Return every region's test, corrected over all of them."""
    return _by_min_p({name: np.sqrt(_squares(test, REGIONS)).T for name, test in tests.items()})


def _squares(test: Statistics, name: str) -> np.ndarray:
    return np.vstack([test.observed[name] * (1 - _ROUNDING), *test.null.get(name, ())])


def _by_min_p(rows: Mapping[str, np.ndarray]) -> dict[str, FamilyTests]:
    """Make one family of some (tests, label vectors) statistics."""
    if not rows:
        return {}
    family, ends = FamilyNull(np.vstack([*rows.values()])), np.cumsum([*map(len, rows.values())])
    return {
        name: FamilyTests.create(family, range(end - len(own), end), own[:, 0])
        for (name, own), end in zip(rows.items(), ends, strict=True)
    }


def _of_every_vector(found: Statistics, name: str) -> np.ndarray:
    return np.append(found.observed[name], found.null.get(name, _NO_PERMUTATIONS))


def association_result(
    kind: str, test: Statistics, corrected: FamilyTests, more: pd.DataFrame | None
) -> Result:
    """Return the result of testing features of a kind, given their p over the run and more."""
    p = _edge_p(test.observed["statistic"], test)
    others = {name: test.observed[name] for name in ["component", "score"] if name in test.observed}
    if "alone" in test.observed:
        others["p_plain"] = corrected.correct(test.observed["alone"])
    edges = {"score": np.abs(test.observed["signed"]), "p_selected": p, "p_fwer": corrected.p_fwer}
    return Result(
        pd.concat([pd.DataFrame(edges | others), more], axis=1),
        {},
        _NO_PERMUTATIONS,
        _NO_PERMUTATIONS,
        families={kind: corrected},
    )


def uncorrected_edges(tests: Mapping[str, tuple[Pools, Statistics]]) -> dict[str, pd.DataFrame]:
    """Return each test's ``statistic``, ``p_uncorrected`` and, over all the tests, ``q_fdr``."""
    counted = [
        (pools, test.observed["statistic"], test.null["histogram"].sum(axis=0))
        for pools, test in tests.values()
        if test.null
    ]
    p = dict(zip(tests, pooled_p(counted), strict=False))
    tables = {
        name: pd.DataFrame(
            {"statistic": test.observed["signed"], "p_uncorrected": p.get(name, np.nan)}
        )
        for name, (_, test) in tests.items()
    }
    return _with_q(tables)


def network_tables(
    tests: Mapping[str, tuple[NetworkPairs, Statistics]], corrected: Mapping[str, FamilyTests]
) -> dict[str, pd.DataFrame]:
    """Return each connectome's rows of ``networks.tsv``, without their effect sizes."""
    tables = {}
    for name, (networks, test) in tests.items():
        own, sizes = corrected[name], networks.sizes
        first, second = np.tile(networks.names, (2, 1)).T
        columns = {"network_a": first, "network_b": second, "edges": np.tile(sizes, 2)}
        tables[name] = pd.DataFrame(columns).assign(
            test=np.repeat(["mean", "any"], len(sizes)),
            statistic=np.append(test.observed["of_mean"], test.observed["any"]),
            **_own_and_corrected_p(own),
        )
    return _with_q(tables)


def region_tables(
    tests: Mapping[str, Statistics], corrected: Mapping[str, FamilyTests]
) -> dict[str, pd.DataFrame]:
    """Return each connectome's rows of ``regions.tsv``, without their names."""
    return _with_q(
        {
            name: pd.DataFrame({"statistic": test.observed[REGIONS], **_own_and_corrected_p(own)})
            for (name, test), own in zip(tests.items(), corrected.values(), strict=True)
        }
    )


def _own_and_corrected_p(tests: FamilyTests) -> dict[str, np.ndarray]:
    own = [permutation_p(row[0], row[1:]) for row in tests.family.largest[tests.tests]]
    return {"p_uncorrected": np.array(own), "p_fwer": tests.p_fwer}


def _with_q(tables: Mapping[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """Add Benjamini and Hochberg's adjusted p, over the rows of all the tables."""
    if not tables:
        return {}
    p = pd.concat({name: table["p_uncorrected"] for name, table in tables.items()})
    q = p if p.isna().any() else pd.Series(false_discovery_control(p), p.index)
    return {name: table.assign(q_fdr=q[name]) for name, table in tables.items()}


def prediction_result(
    target: Target, n_folds: int | None, found: Statistics, corrected: FamilyTests
) -> Result:
    """Return how well a model predicts."""
    design, scores = target.design, found.observed["scores"]
    null = found.null.get("statistic", _NO_PERMUTATIONS)
    low, high = target.interval(scores, null, n_folds) if design.is_testable else (np.nan, np.nan)
    p = float(permutation_p(found.observed["statistic"], null))
    tests = {"ci_low": low, "ci_high": high, "p_value": p, "p_fwer": float(corrected.p_fwer)}
    tests["permutations"] = len(null)
    further = {name: float(each) for name, each in _named("figure:", found.observed).items()}
    performance = {"n": design.n_people, **target.performance(scores), **tests}
    predicted, baseline = target.scores_and_baseline(scores)
    figures, folds = performance | further, found.observed.get("folds")
    families = {PREDICTION: corrected}
    return Result(pd.DataFrame(), figures, predicted, null, folds, baseline, families=families)


def _named(prefix: str, arrays: Arrays) -> Arrays:
    return {name.removeprefix(prefix): a for name, a in arrays.items() if name.startswith(prefix)}


def with_edges(model: Result, validation: Statistics, own_test: FamilyTests) -> Result:
    """Return a model's result with its edges, given each one's own test over the whole run."""
    details = _named("edge:", validation.observed)
    score = details.pop("edge_scores")
    p_selected = _edge_p(score, validation)
    # A model also leans on edges that merely correlate with a true one, so both tests must pass.
    p_fwer = np.maximum(p_selected, own_test.p_fwer)
    edges = {"score": score, "p_selected": p_selected, "p_fwer": p_fwer, **details}
    if "ranking_score" in edges:
        ranking = np.where(score > 0, edges.pop("ranking_score"), 0.0)
        edges |= {"score": ranking, "tested_score": score}
    families = {**model.families, EDGES: own_test._replace(p_fwer=p_fwer)}
    return replace(model, edges=pd.DataFrame(edges), families=families)


def _edge_p(statistic: np.ndarray, found: Statistics) -> np.ndarray:
    null = found.null.get("largest", _NO_PERMUTATIONS)
    return _one_if_constant(statistic, permutation_p(statistic, null))


def _one_if_constant(statistic: np.ndarray, p: np.ndarray) -> np.ndarray:
    return np.where((statistic > 0) | np.isnan(p), p, 1.0)


def overall_test(results: Sequence[Result]) -> dict[str, float]:
    """Return each family's best corrected p, and the overall p.

    A family joins by being among the ``families`` of a result.
    """
    return best_of_families(results) | {OVERALL: overall_p(list(_families(results).values()))}


def best_of_families(results: Iterable[Result]) -> dict[str, float]:
    """Return the smallest corrected p that these results have in each family."""
    return {name: p for name, (_, p) in _families(results).items()}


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
