"""The steps of an analysis in their order, with the tangent space and the colouring."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from bids_conn.data.design import Confounds, within_people
from bids_conn.data.features import Features
from bids_conn.models.base import fitted_arrays
from bids_conn.models.colouring.estimator import (
    EdgeColouring,
    colour_columns,
    restore_colouring,
    summarise_colouring,
)
from bids_conn.prediction.steps.base import Step, prefixed, under
from bids_conn.prediction.steps.confounds import ComBat, Regression
from bids_conn.resampling.batches import Arrays, digest

_TOLERANCE = 1e-5
_MOST_STEPS = 50


class TangentSpace(Step):
    """Take each modality that has covariances at the geometric mean of the training scans.

    nilearn's ``ConnectivityMeasure`` is slower, cannot transform one new scan, and stops by a rule
    that loosens with the number of nodes.
    """

    costly, defines_edges = "tangent space", True
    #: (modalities in tangent space, nodes, nodes).
    references: np.ndarray

    def is_needed(self, features: Features, confounds: Confounds) -> bool:
        return features.in_tangent_space

    def fit(self, features: Features, confounds: Confounds, train: np.ndarray, cores: int) -> None:
        stacks = [stack[train] for stack in features.covariances if stack is not None]
        self.references = np.array([geometric_mean(s.reshape(-1, *s.shape[2:])) for s in stacks])

    def apply(self, features: Features, confounds: Confounds) -> Features:
        pairs, shape = np.asarray(features.pairs), features.values.shape
        values = features.values.reshape(shape[0], features.modalities, -1).copy()
        stacks = [(i, stack) for i, stack in enumerate(features.covariances) if stack is not None]
        for (position, stack), reference in zip(stacks, self.references, strict=True):
            scans = [tangent_edges(scan, reference, pairs) for scan in stack.swapaxes(0, 1)]
            edges = scans[0] if len(scans) == 1 else scans[1] - scans[0]
            values[:, position] = within_people(edges, features.people)
        return replace(features, values=values.reshape(shape), covariances=())

    def arrays(self) -> Arrays:
        return {"references": self.references}

    @classmethod
    def restore(cls, arrays: Arrays) -> Self | None:
        step = cls()
        step.references = arrays.get("references", np.empty(0))
        return step if step.references.size else None


def geometric_mean(covariances: np.ndarray) -> np.ndarray:
    """Return the Riemannian mean of (scans, nodes, nodes) positive definite matrices.

    Gradient descent: the gradient at M is the mean of log(M^-1/2 C M^-1/2). A step is halved
    whenever the gradient grows.
    """
    mean, step, last_size = covariances.mean(axis=0), 1.0, np.inf
    for _ in range(_MOST_STEPS):
        whitening = _map_spectrum(mean, lambda value: value**-0.5)
        gradient = np.zeros_like(mean)
        for covariance in covariances:
            gradient += _map_spectrum(whitening @ covariance @ whitening, np.log) / len(covariances)
        size = float(np.abs(gradient).max())
        if size > last_size:
            step /= 2
        root = _map_spectrum(mean, np.sqrt)
        mean = root @ _map_spectrum(step * gradient, np.exp) @ root
        if size < _TOLERANCE:
            break
        last_size = size
    return mean


def tangent_edges(covariances: np.ndarray, reference: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Return (scans, edges): the entries ``pairs`` (edges, 2) of log(R^-1/2 C R^-1/2)."""
    whitening = _map_spectrum(reference, lambda value: value**-0.5)
    rows, columns = pairs.T
    return np.array(
        [_map_spectrum(whitening @ scan @ whitening, np.log)[rows, columns] for scan in covariances]
    )


def _map_spectrum(matrix: np.ndarray, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    spectrum, axes = np.linalg.eigh(matrix)
    return (axes * function(spectrum)) @ axes.T


class Colouring(Step):
    """:class:`~bids_conn.models.colouring.EdgeColouring` as a step; ``kind`` is its method."""

    costly, prefix, gives_categories = "colourings", "colouring", True
    model: EdgeColouring

    def __init__(self, kind: str) -> None:
        self.kind = kind

    def fit(self, features: Features, confounds: Confounds, train: np.ndarray, cores: int) -> None:
        self.model = EdgeColouring(features.modalities, self.kind, n_jobs=cores)
        self.model.fit(features.values[train])

    def apply(self, features: Features, confounds: Confounds) -> Features:
        return replace(features, values=self.model.transform(features.values), modalities=1)

    def anonymised(self, features: Features, confounds: Confounds, train: np.ndarray) -> Self:
        step = copy.deepcopy(self)
        step.model.anonymise(features.values[train])
        return step

    def summarise(self, kind: str, labels: np.ndarray, scores: np.ndarray) -> dict[str, float]:
        return summarise_colouring(self.model, kind, labels, scores)

    def edge_columns(self, kind: str, labels: np.ndarray, values: np.ndarray) -> Arrays:
        return colour_columns(kind, labels, values)

    def arrays(self) -> Arrays:
        return prefixed(self.prefix, fitted_arrays(self.model))

    @classmethod
    def restore(cls, arrays: Arrays) -> Self | None:
        if not (own := under(cls.prefix, arrays)):
            return None
        model = restore_colouring(own)
        step = cls(model.method)
        step.model = model
        return step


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
