"""Give a simulated study to the command line's group level, and read its verdict."""

import logging
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack, nullcontext
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from scipy.spatial.distance import squareform

from bids_conn.analysis import analyse as analysing
from bids_conn.analysis import feature_tables, pace
from bids_conn.analysis.dataset import Dataset
from bids_conn.analysis.engine import Engine
from bids_conn.analysis.results import Results
from bids_conn.analysis.robustness import running
from bids_conn.cli.parser import parse_settings
from bids_conn.prediction.targets import target_for
from bids_conn.reports.group.findings import WordedFindings
from bids_conn.reports.group.page import report_of
from bids_conn.reports.group.verdict import Verdict
from bids_conn.resampling.batches import Store
from bids_conn.workflows.group.level import run_settings


def _no_scores(engine: Engine, *arguments: object) -> np.ndarray:
    return np.zeros((len(engine.design.sites), *target_for(engine.design).output_shape))


#: Steps on which no test and no headline rests, each with what stands in for it.
_SKIPPED = [
    (pace, "estimate_time", lambda *arguments: []),
    (analysing, "fit_models", lambda study, engine, results: ([], results)),
    (analysing, "detectable_effect", lambda *arguments: None),
    (running, "learning_reruns", lambda *arguments: []),
    (Engine, "confounds_alone", _no_scores),
]
#: Without checks, the table of balance can only add a caveat to a headline that claims something.
_SKIPPED_UNCHECKED = [(analysing, "balance_table", lambda study: pd.DataFrame())]
#: These serve the next study.
_PLANNING = [
    (analysing, "planning_table", lambda *arguments: pd.DataFrame()),
    (feature_tables, "value_tables", lambda *arguments: ()),
]


def analyse(
    connectomes: Mapping[str, np.ndarray],
    table: pd.DataFrame,
    networks: np.ndarray,
    options: str,
    kind: str = "weights",
    store: Store | None = None,
) -> tuple[WordedFindings, Verdict]:
    """Return the findings and the verdict of :func:`run`."""
    report = report_of(run(connectomes, table, networks, options, kind, store))
    return report.findings, report.verdict


def run(
    connectomes: Mapping[str, np.ndarray],
    table: pd.DataFrame,
    networks: np.ndarray,
    options: str,
    kind: str = "weights",
    store: Store | None = None,
    plans: bool = False,
) -> Results:
    """Run the group level on the (rows, edges) values of each connectome.

    The table has a ``participant_id`` for each row, and a ``session_id`` if people have two.
    A ``store`` keeps what studies can share. Only a run that ``plans`` serves a next study.
    """
    names = [f"n{k}" for k in range(len(networks))]
    matrices = {name: [*map(squareform, values)] for name, values in connectomes.items()}
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        unchecked = _SKIPPED_UNCHECKED * ("--robustness none" in options)
        for skipped in _SKIPPED + unchecked + _PLANNING * (not plans):
            stack.enter_context(mock.patch.object(*skipped))
        stack.callback(logging.disable, logging.NOTSET)
        logging.disable(logging.WARNING)
        pd.DataFrame({"name": names, "network": networks}).to_csv(folder / "n.csv", index=False)
        named = "" if "--replicate" in options else f"--networks {folder}/n.csv"
        settings = parse_settings(f"in out group --nprocs 1 {named} {options}".split())
        dataset = Dataset.from_arrays(
            matrices, table, nodes=names, kinds=dict.fromkeys(matrices, kind)
        )
        return run_settings(dataset, settings, {} if store is None else store, nullcontext())
