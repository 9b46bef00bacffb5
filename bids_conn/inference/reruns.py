"""The engine once more, on other people, confounds, edges or folds.

A rerun is small, and most of its cost is in setting up. So it is one piece of work: reruns go side
by side, and each is saved when it ends.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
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
from bids_conn.inference.pvalues import ALPHA
from bids_conn.inference.results import Result
from bids_conn.inference.steps.base import prefixed, under
from bids_conn.inference.targets.base import Target
from bids_conn.models.base import Predictor
from bids_conn.models.common.linear import BLOCK_ENTRIES, column_blocks

_FIGURES = ("estimate", "ci_low", "ci_high", "p_value", "p_fwer", "permutations")


@dataclass
class Rerun:
    """Some analyses of one changed study.

    A model gives its ``estimate`` with its interval and its p. A test of edges gives
    ``edges.passing`` and the (modalities, edges) ``edges.effects``, and the same of any ``pairs``.
    """

    design: Design
    analyses: Sequence[Analysis]
    #: The design's rows among those of the analyses' features.
    rows: np.ndarray
    permutations: int
    seed: int
    #: (draws, the design's rows): folds to keep, so that a change is not lost in another draw's.
    folds: np.ndarray | None = None
    #: Without permutations, nothing is worth keeping.
    spare_bytes: float = 0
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
        parts = [*(part for each in named for part in each), *networks, *vars(self.design).values()]
        self.fingerprint = digest(
            *map(digest, parts), self.rows, self.permutations, self.seed, self.folds
        )

    def run(self, labels: np.ndarray, first: int, scratch: dict[Any, Any]) -> Arrays:
        """Evaluate it whole. It draws labels of its own."""
        engine = Engine(self.design, self.permutations, self.seed, spare_bytes=self.spare_bytes)
        of_rows = cache(self._of_rows)
        analyses = [self._changed(each, of_rows(each.features)) for each in self.analyses]
        arrays: Arrays = {}
        for number, result in enumerate(engine.evaluate(analyses)):
            arrays |= prefixed(str(number), _summary(engine, analyses[number], result))
        return {name: each[None] for name, each in arrays.items()}

    def _of_rows(self, features: Features) -> Features:
        if len(self.rows) == len(features.values):
            return features
        return replace(features, values=features.values[self.rows])

    def _changed(self, analysis: Analysis, features: Features) -> Analysis:
        folds, scheme, method = self.folds, analysis.scheme, analysis.method
        if isinstance(scheme, int):
            is_fixed = isinstance(method, Predictor) and method.needs_fixed_folds
            if is_fixed and folds is not None and all(len(set(row)) == scheme for row in folds):
                scheme = GivenFolds(scheme, partial(_as_given, folds), False, len(folds))
            else:
                scheme = min(scheme, int(self.design.families.max()) + 1)
        return replace(analysis, features=features, scheme=scheme)


def run_reruns(
    reruns: Sequence[Rerun], executor: Executor, store: Store, progress: Reporter
) -> list[list[Arrays]]:
    """Return what each analysis of each rerun gives."""
    found = run_computations(reruns, np.zeros((1, 1)), executor, store, progress)
    return [
        [under(str(number), own.observed) for number in range(len(rerun.analyses))]
        for rerun, own in zip(reruns, found, strict=True)
    ]


def passing(result: Result) -> Arrays:
    """Tell which ``edges`` are significant, and which ``pairs`` of networks by either test."""
    found = {"edges": result.edges["p_fwer"].to_numpy() <= ALPHA}
    if len(result.networks):
        found["pairs"] = (result.networks["p_fwer"].to_numpy() <= ALPHA).reshape(2, -1).any(axis=0)
    return found


def figures(result: Result, target: Target) -> Arrays:
    """Return what a rerun keeps of a model."""
    every = result.performance | {"estimate": result.performance[target.words.metric]}
    return {key: np.array(every[key]) for key in _FIGURES}


def _as_given(folds: np.ndarray, strata: np.ndarray) -> np.ndarray:
    return folds


def _summary(engine: Engine, analysis: Analysis, result: Result) -> Arrays:
    target, confounds = engine.design.target, engine.design.confounds.terms
    if result.performance:
        return figures(result, target)
    values, arrays = engine.edge_values(analysis.features, analysis.steps), Arrays()
    for unit, passes in passing(result).items():
        own = analysis.networks.means(values) if analysis.networks and unit == "pairs" else values
        sizes = [
            target.effects(target.adjusted(own[:, block], confounds), confounds)[
                target.words.effect
            ]
            for block in column_blocks(own.shape[1], len(own), BLOCK_ENTRIES)
        ]
        by_modality = np.concatenate(sizes, dtype=np.float32).reshape(-1, len(passes))
        arrays |= prefixed(unit, {"passing": passes, "effects": by_modality})
    return arrays
