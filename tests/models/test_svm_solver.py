"""The SVM solver against LIBSVM and against the conditions for an optimum."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils.class_weight import compute_sample_weight

from bids_conn.models.common.svm_solver import COSTS, svm_path
from tests.models.linear_cases import study


@pytest.mark.parametrize(
    ("n", "edges", "effect"), [(90, 30, 0), (40, 200, 0), (200, 3, 0), (80, 10, 1), (80, 5, 9)]
)
def test_scores_equal_libsvm(n, edges, effect):
    values, labels = study(n, edges, effect=effect)
    values = StandardScaler().fit_transform(values)
    for cost, weights, intercept in zip(COSTS, *svm_path(values, labels, COSTS), strict=True):
        peer = SVC(kernel="linear", C=cost / edges, class_weight="balanced", tol=1e-7)
        expected = peer.fit(values, labels).decision_function(values)
        np.testing.assert_allclose(values @ weights + intercept, expected, atol=1e-3)


def optimality_gap(values, labels, cost, weights, intercept):
    """Return how far w is from Σ aᵢxᵢ, for the best multipliers that the margins allow."""
    signs = 2.0 * labels - 1
    margins = signs * (values @ weights + intercept)
    limits = cost * compute_sample_weight("balanced", labels)
    bounds = np.column_stack([limits * (margins < 1 - 1e-4), limits * (margins < 1 + 1e-4)])
    terms = np.vstack([values.T * signs, signs])
    slack = np.eye(len(terms))
    return linprog(
        np.r_[np.zeros(len(labels)), np.ones(2 * len(terms))],
        A_eq=np.hstack([terms, slack, -slack]),
        b_eq=np.r_[weights, 0],
        bounds=[*bounds, *[(0, None)] * (2 * len(terms))],
    ).fun


@settings(max_examples=60)
@given(
    n=st.integers(2, 150),
    edges=st.integers(1, 25),
    kind=st.sampled_from(["indicators", "duplicates", "mirrored", "outliers"]),
    seed=st.integers(0, 10**6),
)
def test_degenerate_problems_are_solved_to_optimality(n, edges, kind, seed):
    rng = np.random.default_rng(seed)
    labels = np.r_[0, 1, rng.random(n - 2) < rng.random()].astype(np.int8)
    values = rng.normal(size=(n, edges))
    if kind == "indicators":
        values = np.hstack([values > 0.5, values <= 0.5]).astype(float)
    elif kind == "duplicates":
        values = values[rng.integers(0, n // 3 + 1, n)][:, rng.integers(0, edges, edges)]
    elif kind == "mirrored":
        values, labels = np.vstack([values, values]), np.r_[labels, 1 - labels]
    else:
        values = StandardScaler().fit_transform(values**9)
    for cost, weights, intercept in zip(COSTS, *svm_path(values, labels, COSTS), strict=True):
        assert optimality_gap(values, labels, cost / values.shape[1], weights, intercept) < 1e-5


def test_an_undetermined_intercept_is_the_middle_of_its_range():
    # Every multiplier is at its bound, so w = 0.15 and any intercept from -0.85 to 0.7 is optimal.
    values, labels = np.array([[-1.0], [-1], [-1], [2]]), np.array([0, 0, 0, 1])
    (weights,), (intercept,) = svm_path(values, labels, [0.025])
    assert (weights[0], intercept) == pytest.approx((0.15, -0.075))
