"""``planning.tsv``: the people that a new study needs, for this study's effects and for others."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd

from bids_conn.analysis.corrections import Result
from bids_conn.analysis.engine import Engine
from bids_conn.analysis.plan import Planned
from bids_conn.analysis.results import GroupResult
from bids_conn.association.effects import EFFECT_SIZES
from bids_conn.association.sample_size import (
    TestedColumns,
    effect_found_by,
    people_at_error,
    people_needed,
)
from bids_conn.association.shrinkage import draw_noncentralities
from bids_conn.data.features import EDGES, NETWORKS
from bids_conn.io.store.results import OVERALL, PREDICTION
from bids_conn.resampling.exchangeability import Purpose, stream
from bids_conn.resampling.pvalues import ALPHA

#: What ``basis`` says of a row's effect.
THIS_STUDY, FIRST_STUDY, ASSUMED = "this study", "first study", "assumed"
#: The effects that are planned for, by their column.
SIZES = {
    "cohens_d": (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8, 1.0, 1.2, 1.5),
    "partial_r": (0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.5, 0.6),
    "eta_squared": (0.005, 0.01, 0.02, 0.04, 0.06, 0.1, 0.14, 0.2, 0.25, 0.3),
}
#: A saved model's lead over chance.
_LEADS = (0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4)


def network_alpha(results: Sequence[Result]) -> float:
    """Return how often one pair's mean is a finding in the resamples; NaN if that never happens."""
    tests = [own.families[NETWORKS] for own in results if NETWORKS in own.families]
    if not tests or not tests[0].family.permutations:
        return np.nan
    families = {name: own.family for result in results for name, own in result.families.items()}
    smallest = np.min([family.best_results[0] for family in families.values()], axis=0)
    level = np.quantile(smallest, ALPHA, method="lower")
    others = [p for name, p in results[0].overall.items() if name not in (NETWORKS, OVERALL)]
    # Another family that passes the overall test leaves this one its whole error rate.
    level = ALPHA if min(others, default=1) <= level else level
    family = tests[0].family
    means = [k for own in tests for k in np.split(np.array(own.tests), 2)[0]]
    return (
        float(np.mean([family.p_fwer(k, family.largest[k, 1:]) <= level for k in means])) or np.nan
    )


def planning_table(run: GroupResult, engine: Engine, of_networks: float) -> pd.DataFrame:
    """Return each term's rows, given the uncorrected level at which a pair's mean is a finding."""
    rows, sizes = [], SIZES[EFFECT_SIZES[run.study.design.kind].column]
    for name in run.study.variable.tests:
        own = {each: result for each, result in run.results.items() if run.term_of(each) == name}
        first = next(iter(own))
        term = TestedColumns.create(engine.tested_design(first.analysis))
        levels = {EDGES: term.p_at(own[first].edge_threshold), NETWORKS: of_networks}
        for level, alpha in levels.items():
            if not (tested := [*_tested(own, level)]):
                continue
            if is_bound := not alpha > 0:
                tests = len(run.study.variable.tests) * (len(run.study.variable.battery) or 1)
                alpha = ALPHA / tests / sum(len(z) for z, _ in tested)
            plans = [
                (size, people_needed(term, term.signal(size), alpha), ASSUMED) for size in sizes
            ]
            if any(is_found.any() for _, is_found in tested):
                people = people_needed(term, _true_signals(term, tested, engine.seed), alpha)
                plans.insert(0, (effect_found_by(term, people, alpha), people, THIS_STUDY))
            named = {"level": level, "term": name, "alpha": alpha}
            named["correction"] = "Bonferroni" if is_bound else "resampling"
            rows += [{**named, "effect": size, "n": n, "basis": basis} for size, n, basis in plans]
    return pd.DataFrame(rows).astype({"n": "Int64"})


def _tested(results: dict[Planned, Result], level: str) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each connectome's |z| at a level, and which of them are findings."""
    for connectome in dict.fromkeys(each.connectome for each in results):
        own = {each: results[each] for each in results if each.connectome is connectome}
        first = next(iter(own.values()))
        if level == EDGES:
            single = [r for p, r in own.items() if r.has_single_edges and not p.analysis.colouring]
            z = single[0].families[EDGES].statistics if single else np.zeros(len(first.edges))
            p = np.min([np.ones(len(z)), *(r.edges["p_fwer"] for r in single)], axis=0)
        elif tests := [r.families[NETWORKS] for r in own.values() if NETWORKS in r.families]:
            z, p = (np.split(both, 2)[0] for both in (tests[0].statistics, tests[0].p_fwer))
        else:
            continue
        yield z, (p <= ALPHA) & (first.overall[OVERALL] <= ALPHA)


def _true_signals(
    term: TestedColumns, tested: Sequence[tuple[np.ndarray, np.ndarray]], seed: int
) -> np.ndarray:
    """Draw the findings' true f². All connectomes share a prior, as they share a threshold."""
    z, is_found = map(np.concatenate, zip(*tested, strict=True))
    rng = stream(seed, Purpose.SUBSAMPLES)
    return term.signal_at(draw_noncentralities(z, is_found, term.axes.shape[1], rng))


def rows_at_error(
    effects: Iterable[tuple[float, str]], error: float, people: int, alpha: float, chance: float = 0
) -> pd.DataFrame:
    """Return the rows of a one-sided test, whose estimate has a standard error in so many."""
    table = pd.DataFrame(effects, columns=["effect", "basis"])
    needed = [people_at_error(size - chance, error, people, alpha) for size in table["effect"]]
    return table.assign(n=pd.array(needed, dtype="Int64"), alpha=alpha, correction="Bonferroni")


def planning_for_models(run: GroupResult) -> pd.DataFrame:
    """Return the rows for showing again that saved models beat chance, if they were tested."""
    tested = {each: result for each, result in run.results.items() if len(result.null) > 1}
    if not tested:
        return pd.DataFrame()
    target = next(iter(tested)).analysis.target(run.study.design)
    metrics = [result.performance[target.metric_column] for result in tested.values()]
    error = float(np.mean([result.null.std() for result in tested.values()]))
    # Their mean, since the best of several is overstated.
    effects = [(float(np.mean(metrics)), THIS_STUDY)]
    effects += [(round(target.chance + lead, 3), ASSUMED) for lead in _LEADS]
    given = error, run.study.design.n_people, ALPHA / len(tested), target.chance
    return rows_at_error(effects, *given).assign(level=PREDICTION, term=run.study.variable.column)
