"""What a method is to the evaluation engine, and to scikit-learn.

The engine calls :meth:`Method.bind` once for a matrix, then hands the returned solver one
:class:`Batch` of label vectors after another. Whatever labels do not change belongs in ``bind``.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from inspect import signature
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype
from scipy.special import expit, softmax
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from bids_conn.models.common.splitting import INNER_FOLDS, deal_folds
from bids_conn.models.common.views import AdjustedMatrix
from bids_conn.runtime.limits import MAX_GROUPS

#: A score closer to zero than this is rounding, and counts as zero: the negative class.
ZERO_SCORE = 1e-7
#: What an estimator takes as ``random_state``.
Seed = int | np.random.RandomState | None


class Data(NamedTuple):
    """The participants-by-columns matrix that a method is bound to. It must not be changed.

    Attributes
    ----------
    values : (n, columns) array
        C-contiguous and finite: float64, or int8 for colourings. A method that reads blocks may get
        an :class:`~.views.AdjustedMatrix` instead.
    confounds : (n, q) float64 array
        Without an intercept, only for a method that absorbs confounds. Within a training set
        columns may be constant or collinear (every site has its own).
    removed : (n, q) float64 array
        Likewise, the confounds that were regressed out of the values already, in the training set
        that the solver will see. They cost degrees of freedom.
    families : (n,) int array
        Relatives share a number.
    edges : (n, columns) AdjustedMatrix
        Where the values are matrix logarithms, Fisher's z: what an activation pattern is taken of.
    """

    values: np.ndarray
    confounds: np.ndarray | None = None
    removed: np.ndarray | None = None
    families: np.ndarray | None = None
    edges: AdjustedMatrix | None = None


class Batch(NamedTuple):
    """L label vectors, each with S training sets. Whoever is not in one is held out from it.

    Attributes
    ----------
    labels : (L, n) int8 array
        0 or 1, the positive class; for a method that takes several groups, 0 to K − 1. Every
        training set holds them all. A regressor gets (L, S, n) float64 instead: what the mean and
        the confounds leave of the score in each training set, and 0 for the held-out.
    train : (L, S, n) bool array
    inner : (L, S, n) int16 array
        The fold for tuning, below ``INNER_FOLDS``; -1 for the held-out. In a small study an inner
        fold may be empty, and an inner training set may lack a class.
    seeds : (L, S) uint64 array
        The only source of randomness for each fit.
    detailed : bool
        True for the real labels: the method should then fill :attr:`Outcome.details`.
    """

    labels: np.ndarray
    train: np.ndarray
    inner: np.ndarray
    seeds: np.ndarray
    detailed: bool = False


class Outcome(NamedTuple):
    """What a method found for a batch.

    Attributes
    ----------
    scores : (L, S, n) float64 array
        Positive for class 1, or a regressor's predictions. For more than two groups it is
        (L, S, n, K), and the largest wins. Only held-out participants' entries are read.
    edge_scores : (L, columns) float64 array
        Larger is better (it may be negative), summed over the S fits. A constant column has 0.
    details : dict[str, array]
        Further (L, columns) sums over the S fits. Their means become columns of ``edges.tsv``. One
        named ``ranking_score`` is reported as the score, for a method that ranks edges by something
        that cannot be compared across permutations; ``edge_scores`` is still tested.
    variants : dict[str, array], optional
        A regressor's (L, S, n) predictions by parts of its model. Each part's r is reported.
    """

    scores: np.ndarray
    edge_scores: np.ndarray
    details: dict[str, np.ndarray]
    variants: dict[str, np.ndarray] | None = None


Solver = Callable[[Batch], Outcome]
#: One training set's scores of everyone, and its (columns,) arrays: ``score``, and any details.
Fit = tuple[np.ndarray, Mapping[str, np.ndarray]]


class Classifier(ClassifierMixin, BaseEstimator, ABC):
    """A scikit-learn classifier, to which all classes weigh equally."""

    classes_: np.ndarray

    @abstractmethod
    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : (participants, edges) array or DataFrame
        y : (participants,) array or Series of classes
            A Series is matched to a DataFrame by their index.
        groups : (participants,) array or Series, optional
            Family names. Relatives stay together in the folds that tune the model.
        """

    @abstractmethod
    def decision_function(self, X: Any) -> np.ndarray:
        """Score participants.

        Parameters
        ----------
        X : (participants, edges) array or DataFrame

        Returns
        -------
        (participants,) array
            A positive score means ``classes_[1]``. With more than two classes each has a column,
            and the largest wins.
        """

    def predict(self, X: Any) -> np.ndarray:
        """Classify participants.

        Parameters
        ----------
        X : (participants, edges) array or DataFrame

        Returns
        -------
        (participants,) array of ``classes_``
        """
        codes = predicted_codes(self.decision_function(X))
        return self.classes_[codes]


class Probabilities(Classifier):
    """Mix this into a classifier whose score gives a probability: by default, as a log-odds."""

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probability of each class, supposing that all are equally common.

        Parameters
        ----------
        X : (participants, edges) array or DataFrame

        Returns
        -------
        (participants, classes) array, in the order of ``classes_``
        """
        chances = self._probability(self.decision_function(X))
        return np.column_stack([1 - chances, chances]) if chances.ndim == 1 else chances

    def _probability(self, scores: np.ndarray) -> np.ndarray:
        return expit(scores) if scores.ndim == 1 else softmax(scores, axis=1)


class Predictor(BaseEstimator, ABC):
    """An estimator that the engine can test: a :class:`Method`, or a regressor.

    Fitted attributes end in an underscore and are plain numeric arrays or numbers, so that a
    model can be saved without pickle. Every subclass takes ``random_state``.
    """

    #: The number of outer folds, unless the user chooses.
    default_folds: ClassVar[int] = 5
    #: Label vectors in one batch, which is the unit of parallel work and of resuming.
    batch_size: ClassVar[int] = 10
    #: The method regresses ``Data.confounds`` out of the columns within each training set.
    absorbs_confounds: ClassVar[bool] = False
    #: Outer and inner folds are drawn without labels. Each solver then sees one outer fold
    #: only (S = 1, the same ``train`` and ``inner`` in every row of every batch).
    needs_fixed_folds: ClassVar[bool] = False
    #: It reads the matrix only in the ways that an :class:`~.views.AdjustedMatrix` allows.
    reads_blocks: ClassVar[bool] = False
    #: What its solver keeps for each value of a matrix of numbers, any adjusted copy included.
    bytes_a_value: ClassVar[int] = 16

    random_state: Seed

    @property
    def members(self) -> int:
        """How often the whole cross-validation is repeated; scores are averaged over repeats."""
        return 1

    @abstractmethod
    def bind(self, data: Data) -> Solver:
        """Do the work that labels do not change.

        Parameters
        ----------
        data : Data
            The (participants, columns) matrix.

        Returns
        -------
        callable
            The solver, from a :class:`Batch` to an :class:`Outcome`.
        """

    def summarise(self, values: np.ndarray, labels: np.ndarray) -> dict[str, float]:
        """Return further columns of ``performance.tsv``, after :meth:`fit` on these data.

        Parameters
        ----------
        values : (participants, edges) array
        labels : (participants,) array
            Class codes from 0, or what the confounds leave of a score.
        """
        return {}

    def anonymise(self, values: np.ndarray) -> None:
        """Drop what describes single participants. A model is saved only after this.

        Parameters
        ----------
        values : (participants, edges) array
            Those that it was fitted on.
        """

    def exports(self, edge_names: Sequence[str], class_names: Sequence[str]) -> dict[str, str]:
        """Return the fitted model for other programs: the text of each file, by its extension.

        Parameters
        ----------
        edge_names : (edges,) sequence of str
        class_names : (classes,) sequence of str
        """
        return {}

    def _draws(self, groups: Any, n: int) -> tuple[np.ndarray, np.random.Generator]:
        """Return everyone's family number, and the generator of one fit."""
        families = np.unique(np.arange(n) if groups is None else groups, return_inverse=True)[1]
        return families, np.random.default_rng(check_random_state(self.random_state).randint(2**31))

    def _training_data(self, X: Any, y: Any, **checks: Any) -> tuple[np.ndarray, np.ndarray]:
        if isinstance(X, AdjustedMatrix) and self.reads_blocks:
            return validate_data(self, X, np.asarray(y), skip_check_array=True)
        X = X[:, :] if isinstance(X, AdjustedMatrix) else X
        checks |= {"dtype": np.float64, "order": "C", "force_writeable": True}
        return validate_data(self, X, y, **checks)

    def _checked(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return validate_data(
            self, X, dtype=np.float64, order="C", force_writeable=True, reset=False
        )


class Method(Classifier, Predictor):
    """A classifier that the engine can test. A subclass has ``bind``, ``_fit`` and ``_score``.

    It need only tell two classes apart. Given more, it is fitted to each against the rest, and
    those models are its ``estimators_``.
    """

    #: It is given all the groups at once, in place of each against the rest.
    takes_several_groups: ClassVar[bool] = False

    @abstractmethod
    def _fit(
        self, values: np.ndarray, labels: np.ndarray, families: np.ndarray, rng: np.random.Generator
    ) -> None:
        """Set the fitted attributes from everyone.

        A method whose tuning must know what was regressed out also takes ``removed``.

        Parameters
        ----------
        values : (participants, edges) float64 array
        labels : (participants,) int8 array, as in a :class:`Batch`
        families : (participants,) int array, numbered from 0
        rng : numpy.random.Generator
        """

    @abstractmethod
    def _score(self, values: np.ndarray) -> np.ndarray:
        """Return the fitted model's (participants,) scores, positive for class 1.

        Parameters
        ----------
        values : (participants, edges) float64 array
        """

    def fit(self, X: Any, y: Any, groups: Any = None, removed: np.ndarray | None = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : (participants, edges) array or DataFrame
        y : (participants,) array or Series of classes
            A Series is matched to a DataFrame by their index.
        groups : (participants,) array or Series, optional
            Family names. Relatives are held out together when the model is tuned.
        removed : (participants, q) array, optional
            Confounds that were regressed out of ``X``.
        """
        y, groups = in_order_of(X, y, "y"), in_order_of(X, groups, "groups")
        values, y = self._training_data(X, y)
        self.classes_, labels = class_codes(y)
        families, rng = self._draws(groups, len(labels))
        self.__dict__.pop("estimators_", None)
        if len(self.classes_) == 2 or self.takes_several_groups:
            further = {"removed": removed} if "removed" in signature(self._fit).parameters else {}
            self._fit(values, labels, families, rng, **further)
        else:
            codes = range(len(self.classes_))
            self.estimators_ = [clone(self).fit(values, labels == k, families) for k in codes]
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        values = self._checked(X)
        scores = [part._score(values) for part in fitted_parts(self)]
        return snap_to_zero(np.column_stack(scores) if len(scores) > 1 else scores[0])


class EdgeTest:
    """A method that predicts nothing, and reports the edges' own test. Make it a dataclass."""


class ComponentTest(EdgeTest, ABC):
    """A method that tests sets of edges, by their size."""

    #: Whether each edge has a score of its own in place of a size. Its sets are then those that
    #: the significant edges form.
    is_threshold_free: ClassVar[bool] = False

    @abstractmethod
    def components(self, t: np.ndarray, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Find the sets in one or more graphs for each label vector.

        Parameters
        ----------
        t : (L, modalities, edges) array
            Each edge's own signed statistic.
        pairs : (edges, 2) int64 array
            Each edge's nodes.

        Returns
        -------
        names, sizes : (L, graphs, edges) int arrays
            A number that the edges of one set share, and the set's size; 0 for an edge in none.
        """


def class_codes(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the classes in sorted order, and everyone's int8 code."""
    check_classification_targets(y)
    classes, labels = np.unique(y, return_inverse=True)
    if not 2 <= len(classes) <= MAX_GROUPS:
        raise ValueError(f"y has {len(classes)} class(es), and needs from 2 to {MAX_GROUPS}.")
    return classes, labels.astype(np.int8)


def predicted_codes(scores: np.ndarray) -> np.ndarray:
    """Return the classes that (n,) or (n, classes) scores predict. A tie goes to the first."""
    return (scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)


def parameters_of(method: Predictor | EdgeTest) -> dict[str, Any]:
    """Return the arguments that a method was made with."""
    return dict(method.get_params() if isinstance(method, Predictor) else vars(method))


def snap_to_zero(scores: np.ndarray) -> np.ndarray:
    """Set scores that only rounding separates from zero to zero."""
    return np.where(np.abs(scores) < ZERO_SCORE, 0.0, scores)


def solve_in_turn(fit: Callable[[Batch, int, int], Fit], batch: Batch) -> Outcome:
    """Call ``fit(batch, row, fold)`` for every training set of a batch, and sum up the edges."""
    scores, sums = [], dict[str, np.ndarray]()
    for row, fold in np.ndindex(batch.seeds.shape):
        own, columns = fit(batch, row, fold)
        scores.append(own)
        for name, column in columns.items():
            if name not in sums:
                sums[name] = np.zeros((len(batch.labels), len(column)))
            sums[name][row] += column
    stacked = np.reshape(scores, batch.seeds.shape + scores[0].shape)
    return Outcome(stacked, sums.pop("score"), sums if batch.detailed else {})


def batch_of_everyone(labels: np.ndarray, families: np.ndarray, rng: np.random.Generator) -> Batch:
    """Return the batch that trains once on all participants, for a method's ``_fit``."""
    train = np.ones((1, len(labels)), dtype=bool)
    inner = deal_folds(train, INNER_FOLDS, labels, families, rng)
    seeds = rng.integers(2**63, size=(1, 1), dtype=np.uint64)
    return Batch(labels[None], train[None], inner[None], seeds, detailed=True)


def fitted_parts(estimator: Any) -> list[Any]:
    """Return its models of each class against the rest, or else the estimator alone."""
    return list(getattr(estimator, "estimators_", [estimator]))


def fitted_arrays(estimator: BaseEstimator) -> dict[str, np.ndarray]:
    """Return an estimator's fitted attributes by name, and those of its parts as ``0.name``."""
    state = {
        name: value for name, value in vars(estimator).items() if re.fullmatch(r"[a-z]\w*_", name)
    }
    for number, part in enumerate(state.pop("estimators_", ())):
        state |= {f"{number}.{name}": array for name, array in fitted_arrays(part).items()}
    return {name: np.asarray(value) for name, value in state.items()}


def restore_fitted(estimator: BaseEstimator, arrays: Mapping[str, np.ndarray]) -> None:
    """Undo :func:`fitted_arrays`."""
    numbers = sorted({int(key.partition(".")[0]) for key in arrays if "." in key})
    owners = {str(number): clone(estimator) for number in numbers}
    if owners:
        estimator.estimators_ = list(owners.values())
    for key, array in arrays.items():
        number, _, name = key.rpartition(".")
        vars(owners.get(number, estimator))[name] = array if array.ndim else array.item()


def in_order_of(reference: Any, values: Any, name: str) -> Any:
    """Return ``values`` with the rows of ``reference``, if both have an index of ids.

    Raises
    ------
    ValueError
        If the two indexes are of different people, or could be read in two ways.
    """
    if not all(isinstance(given, pd.Series | pd.DataFrame) for given in (reference, values)):
        return values
    wanted, own = reference.index, values.index
    if own.equals(wanted):
        return values
    has_everyone = own.is_unique and wanted.isin(own).all()
    # Row numbers that were shuffled may be ids, or only what sorting the table left behind.
    only_counts = len(own) == len(wanted) and any(
        index.equals(pd.RangeIndex(len(index))) for index in (wanted, own)
    )
    if has_everyone and not only_counts:
        return values.loc[wanted]
    if not has_everyone and (only_counts or is_numeric_dtype(own) != is_numeric_dtype(wanted)):
        return values
    cause = "is in another order" if has_everyone else "lacks some of the ids, or repeats one"
    raise ValueError(
        f"The index of {name} {cause}, so its rows cannot be matched to the participants. Give "
        f"{name}.loc[X.index] to match them by index, or {name}.to_numpy() to match by position."
    )
