"""What the engine and a saved model ask of a step."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar, Self

import numpy as np

from bids_conn.data.design import Confounds
from bids_conn.data.features import Features
from bids_conn.resampling.batches import Arrays


class Step(ABC):
    """A transform that sees no label: fitted on a training set, applied to anyone, and saved."""

    #: What it is called if it is costly. Its result in each fold is then kept, also on disk.
    costly: ClassVar[str | None] = None
    #: It says what an edge is, so the edges' own test and effect sizes come after it too.
    defines_edges: ClassVar[bool] = False
    #: It comes last, takes NaN for no connection, and gives one int8 category for each edge.
    gives_categories: ClassVar[bool] = False
    #: What the names of its arrays start with in a saved model.
    prefix: ClassVar[str]

    def is_needed(self, features: Features, confounds: Confounds) -> bool:
        """Tell whether it has anything to do.

        Parameters
        ----------
        features : Features
            (n, columns) values.
        confounds : Confounds
            (n, q) covariates and (n, sites) indicators.
        """
        return True

    @abstractmethod
    def fit(self, features: Features, confounds: Confounds, train: np.ndarray, cores: int) -> None:
        """Set the fitted attributes from the training set.

        Parameters
        ----------
        features, confounds : Features, Confounds
            Everyone's n rows, after the earlier steps.
        train : (n,) bool array
        cores : int
            Threads that it may use. They must not change the result.
        """

    @abstractmethod
    def apply(self, features: Features, confounds: Confounds) -> Features:
        """Return the transformed features.

        Parameters
        ----------
        features, confounds : Features, Confounds
            Anyone's rows, with the columns of the fit.
        """

    def anonymised(self, features: Features, confounds: Confounds, train: np.ndarray) -> Self:
        """Return a copy that keeps no one's own value, or itself if it keeps none.

        Parameters
        ----------
        features, confounds, train : Features, Confounds, (n,) bool array
            Those of the fit.
        """
        return self

    def summarise(self, kind: str, labels: np.ndarray, scores: np.ndarray) -> dict[str, float]:
        """Return further columns of ``performance.tsv``, after a fit on everyone.

        Parameters
        ----------
        kind, labels, scores : str, (n,) array, (n, ...) array
            The kind of target, its values, and the method's held-out scores.
        """
        return {}

    def edge_columns(self, kind: str, labels: np.ndarray, values: np.ndarray) -> Arrays:
        """Return further columns of ``edges.tsv``. It need not be fitted.

        Parameters
        ----------
        kind, labels, values : str, (n,) array, (n, columns) array
            The kind of target, its values, and everyone's features after the step.
        """
        return {}

    def arrays(self) -> Arrays:
        """Return what a saved model keeps, under names that no other step uses."""
        return prefixed(self.prefix, vars(self))

    @classmethod
    def restore(cls, arrays: Arrays) -> Self | None:
        """Return the fitted step, or None if the model has none.

        Parameters
        ----------
        arrays : dict of arrays
            All of a saved model's.
        """
        step = cls()
        vars(step).update(under(cls.prefix, arrays))
        return step if vars(step) else None


def prefixed(prefix: str, arrays: Mapping[str, np.ndarray]) -> Arrays:
    """Name arrays ``prefix.name``."""
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def under(prefix: str, arrays: Arrays) -> Arrays:
    """Undo :func:`prefixed`, leaving out the others."""
    start = f"{prefix}."
    return {key.removeprefix(start): own for key, own in arrays.items() if key.startswith(start)}
