"""Series, matrices and node names as other programs and people write them."""

import numpy as np
import pandas as pd
import pytest

from bids_conn.errors import DataError
from bids_conn.io.atlases.nodes import read_node_names
from bids_conn.io.imports.node_rows import Naming
from bids_conn.runtime import limits
from tests.io.imports.by_path import import_matrix, import_series

NAMES = ["左岛叶", "b_R", "c", "d", "e"]
NUMBERS = ["1", "2", "3", "4", "5"]
SERIES = pd.DataFrame(np.random.default_rng(0).standard_normal((12, 5)).round(4), columns=NAMES)
MATRIX = SERIES.corr().round(4)


def bare(frame, **options):
    return frame.to_csv(**{"header": False, "index": False, **options})


def numbered(frame):
    return pd.DataFrame(frame.to_numpy())


SPELLINGS = {
    "bare": (bare, NUMBERS),
    "spaces": (lambda f: bare(f, sep=" ").replace(" ", "   "), NUMBERS),
    "spaces and decimal commas": (lambda f: bare(f, sep=" ", decimal=","), NUMBERS),
    "comment": (lambda f: "# made by: a, b and c on day 1\n" + bare(f), NUMBERS),
    "title": (lambda f: "Study 1,,,,\n,,,,\n" + bare(f), NUMBERS),
    "positions": (lambda f: numbered(f).to_csv(index=False), NUMBERS),
    "positions on both sides": (lambda f: numbered(f).to_csv(), NUMBERS),
    "an index alone": (lambda f: numbered(f).to_csv(header=False), NUMBERS),
    "header": (lambda f: f.to_csv(index=False, sep="\t"), NAMES),
    "header and index": (lambda f: f.to_csv(), NAMES),
    "R": (lambda f: f.to_csv(sep=" ", index_label=False, quoting=2), NAMES),
    "NumPy": (lambda f: "# " + f.to_csv(sep=" ", index=False), NAMES),
    "Excel": (lambda f: "My data\r\n" + f.to_csv(sep=";", decimal=",") + ";;;;;\r\n", NAMES),
}


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "file").write_text(text, encoding="utf-8")
        return tmp_path / "file"

    return save


def naming(names, indices=None):
    return Naming(len(names), "the atlas", tuple(names), indices or tuple(range(1, len(names) + 1)))


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_numbers(saved, spelling):
    spell, expected = SPELLINGS[spelling]
    names, series = import_series(saved(spell(SERIES)))
    assert (names, series.tolist()) == (expected, SERIES.to_numpy().tolist())
    names, matrix, _ = import_matrix(saved(spell(MATRIX)), "correlation")
    assert (names, matrix.tolist()) == (expected, MATRIX.to_numpy().tolist())


@pytest.mark.parametrize("missing", ["", "n/a"])
def test_a_missing_first_node_keeps_its_place(saved, missing):
    series = SERIES.assign(**{NAMES[0]: np.nan})
    text = series.to_csv(index=False, na_rep=missing)
    np.testing.assert_array_equal(import_series(saved(text))[1], series)
    text = series.corr().to_csv(na_rep=missing)
    np.testing.assert_array_equal(import_matrix(saved(text), "correlation")[1], series.corr())


def test_nodes_are_matched_by_name_where_the_file_has_the_names(saved):
    path = saved(MATRIX.iloc[[1, 0, 2, 4, 3], ::-1].rename(columns=str.upper).to_csv())
    np.testing.assert_array_equal(import_matrix(path, "weights", naming(NAMES))[1], MATRIX)
    with pytest.raises(DataError, match="names E, which the atlas does not have; it has other"):
        import_matrix(path, "weights", naming([*NAMES[:4], "other"]))


@pytest.mark.parametrize("triangle", [np.triu, np.tril])
@pytest.mark.parametrize("empty", [0, np.nan])
def test_a_triangle_is_mirrored_without_doubling_the_diagonal(saved, triangle, empty):
    half = MATRIX.where(triangle(np.ones((5, 5), bool)), empty)
    path = saved(bare(half, na_rep="nan"))
    np.testing.assert_array_equal(import_matrix(path, "weights")[1], MATRIX)


def test_a_first_row_is_dropped_only_if_it_is_plainly_that_of_unassigned_streamlines(saved):
    counts, nodes = np.triu(np.arange(36.0).reshape(6, 6) + 20, 1), naming(list("abcde"))
    with pytest.raises(DataError, match="has 6 nodes, but the atlas has 5"):
        import_matrix(saved(bare(pd.DataFrame(counts))), "counts", nodes)
    counts[0, 1:] += 200
    assert (
        import_matrix(saved(bare(pd.DataFrame(counts))), "counts", nodes)[1][0, 1] == counts[1, 2]
    )


@pytest.mark.parametrize("first", [[3, 1, 4, 5, 2], [12, 13, 14, 15, 16]])
def test_a_few_counts_that_look_like_labels_are_no_header(saved, first):
    counts = np.full((6, 6), 7)
    counts[0] = counts[:, 0] = [0, *first]
    np.testing.assert_array_equal(
        import_matrix(saved(bare(pd.DataFrame(counts))), "counts")[1], counts
    )


def test_mrtrix_tables(real_data):
    folder, nodes = real_data / "samples/structural/mrtrix", naming([f"n{k}" for k in range(100)])
    expected = np.loadtxt(folder / "connectome_symmetric_zerodiag.csv", delimiter=",")
    for name in ("default.csv", "keep_unassigned.txt", "keep_unassigned.txt:2-101"):
        matrix = import_matrix(folder / f"connectome_{name}", "counts", nodes)[1]
        assert np.triu(matrix).sum() == 205
        np.testing.assert_array_equal(matrix - np.diag(matrix.diagonal()), expected)


@pytest.mark.parametrize("unassigned", [0, 1])
def test_mrtrix_rows_of_unused_labels_are_dropped(saved, unassigned):
    labels = np.arange(1 - unassigned, 7)
    labels = np.where(np.isin(labels, (1, 4, 6)), labels, 9 * (labels == 0))
    text = "# command_history: tck2connectome in out\n" + bare(
        pd.DataFrame(np.triu(np.outer(labels, labels)))
    )
    matrix = import_matrix(saved(text), "counts", naming("abc", (1, 4, 6)))[1]
    np.testing.assert_array_equal(matrix, np.outer([1, 4, 6], [1, 4, 6]))


def test_an_infinite_diagonal_of_fisher_z_is_harmless(saved):
    matrix = import_matrix(saved("inf 1.5\n1.5 inf\n"), "weights")[1]
    assert matrix.tolist() == [[0, 1.5], [1.5, 0]]


@pytest.mark.parametrize(
    ("text", "kind", "message"),
    [
        ("0 1 5\n2 0 1\n3 1 0", "weights", "neither symmetric nor triangular"),
        ("0 1.5\n1.5 0", "correlation", "not correlations"),
        ("0 -1\n-1 0", "counts", "negative"),
        ("0 0\n0 0", "counts", "no connection"),
        ("0 1 5\n1 0 1\n5 1", "weights", "Row 3 .* cut short"),
        ("0 1 5\n1 0 1", "weights", "must be square"),
        ("0 1 5\n1 0 x\n5 1 0", "weights", "'x' in row 2, column 3"),
        ("0;1,234\n1,234;0", "counts", "thousands or decimals"),
        ("17;1.234\n1.234;0", "counts", "thousands or decimals"),
        ("a,a\n0,1\n1,0", "weights", "same name"),
        ("0 1 1 1\n1 0 1 1\n1 1 0 1\n1 1 1 0", "weights", "limit is 3"),
    ],
)
def test_bad_matrices_get_their_cause(saved, monkeypatch, text, kind, message):
    monkeypatch.setattr(limits, "MAX_NODES", 3)
    with pytest.raises(DataError, match=message):
        import_matrix(saved(text), kind)


def test_bad_series_get_their_cause(saved):
    with pytest.raises(DataError, match="5 rows, one for each node"):
        import_series(saved(bare(SERIES.T)), naming(NAMES))
    with pytest.raises(DataError, match="some volumes of the nodes c"):
        import_series(saved(SERIES.assign(c=SERIES["c"].shift()).to_csv(index=False)))


@pytest.mark.parametrize(
    "text",
    [
        "Left a\nb\nc\n",
        "\ufeffName\r\nLeft a\r\n\r\nb\r\nc",
        "Left a,b,c",
        "Our atlas\nid;Name;lobe\n1;Left a;x\n2;b;y\n3;c;z",
        ",number,anatomy\n0,1,Left a\n1,2,b\n2,3,c",
        "label\tanatomy\n1\tLeft a\n2\tb\n3\tc",
        '1 "Left a"\n2 b\n3 c',
    ],
)
def test_node_names(saved, text):
    assert list(read_node_names(saved(text))["name"]) == ["Left a", "b", "c"]


def test_node_tables_with_coordinates_or_with_ambiguous_names(saved):
    nodes = read_node_names(saved("name,x,y,z,network\na,1,2,3,DMN\nb,4,5,6,n/a"))
    assert nodes.loc[0, ["x", "z", "network"]].tolist() == [1, 3, "DMN"]
    with pytest.raises(DataError, match="2 columns of text"):
        read_node_names(saved("short,long\na,aa\nb,bb"))
