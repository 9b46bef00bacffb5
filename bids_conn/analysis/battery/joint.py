"""The methods that take all the scores at once, and their tables."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bids_conn.analysis.battery.parts import ALL_SCORES
from bids_conn.analysis.corrections import Result
from bids_conn.analysis.plan import read_schemes
from bids_conn.analysis.prediction_tables import stack
from bids_conn.analysis.study.connectome import Connectome
from bids_conn.analysis.study.loading import Study
from bids_conn.analysis.study.scores import Scores
from bids_conn.models.base import Predictor
from bids_conn.models.registry import METHODS
from bids_conn.prediction import folds
from bids_conn.prediction.latent import LatentResult, LatentValidation
from bids_conn.prediction.steps.sequence import steps_for
from bids_conn.resampling.pvalues import FamilyNull, FamilyTests, permutation_p
from bids_conn.runtime.processes import one_thread
from bids_conn.runtime.progress import showing_progress
from bids_conn.settings import MethodSettings


@dataclass(frozen=True, eq=False)
class JointAnalysis:
    """One such method on one connectome, under one scheme of cross-validation."""

    connectome: Connectome
    method: str
    scheme: folds.Scheme

    @property
    def key(self) -> dict[str, str]:
        """The columns that name it in a table."""
        return {**self.connectome.key, "method": self.method, "cv": str(self.scheme)}


def plan_joint(methods: Sequence[str], asked: MethodSettings, study: Study) -> list[JointAnalysis]:
    """Return every combination, or refuse folds that the study does not allow."""
    schemes = read_schemes(asked, study.design, Predictor.default_folds) if methods else []
    return [JointAnalysis(c, m, s) for m in methods for c in study.connectomes for s in schemes]


def run_joint(
    planned: Sequence[JointAnalysis], asked: MethodSettings, study: Study, flips: np.ndarray
) -> tuple[list[Result], dict[str, pd.DataFrame]]:
    """Return the results, in which each method is a family of tests, and their tables."""
    assert isinstance(study.variable, Scores)
    scores = np.column_stack([own.values[study.roster] for own in study.variable.scores])
    steps, found = steps_for(harmonise=asked.harmonise), dict[JointAnalysis, LatentResult]()
    for each in planned:
        draws = folds.count_draws(each.scheme, asked.repeats)
        validation = LatentValidation(study.design, scores, flips, each.scheme, draws, asked.seed)
        method, title = METHODS[each.method].create({}), METHODS[each.method].title.capitalize()
        with one_thread(), showing_progress(f"{title} on {each.connectome.name}"):
            found[each] = validation.run(method, each.connectome.features(), steps)
    results, parts = [], defaultdict(list)
    for each, own in found.items():
        alike = [other for other in planned if other.method == each.method]
        family = FamilyNull(np.array([found[other].r for other in alike]))
        tests = FamilyTests.create(family, alike.index(each), own.r[0])
        results.append(Result(pd.DataFrame(), {}, own.r, own.r[1:], families={each.method: tests}))
        for name, table in _tables(each, own, study, float(tests.p_fwer)).items():
            parts[name].append(table)
    return results, {name: stack(tables) for name, tables in parts.items()}


def _tables(
    analysis: JointAnalysis, found: LatentResult, study: Study, p_fwer: float
) -> dict[str, pd.DataFrame]:
    key, connectome, (r, *null) = analysis.key, analysis.connectome, found.r
    figures = {"n": len(study.roster), "r": r, "ci_low": found.interval[0]}
    figures |= {"ci_high": found.interval[1], "p_value": float(permutation_p(r, found.r[1:]))}
    figures |= {"p_fwer": p_fwer, "permutations": len(null)}
    for name, values in {"edge": found.edge_stability, "score": found.score_stability}.items():
        figures[f"{name}_stability"] = values[0]
        figures[f"{name}_stability_by_chance"] = values[1:].mean() if null else np.nan
    weights, edges = found.score_weights, connectome.named(connectome.edges)
    of_scores = {"weight": weights.mean(axis=0), "lowest": weights.min(axis=0)}
    of_scores |= {"highest": weights.max(axis=0)}
    edges = stack([edges.assign(modality=name) for name in connectome.modalities])
    together = {**key, "target": ALL_SCORES}
    return {
        "performance": pd.DataFrame([together | figures]),
        "null": pd.DataFrame({**together, "permutation": 1 + np.arange(len(null)), "r": null}),
        "score_weights": pd.DataFrame({**key, "target": study.variable.battery, **of_scores}),
        "edge_weights": edges.assign(**key, weight=found.edge_weights.astype(np.float32)),
    }
