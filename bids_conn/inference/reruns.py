"""The engine once more, on other people, confounds, edges or folds.

A rerun has no permutations, and most of its cost is in setting up. So it is one piece of work:
reruns go side by side, and each is saved when it ends.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cache, partial
from typing import Any

import numpy as np

from bids_conn.inference.batches import (
    Arrays,
    Executor,
    Reporter,
    Store,
    digest,
    run_computations,
)
from bids_conn.inference.design import Design
from bids_conn.inference.engine import Analysis, Engine
from bids_conn.inference.features import Features
from bids_conn.inference.folds import GivenFolds
from bids_conn.inference.results import NETWORKS, Result
from bids_conn.inference.steps.base import prefixed, under
from bids_conn.inference.targets.base import Target
from bids_conn.models.base import Predictor
from bids_conn.models.common.linear import BLOCK_ENTRIES, column_blocks

logger = logging.getLogger(__name__)
_FAULT = "fault"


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
            (each.features.fingerprint, each.method, each.scheme, each.steps, each.repeats)
            for each in self.analyses
        ]
        networks = [
            a.networks and a.networks.of_edge for a in self.analyses if a.tests_single_edges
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
        engine = Engine(self.design, 0, self.seed, spare_bytes=0)
        of_rows = cache(self._of_rows)
        analyses = [self._changed(each, of_rows(each.features)) for each in self.analyses]
        arrays: Arrays = {}
        for number, result in enumerate(engine.evaluate(analyses)):
            arrays |= prefixed(str(number), _summary(engine, analyses[number], result))
        return arrays

    def _of_rows(self, features: Features) -> Features:
        return features if len(self.rows) == len(features.values) else features.subset(self.rows)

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
    found = run_computations(reruns, np.zeros((1, 1)), executor, store, progress)
    for fault in {str(own.observed[_FAULT]) for own in found if _FAULT in own.observed}:
        logger.warning("A check failed, and is left out: %s", fault)
    return [
        None
        if _FAULT in own.observed
        else [under(str(number), own.observed) for number in range(len(rerun.analyses))]
        for rerun, own in zip(reruns, found, strict=True)
    ]


def figures(result: Result, target: Target) -> Arrays:
    """Return what a rerun keeps of a model."""
    every = result.performance | {"estimate": result.performance[target.words.metric]}
    return {key: np.array(every[key]) for key in ("estimate", "ci_low", "ci_high")}


def _as_given(folds: np.ndarray, strata: np.ndarray) -> np.ndarray:
    return folds


def _summary(engine: Engine, analysis: Analysis, result: Result) -> Arrays:
    target, confounds = engine.design.target, engine.design.confounds.terms
    if result.performance:
        return figures(result, target)
    values, arrays = engine.edge_values(analysis.features, analysis.steps), Arrays()
    modalities = analysis.features.modalities
    for family, tests in result.families.items():
        own = (
            analysis.networks.means(values) if analysis.networks and family == NETWORKS else values
        )
        sizes = [
            target.effects(target.adjusted(own[:, block], confounds), confounds)[
                target.words.effect
            ]
            for block in column_blocks(own.shape[1], len(own), BLOCK_ENTRIES)
        ]
        by_modality = np.concatenate(sizes, dtype=np.float32).reshape(modalities, -1)
        arrays |= prefixed(family, {"statistics": tests.statistics, "effects": by_modality})
    return arrays
