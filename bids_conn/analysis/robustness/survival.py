"""What becomes of the main analysis's findings in the checks: ``robustness.tsv``.

A finding survives if it still passes the main analysis's corrected threshold, in the same
direction. So a check needs no permutations, and has none of their noise.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from bids_conn.analysis.corrections import Result
from bids_conn.analysis.plan import Planned, Subject
from bids_conn.analysis.results import Survival
from bids_conn.analysis.robustness.checks import Check
from bids_conn.analysis.study.connectome import Connectome
from bids_conn.association.effects import EFFECT_SIZES
from bids_conn.data.design import Design
from bids_conn.data.features import EDGES, MEASURES, NETWORKS, REGIONS
from bids_conn.io.store.results import FOLLOWED, NO_TESTS, PREDICTION, SURVIVAL
from bids_conn.models.registry import METHODS
from bids_conn.resampling.batches import Arrays
from bids_conn.resampling.pvalues import ALPHA, FamilyTests, permutation_p


class Fate(NamedTuple):
    """What one check makes of some findings."""

    #: (findings,) bool each. Another atlas may lack a pair of networks.
    is_checked: np.ndarray
    survives: np.ndarray
    #: Their columns of ``robustness.tsv``.
    columns: dict[str, float]


@dataclass(frozen=True, eq=False)
class FindingSet:
    """One connectome's findings of one kind, for one term."""

    #: A key of ``results.FOLLOWED``.
    kind: str
    test: Planned
    tests: FamilyTests
    #: Their positions among the tests. Each pair of networks has two tests: all means come first.
    positions: np.ndarray
    #: What a rerun of the unchanged study gives.
    unchanged: Arrays
    design: Design

    @classmethod
    def create(
        cls,
        kind: str,
        test: Planned,
        unchanged: Arrays,
        results: Mapping[Planned, Result],
        design: Design,
    ) -> Self:
        """Take what a rerun found in the unchanged study, and the main analysis's results."""
        alike = [
            result.families[_family(kind)]
            for each, result in results.items()
            if each.follows(kind) == test.follows(kind) and kind in kinds_followed(each)
        ]
        is_finding = np.any([each.p_fwer <= ALPHA for each in alike], axis=0)
        return cls(kind, test, alike[0], np.flatnonzero(is_finding), unchanged, design)

    def fate(self, connectome: Connectome, found: Arrays, share_of_people: float) -> Fate:
        """Return which stay significant in a check, and the share of their effect size left."""
        (total, count, size), family = FOLLOWED[self.kind], _family(self.kind)
        if not len(self.positions):
            return Fate(np.empty(0, bool), np.empty(0, bool), {total: 0, count: 0})
        names, there = (self._names(each) for each in (self.test.connectome, connectome))
        units, is_first_test = self.positions % len(names), self.positions < len(names)
        matched = there.get_indexer(names[units])
        if not (exists := matched >= 0).any():
            return Fate(exists, exists, {})
        statistics = self.tests.statistics.copy()
        own = found[f"{family}.statistics"][matched + len(there) * ~is_first_test]
        statistics[self.positions] = own
        survives = exists & (self.tests.correct(statistics)[self.positions] <= ALPHA)
        if (has_direction := is_first_test & (self.kind != REGIONS)).any():
            before = self._sizes(self.unchanged)[:, units]
            strongest = np.abs(before).argmax(axis=0), np.arange(len(units))
            before, after = before[strongest], self._sizes(found)[:, matched][strongest]
            survives &= (after * before > 0) | ~has_direction
        if not (sized := exists & has_direction).any():
            # Edges that go both ways have no mean to keep, only their z² beyond chance.
            sized, before = exists, _beyond_chance(self.tests.statistics[self.positions])
            after = _beyond_chance(own) / np.sqrt(share_of_people)
        left = after[sized] @ before[sized] / max(before[sized] @ before[sized], 1e-300)
        counts = {total: len(set(units[exists])), count: len(set(units[survives]))}
        return Fate(exists, survives, {**counts, size: left})

    def _names(self, connectome: Connectome) -> pd.Index:
        """Return what is tested in a connectome, by which another's tests are matched to these."""
        if self.kind == MEASURES:  # they are never checked on other matrices
            return pd.RangeIndex(len(self.tests.statistics))
        atlas, nodes = connectome.atlas, connectome.nodes["name"].to_numpy()
        if self.kind == "pairs":
            pairs = connectome.network_pairs
            atlas, ends = "", pairs.names if pairs else np.empty((0, 2), dtype=object)
        elif self.kind == REGIONS:
            ends = nodes[connectome.regions.nodes if connectome.regions else []][:, None]
        else:
            ends = nodes[connectome.pairs]
        return pd.MultiIndex.from_arrays([np.full(len(ends), atlas), *np.sort(ends, axis=1).T])

    def _sizes(self, found: Arrays) -> np.ndarray:
        """Return effect sizes that grow as the difference does. η² is a square."""
        effects = found[f"{_family(self.kind)}.effects"].astype(float)
        sizes = np.nan_to_num(effects, nan=1e3)  # groups without any spread
        return np.sqrt(sizes) if EFFECT_SIZES[self.design.kind].column == "eta_squared" else sizes


def kinds_followed(planned: Planned) -> list[str]:
    """Return the kinds of finding that an analysis can make and that the checks follow."""
    if planned.kind != EDGES:
        return [MEASURES] if planned.kind == MEASURES else []
    if planned.analysis.on_categories:  # those can differ where means and t do not
        return []
    if METHODS[planned.method].tests == "components":
        return ["components"]
    sets = {"pairs": planned.analysis.networks, REGIONS: planned.analysis.regions}
    return [EDGES, *(kind for kind in sets if sets[kind] and planned.analysis.tests_single_edges)]


def _family(kind: str) -> str:
    return {"pairs": NETWORKS, "components": EDGES}.get(kind, kind)


def _beyond_chance(root_mean_squares: np.ndarray) -> np.ndarray:
    return np.sqrt(np.maximum(root_mean_squares**2 - 1, 0))


class Obstacle(NamedTuple):
    """Why a check was not run."""

    #: It goes into the report, so it names no file and no person.
    note: str
    #: ``determines``, ``too_few``, ``failed`` or ``other``.
    obstacle: str = "other"


@dataclass
class CheckOutcome:
    """What became of one check."""

    people: int
    obstacle: Obstacle | None = None
    #: By the main analysis's own: the connectome that it was repeated on, and what it found.
    found: dict[Planned, tuple[Connectome, Arrays]] = field(default_factory=dict)


def judge_checks(
    outcomes: Mapping[Check, CheckOutcome],
    results: Mapping[Planned, Result],
    design: Design,
    target: str,
) -> tuple[pd.DataFrame, Survival]:
    """Take the checks' outcomes, that of the unchanged study first, and the main results."""
    main = next(iter(outcomes.values()))
    followed = {
        test: [FindingSet.create(k, test, found, results, design) for k in kinds]
        for test, (_, found) in main.found.items()
        if not test.is_model and (kinds := kinds_followed(test))
    }
    rows: list[Mapping[str, Any]] = []
    fates: dict[FindingSet, list[Fate]] = defaultdict(list)
    for check, outcome in outcomes.items():
        named: dict[str, Any] = {"check": check.name, "kind": check.kind, "column": check.column}
        named |= {"n": outcome.people, **(outcome.obstacle._asdict() if outcome.obstacle else {})}
        share, of_edges = outcome.people / main.people, defaultdict[Subject, dict](dict)
        for test in (each for each in followed if each in outcome.found):
            connectome, found = outcome.found[test]
            if test in results and test.analysis.tests_single_edges and test.kind == EDGES:
                p = results[test].families[EDGES].correct(found[f"{EDGES}.statistics"])
                of_edges[test.subject]["findings"] = np.sum(p <= ALPHA)
            for each in followed[test]:
                fate = each.fate(connectome, found, share)
                _add(of_edges[test.subject], fate.columns, each.kind)
                fates[each] += [] if check.kind in NO_TESTS else [fate]
        for shown in _with_rows(main if outcome.obstacle else outcome):
            row = (
                named | shown.key | {"term": shown.subject.term or target} | of_edges[shown.subject]
            )
            if shown.is_model and not outcome.obstacle:
                row |= _of_model(outcome.found[shown][1], results[shown], share, check)
            rows.append(row)
    table = pd.DataFrame(rows)
    counts = ["findings", "permutations", *(n for each in FOLLOWED.values() for n in each[:2])]
    survival = {k.test.follows(k.kind): _survival(k, own) for k, own in fates.items() if own}
    return table.astype({name: "Int64" for name in counts if name in table}), survival


def _add(row: dict[str, float], columns: Mapping[str, float], kind: str) -> None:
    """Add a set of findings to any others of its kind, as those of two tests of components."""
    total, count, size = FOLLOWED[kind]
    before, own = row.get(total, 0), columns.get(total, 0)
    if before and own:
        row[size] = (row[size] * before + columns[size] * own) / (before + own)
        row[total], row[count] = before + own, row[count] + columns[count]
    elif not before:
        row |= columns


def _with_rows(outcome: CheckOutcome) -> list[Planned]:
    """Return the models and, for each connectome that has none, its first test of edges."""
    shown = [each for each in outcome.found if each.is_model]
    for each in outcome.found:
        if each.subject not in {other.subject for other in shown}:
            shown.append(each)
    return shown


def _of_model(
    found: Arrays, main: Result, share_of_people: float, check: Check
) -> dict[str, float]:
    """Return its estimate, and its p under the main analysis's permutations."""
    figures = {name: float(each) for name, each in found.items()}
    if check.draw:
        return figures
    # Chance varies more among fewer people.
    lead = (figures["estimate"] - main.null.mean()) * np.sqrt(share_of_people)
    estimate = np.array(main.null.mean() + lead)
    return figures | {
        "p_value": float(permutation_p(estimate, main.null)),
        "p_fwer": float(main.families[PREDICTION].correct(estimate)),
        "permutations": len(main.null),
    }


def _survival(findings: FindingSet, fates: list[Fate]) -> pd.DataFrame:
    counts = np.sum([[each.survives, each.is_checked] for each in fates], axis=0).T
    table = pd.DataFrame(counts, findings.positions, list(SURVIVAL), dtype="Int64")
    return table[counts[:, 1] > 0]
