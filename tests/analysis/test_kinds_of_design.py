"""Each kind of design's statistics, against statsmodels, SciPy and scikit-learn."""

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
from bids_conn.association.effects import EFFECT_SIZES, adjusted, effect_sizes, pairwise_contrasts
from bids_conn.association.statistics import statistic_for
from bids_conn.data.design import Design, Term, within_people
from bids_conn.prediction.targets import target_for
from bids_conn.resampling.mobility import mobility

N = 60
RNG = np.random.default_rng(0)
GROUPS = Term.factor(np.resize(list("aaabbc"), N))
SCANS, PEOPLE = Term.factor(np.arange(N) % 2), np.arange(N) // 2
SCORE = Term.score(RNG.lognormal(size=N))
CONFOUNDS = RNG.normal(size=(N, 2)) + np.column_stack([GROUPS.values, SCANS.values]) / 2
VALUES = RNG.normal(size=(N, 5)) * (1 + GROUPS.values[:, None]) + CONFOUNDS[:, :1]
VALUES[:, 0] += SCORE.values + GROUPS.values + 3 * SCANS.values
NONE = np.empty((N, 0))


def design_of(term, confounds=None):
    """Its covariates get no spline, so that it equals a plain linear model."""
    design = Design.create(term, confounds, people=PEOPLE if term is SCANS else None)
    vars(design)["knots"] = [()] * design.covariates.shape[1]
    return design


def fits(values, *terms, **options):
    return [sm.OLS(column, np.column_stack(terms)).fit(**options) for column in values.T]


@pytest.mark.parametrize("confounds", [NONE, CONFOUNDS])
def test_a_score_gets_the_robust_t_and_the_partial_correlation(confounds):
    terms, design = (SCORE.values, np.ones(N), confounds), design_of(SCORE, confounds)
    t = statistic_for(design, VALUES).t(SCORE.values[None])[0]
    np.testing.assert_allclose(t, [fit.tvalues[0] for fit in fits(VALUES, *terms, cov_type="HC2")])
    plain = fits(VALUES, *terms)
    r = [fit.tvalues[0] / np.sqrt(fit.tvalues[0] ** 2 + fit.df_resid) for fit in plain]
    effects = effect_sizes(design, VALUES)
    np.testing.assert_allclose(effects["partial_r"], r)
    assert list(effects["higher_in"]) == ["high" if each > 0 else "low" for each in r]
    np.testing.assert_allclose(
        np.polyfit(SCORE.values, adjusted(design, VALUES), 1)[0], [f.params[0] for f in plain]
    )


def test_several_groups_get_welch_s_f_and_pairs_of_them_welch_s_interval():
    (f,), (z,) = statistic_for(design_of(GROUPS), VALUES).test(GROUPS.values[None])
    peer = [anova_oneway(column, GROUPS.values, use_var="unequal") for column in VALUES.T]
    np.testing.assert_allclose(f, [each.statistic for each in peer])
    np.testing.assert_allclose(2 * stats.norm.sf(z), [each.pvalue for each in peer])
    pair = pairwise_contrasts(design_of(GROUPS), VALUES).query("group_a == 'a' and group_b == 'c'")
    test = stats.ttest_ind(VALUES[GROUPS.values == 2], VALUES[GROUPS.values == 0], equal_var=False)
    np.testing.assert_allclose(pair[["ci_low", "ci_high"]].T, test.confidence_interval())


def test_several_groups_are_described_by_the_adjusted_model():
    full, reduced = fits(VALUES, GROUPS.columns, CONFOUNDS), fits(VALUES, np.ones(N), CONFOUNDS)
    design = design_of(GROUPS, CONFOUNDS)
    effects, means = effect_sizes(design, VALUES), np.array([f.params[:3] for f in full])
    shares = [1 - one.ssr / other.ssr for one, other in zip(full, reduced, strict=True)]
    np.testing.assert_allclose(effects["eta_squared"], shares)
    assert list(effects["higher_in"]) == [GROUPS.names[code] for code in means.argmax(axis=1)]
    differences = means[:, [1, 2, 2]] - means[:, [0, 0, 1]]
    np.testing.assert_allclose(
        pairwise_contrasts(design, adjusted(design, VALUES))["difference"], differences.ravel()
    )


def test_the_adjusted_f_and_its_intervals_hold_their_level_with_unequal_spreads():
    values = np.random.default_rng(1).normal(size=(N, 20_000)) * (1 + GROUPS.values[:, None])
    values += CONFOUNDS[:, :1]
    design = design_of(GROUPS, CONFOUNDS)
    z = statistic_for(design, values).test(GROUPS.values[None])[1]
    assert np.mean(z > 1.96) == pytest.approx(0.05, abs=0.015)
    pairs = pairwise_contrasts(design, adjusted(design, values))
    assert np.mean(pairs["ci_low"] * pairs["ci_high"] > 0) == pytest.approx(0.05, abs=0.015)


def test_two_scans_get_the_paired_t():
    rows, change = within_people(VALUES, PEOPLE), VALUES[1::2] - VALUES[::2]
    (t,), (z,) = statistic_for(design_of(SCANS), rows).test(SCANS.values[None])
    peer = stats.ttest_rel(VALUES[1::2], VALUES[::2])
    np.testing.assert_allclose(t, peer.statistic)
    np.testing.assert_allclose(z, stats.norm.isf(peer.pvalue / 2), atol=0.01)
    np.testing.assert_allclose(
        effect_sizes(design_of(SCANS), rows)["cohens_d"], peer.statistic / np.sqrt(N / 2)
    )
    design = Design.create(SCANS, CONFOUNDS, people=PEOPLE)
    confounds = design.confounds.terms
    peers = fits(change, np.ones(N // 2), confounds[1::2] - confounds[::2], cov_type="HC2")
    t = statistic_for(design, rows).t(SCANS.values[None])[0]
    np.testing.assert_allclose(t, [fit.tvalues[0] for fit in peers])
    d = effect_sizes(design, rows)["cohens_d"]
    np.testing.assert_allclose(d, [fit.params[0] / np.sqrt(fit.scale) for fit in peers])


@pytest.mark.parametrize("term", [GROUPS, SCANS, SCORE], ids=["groups", "scans", "score"])
def test_a_constant_edge_has_no_statistic_and_no_direction(term):
    design = design_of(term)
    values = within_people(np.full((N, 2), 0.3), design.people)
    assert not np.any(statistic_for(design, values).test(term.values[None]))
    effects = effect_sizes(design, values)
    assert effects["higher_in"].isna().all() and not effects[EFFECT_SIZES[design.kind].column].any()


def test_the_metrics_are_scikit_learn_s():
    scores = VALUES[:, :3] + GROUPS.columns
    target = target_for(design_of(GROUPS))
    found, called = target.performance(scores), scores.argmax(axis=1)
    assert found["balanced_accuracy"] == pytest.approx(
        metrics.balanced_accuracy_score(GROUPS.values, called)
    )
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(GROUPS.columns, scores))
    assert list(target.confusion(scores)["n"]) == list(
        metrics.confusion_matrix(GROUPS.values, called).flat
    )
    true, (predicted, baseline) = SCORE.values, VALUES[:, :2].T
    assert target_for(design_of(SCORE)).performance(VALUES[:, :2]) == pytest.approx(
        {
            "r": stats.pearsonr(true - baseline, predicted - baseline)[0],
            "r2": 1
            - metrics.mean_squared_error(true, predicted)
            / metrics.mean_squared_error(true, baseline),
            "mae": metrics.mean_absolute_error(true, predicted),
        }
    )


def test_the_interval_of_two_scans_counts_people():
    scores = within_people(
        np.where(np.arange(N) < 42, SCANS.values, -SCANS.values).astype(float), PEOPLE
    )
    wilson = stats.binomtest(21, 30).proportion_ci(method="wilson")
    np.testing.assert_allclose(
        target_for(design_of(SCANS)).interval(scores, np.empty(0), None), wilson
    )


@given(seed=st.integers(0, 1000), family_size=st.integers(1, 3), is_adjusted=st.booleans())
def test_scans_swap_only_within_a_person_and_relatives_together(seed, family_size, is_adjusted):
    families = np.arange(N) // (2 * family_size)
    design = Design.create(SCANS, CONFOUNDS if is_adjusted else None, None, families, PEOPLE)
    labels = design.draw_labels(5, seed)
    assert (labels[:, ::2] + labels[:, 1::2] == 1).all()
    assert not np.ptp((labels ^ labels[0]).reshape(6, -1, 2 * family_size), axis=2).any()


@pytest.mark.parametrize(("levels", "is_within"), [(0, False), (3, False), (2, True)])
def test_permuted_terms_go_with_a_confound_as_the_real_one_does(levels, is_within):
    rng, rows = np.random.default_rng(0), np.arange(600)
    term = Term.factor(rows % levels) if levels else Term.score(rng.normal(size=600))
    # The middle of three levels is the odd one, which no slope on their codes would find.
    shown = (lambda each: each == 1) if levels == 3 else np.asarray
    confound = shown(term.values) + rng.normal(size=600)
    design = Design.create(term, confound, people=rows // levels if is_within else None)
    drawn = design.draw_labels(40, 0)
    r = np.corrcoef(confound, shown(drawn))[0, 1:]
    assert r[0] > 0.35 and r[1:].mean() == pytest.approx(r[0], abs=0.04)
    assert 0.4 < mobility(drawn) < 0.95


def test_only_values_that_could_decide_a_result_are_extreme():
    usual = np.random.default_rng(0).normal(100, 15, 100)
    assert not len(Term.score(usual).outliers)
    assert list(Term.score(np.r_[1100, usual, -400]).outliers) == [0, 101]
    assert not len(Term.score(np.r_[190, np.tile(usual, 10)]).outliers)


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
    kind=st.sampled_from(["score", "groups", "scans"]),
)
def test_the_quick_search_finds_the_largest_z_also_among_sparse_counts(seed, n, kind):
    rng = np.random.default_rng(seed)
    term = Term.score(rng.normal(size=n)) if kind == "score" else Term.factor(np.arange(n) % 2)
    design = Design.create(term, people=np.arange(n) // 2 if kind == "scans" else None)
    values = rng.poisson(rng.uniform(0, 2, 80), (n, 80)).astype(float)
    values[:, 0] = term.values
    test = statistic_for(design, within_people(values, design.people))
    labels = design.draw_labels(20, seed)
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
            terms = Design.create(SCANS, confounds, people=PEOPLE).confounds.terms
            moved = (terms[1::2] - terms[::2])[result.folds[::2] != fold]
            known = known - moved @ np.linalg.lstsq(moved, known)[0]
        passed.append(stats.ttest_1samp(known, 0).pvalue < 0.1)
    np.testing.assert_allclose(result.edges["selected_share"], np.mean(passed, axis=0))
