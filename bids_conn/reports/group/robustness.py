"""What is said of the checks of robustness: in the headline, in the verdict and on the page."""

from collections.abc import Iterable, Sequence

import pandas as pd

from bids_conn.phrases import counted, joined
from bids_conn.reports.group.claims import (
    HOLDS,
    LOST,
    SMALLER,
    UNCLEAR,
    Claim,
    checks_run,
)
from bids_conn.reports.group.findings import ANALYSIS, Findings, Key
from bids_conn.reports.wording import method_title, p_text
from bids_conn.resampling.pvalues import ALPHA

_MOST_NAMED, _MOST_PLACES = 3, 5
_ADJUSTED, _SURVIVING = "adjusted for ", "significant in every check"


def doubt(findings: Findings, every: Sequence[Claim]) -> str:
    """Return the clause that follows "but" in the headline, if its result is fragile."""
    leads = _headline_claims(findings, every)
    for lead in (each for each in leads if len(each.fragile)):
        is_all = all(len(each.fragile) for each in every)
        return f"{'the result' if is_all else lead.noun} {_failure(lead, findings, False)}"
    if leads and (inseparable := _inseparable(findings)):
        target = findings.design["Target"]
        return f"{inseparable} cannot be told apart from {target}, and may explain it"
    return ""


def unchecked(findings: Findings, every: Sequence[Claim]) -> str:
    """Return the headline's sentence on the checks that its own result did not get."""
    if findings.is_applied or not findings.alpha:
        return ""
    leads, is_model = _headline_claims(findings, every), findings.ranked["significant"].any()
    subject = "this model" if is_model else "this result"
    if not leads:
        return f"The robustness of {subject} was not checked."
    if is_model and set(leads[0].checks["kind"]) == {"adjustment"}:
        return _sentence(f"{subject} was checked only with further covariates")
    return ""


def doubted_columns(findings: Findings, every: Sequence[Claim]) -> set[str]:
    """Return the columns whose adjustment the headline's result does not survive."""
    leads = _headline_claims(findings, every)
    return {name for each in leads for name in each.fragile["column"].dropna()}


def survived_columns(findings: Findings, every: Sequence[Claim]) -> set[str]:
    """Return the columns after whose adjustment every claim is significant and large."""
    if not _headline_claims(findings, every):
        return set()
    return set.intersection(
        *({*c.rows["column"][c.rows["outcome"] == HOLDS].dropna()} for c in every)
    )


def statement(findings: Findings, every: Sequence[Claim]) -> str:
    """Return the verdict's line: what is left of the best prediction, and of all the findings."""
    if not findings.is_tested or findings.tables["robustness"].empty:
        return ""
    if not every:
        return " ".join([*_unadjusted(findings), *_without_claims(findings)])
    models = [each for each in every if each.is_prediction]
    sentences = [describe(findings, each) for each in models[:1]]
    sentences += _survivors(findings, [each for each in every if not each.is_prediction])
    failing = [each for each in every[len(models[:1]) :] if len(each.fragile)]
    sentences += [
        _sentence(f"{each.noun} {_failure(each, findings, False)}")
        for each in failing[:_MOST_NAMED]
    ]
    if rest := [each.noun for each in failing[_MOST_NAMED:]]:
        sentences.append(_sentence(f"a check also removes {joined(rest, _MOST_NAMED)}"))
    if sound := [each for each in models[1:] if not len(each.fragile)]:
        weakening = {n for c in sound for n in c.checks["check"][c.checks["outcome"] != HOLDS]}
        nouns = joined((each.noun for each in sound), 4)
        always = f"{nouns} {'hold' if sound[1:] else 'holds'} in every check"
        mostly = (
            f"{nouns} {'are' if sound[1:] else 'is'} weaker in {counted(len(weakening), 'check')}"
        )
        sentences.append(_sentence(f"{mostly}, but never lost" if weakening else always))
    sentences += _other_unchecked(findings, models)
    if findings.tables["balance"].empty:
        sentences.append("No confound could be checked: the participants table describes none.")
    return " ".join([*sentences, *_unadjusted(findings)])


def _other_unchecked(findings: Findings, checked: Sequence[Claim]) -> list[str]:
    """Name the further connectomes whose significant prediction no check repeated."""
    predicting = findings.ranked[findings.ranked["significant"]].to_dict("records")
    others = list(dict.fromkeys(map(findings.connectome_label, predicting)))[1:]
    labels = {findings.connectome_label(each.main) for each in checked}
    missed = joined((each for each in others if each not in labels), _MOST_NAMED)
    return [f"The prediction from {missed} was not checked."] if missed else []


def _survivors(findings: Findings, every: Sequence[Claim]) -> list[str]:
    """Count, for each connectome, the findings that survive every check; name the strongest."""
    by_connectome: dict[str, list[Claim]] = {}
    for each in every:
        by_connectome.setdefault(findings.connectome_label(each.main), []).append(each)
    sentences: list[str] = []
    for label, own in by_connectome.items():
        counts = joined(f"{_share(c)} (the checks keep {_size_kept(c.checks)})" for c in own)
        where = f" in {label}" if findings.has_several else ""
        text = f"{_SURVIVING}{where}: {counts}"
        if not sentences and (places := [c.survivors[0] for c in own if c.survivors]):
            text += f"; the strongest {joined(dict.fromkeys(places))}"
        sentences.append(_sentence(text))
    return sentences


def _share(claim: Claim) -> str:
    """Write "12 of 20 pairs of networks", for those that survive every check."""
    total = counted(int(claim.main["of"]), *claim.units)
    if claim.survivors is None:
        return f"at most {claim.checks['kept'].min():,.0f} of {total}"
    return f"{len(claim.survivors):,} of {total}"


def _size_kept(rows: pd.DataFrame) -> str:
    span = _span(f"{max(each, 0):.0%}" for each in rows["size"].agg(["min", "max"]))
    return f"{span} of the effect size"


def describe(findings: Findings, claim: Claim) -> str:
    """Say in which checks one claim fails, weakens and holds."""
    sound = claim.checks[~claim.checks["is_fragile"]]
    by_outcome = {name: sound[sound["outcome"] == name] for name in (HOLDS, SMALLER, UNCLEAR, LOST)}
    clauses = [_failure(claim, findings, True)] if len(claim.fragile) else []
    if len(held := by_outcome[HOLDS]):
        total = counted(len(claim.checks), "check")
        share = {1: "its one check", 2: "both checks"}.get(len(held), f"all {total}")
        share = share if len(held) == len(claim.checks) else f"{len(held)} of {total}"
        verb = (
            "holds" if claim.is_prediction or held["kept"].eq(held["of"]).all() else "holds in part"
        )
        clauses.append(f"{verb} in {share} ({_figures(findings, claim, held)})")
    if len(rows := by_outcome[SMALLER]):
        clauses.append(f"stays significant but loses over half of its size {_when(rows['check'])}")
    if len(rows := by_outcome[UNCLEAR]):
        clauses.append(f"keeps most of its size but is not significant {_when(rows['check'])}")
    if len(rows := by_outcome[LOST]):
        when = _when(rows["check"])
        clauses.append(f"fails in the smaller sample {when}, though the edges keep their size")
    for row in claim.rows[claim.rows["kind"] == "unadjusted"].to_dict("records"):
        if claim.is_prediction:
            clauses.append(f"would be {_metric(findings, row['estimate'])} without adjustment")
        elif row["outcome"] == LOST:
            clauses.append("does not show without the adjustment")
    first, *rest = clauses
    sentences = [f"{claim.noun} {first}", *(f"it {each}" for each in rest)]
    if not claim.is_prediction:
        places = f" ({joined(claim.survivors, _MOST_PLACES)})" if claim.survivors else ""
        sentences.append(f"{_SURVIVING}: {_share(claim)}{places}")
    return " ".join(map(_sentence, sentences))


def not_run(findings: Findings) -> list[str]:
    """Return a sentence for each check that could not be run."""
    rows = findings.tables["robustness"].dropna(subset="note").drop_duplicates("check")
    return [f"Not checked {_when([row.check])}: {row.note}." for row in rows.itertuples()]


def _headline_claims(findings: Findings, every: Sequence[Claim]) -> list[Claim]:
    """Return the claim of the headline's own model or, if it has none, those of the findings."""
    if not findings.ranked["significant"].any():
        return list(every)
    best = list(findings.ranked.iloc[0][ANALYSIS])
    return [each for each in every if each.is_prediction and list(each.main[ANALYSIS]) == best]


def _inseparable(findings: Findings) -> str:
    """Name the columns that leave nothing to compare once they are adjusted for."""
    rows = findings.tables["robustness"].dropna(subset=["note", "column"]).drop_duplicates("check")
    return joined(
        r.column for r in rows.itertuples() if r.note.startswith(f"{r.column} determines")
    )


def _unadjusted(findings: Findings) -> list[str]:
    """Say so if there is no prediction, but there would have seemed to be one."""
    rows = checks_run(findings).query("kind == 'unadjusted'")
    if (findings.ranked["p_fwer"] <= ALPHA).any() or not (rows["p_fwer"] <= ALPHA).any():
        return []
    best = rows.loc[rows["estimate"].idxmax()]
    figure = _metric(findings, best["estimate"])
    return [
        f"A prediction shows only without the adjustment ({findings.analysis_phrase(best)}: "
        f"{figure}), so the confounds can explain it."
    ]


def _without_claims(findings: Findings) -> list[str]:
    is_said = bool(_unadjusted(findings))
    untested = ["main", "folds", *(["unadjusted"] if is_said else [])]
    rows = checks_run(findings).loc[lambda table: ~table["kind"].isin(untested)]
    if findings.alpha and not rows.empty:
        return []  # the headline says that its result was not checked
    if rows.empty:
        return [] if is_said else ["No check of confounds, participants or matrices applies."]
    total = counted(rows["check"].nunique(), "other check" if is_said else "check")
    names = rows["check"][(rows["p_fwer"] <= ALPHA) | (rows["findings"] > 0)].unique()
    if not len(names):
        return [f"{total.capitalize()} found nothing significant either."]
    return [
        f"Something has a corrected p of at most {ALPHA} in {len(names)} of {total}: "
        f"{_when(names)}. That is no finding, since the checks do not allow for trying so many."
    ]


def _failure(claim: Claim, findings: Findings, with_figures: bool) -> str:
    """Write "is lost when adjusted for age"."""
    rows = claim.fragile
    verb = "is lost" if (rows["outcome"] == LOST).all() else "is no longer significant"
    worst = "" if len(rows) == 1 else "at worst "
    figures = _figures(findings, claim, rows.nsmallest(1, "size"), worst)
    return f"{verb} {_when(rows['check'])}" + (f" ({figures})" if with_figures else "")


def _figures(findings: Findings, claim: Claim, rows: pd.DataFrame, lead: str = "") -> str:
    main: Key = claim.main
    if not claim.is_prediction:
        kept = _span(f"{each:,.0f}" for each in rows["kept"].agg(["min", "max"]))
        return f"{lead}{kept} of {main['of']:,.0f} still significant, at {_size_kept(rows)}"
    span = _span(map(findings.metric_text, rows["estimate"].agg(["min", "max"])))
    if len(rows) == 1 and rows["p_fwer"].notna().all():
        span += f", corrected p = {p_text(rows['p_fwer'].iloc[0])}"
    span = f"r = {span}" if findings.is_score else span
    unchanged = findings.metric_text(main["estimate"])
    return f"{method_title(main['method'])}: {lead}{span}, against {unchanged} unchanged"


def _metric(findings: Findings, value: float) -> str:
    return ("r = " if findings.is_score else "") + findings.metric_text(value)


def _span(ends: Iterable[str]) -> str:
    return " to ".join(dict.fromkeys(ends))


def _when(checks: Iterable[str]) -> str:
    """Write "when adjusted for age or sex and without site A"."""
    names = list(checks)
    columns = [each.removeprefix(_ADJUSTED) for each in names if each.startswith(_ADJUSTED)]
    phrases = [each for each in names if not each.startswith(_ADJUSTED)]
    if len(phrases) > _MOST_NAMED:
        rest = len(phrases) - _MOST_NAMED + 1
        phrases[_MOST_NAMED - 1 :] = [f"in {rest} more checks"]
    either = " or ".join(filter(None, [", ".join(columns[:-1]), *columns[-1:]]))
    adjusted = [f"when {_ADJUSTED}{either}"] if columns else []
    return joined([*adjusted, *phrases])


def _sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."
