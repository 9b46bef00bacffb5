"""A column has a role by an option, or by its whole name and its values."""

import numpy as np
import pandas as pd
import pytest

from bids_conn.errors import UsageError
from bids_conn.io.phenotypes import columns
from bids_conn.io.phenotypes.joining import read_participants
from bids_conn.io.phenotypes.known_columns import Role
from bids_conn.io.phenotypes.request import TableRequest
from bids_conn.io.phenotypes.session_summaries import change_in
from bids_conn.settings import Pairing

PEOPLE = [f"sub-{k}" for k in range(30)]
SITES, MILLIMETRES = np.resize([1, 2, 3], 30), np.linspace(0.05, 0.4, 30).round(3)


def read(tmp_path, cells, **request):
    pd.DataFrame({"participant_id": PEOPLE, **cells}).to_csv(tmp_path / "p.csv", index=False)
    return read_participants([tmp_path / "p.csv"], TableRequest(PEOPLE, **request))


def roles(table):
    return {each.column: each.role for each in table.roles if each.role != Role.ID}


def test_known_names_in_any_spelling(tmp_path):
    sites = ["SITE_ID", "site_id_l", "ScanSite", "Centre", "imaging center", "scanner", "Batch No"]
    motion = ["MeanFD", "QC_MeanMotion", "mr_y_qc__mot__rsfmri__mot_mean", "relMeanRMSMotion"]
    cells = dict.fromkeys(sites, SITES) | dict.fromkeys(motion, MILLIMETRES)
    table = read(tmp_path, cells | {"n_volumes": 100 * SITES, "eTIV": 1e6 + 1e6 * MILLIMETRES})
    expected = dict.fromkeys(sites, Role.SITE) | dict.fromkeys(motion, Role.MOTION)
    assert roles(table) == expected | {"n_volumes": Role.SCAN_LENGTH, "eTIV": Role.HEAD_SIZE}
    assert [table.columns_for(role)[0] for role in (Role.SITE, Role.MOTION)] == [
        "SITE_ID",
        "MeanFD",
    ]
    assert not columns.holds_numbers(table, "scanner")


def test_part_of_a_name_is_no_name(tmp_path):
    sites = ["hospital_depression", "tumour_site", "website", "scanner_anxiety", "clinic_rating"]
    motion = ["max_fd", "motion_sickness", "biological_motion", "fd_tot"]
    table = read(tmp_path, dict.fromkeys(sites, SITES) | dict.fromkeys(motion, MILLIMETRES))
    assert roles(table) == {}
    assert not table.misfits


@pytest.mark.parametrize(
    ("name", "values", "fault"),
    [
        ("site", MILLIMETRES, "holds measurements"),
        ("hospital", np.arange(30) % 22, "holds measurements"),
        ("batch", [f"plate{k}" for k in range(30)], "has another value for everyone"),
        ("FD", 2.375 + MILLIMETRES, "has a median of 2.6"),
        ("motion", SITES - 1, "holds only whole numbers"),
        ("motion", np.resize(["low", "high"], 30), "holds categories"),
        ("volumes", 1e6 * SITES, "has a median of 2e+06"),
    ],
)
def test_values_must_fit(tmp_path, name, values, fault):
    table = read(tmp_path, {name: values})
    assert roles(table) == {}
    assert [(each.column, each.source) for each in table.misfits] == [(name, fault)]


def test_an_option_names_any_column_whose_values_could_serve(tmp_path):
    cells = {"wobble": 10 * MILLIMETRES, "mean_fd": MILLIMETRES, "town": SITES, "scanner": SITES}
    table = read(tmp_path, cells, named={Role.MOTION: "Wobble", Role.SITE: "town"})
    assert roles(table) == {"wobble": Role.MOTION, "town": Role.SITE, "scanner": Role.SITE}
    assert table.columns_for(Role.SITE) == ["town", "scanner"]
    with pytest.raises(UsageError, match=r"--site: the column wobble .* holds measurements"):
        read(tmp_path, cells, named={Role.SITE: "wobble"})


def test_a_known_name_may_carry_the_label_of_an_analysed_session(tmp_path):
    cells = {"mean_fd_pre": MILLIMETRES, "mean_fd_post": 2 * MILLIMETRES}
    assert roles(read(tmp_path, cells)) == {}
    assert roles(read(tmp_path, cells, session_labels=["post"])) == {"mean_fd_post": Role.MOTION}
    contrast = read(tmp_path, cells, pairing=Pairing("session", ("pre", "post")))
    assert roles(contrast) == {"mean_fd": Role.MOTION}
    np.testing.assert_allclose(columns.numbers(contrast, "mean_fd")[PEOPLE], 1.5 * MILLIMETRES)
    np.testing.assert_allclose(change_in(contrast, "mean_fd")[PEOPLE], MILLIMETRES)
