import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bids_conn.data.design import Design, Term
from bids_conn.errors import DataError
from bids_conn.prediction import folds


@given(st.integers(0, 1000), st.integers(2, 6), st.integers(1, 3))
def test_each_member_holds_everyone_out_once_with_classes_spread_evenly(seed, k, members):
    rng = np.random.default_rng(seed)
    design = Design.create(Term.factor(rng.permutation(41) < 13), sites=rng.integers(3, size=41))
    splits = folds.stratified_splits(design, k, design.term.values, members, seed, 1)
    assert ((~splits.train).reshape(members, k, -1).sum(axis=1) == 1).all()
    for label in (0, 1):
        assert np.ptp((~splits.train & (design.term.values == label)).sum(axis=1)) <= 1
    assert np.array_equal(splits.inner >= 0, splits.train)


@given(st.integers(0, 1000), st.sampled_from([3, "loo"]))
def test_relatives_share_outer_and_inner_folds(seed, scheme):
    rng = np.random.default_rng(seed)
    families = rng.integers(15, size=40)
    design = Design.create(Term.factor(np.arange(40) % 2), families=families)
    drawn = folds.stratified_splits(design, scheme, design.term.values, 2, seed, 0)
    train = folds.fixed_training_sets(design, scheme, seed)[0]
    for inner in [*drawn.inner, *folds.label_free_splits(design, train, seed, 0).inner]:
        assert all(len(set(inner[families == family])) == 1 for family in set(families))


def test_leaving_a_site_out_holds_out_exactly_that_site():
    design = Design.create(Term.factor(np.arange(12) % 2), sites=list("aabbbbcccccc"))
    assert np.array_equal(~folds.fixed_training_sets(design, "site", 0).T, design.confounds.sites)


def test_fixed_folds_do_not_look_at_labels():
    one, other = (
        Design.create(Term.factor(each)) for each in (np.arange(20) % 2, np.arange(20) < 7)
    )
    assert np.array_equal(*(folds.fixed_training_sets(each, 5, 0) for each in (one, other)))


@pytest.mark.parametrize("scheme", [11, "site"])
def test_impossible_schemes_are_refused(scheme):
    with pytest.raises(DataError, match=r"--cv|--site"):
        folds.count_folds(Design.create(Term.factor(np.arange(10) % 2)), scheme)
