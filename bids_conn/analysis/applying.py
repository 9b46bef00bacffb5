"""``--apply-model``: predict a new study with saved models. Nothing is fitted again."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from bids_conn.analysis.analyse import tabulate
from bids_conn.analysis.dataset import Dataset
from bids_conn.analysis.engine import Analysis, Engine
from bids_conn.analysis.plan import Planned
from bids_conn.analysis.planning import planning_for_models
from bids_conn.analysis.provenance import describe_run
from bids_conn.analysis.results import GroupResult, Results
from bids_conn.analysis.sample_tables import print_roles
from bids_conn.analysis.study.adjustment import coded_confounds
from bids_conn.analysis.study.connectome import Connectome
from bids_conn.analysis.study.for_models import load_for_models
from bids_conn.analysis.study.loading import Study
from bids_conn.errors import UsageError, listed
from bids_conn.io.store.model_files import Model, analysis_of, read_models
from bids_conn.prediction.targets import target_for
from bids_conn.resampling.mobility import ImmobileLabelsError
from bids_conn.settings import AnalysisSettings, StudySettings

logger = logging.getLogger(__name__)


def plan_application(
    dataset: Dataset,
    settings: AnalysisSettings,
    source: Path,
    score: str | None = None,
    are_new: bool = False,
) -> tuple[Study, list[tuple[Model, Connectome]]]:
    """Return who can be predicted, and each of the chosen models with its connectome.

    Of several scores' models, those of ``score`` or else of the target are taken. Participants who
    ``are_new`` have been checked against the training set already.
    """
    saved = read_models(source, score or settings.target)
    models, own = _chosen(settings.method, settings.connectome, saved), settings.only(StudySettings)
    study, connectomes = load_for_models(
        dataset, own, models, None if are_new else analysis_of(source)
    )
    if not are_new:
        print_roles(study)
    return study, list(zip(models, connectomes, strict=True))


def apply_models(dataset: Dataset, settings: AnalysisSettings, source: Path) -> Results:
    """Predict everyone; with ``--target``, also score the predictions and test them."""
    run = evaluate_models(dataset, settings, source)
    return tabulate(replace(run, tables={"planning": planning_for_models(run)}))


def evaluate_models(
    dataset: Dataset,
    settings: AnalysisSettings,
    source: Path,
    score: str | None = None,
    are_new: bool = False,
) -> GroupResult:
    """Return the predictions and their tests, for the arguments of :func:`plan_application`."""
    study, models = plan_application(dataset, settings, source, score, are_new)
    trained, analysis = models[0][0].description, analysis_of(source)
    provenance = describe_run(settings, study)
    provenance["AppliedModel"] = {"Folder": str(analysis), "Participants": trained["Participants"]}
    everyone = study.variable.design(study.roster)
    confounds = coded_confounds(trained, study.adjustment, study.roster, everyone)
    target = target_for(everyone)
    is_scored, scores = np.isin(study.rows, study.scored), {}
    for model, connectome in models:
        name = "{Method} on {Connectome} ({Atlas})".format(**model.description)
        provenance["Inputs"][f"The model {name}"] = model.description["SHA256"]
        features = connectome.features(with_gaps=bool(model.description["Colouring"]))
        logarithms = connectome.logarithms if model.takes_logarithms else None
        (own,) = target.decision_scores(model.score(logarithms or features, confounds)[None])
        fixed = Analysis(features, model.classifier, steps=model.steps, fixed_scores=own[is_scored])
        fixed = replace(fixed, logarithms=logarithms)
        scores[Planned(connectome, model.description["Method"], fixed)] = own
    permutations = settings.permutations if study.design.is_testable else 0
    try:
        engine = Engine(study.design, permutations, settings.seed)
    except ImmobileLabelsError:  # the predictions are of use without a test
        study.ledger.note(
            "The predictions are not tested: with so few participants, or with these covariates, "
            "the permutations only repeat the real values."
        )
        engine = Engine(study.design, 0, settings.seed)
    n = {"n": len(study.scored if settings.target or everyone.is_within else study.roster)}
    results = {}
    for each, result in zip(scores, engine.evaluate([p.analysis for p in scores]), strict=True):
        predicted, baseline = target.scores_and_baseline(scores[each])
        results[each] = replace(result.adding(n), scores=predicted, baseline=baseline)
    return GroupResult(study, provenance, results)


def _chosen(methods: Sequence[str], connectomes: Sequence[str], models: list[Model]) -> list[Model]:
    """Return the models that ``--method`` and ``--connectome`` leave."""
    chosen = [each for each in models if not methods or each.description["Method"] in methods]
    chosen = [m for m in chosen if not connectomes or m.description["Connectome"] in connectomes]
    if not chosen:
        saved = listed("{Method} on {Connectome}".format(**each.description) for each in models)
        raise UsageError(f"No saved model matches --method and --connectome. There are: {saved}.")
    return chosen
