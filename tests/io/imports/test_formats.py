"""Stacks, their ids, edge lists, and files that are none of these."""

import gzip
import pickle

import h5py
import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat

from bids_conn.errors import DataError, UsageError
from bids_conn.io.imports.axes import has_time_across
from bids_conn.io.imports.node_rows import Naming
from bids_conn.io.imports.source import Source
from bids_conn.io.imports.stacks import read_stack_ids, split_stack
from bids_conn.io.tables import numeric
from bids_conn.runtime import limits
from tests.io.imports.by_path import import_matrix, import_series

FIVE = Naming(5, "the atlas", tuple("abcde"), (1, 2, 3, 4, 5))


@pytest.fixture
def saved(tmp_path):
    def save(content, name="file.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    ("text", "file", "variable", "nodes"),
    [
        ("a/{subject}.mat", "a/{subject}.mat", "", None),
        ("a/{subject}.mat:s.fc", "a/{subject}.mat", "s.fc", None),
        ("{subject}.txt:1-116", "{subject}.txt", "", (1, 116)),
        ("all.mat:Z:117-228", "all.mat", "Z", (117, 228)),
        ("run:a/{subject}:rest.txt", "run:a/{subject}:rest.txt", "", None),
    ],
)
def test_a_template_may_name_a_variable_and_nodes(text, file, variable, nodes):
    source = Source.parse(text)
    assert (str(source.path), source.variable, source.nodes) == (file, variable, nodes)


@given(st.integers(2, 7), st.integers(2, 7), st.integers(0, 2), st.booleans())
def test_a_stack_is_split_by_person_whichever_way_it_lies(people, nodes, axis, flattened):
    """Also where there are as many people as nodes, or as cells in a matrix."""
    halves = np.random.default_rng(0).random((people, nodes, nodes))
    everyone = halves + halves.transpose(0, 2, 1)
    stack = everyone.reshape(people, -1) if flattened else everyone
    stack = np.moveaxis(stack, 0, min(axis, stack.ndim - 1))
    assert np.array_equal(
        split_stack(Source("x", people=people), stack, of_matrices=True), everyone
    )


@pytest.mark.parametrize(
    "text",
    [
        "100307\n07\nB2\n",
        "\ufeffsub-100307\r\n\r\nsub-07\r\nSUB-B2\r\n",
        "1.0030700e+05\n07\nB_2",
        "100307, 07, B2",
        "100307 07 B2",
        "subject,id,FILE_ID\n1,100307,x_a\n2,07,x_b\n3,B2,x_c\n",
        "# in the order of the stack\nSubjects\n100307.0\n07\nB2\n",
        "Our study;;\nage;Subject ID;visit\n3;100307;1\n4;07;2\n5;B2;1\n;;\n",
    ],
)
def test_ids_as_people_save_them(saved, text):
    assert read_stack_ids(saved(text)) == [{"sub": label} for label in ("100307", "07", "B2")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a\nb\na\n", "lists sub-a more than once"),
        ("a\nn/a\nb\n", "a row without an id"),
        ("1,a\n2,b\n", "a column headed participant_id"),
        ("", "one id a line"),
        ("age,patient\n31,0\n45,1\n52,1\n", "has no column of ids"),
    ],
)
def test_ids_that_leave_doubt_are_refused(saved, text, message):
    with pytest.raises(DataError, match=message):
        read_stack_ids(saved(text))


#: The node c has no edge.
EDGES = [(0, 1, 5), (1, 3, 7), (0, 3, 2), (4, 0, 1), (3, 4, 9), (1, 4, 3)]


def listed(row, names="abcde", edges=EDGES):
    return "".join(row.format(names[a], names[b], value) + "\n" for a, b, value in edges)


@pytest.mark.parametrize(
    ("text", "column"),
    [
        (listed("{},{},{}"), ""),
        ("From\tTo\tCount\n" + listed("{0}\t{1}\t{2}\n{1}\t{0}\t{2}", "ABCDE"), ""),
        (listed("{} {} {}", "12345"), ""),
        ("count,,node_a,node_b\n" + listed("{2},,{0},{1}", "12345"), ""),
        ("# i j w\n" + listed("{:e} {:e} {:e}", range(5)), ""),
        ("My edges;;;\ni;j;length;n\n" + listed("{};{};0,5;{}", "12345"), ":N"),
    ],
)
def test_an_edge_that_is_not_listed_is_zero(saved, text, column):
    names, matrix, _ = import_matrix(f"{saved(text)}{column}", "counts", FIVE)
    assert names == list("abcde") and np.count_nonzero(matrix) == 2 * len(EDGES)
    assert all(matrix[a, b] == matrix[b, a] == value for a, b, value in EDGES)


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        (listed("{} {} {}", "12034"), DataError, "could count from 0 or from 1"),
        (listed("{} {} {}", "12349"), DataError, "from 1 to 9, which do not fit"),
        (listed("{},{},{}", "abcdx"), DataError, "names x, which the atlas does not have"),
        ("c,a,oops\n" + listed("{},{},{}"), DataError, "has 'oops' in row 1"),
        (listed("{},{},{}") + "Total,,27", DataError, "names no two nodes: Total"),
        (listed("{},{},{}") + "a,b,6", DataError, "the edge a to b more than once"),
        (listed("{},{},{}") + "b,a,6", DataError, "neither symmetric nor triangular"),
        ("i,j,n,mm\n" + listed("{},{},{},1"), UsageError, r"2 columns of values .*\.csv:n"),
    ],
)
def test_edge_lists_that_leave_doubt_are_refused(saved, text, error, message):
    with pytest.raises(error, match=message):
        import_matrix(saved(text), "weights", FIVE)


def test_a_table_of_another_atlas_is_not_turned_round():
    """Its 12 volumes are as many as the atlas has nodes."""
    series = np.random.default_rng(0).standard_normal((12, 40))
    for axis, is_turned in ((0, False), (1, True)):
        centred = numeric.Numbers(series - series.mean(axis, keepdims=True), time_axis="either")
        assert has_time_across(centred, Naming(12, "the atlas")) == is_turned


def dense_cifti(path):
    axes = nib.cifti2.cifti2_axes
    models = axes.BrainModelAxis.from_surface([0, 1], 2, "CortexLeft")
    nib.Cifti2Image(np.ones((3, 2)), (axes.SeriesAxis(0, 1, 3), models)).to_filename(path)


def cifti_1(path):
    dense_cifti(path)
    path.write_bytes(path.read_bytes().replace(b'Version="2', b'Version="1'))


def cut_matlab(path):
    savemat(path, {"a": np.eye(40)})
    path.write_bytes(path.read_bytes()[:900])


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("a.h5", lambda p: h5py.File(p, "w").close(), r"is an HDF5 file\. Give UTF-8 text"),
        ("a.pkl", lambda p: p.write_bytes(pickle.dumps(np.eye(3))), "is a Python pickle"),
        ("a.rds", lambda p: p.write_bytes(gzip.compress(b"X\n\0\0\0\3")), "is a data file of R"),
        ("a.nii.gz", nib.Nifti1Image(np.ones((2, 2, 2)), None).to_filename, "is a brain image"),
        ("a.bin", np.eye(3).tofile, "a binary file of no known kind"),
        ("a.dtseries.nii", dense_cifti, "a dense CIFTI file"),
        ("a.ptseries.nii", cifti_1, "CIFTI-1 format. Upgrade it: wb_command"),
        ("a.ptseries.nii", lambda p: p.write_bytes(b"\0" * 900), "no CIFTI header"),
        ("a.mat", cut_matlab, "cannot be read as a MATLAB file"),
        ("a.mat", lambda p: savemat(p, {"a": "text", "b": [1, 2]}), "has no variable with"),
        ("a.csv", lambda p: p.write_text("1,2\n2,1", encoding="utf-16"), "not UTF-8"),
    ],
)
def test_other_files_are_told_what_they_are(tmp_path, name, write, message):
    write(tmp_path / name)
    for read in (import_series, lambda path: import_matrix(path, "weights")):
        with pytest.raises(DataError, match=message):
            read(tmp_path / name)


def test_fsl_s_text_may_be_called_mat(saved):
    assert import_matrix(saved("0 2\n2 0\n", "a.mat"), "weights")[1].tolist() == [[0, 2], [2, 0]]


def test_a_variable_past_the_limit_is_refused_by_its_header(tmp_path, monkeypatch):
    savemat(tmp_path / "a.mat", {"zeros": np.zeros((300, 300))}, do_compression=True)
    monkeypatch.setattr(limits, "MAX_TABLE_BYTES", 10**5)
    monkeypatch.setattr("pymatreader.read_mat", None)
    with pytest.raises(DataError, match="the limit for a table"):
        import_matrix(tmp_path / "a.mat", "weights")


@given(
    st.sampled_from(["\t", ",", ";", " "]),
    st.booleans(),
    st.booleans(),
    st.sampled_from(["", "n/a", "NA", "0,5", "-inf", "\N{MINUS SIGN}3", "x"]),
    st.sampled_from(["%.0f", "%.3f", "%.6e"]),
)
def test_the_quick_reader_agrees_with_the_careful_one(
    tmp_path_factory, separator, header, index, late_cell, digits
):
    names = [f"área {k}" for k in range(20)]
    table = pd.DataFrame(np.random.default_rng(0).uniform(1, 99, (20, 20)), names, names)
    cells = table.map(lambda value: digits % value)
    cells.iloc[17, 3] = late_cell or cells.iloc[17, 3]
    path = tmp_path_factory.mktemp("quick") / "table"
    cells.to_csv(path, sep=separator, header=header, index=index)

    def read():
        try:
            table = numeric.read_numbers(path)
        except DataError as error:
            return str(error)
        return table.values.tobytes(), table.columns, table.rows

    quick = read()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(numeric, "_read_plain", lambda *_: None)
        assert quick == read()
