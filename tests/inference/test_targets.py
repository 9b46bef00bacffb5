"""Each kind of target's statistics, against statsmodels, SciPy and scikit-learn."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import RepeatedKFold, cross_val_predict
from statsmodels.stats.oneway import anova_oneway

from bids_conn import api
from bids_conn.data.design import Design
from bids_conn.prediction.targets import Score, SeveralGroups, TwoGroups, TwoScans, within_people
from bids_conn.resampling.mobility import mobility

N = 60
RNG = np.random.default_rng(0)
GROUPS = SeveralGroups.from_labels(np.resize(list("aaabbc"), N))
SCANS = TwoScans.from_labels(np.arange(N) % 2)
SCORE = Score(RNG.lognormal(size=N))
CONFOUNDS = RNG.normal(size=(N, 2)) + np.column_stack([GROUPS.values, SCANS.values]) / 2
VALUES = RNG.normal(size=(N, 5)) * (1 + GROUPS.values[:, None]) + CONFOUNDS[:, :1]
VALUES[:, 0] += SCORE.values + GROUPS.values + 3 * SCANS.values
NONE = np.empty((N, 0))


def fits(values, *terms, **options):
    return [sm.OLS(column, np.column_stack(terms)).fit(**options) for column in values.T]


@pytest.mark.parametrize("confounds", [NONE, CONFOUNDS])
def test_a_score_gets_the_robust_t_and_the_partial_correlation(confounds):
    terms = SCORE.values, np.ones(N), confounds
    t = SCORE.edge_statistic(VALUES, confounds).t(SCORE.values[None])[0]
    np.testing.assert_allclose(t, [fit.tvalues[0] for fit in fits(VALUES, *terms, cov_type="HC2")])
    plain, adjusted = fits(VALUES, *terms), SCORE.adjusted(VALUES, confounds)
    r = [fit.tvalues[0] / np.sqrt(fit.tvalues[0] ** 2 + fit.df_resid) for fit in plain]
    effects = SCORE.effects(adjusted, confounds)
    np.testing.assert_allclose(effects["partial_r"], r)
    assert list(effects["higher_in"]) == ["high" if each > 0 else "low" for each in r]
    np.testing.assert_allclose(
        np.polyfit(SCORE.values, adjusted, 1)[0], [f.params[0] for f in plain]
    )


def test_several_groups_get_welch_s_f_and_pairs_of_them_welch_s_interval():
    (f,), (z,) = GROUPS.edge_statistic(VALUES, NONE).test(GROUPS.values[None])
    peer = [anova_oneway(column, GROUPS.values, use_var="unequal") for column in VALUES.T]
    np.testing.assert_allclose(f, [each.statistic for each in peer])
    np.testing.assert_allclose(2 * stats.norm.sf(z), [each.pvalue for each in peer])
    pair = GROUPS.contrasts(VALUES, NONE).query("group_a == 'a' and group_b == 'c'")
    test = stats.ttest_ind(VALUES[GROUPS.values == 2], VALUES[GROUPS.values == 0], equal_var=False)
    np.testing.assert_allclose(pair[["ci_low", "ci_high"]].T, test.confidence_interval())


def test_several_groups_are_described_by_the_adjusted_model():
    full, reduced = fits(VALUES, GROUPS.terms, CONFOUNDS), fits(VALUES, np.ones(N), CONFOUNDS)
    adjusted = GROUPS.adjusted(VALUES, CONFOUNDS)
    effects, means = GROUPS.effects(adjusted, CONFOUNDS), np.array([f.params[:3] for f in full])
    shares = [1 - one.ssr / other.ssr for one, other in zip(full, reduced, strict=True)]
    np.testing.assert_allclose(effects["eta_squared"], shares)
    assert list(effects["higher_in"]) == [GROUPS.names[code] for code in means.argmax(axis=1)]
    differences = means[:, [1, 2, 2]] - means[:, [0, 0, 1]]
    np.testing.assert_allclose(
        GROUPS.contrasts(adjusted, CONFOUNDS)["difference"], differences.ravel()
    )


def test_the_adjusted_f_and_its_intervals_hold_their_level_with_unequal_spreads():
    values = np.random.default_rng(1).normal(size=(N, 20_000)) * (1 + GROUPS.values[:, None])
    values += CONFOUNDS[:, :1]
    z = GROUPS.edge_statistic(values, CONFOUNDS).test(GROUPS.values[None])[1]
    assert np.mean(z > 1.96) == pytest.approx(0.05, abs=0.015)
    pairs = GROUPS.contrasts(GROUPS.adjusted(values, CONFOUNDS), CONFOUNDS)
    assert np.mean(pairs["ci_low"] * pairs["ci_high"] > 0) == pytest.approx(0.05, abs=0.015)


def test_two_scans_get_the_paired_t():
    rows, change = within_people(VALUES), VALUES[1::2] - VALUES[::2]
    (t,), (z,) = SCANS.edge_statistic(rows, NONE).test(SCANS.values[None])
    peer = stats.ttest_rel(VALUES[1::2], VALUES[::2])
    np.testing.assert_allclose(t, peer.statistic)
    np.testing.assert_allclose(z, stats.norm.isf(peer.pvalue / 2), atol=0.01)
    np.testing.assert_allclose(
        SCANS.effects(rows, NONE)["cohens_d"], peer.statistic / np.sqrt(N / 2)
    )
    confounds = Design.create(SCANS, CONFOUNDS).confounds.terms
    peers = fits(change, np.ones(N // 2), confounds[1::2] - confounds[::2], cov_type="HC2")
    t = SCANS.edge_statistic(rows, confounds).t(SCANS.values[None])[0]
    np.testing.assert_allclose(t, [fit.tvalues[0] for fit in peers])
    d = SCANS.effects(SCANS.adjusted(rows, confounds), confounds)["cohens_d"]
    np.testing.assert_allclose(d, [fit.params[0] / np.sqrt(fit.scale) for fit in peers])


@pytest.mark.parametrize("target", [GROUPS, SCANS, SCORE], ids=lambda target: target.kind)
def test_a_constant_edge_has_no_statistic_and_no_direction(target):
    values = np.full((N, 2), 0.3)
    values = within_people(values) if target is SCANS else values
    assert not np.any(target.edge_statistic(values, NONE).test(target.values[None]))
    effects = target.effects(values, NONE)
    assert effects["higher_in"].isna().all() and not effects[target.words.effect].any()


def test_the_metrics_are_scikit_learn_s():
    scores = VALUES[:, :3] + GROUPS.terms
    found, called = GROUPS.performance(scores), scores.argmax(axis=1)
    assert found["balanced_accuracy"] == pytest.approx(
        metrics.balanced_accuracy_score(GROUPS.values, called)
    )
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(GROUPS.terms, scores))
    assert list(GROUPS.confusion(scores)["n"]) == list(
        metrics.confusion_matrix(GROUPS.values, called).flat
    )
    true, (predicted, baseline) = SCORE.values, VALUES[:, :2].T
    assert SCORE.performance(VALUES[:, :2]) == pytest.approx(
        {
            "r": stats.pearsonr(true - baseline, predicted - baseline)[0],
            "r2": 1
            - metrics.mean_squared_error(true, predicted)
            / metrics.mean_squared_error(true, baseline),
            "mae": metrics.mean_absolute_error(true, predicted),
        }
    )


def test_the_interval_of_two_scans_counts_people():
    scores = within_people(np.where(np.arange(N) < 42, SCANS.values, -SCANS.values).astype(float))
    wilson = stats.binomtest(21, 30).proportion_ci(method="wilson")
    np.testing.assert_allclose(SCANS.interval(scores, np.empty(0), None, False), wilson)


@given(seed=st.integers(0, 1000), family_size=st.integers(1, 3), adjusted=st.booleans())
def test_scans_swap_only_within_a_person_and_relatives_together(seed, family_size, adjusted):
    families = np.arange(N) // (2 * family_size)
    design = Design.create(SCANS, CONFOUNDS if adjusted else None, families=families)
    labels = design.draw_labels(5, seed)
    assert (labels[:, ::2] + labels[:, 1::2] == 1).all()
    assert not np.ptp((labels ^ labels[0]).reshape(6, -1, 2 * family_size), axis=2).any()


@pytest.mark.parametrize("kind", [Score, SeveralGroups, TwoScans])
def test_permuted_targets_go_with_a_confound_as_the_real_one_does(kind):
    rng = np.random.default_rng(0)
    labels = (
        rng.normal(size=600)
        if kind is Score
        else np.int8(np.arange(600) % (2 + (kind is SeveralGroups)))
    )
    target = Score(labels) if kind is Score else kind.from_labels(labels)
    # The middle of three groups is the odd one, which no slope on their codes would find.
    shown = (lambda each: each == 1) if kind is SeveralGroups else np.asarray
    confound = shown(labels) + rng.normal(size=600)
    drawn = Design.create(target, confound).draw_labels(40, 0)
    r = np.corrcoef(confound, shown(drawn))[0, 1:]
    assert r[0] > 0.35 and r[1:].mean() == pytest.approx(r[0], abs=0.04)
    assert 0.4 < mobility(drawn) < 0.95


def test_only_values_that_could_decide_a_result_are_extreme():
    usual = np.random.default_rng(0).normal(100, 15, 100)
    assert not len(Score(usual).extremes)
    assert list(Score(np.r_[1100, usual, -400]).extremes) == [0, 101]
    assert not len(Score(np.r_[190, np.tile(usual, 10)]).extremes)


def test_two_scans_in_any_order_equal_a_plain_loop_over_people():
    people, order = np.arange(N) // 2, np.random.default_rng(0).permutation(N)
    model = LogisticRegression(tol=1e-10)
    result = api.permutation_test(
        model, VALUES[order], SCANS.values[order], within=people[order], permutations=19
    )
    scores, folds = (each[np.argsort(order)] for each in (result.scores, result.folds))
    assert (folds[::2] == folds[1::2]).all()
    assert (result.performance["n"], result.performance["p_value"]) == (30, 0.05)
    rows = VALUES - pd.DataFrame(VALUES).groupby(people).transform("mean").to_numpy()
    for fold in np.unique(folds):
        model.fit(rows[folds != fold], SCANS.values[folds != fold])
        np.testing.assert_allclose(
            scores[folds == fold], model.decision_function(rows[folds == fold]), atol=1e-5
        )


@pytest.mark.parametrize("confounds", [None, CONFOUNDS])
def test_repeats_average_draws_of_the_folds_in_the_permutations_too(confounds):
    once, often = (
        api.permutation_test(
            Ridge(), VALUES, SCORE.values, confounds=confounds, repeats=k, permutations=3
        )
        for k in (1, 4)
    )
    assert sorted(set(once.folds)) == [1, 2, 3, 4, 5] and np.isnan(often.folds).all()
    assert (once.null != often.null).all()
    assert np.corrcoef(once.scores, often.scores)[0, 1] > 0.8


@pytest.mark.parametrize("model", [Ridge(), api.CPM(0.2)])
def test_a_repeated_splitter_averages_its_rounds(model):
    cv = RepeatedKFold(n_splits=3, n_repeats=2, random_state=0)
    splits = list(cv.split(VALUES))
    rounds = [
        cross_val_predict(model, VALUES, SCORE.values, cv=s) for s in (splits[:3], splits[3:])
    ]
    result = api.permutation_test(model, VALUES, SCORE.values, cv=cv, permutations=0)
    np.testing.assert_allclose(result.scores, np.mean(rounds, axis=0))


@given(
    seed=st.integers(0, 1000),
    n=st.sampled_from([8, 12, 60]),
    kind=st.sampled_from([Score, TwoGroups, TwoScans]),
)
def test_the_quick_search_finds_the_largest_z_also_among_sparse_counts(seed, n, kind):
    rng = np.random.default_rng(seed)
    target = Score(rng.normal(size=n)) if kind is Score else kind.from_labels(np.arange(n) % 2)
    values = rng.poisson(rng.uniform(0, 2, 80), (n, 80)).astype(float)
    values[:, 0] = target.values
    values = within_people(values) if kind is TwoScans else values
    test, labels = (
        target.edge_statistic(values, np.empty((n, 0))),
        Design.create(target).draw_labels(20, seed),
    )
    np.testing.assert_allclose(test.survey(labels)[1], test.test(labels)[1].max(axis=1), rtol=1e-5)


@pytest.mark.parametrize("confounds", [None, CONFOUNDS[:, :1]])
def test_the_filter_of_two_scans_is_the_paired_t(confounds):
    values = np.random.default_rng(1).normal(size=(N, 400))
    model, people = api.NaiveBayes(filter_p=0.1), np.arange(N) // 2
    result = api.permutation_test(
        model, values, SCANS.values, within=people, confounds=confounds, permutations=0
    )
    changes, passed = values[1::2] - values[::2], []
    for fold in range(1, 6):
        known = changes[result.folds[::2] != fold]
        if confounds is not None:
            terms = Design.create(SCANS, confounds).confounds.terms
            moved = (terms[1::2] - terms[::2])[result.folds[::2] != fold]
            known = known - moved @ np.linalg.lstsq(moved, known)[0]
        passed.append(stats.ttest_1samp(known, 0).pvalue < 0.1)
    np.testing.assert_allclose(result.edges["selected_share"], np.mean(passed, axis=0))
