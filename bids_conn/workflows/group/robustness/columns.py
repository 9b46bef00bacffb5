"""The columns of the participants table that could explain a result instead of the target."""

import re

import numpy as np
import pandas as pd

from bids_conn.inference.targets.kinds import groups_of
from bids_conn.io.phenotypes.known_columns import Role, is_named_for
from bids_conn.io.phenotypes.participants import header_words
from bids_conn.io.phenotypes.scan_rows import one_each
from bids_conn.io.phenotypes.session_summaries import parse_summary
from bids_conn.models.description import SCORE
from bids_conn.reports.group.imbalance import artefacts, imbalances
from bids_conn.workflows.group.study.adjustment import is_measure
from bids_conn.workflows.group.study.balance_table import other_column
from bids_conn.workflows.group.study.loading import Study
from bids_conn.workflows.group.study.roles_table import roles_table

_STRONGEST = 5
#: A column that agrees with the target this well is the target, recorded once more.
_SAME = 0.95
#: What every reviewer asks about.
_AGE_OR_SEX = re.compile(r"(interview )?age( at)?( scan| mri| years| months)?|sex|gender")
#: The words by which a header names a coding of another column.
_CODINGS = {"group", "band", "bin", "binary", "category", "cat", "code", "num", "label", "log", "z"}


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
    target, known = study.design.target, values.notna().to_numpy()
    if target.rows_each > 1:  # what comes with the scan is not in the table of balance
        return False
    summary = parse_summary(study.question.column)
    names = [study.question.column, *([summary.variable] if summary else [])]
    if any(_derives_from(str(values.name), name) for name in names):
        return True
    own, truth = values[known].reset_index(drop=True), pd.Series(target.values[known])
    is_graded = is_measure(own) and own.nunique() > 2 * len(target.names)
    if target.kind == SCORE and is_graded:
        return bool(abs(own.corr(truth, method="spearman")) >= _SAME)
    if target.kind == SCORE:
        codes, bands = pd.factorize(own)
        return groups_of(codes, list(bands)).is_determined_by(truth)
    if is_graded:
        return False
    shares = pd.crosstab(own, truth, normalize="columns")
    return bool(shares.max(axis=1).sum() >= _SAME * shares.shape[1])
