"""Covariance matrices as deviations from a reference, in its tangent space (Varoquaux 2010)."""

from collections.abc import Callable
from dataclasses import replace
from typing import Self

import numpy as np

from bids_conn.inference.batches import Arrays
from bids_conn.inference.design import Confounds
from bids_conn.inference.features import Features
from bids_conn.inference.steps.base import Step
from bids_conn.inference.targets.two_scans import within_people

_TOLERANCE = 1e-5
_MOST_STEPS = 50


class TangentSpace(Step):
    """Take each modality that has covariances at the geometric mean of the training scans."""

    costly, defines_edges = "tangent space", True
    #: (modalities in tangent space, nodes, nodes).
    references: np.ndarray

    def is_needed(self, features: Features, confounds: Confounds) -> bool:
        return features.in_tangent_space

    def fit(self, features: Features, confounds: Confounds, train: np.ndarray, cores: int) -> None:
        stacks = [each[train] for each in features.covariances if each is not None]
        self.references = np.array([geometric_mean(s.reshape(-1, *s.shape[2:])) for s in stacks])

    def apply(self, features: Features, confounds: Confounds) -> Features:
        pairs, shape = np.asarray(features.pairs), features.values.shape
        values = features.values.reshape(shape[0], features.modalities, -1).copy()
        stacks = [(i, each) for i, each in enumerate(features.covariances) if each is not None]
        for (position, stack), reference in zip(stacks, self.references, strict=True):
            scans = [tangent_edges(each, reference, pairs) for each in stack.swapaxes(0, 1)]
            edges = scans[0] if len(scans) == 1 else scans[1] - scans[0]
            values[:, position] = within_people(edges) if features.paired else edges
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
        [_map_spectrum(whitening @ each @ whitening, np.log)[rows, columns] for each in covariances]
    )


def _map_spectrum(matrix: np.ndarray, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    spectrum, axes = np.linalg.eigh(matrix)
    return (axes * function(spectrum)) @ axes.T
