"""Naive Bayes on the edges that a bootstrapped Bayesian-network search chooses most often."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache, partial
from numbers import Integral
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, check_non_negative, check_scalar

from bids_conn.errors import DataError
from bids_conn.models.base import (
    Batch,
    Data,
    Fit,
    Method,
    Probabilities,
    Seed,
    Solver,
    batch_of_everyone,
    predicted_codes,
    snap_to_zero,
    solve_in_turn,
)
from bids_conn.models.bmcp.scores import Layout, lay_out
from bids_conn.models.bmcp.search import Ranking, rank_edges
from bids_conn.models.common.splitting import INNER_FOLDS
from bids_conn.runtime.limits import MAX_PARTICIPANTS

if TYPE_CHECKING:
    from pgmpy.models import DiscreteBayesianNetwork

#: The choices for ``top_edges="auto"``. Of equally good ones, the earlier is taken.
TOP_EDGE_CHOICES = (30, 20, 40, 10, 50)
_LAST_COLOUR = np.iinfo(np.int8).max
_CLASS_VARIABLE = "group"
_BIF_KEYWORDS = "network|variable|probability|property|type|discrete|default|table"


def colour_probabilities(colours: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return P(colour | class) as (edges, colours, classes), with a last colour for any unseen one.

    All classes' counts are scaled to the size of the smallest class before 1 is added to each.
    Adding 1 to the raw counts would make every rare colour evidence for the smaller class.
    """
    edges, states = colours.shape[1], int(colours.max(initial=0)) + 2
    sizes = np.bincount(labels)
    places = (np.arange(edges) * states + colours) * len(sizes) + labels[:, None]
    counts = np.bincount(places.ravel(), minlength=edges * states * len(sizes))
    counts = counts.reshape(edges, states, len(sizes))
    return (counts * (sizes.min() / sizes) + 1) / (sizes.min() + states)


def evidence(probabilities: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """Return (participants, edges): the log likelihood ratio of each colour, for class 1.

    Several classes get a last axis, with each one's log likelihood less the mean of them all.
    """
    logs = np.log(probabilities)
    ratios = logs[..., 1] - logs[..., 0] if logs.shape[2] == 2 else logs - logs.mean(2)[..., None]
    last = ratios.shape[1] - 1
    return ratios[np.arange(len(ratios)), np.minimum(colours, last, dtype=np.intp)]


class _Selector:
    """Chooses edges in training sets of one matrix, and keeps what labels do not change."""

    def __init__(self, colours: np.ndarray, top_edges: int | str, bootstraps: int) -> None:
        if top_edges != "auto":
            check_scalar(top_edges, "top_edges", Integral, min_val=1)
        check_scalar(bootstraps, "bootstraps", Integral, min_val=1)
        if len(colours) > MAX_PARTICIPANTS:  # two counts share 32 bits
            raise DataError(f"BMCP takes at most {MAX_PARTICIPANTS:,} participants.")
        self.colours, self.top_edges, self.bootstraps = colours, top_edges, bootstraps
        self.layout = lru_cache(1 + INNER_FOLDS)(self._layout)

    def _layout(self, train: bytes) -> Layout:
        return lay_out(self.colours[np.frombuffer(train, dtype=bool)])

    def rank(self, labels: np.ndarray, train: np.ndarray, rng: np.random.Generator) -> Ranking:
        layout, edges = self.layout(train.tobytes()), self.colours.shape[1]
        return rank_edges(layout, edges, labels[train], self.bootstraps, rng)

    def select(self, batch: Batch, row: int, split: int) -> Ranking:
        """Rank on one training set of a batch, and keep the classifier's edges in ``order``."""
        labels, rng = batch.labels[row], np.random.default_rng(batch.seeds[row, split])
        frequencies, order = self.rank(labels, batch.train[row, split], rng)
        if self.top_edges == "auto":
            return Ranking(frequencies, order[: self.tune(labels, batch.inner[row, split], rng)])
        return Ranking(frequencies, order[: int(self.top_edges)])

    def tune(self, labels: np.ndarray, inner: np.ndarray, rng: np.random.Generator) -> int:
        """Return the number of edges with the best balanced accuracy over the inner folds."""
        sizes = np.bincount(labels[inner >= 0])
        merits = np.zeros(len(TOP_EDGE_CHOICES))
        for fold in range(INNER_FOLDS):
            train, test = (inner >= 0) & (inner != fold), inner == fold
            if not test.any() or len(np.unique(labels[train])) < len(sizes):
                continue
            colours = self.colours[:, self.rank(labels, train, rng).order[: max(TOP_EDGE_CHOICES)]]
            terms = evidence(colour_probabilities(colours[train], labels[train]), colours[test])
            for choice, count in enumerate(TOP_EDGE_CHOICES):
                right = predicted_codes(snap_to_zero(terms[:, :count].sum(axis=1))) == labels[test]
                merits[choice] += right @ (1 / sizes[labels[test]])
        return TOP_EDGE_CHOICES[merits.round(10).argmax()]


class ColourBayes(Probabilities, Method):
    """Select edges by a bootstrapped BDeu parent search, and classify by naive Bayes.

    The input is a (participants, edges) matrix of colours from 0 to 127, as
    :class:`~bids_conn.models.colouring.EdgeColouring` gives. The classes have equal priors. A
    colour that no training participant has is evidence for neither.

    Parameters
    ----------
    top_edges : int or "auto", default=30
        The number of edges in the classifier. ``"auto"`` picks from 10 to 50 by inner folds.
    bootstraps : int, default=100
        The number of bootstrap samples that are searched.
    random_state : int, RandomState or None
        Draws those samples in :meth:`fit`.

    Attributes
    ----------
    frequencies_ : (edges,) float
        The share of bootstrap samples in which each edge was a parent of the class.
    selected_ : (top edges,) int
        The classifier's edges, best first. An edge of one colour is never among them.
    probabilities_ : (top edges, colours, classes) float
        P(colour | class). The last colour stands for all higher ones.
    """

    default_folds: ClassVar[int] = 10
    batch_size: ClassVar[int] = 5
    needs_fixed_folds: ClassVar[bool] = True
    takes_several_groups: ClassVar[bool] = True

    def __init__(
        self, top_edges: int | str = 30, bootstraps: int = 100, random_state: Seed = None
    ) -> None:
        self.top_edges = top_edges
        self.bootstraps = bootstraps
        self.random_state = random_state

    def bind(self, data: Data) -> Solver:
        """Return a solver whose edge scores are selection frequencies.

        Parameters
        ----------
        data : Data
            The (participants, edges) matrix.
        """
        colours = _as_colours(data.values)
        selector = _Selector(colours, self.top_edges, self.bootstraps)

        def fit(batch: Batch, row: int, fold: int) -> Fit:
            (frequencies, order), train = selector.select(batch, row, fold), batch.train[row, fold]
            chosen, used = colours[:, order], np.bincount(order, minlength=len(frequencies))
            probabilities = colour_probabilities(chosen[train], batch.labels[row, train])
            scores = evidence(probabilities, chosen).sum(axis=1)
            return scores, {"score": frequencies, "selected_share": used}

        return partial(solve_in_turn, fit)

    def _fit(
        self, values: np.ndarray, labels: np.ndarray, families: np.ndarray, rng: np.random.Generator
    ) -> None:
        colours = _as_colours(values)
        selector = _Selector(colours, self.top_edges, self.bootstraps)
        batch = batch_of_everyone(labels, families, rng)
        self.frequencies_, self.selected_ = selector.select(batch, 0, 0)
        self.probabilities_ = colour_probabilities(colours[:, self.selected_], labels)

    def _score(self, values: np.ndarray) -> np.ndarray:
        return evidence(self.probabilities_, _as_colours(values)[:, self.selected_]).sum(axis=1)

    def to_pgmpy(
        self, edge_names: Sequence[str], class_names: Sequence[str]
    ) -> "DiscreteBayesianNetwork":
        """Return the classifier as a pgmpy network.

        Parameters
        ----------
        edge_names : (edges,) sequence of str
            One name for each column of the input.
        class_names : (classes,) sequence of str
            The names of ``classes_``, in that order.

        Notes
        -----
        The class is the variable ``group``, and the states of an edge are ``colour0`` and so on.
        Names are reduced to ASCII letters, digits and underscores, and kept distinct.
        """
        from pgmpy.factors.discrete import TabularCPD
        from pgmpy.models import DiscreteBayesianNetwork

        check_is_fitted(self)
        columns, k = len(self.frequencies_), len(self.classes_)
        if (len(edge_names), len(class_names)) != (columns, k):
            raise ValueError(f"Give {columns} edge names and {k} class names.")
        edges = safe_names(np.asarray(edge_names)[self.selected_])
        classes = {_CLASS_VARIABLE: safe_names(class_names)}
        colours = [f"colour{colour}" for colour in range(self.probabilities_.shape[1])]
        network = DiscreteBayesianNetwork()
        network.name = "bmcp"
        network.add_node(_CLASS_VARIABLE)
        network.add_cpds(TabularCPD(_CLASS_VARIABLE, k, [[1 / k]] * k, state_names=classes))
        for edge, table in zip(edges, self.probabilities_, strict=True):
            states = {edge: colours, **classes}
            network.add_edge(_CLASS_VARIABLE, edge)
            network.add_cpds(TabularCPD(edge, len(colours), table, [_CLASS_VARIABLE], [k], states))
        return network

    def to_bif(self, edge_names: Sequence[str], class_names: Sequence[str]) -> str:
        """Return the classifier in the Bayesian Interchange Format.

        Parameters
        ----------
        edge_names, class_names : sequences of str
            As for :meth:`to_pgmpy`.
        """
        from pgmpy.readwrite import BIFWriter

        return str(BIFWriter(self.to_pgmpy(edge_names, class_names)))

    def exports(self, edge_names: Sequence[str], class_names: Sequence[str]) -> dict[str, str]:
        return {"bif": self.to_bif(edge_names, class_names)}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = True
        tags.input_tags.positive_only = True
        return tags


def safe_names(names: Iterable[str]) -> list[str]:
    """Return distinct names that are harmless in a BIF file. pgmpy writes any text as it is."""
    safe: list[str] = []
    for name in names:
        stem = re.sub(r"[^A-Za-z0-9]+", "_", str(name)).strip("_")
        # Readers find keywords even inside a name, but only in lower case.
        stem = re.sub(_BIF_KEYWORDS, lambda word: word[0].capitalize(), stem)
        stem = stem if stem[:1].isalpha() else f"n{stem}"
        unique, copy = stem, 1
        while unique.casefold() in (_CLASS_VARIABLE, *map(str.casefold, safe)):
            copy += 1
            unique = f"{stem}_{copy}"
        safe.append(unique)
    return safe


def _as_colours(values: np.ndarray) -> np.ndarray:
    check_non_negative(values, "ColourBayes")
    colours = np.minimum(values, _LAST_COLOUR).astype(np.int8)
    if (colours != values).any():
        raise DataError(
            f"Colours must be whole numbers from 0 to {_LAST_COLOUR}. "
            "For raw edge values use BMCP, or EdgeColouring first."
        )
    return colours
