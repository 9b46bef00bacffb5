"""``--apply-model``: predict a new study with saved models. Nothing is fitted again."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from bids_conn.analysis.engine import Analysis, Engine
from bids_conn.analysis.plan import Planned
from bids_conn.analysis.provenance import analysis_folder, describe_run
from bids_conn.analysis.results import GroupResult
from bids_conn.analysis.sample_tables import print_roles
from bids_conn.analysis.study.adjustment import coded_confounds
from bids_conn.analysis.study.for_models import load_for_models
from bids_conn.errors import DataError, MissingInputError, UsageError, listed
from bids_conn.io.store.model_files import Model, analysis_of, read_models
from bids_conn.io.store.results import read_settings
from bids_conn.resampling.mobility import ImmobileLabelsError
from bids_conn.settings import GroupSettings, StudySettings
from bids_conn.workflows.group.publishing import write_result

logger = logging.getLogger(__name__)


def apply_models(settings: GroupSettings, source: Path) -> None:
    """Predict everyone; with ``--target``, also score the predictions and test them."""
    models = _chosen(settings.method, settings.connectome, read_models(source))
    trained, analysis = models[0].description, analysis_of(source)
    study, connectomes = load_for_models(settings.only(StudySettings), models, analysis)
    print_roles(study)
    if settings.dry_run:
        logger.info(
            "%d model(s) would predict %d participant(s), in seconds.",
            len(models),
            len(study.roster),
        )
        study.ledger.list_exclusions()
        return
    provenance = describe_run(settings, study)
    provenance["AppliedModel"] = {"Folder": str(analysis), "Participants": trained["Participants"]}
    target = study.design.target
    confounds = coded_confounds(trained, study.adjustment, study.roster, target.rows_each)
    is_scored, scores = np.isin(study.rows, study.scored), {}
    for model, connectome in zip(models, connectomes, strict=True):
        name = "{Method} on {Connectome} ({Atlas})".format(**model.description)
        provenance["Inputs"][f"The model {name}"] = model.description["SHA256"]
        features = connectome.features(for_colouring=bool(model.description["Colouring"]))
        (own,) = target.settle(model.score(features, confounds)[None])
        fixed = Analysis(features, model.classifier, steps=model.steps, fixed_scores=own[is_scored])
        scores[Planned(connectome, model.description["Method"], fixed)] = own
    permutations = settings.permutations if study.is_testable else 0
    try:
        engine = Engine(study.design, permutations, settings.seed)
    except ImmobileLabelsError:  # the predictions are of use without a test
        study.ledger.note(
            "The predictions are not tested: with so few participants, or with these covariates, "
            "the permutations only repeat the real values."
        )
        engine = Engine(study.design, 0, settings.seed)
    n = {"n": len(study.scored if settings.target or target.rows_each > 1 else study.roster)}
    results = {}
    for each, result in zip(scores, engine.evaluate([p.analysis for p in scores]), strict=True):
        predicted, baseline = target.scores_and_baseline(scores[each])
        results[each] = replace(result.adding(n), scores=predicted, baseline=baseline)
    write_result(
        GroupResult(study, provenance, results), _destination(settings, study.question.column)
    )


def _chosen(methods: Sequence[str], connectomes: Sequence[str], models: list[Model]) -> list[Model]:
    """Return the models that ``--method`` and ``--connectome`` leave."""
    chosen = [each for each in models if not methods or each.description["Method"] in methods]
    chosen = [m for m in chosen if not connectomes or m.description["Connectome"] in connectomes]
    if not chosen:
        saved = listed("{Method} on {Connectome}".format(**each.description) for each in models)
        raise UsageError(f"No saved model matches --method and --connectome. There are: {saved}.")
    return chosen


def _destination(settings: GroupSettings, target: str) -> Path:
    """Return the analysis's folder, which never takes the place of one that trained or tested."""
    folder = analysis_folder(settings, f"{target}_applied")
    with suppress(MissingInputError, DataError):
        if "AppliedModel" in read_settings(folder):
            return folder
    return folder.with_name(f"{folder.name}_applied") if folder.exists() else folder
