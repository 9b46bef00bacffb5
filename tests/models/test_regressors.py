"""The methods for scores, fold by fold against plain implementations."""

import numpy as np
import pytest
from scipy import stats
from sklearn import linear_model
from sklearn.model_selection import KFold, LeaveOneGroupOut, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR
from sklearn.utils.estimator_checks import check_estimator

from benchmarks.forest import has_ranger, ranger
from bids_conn import api
from bids_conn.data.design import Design, Term
from bids_conn.models.lasso.estimator import RELATIVE_PENALTIES
from bids_conn.models.ridge.estimator import PENALTIES
from bids_conn.prediction import folds

REGRESSORS = [
    api.Ridge(),
    api.CPM(filter_p=0.1),
    api.LassoEnsembleRegressor(2),
    api.RandomForestRegressor(25),
]


def study(n=48, edges=90, seed=0):
    """Return edges in unequal units, a score that six of them follow, and two confounds."""
    rng = np.random.default_rng(seed)
    confounds = rng.normal(size=(n, 2))
    score = rng.normal(size=n) + 0.5 * confounds[:, 0]
    values = rng.normal(size=(n, edges)) + confounds @ rng.normal(0, 0.4, (2, edges))
    values[:, :6] += np.outer(score, [1, 1, 1, -1, -1, -1])
    return values * rng.uniform(0.5, 3, edges) + rng.normal(size=edges), 100 + 15 * score, confounds


def without(confounds, train, values, is_bounded=True):
    """Return what a fit on the training set leaves of everyone's values, and that fit."""
    centred, mean = confounds - confounds[train].mean(axis=0), values[train].mean(axis=0)
    hat = centred @ np.linalg.pinv(centred[train])
    if is_bounded:  # someone whose leverage is above 1 is corrected only in part
        hat /= np.maximum(np.sum(hat**2, axis=1, keepdims=True), 1)
    fitted = mean + hat @ (values[train] - mean)
    return values - fitted, fitted


def with_splines(score, confounds):
    return Design.create(Term.score(score), confounds).confounds.terms


def each_fold(result, values, score, confounds):
    """Yield each training set with the adjusted edges and score, having checked its baseline."""
    confounds = with_splines(score, confounds)
    for fold in np.unique(result.folds):
        train = result.folds != fold
        left, baseline = without(confounds, train, score)
        np.testing.assert_allclose(result.baseline[~train], baseline[~train])
        yield train, without(confounds, train, values)[0], left


def plain_ridge(scaled, score, confounds, families):
    """Tune by really leaving out each family, and fitting the confounds again without it."""

    def error(alpha):
        total = 0
        for train, test in LeaveOneGroupOut().split(scaled, groups=families):
            known = np.isin(np.arange(len(score)), train)
            edges, left = (without(confounds, known, each, False)[0] for each in (scaled, score))
            weights = np.linalg.solve(
                edges[train] @ edges[train].T + alpha * np.eye(len(train)), left[train]
            )
            total += np.sum((left[test] - edges[test] @ edges[train].T @ weights) ** 2)
        return total

    return linear_model.Ridge(min(PENALTIES * scaled.shape[1], key=error)).fit(scaled, score)


@pytest.mark.parametrize(
    ("edges", "q", "family_size"), [(90, 0, 1), (12, 0, 1), (90, 2, 1), (90, 2, 2), (12, 2, 3)]
)
def test_ridge_equals_scikit_learn_s_at_the_penalty_that_leaving_out_chooses(edges, q, family_size):
    values, score, confounds = study(36, edges)
    confounds, families = confounds[:, :q], np.arange(36) // family_size
    options = {"confounds": confounds, "families": families, "cv": 3, "permutations": 0}
    result, patterns = api.permutation_test(api.Ridge(), values, score, **options), []
    for train, adjusted, left in each_fold(result, values, score, confounds):
        scaled = StandardScaler().fit(adjusted[train]).transform(adjusted)
        terms = with_splines(score, confounds)[train]
        model = plain_ridge(scaled[train], left[train], terms, families[train])
        predicted = model.predict(scaled)
        np.testing.assert_allclose((result.scores - result.baseline)[~train], predicted[~train])
        r = np.corrcoef(predicted[train], np.vstack([left[train], scaled[train].T]))[0]
        patterns.append(np.abs(r[1] * r[2:]))
    np.testing.assert_allclose(result.edges["score"], np.mean(patterns, axis=0), atol=1e-5)


def test_a_fitted_ridge_equals_ridge_cv():
    values, score, _ = study()
    peer = make_pipeline(StandardScaler(), linear_model.RidgeCV(90 * PENALTIES)).fit(values, score)
    model, new = api.Ridge().fit(values, score), study(seed=1)[0]
    assert model.alpha_ == pytest.approx(peer[-1].alpha_)
    np.testing.assert_allclose(model.predict(new), peer.predict(new))
    np.testing.assert_allclose(new @ model.coef_ + model.intercept_, peer.predict(new))


@pytest.mark.parametrize("q", [0, 2])
def test_cpm_equals_a_plain_loop(q):
    values, score, confounds = study(edges=900)
    confounds = confounds[:, :q]
    result = api.permutation_test(api.CPM(), values, score, confounds=confounds, permutations=0)
    kept, alone, terms = [], np.zeros((2, len(score))), with_splines(score, confounds)
    for train, adjusted, left in each_fold(result, values, score, confounds):
        r = stats.pearsonr(adjusted[train].T, left[train], axis=1)[0]
        freedom = train.sum() - 2 - terms.shape[1]
        kept.append(2 * stats.t.sf(np.abs(r) * np.sqrt(freedom / (1 - r**2)), freedom) < 0.01)
        sums = np.column_stack(
            [adjusted[:, kept[-1] & side].sum(axis=1) for side in (r > 0, r < 0)]
        )
        predicted = [
            linear_model.LinearRegression().fit(part[train], left[train]).predict(part[~train])
            for part in (sums, sums[:, :1], sums[:, 1:])
        ]
        np.testing.assert_allclose(
            (result.scores - result.baseline)[~train], predicted[0], atol=1e-5
        )
        alone[:, ~train] = predicted[1:]
        model = api.CPM().fit(adjusted[train], left[train], removed=terms[train])
        np.testing.assert_allclose(model.predict(adjusted[~train]), predicted[0], atol=1e-5)
    np.testing.assert_allclose(result.edges["score"], np.mean(kept, axis=0))
    found = [result.performance[name] for name in ("r_positive", "r_negative")]
    np.testing.assert_allclose(found, np.corrcoef(score - result.baseline, alone)[0, 1:], atol=1e-6)


def test_cpm_without_an_edge_gives_the_baseline():
    values, score, confounds = study()
    result = api.permutation_test(
        api.CPM(1e-30), values, score, confounds=confounds, permutations=19
    )
    np.testing.assert_array_equal(result.scores, result.baseline)
    assert [result.performance[name] for name in ("r", "r2", "p_value")] == [0, 0, 1]


@pytest.mark.parametrize(("q", "lambdas"), [(0, None), (2, None), (2, [6.0, 3.0, 1.5])])
def test_the_lasso_equals_a_plain_loop_and_glmnet(q, lambdas):
    values, score, confounds = study(edges=40)
    confounds = confounds[:, :q]
    result, reference = (
        api.permutation_test(
            api.LassoEnsembleRegressor(1, lambdas=lambdas, solver=solver),
            *(values, score),
            **{"confounds": confounds, "cv": 3, "permutations": 0},
        )
        for solver in ("native", "glmnet")
    )
    np.testing.assert_allclose(result.scores, reference.scores, atol=2e-3)
    inner = folds.stratified_splits(Design.create(Term.score(score)), 3, score, 1, 0, 0).inner
    for own, (train, adjusted, left) in zip(
        inner, each_fold(result, values, score, confounds), strict=True
    ):
        scaled = StandardScaler().fit(adjusted[train]).transform(adjusted)
        largest = np.abs(left[train] @ scaled[train]).max() / train.sum()
        models = [
            linear_model.Lasso(a, tol=1e-10, max_iter=10**5)
            for a in lambdas or largest * RELATIVE_PENALTIES
        ]
        splits = [(own[train] != fold, own[train] == fold) for fold in range(5)]
        splits = [tuple(map(np.flatnonzero, each)) for each in splits]
        errors = [
            cross_val_predict(m, scaled[train], left[train], cv=splits) - left[train]
            for m in models
        ]
        best = models[np.square(errors).sum(axis=1).argmin()].fit(scaled[train], left[train])
        added = (result.scores - result.baseline)[~train]
        np.testing.assert_allclose(added, best.predict(scaled[~train]), atol=2e-3)


def test_the_forest_agrees_with_ranger_in_each_fold_as_ranger_does_with_itself():
    if not has_ranger():
        pytest.skip("Rscript with the package ranger is not installed")
    values, score, confounds = study(90, 30)
    forest = api.RandomForestRegressor(2000)
    result = api.permutation_test(forest, values, score, confounds=confounds, cv=2, permutations=0)
    importances = []
    for train, adjusted, left in each_fold(result, values, score, confounds):
        theirs = ranger(adjusted[train], left[train], 4, adjusted[~train])[1]
        added = (result.scores - result.baseline)[~train]
        # Four forests of 500 trees are one of 2,000, with half the spread of any.
        usual = np.sqrt(theirs.predictions.var(axis=0, ddof=1).mean() / 2)
        assert np.sqrt(np.mean((added - theirs.predictions.mean(axis=0)) ** 2)) < 1.5 * usual
        importances.append(theirs.importance.mean(axis=0) / left[train].var())
    np.testing.assert_allclose(result.edges["score"], np.mean(importances, axis=0), atol=0.02)


def test_a_fitted_forest_predicts_as_it_does_in_a_fold():
    values, score, _ = study(60, 20)
    result = api.permutation_test(
        api.RandomForestRegressor(3000), values, score, cv=2, permutations=0
    )
    train = result.folds == 1
    model = api.RandomForestRegressor(3000, 0).fit(values[train], score[train])
    np.testing.assert_allclose(model.predict(values[~train]), result.scores[~train], atol=1.0)
    before = model.predict(values[~train])
    model.anonymise(values[train])
    assert np.std(model.predict(values[~train]) - before) < before.std() / 8  # the step's share
    assert len(np.unique(model.node_threshold_[model.node_column_ < 0])) < 100


@pytest.mark.parametrize("peer", [linear_model.Lasso(2.0), make_pipeline(StandardScaler(), SVR())])
def test_any_regressor_gives_scikit_learn_s_own_predictions(peer):
    (values, score, _), cv = study(), KFold(4, shuffle=True, random_state=0)
    result = api.permutation_test(peer, values, score, cv=cv, permutations=0)
    np.testing.assert_allclose(
        result.scores, cross_val_predict(peer, values, score, cv=cv), atol=1e-3
    )


@pytest.mark.parametrize("model", REGRESSORS, ids=lambda model: type(model).__name__)
def test_a_held_out_participant_changes_nothing_in_their_fold(model, monkeypatch):
    (values, score, confounds), sites = study(), np.arange(48) // 16
    # Like the list of sites, a spline's knots are part of the design, and taken from everyone.
    knots = Design.create(Term.score(score), confounds, sites).knots
    monkeypatch.setattr("bids_conn.data.design.choose_knots", lambda *_: knots)

    def predicted():
        options = {"confounds": confounds, "sites": sites, "cv": "site", "permutations": 0}
        return api.permutation_test(model, values, score, **options).outputs

    before = predicted()
    values[0], confounds[0] = values[0] + 30, 12
    score[[0, 1]] = score[[1, 0]]  # which leaves the strata of the training set alone
    after = predicted()
    np.testing.assert_allclose(after[1:16], before[1:16], atol=1e-3)
    assert not np.allclose(after[16:], before[16:], atol=1e-3)


@pytest.mark.parametrize("model", REGRESSORS, ids=lambda model: type(model).__name__)
def test_a_score_s_units_change_nothing(model):
    values, score, confounds = study()
    plain, tiny = (
        api.permutation_test(model, values, each, confounds=confounds, permutations=19)
        for each in (score, score * 2.0**-40)
    )
    assert plain.performance["p_value"] == 0.05 and plain.edges["score"].argmax() < 6
    np.testing.assert_allclose(tiny.scores * 2.0**40, plain.scores, rtol=1e-6)
    np.testing.assert_allclose(tiny.edges["p_fwer"], plain.edges["p_fwer"])


@pytest.mark.parametrize("model", REGRESSORS, ids=lambda model: type(model).__name__)
def test_it_is_a_scikit_learn_estimator(model):
    check_estimator(model, on_skip=None)
