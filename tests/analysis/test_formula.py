"""A formula means what it does in R, and nothing in it is ever run."""

import numpy as np
import patsy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bids_conn.data.formula import parse_formula, term_name
from bids_conn.data.model_matrix import apply_calls, fit_calls
from bids_conn.errors import UsageError

FORMULAS = st.recursive(
    st.sampled_from("abcd"),
    lambda inner: st.builds("({} {} {})".format, inner, st.sampled_from("+*:"), inner),
    max_leaves=7,
)


def names(text):
    return [term_name(term) for term in parse_formula(text).terms]


@given(FORMULAS)
def test_operators_expand_as_patsy_s_do(text):
    peer = patsy.ModelDesc.from_formula(text).rhs_termlist[1:]
    expected = {frozenset(factor.code for factor in term.factors) for term in peer}
    assert {frozenset(name.split(":")) for name in names(text)} == expected


@pytest.mark.parametrize(
    ("text", "terms"),
    [
        ("~ 1 + group * age", "group age group:age"),
        ("(a + b + c)^2 - a:c", "a a:b b b:c c"),
        ("arm*session + (1 | participant)", "arm session arm:session"),
        ("(time|subject) + time", "time"),
        ("`MoCA-total` + größe + fd.mean", "MoCA-total größe fd.mean"),
        ("POLY(age, 2, raw=TRUE) + ns(age, df = 3) + bs(x)", "poly(age,2) ns(age,3) bs(x,3)"),
        ("scale(log(dose)):factor(arm)", "scale(log(dose)):factor(arm)"),
        ("change(hamd) + baseline(hamd)", "change(hamd) baseline(hamd)"),
    ],
)
def test_formulas_as_people_write_them(text, terms):
    assert names(text) == terms.split()


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("group + exec('1')", r"exec\(\) is not allowed"),
        ("np.log(age)", r"np.log\(\) is not allowed"),
        ("{age + 1}", "'{' is not allowed"),
        ("I(age^2)", r"write poly\(x,2\)"),
        ("group + age^2", "is no power"),
        ("poly(age, print(1))", r"write poly\(COLUMN, degree=N\)"),
        ("poly(age, 99)", "from 1 to 10"),
        ("log(poly(age, 2))", "cannot take"),
        ("edge ~ group", "only what follows the ~"),
        ("0 + group", "always has an intercept"),
        ("group *", "missing or out of place"),
        ("group age", "missing or out of place"),
        ("(group + age", "missing or out of place"),
        ("1", "names no column"),
        ("a:b:c:d:e", "4 columns at most"),
        ("*".join(f"x{k}" for k in range(60)), "limit of 100 terms"),
        ("a + " * 1000, "limit of 2,000 characters"),
    ],
)
def test_anything_else_is_refused_with_its_cause(text, said):
    with pytest.raises(UsageError, match=said):
        parse_formula(text)


def test_a_call_is_refused_without_being_made(tmp_path):
    for text in ("open('{}', 'w')", "log(open('{}', 'w'))", "`a`.open('{}', 'w')"):
        with pytest.raises(UsageError):
            parse_formula(text.format(tmp_path / "made"))
    assert not list(tmp_path.iterdir())


@settings(max_examples=400)
@given(st.lists(st.sampled_from([*"ab+-*:^()|~,=`012 .", "poly(", "log(", "^2"])).map("".join))
def test_any_text_gives_terms_or_a_refusal(text):
    try:
        assert all(parse_formula(text).terms)
    except UsageError as error:
        assert str(error).startswith("--model")


@pytest.mark.parametrize(
    ("ours", "peer"),
    [
        ("poly(x,3)", "x + I(x**2) + I(x**3)"),
        ("bs(x,5)", "bs(x, df=5)"),
        ("bs(x,df=4,degree=2)", "bs(x, df=4, degree=2)"),
        ("ns(x,3)", "cr(x, knots=np.quantile(x, [1 / 3, 2 / 3]))"),
        ("poly(log(x),2)", "np.log(x) + I(np.log(x)**2)"),
    ],
)
def test_a_call_spans_the_columns_that_patsy_s_does(ours, peer):
    x = np.random.default_rng(0).lognormal(3, 0.4, 50)
    calls = parse_formula(ours).terms[0][0].calls
    own = np.column_stack([np.ones(50), apply_calls(calls, fit_calls(calls, x), x)])
    other = np.asarray(patsy.dmatrix(peer, {"x": x}))
    np.testing.assert_allclose(
        own @ np.linalg.pinv(own), other @ np.linalg.pinv(other, 1e-12), atol=1e-7
    )
