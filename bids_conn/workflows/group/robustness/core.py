"""What the checks repeat. They run no model that the main analysis did not."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from bids_conn.inference.engine import Engine
from bids_conn.inference.pvalues import ALPHA
from bids_conn.inference.results import Result
from bids_conn.inference.steps.tangent import TangentSpace
from bids_conn.inference.targets.base import Target
from bids_conn.models.registry import METHODS, baseline_for, methods_with
from bids_conn.workflows.group.plan import Planned


def repeated_models(results: Mapping[Planned, Result], target: Target) -> list[Planned]:
    """Return each connectome's best model if it is significant, and its reference model."""
    ranked, chosen = _best_first(results, target), reference_models(results, target)
    best = {each.connectome: each for each in reversed(ranked)}
    chosen += [each for each in best.values() if results[each].performance["p_fwer"] <= ALPHA]
    return [each for each in results if each in chosen]


def reference_models(results: Mapping[Planned, Result], target: Target) -> list[Planned]:
    """Return each connectome's baseline if that ran, or else its best model on edge values."""
    models = [each for each in _best_first(results, target) if not each.analysis.colouring]
    baselines = [each for each in results if each.method == baseline_for(target.kind)]
    chosen = {each.connectome: each for each in reversed([*baselines, *models])}
    return [each for each in results if each in chosen.values()]


def repeated_tests(planned: Sequence[Planned]) -> list[Planned]:
    """Return the tests of edges. A model's edges are followed by the test that they had to pass."""
    tests = [each for each in planned if not each.is_model]
    served = {each.connectome for each in tests if each.analysis.tests_single_edges}
    (name,) = methods_with(tests="edges")
    for each in planned:
        if each.is_model and not each.analysis.colouring and each.connectome not in served:
            served.add(each.connectome)
            own = replace(each.analysis, method=METHODS[name].create({}), networks=None)
            tests.append(Planned(each.connectome, name, own))
    return tests


def at_one_reference(engine: Engine, planned: Planned) -> Planned:
    """Take tangent edges at the mean of everyone, which uses no label, instead of each fold's."""
    features = planned.analysis.features
    if features.in_tangent_space:
        features = engine.fit_on_everyone(features, [TangentSpace()])[1]
    return replace(planned, analysis=replace(planned.analysis, features=features))


def _best_first(results: Mapping[Planned, Result], target: Target) -> list[Planned]:
    models = [each for each in results if each.is_model]
    return sorted(models, key=lambda each: target.merit(results[each].performance), reverse=True)
