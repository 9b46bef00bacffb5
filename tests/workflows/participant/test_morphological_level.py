import numpy as np
import pandas as pd
import pytest

from bids_conn.errors import DataError, MissingInputError, NothingSelectedError, UsageError
from bids_conn.io.freesurfer.cortical_atlases import region_names
from bids_conn.io.store.matrices import find_matrices, read_exclusions, read_matrix
from bids_conn.io.store.node_tables import read_nodes
from bids_conn.settings import ParticipantSettings
from bids_conn.simulate.datasets import write_freesurfer, write_qsirecon
from bids_conn.workflows.participant.level import run_participant_level

VIEWS = ("thickness", "sulc", "curv", "maxcurv")


@pytest.fixture
def study(tmp_path):
    (tmp_path / "study").mkdir()
    return tmp_path / "study"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def run(study, out, **options):
    run_participant_level(
        ParticipantSettings(bids_dir=study, output_dir=out, work_dir=out / ".work", **options)
    )
    return find_matrices(out)


def write(folder, *subjects, atlas="aparc"):
    random, n = np.random.default_rng(0), len(region_names(atlas))
    means = {
        subject: {side: {view: random.normal(size=n) for view in VIEWS} for side in ("lh", "rh")}
        for subject in subjects
    }
    write_freesurfer(folder, means, atlas)
    return means


def assert_network_of(stored, values):
    np.testing.assert_allclose(
        read_matrix(stored)[1], abs(np.subtract.outer(values, values)), atol=1e-6
    )


def write_table(path, rows):
    frame = pd.DataFrame.from_dict(rows, orient="index", columns=list(region_names("aparc")))
    frame.to_csv(path, index_label="lh.aparc.area")
    return path


@pytest.mark.parametrize(
    "place", [".", "derivatives/freesurfer-7.4", "derivatives/fmriprep/sourcedata/freesurfer"]
)
def test_four_views_of_each_hemisphere_wherever_the_subjects_are(study, out, place):
    if "fmriprep" in place:
        (study / "derivatives/fmriprep/sub-01").mkdir(parents=True)
    means = write(study / place, "sub-01", "fsaverage")["sub-01"]
    found = run(study, out)
    assert len(found) == 8
    for stored in found:
        side, view = stored.connectome.split("-")
        assert (stored.participant, stored.atlas, stored.kind) == ("sub-01", "aparc", "morphology")
        assert_network_of(stored, means[side][view])
        nodes = read_nodes(out, stored)
        assert set(nodes["hemisphere"]) == {side[0].upper()} and nodes.notna().all(axis=None)


def test_atlases_side_by_side(study, out):
    # An annotation must have the surface's vertices, so each atlas gets its own turn.
    for atlas, spelling in [("a2009s", "Destrieux"), ("DKT", "aparc.DKTatlas"), ("aparc", "DK")]:
        write(study, "sub-01", atlas=atlas)
        found = run(study, out, atlas=(spelling,))
    sizes = {(stored.atlas, len(read_matrix(stored)[0])) for stored in found}
    assert len(found) == 24 and sizes == {("aparc", 34), ("DKT", 31), ("a2009s", 74)}


def test_fastsurfer_gives_dkt_and_never_passes_it_off_as_aparc(study, out):
    write(study, "sub-01", atlas="DKT")
    for path in list(study.rglob("*.annot")):
        path.rename(path.with_suffix(".mapped.annot"))
    assert {stored.atlas for stored in run(study, out)} == {"DKT"}
    with pytest.raises(DataError, match=r"has no label/lh\.aparc\.annot"):
        run(study, out, atlas=("aparc",))


def test_longitudinal_folders(study, out):
    long = ["sub-01_ses-1.long.sub-01_base", "sub-01_ses-2.long.sub-01_base"]
    steps = ["sub-01_base", "sub-01_ses-1", "sub-01_ses-2", "sub-01_ses-3", "sub-02"]
    means = write(study, *long, *steps)
    (study / "sub-02/base-tps").touch()
    found = [stored for stored in run(study, out) if stored.connectome == "lh-sulc"]
    assert [(one.participant, one.entities["ses"]) for one in found] == [
        ("sub-01", s) for s in "12"
    ]
    assert_network_of(found[1], means[long[1]]["lh"]["sulc"])
    assert read_exclusions(out)["reason"].str.contains("ses-3 went only through").all()


def test_an_absent_view_is_skipped_by_name(study, out):
    write(study, "sub-01")
    surf = study / "sub-01/surf"
    (surf / "lh.smoothwm.K1.crv").rename(surf / "lh.smoothwm.K2.crv")
    (surf / "rh.smoothwm.K1.crv").rename(surf / "rh.smoothwm.k1.crv")
    names = {stored.connectome for stored in run(study, out)}
    assert len(names) == 7 and "lh-maxcurv" not in names
    (reason,) = read_exclusions(out)["reason"]
    assert "lh-maxcurv is skipped" in reason


@pytest.mark.parametrize(
    ("name", "message"),
    [("surf/lh.sulc", "vertices, but"), ("label/rh.aparc.annot", "cannot be read")],
)
def test_a_file_cut_short_fails_alone(study, out, name, message):
    write(study, "sub-01", "sub-02")
    path = study / "sub-02" / name
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(DataError, match=message):
        run(study, out)
    assert len(find_matrices(out, "sub-01")) == 8


def test_choices_that_are_open_or_empty(study, out):
    with pytest.raises(MissingInputError, match="holds no FreeSurfer subject"):
        run(study, out, fs_subjects_dir=study)
    write(study / "derivatives/freesurfer", "sub-01", "a_1", "a1")
    write(study / "derivatives/fastsurfer", "sub-01")
    with pytest.raises(UsageError, match="Choose one with --fs-subjects-dir"):
        run(study, out)
    chosen = study / "derivatives/freesurfer"
    with pytest.raises(NothingSelectedError, match="There are: sub-01, sub-a1"):
        run(study, out, fs_subjects_dir=chosen, participant_label=("9",))
    with pytest.raises(DataError, match="would get the same labels"):
        run(study, out, fs_subjects_dir=chosen)


@pytest.mark.parametrize(
    ("atlases", "expected"),
    [
        ((), {"AAL116", "aparc"}),
        (("AAL90",), {"AAL90", "aparc"}),
        (("aparc",), {"aparc"}),
        (("Desikan", "AAL90"), {"AAL90", "aparc"}),
    ],
)
def test_volume_and_surface_atlases(study, out, atlases, expected):
    write(study / "derivatives/freesurfer", "sub-01")
    write_qsirecon(study / "derivatives/qsirecon", {"sub-01": np.ones((116, 116))})
    assert {stored.atlas for stored in run(study, out, atlas=atlases)} == expected


def test_tables_of_several_sites_beside_subject_folders(study, out):
    write(study / "subjects", "sub-01")
    areas = np.arange(100.0, 134)
    first = write_table(study / "a.csv", {"sub-01": areas, "03": areas, "sub-04": areas})
    second = write_table(study / "b.csv", {"sub-01": areas, "sub-03": areas + 1, "x": areas * 0})
    with pytest.raises(DataError, match=r"sub-x.*no two different(.|\n)*sub-03.*different values"):
        run(study, out, freesurfer_tables=(first, second), fs_subjects_dir=study / "subjects")
    assert len(find_matrices(out, "sub-01")) == 9
    assert_network_of(*find_matrices(out, "sub-04"), areas)
    with pytest.raises(NothingSelectedError, match="tables are of aparc"):
        run(study, out, freesurfer_tables=(first,), atlas=("DKT",))


def test_bert_is_a_participant_and_fsaverage5_is_not(real_data, study, out):
    subjects = real_data / "samples/freesurfer"
    found = run(study, out, fs_subjects_dir=subjects, atlas=("aparc", "a2009s"))
    assert len(found) == 16 and {stored.participant for stored in found} == {"sub-bert"}
    stored = next(s for s in found if (s.connectome, s.atlas) == ("rh-thickness", "aparc"))
    stated = np.genfromtxt(subjects / "bert/stats/rh.aparc.stats", usecols=4)
    np.testing.assert_allclose(read_matrix(stored)[1], abs(stated[:, None] - stated), atol=0.0011)


def test_real_tables_of_two_atlases(real_data, out):
    tables = tuple(real_data.glob("aomic/data-*.tsv"))
    found = run(real_data / "aomic", out, freesurfer_tables=tables, participant_label=("0002",))
    assert len(found) == len(tables) == 16
    for stored in found:
        (source,) = stored.sidecar["Sources"]
        row = pd.read_table(real_data / "aomic" / source.rpartition(":")[2], index_col=0).loc[
            "sub-0002"
        ]
        side, view = stored.connectome.split("-")
        assert_network_of(
            stored, row[[f"{side}_{n}_{view}" for n in read_matrix(stored)[0]]].values
        )


@pytest.mark.parametrize("spelling", [("thickavg", "thickness"), ("surfavg", "area")])
def test_enigma_tables_give_both_hemispheres_and_the_head_size(study, out, spelling):
    names = [name.replace("inal", "il") for name in region_names("aparc")]  # as ENIGMA has them
    values = np.random.default_rng(0).uniform(1, 4, (2, 34)).round(4)
    columns = [f"{side}_{name}_{spelling[0]}" for side in "LR" for name in names]
    row = {"SubjID": "01", **dict(zip(columns, values.ravel(), strict=True))}
    row |= {"LThickness": 2.5, "RThickness": 2.5, "LSurfArea": 9e4, "RSurfArea": 9e4, "ICV": 1.5e6}
    pd.DataFrame([row]).to_csv(study / "enigma.csv", index=False)
    left, right = run(study, out, freesurfer_tables=(study / "enigma.csv",))
    assert (left.connectome, right.connectome) == (f"lh-{spelling[1]}", f"rh-{spelling[1]}")
    assert_network_of(right, values[1])
    assert left.sidecar["HeadSize"] == 1.5e6


@pytest.mark.parametrize("transposed", [False, True])
def test_head_size_comes_from_any_table_that_has_it(study, out, transposed):
    areas = write_table(study / "a.csv", {"sub-01": np.arange(1, 35), "sub-02": np.arange(2, 36)})
    aseg = pd.DataFrame({"Left-Putamen": [5000, 5100], "EstimatedTotalIntraCranialVol": [1.4e6, 0]})
    aseg = aseg.set_axis(["01", "02"])
    (aseg.T if transposed else aseg).to_csv(study / "v.csv", index_label="Measure:volume")
    stored = run(study, out, freesurfer_tables=(areas, study / "v.csv"))
    assert [each.sidecar.get("HeadSize") for each in stored] == [1.4e6, None]
    with pytest.raises(DataError, match="names no region"):
        run(study, out, freesurfer_tables=(study / "v.csv",))


@pytest.mark.parametrize("name", ["aseg.stats", "rh.aparc.stats"])
def test_a_subject_folder_gives_its_head_size_and_freesurfer_version(study, out, name):
    write(study, "sub-01")
    files = {
        f"stats/{name}": "# Measure MaskVol-to-eTIV, MaskVol-to-eTIV, Ratio, 1.1, unitless\n"
        "# Measure EstimatedTotalIntraCranialVol, eTIV, Estimated Volume, 1500000.5, mm^3\n",
        "scripts/build-stamp.txt": "freesurfer-linux-ubuntu22_x86_64-7.4.1-20230614-7eb8460\n",
    }
    for file, text in files.items():
        (study / "sub-01" / file).parent.mkdir(exist_ok=True)
        (study / "sub-01" / file).write_text(text)
    sidecar = run(study, out)[0].sidecar
    assert (sidecar["HeadSize"], sidecar["Upstream"]) == (1500000.5, "FreeSurfer 7.4.1")
