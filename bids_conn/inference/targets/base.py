"""What the engine, the tables and the report ask of a target."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from bids_conn.inference.edge_statistics import EdgeStatistic, adjusted_values
from bids_conn.inference.pvalues import ALPHA
from bids_conn.inference.targets.intervals import SiteSetting
from bids_conn.inference.targets.words import Words


@dataclass(frozen=True, eq=False)
class Target(ABC):
    """One value for each of n rows, and all that depends on what kind of value it is.

    Methods that take ``drawn`` serve the real values and their permutations alike. Those that take
    ``scores`` get all that is predicted of a row, which may add an axis of :attr:`output_shape`.

    Parameters
    ----------
    values : (n,) array of numbers
    names : sequence
        What ``higher_in`` may say: the groups by their codes, or the ends of a score.
    """

    values: np.ndarray
    names: Sequence[Any]

    #: What a method's description calls it.
    kind: ClassVar[str]
    words: ClassVar[Words]
    #: By the name of a table, the columns that it has for this kind of target.
    columns: ClassVar[Mapping[str, str]]
    #: The rows of one person, which follow one another.
    rows_each: ClassVar[int] = 1

    @property
    @abstractmethod
    def chance(self) -> float:
        """The metric of a guess."""

    @property
    @abstractmethod
    def is_complete(self) -> bool:
        """Whether the metric is defined, as it need not be where a saved model is applied."""

    @property
    @abstractmethod
    def sets(self) -> np.ndarray:
        """(n,) positions in ``names``: the sets of people that a table of the sample describes."""

    @property
    def output_shape(self) -> tuple[int, ...]:
        """The shape of all that is predicted of one row."""
        return ()

    @property
    def terms(self) -> np.ndarray:
        """(n,) or (n, d): the target in a linear model of an edge."""
        return self.values

    @property
    def coding(self) -> np.ndarray:
        """(n,) or (n, d): the target in the model that gives the permutations their odds."""
        return self.terms

    def settle(self, scores: np.ndarray) -> np.ndarray:
        """Return the scores that count, given a method's.

        Parameters
        ----------
        scores : (L, n) array
        """
        return scores

    def scores_and_baseline(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Return them as a result shows them.

        Parameters
        ----------
        scores : (n,) array
        """
        return scores, None

    def adjusted(self, values: np.ndarray, confounds: np.ndarray) -> np.ndarray:
        """Return edges without the confounds' part of edge ~ target + confounds.

        Parameters
        ----------
        values : (n, columns) array
        confounds : (n, q) array
        """
        return adjusted_values(values, confounds, self.terms)

    def distributions(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """Return the sets of rows whose comparison shows an edge's effect, by their names.

        Parameters
        ----------
        values : (n, columns) array
        """
        return {str(name): values[self.sets == code] for code, name in enumerate(self.names)}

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
    def influence(self, scores: np.ndarray) -> np.ndarray:
        """Return each row's (n,) part in the metric's sampling error. They sum to zero.

        Parameters
        ----------
        scores : (n,) array
        """

    @abstractmethod
    def grown(self, metric: float, n_folds: int | None) -> float:
        """Return the most that the folds' metric becomes in a model of everyone.

        Parameters
        ----------
        metric : float
        n_folds : int or None
        """

    @property
    def unseen_variance(self) -> float:
        """What a difference of two metrics may vary by although this sample shows none."""
        return 0.0

    @abstractmethod
    def predictions(self, scores: np.ndarray) -> dict[str, np.ndarray]:
        """Return its columns of ``predictions.tsv``.

        Parameters
        ----------
        scores : (anyone,) array
        """

    @abstractmethod
    def of_site(self, scores: np.ndarray, setting: SiteSetting) -> dict[str, float]:
        """Return its columns of ``sites.tsv``, for a target that holds one site's people.

        Parameters
        ----------
        scores : (n,) array
        setting : SiteSetting
            For the interval of ``words.site_metric``.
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
    def effects(self, values: np.ndarray, confounds: np.ndarray) -> pd.DataFrame:
        """Return ``higher_in`` and the effect size, with one row for each column of the values.

        Parameters
        ----------
        values : (n, columns) array
            Edges, with the confounds' part removed.
        confounds : (n, q) array
        """

    @abstractmethod
    def effect_limits(
        self, values: np.ndarray, confounds: np.ndarray, families: np.ndarray
    ) -> np.ndarray:
        """Return (2, columns): the 95% interval of that effect size.

        Parameters
        ----------
        values : (n, columns) array
            Edges, with the confounds' part removed.
        confounds : (n, q) array
        families : (n,) array of numbers from 0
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

    def merit(self, performance: Mapping[str, Any]) -> tuple[float, ...]:
        """Return the key by which models are ranked: significance first, and then the metric.

        Parameters
        ----------
        performance : dict
            A row of ``performance.tsv``.
        """
        return performance["p_fwer"] <= ALPHA, performance[self.words.metric]

    def at_new_sites(self, sites: np.ndarray, is_new_study: bool) -> Self:
        """Return the target on which models are scored at sites that they were not trained on.

        Parameters
        ----------
        sites : (n,) array of numbers from 0
        is_new_study : bool
            Whether the models are saved ones, as opposed to cross-validated by site.
        """
        return self

    def of(self, rows: np.ndarray) -> Self:
        """Return the target of some participants.

        Parameters
        ----------
        rows : (n,) bool array, or positions
        """
        return replace(self, values=self.values[rows])
