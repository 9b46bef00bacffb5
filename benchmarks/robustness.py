"""How often a result is called fragile: one that another column explains, and a true one.

Each study is 100 real connectomes from four sites, written to disk and given to the group level.
Studies are drawn until enough of them have a result, since only a result can be called fragile.
"""

import argparse
import itertools
import re
from typing import NamedTuple

import joblib
import numpy as np
import pandas as pd
from scipy import special

from benchmarks.command_line import analyse
from benchmarks.common import abide, print_table
from bids_conn.reports.group.findings import WordedFindings
from bids_conn.reports.group.verdict import Verdict

PARTICIPANTS, NODES, SITES, PLANTED_EDGES = 100, 40, 4, 20


class Cell(NamedTuple):
    """The target always goes with a column ``x``, which is not adjusted for."""

    #: In standard deviations, at edges of their own: what the target adds, and what ``x`` does.
    true: float = 0.0
    through_x: float = 0.0
    #: ``measure``, ``category``, or ``age``: the real one, with only its real effects.
    x: str = "measure"
    #: ``groups``, ``score`` or ``three``.
    target: str = "groups"
    methods: str = "logistic edgewise"


CELLS = {
    "explained by a measure": Cell(through_x=0.7),
    "explained by a category": Cell(through_x=0.7, x="category"),
    "explained by real age": Cell(x="age"),
    "explained, a score": Cell(through_x=0.7, target="score", methods="ridge edgewise"),
    "explained, three groups": Cell(through_x=0.7, target="three"),
    "explained, lasso": Cell(through_x=0.7, methods="elrc --ensemble-size 2"),
    "true": Cell(true=1.0),
    "true, beside an effect of x": Cell(true=1.0, through_x=0.7),
    "true, a score": Cell(true=0.5, target="score", methods="ridge edgewise"),
    "true but weak": Cell(true=0.5),
}


def draw(
    values: np.ndarray, people: pd.DataFrame, cell: Cell, rng: np.random.Generator
) -> tuple[np.ndarray, pd.DataFrame]:
    """Return the edges and the participants table of one study."""
    large = people["site"].value_counts().loc[lambda n: n >= PARTICIPANTS / SITES].sort_index()
    at_sites = np.flatnonzero(people["site"].isin(rng.choice(large.index, SITES, replace=False)))
    rows = rng.choice(at_sites, PARTICIPANTS, replace=False)
    n_nodes = round((1 + np.sqrt(1 + 8 * values.shape[1])) / 2)
    nodes = rng.choice(n_nodes, NODES, replace=False)
    edges = values[rows][:, np.isin(np.triu_indices(n_nodes, 1), nodes).all(axis=0)]
    table = people.iloc[rows][["participant_id", "site", "mean_fd"]]
    x = rng.choice([-1.0, 1.0], len(rows)) if cell.x == "category" else rng.normal(size=len(rows))
    shown, slope = np.where(x > 0, "a", "b") if cell.x == "category" else x, 1.5
    if cell.x == "age":  # sites differ in age, so the automatic adjustment would remove most of it
        table, shown, slope = table.drop(columns="site"), people["age"].to_numpy()[rows], 3.0
        x = (np.log(shown) - np.log(shown).mean()) / np.log(shown).std()
    if cell.target == "score":
        y = 0.6 * x + 0.8 * rng.normal(size=len(x))
    elif cell.target == "three":
        y = rng.multinomial(1, special.softmax(np.outer(x, [-slope, 0, slope]), axis=1)).argmax(
            axis=1
        )
    else:
        y = (rng.random(len(x)) < special.expit(slope * x)).astype(int)
    own, of_x = rng.choice(edges.shape[1], (2, PLANTED_EDGES), replace=False)
    edges[:, own] += np.outer(y, cell.true * edges[:, own].std(axis=0))
    edges[:, of_x] += np.outer(x, cell.through_x * edges[:, of_x].std(axis=0))
    return edges, table.assign(x=shown, y=y if cell.target == "score" else [f"g{k}" for k in y])


def _analyse(
    edges: np.ndarray, table: pd.DataFrame, options: str
) -> tuple[WordedFindings, Verdict]:
    options = f"--target y --permutations 199 {options}"
    return analyse({"func": edges}, table, np.arange(NODES) // 10, options)


def measure(values: np.ndarray, people: pd.DataFrame, name: str, number: int) -> dict[str, float]:
    """Return what the verdict says of the first study of this number that has a result."""
    for attempt in itertools.count(1):
        rng = np.random.default_rng([list(CELLS).index(name), number, attempt])
        study, methods = draw(values, people, CELLS[name], rng), f"--method {CELLS[name].methods}"
        is_real = CELLS[name].x == "age"
        if is_real and _analyse(*study, f"{methods} --robustness none")[1].tone == "null":
            continue  # most of these have none, and need no checks
        _, verdict = _analyse(*study, methods)
        if verdict.tone != "null":
            break
    return {
        "attempts": attempt,
        "x is in the headline": bool(re.search(r"\bx\b", verdict.headline)),
        "anything is fragile": any(claim.is_fragile for claim in verdict.claims),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=100)
    parser.add_argument("--cells", nargs="+", default=list(CELLS))
    parser.add_argument("--nprocs", type=int, default=2)
    options = parser.parse_args()
    values, people = abide()
    for name in options.cells:
        calls = (joblib.delayed(measure)(values, people, name, k) for k in range(options.studies))
        found = pd.DataFrame(joblib.Parallel(options.nprocs)(calls), dtype=float).mean()
        print_table(["cell", *found.index], [[name, *found]])


if __name__ == "__main__":
    main()
