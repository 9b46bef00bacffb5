"""Reordered or respelled people and nodes give the same matrices, or a refusal."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from bids_conn.errors import BidsConnError
from bids_conn.io.store.matrices import find_matrices, read_matrix
from bids_conn.settings import ImportSettings
from bids_conn.workflows.participant.importing import plan_imports
from tests.workflows.participant import named_formats as named
from tests.workflows.participant.participant_study import settings_for

NODES = ["lh-pole-1", "lh-pole-2", "lh-belt-10", "rh-pole-1", "rh-core-3"]
LABELS = [4, 9, 12, 30, 31]
PEOPLE = ["7", "12", "305"]
SERIES = np.random.default_rng(3).normal(size=(3, 24, 5)).cumsum(axis=1)
R = np.array([np.corrcoef(each.T) for each in SERIES]).round(4)


def padded(name):
    return re.sub(r"\d+", lambda digits: digits[0].zfill(4), name)


NODE_SPELLINGS = [
    str,
    str.upper,
    padded,
    lambda name: name.replace("-", "."),
    lambda name: padded(name).title().replace("-", "_"),
]
ID_SPELLINGS = [str, padded, "sub-{}".format, lambda name: f"Sub_{padded(name)}"]

few = settings(max_examples=5, phases=[Phase.generate])
node_orders, people_orders = st.permutations(range(5)), st.permutations(range(3))
spellings = st.tuples(node_orders, st.sampled_from(NODE_SPELLINGS))


def imported(root, template, is_series=False, **options):
    """Return each person's matrix by node name, or None if anyone is refused."""
    source = {"timeseries": template} if is_series else {"matrices": (("m", template),)}
    try:
        plan = plan_imports(settings_for(root, **source, **options).only(ImportSettings))
        for job in plan.jobs:
            job.run(root / "out")
    except BidsConnError:
        return None
    read = {each.participant: read_matrix(each) for each in find_matrices(root / "out")}
    return {who: named.frame(matrix, names) for who, (names, matrix) in read.items()}


def new_study(factory):
    root = factory.mktemp("identity")
    for name in ("in", "out"):
        (root / name).mkdir()
    pd.DataFrame({"index": LABELS, "name": NODES}).to_csv(root / "nodes.csv", index=False)
    return root


def write_people(root, form, is_series, orders, names):
    ending, write = form
    for k, (person, order) in enumerate(zip(PEOPLE, orders, strict=True)):
        values = SERIES[k][:, order] if is_series else R[k][np.ix_(order, order)]
        write(root / "in" / f"{person}{ending}", values, [names[k][node] for node in order])
    return "{subject}" + ending


def assert_right(found, names=NODES):
    assert found is not None, "a plain respelling was refused"
    edges = ~np.eye(5, dtype=bool)
    own = {str(int(re.sub(r"\D", "", who))): matrix for who, matrix in found.items()}
    assert sorted(own) == sorted(PEOPLE)
    for person, expected in zip(PEOPLE, R, strict=True):
        assert sorted(own[person]) == sorted(names)
        values = own[person].loc[names, names].to_numpy()
        np.testing.assert_allclose(values[edges], expected[edges], atol=1e-4)


NAMED = [pytest.param(form, False, id=name) for name, form in named.NAMED_MATRICES.items()]
NAMED += [pytest.param(form, True, id=f"series: {n}") for n, form in named.NAMED_SERIES.items()]


@pytest.mark.parametrize(("form", "is_series"), NAMED)
@few
@given(files=st.tuples(spellings, spellings, spellings), has_list=st.booleans())
def test_files_that_respell_and_reorder_their_nodes_give_the_same_matrices(
    tmp_path_factory, form, is_series, files, has_list
):
    root = new_study(tmp_path_factory)
    names = [[*map(spell, NODES)] for _, spell in files]
    template = write_people(root, form, is_series, [order for order, _ in files], names)
    found = imported(root, template, is_series, nodes=root / "nodes.csv" if has_list else None)
    assert_right(found, NODES if has_list else names[PEOPLE.index(min(PEOPLE))])


@pytest.mark.parametrize(("form", "is_series"), NAMED)
@few
@given(order=node_orders, style=st.sampled_from(["{}", "{:03d}", "X{}", "V{}", "other{}"]))
def test_label_values_and_foreign_names_give_the_same_matrices_or_a_refusal(
    tmp_path_factory, form, is_series, order, style
):
    root = new_study(tmp_path_factory)
    names = [style.format(label) for label in LABELS]
    template = write_people(root, form, is_series, [order] * 3, [names] * 3)
    found = imported(root, template, is_series, nodes=root / "nodes.csv")
    if found is not None or style == "{}":
        assert_right(found)


@pytest.mark.parametrize("is_series", [False, True])
@pytest.mark.parametrize("form", named.UNNAMED)
@few
@given(order=node_orders, spell=st.sampled_from(ID_SPELLINGS))
def test_files_without_names_follow_the_list_of_nodes(
    tmp_path_factory, form, is_series, order, spell
):
    root = new_study(tmp_path_factory)
    (root / "nodes.txt").write_text("\n".join(NODES[node] for node in order))
    template = write_people(root, named.UNNAMED[form], is_series, [order] * 3, [NODES] * 3)
    options = {"nodes": root / "nodes.txt", "participant_label": tuple(map(spell, PEOPLE))}
    assert_right(imported(root, template, is_series, **options))


@pytest.mark.parametrize("form", named.STACKS_WITH_IDS)
@few
@given(
    nodes=spellings,
    held=people_orders,
    listed=people_orders,
    spells=st.tuples(st.sampled_from(ID_SPELLINGS), st.sampled_from(ID_SPELLINGS)),
)
def test_a_stack_follows_its_own_ids_and_refuses_other_people_s(
    tmp_path_factory, form, nodes, held, listed, spells
):
    root, (ending, write), (order, spell) = (
        new_study(tmp_path_factory),
        named.STACKS_WITH_IDS[form],
        nodes,
    )
    names, ids = [spell(NODES[k]) for k in order], [spells[0](PEOPLE[k]) for k in held]
    write(root / f"in/all{ending}", R[np.ix_(held, order, order)], names, ids)
    options = {"nodes": root / "nodes.csv", "stack_ids": root / "ids.txt"}
    listed = [spells[1](PEOPLE[k]) for k in listed]
    (root / "ids.txt").write_text("\n".join(listed))
    assert_right(imported(root, f"all{ending}", **options))
    (root / "ids.txt").write_text("\n".join([*listed[1:], "99"]))
    assert imported(root, f"all{ending}", **options) is None


@pytest.mark.parametrize("is_series", [False, True])
@few
@given(
    held=people_orders,
    spell=st.sampled_from(ID_SPELLINGS),
    header=st.sampled_from(["Participant ID", "SUBJECT", "src_subject_id", "eid"]),
    counter=st.sampled_from(["record_id", "ID", ""]),
)
def test_a_stack_without_ids_follows_the_table_s_ids_and_not_its_row_numbers(
    tmp_path_factory, is_series, held, spell, header, counter
):
    root = new_study(tmp_path_factory)
    np.save(root / "in/all.npy", (SERIES if is_series else R)[held])
    table = pd.DataFrame({counter: [1, 2, 3], header: [spell(PEOPLE[k]) for k in held]})
    table.to_csv(root / "ids.csv", index=False)
    options = {"nodes": root / "nodes.csv", "stack_ids": root / "ids.csv"}
    assert_right(imported(root, "all.npy", is_series, **options))
