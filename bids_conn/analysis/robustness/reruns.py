"""What the checks repeat, on a changed study and without permutations; and the learning curve.

A rerun has no permutations, and most of its cost is in setting up. So it is one piece of work:
reruns go side by side, and each is saved when it ends.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bids_conn.analysis.corrections import Result
from bids_conn.analysis.engine import Analysis, Engine
from bids_conn.analysis.evidence import correct
from bids_conn.analysis.plan import Planned
from bids_conn.analysis.study.variable import FEWEST_PER_GROUP
from bids_conn.association.effects import EFFECT_SIZES, effect_sizes
from bids_conn.data.design import Design, has_room
from bids_conn.data.features import EDGES, NETWORKS, REGIONS, Features
from bids_conn.models.base import Predictor
from bids_conn.models.description import FORMULAS
from bids_conn.models.registry import METHODS, baseline_for, methods_with
from bids_conn.prediction import folds
from bids_conn.prediction.folds import GivenFolds
from bids_conn.prediction.steps.base import prefixed, under
from bids_conn.prediction.steps.confounds import Regression
from bids_conn.prediction.steps.sequence import TangentSpace
from bids_conn.prediction.targets import target_for
from bids_conn.resampling.batches import (
    Arrays,
    Executor,
    Reporter,
    Store,
    digest,
    run_computations,
)
from bids_conn.resampling.exchangeability import Purpose, stream
from bids_conn.resampling.pvalues import ALPHA

logger = logging.getLogger(__name__)
_FAULT = "fault"
_QUARTERS = 4


@dataclass
class Rerun:
    """Some analyses of one changed study.

    A model gives its ``estimate`` with ``ci_low`` and ``ci_high``. A test of edges gives
    ``edges.statistics`` and the (modalities, edges) ``edges.effects``, and any ``networks`` too.
    """

    design: Design
    analyses: Sequence[Analysis]
    #: The design's rows among those of the analyses' features.
    rows: np.ndarray
    seed: int
    #: (draws, the design's rows): folds to keep, so that a change is not lost in another draw's.
    folds: np.ndarray | None = None
    batch_size: int = 1
    fingerprint: str = field(init=False)

    def __post_init__(self) -> None:
        named = [
            (
                each.features.fingerprint,
                each.method,
                each.scheme,
                each.steps,
                each.repeats,
                each.term,
            )
            for each in self.analyses
        ]
        networks = [
            part
            for a in self.analyses
            if a.tests_single_edges
            for part in (a.networks and a.networks.of_edge, bool(a.regions))
        ]
        # One by one, or the digest would depend on which of them share an object.
        parts = [
            *(part for each in named for part in each),
            *networks,
            *(getattr(self.design, each.name) for each in fields(self.design)),
        ]
        self.fingerprint = digest(*map(digest, parts), self.rows, self.seed, self.folds)

    def run(self, labels: np.ndarray, first: int, scratch: dict[Any, Any]) -> Arrays:
        """Evaluate it whole. A fault is its result, so that it costs no other rerun's."""
        try:
            arrays = self._evaluate()
        except Exception as error:
            arrays = {_FAULT: np.array(repr(error))}
        return {name: each[None] for name, each in arrays.items()}

    def _evaluate(self) -> Arrays:
        arrays: Arrays = {}
        for number, analysis in enumerate(self.analyses):
            engine = Engine(self.design, 0, self.seed, spare_bytes=0)
            found = _summary(engine, self._changed(analysis, self._of_rows(analysis)))
            arrays |= prefixed(str(number), found)
        return arrays

    def _of_rows(self, analysis: Analysis) -> Features:
        features = analysis.features
        if len(self.rows) == len(features.values):
            return features
        needed = [s for s in analysis.steps if s.is_needed(features, self.design.confounds)]
        reads_parts = all(isinstance(step, Regression) for step in needed)
        return features.view(self.rows) if reads_parts else features.subset(self.rows)

    def _changed(self, analysis: Analysis, features: Features) -> Analysis:
        folds, scheme, method = self.folds, analysis.scheme, analysis.method
        if isinstance(scheme, int):
            is_fixed = isinstance(method, Predictor) and (
                method.needs_fixed_folds
                or (self.design.is_adjusted and not method.absorbs_confounds)
            )
            if is_fixed and folds is not None and all(len(set(row)) == scheme for row in folds):
                scheme = GivenFolds(scheme, partial(_as_given, folds), False, len(folds))
            else:
                scheme = min(scheme, int(self.design.families.max()) + 1)
        return replace(analysis, features=features, scheme=scheme)


def run_reruns(
    reruns: Sequence[Rerun], executor: Executor, store: Store, progress: Reporter
) -> list[list[Arrays] | None]:
    """Return what each analysis of each rerun gives; None for a rerun that failed."""
    found = run_computations(reruns, [np.zeros((1, 1))] * len(reruns), executor, store, progress)
    for fault in {str(own.observed[_FAULT]) for own in found if _FAULT in own.observed}:
        logger.warning("A check failed, and is left out: %s", fault)
    return [
        None
        if _FAULT in own.observed
        else [under(str(number), own.observed) for number in range(len(rerun.analyses))]
        for rerun, own in zip(reruns, found, strict=True)
    ]


def figures(result: Result, design: Design) -> Arrays:
    """Return what a rerun keeps of a model."""
    every = result.performance | {"estimate": result.performance[target_for(design).metric_column]}
    return {key: np.array(every[key]) for key in ("estimate", "ci_low", "ci_high")}


def _as_given(folds: np.ndarray, strata: np.ndarray) -> np.ndarray:
    return folds


def _summary(engine: Engine, analysis: Analysis) -> Arrays:
    design = engine.reported_design(analysis)
    if isinstance(analysis.method, Predictor):
        return figures(engine.predict(analysis), design)
    (result,) = correct(engine.resample([analysis]))
    values, arrays = engine.tested_features(analysis.features, analysis.steps).values, Arrays()
    modalities = analysis.features.modalities
    for family, tests in result.families.items():
        arrays |= prefixed(family, {"statistics": tests.statistics})
        if family == REGIONS:  # they have no direction, and so no effect size
            continue
        own = (
            analysis.networks.means(values) if analysis.networks and family == NETWORKS else values
        )
        sizes = effect_sizes(design, own)[EFFECT_SIZES[design.kind].column]
        by_modality = sizes.to_numpy(dtype=np.float32).reshape(modalities, -1)
        arrays |= prefixed(family, {"effects": by_modality})
    return arrays


def repeated_models(results: Mapping[Planned, Result], design: Design) -> list[Planned]:
    """Return each connectome's best model if it is significant, and its reference model."""
    ranked, chosen = _best_first(results, design), reference_models(results, design)
    best = {each.connectome: each for each in reversed(ranked)}
    chosen += [each for each in best.values() if results[each].performance["p_fwer"] <= ALPHA]
    return [each for each in results if each in chosen]


def reference_models(results: Mapping[Planned, Result], design: Design) -> list[Planned]:
    """Return each connectome's baseline if that ran, or else its best model on edge values."""
    if design.kind in FORMULAS:
        return []
    models = [each for each in _best_first(results, design) if not each.analysis.on_categories]
    baselines = [each for each in results if each.method == baseline_for(design.kind)]
    chosen = {each.connectome: each for each in reversed([*baselines, *models])}
    return [each for each in results if each in chosen.values()]


def repeated_tests(planned: Sequence[Planned]) -> list[Planned]:
    """Return the tests of edges. A model's edges are followed by the test that they had to pass."""
    tests = [each for each in planned if not each.is_model]
    served = {
        each.connectome for each in tests if each.analysis.tests_single_edges and each.kind == EDGES
    }
    (name,) = methods_with(tests="edges")
    for each in planned:
        if each.is_model and not each.analysis.on_categories and each.connectome not in served:
            served.add(each.connectome)
            unused: dict[str, Any] = dict.fromkeys(("networks", "regions", "logarithms"))
            own = replace(each.analysis, method=METHODS[name].create({}), **unused)
            tests.append(Planned(each.connectome, name, own))
    return tests


def as_repeated(engine: Engine, planned: Planned) -> Planned:
    """Return an analysis without what no check needs.

    A model's edges are not followed, so it keeps only the matrix that it is fitted on. Tangent
    edges are taken at the mean of everyone, which uses no label, instead of each fold's.
    """
    features = planned.analysis.inputs
    if features.in_tangent_space:
        features = engine.fit_on_everyone(features, [TangentSpace()])[1]
    return replace(planned, analysis=replace(planned.analysis, features=features, logarithms=None))


def _best_first(results: Mapping[Planned, Result], design: Design) -> list[Planned]:
    models = [each for each in results if each.is_model]
    return sorted(
        models, key=lambda each: target_for(design).merit(results[each].performance), reverse=True
    )


def learning_reruns(design: Design, models: Sequence[Planned], seed: int) -> list[Rerun]:
    """Return four studies each of a quarter, a half and three quarters; then four of everyone.

    They are made of the same four quarters, so that each size holds everyone equally often. The
    last differ in their folds, if those can be drawn in more than one way.
    """
    analyses, everyone = [each.analysis for each in models], np.arange(len(design.sites))
    reruns = []
    if design.families.max() + 1 >= _QUARTERS:
        quarters = folds.balanced_parts(design, _QUARTERS, stream(seed, Purpose.SUBSAMPLES))
        for size in range(1, _QUARTERS):
            parts = [np.roll(quarters, k, axis=0)[:size].max(axis=0) for k in range(_QUARTERS)]
            if all(_is_large_enough(design.subset(rows), analyses[0].scheme) for rows in parts):
                reruns += [Rerun(design.subset(r), analyses, everyone[r], seed) for r in parts]
    draws = range(folds.count_draws(analyses[0].scheme, _QUARTERS))
    return reruns + [Rerun(design, analyses, everyone, seed + draw) for draw in draws]


def learning_table(
    models: Sequence[Planned], reruns: Sequence[Rerun], found: Sequence[Sequence[Arrays] | None]
) -> pd.DataFrame:
    """Return each size's mean ``estimate``, with the ``lowest`` and ``highest`` of its studies."""
    rows = []
    for number, planned in enumerate(models):
        for start in range(0, len(reruns), _QUARTERS):
            own = slice(start, start + _QUARTERS)
            sizes = [each.design.n_people for each in reruns[own]]
            estimates = pd.Series([float(each[number]["estimate"]) for each in found[own] if each])
            if estimates.empty:
                continue
            figures = estimates.agg(["mean", "min", "max"]).set_axis(
                ["estimate", "lowest", "highest"]
            )
            rows.append({**planned.key, "n": round(np.mean(sizes)), **figures})
    return pd.DataFrame(rows)


def _is_large_enough(design: Design, scheme: folds.Scheme) -> bool:
    fewest = design.term.sizes.min()
    can_split = design.families.any() and (scheme != "site" or design.sites.any())
    can_adjust = has_room(design.covariates.shape[1], design.n_people)
    return bool(design.is_testable and fewest >= FEWEST_PER_GROUP and can_split and can_adjust)
