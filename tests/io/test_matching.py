"""One matcher for people, sessions and nodes."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bids_conn.errors import DataError
from bids_conn.io.matching import NODE, PERSON, SESSION, match_names, restore_integer


@pytest.mark.parametrize(
    ("kind", "name", "known"),
    [
        *((PERSON, each, "sub-007") for each in ("007", "SUB-007", "7", "7.0", "Sub7", "sub_007")),
        (PERSON, "002_S_0295", "sub-002S0295"),
        (PERSON, "1-12", "sub-112"),
        (PERSON, "1.0030700e+05", "sub-100307"),
        (PERSON, "p7", "sub-P007"),
        (PERSON, "1", "sub-Sub001"),
        *((SESSION, each, "01") for each in ("ses-01", "1", "1.0", "Ses1")),
        (SESSION, "Follow-up", "followup"),
        (NODE, "Left.Upper", "Left-Upper"),
        (NODE, "X7Networks_LH_Vis_01", "7Networks_LH_Vis_1"),
        (NODE, "amygdala l", "Amygdala_L"),
    ],
)
def test_case_punctuation_and_padding_are_ignored(kind, name, known):
    assert match_names([name], [known, "other"], kind, "f") == {name: known}


@pytest.mark.parametrize(
    ("name", "known"),
    [("ROI_1_12", "ROI_11_2"), ("10", "1"), ("左1", "右1"), ("X1", "1"), ("-", "_"), ("V1", "V1v")],
)
def test_other_names_are_not_matched(name, known):
    assert match_names([name], [known], NODE, "f") == {}


def test_what_alone_tells_two_names_apart_counts():
    known = ["V1", "v1", "A+", "A-", "b_1"]
    expected = {"v1": "v1", "A-": "A-", "V1": "V1", "B.1": "b_1"}
    assert match_names(expected, known, NODE, "f") == expected


def test_the_closest_spelling_wins():
    assert match_names(["1", "01", "sub-01"], ["sub-01"], PERSON, "f") == {
        "01": "sub-01",
        "sub-01": "sub-01",
    }


@pytest.mark.parametrize(
    ("names", "known", "message"),
    [
        (["7"], ["sub-07", "sub-007"], "f: the id '7' could be sub-007 or sub-07"),
        (["7", "007"], ["sub-07"], "f: '7', '007' could each be the id sub-07"),
    ],
)
def test_two_readings_are_refused(names, known, message):
    with pytest.raises(DataError, match=message):
        match_names(names, known, PERSON, "f")


@given(
    st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 30), st.integers(0, 30)), unique=True),
    st.randoms(),
)
def test_respelled_names_find_their_own(parts, random):
    def spell(letter, first, second):
        mark = random.choice("-._ ")
        return f"{random.choice([letter, letter.upper()])}{mark}{first:03d}{mark}{second}"

    expected = {spell(*each): "{}_{}_{}".format(*each) for each in parts}
    assert match_names(expected, sorted(expected.values()), NODE, "f") == expected


def test_only_a_whole_number_that_was_saved_as_a_float_is_restored():
    saved = ["100000.0", "100000,00", "100000.", "1.0000000e+05", "1,0e+05", "1e+05"]
    assert set(map(restore_integer, saved)) == {"100000"}
    others = ["007", "1.5", "1.25e+01", "1e5", "1_0", "A1.0"]
    assert [*map(restore_integer, others)] == others
