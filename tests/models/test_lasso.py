"""The lasso ensemble against the optimality conditions, glmnet and explicit regression."""

import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import Lasso
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from bids_conn.errors import DataError, UsageError
from bids_conn.models.base import Batch, Data
from bids_conn.models.lasso import METHOD, solvers
from bids_conn.models.lasso.estimator import MOST_ON_WHOLE_PATH, LassoEnsemble
from bids_conn.models.lasso.problems import (
    Problems,
    balanced_subsamples,
    largest_penalties,
    prepare,
    scale_matrix,
)
from tests.models.fold_batches import fold_batch, planted

KINDS = ["normal", "copies", "near copies", "binary", "sparse", "low rank", "offset", "confounded"]


def awkward(kind, n, p, rng):
    values, confounds = rng.standard_normal((n, p)), None
    if "copies" in kind:
        values = values[:, rng.integers(p // 10 + 1, size=p)] * rng.choice([-1, 0, 3], p)
    if kind == "near copies":
        values += 10.0 ** rng.integers(-7, -1) * rng.standard_normal((n, p))
    if kind == "binary":
        values = np.sign(values)
    if kind == "sparse":
        values *= rng.random((n, p)) < 0.05
    if kind == "low rank":
        values = rng.standard_normal((n, 4)) @ rng.standard_normal((4, p))
    if kind == "offset":
        values = (values + 1e6) * 10.0 ** rng.integers(-30, 30, p)
    if kind == "confounded":
        confounds = rng.standard_normal((n, 2))
        values += confounds @ rng.standard_normal((2, p)) * 10.0 ** rng.integers(5)
    return Data(np.ascontiguousarray(values), confounds)


def adjusted(data, train):
    """The explicit route: centre on the training set, least-norm fit, subtract from everyone.

    Someone whose leverage is above 1 is corrected only in part.
    """
    values = data.values - data.values[train].mean(axis=0)
    if data.confounds is not None:
        centred = data.confounds - data.confounds[train].mean(axis=0)
        hat = centred @ np.linalg.pinv(centred[train], rcond=1e-11)
        values -= hat @ values[train] / np.maximum(np.sum(hat**2, axis=1, keepdims=True), 1)
    constant = values[train].std(axis=0) <= 1e-10 * np.abs(data.values[train]).max(axis=0)
    return np.where(constant, 0.0, values)


def standardised(data, train):
    values = adjusted(data, train)
    spread = values[train].std(axis=0)
    return values / np.where(spread > 0, spread, 1)


@settings(max_examples=400)
@given(
    kind=st.sampled_from(KINDS),
    n=st.sampled_from([4, 7, 16, 33, 120]),
    p=st.sampled_from([1, 3, 20, 64, 700]),
    penalty=st.sampled_from([0.2, 0.05, 0.002]),
    steps=st.sampled_from([1, 2, 6]),
    seed=st.integers(0, 2**32),
)
def test_solutions_meet_the_optimality_conditions(kind, n, p, penalty, steps, seed):
    rng = np.random.default_rng(seed)
    data, targets = awkward(kind, n, p, rng), rng.choice([-1.0, 1.0], n)
    train = (rng.random(n) < 0.85) | (np.arange(n) < 2)
    members = train & (rng.random((3, n)) < 0.85) | (np.arange(n) < 2)
    penalties = np.tile(np.geomspace(penalty, 0.9, steps)[::-1], (3, 1))
    ((_, design, sets),) = prepare(scale_matrix(data), train[None])
    problems = Problems(np.zeros(3, dtype=int), members, penalties, np.full(3, steps))
    fits = solvers.NativeSolver(design)(sets, targets[None], problems)

    values = standardised(data, train)
    for path, rows in enumerate(members):
        beta = np.zeros(p)
        beta[fits.column[fits.path == path]] = fits.value[fits.path == path]
        centred = values - values[rows].mean(axis=0)
        scores = centred @ beta + targets[rows].mean()
        gradient = centred[rows].T @ (targets - scores)[rows] / rows.sum()
        breach = np.where(beta, abs(gradient - penalty * np.sign(beta)), abs(gradient) - penalty)
        assert breach.max() < 1e-4
        np.testing.assert_allclose(fits.scores[path, -1], scores, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize(
    ("kind", "n", "p"),
    [
        ("normal", 60, 400),
        ("normal", 150, 10),
        ("normal", 6, 30),
        ("copies", 50, 300),
        ("binary", 70, 100),
        ("confounded", 50, 200),
    ],
)
def test_the_whole_procedure_agrees_with_converged_glmnet(kind, n, p):
    pytest.importorskip("glmnet", reason="glmstar is not installed")
    data = awkward(kind, n, p, np.random.default_rng(1))
    batch = fold_batch(np.arange(n) % 2, folds=3)
    ours, theirs = (LassoEnsemble(solver=name).bind(data)(batch) for name in ("native", "glmnet"))
    assert ours.edge_scores.any()
    np.testing.assert_allclose(ours.scores, theirs.scores, atol=2e-4)
    if kind != "copies":  # where the fit is unique but the coefficients are not
        np.testing.assert_array_equal(ours.edge_scores, theirs.edge_scores)
        coefficients = (outcome.details["mean_coefficient"] for outcome in (ours, theirs))
        np.testing.assert_allclose(*coefficients, atol=2e-4)


@pytest.mark.parametrize(
    ("sizes", "effect", "stops"),
    [((41, 25, 60), 0.9, False), ((180, 170, 150), 0.3, True), ((180, 170, 150), 0, True)],
)
def test_tuning_and_refitting_agree_with_a_plain_loop_over_scikit_learn(sizes, effect, stops):
    values, labels = planted(*sizes, effect=effect)
    batch, targets = fold_batch(labels), 2.0 * labels - 1
    outcome = LassoEnsemble().bind(Data(values))(batch)
    subsamples = balanced_subsamples(labels, batch.inner[0], batch.seeds[0], 1.0)
    chosen, depths = set(), set()
    for fold, (members, inner) in enumerate(zip(subsamples, batch.inner[0], strict=True)):
        z = standardised(Data(values), batch.train[0, fold])

        def scores(rows, penalty, z=z):
            return Lasso(penalty, tol=1e-12, max_iter=10**6).fit(z[rows], targets[rows]).predict(z)

        def held_out(penalty, members=members, inner=inner):
            each = [scores(members & (inner != k), penalty) for k in range(5)]
            return np.choose(inner[members], np.array(each)[:, members])

        grid = abs(targets[members] @ z[members]).max() / members.sum() * np.geomspace(1, 0.2, 6)
        right, errors = [], [np.square(held_out(1e9) - targets[members]).sum()]
        for penalty in grid:
            found = held_out(penalty)
            right.append(((found > 1e-9) == labels[members]).sum())
            errors.append(np.square(found - targets[members]).sum())
            if stops and len(right) > 1 and errors[-1] > max(errors[-2], errors[0]):
                break
        chosen.add(np.argmax(right))
        depths.add(len(right))
        expected = scores(members, grid[np.argmax(right)])
        np.testing.assert_allclose(outcome.scores[0, fold], expected, atol=1e-4)
    assert len(chosen) > 1 or not effect
    assert (min(depths) < len(grid)) == stops


@pytest.mark.parametrize("effect", [1, 1e4])
def test_absorbing_confounds_equals_regressing_them_out_first(effect):
    values, labels = planted(40, 40, 150)
    rng = np.random.default_rng(2)
    sites = np.eye(9)[np.r_[8, rng.integers(8, size=79)]]  # one is unseen when it is held out
    age = rng.normal(30, 8, 80)
    confounds = np.column_stack([age, 12 * age, np.full(80, 0.1), sites])
    values += effect * (sites @ rng.standard_normal((9, 150)) + np.outer(age / 8, values[0]))
    values[:, 10], values[:, 11] = 3 * age - 1, sites[:, 8]
    data, batch = Data(values, confounds), fold_batch(labels)
    absorbed = LassoEnsemble().bind(data)(batch)
    selections = np.zeros(150)
    for fold, train in enumerate(batch.train[0]):
        one = Batch(batch.labels, *(field[:, [fold]] for field in batch[1:4]))
        explicit = LassoEnsemble().bind(Data(adjusted(data, train)))(one)
        np.testing.assert_allclose(absorbed.scores[0, fold], explicit.scores[0, 0], 1e-3, 2e-4)
        selections += explicit.edge_scores[0]
    np.testing.assert_array_equal(absorbed.edge_scores[0], selections)
    assert selections[:3].all()
    assert not selections[10:12].any()


@given(kind=st.sampled_from(KINDS), n=st.sampled_from([5, 33, 120]), seed=st.integers(0, 2**32))
def test_scales_and_the_largest_penalty_are_those_of_explicit_regression(kind, n, seed):
    rng = np.random.default_rng(seed)
    data, targets = awkward(kind, n, 90, rng), rng.choice([-1.0, 1.0], (30, n))
    train = (rng.random((30, n)) < 0.8) | (np.arange(n) < 4)
    for rows, matrix, sets in prepare(scale_matrix(data), train):
        found = largest_penalties(matrix, sets, targets[rows], train[rows])
        for row, largest in zip(rows, found, strict=True):
            z, y = standardised(data, train[row])[train[row]], targets[row, train[row]]
            assert largest == pytest.approx(abs(y @ z).max() / len(y), abs=1e-4)


def test_a_held_out_outlier_that_loosens_every_bound_hides_no_column():
    values, labels = planted(30, 30, 400, effect=1.5)
    batch = fold_batch(labels)
    batch = Batch(batch.labels, *(field[:, :1] for field in batch[1:4]))
    before = LassoEnsemble().bind(Data(values.copy()))(batch)
    values[np.flatnonzero(~batch.train[0, 0])[0], 3:] = 1e5  # all but the planted columns
    after = LassoEnsemble().bind(Data(values))(batch)
    assert before.edge_scores[0, :3].any()
    np.testing.assert_array_equal(after.edge_scores, before.edge_scores)


def test_the_units_of_confounds_do_not_matter():
    values, labels = planted(30, 30, 80)
    confounds, batch = np.random.default_rng(0).standard_normal((60, 3)), fold_batch(labels)
    plain, scaled = (
        LassoEnsemble().bind(Data(values, confounds * units))(batch)
        for units in (1, np.array([1e12, 1, 1e-9]))
    )
    np.testing.assert_allclose(plain.scores, scaled.scores, atol=1e-4)


@pytest.mark.parametrize("confounded", [False, True])
def test_held_out_data_and_labels_change_nothing(confounded):
    values, labels = planted(36, 24, 200)
    confounds = np.random.default_rng(3).standard_normal((60, 3 * confounded))
    batch = fold_batch(labels)
    batch = Batch(batch.labels, *(field[:, :1] for field in batch[1:4]), detailed=True)
    before = LassoEnsemble().bind(Data(values.copy(), confounds.copy()))(batch)

    held_out = ~batch.train[0, 0]
    changed = held_out & (held_out.cumsum() > 3)
    values[changed] = values[changed] * 1e4 + 1e6
    confounds[changed] += 500
    flipped = batch._replace(labels=batch.labels ^ held_out)
    after = LassoEnsemble().bind(Data(values, confounds))(flipped)
    assert before.edge_scores.any()
    np.testing.assert_array_equal(after.edge_scores, before.edge_scores)
    np.testing.assert_allclose(after.scores[..., ~changed], before.scores[..., ~changed], atol=2e-5)
    coefficients = (outcome.details["mean_coefficient"] for outcome in (before, after))
    np.testing.assert_allclose(*coefficients, atol=2e-5)


def test_a_label_vector_is_unaffected_by_what_was_solved_before_it():
    values, labels = planted(30, 30, 300)
    first, second = fold_batch(labels, seed=1), fold_batch(labels[::-1], seed=2)
    both = Batch(*(np.concatenate(pair) for pair in zip(first[:4], second[:4], strict=True)))
    solver = LassoEnsemble().bind(Data(values))
    np.testing.assert_array_equal(solver(both).scores[1], solver(second).scores[0])


def test_many_training_sets_are_solved_in_parts_with_the_same_result():
    values, labels = planted(20, 20, 50)
    one = fold_batch(labels)
    many = Batch(one.labels, *(np.repeat(field, 23, axis=1) for field in one[1:4]))
    solver = LassoEnsemble().bind(Data(values))
    np.testing.assert_allclose(solver(many).scores, solver(one).scores.repeat(23, 1), atol=2e-5)
    np.testing.assert_array_equal(solver(many).edge_scores, 23 * solver(one).edge_scores)


@given(
    sizes=st.tuples(st.integers(2, 60), st.integers(2, 60)),
    share=st.floats(0.01, 1),
    seed=st.integers(0, 2**32),
)
def test_subsamples_are_balanced_overall_and_in_inner_folds(sizes, share, seed):
    labels = np.repeat([0, 1], sizes)
    batch = fold_batch(labels, seed=seed)
    taken = balanced_subsamples(batch.labels[0], batch.inner[0], batch.seeds[0], share)
    assert not (taken & ~batch.train[0]).any()
    for rows, train, inner in zip(taken, batch.train[0], batch.inner[0], strict=True):
        quota = max(round(share * np.bincount(labels[train]).min()), 1)
        counts = [np.bincount(inner[rows & (labels == label)], minlength=5) for label in (0, 1)]
        assert counts[0].sum() == counts[1].sum() == quota
        assert abs(counts[0] - counts[1]).max() <= 1


def test_the_larger_class_is_sampled_evenly():
    labels = np.repeat(np.int8([0, 1]), [40, 10])
    inner = np.tile(np.arange(50) % 5, (2000, 1))
    taken = balanced_subsamples(labels, inner, np.arange(2000, dtype=np.uint64), 1.0)
    np.testing.assert_allclose(taken.mean(axis=0), np.where(labels, 1, 0.25), atol=0.04)


@pytest.mark.parametrize(("scale", "lambdas"), [(0, None), (1, [1000, 10])])
def test_an_empty_model_scores_zero(scale, lambdas):
    values, labels = planted(23, 14, 20)
    outcome = LassoEnsemble(lambdas=lambdas).bind(Data(values * scale + 0.1))(fold_batch(labels))
    assert not outcome.scores.any()
    assert not outcome.edge_scores.any()


def test_the_fitted_model_finds_planted_edges_in_the_units_of_the_data():
    values, labels = planted(90, 30, 200, effect=1.5)
    model = LassoEnsemble(4, random_state=0).fit(values, labels)
    assert set(np.argsort(-model.coef_)[:3]) == {0, 1, 2}
    fresh, truth = planted(300, 300, 200, effect=1.5, seed=1)
    assert min(model.score(fresh[truth == k], truth[truth == k]) for k in (0, 1)) > 0.75
    moved = LassoEnsemble(4, random_state=0).fit(values * 1000 + 7, labels)
    expected = model.decision_function(fresh)
    np.testing.assert_allclose(moved.decision_function(fresh * 1000 + 7), expected, atol=1e-4)


def test_it_is_a_scikit_learn_estimator():
    check_estimator(LassoEnsemble(2), on_skip=None)
    pipeline = make_pipeline(StandardScaler(), LassoEnsemble(2, random_state=0))
    assert cross_val_score(pipeline, *planted(30, 30, 40, effect=2), cv=3).mean() > 0.85


@pytest.mark.parametrize(
    "wrong",
    [
        {"ensemble_size": 0},
        {"subsample": 0},
        {"subsample": 1.5},
        {"lambdas": []},
        {"lambdas": [0.1, 0]},
        {"lambdas": [np.nan]},
        {"solver": "lars"},
    ],
)
def test_wrong_parameters_are_refused(wrong):
    with pytest.raises(UsageError, match=next(iter(wrong)).replace("_", " ")):
        LassoEnsemble(**wrong).fit(*planted(5, 5, 4))


def test_a_missing_glmstar_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "glmnet", None)
    with pytest.raises(UsageError, match=r"\.\[glmnet\]"):
        LassoEnsemble(solver="glmnet").fit(*planted(5, 5, 4))


def test_a_path_that_does_not_converge_is_refused(monkeypatch):
    monkeypatch.setattr(solvers, "MOST_PASSES", 2)
    with pytest.raises(DataError, match="--lambdas"):
        LassoEnsemble(1).fit(*planted(20, 20, 30))


def test_the_methods_text_states_the_size_past_which_paths_stop_early():
    given = LassoEnsemble().get_params() | {"on": "on func"}
    assert f"over {MOST_ON_WHOLE_PATH} participants" in METHOD.sentence(given)
