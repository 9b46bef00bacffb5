"""Matching two studies' categories and units."""

import pytest

from bids_conn.io.phenotypes.codebook import ColumnCoding, match_categories
from bids_conn.io.phenotypes.columns import same_units


@pytest.mark.parametrize(
    "spellings",
    [
        ["years", "Year", "y", "yrs.", "year(s)", "years old", "years of age"],
        ["months", "mo", "mos"],
        ["mm^3", "mm³", "cubic millimetres"],
        ["mL", "cm3", "cc"],
        ["ms", "milliseconds"],
        ["mg/day", "milligrams / d"],
    ],
)
def test_spellings_of_a_unit_are_the_same(spellings):
    assert [each for each in spellings if not same_units(each, spellings[0])] == []


@pytest.mark.parametrize(
    "pair", [("years", "months"), ("ms", "m"), ("ms", "s"), ("mm3", "cm3"), ("mg/day", "mg")]
)
def test_other_units_differ(pair):
    assert not same_units(*pair)


@pytest.mark.parametrize(
    ("then", "now", "pairs", "contradicted"),
    [
        ({"1": "a", "2": "b"}, {"1": "a", "2": "c", "3": "b"}, {"1": "1", "2": "3"}, {}),
        ({"1": "a", "2": "b"}, {"1": "b", "2": "c"}, {"2": "1"}, {"1": "1"}),
        ({"1": "a", "2": "b"}, {"1": "a", "2": "a"}, {"1": "1"}, {"2": "2"}),
        ({"1": "a", "2": "b"}, {"3": "a", "4": "a"}, {}, {}),
        ({"A": "drug", "B": "sham"}, {"A": "sham", "B": "drug"}, {"A": "B", "B": "A"}, {}),
        ({"hc": None, "pt": None}, {"1": "PT", "2": "HC"}, {"hc": "2", "pt": "1"}, {}),
        ({"AA": None, "Aa": None}, {"Aa": None, "aa": None}, {"Aa": "Aa"}, {}),
    ],
)
def test_categories_are_paired_one_to_one_and_never_guessed(then, now, pairs, contradicted):
    old, new = (
        ColumnCoding("x", None, {k: v for k, v in each.items() if v}) for each in (then, now)
    )
    match = match_categories("x", then, old, now, new)
    assert (match.pairs, match.contradicted) == (pairs, contradicted)
