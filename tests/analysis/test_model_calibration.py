"""A small, seeded version of the benchmark of linear models, on a simulated cohort."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.stats import binom

from benchmarks import linear_models
from benchmarks.linear_models import CELLS, draw, evaluate, measure, read_design
from bids_conn.analysis.engine import Engine

STUDIES = 60
LIMIT = binom.ppf(0.995, STUDIES, 0.05)


def cohort():
    """Three scans of each person, whose edges rise and fall together."""
    rng = np.random.default_rng(0)
    return (rng.normal(size=(400, 1, 1)) + rng.normal(size=(400, 3, 435))) / 2**0.5


def test_a_small_group_with_a_large_spread_misleads_freedman_lane_alone():
    rows = pd.DataFrame(measure(cohort()[:, :1], "group × age, 15 and 45, H", range(STUDIES)))
    assert rows[["overall", "any discovery", "false edge"]].sum().max() <= LIMIT
    assert rows["freedman-lane"].sum() > LIMIT
    assert rows["covered"].mean() > 0.92 and rows["power"].mean() > 0.05


def test_dropout_that_depends_on_the_connectome_needs_the_second_score():
    cell, claims = CELLS["the same, change in everyone"]._replace(edges=45), np.zeros(2)
    for number in range(STUDIES):
        study = draw(cohort(), cell, np.random.default_rng(number))
        design = read_design(study, cell)
        for position, own in enumerate([design, replace(design, attendance={})]):
            engine = Engine(own, linear_models.RESAMPLES, number)
            claims[position] += (
                evaluate(engine, study.values, False)[1][0].overall["overall"] <= 0.05
            )
    assert claims[0] <= LIMIT < claims[1]
