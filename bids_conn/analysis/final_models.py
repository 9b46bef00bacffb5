"""Refit each model on everyone, in such a way that it describes no one person.

The correction for a site of one is that person's connectome, and likewise for any rare category.
A slope is mostly the connectome of someone with a far value.
"""

from collections.abc import Mapping
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from bids_conn.analysis.corrections import Result
from bids_conn.analysis.engine import Engine
from bids_conn.analysis.plan import Planned
from bids_conn.analysis.study.adjustment import Adjustment, coded_confounds
from bids_conn.analysis.study.loading import Study
from bids_conn.analysis.study.model_columns import coding_of
from bids_conn.association.balance import is_measure
from bids_conn.data.design import Confounds, Design
from bids_conn.data.features import LOGARITHM, Features
from bids_conn.io.phenotypes.codebook import Codebook, ColumnCoding
from bids_conn.io.store.model_files import CODEBOOK, Model
from bids_conn.models.base import fitted_parts
from bids_conn.models.common.views import Matrix
from bids_conn.prediction.crossvalidation import Baseline
from bids_conn.prediction.steps.base import Step
from bids_conn.prediction.steps.bounded_leverage import bound_confounds, bound_scores
from bids_conn.prediction.steps.sequence import fit_lazily, steps_for, view_after
from bids_conn.runtime.limits import FEWEST_DESCRIBED
from bids_conn.runtime.processes import one_thread


class Shareable(NamedTuple):
    """What a model saves besides its classifier, and what that classifier learns from."""

    #: ``Confounds`` and ``Site``: the columns, with their categories (None for a measure).
    coding: dict[str, Any]
    steps: list[Step]
    #: (participants, columns): everyone, taken through the steps as a new participant would be.
    values: Matrix
    #: The target's codes, or what the baseline leaves of a score, with outliers shrunk.
    labels: np.ndarray
    baseline: Baseline | None
    #: The confounds on which the steps and the baseline were fitted.
    removed: Confounds


def fit_shareable(
    study: Study, engine: Engine, features: Features, colouring: str | None, harmonise: str
) -> Shareable:
    """Fit the label-free steps, with no correction of its own for a category of a few people."""
    design, term, adjustment = study.design, study.design.term, study.adjustment
    coding = _common_coding(adjustment, study.roster, study.design)
    coded = partial(coded_confounds, coding, adjustment, study.roster, design)
    is_score, everyone = term.levels is None, np.ones(len(term.values), dtype=bool)
    classes = np.zeros(len(everyone), dtype=int) if is_score else term.values
    known = coded(others_at_mean=True)
    recoded, bounded = bound_confounds(
        known, classes, len(classes) // design.n_people, harmonise == "combat"
    )
    is_recoded = (recoded.terms != known.terms).any(axis=1, keepdims=True)
    as_new = Confounds(
        *(np.where(is_recoded, *pair) for pair in zip(recoded, coded(), strict=True))
    )
    steps = fit_lazily(
        steps_for(colouring, harmonise),
        features,
        recoded,
        everyone,
        engine.processes,
        engine.memory,
        bounded=bounded,
    ).steps
    values = view_after(steps, features, as_new)
    baseline, labels = None, term.values
    if is_score:
        baseline = Baseline.fit(term.values[None], bounded, everyone)
        labels = bound_scores(term.values - baseline.predict(as_new)[0], bounded)
    return Shareable(coding, steps, values, labels, baseline, bounded)


def _common_coding(adjustment: Adjustment, roster: list[str], design: Design) -> dict[str, Any]:
    confounds = [
        entry | common
        for entry in adjustment.coding_with_knots(roster, design)
        if (common := _entry(adjustment.confounds[entry["Column"]][roster]))
    ]
    with_site = not design.is_within
    site = _entry(adjustment.site[roster]) if adjustment.site is not None and with_site else None
    return {"Confounds": confounds, "Site": site}


def _entry(values: pd.Series) -> dict[str, Any] | None:
    """Return a column's coding, or None if it tells only a few people from the rest."""
    counts = values.value_counts()
    if values.index.has_duplicates:  # what counts is how many people change
        changing = values[values.groupby(level=0).transform("nunique") > 1]
        if len(changing) < 2 * FEWEST_DESCRIBED:
            return None
        counts = changing.value_counts()
    if is_measure(values):
        is_usable = len(values) - counts.max() >= FEWEST_DESCRIBED
        return {"Column": values.name, "Levels": None} if is_usable else None
    common = sorted(counts.index[counts >= FEWEST_DESCRIBED])
    entry = {"Column": values.name, "Levels": common, "HasOthers": len(common) < len(counts)}
    return entry if len(common) > 1 else None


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
                shared = shareable(analysis.inputs, analysis.colouring, analysis.harmonise)
                fitted[key] = _fit_model(study, each, shared)
        completed[each] = results[each].adding(fitted[key][1])
        if analysis.on_categories:
            last = engine.fit_on_everyone(analysis.features, analysis.steps)[0][-1]
            kind, labels = study.design.kind, study.design.term.values
            figures = last.summarise(kind, labels, results[each].scores)
            completed[each] = completed[each].adding(figures)
    return [model for model, _ in fitted.values()], completed


def _fit_model(study: Study, planned: Planned, shared: Shareable) -> tuple[Model, dict[str, float]]:
    """Return the model of all participants, and its further columns of ``performance.tsv``."""
    (coding, steps, matrix, labels, baseline, removed), connectome = shared, planned.connectome
    method = clone(planned.analysis.method)
    values = matrix if method.reads_blocks else np.ascontiguousarray(matrix)
    extra = {"removed": removed.terms} if has_fit_parameter(method, "removed") else {}
    fitted = method.fit(values, labels, study.design.families, **extra)
    parts, pairing = fitted_parts(fitted), connectome.parts[0].pairing
    figures = fitted.summarise(values, labels) if len(parts) == 1 else {}
    for part in parts:
        part.anonymise(values)
    description = {
        "Method": planned.method,
        **connectome.describe(),
        **({"Features": LOGARITHM} if planned.analysis.logarithms else {}),
        "Colouring": planned.analysis.colouring,
        "SessionContrast": [] if pairing.is_within else list(pairing.labels),
        "Target": study.variable.column,
        "Kind": study.design.kind,
        "Groups": list(study.design.term.names),
        **coding,
        CODEBOOK: _codebook(study, coding).to_json(),
        "Nodes": list(connectome.nodes["name"]),
        "AtlasNodes": list(connectome.parts[0].nodes["name"]),
        "Participants": len(study.roster),
    }
    description |= {"Scores": list(study.variable.battery)} if study.variable.battery else {}
    return Model(description, connectome.pairs, steps, fitted, baseline), figures


def _codebook(study: Study, coding: Mapping[str, Any]) -> Codebook:
    """Return the meanings and units. Only a category that the model names has its meaning told."""
    variable, entries = study.variable, filter(None, [*coding["Confounds"], coding["Site"]])
    covariates = {
        each["Column"]: coding_of(each["Column"], study.measures, each["Levels"] or ())
        for each in entries
    }
    if variable.is_within:
        return Codebook(None, covariates)
    groups = variable.levels or ()
    return Codebook(ColumnCoding.from_table(study.table, variable.column, groups), covariates)
