"""Studies for a model formula: a table, and errors that are real people's connectomes.

The tested term has no effect in any of them until one is planted.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit
from scipy.stats import zscore


class Cell(NamedTuple):
    """A design, and what makes it hard."""

    formula: str
    #: The people in each group, the smallest first.
    sizes: tuple[int, ...]
    visits: int = 1
    #: ``motion``, ``site``, ``families``, ``curved age``, ``skewed age``, ``dropout``,
    #: ``dropout by the last visit``, ``dropout by trait`` or nothing.
    hazard: str = ""
    #: The first group's standard deviation over the others'.
    spread: float = 1.0
    #: ``abide``, ``skewed``, ``thirds`` (of its series), ``fa``, ``counts`` or ``normal``.
    source: str = "abide"
    #: What is planted, in standard deviations: see :func:`planted_pattern`.
    effect: float = 1.0
    edges: int = 435
    options: dict | None = None


class Study(NamedTuple):
    """One draw."""

    table: pd.DataFrame
    #: (scans, edges).
    values: np.ndarray
    #: Draws other errors for the same table, from which a true effect size is known.
    redraw: Callable[[], np.ndarray]


def draw_study(cohort: np.ndarray, cell: Cell, rng: np.random.Generator) -> Study:
    """Take standardised (people, scans, edges) values to draw from."""
    table = _people(cell, rng).merge(pd.DataFrame({"visit": range(cell.visits)}), "cross")
    if cell.visits > 1:
        table["session_id"] = "v" + (table["visit"] + 1).astype(str)
        table["months"] = (6 * table["visit"] + rng.uniform(0, 2, len(table))).round(1)
    artefact = _artefact(table, cell, cohort.shape[2], rng)
    values = _errors(cohort, table, cell, rng) + artefact
    kept = _attendance(table, cell, values, rng)
    return Study(
        table[kept].drop(columns=["person", "visit"]).reset_index(drop=True),
        values[kept],
        lambda: (_errors(cohort, table, cell, rng) + artefact)[kept],
    )


def _people(cell: Cell, rng: np.random.Generator) -> pd.DataFrame:
    codes = np.repeat(np.arange(len(cell.sizes)), cell.sizes)
    n, is_first = len(codes), codes == 0
    table = pd.DataFrame({"person": range(n), "group": np.array([*"ABCDEFGH"])[codes]})
    table.insert(0, "participant_id", [f"sub-{k:04d}" for k in range(n)])
    age = rng.uniform(20, 60, n)
    if cell.hazard == "curved age":
        age += 15 * is_first
    elif cell.hazard == "skewed age":  # as ABIDE's is
        age = 6 + rng.lognormal(2.2, 0.65, n)
    elif cell.hazard == "motion":
        table["mean_fd"] = rng.lognormal(-2.2 + 0.6 * is_first, 0.6).round(3)
    elif cell.hazard == "site":
        shares = np.where(is_first[:, None], [4, 1] * 3, [1, 4] * 3) / 15
        sites = rng.multinomial(1, shares).argmax(axis=1)
        table["site"], age = [f"site{k}" for k in sites], age + 3 * sites
    elif cell.hazard == "families":  # twins, mostly of one group
        order = np.argsort(codes + rng.normal(0, 0.3, n))
        table.loc[order, "family_id"] = [f"f{k // 2}" for k in range(n)]
        age[order] = age[: (n + 1) // 2].repeat(2)[:n]
    if "score" in cell.formula:  # it has a long tail, and goes with age
        table["score"] = (rng.lognormal(2, 0.5, n) + age / 5).round(1)
    return table.assign(age=age.round(1))


def _errors(
    cohort: np.ndarray, table: pd.DataFrame, cell: Cell, rng: np.random.Generator
) -> np.ndarray:
    unused, person = iter(rng.permutation(len(cohort))), table["person"].to_numpy()

    def of(numbers: np.ndarray) -> np.ndarray:
        """Give each number another member of the cohort."""
        return np.fromiter(unused, int, numbers.max() + 1)[numbers]

    if cohort.shape[1] > 1:  # real scans of one person, in any order
        orders = rng.permuted(np.tile(np.arange(3), (person.max() + 1, 1)), axis=1)
        errors = cohort[of(person), orders[person, table["visit"]]]
    else:
        errors = cohort[of(person), 0]
        if cell.visits > 1:  # everyone has a level and a slope of their own
            slopes = cohort[of(person), 0] * zscore(table[["visit"]].to_numpy())
            errors = 0.7 * errors + 0.35 * slopes + 0.6 * cohort[of(np.arange(len(table))), 0]
    if cell.hazard == "families":
        errors = (errors + cohort[of(pd.factorize(table["family_id"])[0]), 0]) / np.sqrt(2)
    spreads = np.where(table["group"] == "A", cell.spread, 1.0)
    if cell.hazard == "motion":
        spreads *= (table["mean_fd"] / 0.15) ** 0.3
    elif cell.hazard == "site":
        spreads *= 1 + 0.5 * (pd.factorize(table["site"], sort=True)[0] % 2)
    return errors * np.asarray(spreads)[:, None]


def _artefact(table: pd.DataFrame, cell: Cell, edges: int, rng: np.random.Generator) -> np.ndarray:
    """Return effects of other things than the tested term, which could pass for it."""
    x = zscore(table["visit" if cell.visits > 1 else "age"].to_numpy())
    is_sparse = cell.source in ("fa", "counts")  # an absent connection must stay absent
    causes = [x] if "*" in cell.formula and not (cell.options or is_sparse) else []
    if cell.hazard == "curved age":
        causes.append(2 * x**2)
    elif cell.hazard == "motion":  # it does more harm at some ages, or at some visits
        motion = zscore(table["mean_fd"].to_numpy())
        causes += [motion, motion * x]
    elif cell.hazard == "site":
        sites = pd.get_dummies(table["site"]).to_numpy(float).T
        causes += [*sites, *(2 * sites * x)]
    return np.reshape(causes, (-1, len(table))).T @ rng.normal(0, 0.25, (len(causes), edges))


def _attendance(
    table: pd.DataFrame, cell: Cell, values: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Tell which scans took place. Whoever misses one does not come back."""
    if not cell.hazard.startswith("dropout"):
        return np.ones(len(table), dtype=bool)
    log_odds = np.full(len(table), -1.6)
    levels = values.reshape(-1, cell.visits, values.shape[1]).mean(axis=1).repeat(cell.visits, 0)
    causes = {"dropout by the last visit": values, "dropout by trait": levels}
    if cell.hazard in causes:  # in the first group, by the mean edge
        log_odds += (
            1.5 * zscore(causes[cell.hazard].mean(axis=1)) * (table["group"] == "A").to_numpy()
        )
    leaves = (rng.random(len(table)) < expit(log_odds)).reshape(-1, cell.visits)
    return (leaves.cumsum(axis=1) == leaves).ravel()


def planted_pattern(table: pd.DataFrame, term: str) -> np.ndarray:
    """Return (scans,): the last group's, or level's, shift; times a number's standard score."""
    pattern = np.ones(len(table))
    for name in term.split(":"):
        column = table[
            "session_id" if name == "session" else name.removeprefix("ns(").partition(",")[0]
        ]
        pattern *= zscore(column) if column.dtype.kind == "f" else column == column.max()
    return np.asarray(pattern)
