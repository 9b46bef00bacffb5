"""Regions and networks in a reader's words."""

import pytest

from bids_conn.reports.group.region_names import are_lobes, network_titles, pair_place, region_title


@pytest.mark.parametrize(
    ("name", "hemisphere", "title"),
    [
        ("Frontal_Sup_L", "L", "left superior frontal gyrus"),
        ("rostralanteriorcingulate", "R", "right rostral anterior cingulate"),
        ("ctx.lh.temporalpole", "L", "left temporal pole"),
        ("G_front_sup", "L", "left gyrus frontal superior"),
        ("7Networks_RH_SomMot_3", "R", "right somatomotor 3"),
        ("Left-Thalamus", "L", ""),
        ("roi7", float("nan"), ""),
    ],
)
def test_a_region_has_a_plain_name(name, hemisphere, title):
    assert region_title(name, hemisphere) == title


def test_networks_come_in_their_usual_order_and_lobes_keep_their_names():
    titles = network_titles(["Default", "mine", "Limbic", "Vis"])
    assert list(titles.values()) == ["visual", "limbic", "default", "mine"]
    lobes = ["Frontal", "Limbic", "Parietal", "Temporal"]
    assert are_lobes(lobes)
    assert list(network_titles(lobes).values()) == lobes


@pytest.mark.parametrize(
    ("pair", "unit", "words"),
    [
        (("visual", "visual"), "network", "within the visual network"),
        (("1", "12"), "network", "between networks 1 and 12"),
        (("frontal", "parietal"), "lobe", "between the frontal and parietal lobes"),
        (("default", "cerebellum"), "network", "between the default network and the cerebellum"),
    ],
)
def test_a_pair_has_a_place(pair, unit, words):
    assert pair_place(*pair, unit) == words
