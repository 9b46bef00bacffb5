"""The steps before a saved classifier, fitted so that they describe no one person.

The correction for a site of one is that person's connectome, and likewise for any rare category.
A slope is mostly the connectome of someone with a far value.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bids_conn.inference.baseline import Baseline
from bids_conn.inference.design import Confounds, Design
from bids_conn.inference.engine import Engine
from bids_conn.inference.features import Features
from bids_conn.inference.steps.base import Step
from bids_conn.inference.steps.bounded_leverage import bound_confounds, bound_scores
from bids_conn.inference.steps.sequence import apply_steps, fit_steps, steps_for
from bids_conn.models.description import SCORE
from bids_conn.runtime.limits import FEWEST_DESCRIBED
from bids_conn.workflows.group.study.adjustment import Adjustment, coded_confounds, is_measure
from bids_conn.workflows.group.study.loading import Study


class Shareable(NamedTuple):
    """What a model saves besides its classifier, and what that classifier learns from."""

    #: ``Confounds`` and ``Site``: the columns, with their categories (None for a measure).
    coding: dict[str, Any]
    steps: list[Step]
    #: (participants, columns): everyone, taken through the steps as a new participant would be.
    values: np.ndarray
    #: The target's codes, or what the baseline leaves of a score, with outliers shrunk.
    labels: np.ndarray
    baseline: Baseline | None
    #: The confounds on which the steps and the baseline were fitted.
    removed: Confounds


def fit_shareable(
    study: Study, engine: Engine, features: Features, colouring: str | None, harmonise: str
) -> Shareable:
    """Fit the label-free steps, with no correction of its own for a category of a few people."""
    target, adjustment = study.design.target, study.adjustment
    coding = _common_coding(adjustment, study.roster, study.design)
    coded = partial(coded_confounds, coding, adjustment, study.roster, target.rows_each)
    is_score, everyone = target.kind == SCORE, np.ones(len(target.values), dtype=bool)
    classes = np.zeros(len(everyone), dtype=int) if is_score else target.values
    known = coded(others_at_mean=True)
    recoded, bounded = bound_confounds(known, classes, target.rows_each, harmonise == "combat")
    is_recoded = (recoded.terms != known.terms).any(axis=1, keepdims=True)
    as_new = Confounds(
        *(np.where(is_recoded, *pair) for pair in zip(recoded, coded(), strict=True))
    )
    steps, _ = fit_steps(
        steps_for(colouring, harmonise),
        features,
        recoded,
        everyone,
        engine.processes,
        engine.memory,
        bounded=bounded,
    )
    values = np.ascontiguousarray(apply_steps(steps, features, as_new))
    baseline, labels = None, target.values
    if is_score:
        baseline = Baseline.fit(target.values[None], bounded, everyone)
        labels = bound_scores(target.values - baseline.predict(as_new)[0], bounded)
    return Shareable(coding, steps, values, labels, baseline, bounded)


def _common_coding(adjustment: Adjustment, roster: list[str], design: Design) -> dict[str, Any]:
    confounds = [
        entry | common
        for entry in adjustment.coding_with_knots(roster, design)
        if (common := _entry(adjustment.confounds[entry["Column"]][roster]))
    ]
    with_site = design.target.rows_each == 1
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
