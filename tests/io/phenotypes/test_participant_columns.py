"""Ids, sessions, sites and codes in participants tables as cohorts write them."""

import json

import numpy as np
import pytest

from bids_conn.errors import DataError, UsageError
from bids_conn.io.phenotypes import columns, headers
from bids_conn.io.phenotypes.missing_codes import find_codes
from bids_conn.io.phenotypes.participants import read_participants
from bids_conn.settings import Pairing

KNOWN = {"sub-1", "sub-2", "sub-3"}
SESSIONS = (
    "participant_id,session_id,sex,age\n1,ses-01,F,20\n1,ses-02,,22\n2,1,M,30\n2,2,M,31\n3,2,F,9\n"
)


def read(tmp_path, text, sidecar=None, **options):
    (tmp_path / "p.csv").write_text(text)
    if sidecar:
        (tmp_path / "p.json").write_text(json.dumps(sidecar))
    return read_participants(tmp_path / "p.csv", KNOWN, **options)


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
    assert read(tmp_path, text, id_column=header.split(",")[1]).cells["g"]["sub-3"] == "c"


@pytest.mark.parametrize(
    "name",
    [
        *("site", "SITE_ID", "site_id_l", "ScanSite", "scan.site", "Centre", "imaging center"),
        *("scanner", "ScannerSerialNumber", "mri_info_deviceserialnumber", "batch", "Batch No"),
    ],
)
def test_usual_names_of_sites(name):
    assert headers.names_site(name)


@pytest.mark.parametrize("name", ["tumour_site", "website", "composite", "age_at_site", "percent"])
def test_other_names_are_no_sites(name):
    assert not headers.names_site(name)


def test_a_row_for_each_session_gives_the_analysed_session_s_values(tmp_path):
    table = read(tmp_path, SESSIONS, sessions=dict.fromkeys(KNOWN, ("02",)))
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
