"""Matrices that are read in parts give what their copies give."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone

from bids_conn import api
from bids_conn.models.base import Data
from bids_conn.models.common.standardised import ActivationPatterns, standardised_gram
from bids_conn.models.common.views import AdjustedMatrix, SomeRows


def viewed(rng, n=40, p=700, q=3, precision=np.float64):
    """Return a view of some rows less a fit, and the same as an array."""
    source, rows = (
        rng.normal(size=(n + 9, p)).astype(precision),
        np.sort(rng.permutation(n + 9)[:n]),
    )
    terms, slopes = rng.normal(size=(n, q)), rng.normal(size=(q, p))
    explained = (rng.random(p) < 0.1) & bool(q)
    view = AdjustedMatrix(SomeRows(source, rows), terms, slopes, explained, precision)
    return view, (source[rows] - terms @ slopes) * ~explained


@given(
    q=st.sampled_from([0, 1, 4]),
    precision=st.sampled_from([np.float32, np.float64]),
    seed=st.integers(0, 2**32),
)
def test_a_view_reads_and_multiplies_as_its_copy_does(q, precision, seed):
    rng = np.random.default_rng(seed)
    view, copy = viewed(rng, q=q, precision=precision)
    train, some, weights = rng.random(40) < 0.8, rng.permutation(700)[:9], rng.normal(size=(5, 40))
    np.testing.assert_allclose(np.asarray(view), copy, atol=1e-12)
    np.testing.assert_allclose(view[train, 5:300], copy[train, 5:300], atol=1e-12)
    np.testing.assert_allclose(view[train, some], copy[np.ix_(train, some)], atol=1e-12)
    error = 1000 * np.finfo(precision).eps
    np.testing.assert_allclose(weights @ view, weights @ copy, atol=error)
    spread = copy[train].std(axis=0)
    points = (copy - copy[train].mean(axis=0)) / np.where(spread > 0, spread, np.inf)
    points = np.vstack([points[train], points[~train]])
    gram, found = standardised_gram(view, train)
    np.testing.assert_allclose(gram, points @ points.T, atol=100 * error)
    np.testing.assert_allclose(found, spread, atol=error)


@pytest.mark.parametrize(
    "estimator",
    [
        api.LassoEnsemble(1),
        api.RandomForest(20),
        api.Logistic(),
        api.Ridge(),
        api.CPM(),
        api.LinearSvm(),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_a_model_of_a_view_is_that_of_its_copy(estimator):
    view, copy = viewed(np.random.default_rng(0))
    y, estimator = (copy[:, :5].sum(axis=1) > 0).astype(int), estimator.set_params(random_state=0)
    first, second = (clone(estimator).fit(values, y) for values in (view, copy))
    outputs = [getattr(own, "decision_function", own.predict)(copy) for own in (first, second)]
    assert outputs[1].std() > 0
    np.testing.assert_allclose(*outputs, atol=1e-6)


def test_patterns_are_of_the_edges_where_the_model_is_of_something_else():
    rng, train = np.random.default_rng(0), np.arange(40) % 4 > 0
    edges, copy = viewed(rng)
    score = rng.normal(size=train.sum())
    contrast = (score - score.mean()) / score.std() / len(score)
    patterns = ActivationPatterns(
        Data(rng.normal(size=(40, 700)), edges=edges), train, np.ones(700)
    )
    varies = copy.any(axis=0)
    expected = np.corrcoef(score, copy[train][:, varies].T)[0, 1:]
    np.testing.assert_allclose(patterns(contrast[None])[0, varies], abs(expected), atol=1e-10)


@pytest.mark.parametrize("paired", [False, True])
def test_single_precision_serves_a_large_study_even_of_low_rank(paired):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(360, 900)).astype(np.float32)
    values[::2, :30] += 0.3
    values[1::2] = -values[::2] if paired else values[1::2]
    y, groups = np.arange(360) % 2, np.arange(360) // (1 + paired)
    views = (replace(AdjustedMatrix.unadjusted(values), precision=p) for p in (np.float32, float))
    single, double = (api.Logistic(0).fit(view, y, groups).coef_ for view in views)
    np.testing.assert_allclose(single, double, atol=1e-3 * abs(double).max())
