"""A formula's estimates against statsmodels' GLS, and its test against a plain loop."""

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, stats
from scipy.spatial.distance import squareform

from bids_conn import api
from bids_conn.association.score_test import chi_square_z, fit_null_model
from bids_conn.association.statistics import InBlocks, statistic_for
from bids_conn.data.clusters import Clusters
from bids_conn.resampling.sign_flips import draw_flips, flip_weights
from tests.workflows.group.formula_studies import design_of, trial

FIRST_EDGE = "node_a == '1' and node_b == '2'"


def analyse(table, values, model, **options):
    dataset = api.Dataset.from_arrays({"net": np.array([*map(squareform, values)])}, table)
    return api.analyse(dataset, **{"permutations": 39, "robustness": "none"} | options, model=model)


def by_edge(results):
    """Return the table of edges in the order of the values' columns."""
    return results.edges.astype({"node_a": int, "node_b": int}).sort_values(["node_a", "node_b"])


def exchangeable(clusters, correlation):
    same = np.equal.outer(*[pd.factorize(clusters)[0]] * 2)
    return correlation * same + (1 - correlation) * np.eye(len(same))


def gls(results, formula, table, y, clusters="participant_id"):
    (fit,) = results.settings["Design"]["Fits"]
    sigma = exchangeable(table[clusters], fit["correlation"])
    return smf.gls(f"y ~ {formula}", table.assign(y=y), sigma=sigma).fit()


def test_a_slope_by_group_equals_gls_with_the_added_square_and_sites():
    table, values = trial(48, dropout=0.3)
    table["site"] = table["participant_id"].str[-2:].astype(int).map(lambda k: f"s{k // 16}")
    results = analyse(table, values, "arm*month")
    assert 0.3 < results.settings["Design"]["Fits"][0]["correlation"] < 0.7
    formula = "C(arm, Treatment('sham'))*month + I(month**2) + site*month"
    fits = [gls(results, formula, table, y) for y in values.T]
    name = "C(arm, Treatment('sham'))[T.active]:month"
    np.testing.assert_allclose(by_edge(results)["estimate"], [fit.params[name] for fit in fits])
    t = np.array([fit.tvalues[name] for fit in fits])
    np.testing.assert_allclose(by_edge(results)["partial_r"], t / np.sqrt(t**2 + fits[0].df_resid))


def test_contrasts_changes_and_means_of_a_trial_equal_gls():
    table, values = trial(40, dropout=0.3)
    results = analyse(table, values, "arm*session + scale(age)")
    fit = gls(results, "0 + arm:session + center(age)", table, values[:, 0])
    cells = fit.params[:6].to_numpy().reshape(3, 2).T[::-1]  # sham first
    changes = cells[:, 1:] - cells[:, :1]
    np.testing.assert_allclose(results.marginal_means.query(FIRST_EDGE)["estimate"], cells.ravel())
    np.testing.assert_allclose(
        results.simple_effects.query(FIRST_EDGE)["estimate"], changes.ravel()
    )
    second, third = changes[1] - changes[0]
    contrasts = results.contrasts.query(FIRST_EDGE)
    np.testing.assert_allclose(contrasts["difference"], [second, third, third - second])
    assert list(contrasts["effect"]) == ["v2 − v1", "v3 − v1", "v3 − v2"]
    reduced = gls(results, "arm + session + age", table, values[:, 0])
    assert by_edge(results)["eta_squared"].iloc[0] == pytest.approx(1 - fit.ssr / reduced.ssr)


def test_relatives_and_their_scans_are_one_cluster():
    table, values = trial(40, dropout=0.2)
    table["kin"] = table["participant_id"].str[-2:].astype(int).map(lambda k: f"f{k // 3}")
    results = analyse(table, values, "month + arm", family="kin")
    assert results.design["cluster"].nunique() == 14
    peers = [gls(results, "month + arm", table, y, "kin").params["month"] for y in values.T]
    np.testing.assert_allclose(by_edge(results)["estimate"], peers)


def test_without_clusters_an_interval_is_hc2_s_with_satterthwaite_s_freedom():
    table, values = trial(30, visits=1)
    edge = by_edge(analyse(table, values, "arm*age")).iloc[0]
    x = np.asarray(patsy.dmatrix("I(age**2) + age*I(arm == 'active')", table))
    fit = sm.OLS(values[:, 0], x).fit(cov_type="HC2")
    maker = np.eye(30) - x @ np.linalg.pinv(x)
    spectrum = np.linalg.eigvalsh(maker * (np.linalg.pinv(x)[-1] ** 2 / maker.diagonal()) @ maker)
    margin = stats.t.ppf(0.975, spectrum.sum() ** 2 / np.sum(spectrum**2)) * fit.bse[-1]
    limits = edge[["estimate_low", "estimate_high"]].astype(float)
    np.testing.assert_allclose(limits, fit.params[-1] + np.array([-margin, margin]))


def root(matrix, power):
    spectrum, axes = np.linalg.eigh(matrix)
    kept = spectrum > 1e-10
    return axes[:, kept] * spectrum[kept] ** power @ axes[:, kept].T


def plain_correlation(y, nuisance, clusters):
    residuals = y - nuisance @ np.linalg.lstsq(nuisance, y)[0]
    residuals /= np.sqrt(np.mean(residuals**2, axis=0))
    pairs = np.argwhere(np.triu(np.equal.outer(clusters, clusters), 1))
    products = [np.mean(residuals[i] * residuals[j]) for i, j in pairs]
    return np.clip(np.mean(products), 0, 0.95) if products else 0


def plain_scores(y, nuisance, tested, clusters, rho, flips):
    """Return (resamples, q, features) z and its axes, as docs/methods/linear-models.md says."""
    members = [np.flatnonzero(clusters == own) for own in np.unique(clusters)]
    y, nuisance, tested = (np.array(own, dtype=float) for own in (y, nuisance, tested))
    for rows in members:
        theta = 1 - np.sqrt((1 - rho) / (1 + (len(rows) - 1) * rho))
        for own in (y, nuisance, tested):
            own[rows] -= theta * own[rows].mean(axis=0)
    maker = np.eye(len(y)) - nuisance @ np.linalg.pinv(nuisance, 1e-10)
    residuals = maker @ y / np.sqrt(np.mean((maker @ y) ** 2, axis=0))
    corrected, sigma = np.empty_like(y), np.zeros_like(maker)
    for rows in members:
        corrected[rows] = root(maker[np.ix_(rows, rows)], -0.5) @ residuals[rows]
        sigma[np.ix_(rows, rows)] = corrected[rows] @ corrected[rows].T / y.shape[1]
    d = sigma.diagonal()
    v = np.mean(corrected**2 / np.maximum(d, d.mean() / 2)[:, None], axis=0)
    axes, triangle = np.linalg.qr(maker @ tested)
    axes *= np.sign(triangle.diagonal())
    axes = axes @ root(axes.T @ sigma @ axes, -0.5)
    scores = []
    for weights in flips:
        flipped = np.diag(weights) @ axes
        left = maker @ flipped
        scale = root(flipped.T @ sigma @ flipped, 0.5) @ root(left.T @ sigma @ left, -0.5)
        scores.append(scale @ left.T @ (residuals / np.sqrt(v / v.mean())))
    return np.array(scores), axes


@pytest.mark.parametrize(
    ("model", "nuisance", "tested", "visits", "is_skewed"),
    [
        ("arm*age", "arm + age + I(age**2)", "active:age", 1, False),
        ("arm*age", "arm + age + I(age**2)", "active:age", 1, True),
        ("arm*session + scale(age)", "arm + session + age", "active:session", 3, False),
        ("session", "1", "session", 4, False),
    ],
)
def test_the_statistic_and_its_corrected_p_equal_a_plain_loop(
    model, nuisance, tested, visits, is_skewed
):
    table, values = trial(30, visits, effect=0.5)
    values = np.exp(values) if is_skewed else values
    people = pd.factorize(table["participant_id"])[0]
    table["active"] = 1.0 * (table["arm"] == "active")
    others = np.asarray(patsy.dmatrix(nuisance, table))
    own = np.asarray(patsy.dmatrix(f"0 + {tested}", table.drop(columns="arm")))[:, 1 - visits :]
    flips = flip_weights(draw_flips(people, 39, 0), is_skewed)
    rho = plain_correlation(values, others, people)
    z, _ = plain_scores(values, others, own, people, rho, flips)
    statistic = z[:, 0] if visits == 1 else np.sum(z**2, axis=1)
    results = analyse(table.drop(columns="active"), values, model)
    assert results.settings["Design"]["Fits"][0]["is_skewed"] == is_skewed
    np.testing.assert_allclose(by_edge(results)["statistic"], statistic[0])
    largest = np.abs(statistic).max(axis=1)[:, None] * (1 + 1e-9)
    np.testing.assert_allclose(
        by_edge(results)["p_fwer"], np.mean(largest >= np.abs(statistic[0]), axis=0)
    )


def test_with_dropouts_the_statistic_is_the_least_between_two_scores():
    table, values = trial(40, dropout=0.3, effect=0.5)
    people = pd.factorize(table["participant_id"])[0]
    table["scans"] = np.bincount(people)[people]
    own = np.asarray(patsy.dmatrix("0 + I(1.0 * (arm == 'active')):session", table))[:, 1:]
    others, further = (
        np.asarray(patsy.dmatrix(text, table))
        for text in ("arm + session", "arm*C(scans) + session")
    )
    design = fit_null_model(design_of(table.drop(columns="scans"), "arm*session"), values)
    codes, rho = design.draw_labels(9, 0), plain_correlation(values, others, people)
    (first, axes), (second, other_axes) = (
        plain_scores(values, columns, own, people, rho, flip_weights(codes, False))
        for columns in (others, further)
    )
    second = linalg.orthogonal_procrustes(other_axes, axes)[0].T @ second
    between = [np.sum((first + w * (second - first)) ** 2, axis=1) for w in np.linspace(0, 1, 2001)]
    np.testing.assert_allclose(
        statistic_for(design, values).test(codes)[0], np.min(between, 0), atol=1e-5
    )


@pytest.mark.parametrize("term", ["arm", "session", "arm:session"])
def test_no_term_depends_on_the_reference_level(term):
    table, values = trial(40, dropout=0.3, effect=0.5)
    renamed = table.replace({"arm": {"sham": "zzz"}, "session": {"v1": "v9"}})
    one, other = (
        by_edge(analyse(own, values, "arm*session", test=term)) for own in (table, renamed)
    )
    np.testing.assert_allclose(one["statistic"].abs(), other["statistic"].abs(), rtol=1e-6)


def test_no_term_depends_on_a_number_s_units():
    table, values = trial(40, visits=1)
    one, other = (
        by_edge(analyse(own, values, "arm*age", test="arm"))
        for own in (table, table.assign(age=1e6 * table["age"] + 3e9))
    )
    columns = ["statistic", "estimate", "partial_r", "p_fwer"]
    np.testing.assert_allclose(one[columns], other[columns], rtol=1e-5)


@given(seed=st.integers(0, 1000), model=st.sampled_from(["arm*month", "arm*session"]))
def test_the_quick_search_finds_the_largest_z_also_among_sparse_counts(seed, model):
    table, _ = trial(24, dropout=0.1 * (seed % 2))
    rng = np.random.default_rng(seed)
    values = rng.poisson(rng.uniform(0, 2, 80), (len(table), 80)).astype(float)
    values[:, 0] = 3
    design = fit_null_model(design_of(table, model), values)
    test, codes = statistic_for(design, values), design.draw_labels(20, seed)
    z = test.test(codes)[1]
    assert not z[:, 0].any()
    np.testing.assert_allclose(test.survey(codes)[1], z.max(axis=1), rtol=1e-5)


@pytest.mark.parametrize("kept_weights", [0, 10**9])
def test_blocks_of_edges_and_parts_of_a_batch_change_nothing(kept_weights, monkeypatch):
    table, values = trial(24, dropout=0.1)
    design = fit_null_model(design_of(table, "arm*session"), values)
    batches = np.split(design.draw_labels(19, 0), 2)
    whole = [statistic_for(design, values).test(codes) for codes in batches]
    monkeypatch.setattr("bids_conn.association.statistics.BLOCK_ENTRIES", 500)
    monkeypatch.setattr("bids_conn.association.score_test._ENTRIES", 500)
    monkeypatch.setattr("bids_conn.association.score_test._KEPT_WEIGHTS", kept_weights)
    np.testing.assert_allclose([*map(InBlocks(design, values, 0).test, batches)], whole, atol=1e-12)


@given(seed=st.integers(0, 1000), correlation=st.floats(0, 0.95))
def test_whitening_undoes_an_exchangeable_correlation(seed, correlation):
    numbers = pd.factorize(np.random.default_rng(seed).integers(6, size=15))[0]
    whitener = Clusters(numbers).whiten(np.eye(15), correlation)
    expected = linalg.inv(exchangeable(numbers, correlation)) * (1 - correlation)
    np.testing.assert_allclose(whitener @ whitener, expected, atol=1e-9)


@pytest.mark.parametrize("freedom", [2, 5, 98])
def test_a_sum_of_squares_gets_the_z_of_its_p(freedom):
    p = np.logspace(-30, -0.1)
    z = chi_square_z(stats.chi2.isf(p, freedom), freedom)
    np.testing.assert_allclose(z, stats.norm.isf(p / 2), atol=1e-4)


@pytest.mark.parametrize(("is_skewed", "third"), [(False, 0), (True, 1)])
def test_weights_have_their_moments_and_a_cluster_shares_one(is_skewed, third):
    weights = flip_weights(draw_flips(np.arange(400) // 2, 500, 0), is_skewed)
    assert (weights[0] == 1).all() and (weights[:, ::2] == weights[:, 1::2]).all()
    np.testing.assert_allclose(
        [np.mean(weights[1:] ** k) for k in (1, 2, 3)], [0, 1, third], 0, 0.03
    )
