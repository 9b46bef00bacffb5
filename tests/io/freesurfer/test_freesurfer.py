import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bids_conn.connectomes.morphological import morphological_network, regional_means
from bids_conn.errors import DataError
from bids_conn.io.bids.names import format_entities
from bids_conn.io.freesurfer.cortical_atlases import cortical_atlas, cortical_nodes, region_names
from bids_conn.io.freesurfer.identities import identify
from bids_conn.io.freesurfer.recon_all import find_annotation, read_vertices
from bids_conn.io.freesurfer.stats_tables import View, read_freesurfer_table


def values(atlas="aparc"):
    n = len(region_names(atlas))
    return np.round(1.5 + np.arange(3 * n).reshape(3, n) / 97, 3)


def table(atlas="aparc", parc="aparc", hemisphere="lh", measure="thickness", bare=False):
    names = [*region_names(atlas), "MeanThickness"]
    names = names if bare else [f"{hemisphere}_{name}_{measure}" for name in names]
    rows = [[f"sub-0{k}", *map(str, row), "2.5", "1e6"] for k, row in enumerate(values(atlas))]
    return [[f"{hemisphere}.{parc}.{measure}", *names, "eTIV"], *rows]


def transposed(rows):
    return [list(column) for column in zip(*rows, strict=True)]


def read(tmp_path, rows, separator="\t"):
    path = tmp_path / "table.txt"
    path.write_text("".join(separator.join(row) + "\n" for row in rows))
    return read_freesurfer_table(path).entries


def assert_as_written(entries, atlas="aparc"):
    assert [entry.subject for entry in entries] == ["sub-00", "sub-01", "sub-02"]
    assert {(entry.view, entry.fault) for entry in entries} == {((atlas, "lh", "thickness"), "")}
    np.testing.assert_array_equal([entry.values for entry in entries], values(atlas))


@pytest.mark.parametrize("separator", "\t, ;")
@pytest.mark.parametrize("turn", [list, transposed])
@pytest.mark.parametrize("bare", [False, True])
@pytest.mark.parametrize(
    ("atlas", "parc"),
    [("aparc", "aparc"), ("DKT", "aparc.DKTatlas.mapped"), ("a2009s", "aparc.a2009s")],
)
def test_every_layout(tmp_path, separator, turn, bare, atlas, parc):
    assert_as_written(read(tmp_path, turn(table(atlas, parc, bare=bare)), separator), atlas)


@pytest.mark.parametrize("turn", [list, transposed])
@pytest.mark.parametrize(
    "untidy",
    [
        lambda rows: [["Cortical thickness"], [""], *rows, [""], ["Exported on Monday"]],
        lambda rows: [[c if c.startswith("sub") else c.upper() for c in row] for row in rows],
        lambda rows: [[c.replace(".", ",") if c[0].isdigit() else c for c in row] for row in rows],
        lambda rows: [["Subject", *rows[0][1:]], *rows[1:]],
        lambda rows: [[f"/fs/{c}/" if c.startswith("sub") else c for c in row] for row in rows],
        lambda rows: [["", *row] for row in rows],
        lambda rows: [[*row[1:], row[0]] for row in rows],
        lambda rows: [[*row, "checked" if k else "Remarks"] for k, row in enumerate(rows)],
        lambda rows: [rows[0], ["", *["mm"] * (len(rows[0]) - 1)], *rows[1:]],
        lambda rows: [[str(k - 1) if k else "", *row] for k, row in enumerate(rows)],
    ],
)
def test_untidy_tables(tmp_path, turn, untidy):
    assert_as_written(read(tmp_path, untidy(turn(table()))))


def test_reordered_columns_repeated_headers_and_a_row_of_means(tmp_path):
    header, *rows = [row[::-1] for row in table()]
    assert_as_written(read(tmp_path, [header, rows[0], header, *rows[1:], [*rows[0][:-1], "Mean"]]))


@pytest.mark.parametrize("spelling", ["_and_", "."])
def test_destrieux_as_other_versions_and_r_spell_it(tmp_path, spelling):
    header, *rows = table("a2009s", "aparc.a2009s")
    header = [name.replace("&", spelling).replace("-", ".") for name in header]
    assert_as_written(read(tmp_path, [header, *rows]), "a2009s")


def test_tables_pasted_side_by_side(tmp_path):
    right = table(hemisphere="rh", measure="meancurv", bare=True)
    right[2][0] = "sub-77"
    entries = read(tmp_path, [a + b for a, b in zip(table(bare=True), right, strict=True)])
    views = [View("aparc", "lh", "thickness"), View("aparc", "rh", "meancurv")]
    assert [entry.view for entry in entries] == views * 3
    assert ["disagree" in entry.fault for entry in entries] == [0, 0, 1, 1, 0, 0]


def test_zero_and_absent_regions_are_missing(tmp_path):
    rows = [row[:3] + row[4:] for row in table()]
    rows[1][1], rows[1][2] = "0.0", "NA"
    first, second, _ = read(tmp_path, rows)
    assert np.flatnonzero(np.isnan(first.values)).tolist() == [0, 1, 2]
    np.testing.assert_array_equal(second.values[3:], values()[1, 3:])


@pytest.mark.parametrize(
    ("cells", "message"),
    [(["oops"], "'oops' is not a number"), (["-1"], "no possible"), ([], "37 cells")],
)
def test_a_bad_row_spoils_only_itself(tmp_path, cells, message):
    rows = [[*row, "1"] for row in table()]
    rows[2][5:6] = cells
    first, second, third = read(tmp_path, rows)
    assert message in second.fault and "sub-01" in second.fault
    assert not first.fault and not third.fault


@pytest.mark.parametrize("cell", ["1,234", "1.234"])
def test_a_thousands_separator_is_not_read_as_a_decimal_mark(tmp_path, cell):
    header = table(measure="area")[0]
    (entry,) = read(tmp_path, [header, ["sub-01", cell, *["900"] * 35]])
    assert "thousands" in entry.fault


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([["participant_id", "age"], ["sub-01", "3"]], "names no region"),
        ([row[1:] for row in table()], "no column of subjects"),
        ([table()[0], ["Леда", *table()[1][1:]]], "ASCII"),
        (table()[:1], "lists no subject"),
        (table(parc="aparc.pial"), "parcellation aparc.pial"),
        (table(parc="aparc.DKTatlas"), "lh_bankssts_thickness is no region of DKT"),
        ([[*row, row[1]] for row in table()], "occurs twice"),
        ([["id", *table(bare=True)[0][1:]], *table()[1:]], "which hemisphere"),
        ([["id", *table()[0][2:9]], table()[1][:8]], "Desikan-Killiany or the DKT"),
    ],
)
def test_ambiguous_tables_are_refused(tmp_path, rows, message):
    with pytest.raises(DataError, match=message):
        read(tmp_path, rows)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("sub-01 sub-01_ses-2 fsaverage5 lh.EC_average", "sub-01 sub-01_ses-2"),
        ("bert sub-CON_01 sub-02_run-1_T1w", "sub-bert sub-CON01 sub-02_run-1"),
        ("sub-01 sub-01_ses-a sub-01_ses-a.long.sub-01 sub-02", "sub-01_ses-a sub-02"),
        ("P1_base P1_MR1 P1_MR1.long.P1_base x.long.P1_base", "sub-P1_ses-MR1 sub-P1_ses-x"),
    ],
)
def test_subject_names(names, expected):
    found = identify(names.split()).values()
    assert " ".join(format_entities(identity.entities) for identity in found) == expected


def test_atlas_spellings():
    spellings = {
        "aparc": "aparc DK Desikan desikan-killiany",
        "DKT": "dkt aparc.DKTatlas aparc.DKTatlas.mapped DKTatlas40",
        "a2009s": "Destrieux aparc.a2009s a2009s",
        None: "AAL116 Schaefer100 aparc.nii.gz",
    }
    for label, names in spellings.items():
        assert {cortical_atlas(name) for name in names.split()} == {label}


def test_centroids_lie_in_their_hemisphere_and_lobe():
    left, right = cortical_nodes("aparc", "lh"), cortical_nodes("DKT", "rh")
    assert (left["x"] < 0).all() and (right["x"] > 0).all()
    depth = left.groupby("network")["y"].mean()
    assert depth["frontal"] > depth["parietal"] > depth["occipital"]


@given(st.lists(st.tuples(st.integers(-1, 3), st.floats(-100, 100)), min_size=1))
def test_network_is_the_distance_between_regional_means(vertices):
    regions, measure = map(np.array, zip(*vertices, strict=True))
    means = [measure[regions == k].mean() if k in regions else np.nan for k in range(4)]
    expected = [[abs(a - b) for a in means] for b in means]
    found = morphological_network(regional_means(measure, regions, 4))
    np.testing.assert_allclose(found, expected, atol=1e-9)


@pytest.mark.parametrize("hemisphere", ["lh", "rh"])
@pytest.mark.parametrize(("atlas", "stats"), [("aparc", "aparc"), ("a2009s", "aparc.a2009s")])
def test_means_of_bert_equal_freesurfers_own(real_data, hemisphere, atlas, stats):
    bert = real_data / "samples/freesurfer/bert"
    annotation = find_annotation(bert, hemisphere, atlas)
    vertices = read_vertices(bert / f"surf/{hemisphere}.thickness", annotation, atlas)
    rows = np.genfromtxt(bert / f"stats/{hemisphere}.{stats}.stats", dtype=str)
    assert tuple(rows[:, 0]) == region_names(atlas)
    means = regional_means(*vertices, len(rows))
    np.testing.assert_allclose(means, rows[:, 4].astype(float), atol=0.00051)
