"""The matrix logarithm on ABIDE: what it gains, and its false positives with unequal scan lengths.

``curves`` draws the manual's learning curves. ``calibration`` cuts real series short, on all 116
regions, and lets the target follow their length. Both get the group level's default adjustment.
"""

import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

import joblib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.special import expit, softmax
from scipy.stats import zscore

from benchmarks.calibration import PERMUTATIONS, default_design
from benchmarks.common import abide, print_table, rates, read_cell_options, real_data, run_studies
from benchmarks.simulations.scenarios import SimulatedStudy
from bids_conn.analysis.engine import Analysis, Engine
from bids_conn.connectomes.matrices import matrix_logarithm
from bids_conn.data.design import within_people
from bids_conn.data.features import Features
from bids_conn.models.description import SCORE, SEVERAL_GROUPS, TWO_GROUPS, TWO_SCANS
from bids_conn.models.registry import METHODS, baseline_for
from bids_conn.reports.group.figures.sheet import group_colours, house_style
from bids_conn.resampling.pvalues import ALPHA, permutation_p

FIGURE = Path(__file__).parents[1] / "docs" / "figures" / "learning-curves.svg"
#: People in a study, and how many such studies are averaged.
SIZES = {50: 40, 100: 30, 200: 15, 400: 6, 650: 4}
PEOPLE = 100
_TWO, _MANY = (110, 190), tuple(range(70, 191, 15))
_UPPER = np.triu_indices(116, 1)


class Cell(NamedTuple):
    """A kind of study without an effect."""

    kind: str
    #: The volumes to which scans are cut.
    lengths: tuple[int, ...]
    #: ``volumes``, ``mean_fd`` or ``site``, and the log-odds or slope for its standard deviation.
    cause: str = "volumes"
    strength: float = 1.5
    adjusts: bool = True


CELLS = {
    "two groups, at random": Cell(TWO_GROUPS, _MANY, strength=0),
    "two groups, 110 or 190 volumes": Cell(TWO_GROUPS, _TWO),
    "two groups, 70 to 190 volumes": Cell(TWO_GROUPS, _MANY),
    "two groups, motion": Cell(TWO_GROUPS, _MANY, "mean_fd"),
    "two groups, site": Cell(TWO_GROUPS, _MANY, "site"),
    "three groups, 70 to 190 volumes": Cell(SEVERAL_GROUPS, _MANY),
    "two scans, 70 to 190 volumes": Cell(TWO_SCANS, _MANY),
    "a score, 110 or 190 volumes": Cell(SCORE, _TWO, strength=0.75),
    "a score, 70 to 190 volumes": Cell(SCORE, _MANY, strength=0.75),
    "a score, motion": Cell(SCORE, _MANY, "mean_fd", 0.75),
    "unadjusted, 70 to 190 volumes": Cell(TWO_GROUPS, _MANY, adjusts=False),
}


@cache
def cohort() -> tuple[list[np.ndarray], pd.DataFrame]:
    """Return everyone's series, and the table with their ``volumes``."""
    table, folder = abide()[1], real_data() / "abide" / "timeseries"
    series = [np.loadtxt(folder / f"{name}.1D.gz") for name in table["participant_id"]]
    return series, table.assign(volumes=[*map(len, series)])


@cache
def edges_of(person: int, volumes: int, from_end: bool = False) -> np.ndarray:
    """Return (2, edges): Fisher's z and the logarithm, of one end of someone's series."""
    series = cohort()[0][person]
    correlations = np.corrcoef((series[-volumes:] if from_end else series[:volumes]).T)
    z = np.arctanh(correlations[_UPPER].clip(-0.9999, 0.9999))
    return np.array([z, matrix_logarithm(correlations)[_UPPER]], dtype=np.float32)


def _study(kind: str, labels: np.ndarray, rows: pd.DataFrame) -> SimulatedStudy:
    known = rows["mean_fd"].to_numpy(), rows["site"].to_numpy(dtype=str)
    return SimulatedStudy(None, labels, *known, None, None, None, None, kind, rows["volumes"])


def _labels(cell: Cell, rows: pd.DataFrame, rng: np.random.Generator) -> np.ndarray:
    cause = pd.factorize(rows["site"])[0] % 2 if cell.cause == "site" else np.log(rows[cell.cause])
    pull = cell.strength * zscore(np.asarray(cause, dtype=float))
    if cell.kind == SCORE:
        return pull + rng.normal(size=len(pull))
    if cell.kind == SEVERAL_GROUPS:
        return rng.multinomial(1, softmax(np.outer(pull, [0, 1, -0.5]), axis=1)).argmax(axis=1)
    if cell.kind == TWO_SCANS:
        later = rng.random(len(pull) // 2) < expit(pull[1::2] - pull[::2])
        return np.column_stack([~later, later]).ravel().astype(np.int8)
    return (rng.random(len(pull)) < expit(pull)).astype(np.int8)


def null_study(name: str, number: int) -> dict[str, float]:
    """Return whether the baseline model's prediction is significant on the logarithm."""
    cell, table = CELLS[name], cohort()[1]
    rng, scans = np.random.default_rng([list(CELLS).index(name), number]), cell.kind == TWO_SCANS
    long = table.index[table["volumes"] >= max(cell.lengths)]
    people = rng.choice(long, PEOPLE // (1 + scans), replace=False).repeat(1 + scans)
    rows = table.loc[people].assign(volumes=rng.choice(cell.lengths, PEOPLE))
    rows = rows.assign(person=people, from_end=scans & (np.arange(PEOPLE) % 2 == 1))
    rows = rows.assign(y=_labels(cell, rows, rng)).reset_index(drop=True)
    if scans:  # each person's first scan comes first
        rows = rows.iloc[np.arange(PEOPLE) ^ rows["y"].to_numpy()[::2].repeat(2)]
    study = _study(cell.kind, rows["y"].to_numpy(), rows.reset_index(drop=True))
    cuts = rows[["person", "volumes", "from_end"]].itertuples(index=False)
    logarithms = within_people(np.array([edges_of(*cut)[1] for cut in cuts]), study.people)
    engine = Engine(default_design(study, cell.adjusts), PERMUTATIONS, number)
    method = METHODS[baseline_for(cell.kind)].create({})
    validation = engine.needs([Analysis(Features(logarithms), method)])[0][0]
    real, *null = validation.run(engine.labels, 1, {})["statistic"]
    return {"significant": permutation_p(real, np.array(null)) <= ALPHA}


def learned(size: int, draws: range) -> list[dict]:
    """Return how well each kind of feature predicts, in some random studies of one size."""
    table, found = cohort()[1], []
    for draw in draws:
        rows = table.sample(size, random_state=draw)
        both = np.array([edges_of(*cut) for cut in rows["volumes"].items()]).swapaxes(0, 1)
        rows = rows.reset_index(drop=True)
        for target, kind, metric in (("diagnosis", TWO_GROUPS, "auc"), ("age", SCORE, "r")):
            engine = Engine(default_design(_study(kind, rows[target].to_numpy(), rows)), 0, draw)
            method = METHODS[baseline_for(kind)].create({})
            for name, values in zip(("Fisher's z", "logarithm"), both, strict=True):
                result = engine.predict(Analysis(Features(np.ascontiguousarray(values)), method))
                figure = result.performance[metric]
                found.append({"n": size, "target": target, "features": name, "figure": figure})
    return found


def curves() -> None:
    """Print the means, and draw them with their standard errors."""
    calls = (
        joblib.delayed(learned)(size, range(half, draws, 2))
        for size, draws in SIZES.items()
        for half in (0, 1)
    )
    found = pd.DataFrame(row for rows in joblib.Parallel(2)(calls) for row in rows)
    table = found.groupby(["target", "features", "n"])["figure"].agg(["mean", "sem"])
    print(table["mean"].unstack().round(3))
    titles = {"diagnosis": "Diagnosis by logistic regression: AUC", "age": "Age by ridge: r"}
    with house_style():
        figure = Figure((6.4, 2.6), facecolor="white", layout="constrained")
        for axes, (target, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
            for name, colour in zip(("Fisher's z", "logarithm"), group_colours(2), strict=True):
                own = table.loc[target, name]
                axes.errorbar(own.index, own["mean"], own["sem"], fmt="o-", c=colour, label=name)
            axes.set(title=title, xlabel="participants", xscale="log")
            axes.set_xticks(list(SIZES), map(str, SIZES))
            axes.minorticks_off()
        axes.legend()
        figure.savefig(FIGURE, metadata={"Date": None})


def calibration() -> None:
    """Print each cell's share of studies with a significant prediction."""
    options = read_cell_options(__doc__, CELLS)
    found = ((name, run_studies(null_study, options, name)) for name in options.cells)
    rows = ([name, len(own), *rates(own, ["significant"])] for name, own in found)
    print_table(["study", "studies", "significant"], rows)


if __name__ == "__main__":
    from benchmarks import log_features  # by that name, workers keep what they have read

    getattr(log_features, sys.argv.pop(1))()
