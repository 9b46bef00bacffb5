"""False positives of the headline and of every method, on real connectomes with simulated labels.

The headline is that of the command line itself. The methods' own tests get its default adjustment.
A test at 0.05 is exact with 19 permutations, so few are used, with small ensembles and few nodes,
and many studies.
"""

import argparse
import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import joblib
import numpy as np
import pandas as pd
from scipy.stats import binom
from sklearn.base import clone

from benchmarks.command_line import analyse
from benchmarks.common import abide, aomic_areas, print_table
from benchmarks.simulations.scenarios import Cohort, Scenario, SimulatedStudy, draw_study
from benchmarks.simulations.truth import true_metric
from bids_conn.analysis.corrections import Result
from bids_conn.analysis.engine import Analysis, Engine
from bids_conn.analysis.study.adjustment import Adjustment, adjust_automatically
from bids_conn.analysis.study.ledger import Ledger
from bids_conn.analysis.study.variable import read_groups, read_score, read_within
from bids_conn.data.design import Confounds, Design, within_people
from bids_conn.data.features import Features
from bids_conn.errors import DataError
from bids_conn.io.phenotypes.known_columns import Role
from bids_conn.io.phenotypes.participants import ParticipantTable, RoleColumn
from bids_conn.io.store.results import OVERALL
from bids_conn.models.description import SCORE, SEVERAL_GROUPS, TWO_GROUPS, TWO_SCANS
from bids_conn.models.registry import METHODS, methods_for
from bids_conn.prediction.steps.sequence import apply_steps, steps_for
from bids_conn.prediction.targets import target_for
from bids_conn.resampling.mobility import ImmobileLabelsError
from bids_conn.resampling.pvalues import ALPHA
from bids_conn.settings import Pairing

PARTICIPANTS, NODES, PERMUTATIONS = 100, 12, 19
#: For the headline.
NETWORKS, FOLDS = 3, 3
_ROLES = {"site": Role.SITE, "volumes": Role.SCAN_LENGTH}
OPTIONS = {"ensemble_size": 2, "trees": 50, "top_edges": 10, "nbs_threshold": 2.5}
TWO = {
    "random": Scenario(),
    "motion": Scenario("motion"),
    "site": Scenario("site"),
    "siblings": Scenario("family"),
    "4:1": Scenario(share=0.2),
    "spreads": Scenario(share=0.2, spread=1.25),
    "planted": Scenario(planted=3, effect=1.0),
    "planted, motion": Scenario("motion", planted=3, effect=1.0),
    "discordant pairs": Scenario("motion in pairs"),
    "head size": Scenario("head size"),
    "eight connectomes": Scenario(connectomes=8),
    "scan length": Scenario("scan length"),
    "curved age": Scenario("curved age"),
    "planted, weak": Scenario(planted=3, effect=0.6),
    "planted, widespread": Scenario(planted=20, effect=0.25),
}
_SHAPES = {
    "skewed": Scenario(shape="skewed"),
    "skewed, motion": Scenario("motion", shape="skewed"),
    "floor": Scenario(shape="floor"),
    "floor, motion": Scenario("motion", shape="floor"),
    "floor, site": Scenario("site", shape="floor"),
    "planted, skewed": Scenario(planted=3, effect=1.0, shape="skewed"),
}


def _scenarios(kind: str, effect: float, **more: Scenario) -> dict[str, Scenario]:
    usual = ["random", "motion", "site", "siblings", "planted", "planted, motion"]
    chosen = {name: TWO[name] for name in usual} | more
    chosen |= {name: TWO[name] for name in ("scan length", "curved age")}
    return {
        name: each._replace(kind=kind, effect=effect if each.planted else 0.0)
        for name, each in chosen.items()
    }


#: Each design's scenarios.
DESIGNS = {
    "two": TWO,
    "score": _scenarios(SCORE, 0.5, **_SHAPES),
    "several": _scenarios(SEVERAL_GROUPS, 1.25),
    "within": _scenarios(TWO_SCANS, 0.7),
    "sites": {
        "site": TWO["site"],
        "site, spreads": Scenario("site", site_spread=1.5),
        "planted, site, spreads": Scenario("site", planted=3, effect=1.25, site_spread=1.5),
    },
}


def is_confounded(scenario: Scenario) -> bool:
    """Tell whether a null study would mislead an analysis without protection."""
    return not scenario.planted and (scenario.cause != "random" or scenario.connectomes > 1)


def default_design(study: SimulatedStudy, adjust: bool = True, by_site: bool = False) -> Design:
    """Return the design that the group level chooses given ``--family``, and any site or age."""
    people = np.arange(len(study.labels)) // (1 + (study.kind == TWO_SCANS))
    cells = pd.DataFrame({"y": study.labels, "site": study.sites}, people).astype(str)
    table = ParticipantTable(
        Path("simulated"), cells, {}, roles=(RoleColumn(Role.SITE, "site", ""),)
    )
    roster = list(cells.index.unique())
    if study.kind == TWO_SCANS:
        variable = read_within(table, Pairing("session", ("0", "1"), is_within=True))
    else:
        variable = read_score(table, "y") if study.kind == SCORE else read_groups(table, "y", ())
    if not adjust:
        # Pairs of a case and a control mislead only if labels are swapped inside them.
        is_paired = (
            study.kind == TWO_GROUPS
            and study.families is not None
            and np.ptp(np.bincount(study.families, study.labels)) == 0
        )
        plain = variable.design(roster)
        return Design.create(
            plain.term, None, None, study.families if is_paired else None, plain.people
        )
    family = None if study.families is None else pd.Series(study.families, people)
    adjustment, measured = (
        Adjustment(
            site=cells["site"].astype(object) if by_site else None, family=family, roles=_ROLES
        ),
        {"mean_fd": study.motion, "head_size": study.head_size},
    )
    relevant = [
        pd.Series(each, people, name=name) for name, each in measured.items() if each is not None
    ]
    if study.covariate is not None:
        covariate = study.covariate.astype(float).set_axis(people)
        adjustment.add(covariate) if covariate.name == "age" else relevant.append(covariate)
    measures = SimpleNamespace(table=table, relevant=relevant)
    adjust_automatically(adjustment, measures, variable, roster, Ledger())
    return adjustment.design(roster, variable)


def _draw(
    cohort: Cohort, design: str, name: str, number: int, size: int, people: int
) -> SimulatedStudy:
    """Draw one study. Each of its connectomes is on ``size`` random nodes of the cohort."""
    scenario, position = DESIGNS[design][name], list(DESIGNS[design]).index(name)
    rng = np.random.default_rng([100 * list(DESIGNS).index(design) + position, number])
    n_nodes = round((1 + np.sqrt(1 + 8 * cohort.values.shape[1])) / 2)
    blocks = []
    for _ in range(scenario.connectomes):
        nodes = rng.choice(n_nodes, size, replace=False)
        blocks.append(cohort.values[:, np.isin(np.triu_indices(n_nodes, 1), nodes).all(axis=0)])
    return draw_study(cohort._replace(values=np.hstack(blocks)), scenario, people, rng)


def _analyses(
    study: SimulatedStudy, size: int, methods: Sequence[str], seed: int, harmonise: str = "regress"
) -> list[Analysis]:
    """Return every method on the first connectome, then on the next."""
    pairs = np.column_stack(np.triu_indices(size, 1))
    values = within_people(study.values, study.people)
    blocks = np.split(values, study.values.shape[1] // len(pairs), axis=1)
    return [
        Analysis(
            features,
            METHODS[method].given(study.kind).create(OPTIONS | {"random_state": seed}),
            steps=steps_for("mixture" if METHODS[method].uses_categories(1) else None, harmonise),
        )
        for features in (Features(np.ascontiguousarray(each), pairs=pairs) for each in blocks)
        for method in methods
    ]


def claims(
    study: SimulatedStudy,
    number: int,
    methods: Sequence[str],
    size: int,
    adjust: bool = True,
    harmonise: str = "regress",
) -> list[dict]:
    """Return what each method's tests claim of a study, and what the whole run claims.

    Without ``adjust``, confounds are ignored and each connectome is a run of its own.
    """
    try:
        engine = Engine(default_design(study, adjust, harmonise == "combat"), PERMUTATIONS, number)
    except ImmobileLabelsError:  # as the command line would refuse it
        return []
    analyses = _analyses(study, size, methods, number, harmonise)
    runs = [analyses] if adjust else [[each] for each in analyses]
    results = [result for each in runs for result in engine.evaluate(each)]
    rows = []
    for position, method in enumerate(methods):
        own = results[position :: len(methods)]
        # A method's accuracy is judged by its own p, unless it was tried on several connectomes.
        rows.append({"method": method, **_claims(study, own, "p_fwer" if own[1:] else "p_value")})
    if len(methods) > 1:
        rows.append({"method": "the verdict", **_claims(study, results, "p_fwer")})
    return rows


def headline(
    study: SimulatedStudy,
    number: int,
    methods: Sequence[str],
    size: int,
    adjust: bool = True,
    permutations: int = PERMUTATIONS,
) -> list[dict]:
    """Return whether the command line's headline claims anything, and which tests are significant.

    Without ``methods`` it runs the default ones. Without ``adjust`` it gets ``--confounds none``.
    """
    is_paired = study.kind == TWO_SCANS
    people = np.arange(len(study.labels)) // (1 + is_paired)
    columns = {"site": study.sites, "mean_fd": study.motion, "head_size": study.head_size}
    columns |= {"family_id": study.families, "session_id" if is_paired else "y": study.labels}
    table = pd.DataFrame({"participant_id": [f"sub-{each:04d}" for each in people]})
    table = table.assign(**{name: each for name, each in columns.items() if each is not None})
    table = table if study.covariate is None else table.join(study.covariate)
    asked = [name for name in ("age", "head_size") if name in table] if adjust else ["none"]
    options = {
        **({"within": "session 0 1"} if is_paired else {"target": "y"}),
        **{"target_kind": "groups" if study.kind == SEVERAL_GROUPS else "", "seed": str(number)},
        **{"confounds": " ".join(asked), "method": " ".join(methods), "robustness": "none"},
        **{"permutations": permutations, "cv": FOLDS, **OPTIONS},
    }
    words = " ".join(f"--{name.replace('_', '-')} {each}" for name, each in options.items() if each)
    blocks = np.split(study.values, study.values.shape[1] // math.comb(size, 2), axis=1)
    connectomes = {f"net{position}": each for position, each in enumerate(blocks)}
    try:
        findings, verdict = analyse(connectomes, table, np.arange(size) * NETWORKS // size, words)
    except DataError:
        return [{"method": "refused", "significant": 1.0}]
    families = {name: p for name, p in findings.family_p.items() if name != OVERALL}
    p = findings.performance.groupby("method", sort=False)["p_value"].first().to_dict() | families
    claimed = {name: each <= ALPHA for name, each in p.items()}
    claimed["any family"] = min(families.values()) <= ALPHA
    claimed["the headline"] = not verdict.headline.startswith("No evidence")
    claimed["refused"] = False
    return [{"method": name, "significant": float(each)} for name, each in claimed.items()]


def _claims(study: SimulatedStudy, results: Sequence[Result], column: str) -> dict[str, float]:
    """Return whether any of these results has a significant accuracy, a false or a true edge."""
    found = pd.DataFrame([_edge_claims(study, each) for each in results]).max().to_dict()
    if p := [each.performance[column] for each in results if each.performance]:
        found["accuracy"] = float(min(p) <= ALPHA)
    return found


def coverage(study: SimulatedStudy, number: int, methods: Sequence[str], size: int) -> list[dict]:
    """Return whether each interval holds the truth. Permutations could only widen it."""
    engine = Engine(default_design(study, adjust=False), 0, number)
    analyses, chance = _analyses(study, size, methods, number), target_for(engine.design).chance
    rows = []
    for method, analysis, result in zip(methods, analyses, engine.evaluate(analyses), strict=True):
        if figures := result.performance:
            truth = _truth(study, engine, analysis) if study.shift.any() else chance
            rows.append(
                {
                    "method": method,
                    "covered": float(figures["ci_low"] <= truth <= figures["ci_high"]),
                }
            )
    return rows


def _edge_claims(study: SimulatedStudy, result: Result) -> dict[str, float]:
    found = result.edges["p_fwer"] <= ALPHA
    planted = study.shift[: len(found)] != 0  # with several connectomes, nothing is planted
    false = found & ~planted
    if "component" in result.edges:  # the claim is of the component, not of each edge in it
        false &= ~np.isin(result.edges["component"], result.edges["component"][planted])
    return {"false_edge": float(false.any()), "true_edge": float((found & planted).any())}


def _truth(study: SimulatedStudy, engine: Engine, analysis: Analysis) -> float:
    """Score the model of the whole study on people it never saw."""
    steps, features = engine.fit_on_everyone(analysis.features, analysis.steps)
    model = clone(analysis.method).fit(features.values, study.labels, engine.design.families)

    def scores(values: np.ndarray) -> np.ndarray:
        after = apply_steps(steps, Features(values), Confounds(*np.empty((2, len(values), 0))))
        return model.predict(after) if study.kind == SCORE else model.decision_function(after)

    return true_metric(study, scores)


def run(
    measure: Callable[..., list[dict]],
    cohort: Cohort,
    scenarios: Sequence[str],
    studies: int,
    methods: Sequence[str],
    processes: int = 1,
    nodes: int = NODES,
    design: str = "two",
    people: int = PARTICIPANTS,
    first: int = 0,
) -> pd.DataFrame:
    """Return one row for each scenario, study and method."""
    draws = [(name, number) for name in scenarios for number in range(first, first + studies)]
    # Shared arrays would all be kept until the end, and every study has its own.
    found = joblib.Parallel(processes, max_nbytes=None)(
        joblib.delayed(measure)(
            _draw(cohort, design, name, number, nodes, people), number, methods, nodes
        )
        for name, number in draws
    )
    pairs = zip(draws, found, strict=True)
    return pd.DataFrame([{"scenario": name, **row} for (name, _), rows in pairs for row in rows])


def _show(title: str, found: pd.DataFrame, column: str, scenarios: Sequence[str]) -> None:
    scenarios = [name for name in scenarios if name in set(found.get("scenario", ()))]
    if scenarios and column in found:
        table = found.pivot_table(column, "method", "scenario", sort=False)[list(scenarios)]
        cells = table.dropna(how="all").map("{:.3f}".format, na_action="ignore").fillna("")
        print(f"\n{title}\n")
        print_table(["method", *scenarios], list(cells.itertuples()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=200)
    parser.add_argument("--design", default="two", choices=DESIGNS)
    parser.add_argument("--methods", nargs="+", help="all that take the design, unless given")
    parser.add_argument("--scenarios", nargs="+", help="all of the design's, unless given")
    parser.add_argument("--nodes", type=int, default=NODES)
    parser.add_argument("--people", type=int, default=PARTICIPANTS, help="or scans, if paired")
    parser.add_argument("--harmonise", default="regress", choices=["regress", "combat"])
    parser.add_argument("--only", choices=["headline", "tests", "defaults", "intervals"])
    parser.add_argument("--permutations", type=int, default=PERMUTATIONS, help="for the headline")
    parser.add_argument("--unadjusted", action="store_true", help="for the headline")
    parser.add_argument("--first", type=int, default=0, help="the number of the first study")
    parser.add_argument("--nprocs", type=int, default=2)
    options = parser.parse_args()
    every = DESIGNS[options.design]
    scenarios = {name: every[name] for name in options.scenarios or every}
    methods = options.methods or list(methods_for(every["site"].kind))
    values, people = abide()
    cohort = Cohort.of_table(values, people)
    areas, sizes = aomic_areas()
    morphology = Cohort(areas, np.ones(len(areas)), np.zeros(len(areas), dtype=int), sizes)

    def repeat(
        measure: Callable[..., list[dict]], names: list[str], methods: list[str]
    ) -> pd.DataFrame:
        tables = []
        for name in names:
            is_areas = name == "head size"
            source, nodes = (
                (morphology, min(options.nodes, 34)) if is_areas else (cohort, options.nodes)
            )
            tables.append(
                run(
                    measure,
                    source,
                    [name],
                    options.studies,
                    methods,
                    options.nprocs,
                    nodes,
                    options.design,
                    options.people,
                    options.first,
                )
            )
        return pd.concat(tables) if tables else pd.DataFrame()

    limit = binom.ppf(0.975, options.studies, ALPHA) / options.studies
    print(f"{options.studies} studies a cell; a rate up to {limit:.3f} is compatible with 0.05.")
    planted = [name for name, each in scenarios.items() if each.planted]
    null = [name for name, each in scenarios.items() if not each.planted and each.spread == 1]
    if options.only in (None, "headline"):
        measure = partial(
            headline, adjust=not options.unadjusted, permutations=options.permutations
        )
        for name in scenarios:  # each takes minutes, so it is shown when it is done
            found = repeat(measure, [name], options.methods or [])
            _show("Studies in which it is significant", found, "significant", [name])
    if options.only not in ("headline", "intervals"):
        found = repeat(partial(claims, harmonise=options.harmonise), list(scenarios), methods)
        misleading = [name for name, each in scenarios.items() if is_confounded(each)]
        misleading = [] if options.only == "defaults" else misleading
        for method in (each for each in ("logistic", "ridge", "edgewise") if each in methods):
            naive = repeat(partial(claims, adjust=False), misleading, [method])
            found = pd.concat([found, naive.assign(method=f"{method}, unprotected")])
        _show("False positives of the accuracy test", found, "accuracy", null)
        _show("Studies with a false edge", found, "false_edge", list(scenarios))
        _show("Power of the accuracy test", found, "accuracy", planted)
        _show("Studies with a true edge", found, "true_edge", planted)
    if options.only in (None, "intervals"):
        plain = [n for n in [*null, *planted] if scenarios[n].cause == "random"]
        plain = [name for name in plain if scenarios[name].connectomes == 1]
        _show("Coverage of the interval", repeat(coverage, plain, methods), "covered", plain)


if __name__ == "__main__":
    main()
