"""The error rate over all of several scores, through the whole group level."""

from typing import NamedTuple

import numpy as np

from benchmarks.command_line import run
from benchmarks.common import print_table, rates, read_cell_options, run_studies
from benchmarks.real_scans import NETWORKS, Scans, draw_sample, noise_of, real_scans
from bids_conn.resampling.pvalues import ALPHA


class Cell(NamedTuple):
    """Any of ``missing skewed motion sites families``, and the scores' shared correlation."""

    traits: str
    correlation: float = 0.5
    people: int = 100
    scores: int = 5
    #: The correlation of the scores' common factor with a pattern of 40 edges.
    effect: float = 0.0


CELLS = {
    "independent, and complete": Cell("", 0),
    "correlated at 0.8, up to 30% missing": Cell("missing", 0.8),
    "motion and site, missing with motion": Cell("missing motion sites", people=120),
    "families, missing": Cell("missing families"),
    "skewed, missing, 40 people": Cell("missing skewed", people=40),
    "a weak effect on every score": Cell("missing", effect=0.5),
}


def one_study(real: Scans, name: str, number: int) -> dict[str, float]:
    """Return which families of tests find anything."""
    cell, rng = CELLS[name], np.random.default_rng([*name.encode(), number])
    sample = draw_sample(real, cell.people, cell.traits, rng)
    common, own = np.split(noise_of(sample, 1 + cell.scores, rng), [1], axis=1)
    scores = np.sqrt(cell.correlation) * common + np.sqrt(1 - cell.correlation) * own
    scores += sample.nuisance[:, None] * rng.uniform(0.3, 1, cell.scores)
    scores = np.exp(scores) if "skewed" in cell.traits else scores
    if "missing" in cell.traits:
        risk = rng.uniform(0, 0.3, cell.scores) * (1 + 0.6 * np.tanh(sample.nuisance))[:, None]
        scores[rng.random(scores.shape) < risk] = np.nan
    values = sample.values.copy()
    values[:, :40] += (
        cell.effect * common * values[:, :40].std(axis=0) * rng.choice([-0.5, 0.5], 40)
    )
    table = sample.table.assign(**{f"score{k}": own for k, own in enumerate(scores.T)})
    options = f"--target score* --method ridge edgewise pls --permutations 99 --seed {number}"
    found = run({"func": values}, table, NETWORKS, f"{options} --robustness none").tables
    rejects = dict(found["overall"].set_index("family")["p_value"] <= ALPHA)
    return rejects | {"FDR": found["edges"]["q_fdr"].min() <= ALPHA}


def main() -> None:
    options = read_cell_options(__doc__, CELLS)
    columns = ["overall", "prediction", "edges", "networks", "regions", "pls", "FDR"]
    rows = (
        [name, *rates(run_studies(one_study, options, real_scans(), name), columns)]
        for name in options.cells
    )
    print_table(["study", *columns], rows)


if __name__ == "__main__":
    main()
