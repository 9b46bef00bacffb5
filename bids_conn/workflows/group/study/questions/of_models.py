"""The question that saved models answer, read from a new study's table."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from bids_conn.errors import UsageError, listed
from bids_conn.io.phenotypes import columns
from bids_conn.io.phenotypes.codebook import ColumnCoding, is_code
from bids_conn.io.phenotypes.participants import ParticipantTable, header_key
from bids_conn.io.phenotypes.session_summaries import CHANGE, parse_summary, require_one_value
from bids_conn.io.store.model_files import Model
from bids_conn.models.description import SCORE
from bids_conn.settings import StudySettings
from bids_conn.workflows.group.study.ledger import Ledger
from bids_conn.workflows.group.study.model_columns import ModelColumn
from bids_conn.workflows.group.study.questions.base import Question
from bids_conn.workflows.group.study.questions.groups import Groups, read_groups
from bids_conn.workflows.group.study.questions.score import Scores, read_score
from bids_conn.workflows.group.study.questions.two_scans import read_within


def read_model_question(
    settings: StudySettings, table: ParticipantTable, model: Model, ledger: Ledger
) -> Question:
    """Return the models' question, with their groups in their order under the names here."""
    if settings.within:
        return read_within(table, settings.pairing)
    trained = model.description
    names, is_score = tuple(trained["Groups"]), trained["Kind"] == SCORE
    target = ModelColumn(trained["Target"], names, model.codebook.target)
    if not settings.target:
        unknown = pd.Series(np.nan, index=table.cells.index)
        if is_score:
            return Scores(target.name, names, names, unknown, target.then.units)
        return Groups(target.name, names, _meanings(names, target.then.meanings), unknown)
    asked = settings.target_kind or ("groups" if settings.groups else None)
    if asked and is_score != (asked == "score"):
        raise UsageError(
            f"The models predict {trained['Kind']}. Leave out --target-kind and --groups."
        )
    column = table.column(settings.target)
    require_one_value(table, column, is_score)
    _check_summary(column, target.name)
    target.note_stand_in(column, ledger)
    if is_score:
        target.check_units(table, ColumnCoding.from_table(table, column, ()), ledger)
        return read_score(table, column)
    if settings.groups:
        return _named_groups(table, column, settings.groups, target, ledger)
    match, now = target.match(table, column, columns.categories(table, column, names))
    or_else = f", or give --groups the names here of {listed(target.then.spell(names), 50)}"
    target.refuse_contradiction(table, match, now, or_else)
    target.note_match(match, now, ledger)
    groups = read_groups(table, column, [match.pairs.get(n, n) for n in names], need_all=False)
    absent = {name: text for name, text in target.then.meanings.items() if name not in match.pairs}
    return replace(groups, meanings=_meanings(groups.names, {**now.meanings, **absent}))


def check_order(given: Sequence[str], trained: Sequence[str], option: str) -> None:
    """Refuse the models' own names in another order, which would exchange their predictions."""
    here, there = ([name.casefold() for name in names] for names in (given, trained))
    if here != there and sorted(here) == sorted(there):
        cause = f"positive class is {trained[1]}" if len(trained) == 2 else "groups have an order"
        raise UsageError(f"The models' {cause}. Give {option} {' '.join(trained)}.")


def _meanings(names: Sequence[str], stated: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(stated.get(name, name) for name in names)


def _check_summary(column: str, trained: str) -> None:
    """Refuse to score a model of a change against a baseline, and the like."""
    here, there = parse_summary(column), parse_summary(trained)
    if here and there:
        differs = here.function != there.function
    else:
        differs = bool(
            here and here.function == CHANGE and header_key(here.variable) == header_key(trained)
        )
    if differs:
        raise UsageError(
            f"The models predict {trained}, and {column} is another quantity. Give the --target "
            "that is theirs."
        )


def _named_groups(
    table: ParticipantTable, column: str, asked: Sequence[str], target: ModelColumn, ledger: Ledger
) -> Groups:
    """Return the groups of ``--groups``, unless their meanings put them in another order."""
    names = target.categories or ()
    spelled = listed(target.then.spell(names), 50)
    if len(asked) != len(names):
        raise UsageError(
            f"The models have {len(names)} groups: {spelled}. Give --groups their names here, in "
            "that order."
        )
    groups = read_groups(table, column, asked, need_all=False)
    match, now = target.match(table, column, groups.values)
    given = dict(zip(names, groups.names, strict=True))
    unconfirmed = {a: b for a, b in given.items() if match.by_meaning.get(a) != b}
    if wrong := {a: b for a, b in unconfirmed.items() if b in match.by_meaning.values()}:
        raise UsageError(
            f"--groups says that {target.spell_pairs(wrong, now)}, against their meanings. The "
            f"models' groups are {spelled}: give those in that order, or mend "
            f"{table.sidecar_of(column)}."
        )
    # Codes that each study explains in its own words may well be in another order.
    are_explained_codes = now.meanings and target.then.meanings and all(map(is_code, names))
    if unconfirmed and not are_explained_codes:
        check_order(groups.names, names, "--groups")
    if any(a in target.then.meanings or b in now.meanings for a, b in unconfirmed.items()):
        ledger.note(
            f"--groups says that {target.spell_pairs(unconfirmed, now)}, which the sidecars' "
            "meanings do not confirm."
        )
    return groups
