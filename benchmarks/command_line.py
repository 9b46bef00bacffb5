"""Give a simulated study to the command line's group level, and read its verdict."""

import logging
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

from bids_conn.analysis import analyse, pace
from bids_conn.analysis.engine import Engine
from bids_conn.analysis.pace import Cost
from bids_conn.analysis.robustness import running
from bids_conn.cli.parser import parse_settings
from bids_conn.io.store.matrices import write_matrix
from bids_conn.reports.group.findings import WordedFindings
from bids_conn.reports.group.verdict import Verdict, write_verdict
from bids_conn.workflows.group import publishing
from bids_conn.workflows.group.level import run_group_level


def _no_scores(engine: Engine, *arguments: object) -> np.ndarray:
    return np.zeros((len(engine.design.sites), *engine.design.target.output_shape))


#: Steps on which no test and no headline rests, each with what stands in for it.
_SKIPPED = [
    (pace, "time_analyses", lambda engine, planned: [Cost() for _ in planned]),
    (analyse, "Checkpoints", lambda folder: {}),
    (analyse, "fit_models", lambda study, engine, results: ([], results)),
    (analyse, "detectable_in_run", lambda *arguments: None),
    (running, "learning_reruns", lambda *arguments: []),
    (Engine, "confounds_alone", _no_scores),
]
#: Without checks, the table of balance can only add a caveat to a headline that claims something.
_SKIPPED_UNCHECKED = [(analyse, "balance_table", lambda study: pd.DataFrame())]


def analyse(
    connectomes: Mapping[str, np.ndarray], table: pd.DataFrame, networks: np.ndarray, options: str
) -> tuple[WordedFindings, Verdict]:
    """Store the (rows, edges) values of each connectome, and run the group level on them.

    The table has a ``participant_id`` for each row, and a ``session_id`` if people have two.
    """
    found = []

    def read_only(saved, folder):
        findings = WordedFindings(saved)
        found.append((findings, write_verdict(findings)))
        return found[0][1]

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.enter_context(mock.patch.object(publishing, "write_report", read_only))
        for owner, name, stand_in in _SKIPPED + _SKIPPED_UNCHECKED * (
            "--robustness none" in options
        ):
            stack.enter_context(mock.patch.object(owner, name, stand_in))
        stack.callback(logging.disable, logging.NOTSET)
        logging.disable(logging.WARNING)
        study, out = folder / "study", folder / "out"
        study.mkdir()
        table.to_csv(source := study / "participants.tsv", sep="\t", index=False)
        names, matrix = [f"n{k}" for k in range(len(networks))], np.zeros((len(networks),) * 2)
        pd.DataFrame({"name": names, "network": networks}).to_csv(
            folder / "networks.csv", index=False
        )
        for name, values in connectomes.items():
            for row, own in zip(table.to_dict("records"), values, strict=True):
                matrix[np.triu_indices(len(names), 1)] = own
                entities = {"sub": row["participant_id"][4:], "ses": str(row.get("session_id", ""))}
                entities |= {"atlas": "some", "stat": name}
                about = {"connectome": name, "kind": "weights", "sources": [source]}
                write_matrix(out, "func", entities, names, matrix + matrix.T, **about)
        words = f"{study} {out} group --nprocs 1 --networks {folder}/networks.csv {options}"
        run_group_level(parse_settings(words.split()))
    return found[0]
