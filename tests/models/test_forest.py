"""The forest against exhaustive search, known truths and ranger."""

import itertools

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import hypergeom, rankdata
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from benchmarks.forest import agreement, has_ranger
from bids_conn.errors import UsageError
from bids_conn.models.base import Batch, Data
from bids_conn.models.forest import METHOD
from bids_conn.models.forest.bins import BINS, LEVELS, list_entries, quantile_ranks
from bids_conn.models.forest.estimator import (
    RandomForest,
    empty_histogram,
    empty_outputs,
    rank_columns,
)
from bids_conn.models.forest.split import (
    COUNT_BITS,
    Search,
    find_binned_split,
    find_split,
    merge_exchange,
    networks_up_to,
)
from bids_conn.models.forest.tiles import FEWEST_TILED, empty_tiles, fill_tiles
from tests.models.fold_batches import fold_batch, planted


def impurity(counts, goes_left):
    sides = [
        (abs(side).sum(), side[side > 0].sum()) for side in (counts[goes_left], counts[~goes_left])
    ]
    return sum(positive * (total - positive) / total for total, positive in sides)


@pytest.mark.parametrize("length", range(1, 13))
def test_networks_sort_every_sequence_of_zeros_and_ones(length):
    items = np.array(list(itertools.product([0, 1], repeat=length))).T
    for low, high in merge_exchange(length):
        items[[low, high]] = np.sort(items[[low, high]], axis=0)
    assert (np.diff(items, axis=0) >= 0).all()


def search_of(ranks, classes=2):
    """Every column is a candidate. Whole tiles of them are laid out, as in a large study."""
    (p, n), networks = ranks.shape, networks_up_to(ranks.shape[1])
    keys, cuts = np.zeros((networks.length[-1], 16), np.int32), np.zeros(16, np.int32)
    count = p // 16 if p % 16 == 0 else 1
    pool, tiles = np.arange(count if count > 1 else p, dtype=np.uint32), empty_tiles(count, n)
    if count > 1:
        tiles.columns.flat = np.random.default_rng(0).permutation(p)
        fill_tiles(ranks, np.arange(n, dtype=np.uint32), tiles)
    return Search(ranks, n, p, networks, pool, tiles, keys, cuts, empty_histogram(classes, n))


@pytest.fixture(scope="module")
def split():
    return numba.njit(lambda *arguments: find_split(*arguments))


@settings(max_examples=80)
@given(
    n=st.sampled_from([2, 3, 9, 40, 131, 256]),
    p=st.sampled_from([1, 5, 16, 17, 39, 48]),
    levels=st.sampled_from([1, 2, 4, 1000]),
    seed=st.integers(0, 2**32),
)
def test_the_split_is_the_best_of_an_exhaustive_search(split, n, p, levels, seed):
    rng = np.random.default_rng(seed)
    values = rng.integers(levels, size=(n, p)).astype(float)
    counts = rng.choice(np.int32([-200, -2, -1, 1, 1, 3]), n)
    counts[:2] = -1, 1
    members = np.flatnonzero((rng.random(n) < 0.8) | (np.arange(n) < 2)).astype(np.uint32)
    ranks, own = rank_columns(values).ranks, counts[members]
    search = search_of(ranks)
    state = np.array([seed], dtype=np.uint64)
    column, below = split(
        search, members, counts, abs(own).sum(), own.sum(), empty_outputs(0, n), state
    )

    options = [impurity(own, x <= cut) for x in values[members].T for cut in np.unique(x)[:-1]]
    assert (column >= 0) == bool(options)
    if options:
        inside = ranks[column, members]
        assert impurity(own, inside <= below) == pytest.approx(min(options), rel=1e-5)


@given(
    n=st.sampled_from([2, 9, 40, 256]),
    p=st.sampled_from([1, 5, 17, 32]),
    count=st.sampled_from([1, 3, 4]),
    seed=st.integers(0, 2**32),
)
def test_the_split_of_a_score_or_of_several_classes_is_the_best_too(split, n, p, count, seed):
    rng = np.random.default_rng(seed)
    values, counts = rng.integers(6, size=(n, p)).astype(float), rng.integers(1, 5, n, np.int32)
    truth = np.eye(count, dtype=int)[rng.integers(count, size=n)].T
    truth = rng.integers(-(2**23) + 1, 2**23, (1, n)) if count == 1 else truth
    outputs = empty_outputs(count, n)
    outputs.entries[:], outputs.means[:] = (
        truth << COUNT_BITS | counts,
        np.average(truth, 1, counts),
    )
    ranks, members = rank_columns(values).ranks, np.arange(n, dtype=np.uint32)
    search = search_of(ranks)
    state = np.array([seed], dtype=np.uint64)
    column, below = split(search, members, counts, counts.sum(), counts.sum(), outputs, state)

    def squared_error(goes_left):
        sides = [truth[:, side].repeat(counts[side], axis=1) for side in (goes_left, ~goes_left)]
        return sum(side.var(axis=1).sum() * side.shape[1] for side in sides)

    options = [squared_error(x <= cut) for x in values.T for cut in np.unique(x)[:-1]]
    assert (column >= 0) == bool(options)
    if options:
        assert squared_error(ranks[column] <= below) == pytest.approx(min(options), rel=1e-5)


@pytest.fixture(scope="module")
def binned_split():
    def search_bins(search, members, counts, labels, values, means, state):
        weight, balance = np.abs(counts).sum(), counts.sum()
        entries = list_entries(
            search.histogram, members, counts, labels, values, means, weight, balance
        )
        return find_binned_split(search, members, entries, weight, len(values) == 1, state)

    return numba.njit(search_bins)


@given(
    p=st.sampled_from([1, 5, 16, 19, 48]),
    classes=st.sampled_from([1, 2, 3, 5]),
    levels=st.sampled_from([1, 3, 256]),
    seed=st.integers(0, 2**32),
)
def test_a_large_node_s_split_is_the_best_between_bins(binned_split, p, classes, levels, seed):
    rng, n = np.random.default_rng(seed), 400
    ranks = (rng.integers(levels, size=(p, n)) * (LEVELS // levels)).astype(np.uint8)
    labels, draws = rng.integers(classes, size=n, dtype=np.int8), rng.integers(1, 5, n, np.int32)
    labels = np.sort(labels) if seed % 2 else labels  # long runs overflow a byte
    truth = np.eye(classes, dtype=np.int32)[:, labels]
    truth = rng.integers(-(2**23) + 1, 2**23, (1, n), np.int32) if classes == 1 else truth
    counts = np.where(labels == 0, -draws, draws) if classes == 2 else draws
    values = np.ascontiguousarray(truth[:0] if classes == 2 else truth)
    means = (values @ draws.astype(float) / draws.sum()).astype(np.float32)
    search, state = search_of(ranks, classes), np.array([seed], dtype=np.uint64)
    members = np.arange(n, dtype=np.uint32)
    column, below = binned_split(search, members, counts, labels, values, means, state)

    def gain(goes_left):
        sides = [truth[:, side].repeat(draws[side], axis=1) for side in (goes_left, ~goes_left)]
        left = sum(side.var(axis=1).sum() * side.shape[1] for side in sides)
        return np.hstack(sides).var(axis=1).sum() * draws.sum() - left

    options = [gain(x <= cut) for x in ranks // (LEVELS // BINS) for cut in np.unique(x)[:-1]]
    assert (column >= 0) == bool(options)
    if options:
        assert gain(ranks[column] <= below) == pytest.approx(max(options), rel=1e-3)
    assert not search.histogram.cells.any()


def test_a_large_study_s_roots_try_as_many_columns_as_a_small_one_s_and_favour_none():
    # Any of these columns separates the classes, and is chosen if it is among the 33 candidates.
    p, rng = FEWEST_TILED + 70, np.random.default_rng(0)
    labels, perfect = np.arange(300) % 2, np.r_[:10, p - 10 : p]
    values = rng.random((300, p))
    values[:, perfect] += 2 * labels[:, None]
    model = RandomForest(10_000, random_state=0).fit(values, labels)
    chosen = np.bincount(model.node_column_[model.roots_], minlength=p)[perfect]
    assert chosen.sum() / 10_000 == pytest.approx(hypergeom.sf(0, p, 20, 33), abs=0.02)
    np.testing.assert_allclose(chosen, chosen.mean(), rtol=0.25)


def test_quantiles_are_those_of_the_training_set_and_keep_zeros_apart():
    rng = np.random.default_rng(0)
    values, train = rng.standard_normal((1000, 2)), np.arange(700, dtype=np.uint32)
    values[:, 1] = abs(values[:, 1]) * (rng.random(1000) < 0.01)
    levels = quantile_ranks(rank_columns(values).ranks, train)[:, train]
    expected = (rankdata(values[train], axis=0).T - 0.5) * LEVELS / len(train)
    np.testing.assert_allclose(levels + 0.5, expected, atol=0.501)
    bins, is_zero = levels[1] // (LEVELS // BINS), values[train, 1] == 0
    assert bins[is_zero].max() < bins[~is_zero].min()


def test_thresholds_lie_halfway_between_training_values():
    model = RandomForest(20, random_state=0).fit([[1.0], [1.0], [5.0], [5.0]], [0, 0, 1, 1])
    assert model.decision_function([[2.99], [3.01], [1e300]]).tolist() == [-0.5, 0.5, 0.5]


def test_neighbouring_numbers_are_told_apart():
    low = np.nextafter(np.float32(1), np.float32(2))
    values = np.array([[low], [np.nextafter(low, np.float32(2))]] * 3, dtype=float)
    assert RandomForest(5, random_state=0).fit(values, [0, 1] * 3).score(values, [0, 1] * 3) == 1


def test_tied_values_are_never_split_apart():
    labels = np.repeat([0, 1], 30)
    model = RandomForest(400, random_state=0).fit(np.full((60, 9), 0.3), labels)
    assert (model.node_column_ == -1).all()
    assert not model.feature_importances_.any()
    assert abs(model.decision_function(np.zeros((1, 9)))[0]) < 0.1


@pytest.mark.parametrize("sizes", [(35, 25), (160, 130), (300, 200)])
def test_held_out_data_and_labels_change_no_other_prediction(sizes):
    values, labels = planted(*sizes, 100)
    values[:, 50:] = values[:, 50:].round()
    batch = fold_batch(labels)
    batch = Batch(batch.labels, *(field[:, :1] for field in batch[1:4]))
    before = RandomForest(100).bind(Data(values.copy()))(batch)
    held_out = ~batch.train[0, 0]
    changed = held_out & (held_out.cumsum() > 4)
    values[changed] = np.random.default_rng(1).standard_normal((changed.sum(), 100))
    after = RandomForest(100).bind(Data(values))(batch._replace(labels=batch.labels ^ held_out))
    np.testing.assert_array_equal(after.scores[..., ~changed], before.scores[..., ~changed])
    np.testing.assert_array_equal(after.edge_scores, before.edge_scores)
    assert (after.scores[..., changed] != before.scores[..., changed]).any()


def test_held_out_scores_are_those_of_a_forest_fitted_without_them():
    values, labels = planted(40, 30, 30)
    batch = fold_batch(labels)
    outcome, train = RandomForest(3000).bind(Data(values))(batch), batch.train[0, 0]
    model = RandomForest(3000, random_state=0).fit(values[train], labels[train])
    expected = model.decision_function(values[~train])
    np.testing.assert_allclose(outcome.scores[0, 0, ~train], expected, atol=0.05)


def test_permuting_the_only_separating_column_costs_half_the_accuracy():
    labels = np.repeat([0, 1], [150, 50])
    values = labels[:, None] + np.random.default_rng(0).random((200, 1)) / 2
    model = RandomForest(random_state=0).fit(values, labels)
    assert model.feature_importances_[0] == pytest.approx(0.5, abs=0.015)
    assert model.summarise(values, labels) == {"oob_accuracy": 1.0}


def test_a_column_that_a_tree_uses_many_times_is_counted_once():
    values = np.repeat(np.arange(8.0), 40)[:, None]
    model = RandomForest(300, random_state=0).fit(values, values[:, 0] % 2)
    assert model.feature_importances_[0] == pytest.approx(0.5, abs=0.015)


def test_noise_has_no_importance_and_chance_accuracy():
    values, labels = planted(300, 300, 25, effect=0)
    model = RandomForest(200, random_state=0).fit(values, labels)
    assert abs(model.feature_importances_).max() < 0.01
    assert model.summarise(values, labels)["oob_accuracy"] == pytest.approx(0.5, abs=0.07)


@pytest.mark.parametrize(("negatives", "positives"), [(200, 25), (1500, 1500)])
def test_planted_edges_are_found_and_both_classes_are_predicted(negatives, positives):
    values, labels = planted(negatives, positives, 40, effect=1.5)
    values[:, 20:] *= values[:, 20:] > 1
    model = RandomForest(100, random_state=0).fit(values, labels)
    assert set(np.argsort(-model.feature_importances_)[:3]) == {0, 1, 2}
    fresh, truth = planted(400, 400, 40, effect=1.5, seed=1)
    assert min(model.score(fresh[truth == k], truth[truth == k]) for k in (0, 1)) > 0.75


def test_a_seed_fixes_the_result():
    values, labels = planted(20, 20, 50)
    solver = RandomForest(50).bind(Data(values))
    batch = fold_batch(labels)
    first, other, again = (
        solver(batch),
        solver(batch._replace(seeds=batch.seeds + 1)),
        solver(batch),
    )
    np.testing.assert_array_equal(first.scores, again.scores)
    np.testing.assert_array_equal(first.edge_scores, again.edge_scores)
    assert (first.scores != other.scores).any()


@pytest.mark.parametrize(("each", "effect"), [(60, 0.8), (300, 0.5)])
def test_it_agrees_with_ranger_as_ranger_does_with_itself(each, effect):
    if not has_ranger():
        pytest.skip("Rscript with the package ranger is not installed")
    values, labels = planted(each, each, 200, effect=effect)
    values[:, 100:] *= values[:, 100:] > 0
    found = agreement(values, labels, seeds=8)
    assert found["both"].rank_correlation > found["ranger"].rank_correlation - 0.03
    assert found["both"].accuracy_gap < found["ranger"].accuracy_gap + 0.01
    assert found["ours"].top_importance == pytest.approx(found["ranger"].top_importance, rel=0.1)


def test_it_is_a_scikit_learn_estimator():
    check_estimator(RandomForest(25), on_skip=None)
    pipeline = make_pipeline(StandardScaler(), RandomForest(50, random_state=0))
    assert cross_val_score(pipeline, *planted(30, 30, 20, effect=2), cv=3).mean() > 0.85


def test_a_forest_needs_trees():
    with pytest.raises(UsageError, match="trees"):
        RandomForest(0).fit(*planted(5, 5, 4))


def test_relatives_have_no_out_of_bag_accuracy():
    families = np.arange(40) // 2
    values, labels = np.random.default_rng(0).normal(size=(20, 30))[families], families % 2
    # Twins with random labels: taken for strangers, each gives the other away.
    assert RandomForest(100, 0).fit(values, labels).summarise(values, labels)["oob_accuracy"] > 0.8
    related = RandomForest(100, 0).fit(values, labels, families)
    assert np.isnan(related.summarise(values, labels)["oob_accuracy"])


def test_the_methods_text_states_the_sizes_that_are_used():
    assert f"over {LEVELS} training participants" in METHOD.sentence
    assert f"between {BINS} quantiles" in METHOD.sentence
