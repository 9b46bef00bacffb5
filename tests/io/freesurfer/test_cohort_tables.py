"""Tables of regional measures under the headers of other programs and cohorts."""

import numpy as np
import pandas as pd
import pytest

from bids_conn.errors import DataError
from bids_conn.io.freesurfer.cortical_atlases import region_names, split_column
from bids_conn.io.freesurfer.stats_tables import read_freesurfer_table
from tests.workflows.participant.participant_study import run

#: In the order of ABCD's data dictionary, which is FreeSurfer's.
ABCD = (
    "bankssts cdacate cdmdfr cuneus ehinal fusiform ifpl iftm ihcate locc lobfr lingual mobfr mdtm "
    "parahpal paracn parsopc parsobis parstgris pericc postcn ptcate precn pc rracate rrmdfr sufr "
    "supl sutm sm frpole tmpole trvtm insula"
)


def written(path, form, leading, atlas="aparc", names=None, trailing=()):
    """Write both sides, last region first. Return the left's values; the right's are 1 more."""
    names = names or region_names(atlas)
    values, table = 1 + np.arange(len(names)) / 100, dict(leading)
    for name, value in zip(names[::-1], values[::-1], strict=True):
        for more, side in enumerate(["left", "right"]):
            table[form.format(side=side, s=side[0], name=name)] = value + more
    path.parent.mkdir(exist_ok=True)
    pd.DataFrame(table | dict.fromkeys(trailing, 7.0)).to_csv(path, index=False)
    return values


@pytest.mark.parametrize(
    ("file", "corner", "form", "measure", "others"),
    [
        (
            "t",
            "Subject",
            "FS_{s}_{name}_Thck",
            "thickness",
            ["FS_L_Hippo_Vol", "FS_TotCort_GM_Vol"],
        ),
        ("t", "Subject", "FS_{s}_{name}_GrayVol", "volume", ["FS_L_Hippo_Vol"]),
        ("t", "Subject", "FS_{s}_{name}_ThckStd", "thicknessstd", ["FS_L_Cuneus_NumVert"]),
        ("ROI_aparc_DK40_thickness", "names", "{s}{name}", "thickness", ["lunknown", "runknown"]),
        ("ROI_gyrification", "names", "{s}{name}", "gyrification", ["rcorpuscallosum"]),
        ("thickness", "eid", "Area of {name} ({side} hemisphere) | Instance 2", "area", []),
        ("t", "eid", "Mean.thickness.of.{name}..{side}.hemisphere.", "thickness", []),
    ],
)
@pytest.mark.parametrize("atlas", ["aparc", "DKT", "a2009s"])
def test_side_region_and_measure_in_any_order(tmp_path, file, corner, form, measure, others, atlas):
    names = [name.replace("&", "_and_") for name in region_names(atlas)]
    values = written(tmp_path / f"{file}.csv", form, {corner: ["p1"]}, atlas, names, others)
    left, right = read_freesurfer_table(tmp_path / f"{file}.csv").entries
    assert (left.view, right.view) == ((atlas, "lh", measure), (atlas, "rh", measure))
    np.testing.assert_allclose([left.values, right.values - 1], [values, values])


def test_abcd_s_abbreviations_and_sessions(tmp_path):
    leading = {"src_subject_id": ["NDAR_INVX1"] * 2, "eventname": ["baseline_1", "2_year"]}
    table, form = tmp_path / "in/t.csv", "smri_thick_cdk_{name}{s}h"
    values = written(table, form, leading, names=ABCD.split(), trailing=["smri_thick_cdk_meanlh"])
    stored = run(tmp_path, freesurfer_tables=(table,), session_label=("Baseline_01",))
    assert [(each.participant, each.entities["ses"]) for each in stored] == [
        ("sub-NDARINVX1", "baseline1")
    ] * 2
    expected = dict(zip(region_names("aparc"), values, strict=True))
    assert stored[0].sidecar["RegionalValues"] == pytest.approx(expected)
    # Elsewhere these letters may stand for another region.
    assert split_column("L_pc_thickness").region == "pc"


def test_uk_biobank_has_no_temporal_pole(tmp_path):
    names = [name for name in region_names("aparc") if name != "temporalpole"]
    form = "Area of {name} ({side} hemisphere)"
    written(tmp_path / "t.csv", form, {"eid": [5]}, names=[*names, "TotalSurface"])
    left = read_freesurfer_table(tmp_path / "t.csv").entries[0]
    assert np.array(region_names("aparc"))[np.isnan(left.values)].tolist() == ["temporalpole"]


@pytest.mark.parametrize(
    ("file", "form", "leading", "message"),
    [
        ("t", "{s}{name}", {"names": ["a"]}, "end the file's name with the measure"),
        ("thickness_vs_area", "{s}{name}", {"names": ["a"]}, "end the file's name"),
        ("area", "{s}{name}", {"ID": [1, 2], "Subject": [2, 1]}, "could each hold the ids"),
        ("area", "{s}{name}", {"": [0, 1], "names": [1, 0]}, "only to number the rows"),
        ("area", "{s}{name}", {"id": [1, 1], "visit": ["a", ""]}, "without a session"),
    ],
)
def test_what_a_table_leaves_open_is_refused(tmp_path, file, form, leading, message):
    written(tmp_path / f"{file}.csv", form, leading)
    with pytest.raises(DataError, match=message):
        read_freesurfer_table(tmp_path / f"{file}.csv")


def test_a_misspelled_region_is_refused(tmp_path):
    names = [name.replace("lingual", "lingal") for name in region_names("aparc")]
    written(tmp_path / "t.csv", "FS_{s}_{name}_Thck", {"Subject": [1]}, names=names)
    with pytest.raises(DataError, match="FS_l_lingal_Thck is no region"):
        read_freesurfer_table(tmp_path / "t.csv")


def test_a_column_called_patient_must_hold_ids(tmp_path):
    written(tmp_path / "area.csv", "{s}{name}", {"scan": [*"abcd"], "patient": [0, 1, 0, 1]})
    assert {each.subject for each in read_freesurfer_table(tmp_path / "area.csv").entries} == {
        *"abcd"
    }


def test_ids_that_repeat_are_still_the_ids(tmp_path):
    written(tmp_path / "area.csv", "{s}{name}", {"image": [*"abc"], "PTID": ["p"] * 3})
    assert {each.subject for each in read_freesurfer_table(tmp_path / "area.csv").entries} == {"p"}


def test_tables_may_spell_a_person_differently(tmp_path):
    tables = tuple(tmp_path / f"in/{name}.csv" for name in ("thickness", "area"))
    written(tables[0], "{s}{name}", {"id": ["007", "4100.0"]})
    written(tables[1], "{s}{name}", {"id": ["4100", "7"], "TIV": [1400, 1.2e6]})
    found = {
        (e.participant, e.sidecar["HeadSize"]) for e in run(tmp_path, freesurfer_tables=tables)
    }
    assert found == {("sub-007", 1.2e6), ("sub-4100", 1.4e6)}


def test_two_people_never_share_a_label(tmp_path):
    tables = tuple(tmp_path / f"in/{name}.csv" for name in ("thickness", "area"))
    written(tables[0], "{s}{name}", {"id": ["3_45"]})
    written(tables[1], "{s}{name}", {"id": ["34_5"]})
    with pytest.raises(DataError, match="34_5, 3_45 would get the same label"):
        run(tmp_path, freesurfer_tables=tables)
