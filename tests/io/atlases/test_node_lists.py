"""Lists of nodes as other programs write them, alone and beside a label image."""

import nibabel as nib
import numpy as np
import pytest

from bids_conn.errors import DataError, UsageError
from bids_conn.io.atlases.loading import load_atlas, load_atlas_with_list
from bids_conn.io.atlases.nodes import read_node_names
from bids_conn.io.store.matrices import read_matrix
from bids_conn.io.store.node_tables import read_nodes
from tests.workflows.participant.participant_study import run, write_series

NAMES = ["l.pole", "r.pole", "stem"]
PLACES = [[-30, 8, 2.5], [31, 9, 3], [0, -25, -40]]


def lines(form):
    return "".join(form.format(*PLACES[k], name=NAMES[k], k=k + 1) + "\n" for k in range(3))


def read(folder, text, name="nodes.txt"):
    (folder / name).write_text(text)
    return read_node_names(folder / name)


def write_image(path, labels):
    nib.Nifti1Image(np.array([[[0, *labels]]], np.int16), np.eye(4)).to_filename(path)
    return str(path)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.node", "#Three nodes\n" + lines("{} {} {} 1.0 2.0 {name}")),
        ("a.NODE", lines("{}\t{}\t{}\t{k}\t1\t{name}\t")),
        ("a.txt", lines("{name} ({},{},{})")),
        ("a.csv", lines('"{name} ({}, {}, {})"')),
        ("a.csv", "ROI Label,ROI Name,R,A,S\n" + lines("{k},{name},{},{},{}")),
        (
            "a.csv",
            "roi,label,R,G,B,A,coor.x,coor.y,coor.z\n" + lines("{k},{name},1,2,3,0,{},{},{}"),
        ),
        ("a.txt", "name MNI_X MNI_Y MNI_Z\n" + lines("{name} {} {} {}")),
        ("a.txt", '"name" "x" "y" "z"\n' + lines('"{k}" "{name}" {} {} {}')),
        ("a.tsv", "name\tx\ty\tz\tremark\n" + lines("{name}\t{}\t{}\t{}")),
        ("a.tsv", "name\tx\ty\tz\nBackground\t\t\t\n" + lines("{name}\t{}\t{}\t{}")),
    ],
)
def test_names_and_coordinates(tmp_path, name, text):
    nodes = read(tmp_path, text, name)
    assert (list(nodes["name"]), list(nodes["index"])) == (NAMES, [1, 2, 3])
    assert nodes[[*"xyz"]].to_numpy().tolist() == PLACES


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("Background\nb\na\n", ["b", "a"]),
        ("IFG r (Gyrus, pars)\nDMN.LP (L) (-3,7,3)\n", ["IFG r (Gyrus, pars)", "DMN.LP (L)"]),
        ("LP (-3,7,3)\nLP (3,7,3)\n", ["LP (-3,7,3)", "LP (3,7,3)"]),
        ("1 Frontal Pole\n2 Area 44\n3 Insula\n", ["Frontal Pole", "Area 44", "Insula"]),
        ("ROI name\nParcel 2\nParcel 1\n", ["Parcel 2", "Parcel 1"]),
        ('"two\nlines"\nb\n', ["two\nlines", "b"]),
        ("roi,label\n2,a\n3,b\n1,c\n", ["c", "a", "b"]),
    ],
)
def test_names(tmp_path, text, names):
    assert list(read(tmp_path, text)["name"]) == names


def test_letter_case_makes_no_new_network_and_an_accent_no_side(tmp_path):
    nodes = read(
        tmp_path, "name,network\nTemporal médiale,Limbic\nHörstrahl,LIMBIC\nPôle l,\nTür,n/a"
    )
    assert list(nodes["network"].fillna("")) == ["Limbic", "Limbic", "", ""]
    assert list(nodes["hemisphere"].fillna("")) == ["", "", "L", ""]


def test_brainnet_s_unnamed_nodes_are_numbered(tmp_path):
    nodes = read(tmp_path, lines("{} {} {} 1 1 -"), "a.node")
    assert (list(nodes["name"]), list(nodes["x"])) == (["1", "2", "3"], [-30, 31, 0])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.node", "1 2 3 1 1 a\n1 2 3 1 b\n", "needs x, y, z, colour, size"),
        ("a.csv", "name,x,y,z\na,1,2,3\nb,4 mm,5,6\n", "'4 mm' for a coordinate"),
        ("a.csv", "name,x,y,z\na,1,2,3\nb,inf,5,6\n", "'inf' for a coordinate"),
        ("a.csv", "index,name,x,y,z\n", "a name for every node"),
        ("a.csv", "name,x,y,z\na,1,2,3\nb,4,5,6,7\nc,1,2,3\n", "more cells than its header"),
        ("a.csv", ",name\n2,a\n0,b\n1,c\n", "another order than its rows"),
        ("a.txt", "unknown\nunknown\na\nb\nc\nd\n", "same name"),
    ],
)
def test_lists_that_leave_doubt_are_refused(tmp_path, name, text, message):
    with pytest.raises(DataError, match=message):
        read(tmp_path, text, name)


def test_walls_and_callosum_are_no_nodes_and_keep_their_lines(tmp_path):
    names = "medial_wall L_a L_corpuscallosum L_b medial_wall R_a R_corpuscallosum R_b"
    nodes = read(tmp_path, names.replace(" ", "\n"))
    assert dict(nodes[["index", "name"]].to_numpy()) == {2: "L_a", 4: "L_b", 6: "R_a", 8: "R_b"}


@pytest.mark.parametrize(
    ("names", "labels", "expected"),
    [
        ("c a b", [1, 2, 3], {1: "c", 2: "a", 3: "b"}),
        ("Background c a b", [1, 2, 3], {1: "c", 2: "a", 3: "b"}),
        ("Unknown c a b", [1, 2, 3], {1: "c", 2: "a", 3: "b"}),
        ("Background c a b", [10, 20, 31], {10: "c", 20: "a", 31: "b"}),
        ("c a b d", [1, 3, 4], {1: "c", 2: "a", 3: "b", 4: "d"}),
        ("Unknown c a b", [1, 3, 4], None),
        ("Background a b", [1, 2, 3], None),
        ("Title c a b", [1, 2, 3], None),
        ("c a b d", [1, 2, 5], None),
    ],
)
def test_a_bare_list_names_labels_only_if_its_count_leaves_one_way(
    tmp_path, names, labels, expected
):
    image = write_image(tmp_path / "deep.nii.gz", labels)
    (tmp_path / "deep.txt").write_text(names.replace(" ", "\n"))
    if expected is None:
        with pytest.raises(DataError, match="Which is which cannot be told"):
            load_atlas(image)
    else:
        assert dict(load_atlas(image).nodes[["index", "name"]].to_numpy()) == expected


def test_numbers_beside_the_names_are_never_passed_over(tmp_path):
    image = write_image(tmp_path / "deep.nii.gz", [1, 2])
    (tmp_path / "deep.txt").write_text("name,code\na,2\nb,1\n")
    with pytest.raises(DataError, match="a whole number under 'index'"):
        load_atlas(image)
    (tmp_path / "deep.txt").write_text("name index\na 2\nb 1\n")
    assert load_atlas(image).names == ["b", "a"]


def test_an_image_finds_the_list_of_its_own_scale_or_is_given_one(tmp_path):
    image = write_image(tmp_path / "Deep_S2_2009cAsym_1mm.nii.gz", [1, 2])
    for name, text in {"Deep_S1_label": "a\nb", "Deep_S2_label": "c\nd", "Deep": "e\nf"}.items():
        (tmp_path / f"{name}.txt").write_text(text)
    assert load_atlas(image).names == ["c", "d"]
    given = load_atlas_with_list(image, tmp_path / "Deep.txt")
    assert (given.names, list(given.nodes["z"])) == (["e", "f"], [1, 2])
    with pytest.raises(UsageError, match="Leave out --nodes"):
        load_atlas_with_list("AAL90", tmp_path / "Deep.txt")


def test_brainnet_s_desikan_killiany(real_data):
    nodes = read_node_names(real_data / "samples/node_lists/Desikan-Killiany68.node")
    assert list(nodes["name"][[0, 67]]) == ["l.bankssts", "r.insula"]
    assert list(nodes["x"] < 0) == list(nodes["hemisphere"] == "L") == [True] * 34 + [False] * 34


def test_tian_s_image_with_its_list(real_data):
    (image,) = real_data.glob("samples/node_lists/Tian*.nii.gz")
    nodes = load_atlas(str(image)).nodes.set_index("name")
    assert list(nodes["x"] > 0) == list(nodes["hemisphere"] == "R") == [True] * 8 + [False] * 8
    assert nodes.loc["HIP-lh", "y"] < nodes.loc["AMY-lh", "y"] < nodes.loc["NAc-lh", "y"]


@pytest.mark.parametrize("walls", [[], [0, 50]])
def test_micapipe_s_table_names_matrices_with_and_without_the_walls(tmp_path, real_data, walls):
    parcels = np.arange(1, 51, 0.5)  # a first row that counts would pass for label values
    rows = np.insert(parcels, walls, 500)
    (tmp_path / "in").mkdir()
    np.savetxt(tmp_path / "in/01.txt", np.outer(rows, rows))
    table = real_data / "samples/node_lists/lut_schaefer-100_mics.csv"
    (stored,) = run(tmp_path, matrices=(("mpc", "{subject}.txt"),), nodes=table)
    names, matrix = read_matrix(stored)
    assert (names[0], names[50]) == ("7Networks_LH_Vis_1", "7Networks_RH_Vis_1")
    np.testing.assert_array_equal(matrix[0, 1:], parcels[1:])
    assert list(read_nodes(tmp_path / "out", stored)["x"] < 0) == [True] * 50 + [False] * 50


def test_an_import_takes_an_image_with_a_list_of_any_name(tmp_path):
    image = write_image(tmp_path / "deep.nii.gz", [1, 2, 3])
    (tmp_path / "names.txt").write_text("\n".join(NAMES))
    write_series(tmp_path, ["01"], nodes=3)
    options = {"atlas": (image,), "nodes": tmp_path / "names.txt"}
    (stored,) = run(tmp_path, timeseries="sub-{subject}.txt", **options)
    nodes = read_nodes(tmp_path / "out", stored)
    assert (list(nodes["name"]), list(nodes["z"])) == (NAMES, [1, 2, 3])
