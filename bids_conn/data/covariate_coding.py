"""Turn covariates into numbers by a description that a saved model can hold.

A coding has an entry for each column: its ``Column``, and its ``Levels`` or None for a measure. A
measure may be taken as its ``Reciprocal``, get a spline with ``Knots``, or go through a formula's
``Calls`` with their ``States``. ``Times`` lists the sets of other columns that it interacts with.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from bids_conn.data.design import spline_terms
from bids_conn.data.formula import Call
from bids_conn.data.model_matrix import apply_calls, interact

Entry = Mapping[str, Any]


def encode(
    coding: Sequence[Entry], values: Mapping[str, np.ndarray], others_at_mean: bool = False
) -> list[np.ndarray]:
    """Return the (n, any) columns of each entry with its spline, and then those of the products.

    Someone in none of a column's categories has zeros there, or else the others' mean.
    """
    plain, blocks = {}, []
    for entry in coding:
        columns = values[entry["Column"]][:, None]
        if entry["Levels"] is not None:
            columns = (columns == np.array(entry["Levels"])).astype(float)
            if others_at_mean:
                known = columns.any(axis=1)
                columns[~known] = columns[known].mean(axis=0)
        elif "Calls" in entry:
            columns = apply_calls(
                [Call(*call) for call in entry["Calls"]], entry["States"], columns[:, 0]
            )
        elif entry.get("Reciprocal"):
            columns = 1 / columns
        plain[entry["Column"]] = columns
        blocks += [
            columns,
            *([spline_terms(columns, [entry["Knots"]])] if "Knots" in entry else []),
        ]
    return blocks + [interact(map(plain.__getitem__, names)) for names in _products(coding)]


def entry_width(entry: Entry) -> int:
    """Return how many columns an entry has, without its spline."""
    if entry["Levels"] is not None:
        return len(entry["Levels"])
    return next(iter(entry["Calls"][-1][1]), 1) if "Calls" in entry else 1


def coded_width(coding: Sequence[Entry]) -> int:
    """Return how many columns :func:`encode` gives."""
    widths = {entry["Column"]: entry_width(entry) for entry in coding}
    of_products = sum(math.prod(map(widths.__getitem__, names)) for names in _products(coding))
    return (
        sum(widths.values())
        + sum(len(entry.get("Knots", ())[2:]) for entry in coding)
        + of_products
    )


def _products(coding: Sequence[Entry]) -> Iterator[list[str]]:
    """A saved model leaves out a column that describes a few people, and its products with it."""
    present = {entry["Column"] for entry in coding}
    for entry in coding:
        yield from (
            [entry["Column"], *own] for own in entry.get("Times", ()) if present >= set(own)
        )
