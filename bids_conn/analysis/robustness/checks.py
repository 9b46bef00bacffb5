"""Which checks apply to a study: other covariates, people, matrices and folds."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bids_conn.analysis.balance_table import other_column
from bids_conn.analysis.findings import artefacts, imbalances
from bids_conn.analysis.sample_tables import roles_table
from bids_conn.analysis.study.adjustment import Adjustment
from bids_conn.analysis.study.connectome import Connectome
from bids_conn.analysis.study.loading import Study
from bids_conn.analysis.study.model import Model
from bids_conn.analysis.study.model_design import CROSSED_ROLES, ModelBuilder
from bids_conn.analysis.study.selection import strategy_of
from bids_conn.association.balance import determines_term, is_measure
from bids_conn.data.design import Design, Term
from bids_conn.io.phenotypes.known_columns import Role, is_named_for
from bids_conn.io.phenotypes.participants import having, header_words, one_each
from bids_conn.io.phenotypes.session_summaries import parse_summary
from bids_conn.phrases import joined
from bids_conn.prediction.folds import Scheme
from bids_conn.runtime.limits import FEWEST_DESCRIBED
from bids_conn.settings import StudySettings

_STRONGEST = 5
#: A column that agrees with the target this well is the target, recorded once more.
_SAME = 0.95
#: What every reviewer asks about.
_AGE_OR_SEX = re.compile(r"(interview )?age( at)?( scan| mri| years| months)?|sex|gender")
#: The words by which a header names a coding of another column.
_CODINGS = {"group", "band", "bin", "binary", "category", "cat", "code", "num", "label", "log", "z"}
#: An atlas with more than this many times the nodes would cost more than the analysis itself.
_MOST_GROWTH = 4
FOLD_DRAWS = 10
_MOST_SITES = 40
_MOVING_SHARE = 0.2


def rival_columns(study: Study, balance: pd.DataFrame) -> list[pd.Series]:
    """Return the five that go with the target most, and any other that a reviewer would ask for."""
    head_size = getattr(study.measures.relevant_head_size, "name", None)
    suspects = artefacts(roles_table(study), head_size)
    rivals: list[pd.Series] = []
    for name in imbalances(balance, suspects)["column"]:
        is_artefact, words = name in suspects, " ".join(header_words(name))
        if len(rivals) < _STRONGEST or is_artefact or _AGE_OR_SEX.fullmatch(words):
            column = other_column(study, name)
            values = column[study.roster]
            if is_artefact or not (_is_id(values) or _is_copy(values, study)):
                rivals.append(column)
    return rivals


def _is_id(values: pd.Series) -> bool:
    """Patients are often recruited first, so even a row's number goes with the target."""
    known = one_each(values).dropna()
    is_count = is_measure(known) and np.array_equal(np.sort(known), known.min() + range(len(known)))
    return is_named_for(str(values.name), Role.ID) or is_count


def _derives_from(header: str, other: str) -> bool:
    """Tell whether one names a coding of the other, as ``age_group`` does of ``age``."""
    first, second = (set(header_words(each)) - _CODINGS for each in (header, other))
    return bool(first) and first == second and header_words(header) != header_words(other)


def _is_copy(values: pd.Series, study: Study) -> bool:
    """Tell a second coding of the target. Ages that part the groups cleanly are none."""
    term, known = study.design.term, values.notna().to_numpy()
    if study.design.is_within:  # what comes with the scan is not in the table of balance
        return False
    summary = parse_summary(study.variable.column)
    names = [study.variable.column, *([summary.variable] if summary else [])]
    if any(_derives_from(str(values.name), name) for name in names):
        return True
    own, truth = values[known].reset_index(drop=True), pd.Series(term.values[known])
    is_graded = is_measure(own) and own.nunique() > 2 * len(term.names)
    if term.levels is None and is_graded:
        return bool(abs(own.corr(truth, method="spearman")) >= _SAME)
    if term.levels is None:
        return determines_term(Design.create(Term.factor(pd.factorize(own)[0])), truth)
    if is_graded:
        return False
    shares = pd.crosstab(own, truth, normalize="columns")
    return bool(shares.max(axis=1).sum() >= _SAME * shares.shape[1])


@dataclass(frozen=True)
class Alternative:
    """Other matrices on disk."""

    #: "on the atlas X", or "with the denoising Y".
    name: str
    settings: StudySettings
    #: Why they are not to be read.
    obstacle: str | None = None


def alternatives(settings: StudySettings, study: Study) -> Iterator[Alternative]:
    """Yield those that differ from the analysed matrices in that one thing."""
    connectomes, stored = study.connectomes, study.dataset.subset(study.roster).matrices
    used = {(m.connectome, m.atlas, strategy_of(m)) for c in connectomes for m in c.matrices()}
    others = {(m.connectome, m.atlas, strategy_of(m)): m for m in stored}
    atlases = tuple(dict.fromkeys(atlas for _, atlas, _ in sorted(used, key=str)))
    strategies = {strategy for *_, strategy in used if strategy}
    for strategy in sorted({s for *_, s in others if s} - strategies):
        changed = {name for name, atlas, _ in used if (name, atlas, strategy) in others}
        if names := _names([c for c in connectomes if changed.intersection(c.modalities)]):
            own = replace(settings, connectome=names, atlas=atlases, denoise=strategy)
            yield Alternative(f"with the denoising {strategy}", own)
    for atlas in sorted({a for _, a, _ in others} - set(atlases)):
        found = {name: others[name, atlas, s] for name, _, s in used if (name, atlas, s) in others}
        if served := [c for c in connectomes if found.keys() >= set(c.modalities)]:
            own = replace(settings, connectome=_names(served), atlas=(atlas,), networks=None)
            if len(strategies) == 1:  # that atlas may have others too
                own = replace(own, denoise=next(iter(strategies)))
            nodes = len(study.dataset.nodes_of(found[served[0].modalities[0]]))
            is_fine = nodes > _MOST_GROWTH * len(served[0].parts[0].nodes)
            obstacle = f"its {nodes:,} regions need an analysis of their own" if is_fine else None
            yield Alternative(f"on the atlas {atlas}", own, obstacle)


def _names(connectomes: Sequence[Connectome]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(each.name for each in connectomes))


@dataclass(frozen=True, eq=False)
class Check:
    """A changed study."""

    #: What was changed, in words that can follow "the result is lost".
    name: str
    #: ``main``, ``adjustment``, ``unadjusted``, ``sample``, ``site``, ``data`` or ``folds``.
    kind: str
    roster: list[str]
    adjustment: Adjustment
    #: The column that is adjusted for too.
    column: str | None = None
    #: Other matrices, to be read when their turn comes.
    data: Alternative | None = None
    #: The number of another draw of the folds, from 1.
    draw: int = 0


def plan_checks(
    study: Study,
    settings: StudySettings,
    tables: Mapping[str, pd.DataFrame],
    schemes: Collection[Scheme],
) -> list[Check]:
    """Return the main analysis and then its checks, given the tables of balance and quality.

    The ``schemes`` are those by which the run's models are cross-validated.
    """
    main = Check("main analysis", "main", study.roster, study.adjustment)
    rivals = [other_column(study, name) for name in study.adjustment.incomplete]
    rivals += rival_columns(study, tables["balance"])
    checks = [main, *(_adjusted(main, each) for each in {r.name: r for r in rivals}.values())]
    checks += _crossed(main, study)
    if study.design.is_adjusted:
        # Sites that make the folds must stay.
        site = study.adjustment.site if set(schemes) == {"site"} else None
        least = Adjustment(site=site, family=study.adjustment.family)
        name = "adjusted for nothing" + ("" if site is None else f" but {site.name}")
        if len(least.columns) < len(study.adjustment.columns):
            checks.append(Check(name, "unadjusted", study.roster, least))
    for kind, name, left_out in _groups_to_leave_out(study, tables["quality"]):
        people = {*map(study.variable.owner_of, left_out)}
        roster = [each for each in study.roster if study.variable.owner_of(each) not in people]
        if left_out:
            checks.append(Check(f"without {name}", kind, roster, study.adjustment))
    for other in alternatives(settings, study):
        checks.append(replace(main, name=other.name, kind="data", data=other))
    for draw in range(1, 1 + FOLD_DRAWS) if any(isinstance(s, int) for s in schemes) else ():
        checks.append(replace(main, name=f"on other folds, draw {draw}", kind="folds", draw=draw))
    return checks


def _adjusted(main: Check, values: pd.Series) -> Check:
    adjustment = replace(main.adjustment, confounds=dict(main.adjustment.confounds), cancelling=[])
    adjustment.add(values)
    adjustment.crossed = (str(values.name),)
    name, known = str(values.name), having(values)
    roster = [each for each in main.roster if each in known]
    return Check(f"adjusted for {name}", "adjustment", roster, adjustment, name)


def _crossed(main: Check, study: Study) -> Iterator[Check]:
    """Yield a check for each covariate that a tested interaction has only as a main effect."""
    model, adjustment = study.variable, study.adjustment
    if isinstance(model, Model) and (
        moderated := ModelBuilder(model, adjustment, study.roster).moderated()
    ):
        for name in adjustment.confounds:
            if name not in adjustment.automatic and adjustment.roles.get(name) not in CROSSED_ROLES:
                terms = joined(f"{coded.predictor}:{name}" for coded in moderated)
                wider = replace(adjustment, crossed=(name,))
                yield Check(f"adjusted for {terms}", "adjustment", main.roster, wider, terms)


def _groups_to_leave_out(
    study: Study, quality: pd.DataFrame
) -> Iterator[tuple[str, str, set[str]]]:
    for motion in study.measures.motion[:1]:
        by_person = motion[study.roster].groupby(study.variable.owner_of).max().dropna()
        if by_person.nunique() > 1:
            most = by_person.nlargest(round(_MOVING_SHARE * len(by_person)))
            yield "sample", "the fifth who moved most", set(most.index)
    yield "sample", "outlying connectomes", set(quality["participant_id"][quality["outlier"]])
    if (
        study.sites is not None
        and (sites := one_each(study.sites.rename(study.variable.owner_of))).nunique() > 1
    ):
        sizes = sites.value_counts().sort_index().sort_values(ascending=False, kind="stable")
        # A report names no category of a few people.
        for site in sizes.index[sizes >= FEWEST_DESCRIBED][:_MOST_SITES]:
            yield "site", f"{sites.name} {site}", set(sites.index[sites == site])
