"""Which of QSIRecon's rows is which region of an atlas."""

from pathlib import Path

import pytest

from bids_conn.errors import DataError
from bids_conn.io.dwi.qsirecon import match_regions

ATLAS = {"Pole-L": 2, "Pole-R": 5, "Stem": 9}


@pytest.mark.parametrize(
    "found",
    [
        {"stem": 1, "pole.l": 2, "POLE_R": 3},
        {"9": 9, "2": 2, "5": 5},
        {"Brainstem": 9, "Pole-L": 2, "Pole-R": 5},
    ],
)
def test_regions_go_by_name_or_else_by_label_value(found):
    assert match_regions(Path("a.mat"), found, ATLAS) == [1, 2, 0]


@pytest.mark.parametrize(
    "found",
    [
        {"1": 1, "2": 2, "3": 3},
        {"Pole-L": 2, "Pole-R": 5, "Vermis": 7},
        {"Pole-L": 2, "x": 5, "y": 9},
    ],
)
def test_regions_never_go_by_position(found):
    with pytest.raises(DataError, match="names its regions otherwise"):
        match_regions(Path("a.mat"), found, ATLAS)
