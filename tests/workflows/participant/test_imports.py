"""``--timeseries`` and ``--matrices``, from templates to stored matrices."""

import numpy as np
import pandas as pd
import pytest

from bids_conn.errors import DataError, MissingInputError, NothingSelectedError, UsageError
from bids_conn.io.store.matrices import find_matrices, read_matrix
from bids_conn.io.store.node_tables import read_nodes
from tests.workflows.participant.participant_study import run, write_series


def test_abide_series_take_an_atlas_s_names_only_when_it_is_given(tmp_path, real_data):
    options = {
        "bids_dir": real_data / "abide",
        "timeseries": "timeseries/sub-{subject}.1D.gz",
        "participant_label": ("0050004",),
    }
    run(tmp_path, **options)
    named, unnamed = run(tmp_path, atlas=("AAL116",), **options)
    assert (read_matrix(named)[0][0], read_matrix(unnamed)[0][0]) == ("Precentral_L", "2001")
    assert unnamed.atlas == "imported"
    # This participant has a constant region, which pandas too leaves missing.
    expected = pd.read_csv(real_data / "abide/timeseries/sub-0050004.1D.gz", sep="\t").corr()
    np.testing.assert_allclose(read_matrix(named)[1], expected, atol=1e-9)


def test_the_multiple_sclerosis_matrices(tmp_path, real_data):
    folder = real_data / "ms_barcelona"
    stored = run(
        tmp_path,
        bids_dir=folder,
        matrices=tuple((name, name + "/{subject}.csv.gz") for name in ("FA", "RS")),
        matrix_kind=(("RS", "correlation"),),
        nodes=folder / "nodes.csv",
        participant_label=("0001",),
    )
    assert [(s.connectome, s.kind) for s in stored] == [("FA", "weights"), ("RS", "correlation")]
    for matrix in stored:
        expected = np.loadtxt(folder / matrix.connectome / "0001.csv.gz", delimiter=",")
        np.testing.assert_allclose(read_matrix(matrix)[1], expected, atol=1e-12)
    first = read_nodes(tmp_path / "out", stored[0]).iloc[0]
    assert (first["name"], first["hemisphere"]) == ("ctx.lh.caudalanteriorcingulate", "L")


def test_a_matrix_of_another_size_fails_alone(tmp_path):
    (tmp_path / "in").mkdir()
    for label, size in zip("abcd", (3, 4, 4, 4), strict=True):
        np.save(tmp_path / f"in/{label}.npy", np.ones((size, size)))
    with pytest.raises(DataError, match=r"a\.npy has 3 nodes, but the usual file .* has 4"):
        run(tmp_path, matrices=(("m", "{subject}.npy"),))
    assert len(find_matrices(tmp_path / "out")) == 3


def test_fsl_matrices_are_divided_by_waytotal_for_everyone_or_fail(tmp_path):
    for label in "ab":
        (tmp_path / "in" / label).mkdir(parents=True)
        (tmp_path / f"in/{label}/fdt_network_matrix").write_text(
            "0  8  2  \n5  0  0  \n0  0  0  \n"
        )
    (tmp_path / "in/a/waytotal").write_text("10\n20\n0\n")
    with pytest.raises(DataError, match="b/waytotal does not exist"):
        run(tmp_path, matrices=(("dwi", "{subject}/fdt_network_matrix"),))
    (stored,) = find_matrices(tmp_path / "out")
    np.testing.assert_allclose(
        read_matrix(stored)[1], [[0, 0.525, 0.1], [0.525, 0, 0], [0.1, 0, 0]]
    )


def test_another_kind_replaces_the_stored_matrix(tmp_path):
    (tmp_path / "in").mkdir()
    np.savetxt(tmp_path / "in/a.txt", np.ones((3, 3)))
    run(tmp_path, matrices=(("m", "{subject}.txt"),))
    stored = run(tmp_path, matrices=(("m", "{subject}.txt"),), matrix_kind=(("m", "counts"),))
    assert [matrix.kind for matrix in stored] == ["counts"]


def test_templates_hold_sessions_runs_and_prefixes(tmp_path):
    write_series(tmp_path, ["01_ses-pre_1", "01_ses-post_1", "02_ses-pre_2"])
    template = f"{tmp_path}/in/{{subject}}_{{session}}_{{run}}.txt"
    stored = run(tmp_path, timeseries=template, session_label=("pre",))
    assert [s.path.name[:20] for s in stored] == ["sub-01_ses-pre_run-1", "sub-02_ses-pre_run-2"]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"timeseries": "sub-a.txt"}, UsageError, "must hold"),
        ({"timeseries": "sub-{subjet}.txt"}, UsageError, "Did you mean '{subject}'"),
        ({"timeseries": "{subject}.csv"}, MissingInputError, "No file matches"),
        ({"timeseries": "sub-{subject}.txt"}, UsageError, "would both be sub-b1"),
        ({"participant_label": ("z",)}, NothingSelectedError, "There are: sub-1"),
        ({"participant_label": ("1", "z")}, DataError, "sub-z: No input"),
        ({"atlas": ("AAL90",)}, DataError, "5 nodes, but the atlas AAL90 has 90"),
        ({"atlas": ("AAL90", "AAL116")}, UsageError, "one set of nodes"),
        ({"matrix_kind": (("x", "counts"),)}, UsageError, "--matrices does not"),
    ],
)
def test_mistakes_get_a_remedy(tmp_path, options, error, message):
    write_series(tmp_path, ["b_1", "b1"])
    with pytest.raises(error, match=message):
        run(tmp_path, **{"timeseries": "sub-b_{subject}.txt", **options})
