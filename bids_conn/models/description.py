"""All that the rest of the program knows of a method. It imports nothing heavy, for ``--help``."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pkgutil import resolve_name
from typing import Any, Literal

from bids_conn.option_types import Option

#: The kinds of target, as messages name them.
TWO_GROUPS, SEVERAL_GROUPS, SCORE = "two groups", "several groups", "a score"
TWO_SCANS, SEVERAL_SCORES = "two scans of each person", "several scores"
#: A formula whose tested terms have one column each, and one that has a term of several.
SINGLE_TERMS, JOINT_TERMS = "a linear model", "a linear model with a joint test"
FORMULAS = (SINGLE_TERMS, JOINT_TERMS)
CLASSES = (TWO_GROUPS, SEVERAL_GROUPS, TWO_SCANS)


@dataclass(frozen=True, kw_only=True)
class Description:
    """What a method takes, and how it is described. Its module names this ``METHOD``.

    Parameters
    ----------
    estimator : str
        Its class as ``module:Class``: a :class:`~.base.Method`, a
        :class:`~.regressor.Regressor` or an :class:`~.base.EdgeTest`.
    title : str
        What reports call it.
    sentence : str or callable
        Its part of the methods text: a template, or a function of one mapping. Both get the
        estimator's parameters, ``on`` ("on func and dwi"), ``compared`` ("The groups were
        compared") and ``edge_test`` ("Welch's t").
        ``[@one; @other]`` cites works of a ``references.json``: that of the method's package, or
        the report's own.
    targets : tuple of str
        The kinds of target that it takes.
    by_target : dict of dict
        For a kind of target, the fields that are different then.
    options : tuple of Option
        Each sets the estimator's parameter of the same name. Methods may share one.
    tests : {"predictions", "edges", "components", "scores"}
        The p of a component says nothing of any one edge, nor that of all scores of any one score.
    default_for : tuple of {"single", "morphology", "joined"}
        The kinds of connectome on which it runs unless ``--method`` is given.
    is_baseline : bool
        Whether the checks of robustness repeat it. A classifier then also predicts from the
        confounds alone.
    prefers_logarithms : bool
        Whether ``--features auto`` fits it on the matrix logarithm of correlations.
    categories : {"never", "joined", "always"}
        When it works on categories in place of values. A last, label-free step then makes them
        (:attr:`~.Step.gives_categories`), and the parameter ``categorical`` is true.
    columns : dict
        What the report calls each of its own columns of ``performance.tsv``, which are shares
        or, for a score, correlations.
    shows : {"signatures", "ranking", None}
        A further part of the report: its edges' colours, or each hemisphere's top edges.
    memory : (float, float)
        The most that it holds at once: so many copies of the float64 matrix, and so many of a
        float64 matrix of participants by participants (``benchmarks/resources.py``).
    library_megabytes : float
        What any library that only it imports takes.
    """

    estimator: str
    title: str
    sentence: str | Callable[[Mapping[str, Any]], str]
    targets: tuple[str, ...] = CLASSES
    by_target: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    options: tuple[Option, ...] = ()
    tests: Literal["predictions", "edges", "components", "scores"] = "predictions"
    default_for: tuple[str, ...] = ()
    is_baseline: bool = False
    prefers_logarithms: bool = False
    categories: Literal["never", "joined", "always"] = "never"
    columns: Mapping[str, str] = field(default_factory=dict)
    shows: Literal["signatures", "ranking"] | None = None
    memory: tuple[float, float] = (3.5, 4)
    library_megabytes: float = 0

    def given(self, kind: str) -> "Description":
        """Return the description for one kind of target.

        Parameters
        ----------
        kind : str
        """
        return replace(self, **self.by_target.get(kind, {}))

    def create(self, options: Mapping[str, Any]) -> Any:
        """Return the estimator.

        Parameters
        ----------
        options : dict
            It gets those that it takes, unless they are None.
        """
        kind = resolve_name(self.estimator)
        taken = inspect.signature(kind).parameters
        return kind(**{key: options[key] for key in taken if options.get(key) is not None})

    def uses_categories(self, modalities: int) -> bool:
        """Tell whether it works on categories in place of edge values.

        Parameters
        ----------
        modalities : int
            How many connectomes are joined.
        """
        return self.categories == "always" or (self.categories == "joined" and modalities > 1)


def top_edges(given: Mapping[str, Any]) -> str:
    """Say which edges ``--top-edges`` keeps."""
    if given["top_edges"] == "auto":
        return "top edges, their number chosen by inner folds"
    return f"top {given['top_edges']} edges"
