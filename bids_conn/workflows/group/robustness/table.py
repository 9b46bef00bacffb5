"""``robustness.tsv``, and how many checks each finding survives."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from bids_conn.inference.batches import Arrays
from bids_conn.inference.pvalues import ALPHA, permutation_p
from bids_conn.inference.results import EDGES, PREDICTION, Result
from bids_conn.inference.targets.base import Target
from bids_conn.io.store.results import FOLLOWED, NO_TESTS, SURVIVAL
from bids_conn.workflows.group.plan import Planned
from bids_conn.workflows.group.result import Survival
from bids_conn.workflows.group.robustness.checks import Check
from bids_conn.workflows.group.robustness.following import Fate, Followed, kinds_followed
from bids_conn.workflows.group.study.connectome import Connectome


@dataclass
class Checked:
    """What became of one check."""

    people: int
    #: Why it was not run.
    obstacle: str | None = None
    #: By the main analysis's own: the connectome that it was repeated on, and what it found.
    found: dict[Planned, tuple[Connectome, Arrays]] = field(default_factory=dict)


def judge_checks(
    outcomes: Mapping[Check, Checked], results: Mapping[Planned, Result], target: Target
) -> tuple[pd.DataFrame, Survival]:
    """Take the checks' outcomes, that of the unchanged study first, and the main results."""
    main = next(iter(outcomes.values()))
    followed = {
        test: [Followed.create(k, test.connectome, found, results, target) for k in kinds]
        for test, (_, found) in main.found.items()
        if not test.is_model and (kinds := kinds_followed(test))
    }
    rows: list[Mapping[str, Any]] = []
    fates: dict[Followed, list[Fate]] = defaultdict(list)
    for check, outcome in outcomes.items():
        named: dict[str, Any] = {"check": check.name, "kind": check.kind, "column": check.column}
        named |= {"n": outcome.people, "note": outcome.obstacle}
        share, of_edges = outcome.people / main.people, defaultdict[Connectome, dict](dict)
        for test in (each for each in followed if each in outcome.found):
            connectome, found = outcome.found[test]
            if test in results and test.analysis.tests_single_edges:
                p = results[test].families[EDGES].correct(found[f"{EDGES}.statistics"])
                of_edges[test.connectome]["findings"] = np.sum(p <= ALPHA)
            for each in followed[test]:
                fate = each.fate(connectome, found, share)
                of_edges[test.connectome] |= fate.columns
                fates[each] += [] if check.kind in NO_TESTS else [fate]
        for shown in _with_rows(main if outcome.obstacle else outcome):
            row = named | shown.key | of_edges[shown.connectome]
            if shown.is_model and not outcome.obstacle:
                row |= _of_model(outcome.found[shown][1], results[shown], share, check)
            rows.append(row)
    table = pd.DataFrame(rows)
    counts = ["findings", "permutations", *(n for each in FOLLOWED.values() for n in each[:2])]
    survival = {(k.connectome, k.kind): _survival(k, own) for k, own in fates.items() if own}
    return table.astype({name: "Int64" for name in counts if name in table}), survival


def _with_rows(outcome: Checked) -> list[Planned]:
    """Return the models and, for each connectome that has none, its first test of edges."""
    shown = [each for each in outcome.found if each.is_model]
    for each in outcome.found:
        if each.connectome not in {other.connectome for other in shown}:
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


def _survival(findings: Followed, fates: list[Fate]) -> pd.DataFrame:
    counts = np.sum([[each.survives, each.is_checked] for each in fates], axis=0).T
    table = pd.DataFrame(counts, findings.positions, list(SURVIVAL), dtype="Int64")
    return table[counts[:, 1] > 0]
