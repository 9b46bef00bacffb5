"""The studies on which the lasso and the forest are timed, and the clock for their whole loop."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.common import abide, cpu_seconds
from bids_conn.analysis.permutation import permutation_test
from bids_conn.models.base import Predictor


class Study(NamedTuple):
    """Connectomes, labels and confounds, and how many permutations to time."""

    values: np.ndarray
    labels: np.ndarray
    people: pd.DataFrame
    permutations: int
    note: str = ""

    @property
    def name(self) -> str:
        """The size, for a table."""
        return "{:,} × {:,}".format(*self.values.shape) + self.note


def studies(permutations: int, large: bool) -> Iterator[Study]:
    """Yield ABIDE's age groups; if ``large``, all of ABIDE and two simulated enlargements too."""
    values, people = abide("age148.tsv")
    labels = (people["age_group"] == "older").to_numpy(int)
    yield Study(values, labels, people, permutations)
    if not large:
        return
    rng = np.random.default_rng(0)
    wide = np.hstack([rng.permutation(values) for _ in range(12)])[:, :79_800]
    yield Study(wide, labels, people, 4, " (simulated)")
    values, people = abide()
    labels = (people["diagnosis"] == "ASD").to_numpy(int)
    yield Study(values, labels, people, 20)
    drawn = rng.integers(len(values), size=1480)
    tall = values[drawn] + values.std(axis=0) * rng.standard_normal((1480, values.shape[1])) / 2
    yield Study(tall, labels[drawn], people.iloc[drawn], 20, " (simulated)")


def loop_seconds(method: Predictor, study: Study, adjust: bool) -> float:
    """Return the processor time of a whole permutation test, for each label vector in it.

    To adjust is to regress out site, sex and head motion.
    """
    people, options = study.people, {}
    if adjust:
        motion = people["mean_fd"].fillna(people["mean_fd"].median())
        options = {"confounds": np.column_stack([people["sex"] == "M", motion])}
        options["sites"] = people["site"].to_numpy()

    def run(edges: slice, permutations: int) -> None:
        values = study.values[:, edges]
        permutation_test(method, values, study.labels, permutations=permutations, **options)

    run(slice(20), 1)  # compiles the kernels
    return cpu_seconds(lambda: run(slice(None), study.permutations), 1) / (study.permutations + 1)
