"""The verdict says what the corrected p-values allow, and no more."""

import dataclasses
import re

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bids_conn.reports.group.findings import WordedFindings
from bids_conn.reports.group.page import notebook_html, report_of
from bids_conn.reports.wording import p_text
from tests.reports.group.group_analysis import Made, applied, hostile, unscored, verdict

CLAIM = "better than chance"


@pytest.fixture
def say(tmp_path):
    return lambda made: verdict(made.save(tmp_path))


def balance(column, p, adjusted="no"):
    row = {"column": column, "negative": "1", "positive": "2", "p_value": p, "adjusted": adjusted}
    return {"balance": lambda _: pd.DataFrame([row])}


def test_a_positive_result_gives_size_certainty_and_scope(say):
    headline, accuracy, where, edges, overall, adjustment = say(Made()).splitlines()
    assert headline == (
        "The connectomes tell patient from control better than chance (best balanced accuracy "
        "80.0%, overall p = 0.020). The robustness of this model was not checked."
    )
    assert overall.startswith(
        "Overall test: The best corrected p is 0.020 for prediction and 0.030"
    )
    assert "70.0% to 90.0%" in accuracy
    assert "from 99 permutations, corrected for trying them all; 2 are" in accuracy
    assert re.sub(r"between node\d+ and node\d+", "here", where) == (
        "Where: Connectivity is higher in patient here (d = 2.00) and here (d = 0.67). It is lower "
        "in patient here (d = −1.00)."
    )
    assert edges.startswith("Edges: 3 edges differ")
    assert "every edge, connectome and method that was tested" in edges
    assert "With only 99 permutations the count is not stable" in edges
    assert adjustment == "Adjustment: Nothing was adjusted for."


@pytest.mark.parametrize(("p", "claims"), [(0.05, True), (0.0501, False), (0.08, False)])
def test_the_corrected_p_alone_decides(say, p, claims):
    # The uncorrected p is half as large, and the interval is far above 50%.
    assert (CLAIM in say(Made(p_fwer=p, found=0))) == claims


def test_nothing_is_claimed_unless_the_overall_test_is_significant(tmp_path):
    rows = {"family": ["prediction", "edges", "overall"], "p_value": [0.04, 0.03, 0.06]}
    saved = Made(p_fwer=0.04, changes={"overall": lambda _: pd.DataFrame(rows)}).save(tmp_path)
    text, findings = verdict(saved), WordedFindings(saved)
    assert text.startswith("No evidence") and "overall p = 0.060" in text.splitlines()[0]
    assert "p = 0.060, so nothing counts as significant" in text
    assert "Where:" not in text and "edges differ" not in text
    assert findings.edges.empty and not findings.performance["significant"].any()


def test_a_null_result_is_neither_a_finding_nor_proof(say):
    text = say(Made(accuracy=0.52, p_fwer=0.4, found=0))
    assert text.startswith("No evidence")
    assert "within chance" in text
    assert "not proof" in text
    assert "No single edge is significant" in text


def test_a_significant_analysis_leads_even_if_another_is_more_accurate(say):
    def change(table):
        return table.assign(balanced_accuracy=[0.9, 0.7], p_fwer=[0.2, 0.03])

    text = say(Made(changes={"performance": change}))
    assert "70.0%, overall p = 0.030" in text
    assert "logistic regression on func" in text
    assert "; 1 is significant" in text


@pytest.mark.parametrize(
    ("permutations", "opening"), [(0, "Nothing was tested"), (18, "No verdict: with 18")]
)
def test_without_enough_permutations_nothing_is_claimed_or_denied(say, permutations, opening):
    text = say(Made(permutations=permutations, p_fwer=1 / 19, found=0))
    assert text.startswith(opening)
    assert "widened by a fixed factor" in text
    assert not any(words in text for words in (CLAIM, "No evidence", "significant"))


def test_a_p_at_its_floor_is_called_so(say):
    assert "the smallest that 19 permutations can give" in say(Made(permutations=19, p_fwer=0.05))
    assert "the smallest" not in say(Made(permutations=39, p_fwer=0.05))


@pytest.mark.parametrize("accuracy", [0.47, 0.5])
def test_significant_accuracy_not_above_one_half_is_no_prediction(say, accuracy):
    text = say(Made(accuracy=accuracy))
    assert text.startswith("No usable prediction")
    assert CLAIM not in text


def test_edges_without_accuracy_and_the_reverse(say):
    headline = say(Made(p_fwer=0.3)).splitlines()[0]
    assert headline.startswith(
        "The connectomes differ between patient and control in 3 edges (overall p = 0.030). No "
        "model could tell patient from control"
    )
    assert "spread thinly" in say(Made(found=0))


def test_a_restricted_search_is_called_so(say):
    text = say(Made(found=0, options={"edges_of": ("node1",)}))
    assert "Only edges that touch node1 were analysed. No single edge" in text


def test_edge_tests_alone_say_nothing_of_prediction(say):
    headline, accuracy, *_ = say(Made(methods=("edgewise",))).splitlines()
    assert headline.startswith("The connectomes differ between patient and control in 3 edges (")
    assert accuracy.startswith("Accuracy: Not measured")
    assert say(Made(methods=("edgewise", "nbs"), found=0)).startswith("No evidence")


def test_the_edges_of_an_nbs_component_are_not_findings(say):
    text = say(Made(methods=("nbs",), found=7))
    assert "in 1 NBS component (overall" in text
    assert "belongs to the component" in text
    assert "edges differ" not in text


def test_an_edge_counts_once_in_however_many_connectomes_and_atlases(say):
    text = say(Made(atlases=("AAL90", "AAL116"), schemes=("5", "loo")))
    assert "3 edges differ" in text
    assert "6 edges differ" in say(Made(connectomes=("lh-thickness", "rh-thickness", "lh-area")))
    assert "3 in func (AAL90) and 3 in func (AAL116)" in text
    assert "lasso ensemble on func (AAL90) (5-fold)" in text


def test_adjustment_is_stated_with_the_way_to_turn_it_off(say):
    alone = {"balanced_accuracy": 0.61, "auc": 0.6}
    design = {"Confounds": ["age", "mean_fd"], "Unasked": ["mean_fd"], "Family": "kin"}
    text = say(Made(sites=("a", "b"), schemes=("site",), design=design | {"ConfoundsAlone": alone}))
    assert "Adjusted for age and site." in text
    assert "automatically for mean_fd; --confounds none" in text
    assert "61.0%" in text
    assert "Relatives (kin)" in text
    assert "on sites that it was not trained on" in text


@pytest.mark.parametrize(
    ("column", "p", "adjusted", "noted", "in_headline"),
    [
        ("age", 0.01, "no", True, False),
        ("age", 0.08, "no", False, False),
        ("age", 0.01, "asked", False, False),
        ("site", 0.08, "no", True, True),
        ("mean_fd", 0.01, "no", True, True),
    ],
)
def test_unadjusted_imbalance_is_shown(say, column, p, adjusted, noted, in_headline):
    text = say(Made(changes=balance(column, p, adjusted)))
    assert (f"The groups differ in {column}" in text) == noted
    assert (column in text.splitlines()[0]) == in_headline


def test_findings_in_area_come_with_a_word_on_head_size(say):
    for view in ("lh-area", "rh-volume", "lh-meancurv", "lh-sulc"):
        assert "head size is not known" in say(Made(connectomes=(view,))).splitlines()[0]
    assert "head size" not in say(Made(connectomes=("lh-area",), design={"Confounds": ["eTIV"]}))
    assert "head size" not in say(Made(connectomes=("lh-thickness",)))


def test_the_headline_stands_alone(say):
    made = Made(
        groups=("0", "1"),
        options={"session_contrast": ("pre", "post")},
        record={"Simulated": True, "Notes": ["Few labels can move."]},
    )
    lines = say(made).splitlines()
    assert lines[0].startswith(
        "Simulated data. Changes from session pre to post tell diagnosis = 1 from diagnosis = 0"
    )
    assert lines[-1] == "Note: Few labels can move."


def test_applied_models(say):
    text = say(applied())
    assert text.startswith(f"The saved models tell patient from control {CLAIM}")
    assert "Edges" not in text
    assert "name the true values with --target" in say(unscored(5))
    assert "Only patient is present (5 participants), and 80.0%" in say(unscored(5, "patient"))
    one = say(unscored(1))
    assert one.startswith("Predicted diagnosis for 1 participant; nothing was tested.")
    assert "Predicted: control (func: lasso ensemble)" in one


def with_parcels(saved, p_values, has_table=True):
    """Add a family of tests, with one parcel for each p in each of two connectomes."""
    parcels = pd.DataFrame({"parcel": list("abcd"), "statistic": 3.0, "p_fwer": p_values})
    both = pd.concat(parcels.assign(connectome=name) for name in ("func", "dwi"))
    best = min(p_values)
    overall = pd.DataFrame(
        {"family": ["edges", "parcels", "overall"], "p_value": [0.6, best, best]}
    )
    tables = saved.tables | {"overall": overall} | ({"parcels": both} if has_table else {})
    return dataclasses.replace(saved, folder=None, tables=tables)


@pytest.mark.parametrize("methods", [("edgewise",), ("logistic", "edgewise")])
@pytest.mark.parametrize(
    ("p_values", "has_table", "count", "verb"),
    [
        ([0.01, 0.02, 0.05, 0.3], True, "3 parcels", "differ"),
        ([0.01, 0.2, 0.2, 0.3], True, "1 parcel", "differs"),
        ([0.01, 0.2, 0.2, 0.3], False, "some parcels", "differ"),
    ],
)
def test_a_further_family_is_claimed(tmp_path, methods, p_values, has_table, count, verb):
    saved = Made(methods=methods, connectomes=("func", "dwi"), found=0, p_fwer=0.4).save(tmp_path)
    found = report_of(with_parcels(saved, p_values, has_table)).verdict
    assert found.headline.startswith(
        f"The connectomes differ between patient and control in {count} ("
    )
    assert found.statements["Parcels"].startswith(
        f"{count.capitalize()} {verb} between patient and"
    )
    assert found.conclusion.families == ["parcels"] and found.tone != "null"


def test_a_further_family_that_is_not_significant_is_not_claimed(tmp_path):
    found = report_of(with_parcels(Made(found=0, p_fwer=0.4).save(tmp_path), [0.06] * 4)).verdict
    assert found.tone == "null" and "Parcels" not in found.statements


def test_a_notebook_shows_the_verdict_and_one_figure_with_all_text_escaped(tmp_path):
    saved = dataclasses.replace(hostile().save(tmp_path), folder=None)
    found, fragment = report_of(saved).verdict, notebook_html(report_of(saved))
    assert str(found) == repr(found) == found.text()
    assert fragment.count("<img") == 1 and "Figure: performance" in fragment
    for shown in (fragment, found._repr_html_()):
        assert "tell $x^$ from &lt;b&gt;" in shown
        assert "<script" not in shown and "<style" not in shown


@pytest.mark.parametrize(("obstacle", "is_doubted"), [("determines", True), ("too_few", False)])
def test_a_check_is_known_by_its_fields_and_not_by_its_words(tmp_path, obstacle, is_doubted):
    rows = {"check": list("abc"), "kind": ["main", "adjustment", "adjustment"], "n": 24}
    rows |= {"column": [None, "age", "dose"], "note": [None, None, "no"]}
    rows |= {"connectome": "func", "atlas": "AAL116", "method": "logistic", "cv": "5"}
    table = pd.DataFrame(rows).assign(estimate=0.8, p_fwer=0.02, obstacle=[None, None, obstacle])
    made = Made(methods=("logistic",), changes={"robustness": lambda _: table})
    found = report_of(made.save(tmp_path)).verdict
    assert ("but dose cannot be told apart" in found.headline) == is_doubted
    assert [list(claim.checks["outcome"]) for claim in found.claims] == [["holds"]]


@given(st.floats(1e-30, 1) | st.floats(0.0499, 0.0501))
def test_a_written_p_stays_on_its_side_of_the_level_and_above_zero(p):
    assert (float(p_text(p)) <= 0.05) == (p <= 0.05)
    assert float(p_text(p)) == pytest.approx(p, rel=0.5)
