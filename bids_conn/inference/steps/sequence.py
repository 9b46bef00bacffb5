"""The steps in their order, fitted and applied one after another."""

import copy
from collections.abc import Sequence

import numpy as np

from bids_conn.inference.batches import digest
from bids_conn.inference.design import Confounds
from bids_conn.inference.features import Features
from bids_conn.inference.steps.base import Step
from bids_conn.inference.steps.colouring import Colouring
from bids_conn.inference.steps.combat import ComBat
from bids_conn.inference.steps.regression import Regression
from bids_conn.inference.steps.tangent import TangentSpace

#: Every kind of step, in the order in which they run.
STEPS: tuple[type[Step], ...] = (TangentSpace, ComBat, Regression, Colouring)
#: The costly steps that were fitted, each with what it made of the features.
Memory = dict[str, tuple[Step, Features]]


def steps_for(colouring: str | None = None, harmonise: str = "regress") -> tuple[Step, ...]:
    """Return an analysis's steps. Those that are not needed do nothing.

    Site is regressed out after ComBat too, which leaves part of each site's mean.
    """
    usual = TangentSpace(), *([ComBat()] if harmonise == "combat" else []), Regression()
    return (*usual, Colouring(colouring)) if colouring else usual


def fit_steps(
    steps: Sequence[Step],
    features: Features,
    confounds: Confounds,
    train: np.ndarray,
    cores: int = 1,
    memory: Memory | None = None,
    bounded: Confounds | None = None,
) -> tuple[list[Step], Features]:
    """Fit copies of the needed steps on the training rows; return them, and everyone after them.

    With a ``memory``, a costly step is not fitted twice on the same data. Steps that are to be
    published are fitted on ``bounded`` confounds (:mod:`.bounded_leverage`), and keep no one's own
    value.
    """
    fitted, terms = [], confounds if bounded is None else bounded
    for wanted in steps:
        if not wanted.is_needed(features, confounds):
            continue
        kept, key = Memory(), ""
        if wanted.costly and memory is not None:
            kept, key = memory, digest(wanted, features.fingerprint, terms, train)
        if key not in kept:
            step = copy.copy(wanted)
            step.fit(features, terms, train, cores)
            kept[key] = step, step.apply(features, confounds)
        step, after = kept[key]
        shared = step if bounded is None else step.anonymised(features, confounds, train)
        if shared is not step:
            step, after = shared, shared.apply(features, confounds)
        fitted.append(step)
        features = after
    return fitted, features


def apply_steps(steps: Sequence[Step], features: Features, confounds: Confounds) -> np.ndarray:
    """Return anyone's values after fitted steps."""
    for step in steps:
        features = step.apply(features, confounds)
    return features.values
