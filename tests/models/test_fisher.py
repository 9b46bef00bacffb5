"""Fisher's exact test against brute force and SciPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import gammaln

from bids_conn.models.common.fisher import fisher_p, fisher_passes


def log_choose(total, chosen):
    return gammaln(total + 1) - gammaln(chosen + 1) - gammaln(total - chosen + 1)


def brute_force(colours, labels):
    """List every table, merging those that agree in class size and weight so far."""
    totals = np.bincount(colours)
    observed = log_choose(totals, np.bincount(colours, weights=labels)).sum()
    states, ways = np.zeros(1, dtype=complex), np.ones(1)
    for total in np.sort(totals)[:-1]:
        a = np.arange(total + 1)
        grown = (states[:, None] + a + 1j * log_choose(total, a)).ravel()
        _, first, merged = np.unique(grown.round(9), return_index=True, return_inverse=True)
        states, ways = grown[first], np.bincount(merged, np.repeat(ways, len(a)))
        possible = states.real <= labels.sum()
        states, ways = states[possible], ways[possible]
    weights = states.imag + log_choose(totals.max(), labels.sum() - states.real)
    chances = ways * np.exp(weights - log_choose(len(labels), labels.sum()))
    return chances[weights <= observed + 1e-7].sum()


def study(seed, n, k, edges, share=0.5, effect=0.3):
    rng = np.random.default_rng(seed)
    labels = (rng.random(n) < share).astype(np.int8)
    colours = np.array([rng.choice(k, n, p=rng.dirichlet([3] * k)) for _ in range(edges)]).T
    telling = rng.random((n, edges)) < np.linspace(0, effect, edges)
    return np.where(telling, labels[:, None] * (k - 1), colours).astype(np.int8), labels


@given(st.integers(0, 999), st.integers(1, 36), st.integers(1, 6), st.floats(0, 1))
def test_small_tables_are_exact(seed, n, k, share):
    colours, labels = study(seed, n, k, 6, share, effect=1)
    expected = [brute_force(column, labels) for column in colours.T]
    np.testing.assert_allclose(fisher_p(colours, labels), expected, rtol=1e-8)


def test_two_colours_agree_with_scipy_in_a_large_study():
    colours, labels = study(0, 3000, 2, 12, share=0.3)
    tables = [stats.contingency.crosstab(column, labels).count for column in colours.T]
    expected = [stats.fisher_exact(table).pvalue for table in tables]
    np.testing.assert_allclose(fisher_p(colours, labels), expected, rtol=1e-7)


@pytest.mark.parametrize(("n", "k", "share"), [(80, 8, 0.5), (143, 9, 0.13), (200, 5, 0.4)])
def test_the_approximation_is_close(n, k, share):
    colours, labels = study(1, n, k, 8, share, effect=5 / np.sqrt(n))
    expected = np.array([brute_force(column, labels) for column in colours.T])
    assert expected.min() < 0.01
    error = np.abs(fisher_p(colours, labels) / expected - 1)
    assert (error < np.where(expected > 1e-3, 0.15, 0.5)).all()


@pytest.mark.parametrize(("n", "k"), [(30, 3), (143, 5), (143, 9), (5000, 9)])
@pytest.mark.parametrize("level", [0.01, 0.3])
def test_passing_is_the_same_decision(n, k, level):
    colours, labels = study(2, n, k, 80, effect=4 / np.sqrt(n))
    passes = fisher_passes(colours, labels, level)
    assert 0 < passes.sum() < len(passes)
    np.testing.assert_array_equal(passes, fisher_p(colours, labels) < level)


@pytest.mark.parametrize("n", [144, 4500])
def test_perfect_separation_with_many_colours(n):
    colours = (np.arange(n) % 9)[:, None]
    assert 0 <= fisher_p(colours, colours[:, 0] < 4)[0] < 1e-35


def test_negative_colours_are_refused():
    with pytest.raises(ValueError, match="numbered from 0"):
        fisher_p(np.array([[-1], [0]]), np.array([0, 1]))


def test_rare_colours_do_not_hide_a_difference_in_a_large_table():
    colours, labels = study(3, 400, 4, 1, effect=0)
    colours[:5, 0] = np.arange(4, 9)
    labels[np.flatnonzero(colours == 0)[:22]] = 1
    expected = brute_force(colours[:, 0], labels)
    assert fisher_p(colours, labels)[0] == pytest.approx(expected, rel=0.15)


@given(st.integers(0, 9999), st.integers(4, 90), st.integers(2, 6), st.floats(0.05, 0.5))
def test_the_quick_floor_hides_no_edge_of_a_small_table(seed, n, k, share):
    colours, labels = study(seed, n, k, 200, share, effect=0.5)
    p = fisher_p(colours, labels)
    for level in (0.001, 0.01, 0.05, 0.3):
        np.testing.assert_array_equal(fisher_passes(colours, labels, level), p < level)
