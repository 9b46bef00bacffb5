"""The steps of an analysis in their order, with the tangent space and the colouring."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Self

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
from bids_conn.models.common.views import AdjustedMatrix, Matrix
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


class Fitted(NamedTuple):
    """Some fitted steps. The last is applied only on demand."""

    steps: list[Step]
    #: Everyone before the last step, and what gives them after it.
    before: Features
    after: Callable[[], Features]

    def matrix(self, confounds: Confounds) -> Matrix:
        """Return everyone's values after the steps, with as few copies as can be."""
        return view_after(self.steps[-1:], self.before, confounds)


def fit_lazily(
    steps: Sequence[Step],
    features: Features,
    confounds: Confounds,
    train: np.ndarray,
    cores: int = 1,
    memory: Memory | None = None,
    bounded: Confounds | None = None,
) -> Fitted:
    """Fit copies of the needed steps on the training rows.

    With a ``memory``, a costly step is not fitted twice on the same data. Steps that are to be
    published are fitted on ``bounded`` confounds (:mod:`.bounded_leverage`), and keep no one's own
    value.
    """
    fitted, terms = Fitted([], features, partial(_unchanged, features)), bounded or confounds
    for wanted in steps:
        before = fitted.after()
        if not wanted.is_needed(before, confounds):
            fitted = fitted._replace(after=partial(_unchanged, before))
            continue
        step = copy.copy(wanted)
        after = partial(step.apply, before, confounds)
        if wanted.costly and memory is not None:
            if (key := digest(wanted, before.fingerprint, terms, train)) not in memory:
                step.fit(before, terms, train, cores)
                memory[key] = step, after()
            step, after = memory[key][0], partial(_unchanged, memory[key][1])
        else:
            step.fit(before, terms, train, cores)
        shared = step if bounded is None else step.anonymised(before, confounds, train)
        after = after if shared is step else partial(shared.apply, before, confounds)
        fitted = Fitted([*fitted.steps, shared], before, after)
    return fitted


def _unchanged(features: Features) -> Features:
    return features


def fit_steps(
    steps: Sequence[Step],
    features: Features,
    confounds: Confounds,
    train: np.ndarray,
    cores: int = 1,
    memory: Memory | None = None,
) -> tuple[list[Step], Features]:
    """Return the steps that :func:`fit_lazily` fits, and everyone after them."""
    fitted = fit_lazily(steps, features, confounds, train, cores, memory)
    return fitted.steps, fitted.after()


def apply_steps(steps: Sequence[Step], features: Features, confounds: Confounds) -> np.ndarray:
    """Return anyone's values after fitted steps."""
    for step in steps:
        features = step.apply(features, confounds)
    return features.values


def view_after(steps: Sequence[Step], features: Features, confounds: Confounds) -> Matrix:
    """Return the same, but leave a last regression to be applied as columns are read."""
    if steps and isinstance(last := steps[-1], Regression):
        return last.view(apply_steps(steps[:-1], features, confounds), confounds)
    values = apply_steps(steps, features, confounds)
    return values if values.dtype == np.int8 else AdjustedMatrix.unadjusted(values)
