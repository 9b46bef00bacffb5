"""The data confirm who is related, and which row is which node."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

from bids_conn.connectomes.node_order import Anatomy
from bids_conn.errors import DataError
from bids_conn.io.atlases.loading import load_atlas
from bids_conn.io.store.node_tables import write_atlas
from tests.workflows.group.group_study import SmallStudy

COUNT = 116
WRONG_ORDERS = {
    "shifted down by 1": lambda nodes: np.roll(np.arange(COUNT), 1),
    "shifted up by 2": lambda nodes: np.roll(np.arange(COUNT), -2),
    "in alphabetical order": lambda nodes: np.argsort(nodes["name"].to_numpy()),
    "one hemisphere first": lambda nodes: np.argsort(
        nodes["hemisphere"].fillna("V").to_numpy(), kind="stable"
    ),
}


@pytest.fixture(scope="module")
def atlas():
    return load_atlas("AAL116")


def brain(nodes, rng):
    """Correlations that fall with distance, also from the mirror image."""
    points = nodes[[*"xyz"]].to_numpy()
    noise = np.triu(rng.normal(0, 0.08, (COUNT, COUNT)), 1)
    near = [np.exp(-cdist(points, points * [side, 1, 1]) / 25) for side in (1, -1)]
    return np.tanh(0.6 * near[0] + 0.4 * near[1] + noise + noise.T)


def imported(root, atlas, orders, **sidecar):
    study = SmallStudy.create(root, n=len(orders))
    study.remove("*relmat*")
    write_atlas(atlas, root / "out")
    rng = np.random.default_rng(0)
    for name, order in zip(study.ids, orders, strict=True):
        matrix = brain(atlas.nodes, rng)[np.ix_(order, order)]
        study.store(name, matrix, nodes=atlas.names, atlas=atlas.label, **sidecar)
    return study


@pytest.mark.parametrize("description", WRONG_ORDERS)
def test_a_wrong_order_is_found_and_named(atlas, description):
    order = WRONG_ORDERS[description](atlas.nodes)
    matrix, anatomy = brain(atlas.nodes, np.random.default_rng(0)), Anatomy(atlas.nodes)
    assert anatomy.better_order(matrix) is None
    rival = anatomy.better_order(matrix[np.ix_(order, order)])
    assert rival.description.startswith(description)
    np.testing.assert_array_equal(rival.nodes, order)


def test_in_a_sparse_matrix_it_is_enough_which_edges_exist(atlas):
    rng, anatomy = np.random.default_rng(0), Anatomy(atlas.nodes)
    weights = np.triu(rng.uniform(0.3, 0.6, (COUNT, COUNT)), 1)
    matrix = (weights + weights.T) * (cdist(*2 * [atlas.nodes[[*"xyz"]]]) < 50)
    assert anatomy.better_order(matrix) is None
    for description, wrong in WRONG_ORDERS.items():
        order = wrong(atlas.nodes)
        assert description in anatomy.better_order(matrix[np.ix_(order, order)]).description


def test_matrices_that_do_not_follow_nearness_raise_no_alarm(atlas):
    rng, anatomy, points = np.random.default_rng(0), Anatomy(atlas.nodes), atlas.nodes[[*"xyz"]]
    noise = np.triu(rng.normal(size=(COUNT, COUNT)), 1)
    blocks = [np.equal.outer(*2 * [np.arange(COUNT) // size]) for size in (4, 10, 29)]
    lengths, empty = cdist(points, points), np.zeros((COUNT, COUNT))
    for matrix in (lengths, empty, *(5 * each + noise + noise.T for each in (0, *blocks))):
        assert anatomy.better_order(matrix) is None


def test_the_group_level_refuses_a_wrong_order_unless_it_is_trusted(tmp_path, atlas, capsys):
    study = imported(tmp_path, atlas, 10 * [np.roll(np.arange(COUNT), -1)], NodeOrder="position")
    assert study.run("--target group --dry-run") == 65
    message = "shifted up by 1: row 1 is then Precentral_R, not Precentral_L"
    assert message in " ".join("".join(capsys.readouterr()).split())
    assert len(study.load("--trust-node-order").roster) == 10


def test_a_few_people_in_another_order_are_named(tmp_path, atlas):
    right, wrong = np.arange(COUNT), WRONG_ORDERS["in alphabetical order"](atlas.nodes)
    study = imported(tmp_path, atlas, [*8 * [right], wrong, wrong], NodeOrder="position")
    with pytest.raises(DataError, match="func matrices of sub-09, sub-10 seem to be in another"):
        study.load()


def test_names_that_the_files_hold_are_not_doubted(tmp_path, atlas):
    orders = 10 * [np.roll(np.arange(COUNT), 1)]
    assert imported(tmp_path, atlas, orders, NodeOrder="names", Denoise="imported").load().roster


def test_real_matrices_of_five_people(real_data, atlas):
    files = sorted((real_data / "abide" / "timeseries").glob("*.1D.gz"))[100:350:50]
    with np.errstate(invalid="ignore"):
        matrix = np.nanmean([np.corrcoef(np.loadtxt(path).T) for path in files], axis=0)
    anatomy = Anatomy(atlas.nodes)
    assert anatomy.better_order(matrix) is None
    for description, wrong in WRONG_ORDERS.items():
        order = wrong(atlas.nodes)
        assert description in anatomy.better_order(matrix[np.ix_(order, order)]).description


def related(root, shared, **columns):
    """Return 60 people, each with noise of their own and their row of ``shared`` edges."""
    study, rng = SmallStudy.create(root, n=60, **columns), np.random.default_rng(3)
    for name, own in zip(study.ids, shared, strict=True):
        upper = np.triu(0.1 * (own + rng.normal(size=(20, 20))), 1)
        study.store(name, np.tanh(upper + upper.T), nodes=[f"n{k}" for k in range(20)])
    return study


FAMILIES = np.random.default_rng(4).permutation(60) // 2
PATTERNS = np.random.default_rng(5).normal(size=(30, 20, 20))


@pytest.mark.parametrize("names", [700 + FAMILIES, [f"nest {k}" for k in FAMILIES]])
def test_relatives_are_found_whatever_their_column_is_called(tmp_path, names):
    study = related(tmp_path, 0.5 * PATTERNS[FAMILIES], room=np.arange(60) // 2, q17=names)
    family = study.load().adjustment.family
    assert family.name == "q17"
    np.testing.assert_array_equal(pd.factorize(family)[0], pd.factorize(FAMILIES)[0])
    assert study.load("--confounds none").adjustment.family is None


def test_people_of_one_age_or_scanned_on_one_day_are_no_relatives(tmp_path):
    sites = FAMILIES % 3
    shared = FAMILIES[:, None, None] / 15 * PATTERNS[0] + PATTERNS[1 + sites]
    study = related(tmp_path, shared, months=100 + FAMILIES, site=sites)
    assert study.load().adjustment.family is None
