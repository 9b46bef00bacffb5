"""Probabilities against the true ones of normal classes."""

import numpy as np
import pytest
from scipy.special import expit

from bids_conn import api


def draw(n, seed, shift=0.7):
    labels = np.arange(n) % 2
    values = np.random.default_rng(seed).normal(size=(n, 4)) + shift * labels[:, None]
    return values, labels, expit(shift * (values - shift / 2).sum(axis=1))


@pytest.mark.parametrize(
    "model",
    [
        api.Logistic(0),
        api.NaiveBayes(random_state=0),
        api.GaussianProcess(random_state=0),
        api.RandomForest(random_state=0),
        api.BMCP(colouring="quantile", bootstraps=10, random_state=0),
    ],
    ids=lambda each: type(each).__name__,
)
def test_they_beat_a_coin_and_agree_with_the_predictions(model):
    new, _, true = draw(500, 1)
    probabilities = model.fit(*draw(1000, 0)[:2]).predict_proba(new)
    assert np.mean((probabilities[:, 1] - true) ** 2) < np.mean((0.5 - true) ** 2) / 2
    assert np.array_equal(probabilities.argmax(axis=1), model.predict(new))


def test_logistic_gives_the_true_probabilities():
    new, _, true = draw(500, 1)
    model = api.Logistic(0).fit(*draw(1000, 0)[:2])
    assert np.abs(model.predict_proba(new)[:, 1] - true).mean() < 0.04


def test_without_a_signal_logistic_is_undecided():
    model = api.Logistic(0).fit(*draw(400, 0, shift=0)[:2])
    assert np.abs(model.predict_proba(draw(200, 1, shift=0)[0]) - 0.5).mean() < 0.06


def test_methods_without_a_natural_probability_offer_none():
    models = api.LassoEnsemble(), api.InfsSvm(), api.LinearSvm()
    assert not any(hasattr(model, "predict_proba") for model in models)
