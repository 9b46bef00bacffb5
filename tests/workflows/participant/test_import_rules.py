"""What an import uses of its files' names, ids and sidecars, and what it refuses to guess."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.io import savemat

from bids_conn.errors import DataError, UsageError
from bids_conn.io.bids.templates import match_template
from bids_conn.io.imports.stacks import read_stack_ids
from bids_conn.io.store.matrices import find_matrices, read_matrix
from bids_conn.settings import ImportSettings
from bids_conn.workflows.participant.importing import plan_imports
from tests.workflows.participant import named_formats as named
from tests.workflows.participant.participant_study import run, settings_for
from tests.workflows.participant.saved_formats import cells, edge_list

NODES = ["ant L", "ant R", "mid L", "mid R", "post L"]
SERIES = np.random.default_rng(5).normal(size=(40, 5)).cumsum(axis=0).round(3)
R = np.corrcoef(SERIES.T).round(4)
COUNTS = (50 * np.abs(R - np.eye(5))).round() + 1 - np.eye(5)
ORDER = [2, 0, 4, 1, 3]
SHUFFLED = np.ix_(ORDER, ORDER)
GAPPED = [1, 2, 4, 7, 8]


@pytest.fixture
def study(tmp_path):
    """The input folder. Beside it are lists of the nodes, with and without gaps in the labels."""
    (tmp_path / "in").mkdir()
    (tmp_path / "out").mkdir()
    (tmp_path / "nodes.txt").write_text("\n".join(NODES))
    pd.DataFrame({"index": GAPPED, "name": NODES}).to_csv(tmp_path / "gapped.csv", index=False)
    return tmp_path / "in"


def take(study, template, kind="weights", nodes="nodes.txt", **options):
    """Run an import's jobs alone, without records or pages."""
    source = {"matrices": (("m", template),), "matrix_kind": (("m", kind),)}
    source = {"timeseries": template} if kind == "series" else source
    settings = settings_for(study.parent, nodes=nodes and study.parent / nodes, **source, **options)
    for job in plan_imports(settings.only(ImportSettings)).jobs:
        job.run(settings.output_dir)
    return find_matrices(settings.output_dir)


def assert_is(stored, expected, order, names=NODES):
    own, matrix = read_matrix(stored)
    assert (own, stored.sidecar["NodeOrder"]) == (names, order)
    np.testing.assert_allclose(matrix, expected, atol=1e-4)


def table(values, rows=None, columns=None, **options):
    labelled = pd.DataFrame(values, rows, columns)
    return labelled.to_csv(header=columns is not None, index=rows is not None, **options)


def renamed(pattern, numbers=range(1, 6), order=range(5)):
    return [pattern.format(numbers[k]) for k in order]


MOVED = [NODES[k] for k in ORDER]
MOVED_LABELS = renamed("{}", GAPPED, ORDER)


@pytest.mark.parametrize(
    ("text", "order"),
    [
        (table(COUNTS, columns=renamed("V{}")), "position"),
        (table(COUNTS, range(5), renamed("ROI_{:02d}")), "position"),
        (table(COUNTS[SHUFFLED], MOVED, renamed("Var{}", range(2, 7))), "names"),
        (table(COUNTS[SHUFFLED], MOVED_LABELS, MOVED_LABELS, float_format="%d"), "names"),
        (table(COUNTS[SHUFFLED], MOVED_LABELS, MOVED_LABELS, index_label="0"), "names"),
        (table(COUNTS[:, ORDER], GAPPED, renamed("X{}", GAPPED, ORDER)), "names"),
        (table(np.c_[COUNTS[:, ORDER], NODES], columns=[*MOVED, ""]), "names"),
        (table(COUNTS[SHUFFLED], columns=[f"atlas.{name}" for name in MOVED]), "names"),
        (table(COUNTS[SHUFFLED], columns=[f"{name} (1,-2,3)" for name in MOVED]), "names"),
        ("".join(f"\t{line}\n" for line in table(COUNTS, sep="\t").splitlines()), "position"),
    ],
)
def test_a_header_decides_unless_it_only_counts(study, text, order):
    (study / "a.csv").write_text(text)
    (stored,) = take(study, "{subject}.csv", "counts", "gapped.csv")
    assert_is(stored, COUNTS, order)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (table(COUNTS, columns=[*NODES[:4], "post R"]), "names post R, .* it has post L"),
        (table(COUNTS, columns=renamed("V{}", order=ORDER)), "names V3, V1, V5"),
        (table(COUNTS, columns=ORDER), "names 2, 0, 4"),
        (table(COUNTS, [*NODES[:4], "other"], NODES), "rows other, but its columns post L"),
        (table(COUNTS[ORDER], ORDER, NODES), "names its rows 2, 0, 4"),
        (" ".join(MOVED) + "\n" + table(COUNTS, sep=" "), "not one for each column"),
        (table(np.triu(np.pad(COUNTS, (1, 0), constant_values=3))), r"has 6 nodes, [^:]* has 5"),
        (table(np.where(np.triu(COUNTS), COUNTS, np.nan)), "must be square"),
    ],
)
def test_names_that_contradict_and_counts_that_differ_are_refused(study, text, message):
    (study / "a.csv").write_text(text)
    with pytest.raises(DataError, match=message):
        take(study, "{subject}.csv", "counts")


def test_without_a_list_an_odd_file_fails_alone_also_when_it_is_run_alone(study):
    headers = [NODES, [name.upper() for name in NODES], NODES, [*NODES[:4], "other"], None]
    for label, header in zip("abcde", headers, strict=True):
        (study / f"{label}.csv").write_text(table(R, columns=header))
    (stored,) = take(study, "{subject}.csv", nodes=None, participant_label=("b",))
    assert_is(stored, R, "names")
    for label, message in (("d", "names other"), ("e", "does not name its nodes")):
        with pytest.raises(DataError, match=message):
            take(study, "{subject}.csv", nodes=None, participant_label=(label,))


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"labels": cells([*"vwxyz"]), "names": cells(MOVED)}, None),
        ({"anatomy": cells(MOVED), "lobes": cells([*"aabbc"])}, None),
        ({"region_ids": np.array(GAPPED)[ORDER]}, None),
        ({"names": cells(MOVED), "sorted_names": cells(NODES)}, "in two orders"),
        ({"names": cells([*"vwxyz"])}, "names v, w, x"),
        ({"names": cells(["background", *MOVED])}, "not one for each column"),
    ],
)
def test_every_list_beside_a_variable_is_heard(study, variables, message):
    savemat(study / "a.mat", {"fc": sparse.csc_array(R[SHUFFLED]), **variables})
    if message:
        with pytest.raises(DataError, match=message):
            take(study, "{subject}.mat", nodes="gapped.csv")
    else:
        assert_is(*take(study, "{subject}.mat", nodes="gapped.csv"), R, "names")


def test_abide_s_codes_name_its_columns(study, real_data):
    path = real_data / "abide/timeseries/sub-0050004.1D.gz"
    (study / "a.1D").write_bytes(gzip.decompress(path.read_bytes()))
    series = pd.read_csv(path, sep="\t")
    series.sample(frac=1, axis=1, random_state=0).to_csv(study / "b.1D", sep="\t", index=False)
    for stored in take(study, "{subject}.1D", "series", None, atlas=("AAL116",)):
        names, matrix = read_matrix(stored)
        assert (names[40], stored.sidecar["NodeOrder"]) == ("Amygdala_L", "names")
        np.testing.assert_allclose(matrix, series.corr(), atol=1e-9)


def indented(text):
    return "".join(f"\t{line}\n" for line in text.splitlines())


BY_LABEL = np.zeros((40, 8))
BY_LABEL[:, np.array(GAPPED) - 1] = SERIES


@pytest.mark.parametrize(
    ("text", "order"),
    [
        (indented(table(SERIES, sep="\t")), "position"),
        (indented(table(SERIES[:, ORDER], columns=MOVED_LABELS, sep="\t")), "names"),
        (table(BY_LABEL), "position"),
        (table(SERIES.T), "position"),
        (table(SERIES.T[ORDER], MOVED), "names"),
        (table(SERIES.T[ORDER], MOVED_LABELS, sep="\t"), "names"),
        (table(SERIES.T[ORDER], MOVED, range(40)), "names"),
        (table(np.vstack([GAPPED, SERIES])[:, ORDER], columns=MOVED), "names"),
    ],
)
def test_series_are_placed_as_matrices_are(study, text, order):
    (study / "a.txt").write_text(text)
    (stored,) = take(study, "{subject}.txt", "series", "gapped.csv")
    assert_is(stored, R, order)
    assert stored.sidecar["RetainedVolumes"] == 40


def test_an_empty_first_column_is_a_node_only_if_the_count_needs_it(study):
    (study / "a.txt").write_text(indented(table(SERIES[:, 1:], sep="\t")))
    matrix = read_matrix(*take(study, "{subject}.txt", "series"))[1]
    assert np.isnan(matrix[0]).all()
    np.testing.assert_allclose(matrix[1:, 1:], R[1:, 1:], atol=1e-4)
    with pytest.raises(DataError, match="begins with an empty column"):
        take(study, "{subject}.txt:1-4", "series", None)


def test_a_matrix_is_no_series(study):
    np.savetxt(study / "a.txt", np.corrcoef(SERIES[:12]))
    with pytest.raises(DataError, match="is a symmetric matrix"):
        take(study, "{subject}.txt", "series", None)


def test_afni_s_matrices_are_chosen_by_title_and_may_lack_a_region(study):
    z = np.where(np.eye(5), 4, np.arctanh(R - np.eye(5)))
    blocks = {"CC": R[1:, 1:], "FZ": z[1:, 1:]}
    named.write_netcc(study / "a.netcc", blocks, renamed("{:03d}", GAPPED)[1:], GAPPED[1:])
    expected = np.pad(R[1:, 1:], (1, 0), constant_values=np.nan)
    for ending in ("", ":FZ"):
        (stored,) = take(study, "{subject}.netcc" + ending, "correlation", "gapped.csv")
        assert_is(stored, expected, "names")
    with pytest.raises(UsageError, match="Give it to --matrices"):
        take(study, "{subject}.netcc", "series")
    (study / "a.netcc").write_text((study / "a.netcc").read_text()[:-30])
    with pytest.raises(DataError, match="does not hold a whole matrix"):
        take(study, "{subject}.netcc:FZ")


@pytest.mark.parametrize("cap", [np.arctanh(0.99), 4, 18.7, np.inf])
def test_fisher_s_z_is_known_under_any_cap(study, cap):
    np.savetxt(study / "a.txt", np.where(np.eye(5), cap, np.arctanh(R / 2)))
    assert_is(*take(study, "{subject}.txt", "correlation"), (R + np.eye(5)) / 2, "position")


@pytest.mark.parametrize("diagonal", [0.6, -1, [1.2, 2, 3, 1.5, 2]])
def test_another_diagonal_is_not_that_of_correlations(study, diagonal):
    np.savetxt(study / "a.txt", np.where(np.eye(5), diagonal, R))
    with pytest.raises(DataError, match="on its diagonal"):
        take(study, "{subject}.txt", "correlation")


def test_fsl_s_lengths_are_averaged_where_there_are_streamlines(study):
    (study / "a").mkdir()
    (study / "a/fdt_network_matrix_lengths").write_text("0 0 30 \n64 0 0 \n50 0 0 \n")
    (study / "a/waytotal").write_text("10\n20\n30\n")
    (stored,) = take(study, "{subject}/fdt_network_matrix_lengths", nodes=None)
    assert read_matrix(stored)[1].tolist() == [[0, 64, 40], [64, 0, 0], [40, 0, 0]]


def test_an_edge_list_that_lacks_pairs_fails_where_others_have_all(study):
    lines = edge_list(R, NODES, index=False).splitlines(keepends=True)
    (study / "b.csv").write_text("".join(lines[:-2]))
    (thresholded,) = take(study, "{subject}.csv", "correlation")
    assert thresholded.sidecar["ImportSteps"] == ["made unlisted pairs 0"]
    (study / "a.csv").write_text("".join(lines))
    with pytest.raises(DataError, match=r"b\.csv lacks 2 pairs"):
        take(study, "{subject}.csv", "correlation", participant_label=("b",))


def scans(*rows):
    return "\n".join(["participant_id,session", *rows])


REPEATED = scans("03,a", "03,b", "11,a")


@pytest.mark.parametrize(
    ("variables", "listed", "expected"),
    [
        ({"subject_ids": [30.0, 11.0, 3.0]}, "003\n011\n030", [3, 2, 1]),
        ({"record_id": [1, 2, 3], "subj": ["02", "03", "01"]}, "1\n2\n3", [3, 1, 2]),
        ({"ids": ["Subject1", "Subject2", "Subject3"]}, "a\nb\nc", [1, 2, 3]),
        ({"ids": [3, 3, 11]}, REPEATED, [1, 2, 3]),
        ({"ids": [11, 3, 3], "visit": [*"ABA"]}, REPEATED, [3, 2, 1]),
        ({"ids": cells(["sub-3_ses-b", "sub-11_ses-a", "sub-3_ses-a"])}, REPEATED, [3, 1, 2]),
        ({"ids": [11, 3, 3]}, REPEATED, "one to one"),
        ({"ids": [3, 3, 11], "visit": [*"bac"]}, REPEATED, "one to one"),
        ({"record_id": [1, 2, 3], "subj": [3, 2, 9]}, "1\n2\n3", "one to one"),
        ({"ids": [*"xyz"]}, "a\nb\nc", "one to one"),
        ({"ids": [*"abc"], "subjects": [*"cab"]}, "a\nb\nc", "in another order"),
        ({"scanned": [*"cab"]}, "a\nb\nc", "in another order in scanned"),
        ({"ids": [1, 2, 3]}, "2\n3\n1", "in another order in ids"),
    ],
)
def test_a_stack_s_own_ids(study, variables, listed, expected):
    savemat(study / "all.mat", {"m": COUNTS[..., None] * [1, 2, 3], **variables})
    (ids := study.parent / "ids.txt").write_text(listed)
    if isinstance(expected, str):
        with pytest.raises(DataError, match=expected):
            take(study, "all.mat", stack_ids=ids)
    else:
        stored = take(study, "all.mat", stack_ids=ids)
        assert [read_matrix(each)[1][0, 1] / COUNTS[0, 1] for each in stored] == expected


def test_someone_without_data_does_not_hide_the_others_names(study):
    people = named.structure_array(np.array([COUNTS] * 3), NODES, [*"abc"])
    people[0] = "a", np.empty((0, 0)), np.empty((0, 0))
    savemat(study / "all.mat", {"d": people})
    (ids := study.parent / "ids.txt").write_text("c\nb\na")
    assert_is(*take(study, "all.mat", stack_ids=ids, participant_label=("c",)), COUNTS, "names")


def test_each_group_s_structure_has_its_own_ids_and_may_be_sparse(study):
    matrices = cells([sparse.csc_array(COUNTS * k) for k in (1, 2)])
    groups = {"ill": {"m": matrices, "id": [8, 5]}, "well": {"m": matrices, "id": [5, 8]}}
    savemat(study / "all.mat", groups)
    (ids := study.parent / "ids.txt").write_text("5\n8")
    assert_is(take(study, "all.mat:ill.m", stack_ids=ids)[0], 2 * COUNTS, "position")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("subject,record\n1,2\n2,3\n3,1\n", "subject and record could each hold the ids"),
        ("Who\n01\n02\n03\n", "a column headed participant_id"),
    ],
)
def test_a_table_of_ids_that_could_be_read_two_ways_is_refused(tmp_path, text, message):
    (tmp_path / "ids.csv").write_text(text)
    with pytest.raises(DataError, match=message):
        read_stack_ids(tmp_path / "ids.csv")


def found(study, names, template, **options):
    for name in names:
        (study / name).touch()
    return [
        path.name for _, path in match_template(template, settings_for(study.parent, **options))
    ]


def test_labels_that_are_asked_for_may_be_respelled(study):
    names = [f"{person}-{session}.csv" for person in ("P_007", "P_070") for session in ("01", "10")]
    options = {"participant_label": ("p7",), "session_label": ("1",)}
    assert found(study, names, "{subject}-{session}.csv", **options) == ["P_007-01.csv"]


def test_files_beside_a_scan_s_own_are_no_people(study):
    names = [f"ROICorrelation_{kind}S{k}.txt" for kind in ("", "FisherZ_") for k in (4, 5)]
    assert (
        found(study, [*names, "ROICorrelation_S4.json"], "ROICorrelation_{subject}.*") == names[:2]
    )
    assert found(study, [], "ROICorrelation_FisherZ_{subject}.txt") == names[2:]
    assert len(found(study, ["4.csv", "5.csv", "4_sift.csv"], "{subject}.csv")) == 3
    with pytest.raises(UsageError, match=r"fits both .*4\.csv and .*4_sift\.csv"):
        found(study, ["5_sift.csv"], "{subject}.csv")


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        ({"FDMean": 0.16, "FDPerc": 2.0, "NumberOfVolumes": 210}, (0.16, 210)),
        ({"fd_mean": 0.3, "Volumes": 200, "RetainedVolumes": 180.0}, (0.3, 180)),
        ({"MeanFramewiseDisplacement": None, "ScanDuration": 420}, (None, None)),
    ],
)
def test_a_sidecar_gives_motion_and_volumes(study, stated, expected):
    np.savetxt(study / "a.tsv.gz", R)
    (study / "a.json").write_text(json.dumps(stated))
    (stored,) = take(study, "{subject}.*")
    keys = ("MeanFramewiseDisplacement", "RetainedVolumes")
    assert tuple(map(stored.sidecar.get, keys)) == expected


def test_a_sidecar_that_changes_redoes_its_job_and_a_bad_one_is_named(study):
    np.savetxt(study / "a.txt", SERIES)
    run(study.parent, timeseries="{subject}.txt")
    for motion in (0.1, 0.25):
        (study / "a.json").write_text(json.dumps({"FDMean": motion, "NumberOfVolumes": 45}))
        (stored,) = run(study.parent, timeseries="{subject}.txt")
        assert stored.sidecar["MeanFramewiseDisplacement"] == motion
    assert stored.sidecar["RetainedVolumes"] == 40
    for text in ('{"FDMean": "low"}', '{"FDMean": true}', '{"FDMean": -1}', '{"FDMean": 0.'):
        (study / "a.json").write_text(text)
        with pytest.raises(DataError, match=r"a\.json (gives FDMean as|is not valid JSON)"):
            take(study, "{subject}.txt", "series")
