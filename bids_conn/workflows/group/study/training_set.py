"""Who in a new study is no test of saved models, being in the training set or related to it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from bids_conn.errors import listed
from bids_conn.io.files import checksum
from bids_conn.io.phenotypes.scan_rows import one_each
from bids_conn.io.store.results import SETTINGS, read_result_table, read_settings
from bids_conn.settings import Scope
from bids_conn.workflows.group.study.adjustment import read_column
from bids_conn.workflows.group.study.loading import Study
from bids_conn.workflows.group.study.relatives import find_families


def independent_of_training(settings: Scope, analysis: Path, study: Study) -> list[str]:
    """Return those who may count in a score, and record the others.

    The models know no one. The training set is read from the analysis that holds them.
    """
    if not (analysis / SETTINGS).is_file():
        study.ledger.note(
            "The models came without their analysis, so no one can be recognised as a member of "
            "the training set or a relative of one. The scores hold only if there is none."
        )
        return study.roster
    record = read_settings(analysis)
    trained = read_result_table(analysis, "sample", record).set_index("participant_id")
    copies = _copies(record, study)
    namesakes = sorted(set(study.roster).intersection(trained.index) - copies.keys())
    kept_an_id = any(here == there for here, there in copies.items())
    shares_ids = kept_an_id or _is_same_study(settings, analysis, record, study)
    roster = _leave_out(
        study,
        study.roster,
        sorted([*copies, *namesakes] if shares_ids else copies),
        "were in the training set",
        "Was in the training set: predicted, but not scored.",
    )
    if namesakes and not shares_ids:
        study.ledger.note(
            f"{len(namesakes)} participant(s) have the id of someone in the training set, but are "
            f"in another dataset and count as other people: {listed(namesakes, 20)}. If they are "
            "the same people, take them out of the table."
        )
    families = _families(study, record)
    if families is None:
        return roster
    families = one_each(families)
    members = [*copies, *trained.index] if shares_ids else list(copies)
    known = pd.concat([trained["family"], families.reindex(members)]).dropna()
    known_names = {str(name).casefold() for name in known}
    return _leave_out(
        study,
        roster,
        [
            name
            for name, family in families[roster].dropna().items()
            if family.casefold() in known_names
        ],
        f"share their {families.name} with someone in the training set (if each study numbers its "
        "own families, make the names unique)",
        "Is related to someone in the training set: predicted, but not scored.",
    )


def _copies(record: dict[str, Any], study: Study) -> dict[str, str]:
    """Return those who have a scan of the training set, each with its id there."""
    owners = {
        sha256: Path(name).name.partition("_")[0]
        for name, sha256 in record["Inputs"].items()
        if name.endswith("_relmat.tsv")
    }
    matrices = (each for connectome in study.connectomes for each in connectome.matrices())
    return {each.participant: owners[each.sha256] for each in matrices if each.sha256 in owners}


def _is_same_study(settings: Scope, analysis: Path, record: dict[str, Any], study: Study) -> bool:
    """A path alone does not tell: in a container, every study has the same."""
    if analysis.resolve().is_relative_to(settings.output_dir.resolve()):
        return True
    table = study.table.path
    return table.is_file() and record["Inputs"].get(str(table)) == checksum(table)


def _families(study: Study, record: dict[str, Any]) -> pd.Series | None:
    table, column = study.table, record["Design"]["Family"]
    if study.adjustment.family is not None:
        return study.adjustment.family
    if column and table.has(column):
        return read_column(table, column, as_categories=True)
    found = find_families(table, list(table.cells.index.unique()))
    if column and found is None:
        study.ledger.note(
            f"Training knew its families ({column}), and this table names none, so everyone counts "
            "as unrelated to the training set. If some are related, name the column with --family."
        )
    return found


def _leave_out(
    study: Study, roster: list[str], names: Sequence[str], cause: str, reason: str
) -> list[str]:
    if names:
        study.ledger.note(
            f"{len(names)} participant(s) {cause}, so their predictions are no test and count in "
            f"no score: {listed(names, 20)}."
        )
    return study.ledger.keep(roster, set(roster) - set(names), reason)
