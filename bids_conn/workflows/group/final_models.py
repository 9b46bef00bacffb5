"""Refit each model on everyone, and add what only that fit can report."""

from collections.abc import Mapping
from functools import lru_cache, partial
from typing import Any, cast

import numpy as np
from scipy.stats import binomtest
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from bids_conn.inference.engine import Engine
from bids_conn.inference.results import Result
from bids_conn.inference.steps.colouring import Colouring
from bids_conn.io.phenotypes.codebook import Codebook, ColumnCoding
from bids_conn.io.store.model_files import CODEBOOK, Model
from bids_conn.models.common.fitted_state import fitted_parts
from bids_conn.models.description import SCORE, TWO_GROUPS, TWO_SCANS
from bids_conn.runtime.threads import one_thread
from bids_conn.workflows.group.plan import Planned
from bids_conn.workflows.group.shareable import Shareable, fit_shareable
from bids_conn.workflows.group.study.loading import Study
from bids_conn.workflows.group.study.model_columns import coding_of


def fit_models(
    study: Study, engine: Engine, results: Mapping[Planned, Result]
) -> tuple[list[Model], dict[Planned, Result]]:
    """Return one model for each method and connectome, and the results with its figures."""
    # Only the latest steps are kept, since they hold a whole matrix.
    shareable = lru_cache(1)(partial(fit_shareable, study, engine))
    fitted, completed = {}, dict(results)
    for each in (each for each in results if each.is_model):
        analysis, key = each.analysis, (each.connectome, each.method)  # schemes share the model
        if key not in fitted:
            with one_thread():
                shared = shareable(analysis.features, analysis.colouring, analysis.harmonise)
                fitted[key] = _fit_model(study, each, shared)
        completed[each] = results[each].adding(fitted[key][1])
        if analysis.colouring:
            steps, _ = engine.fit_on_everyone(analysis.features, analysis.steps)
            colouring = cast(Colouring, steps[-1])
            figures = {"single_component_share": float(np.mean(colouring.model.n_components_ <= 1))}
            if study.question.kind == TWO_GROUPS:
                figures["binomial_p"] = _binomial_p(
                    study.design.target.values, results[each].scores
                )
            completed[each] = completed[each].adding(figures)
    return [model for model, _ in fitted.values()], completed


def _fit_model(study: Study, planned: Planned, shared: Shareable) -> tuple[Model, dict[str, float]]:
    """Return the model of all participants, and its further columns of ``performance.tsv``."""
    (coding, steps, values, labels, baseline, removed), connectome = shared, planned.connectome
    method = clone(planned.analysis.method)
    extra = {"removed": removed.terms} if has_fit_parameter(method, "removed") else {}
    fitted = method.fit(values, labels, study.design.families, **extra)
    parts, pairing = fitted_parts(fitted), connectome.parts[0].pairing
    figures = fitted.summarise(values, labels) if len(parts) == 1 else {}
    for part in parts:
        part.anonymise(values)
    description = {
        "Method": planned.method,
        **connectome.describe(),
        "Colouring": planned.analysis.colouring,
        "SessionContrast": [] if pairing.is_within else list(pairing.labels),
        "Target": study.question.column,
        "Kind": study.question.kind,
        "Groups": list(study.question.names),
        **coding,
        CODEBOOK: _codebook(study, coding).to_json(),
        "Nodes": list(connectome.nodes["name"]),
        "AtlasNodes": list(connectome.parts[0].nodes["name"]),
        "Participants": len(study.roster),
    }
    return Model(description, connectome.pairs, steps, fitted, baseline), figures


def _codebook(study: Study, coding: Mapping[str, Any]) -> Codebook:
    """Return the meanings and units. Only a category that the model names has its meaning told."""
    question, entries = study.question, filter(None, [*coding["Confounds"], coding["Site"]])
    covariates = {
        each["Column"]: coding_of(each["Column"], study.measures, each["Levels"] or ())
        for each in entries
    }
    if question.kind == TWO_SCANS:
        return Codebook(None, covariates)
    groups = () if question.kind == SCORE else question.names
    return Codebook(ColumnCoding.from_table(study.table, question.column, groups), covariates)


def _binomial_p(labels: np.ndarray, scores: np.ndarray) -> float:
    """Test accuracy against the majority rate. Descriptive: the predictions are not independent."""
    majority = np.bincount(labels).max() / len(labels)
    hits = int(np.sum((scores > 0) == labels))
    # One-sided, or accuracy under the majority rate, which equal priors can give, looks good.
    return float(binomtest(hits, len(labels), majority, alternative="greater").pvalue)
