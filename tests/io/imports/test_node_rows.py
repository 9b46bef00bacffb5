"""Which row of an imported file is which node, and which way round series are."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter1d

from bids_conn.errors import DataError
from bids_conn.io.atlases.nodes import read_label_table, read_node_names
from bids_conn.io.imports.axes import looks_transposed
from bids_conn.io.imports.node_rows import Naming
from bids_conn.io.tables import numeric
from tests.io.imports.by_path import import_matrix, import_series
from tests.workflows.participant.participant_study import run

#: Regions 2, 3 and 7, as each program lists them.
LOOKUP_TABLES = {
    "freesurfer.txt": "#No. Label Name:  R G B A\n\n0  Unknown 0 0 0 0\n2  aa  9 9 9 0\n"
    "3  b-b 8 8 8 0  # note\n7  c_c 7 7 7 0\n",
    "mrtrix.txt": "# A table, with commas\n0 ??? Unknown 0 0 0 0\n2  L.A  aa  1 2 3 255\n"
    "3  L.B  b-b  1 2 3 255\n3  L.B  b-Proper 1 2 3 255\n7  R.C  c_c  1 2 3 255\n",
    "itk.label": '####\n# IDX -R- -G- -B- -A-- VIS MSH LABEL\n 0 0 0 0 0 0 0 "Clear Label"\n'
    ' 2 255 0 0 1 1 1 "aa"\n 3 0 255 0 0.5 1 1 "b-b"\n 7 0 0 255 1 1 1 "c_c"\n',
    "fsleyes.lut": "2 0.1 0.2 0.3 aa\n3 1.0 0.0 0.0 b-b\n7 0 0 1 c_c\n",
    "workbench.txt": "aa\n2 255 0 0 255\nb-b\n3 0 255 0 255\nc_c\n7 0 0 255 255\n",
    "spm.txt": "AA\taa\t0002\nBB\tb-b\t0003\nCC\tc_c\t0007\n",
    "mricron.txt": "2 aa 2001\r\n3 b-b 2002\r\n7 c_c 2101\r\n",
    "fsl.xml": '<?xml version="1.0" encoding="ISO-8859-1"?>\n<atlas><header><type>Probabalistic'
    '</type></header><data><label index="1" x="1">aa</label><label index="2">b-b</label>'
    '<label index="6">c_c</label></data></atlas>',
    "spm.xml": "<atlas><data><label><index>2</index><name>aa</name></label><label><index>3</index>"
    "<name>b-b</name></label><label><index>7</index><name>c_c</name></label></data></atlas>",
    "bids.tsv": "index\tname\tcolor\n0\tBackground\t#000000\n2\taa\t#ff0000\n3\tb-b\t#00ff00\n"
    "7\tc_c\t#0000ff\n",
}


def naming(labels):
    return Naming(len(labels), "the table", tuple(f"r{k}" for k in labels), tuple(labels))


def saved(folder, values):
    np.savetxt(folder / "values.txt", values)
    return folder / "values.txt"


@pytest.mark.parametrize("name", LOOKUP_TABLES)
@pytest.mark.parametrize("read", [read_node_names, read_label_table])
def test_every_program_s_lookup_table_names_nodes_and_atlases(tmp_path, name, read):
    (tmp_path / name).write_text(LOOKUP_TABLES[name])
    nodes = read(tmp_path / name)
    assert dict(zip(nodes["index"], nodes["name"], strict=True)) == {2: "aa", 3: "b-b", 7: "c_c"}


def test_freesurfer_s_whole_table_names_the_labels_in_a_header(tmp_path, real_data):
    series = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 3)), columns=[1001, 17, 53])
    (tmp_path / "in").mkdir()
    series.to_csv(tmp_path / "in/01.csv", index=False)
    table = real_data / "samples/atlases/FreeSurferColorLUT.txt"
    (stored,) = run(tmp_path, timeseries="{subject}.csv", nodes=table)
    matrix = pd.read_csv(stored.path, sep="\t", index_col=0)
    assert list(matrix) == ["Left-Hippocampus", "Right-Hippocampus", "ctx-lh-bankssts"]
    assert matrix.iloc[0, 2] == pytest.approx(series[17].corr(series[1001]))


@pytest.mark.parametrize("text", ["index,name\n3,c\n1,a\n2,b\n", "index,name\n0,a\n1,b\n2,c\n"])
def test_an_index_that_counts_the_nodes_gives_their_order(tmp_path, text):
    (tmp_path / "nodes.csv").write_text(text)
    nodes = read_node_names(tmp_path / "nodes.csv")
    assert (list(nodes["index"]), list(nodes["name"])) == ([1, 2, 3], list("abc"))


@given(
    labels=st.sets(st.integers(1, 14), min_size=5).map(sorted),
    lost=st.integers(0, 2),
    unassigned=st.booleans(),
)
@example(labels=[1, 11, 12, 13, 14], lost=1, unassigned=True)
def test_row_i_of_an_mrtrix_matrix_is_label_i(tmp_path_factory, labels, lost, unassigned):
    present = np.array(labels[: len(labels) - lost])
    # With no gap, nothing tells a short matrix from one of another atlas.
    assume(len(present) < present.max() or not (lost or unassigned))
    # Nor one that has as many rows as there are nodes from one with an empty node.
    assume(present.max() + unassigned != len(labels) or not lost)
    counts = np.zeros((present.max() + 1,) * 2)
    counts[np.ix_(present, present)] = np.triu(100 * present[:, None] + present, 1)
    counts[0, present] = 1
    path = saved(tmp_path_factory.mktemp("m"), counts if unassigned else counts[1:, 1:])
    matrix = import_matrix(path, "counts", naming(labels))[1]
    expected = np.triu(100 * present[:, None] + present, 1)
    np.testing.assert_array_equal(np.triu(matrix[: len(present), : len(present)], 1), expected)
    assert np.isnan(matrix[len(present) :]).all()


def test_a_matrix_with_a_row_for_each_node_stays_as_it_is(tmp_path):
    counts = np.triu(np.arange(16.0).reshape(4, 4), 1)
    matrix = import_matrix(saved(tmp_path, counts), "counts", naming([1, 2, 4, 5]))[1]
    np.testing.assert_array_equal(matrix, counts + counts.T)
    with pytest.raises(DataError, match="has 4 nodes, but the table has 5"):
        import_matrix(saved(tmp_path, counts), "counts", naming([1, 2, 3, 4, 5]))


@pytest.mark.parametrize(
    ("kind", "density", "is_missing"),
    [
        *(("correlation", 1, True), ("correlation", 0.7, True), ("correlation", 0.2, False)),
        *(("weights", 1, True), ("weights", 0.7, False), ("counts", 1, False)),
    ],
)
def test_a_row_of_zeros_is_missing_where_zeros_are_not_natural(tmp_path, kind, density, is_missing):
    rng = np.random.default_rng(0)
    upper = np.triu(rng.random((30, 30)) * (rng.random((30, 30)) <= density), 1)
    upper[4] = upper[:, 4] = 0
    matrix = import_matrix(saved(tmp_path, upper + upper.T + np.eye(30)), kind)[1]
    assert np.isnan(matrix[4]).all() == is_missing
    assert np.isnan(matrix).sum() == 59 * is_missing


SIGNS = {
    "centred": lambda noise, rng: noise - noise.mean(axis=0),
    "filtered": lambda noise, rng: gaussian_filter1d(noise, 1, axis=0),
    "raw": lambda noise, rng: 10 * noise + rng.uniform(500, 1500, noise.shape[1]),
    "shared signal": lambda noise, rng: noise + 0.6 * rng.normal(size=(len(noise), 1)),
}


@pytest.mark.parametrize("sign", SIGNS)
@pytest.mark.parametrize("shape", [(200, 30), (116, 116), (100, 400)])
def test_series_are_told_from_their_transpose(sign, shape):
    rng = np.random.default_rng(0)
    series = SIGNS[sign](rng.normal(size=shape), rng)
    assert not looks_transposed(numeric.Numbers(series))
    assert looks_transposed(numeric.Numbers(series.T))
    assert looks_transposed(numeric.Numbers(series.T, [f"V{k}" for k in range(len(series))]))


def test_names_tell_the_axes_where_the_numbers_do_not():
    noise, names = np.random.default_rng(0).normal(size=(40, 60)), [f"a{k}b" for k in range(60)]
    assert looks_transposed(numeric.Numbers(noise))
    assert not looks_transposed(numeric.Numbers(noise, columns=names))
    assert looks_transposed(numeric.Numbers(noise.T, rows=names))


def test_real_series_are_told_from_their_transpose(real_data):
    paths = sorted(real_data.glob("abide*/**/*.1D*"))[::10]
    paths += sorted(real_data.glob("samples/giga_connectome/**/*timeseries.tsv"))
    tables = [import_series(path)[1] for path in paths]
    assert len(tables) > 70
    assert not any(looks_transposed(numeric.Numbers(each)) for each in tables)
    assert all(looks_transposed(numeric.Numbers(each.T)) for each in tables)


def test_a_transposed_study_is_refused_with_the_remedy(tmp_path):
    (tmp_path / "in").mkdir()
    np.savetxt(tmp_path / "in/01.txt", np.random.default_rng(0).normal(size=(12, 90)))
    with pytest.raises(DataError, match=r"rows may be the nodes\. Give --nodes"):
        run(tmp_path, timeseries="{subject}.txt")
    assert not (tmp_path / "out").exists()
