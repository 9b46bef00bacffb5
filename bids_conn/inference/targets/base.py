"""What the engine, the tables and the report ask of a target."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

#: From (L, n) values of the target to each edge's signed t and its degrees of freedom.
EdgeStatistic = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


class Words(NamedTuple):
    """A kind of target in the tables and the report. ``{0}`` and ``{1}`` are its groups."""

    #: The tested column of ``performance.tsv``, its name, and what a guess scores.
    metric: str
    metric_name: str
    chance: float
    #: The column of ``edges.tsv`` that holds the effect size.
    effect: str
    #: What connectomes do if they predict, and if their edges differ; and what is predicted.
    predict: str
    differ: str
    prediction: str
    #: The edges' own statistic, without confounds and with them.
    edge_test: tuple[str, str]
    #: For the methods text: what is permuted, then sentences on fitting, the interval and the
    #: adjusted effect size.
    permuted: str
    fitting: str
    interval: str
    adjusted_effect: str


@dataclass(frozen=True, eq=False)
class Target(ABC):
    """One value for each of n participants, and all that depends on what kind of value it is.

    Methods that take ``drawn`` serve the real values and their permutations alike.

    Parameters
    ----------
    values : (n,) array of numbers
    """

    values: np.ndarray

    #: What a method's description calls it.
    kind: ClassVar[str]
    words: ClassVar[Words]

    @abstractmethod
    def strata(self, drawn: np.ndarray) -> np.ndarray:
        """Return (n,) int64 numbers from 0 over which folds are balanced.

        Parameters
        ----------
        drawn : (n,) array
        """

    @abstractmethod
    def metric(self, drawn: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Return the (L,) tested figures; larger is better.

        Parameters
        ----------
        drawn : (L, n) array
        scores : (L, n) or (n,) array
            Held-out scores.
        """

    @abstractmethod
    def performance(self, scores: np.ndarray) -> dict[str, float]:
        """Return the point estimates of ``performance.tsv``; NaN for one that is undefined.

        Parameters
        ----------
        scores : (n,) array
        """

    @abstractmethod
    def interval(
        self, scores: np.ndarray, null: np.ndarray, n_folds: int | None, related: bool
    ) -> tuple[float, float]:
        """Return the 95% interval of the metric.

        Parameters
        ----------
        scores : (n,) array
        null : (permutations,) array
            The metric of each permutation.
        n_folds : int or None
            None for a model that was fitted on other people.
        related : bool
            Whether there are relatives among the participants.
        """

    @abstractmethod
    def predictions(self, scores: np.ndarray) -> dict[str, np.ndarray]:
        """Return its columns of ``predictions.tsv``.

        Parameters
        ----------
        scores : (anyone,) array
        """

    @abstractmethod
    def of_site(self, scores: np.ndarray) -> dict[str, float]:
        """Return its columns of ``sites.tsv``, for a target that holds one site's people.

        Parameters
        ----------
        scores : (n,) array
        """

    @abstractmethod
    def edge_statistic(self, values: np.ndarray, confounds: np.ndarray) -> EdgeStatistic:
        """Prepare the edges' own test.

        Parameters
        ----------
        values : (n, columns) array
        confounds : (n, q) array
        """

    @abstractmethod
    def effects(self, values: np.ndarray) -> pd.DataFrame:
        """Return ``higher_in`` and the effect size, with one row for each column of the values.

        Parameters
        ----------
        values : (n, columns) array
            Edges, with the confounds' part removed.
        """

    @abstractmethod
    def association(self, column: pd.Series) -> float:
        """Return the p with which a column goes with the target, or NaN if that cannot be told.

        Parameters
        ----------
        column : (n,) Series
            Floats for a measure, and anything else for categories. It may have missing values.
        """

    @abstractmethod
    def is_determined_by(self, column: pd.Series) -> bool:
        """Tell whether adjusting for a column would leave nothing to permute.

        Parameters
        ----------
        column : (n,) Series
        """

    def of(self, rows: np.ndarray) -> Self:
        """Return the target of some participants.

        Parameters
        ----------
        rows : (n,) bool array, or positions
        """
        return replace(self, values=self.values[rows])
