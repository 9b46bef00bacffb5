"""Which checks apply to a study. Each changes one thing."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

import pandas as pd

from bids_conn.inference.folds import Scheme
from bids_conn.io.phenotypes.scan_rows import having, one_each
from bids_conn.runtime.limits import FEWEST_DESCRIBED
from bids_conn.settings import StudySettings
from bids_conn.workflows.group.robustness.columns import rival_columns
from bids_conn.workflows.group.study.adjustment import Adjustment
from bids_conn.workflows.group.study.alternatives import Alternative, alternatives
from bids_conn.workflows.group.study.balance_table import other_column
from bids_conn.workflows.group.study.inclusion import of_participants
from bids_conn.workflows.group.study.loading import Study

FOLD_DRAWS = 10
_MOST_SITES = 40
_MOVING_SHARE = 0.2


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
    if study.design.is_adjusted:
        # Sites that make the folds must stay.
        site = study.adjustment.site if set(schemes) == {"site"} else None
        least = Adjustment(site=site, family=study.adjustment.family)
        name = "adjusted for nothing" + ("" if site is None else f" but {site.name}")
        if len(least.columns) < len(study.adjustment.columns):
            checks.append(Check(name, "unadjusted", study.roster, least))
    for kind, name, left_out in _groups_to_leave_out(study, tables["quality"]):
        roster = [each for each in study.roster if each not in left_out]
        if left_out:
            checks.append(Check(f"without {name}", kind, roster, study.adjustment))
    stored = of_participants(study.measures.stored, study.roster)
    for other in alternatives(settings, study.connectomes, stored):
        checks.append(replace(main, name=other.name, kind="data", data=other))
    for draw in range(1, 1 + FOLD_DRAWS) if any(isinstance(s, int) for s in schemes) else ():
        checks.append(replace(main, name=f"on other folds, draw {draw}", kind="folds", draw=draw))
    return checks


def _adjusted(main: Check, values: pd.Series) -> Check:
    adjustment = replace(main.adjustment, confounds=dict(main.adjustment.confounds), cancelling=[])
    adjustment.add(values)
    name, known = str(values.name), having(values)
    roster = [each for each in main.roster if each in known]
    return Check(f"adjusted for {name}", "adjustment", roster, adjustment, name)


def _groups_to_leave_out(
    study: Study, quality: pd.DataFrame
) -> Iterator[tuple[str, str, set[str]]]:
    for motion in study.measures.motion[:1]:
        by_person = motion[study.roster].groupby(level=0).max().dropna()
        if by_person.nunique() > 1:
            most = by_person.nlargest(round(_MOVING_SHARE * len(by_person)))
            yield "sample", "the fifth who moved most", set(most.index)
    yield "sample", "outlying connectomes", set(quality["participant_id"][quality["outlier"]])
    if study.sites is not None and (sites := one_each(study.sites)).nunique() > 1:
        sizes = sites.value_counts().sort_index().sort_values(ascending=False, kind="stable")
        # A report names no category of a few people.
        for site in sizes.index[sizes >= FEWEST_DESCRIBED][:_MOST_SITES]:
            yield "site", f"{sites.name} {site}", set(sites.index[sites == site])
