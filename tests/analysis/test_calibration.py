"""A small, seeded version of the calibration benchmark, on a simulated cohort.

Each limit is shown to catch the fault that it guards against: the same studies, unprotected.
"""

from functools import partial

import numpy as np
import pytest
from scipy.stats import binom

from benchmarks import calibration
from benchmarks.calibration import run
from benchmarks.simulations.scenarios import Cohort

#: Edge tests are cheap, and share their permutations and adjustment with every classifier.
STUDIES = 240
PROTECTED = [name for name, each in calibration.TWO.items() if calibration.is_confounded(each)]


def limit(tests, certainty=0.995):
    """The most false positives that are compatible with a rate of 0.05."""
    return binom.ppf(certainty, tests, 0.05)


@pytest.fixture(scope="module")
def cohort():
    """Edges that depend strongly on head motion and on site."""
    rng = np.random.default_rng(0)
    motion, sites = rng.lognormal(-2, 0.5, 400), rng.integers(10, size=400)
    values = rng.normal(size=(400, 66)) + rng.normal(0, 0.6, (10, 66))[sites]
    return Cohort(values + np.outer(motion / motion.std(), rng.normal(0, 0.6, 66)), motion, sites)


def cohort_for(scenario, cohort):
    if scenario != "head size":
        return cohort
    sizes = np.random.default_rng(1).normal(1.5, 0.15, 400)
    return cohort._replace(values=(cohort.values + 10) * sizes[:, None], head_size=sizes)


# Scan length changes the spread of an edge, which misleads a model and not a test of its mean.
@pytest.mark.parametrize("scenario", [each for each in PROTECTED if each != "scan length"])
def test_default_settings_keep_false_edges_at_their_level(cohort, scenario):
    studies = partial(run, cohort=cohort_for(scenario, cohort), scenarios=[scenario], nodes=8)
    claims = studies(calibration.claims, studies=STUDIES, methods=["edgewise"])
    assert claims["false_edge"].sum() <= limit(STUDIES)
    unprotected = studies(
        partial(calibration.claims, adjust=False), studies=60, methods=["edgewise"]
    )
    assert unprotected["false_edge"].mean() > limit(STUDIES) / STUDIES


def test_default_settings_keep_the_verdict_on_accuracy_at_its_level(cohort):
    scenarios = ["motion", "site", "siblings", "discordant pairs"]
    claims = run(calibration.claims, cohort, scenarios, 25, ["elrc", "forest", "svm"])
    counts = claims.groupby("method")[["accuracy", "false_edge"]].sum()
    assert counts.max(axis=None) <= limit(100)
    unprotected = run(partial(calibration.claims, adjust=False), cohort, scenarios, 25, ["svm"])
    assert unprotected["accuracy"].sum() > limit(100)


def test_the_headline_is_misled_by_scan_length_only_without_adjustment(cohort):
    studies = partial(run, cohort=cohort, scenarios=["scan length"], methods=["forest", "edgewise"])
    default, unadjusted = (
        studies(partial(calibration.headline, adjust=adjust), studies=20)
        .groupby("method")["significant"]
        .sum()
        for adjust in (True, False)
    )
    assert default["the headline"] <= limit(20) < unadjusted["the headline"]
    assert not default["refused"]


def test_a_true_effect_survives_adjustment(cohort):
    claims = run(calibration.claims, cohort, ["planted, motion"], 10, ["elrc"])
    assert claims[["accuracy", "true_edge"]].sum().min() > limit(10)


def test_the_interval_covers_the_accuracy_on_new_people(cohort):
    found = run(calibration.coverage, cohort, ["random", "planted"], 80, ["svm"])
    assert (1 - found["covered"]).sum() <= limit(160)


@pytest.mark.parametrize("design", ["score", "several", "within"])
def test_the_other_designs_keep_false_edges_at_their_level(cohort, design):
    scenarios = [
        n for n, each in calibration.DESIGNS[design].items() if calibration.is_confounded(each)
    ]
    count = 240 // len(scenarios)
    studies = partial(
        run, cohort=cohort, scenarios=scenarios, methods=["edgewise"], nodes=8, design=design
    )
    assert studies(calibration.claims, studies=count)["false_edge"].sum() <= limit(240)
    unprotected = studies(partial(calibration.claims, adjust=False), studies=count)
    assert unprotected["false_edge"].sum() > limit(240)


def test_the_interval_covers_the_r_on_new_people(cohort):
    scenarios = ["random", "planted", "planted, skewed"]
    found = run(calibration.coverage, cohort, scenarios, 80, ["ridge"], design="score")
    assert (1 - found["covered"]).sum() <= limit(240)
