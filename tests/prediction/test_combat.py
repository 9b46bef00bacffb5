"""ComBat against its authors' package, and on what that package cannot take."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from neuroCombat import neuroCombat

from bids_conn.api import Edgewise, Logistic, permutation_test
from bids_conn.data.design import Confounds
from bids_conn.data.features import Features
from bids_conn.prediction.steps.confounds import ComBat


def study(seed=0, n=90, edges=40):
    rng, sites = np.random.default_rng(seed), np.arange(n) % 3
    age = rng.normal(size=n) + sites
    values = rng.normal(size=(n, edges)) * rng.uniform(0.5, 2, (3, edges))[sites]
    values += rng.normal(size=(3, edges))[sites] + np.outer(age, rng.normal(size=edges))
    return values, Confounds(age[:, None], np.eye(3)[sites])


def fitted(values, confounds, train=None, modalities=1):
    step = ComBat()
    train = np.ones(len(values), dtype=bool) if train is None else train
    step.fit(Features(values, modalities), confounds, train, 1)
    return step


def harmonised(values, confounds, train=None, modalities=1):
    step = fitted(values, confounds, train, modalities)
    return step.apply(Features(values, modalities), confounds).values


@pytest.mark.filterwarnings("ignore")
def test_it_equals_neurocombat_on_the_training_set():
    (values, confounds), train = study(), np.arange(90) < 70
    table = pd.DataFrame(
        {"site": confounds.sites.argmax(axis=1), "age": confounds.covariates[:, 0]}
    )
    theirs = neuroCombat(values[train].T, table[train], "site", continuous_cols=["age"])["data"].T
    assert np.abs(theirs - values[train]).max() > 1
    np.testing.assert_allclose(harmonised(values, confounds, train)[train], theirs, atol=1e-4)


@given(st.integers(0, 1000))
def test_the_held_out_change_nothing_but_themselves(seed):
    (values, confounds), train = study(seed), np.arange(90) < 70
    changed = values + 100 * ~train[:, None]
    before, after = (harmonised(each, confounds, train) for each in (values, changed))
    np.testing.assert_array_equal(before[train], after[train])


def test_an_unseen_site_a_site_of_one_and_a_constant_edge_stay_as_they_are():
    values, confounds = study()
    values[:, 0], sites = 7.0, confounds.sites.argmax(axis=1)
    train = (sites == 0) | (np.arange(90) == 1)
    after = harmonised(values, confounds, train)
    np.testing.assert_array_equal(after[sites > 0], values[sites > 0])
    assert (after[:, 0] == 7).all() and not np.allclose(after[sites == 0], values[sites == 0])


def test_joined_modalities_are_harmonised_as_they_are_alone():
    (first, confounds), second = study(), 50 * study(1)[0] ** 2
    alone = np.hstack([harmonised(each, confounds) for each in (first, second)])
    np.testing.assert_allclose(harmonised(np.hstack([first, second]), confounds, None, 2), alone)


def test_an_absent_connection_stays_absent_and_a_saved_model_keeps_no_rare_one():
    values, confounds = study()
    values[6::3, 0] = np.nan  # two people of the first site have it
    np.testing.assert_array_equal(np.isnan(harmonised(values, confounds)), np.isnan(values))
    step = fitted(values, confounds)
    shared = step.anonymised(Features(values), confounds, np.ones(90, dtype=bool))
    assert step.shifts[0, 0] and (shared.shifts[0, 0], shared.scales[0, 0]) == (0, 1)
    np.testing.assert_array_equal(ComBat.restore(shared.arrays()).shifts[1:], step.shifts[1:])


def test_a_noisy_site_no_longer_drowns_the_others():
    rng, sites, y = np.random.default_rng(0), np.arange(120) // 60, np.arange(120) % 2
    values = rng.normal(size=(120, 60)) + np.outer(y, np.arange(60) < 20)
    values[sites == 1] *= 8

    def mean_t(harmonise):
        result = permutation_test(
            Edgewise(), values, y, sites=sites, permutations=0, harmonise=harmonise
        )
        return result.edges["statistic"][:20].mean()

    assert mean_t("combat") == pytest.approx(np.sqrt(120) / 2, rel=0.1)
    assert mean_t("regress") < 0.87 * mean_t("combat")
    with pytest.raises(ValueError, match="two or more sites"):
        permutation_test(Logistic(), values, y, harmonise="combat")
