"""The parent search and the classifier, against pgmpy, scikit-learn and known truth."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import gammaln
from sklearn.naive_bayes import CategoricalNB
from sklearn.utils.estimator_checks import check_estimator

from benchmarks.simulations.coupling import coupled_study
from bids_conn.analysis.engine import Analysis, Engine
from bids_conn.data.design import Design, Term
from bids_conn.data.features import Features
from bids_conn.errors import DataError, UsageError
from bids_conn.models.base import Batch, Data
from bids_conn.models.bmcp.classifier import BMCP
from bids_conn.models.bmcp.colour_bayes import ColourBayes
from bids_conn.models.bmcp.scores import empty_bootstrap, empty_queue, empty_tables, lay_out
from bids_conn.models.bmcp.search import MOST_PARENTS, find_parents
from bids_conn.models.logistic.estimator import Logistic
from bids_conn.prediction.steps.sequence import steps_for


def colourings(n=80, edges=40, telling=3, seed=0, classes=2):
    """Return colours whose first edges often show the class, and the classes."""
    rng = np.random.default_rng(seed)
    labels = (np.arange(n) % classes).astype(np.int8)
    colours = rng.integers(rng.integers(2, 6, size=edges), size=(n, edges)).astype(np.int8)
    shown = rng.random((n, telling)) < 0.6
    colours[:, :telling] = np.where(shown, labels[:, None], colours[:, :telling])
    return colours, labels


def search(colours, labels, draws):
    """Return each sample's parents, and each edge's score as the only parent."""
    design, tables = lay_out(colours), empty_tables(len(labels), int(labels.max()) + 1)
    queue, parents = empty_queue(design), np.full((len(draws), MOST_PARENTS), -1)
    lots = np.zeros((len(draws), 1))
    find_parents(empty_bootstrap(labels), design, tables, queue, draws, lots, parents)
    alone = dict(zip(design.edges, queue.scores / tables.scale, strict=True))
    return [list(design.edges[row[row >= 0]]) for row in parents], alone


def bdeu(colours, labels, rows, parents):
    q = np.prod([len(set(colours[:, edge])) for edge in parents])
    counts = np.zeros((len(rows), labels.max() + 1))
    keys = colours[rows][:, parents] @ 8 ** np.arange(len(parents))
    np.add.at(counts, (np.unique(keys, return_inverse=True)[1], labels[rows]), 1)
    by_class = gammaln(counts + 1 / q / counts.shape[1]) - gammaln(1 / q / counts.shape[1])
    return by_class.sum() - (gammaln(counts.sum(axis=1) + 1 / q) - gammaln(1 / q)).sum()


def plain_search(colours, labels, rows):
    """Add, then remove. Returns the parents, and whether one was removed or a choice was close."""
    parents, close, removed = [], False, False

    def best_of(options):
        nonlocal close
        scores = np.array([bdeu(colours, labels, rows, option) for option in [parents, *options]])
        close |= np.ptp(np.sort(scores)[-2:]) < 2e-3
        return options[scores.argmax() - 1] if scores.argmax() else None

    def mixed():
        cells = colours[rows][:, parents]
        return len(set(zip(map(bytes, cells), labels[rows], strict=True))) > len(
            set(map(bytes, cells))
        )

    edges = range(colours.shape[1])
    while mixed() and (better := best_of([[*parents, e] for e in edges if e not in parents])):
        parents = better
    while parents and (better := best_of([[e for e in parents if e != out] for out in parents])):
        parents, removed = better, True
    return parents, removed, close


def batch(labels, train, detailed=False):
    labels = np.atleast_2d(labels)
    inner = np.where(train, np.arange(len(train)) // 2 % 5, -1).astype(np.int16)
    shape = (len(labels), 1, 1)
    seeds = np.full(shape[:2], 7, dtype=np.uint64)
    return Batch(labels, np.tile(train, shape), np.tile(inner, shape), seeds, detailed)


@pytest.mark.parametrize(("n", "classes"), [(60, 2), (2000, 2), (60, 3)])
def test_bdeu_agrees_with_pgmpy(n, classes):
    from pgmpy.structure_score import BDeu

    colours, labels = colourings(n, 8, classes=classes)
    frame = pd.DataFrame(np.c_[colours, labels], columns=[*"01234567", "group"])
    peer = BDeu(frame, equivalent_sample_size=1)
    _, alone = search(colours, labels, np.arange(n)[None])
    for edge in range(8):
        assert alone[edge] == pytest.approx(peer.local_score("group", (str(edge),)), rel=1e-6)
    expected = peer.local_score("group", ("0", "3", "5"))
    assert bdeu(colours, labels, np.arange(n), [0, 3, 5]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("n", "edges", "telling", "classes"),
    [(60, 70, 0, 2), (70, 40, 3, 2), (500, 12, 0, 2), (90, 40, 3, 4)],
)
def test_the_search_equals_a_plain_one(n, edges, telling, classes):
    colours, labels = colourings(n, edges, telling, classes=classes)
    draws = np.random.default_rng(1).integers(n, size=(25, n))
    plain = [plain_search(colours, labels, rows) for rows in draws]
    compared = [
        (found, expected)
        for found, (expected, _, close) in zip(
            search(colours, labels, draws)[0], plain, strict=True
        )
        if not close
    ]
    assert len(compared) >= 8
    assert all(found == expected for found, expected in compared)


def test_a_parent_that_later_ones_replace_is_removed():
    rng = np.random.default_rng(0)
    first, second = rng.integers(2, size=(2, 400))
    labels = (first & second).astype(np.int8)
    noisy_copy = np.where(rng.random(400) < 0.05, 1 - labels, labels)
    colours, rows = np.c_[noisy_copy, first, second].astype(np.int8), np.arange(400)
    assert plain_search(colours, labels, rows)[1]
    assert sorted(search(colours, labels, rows[None])[0][0]) == [1, 2]


def test_naive_bayes_agrees_with_scikit_learn():
    colours, labels = colourings()
    model = ColourBayes(10, random_state=0).fit(colours, labels)
    chosen = colours[:, model.selected_]
    expected = np.diff(CategoricalNB().fit(chosen, labels).predict_log_proba(chosen))[:, 0]
    assert set(model.selected_[:3]) == {0, 1, 2}
    np.testing.assert_allclose(model.decision_function(colours), expected, atol=1e-9)


def test_the_smaller_class_gains_nothing_from_its_size():
    colours, labels = np.tile([0, 0, 0, 0, 1], 12)[:, None], np.arange(60) < 10
    scores = ColourBayes().fit(colours, labels).decision_function([[0], [1], [2], [127]])
    np.testing.assert_array_equal(scores, 0)


def test_equal_edges_share_the_credit_and_constant_ones_get_none():
    colours, labels = colourings(edges=1, telling=1)
    colours = np.c_[np.full(80, 3), np.tile(colours, 4)]
    models = [ColourBayes(random_state=seed).fit(colours, labels) for seed in range(8)]
    frequencies = np.mean([model.frequencies_ for model in models], axis=0)
    assert frequencies[0] == 0
    assert all(sorted(model.selected_) == [1, 2, 3, 4] for model in models)
    assert np.ptp(frequencies[1:]) < 0.1 < frequencies[1]


def test_edges_that_were_never_chosen_rank_by_their_own_score():
    colours, labels = colourings(telling=2)
    colours[:, 2] = labels
    model = ColourBayes(3, random_state=0).fit(colours[:, ::-1], labels)
    assert np.flatnonzero(model.frequencies_).tolist() == [37]
    assert set(model.selected_) == {37, 38, 39}


@pytest.mark.parametrize("top_edges", [5, "auto"])
def test_held_out_participants_change_nothing(top_edges):
    colours, labels = colourings(edges=60)
    train = np.arange(80) >= 10
    method = ColourBayes(top_edges, 20)
    before = method.bind(Data(colours))(batch(labels, train, True))
    colours[:5], labels[:10] = 9, 1
    after = method.bind(Data(colours))(batch(labels, train, True))
    np.testing.assert_array_equal(after.edge_scores, before.edge_scores)
    np.testing.assert_array_equal(after.details["selected_share"], before.details["selected_share"])
    np.testing.assert_array_equal(after.scores[..., 5:], before.scores[..., 5:])
    np.testing.assert_array_equal(after.scores[..., :5], 0)
    assert after.details["selected_share"].sum() in ([5] if top_edges == 5 else range(10, 51, 10))


def test_auto_takes_few_edges_if_few_tell_and_many_if_many_do():
    few, labels = colourings(edges=200, telling=2)
    many, _ = colourings(edges=200, telling=0)
    many = np.where(np.random.default_rng(0).random(many.shape) < 0.15, labels[:, None], many)
    sizes = [len(ColourBayes("auto", 30, 0).fit(c, labels).selected_) for c in (few, many)]
    assert sizes[0] <= 20 < sizes[1]


@given(st.integers(0, 999), st.integers(2, 25), st.integers(1, 40), st.sampled_from([1, 2, 128]))
def test_a_result_depends_only_on_its_own_row_of_the_batch(seed, n, edges, kinds):
    rng = np.random.default_rng(seed)
    colours = rng.integers(kinds, size=(n, edges)).astype(np.int8)
    labels = np.array([rng.permutation(np.arange(n) % 3 == 0) for _ in range(3)], dtype=np.int8)
    solve, train = ColourBayes("auto", 5).bind(Data(colours)), np.ones(n, dtype=bool)
    together, alone = solve(batch(labels, train)), solve(batch(labels[2], train))
    assert np.isfinite(together.scores).all()
    assert ((together.edge_scores >= 0) & (together.edge_scores <= 1)).all()
    np.testing.assert_array_equal(together.scores[2:], alone.scores)
    np.testing.assert_array_equal(together.edge_scores[2:], alone.edge_scores)


@pytest.mark.parametrize("through_bif", [False, True])
def test_the_exported_network_predicts_the_same(through_bif):
    from pgmpy.inference import VariableElimination
    from pgmpy.readwrite import BIFReader

    names = ["Insula_L – Insula_R", "Insula L; Insula R", "group", "1 {table}", "// variable", "左"]
    classes = ["young, 18-38", "default"]
    colours, labels = colourings(edges=6)
    model = ColourBayes(random_state=0).fit(colours, labels)
    network = model.to_pgmpy(names, classes)
    edges = list(network.successors("group"))
    if through_bif:
        network = BIFReader(string=model.to_bif(names, classes)).get_model()
    assert network.check_model()
    for row, score in zip(colours[:8], model.decision_function(colours[:8]), strict=True):
        seen = {name: f"colour{row[e]}" for name, e in zip(edges, model.selected_, strict=True)}
        belief = VariableElimination(network).query(["group"], seen, show_progress=False).values
        assert np.log(belief[1] / belief[0]) == pytest.approx(score)


def test_a_network_without_edges_is_written_with_its_class_alone():
    model = ColourBayes(random_state=0).fit(np.zeros((10, 2)), np.arange(10) % 2)
    text = model.to_bif(["a", "b"], ["x }; y", "x; y"])
    assert text.count("variable") == 1 and "{ x_y, x_y_2 }" in text and "table 0.5, 0.5" in text


def test_coupling_is_found_by_bmcp_and_not_by_logistic_regression():
    values, labels, planted = coupled_study(edges=30, planted=3)
    features = Features(values, modalities=2)
    analyses = [
        Analysis(features, ColourBayes(10), 5, steps_for("mixture")),
        Analysis(features, Logistic()),
    ]
    bmcp, logistic = Engine(Design.create(Term.factor(labels)), permutations=39).evaluate(analyses)
    assert bmcp.performance["balanced_accuracy"] > 0.8
    assert bmcp.performance["p_fwer"] <= 0.05
    np.testing.assert_array_equal(np.flatnonzero(bmcp.edges["p_fwer"] <= 0.05), planted)
    np.testing.assert_array_equal(bmcp.edges["selected_share"][planted], 1)
    assert logistic.performance["p_value"] > 0.05
    assert not (logistic.edges["p_fwer"][planted] <= 0.05).any()


def test_bmcp_predicts_new_participants_from_raw_values():
    values, labels, planted = coupled_study(240, 30)
    model = BMCP(2, top_edges=5, random_state=0).fit(values[:120], labels[:120])
    assert set(model.classifier_.selected_) == set(planted)
    assert model.score(values[120:], labels[120:]) > 0.85


def test_zero_is_absent_only_in_the_named_modality():
    values = np.random.default_rng(0).random((40, 4))
    values[:5, 0] = values[5:15, 3] = 0
    model = BMCP(2, "quantile", zero_is_absent=[1]).fit(values, np.arange(40) < 15)
    expected = [np.median(values[:, 0]), np.median(values[values[:, 3] > 0, 1])]
    np.testing.assert_allclose(model.colouring_.thresholds_[:, 0], expected)
    assert model.predict(values[5:15]).all()


def test_wrong_input_is_explained():
    with pytest.raises(DataError, match="whole numbers"):
        ColourBayes().fit([[0.5], [300]], [0, 1])
    with pytest.raises(UsageError, match="from 0 to 1"):
        BMCP(2, zero_is_absent=[2]).fit(np.eye(2), [0, 1])
    with pytest.raises(ValueError, match="top_edges"):
        ColourBayes(0).fit(np.eye(2), [0, 1])


@pytest.mark.parametrize("estimator", [BMCP(bootstraps=10), ColourBayes(bootstraps=10)], ids=repr)
def test_scikit_learn_checks(estimator):
    # This one check ignores an estimator's tags, and gives it negative fractions for colours.
    ignores_tags = {"check_decision_proba_consistency": "needs colours"}
    expected = ignores_tags if isinstance(estimator, ColourBayes) else {}
    check_estimator(estimator, expected_failed_checks=expected, on_skip=None)
