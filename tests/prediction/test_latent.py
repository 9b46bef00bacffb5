"""Partial least squares against scikit-learn's, in a plain loop."""

import numpy as np
import pytest
from sklearn.cross_decomposition import PLSSVD
from sklearn.linear_model import LinearRegression

from bids_conn.data.design import Design, Term
from bids_conn.data.features import Features
from bids_conn.models.pls.estimator import PartialLeastSquares
from bids_conn.prediction.folds import fixed_training_sets
from bids_conn.prediction.latent import LatentValidation
from bids_conn.prediction.steps.sequence import steps_for
from bids_conn.resampling.sign_flips import draw_flips, flip_weights


def study(n=60, seed=0):
    rng = np.random.default_rng(seed)
    factor, sites = rng.normal(size=(n, 1)), np.arange(n) % 2
    edges = factor * rng.normal(0, 0.4, 90) + rng.normal(size=(n, 90)) + sites[:, None]
    return edges * rng.uniform(1, 3, 90), factor * [1, -1, 2, 0] + rng.normal(size=(n, 4)), sites


def validated(edges, scores, sites, resamples=3):
    design = Design.create(Term.score(np.arange(len(edges))), sites=sites)
    flips = draw_flips(design.families, resamples, 0)
    validation = LatentValidation(design, scores, flips, 5, 1, 0)
    return validation, validation.run(PartialLeastSquares(), Features(edges), steps_for())


def plain_correlation(edges, scores, sites, sets):
    latent, first = np.zeros((2, len(edges))), None
    for train in sets:
        x, y = (
            own - LinearRegression().fit(sites[train, None], own[train]).predict(sites[:, None])
            for own in (edges, scores)
        )
        model = PLSSVD(1).fit(x[train], y[train])
        first = model.y_weights_[:, 0] if first is None else first
        turn = np.sign(first @ model.y_weights_[:, 0])
        latent[:, ~train] = turn * np.array(model.transform(x[~train], y[~train]))[..., 0]
    return np.corrcoef(latent)[0, 1]


def test_the_real_and_each_flipped_correlation_are_scikit_learn_s():
    edges, scores, sites = study()
    validation, found = validated(edges, scores, sites)
    sets = fixed_training_sets(validation.design, 5, 0, 1)
    fitted = LinearRegression().fit(sites[:, None], scores).predict(sites[:, None])
    expected = [
        plain_correlation(edges, fitted + signs[:, None] * (scores - fitted), sites, sets)
        for signs in flip_weights(validation.flips, is_skewed=False)
    ]
    assert found.r == pytest.approx(expected, abs=1e-6)
    assert found.r[0] > 0.7 > found.r[1:].max()


def test_units_do_not_matter_and_gaps_cost_little():
    edges, scores, sites = study()
    whole = validated(edges, scores, sites)[1]
    assert validated(edges, scores * [1, 1e6, 1e-4, 3] + 50, sites)[1].r == pytest.approx(whole.r)
    scores[np.random.default_rng(0).random(scores.shape) < 0.15] = np.nan
    assert validated(edges, scores, sites)[1].r[0] == pytest.approx(whole.r[0], abs=0.1)


def test_noise_has_no_held_out_correlation():
    found = [validated(study(seed=k)[0], *study(seed=k + 50)[1:], 0)[1].r[0] for k in range(30)]
    assert abs(np.mean(found)) < 0.08
