"""Other programs' files, from the command to the group's tables."""

import shutil

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy.io import loadmat, savemat

from bids_conn.cli.main import main
from bids_conn.errors import DataError, UsageError
from bids_conn.io.store.matrices import find_matrices, read_exclusions, read_matrix
from bids_conn.io.store.node_tables import read_nodes
from tests.workflows.participant import saved_formats as saved
from tests.workflows.participant.participant_study import run
from tests.workflows.participant.saved_formats import IDS, MATRICES, NAMES, TIMESERIES, R, Z

GROUP = "--target group --method logistic edgewise --permutations 40 --robustness none"
GROUP += " --features fisherz"  # series tell their length, and so would get the logarithm


def take(root, form, series=False, **options):
    options = saved.write_study(root / "in", form) | options
    if series:
        return run(root, timeseries=form[0], **options)
    return run(root, matrices=(("func", form[0]),), **options)


def analyse(root, *options):
    folders = [str(root / "in"), str(root / "out")]
    return main([*folders, "group", "--nprocs", "1", *GROUP.split(), *options])


def group_tables(root, form, series):
    kinds = () if series else (("func", "correlation"),)
    stored = take(root, form, series, nodes=root / "nodes.txt", matrix_kind=kinds)
    for each in stored:
        assert read_matrix(each)[0] == NAMES
        np.testing.assert_allclose(read_matrix(each)[1], R[IDS.index(each.participant[4:])], 1e-8)
    assert len(stored) == len(IDS) and analyse(root) == 0
    (folder,) = (root / "out/group").iterdir()
    names = ("performance", "predictions", "edges", "networks")
    return [pd.read_csv(folder / f"{name}.tsv", sep="\t") for name in names]


@pytest.fixture(scope="module")
def from_text(tmp_path_factory):
    return group_tables(tmp_path_factory.mktemp("text"), MATRICES["text"], series=False)


@pytest.mark.parametrize(
    ("form", "series"),
    [pytest.param(form, False, id=name) for name, form in MATRICES.items() if name != "text"]
    + [pytest.param(form, True, id=f"series: {name}") for name, form in TIMESERIES.items()],
)
@pytest.mark.usefixtures("without_figures")
def test_every_format_gives_the_tables_of_text_files(tmp_path, from_text, form, series):
    for table, expected in zip(group_tables(tmp_path, form, series), from_text, strict=True):
        pd.testing.assert_frame_equal(table, expected, rtol=1e-5)


@pytest.mark.parametrize("form", ["CONN, each", "CONN, all", "CONN, all, v7.3"])
def test_conn_brings_its_names_and_coordinates_and_stays_fisher_s_z(tmp_path, form):
    first = take(tmp_path, MATRICES[form])[0]
    np.testing.assert_allclose(read_matrix(first)[1], np.nan_to_num(Z[IDS.index("P00")]), 1e-8)
    nodes = read_nodes(tmp_path / "out", first)
    assert list(nodes["name"]) == NAMES and np.array_equal(nodes[[*"xyz"]], saved.XYZ)


def test_parcellated_cifti_brings_its_names_and_coordinates(tmp_path):
    nodes = read_nodes(tmp_path / "out", take(tmp_path, TIMESERIES["ptseries"], series=True)[0])
    assert list(nodes["name"]) == NAMES and list(nodes["x"] < 0) == [True] * 4 + [False] * 4


def test_conn_s_numbers_are_ids_only_if_the_table_counts_alike(tmp_path, capsys):
    take(tmp_path, MATRICES["CONN, each"], stack_ids=None)
    table = pd.DataFrame({"participant_id": range(1, 22), "group": ["a", "b", "c"] * 7})
    for rows, code in ((table[:20], 0), (table.drop(6), 65), (table, 65)):
        rows.to_csv(tmp_path / "in/participants.tsv", sep="\t", index=False)
        assert analyse(tmp_path, "--permutations", "0") == code
    assert "--stack-ids" in capsys.readouterr().err
    # The remedy works in the same folder.
    stored = take(tmp_path, MATRICES["CONN, each"])
    assert [each.participant[4:] for each in stored] == sorted(IDS)
    assert len([*(tmp_path / "out").glob("sub-*.html")]) == len(IDS)


def test_someone_whom_conn_lacks_is_left_out_with_the_reason(tmp_path):
    z = np.where(np.arange(20) == 2, np.nan, Z.transpose(1, 2, 0))
    stored = take(tmp_path, saved.whole("all.mat", lambda p: savemat(p, saved.conn_variables(z))))
    assert len(stored) == 19
    assert read_exclusions(tmp_path / "out")["id"].tolist() == [f"sub-{IDS[2]}"]


def test_mended_ids_leave_nothing_under_the_wrong_ones(tmp_path):
    options = saved.write_study(tmp_path / "in", MATRICES["people first"])
    for ids in (["typo1", *IDS[1:]], IDS):
        options["stack_ids"].write_text("\n".join(ids))
        stored = run(tmp_path, matrices=(("m", "all.npy"),), **options)
    assert [each.participant[4:] for each in stored] == sorted(IDS)
    assert "typo" not in (tmp_path / "out/index.html").read_text()


def test_two_groups_in_one_file_are_imported_in_turn(tmp_path):
    (tmp_path / "in").mkdir()
    savemat(tmp_path / "in/all.mat", {"ill": R[:9].T, "well": R[9:].T})
    for variable, ids in (("ill", IDS[:9]), ("well", IDS[9:])):
        (tmp_path / "ids.txt").write_text("\n".join(ids))
        options = {"matrices": (("m", f"all.mat:{variable}"),), "stack_ids": tmp_path / "ids.txt"}
        stored = run(tmp_path, **options)
    assert len(stored) == len(IDS)


def test_a_stack_s_sessions_and_the_choice_of_participants(tmp_path):
    options = saved.write_study(tmp_path / "in", MATRICES["people first"])
    rows = [f"{name},{session}" for session in ("pre", "post") for name in IDS[:10]]
    options["stack_ids"].write_text("\n".join(["Subject,Session", *rows]))
    post, pre = run(tmp_path, matrices=(("m", "all.npy"),), participant_label=(IDS[3],), **options)
    assert (pre.entities["ses"], pre.sidecar["StackPosition"]) == ("pre", 4)
    np.testing.assert_allclose(read_matrix(post)[1], R[13], 1e-8)


def npy(values):
    return saved.whole("all.npy", lambda path: np.save(path, values))


def mat(**variables):
    return saved.whole("all.mat", lambda path: savemat(path, variables))


@pytest.mark.parametrize(
    ("form", "options", "error", "message"),
    [
        (npy(R[1:]), {}, DataError, "holds 19 people or scans, but --stack-ids lists 20"),
        (npy(R), {"stack_ids": None}, UsageError, "say who is who with --stack-ids"),
        (npy(R), {"mem": 100}, UsageError, r"all.npy needs about .* Give --mem"),
        (npy(np.ones((20, 20, 20))), {}, DataError, "who is who cannot be told"),
        (npy(R[:, *np.triu_indices(8)]), {}, DataError, "save the whole matrices"),
        (mat(r=R, p=R * R), {}, UsageError, r"several variables .* p, r\. Name one"),
        (mat(r=R, subjects=saved.cells(["Q", *IDS[1:]])), {}, DataError, "one to one"),
        (("all.mat:rr", mat(r=R)[1]), {}, UsageError, "Did you mean 'r'"),
        (saved.each("{subject}.npy", [R] * 20, np.save), {}, DataError, "holds several tables"),
        (MATRICES["text"], {"stack_ids": "ids.txt"}, UsageError, "--stack-ids is for a file"),
        (TIMESERIES["ptseries"], {}, UsageError, "Give it to --timeseries"),
    ],
)
def test_what_cannot_be_told_is_refused(tmp_path, form, options, error, message):
    with pytest.raises(error, match=message):
        take(tmp_path, form, **options)
    assert not find_matrices(tmp_path / "out")


def test_a_real_stack(tmp_path, real_data):
    path = real_data / "samples/stacks/sample_group_fmri.mat"
    (tmp_path / "in").mkdir()
    (tmp_path / "ids.txt").write_text("\n".join("hgfedcba"))
    stored = run(tmp_path, matrices=(("m", str(path)),), stack_ids=tmp_path / "ids.txt")
    matrices = [read_matrix(each)[1] for each in reversed(stored)]
    np.testing.assert_allclose(np.dstack(matrices), loadmat(path)["adj"], atol=1e-9)


def test_workbench_s_series_are_read(tmp_path, real_data):
    """It has two volumes, too few for a correlation, so it is lengthened."""
    (path,) = real_data.glob("samples/cifti/*.ptseries.nii")
    (tmp_path / "in").mkdir()
    shutil.copy(path, tmp_path / "in/short.ptseries.nii")
    parcels = nib.load(path).header.get_axis(1)
    series = np.random.default_rng(0).standard_normal((30, len(parcels)))
    long = nib.Cifti2Image(series, (saved.AXES.SeriesAxis(0, 1, 30), parcels))
    long.to_filename(tmp_path / "in/long.ptseries.nii")
    (stored,) = run(tmp_path, timeseries="{subject}.ptseries.nii")
    assert "It has 2 volumes" in read_exclusions(tmp_path / "out")["reason"].item()
    assert read_nodes(tmp_path / "out", stored).set_index("name").at["BA17_V1_FRB08", "y"] < -70
