"""Ids, sessions, sites and codes in participants tables as cohorts write them."""

import json

import numpy as np
import pytest

from bids_conn.errors import DataError, UsageError
from bids_conn.io.phenotypes import columns
from bids_conn.io.phenotypes.columns import find_codes
from bids_conn.io.phenotypes.joining import read_participants
from bids_conn.io.phenotypes.known_columns import Role
from bids_conn.io.phenotypes.request import TableRequest, parse_condition
from bids_conn.settings import Pairing

KNOWN = {"sub-1", "sub-2", "sub-3"}
SESSIONS = (
    "participant_id,session_id,sex,age\n1,ses-01,F,20\n1,ses-02,,22\n2,1,M,30\n2,2,M,31\n3,2,F,9\n"
)


def scans(*sessions, people=KNOWN):
    return {name: [{"ses": each} for each in sessions] for name in people}


def read(tmp_path, text, sidecar=None, **options):
    (tmp_path / "p.csv").write_text(text)
    if sidecar:
        (tmp_path / "p.json").write_text(json.dumps(sidecar))
    return read_participants([tmp_path / "p.csv"], TableRequest(KNOWN, **options))


@pytest.mark.parametrize("corner", ["", "Unnamed: 0", "X", "index", "No."])
@pytest.mark.parametrize("name", ["SUB_ID", "subject", "src_subject_id"])
def test_row_numbers_are_not_ids(tmp_path, corner, name):
    table = read(tmp_path, f"{corner},{name},g\n1,3,c\n2,1,a\n3,2,b\n")
    assert table.cells["g"].to_dict() == {"sub-1": "a", "sub-2": "b", "sub-3": "c"}


def test_nor_are_they_with_a_decimal_point_or_above_a_footer(tmp_path):
    table = read(tmp_path, ",SUB_ID,g\n1.0,3,c\n2.0,1,a\n3.0,2,b\nExported in May\n")
    assert table.cells["g"].to_dict() == {"sub-1": "a", "sub-2": "b", "sub-3": "c"}


@pytest.mark.parametrize("header", [",who,g", "id,subject,g"])
def test_where_the_ids_cannot_be_told_the_user_is_asked(tmp_path, header):
    text = f"{header}\n1,3,c\n2,1,a\n3,2,b\n"
    with pytest.raises(UsageError, match="--id-column"):
        read(tmp_path, text)
    assert read(tmp_path, text, named={Role.ID: header.split(",")[1]}).cells["g"]["sub-3"] == "c"


def test_record_numbers_do_not_win_by_fitting_one_more_person(tmp_path):
    with pytest.raises(UsageError, match="record_id and subject could each hold the ids"):
        read(tmp_path, "record_id,subject,g\n1,3,c\n2,1,a\n3,9,b\n")


@pytest.mark.parametrize(
    ("header", "first", "second"),
    [
        ("redcap_event_name", "pre_arm_1", "post_arm_1"),
        ("time", "Pre", "POST"),
        ("EVENT_ID", "ses-pre", "ses-post"),
    ],
)
def test_long_tables_are_keyed_by_any_known_name(tmp_path, header, first, second):
    text = f"id,{header},age\n1,{first},20\n1,{second},22\n9,{first},5\n9,{second},6\n"
    table = read(tmp_path, text, scans=scans("post"))
    assert columns.numbers(table, "age")["sub-1"] == 22
    assert table.columns_for(Role.SESSION) == [header]


def test_columns_that_disagree_on_the_session_are_refused_until_one_is_named(tmp_path):
    text = "id,visit,session,age\n1,1,2,20\n1,2,1,22\n"
    with pytest.raises(UsageError, match=r"visit, session could each.*--session-column"):
        read(tmp_path, text, scans=scans("2"))
    for name, age in {"visit": 22, "session": 20}.items():
        table = read(tmp_path, text, scans=scans("2"), named={Role.SESSION: name})
        assert list(columns.numbers(table, "age")) == [age]


def test_a_time_that_tells_no_rows_apart_is_no_session(tmp_path):
    table = read(tmp_path, "id,time,age\n1,1,20\n2,2,30\n", scans=scans("2"))
    assert not table.columns_for(Role.SESSION)
    assert list(columns.numbers(table, "age")) == [20, 30]


def test_the_motion_of_one_session_does_not_stand_for_another_s(tmp_path):
    text = "id,session_id,iq,mean_fd\n1,a,90,0.1\n1,b,,\n2,a,80,\n2,b,,0.3\n"
    table = read(tmp_path, text, scans=scans("b"))
    assert list(columns.numbers(table, "iq")) == [90, 80]
    np.testing.assert_array_equal(columns.numbers(table, "mean_fd"), [np.nan, 0.3])


@pytest.mark.parametrize("on_disk", [(), ("scan",), ("bl",)])
def test_a_condition_on_the_session_chooses_rows(tmp_path, on_disk):
    text = "PTID,VISCODE,age\n1,m12,71\n1,bl,70\n2,bl,60\n2,m12,61\n3,m12,50\n3,m24,51\n"
    condition = parse_condition("viscode=BL")
    table = read(tmp_path, text, scans=scans(*on_disk), conditions=[condition])
    assert list(condition.met_by(table) == 1) == [True, True, False]
    assert list(columns.numbers(table, "age"))[:2] == [70, 60]


def test_a_row_for_each_session_gives_the_analysed_session_s_values(tmp_path):
    table = read(tmp_path, SESSIONS, scans=scans("02"))
    assert list(columns.numbers(table, "age")) == [22, 31, 9]
    assert list(columns.categories(table, "sex")) == list("FMF")
    changing = read(tmp_path, SESSIONS, pairing=Pairing("session", ("01", "02")))
    np.testing.assert_array_equal(columns.numbers(changing, "age"), [21, 30.5, np.nan])


def test_a_value_that_changes_between_sessions_is_a_fault_only_if_it_is_used(tmp_path):
    table = read(tmp_path, SESSIONS)
    assert list(columns.categories(table, "sex")) == list("FMF")
    with pytest.raises(DataError, match=r"sub-1 2 times.*'age'.*--session-label"):
        columns.numbers(table, "age")


@pytest.mark.parametrize(
    ("amounts", "codes"),
    [
        *((range(1, 11), each) for each in ([777, 999], [98, 99], [-9, -8], [-1], [77], [555])),
        *((range(20, 81), each) for each in ([999], [-1], [-999], [8888, 9999])),
        *((range(1, 5), [9]), (range(70, 140), []), (range(-9, 10), []), (range(0, 10), [])),
        ([*range(20, 70), 77], []),
        *(
            (range(0, 900, 50), [-818, -121]),
            (range(25), [-818, -121]),
            (range(25), [-313]),
            (range(-313, 900, 400), []),
        ),
    ],
)
def test_a_code_lies_apart_from_the_amounts(amounts, codes):
    assert find_codes(np.array([*amounts, *codes], dtype=float)) == codes


def test_a_code_is_refused_unless_the_sidecar_settles_it(tmp_path):
    text = "participant_id,income\n1,3\n2,777\n3,8\n"
    with pytest.raises(DataError, match="'777', the income of sub-2, looks like a code"):
        columns.numbers(read(tmp_path, text), "income")
    refused = read(tmp_path, text, {"income": {"Levels": {"777": "Refuse to answer"}}})
    np.testing.assert_array_equal(columns.numbers(refused, "income"), [3, np.nan, 8])
    real = read(tmp_path, text, {"income": {"Minimum": 0, "Maximum": 1000}})
    assert list(columns.numbers(real, "income")) == [3, 777, 8]


@pytest.mark.parametrize(
    ("levels", "is_measure"), [("04", True), ("024", True), ("0123", False), ("01234", False)]
)
def test_a_rating_whose_sidecar_names_only_its_anchors_is_a_measure(tmp_path, levels, is_measure):
    text = "id,pain\n" + "".join(f"p{step},{step}\n" for step in range(5))
    table = read(tmp_path, text, {"pain": {"Levels": {step: f"step {step}" for step in levels}}})
    assert columns.holds_numbers(table, "pain") == is_measure
