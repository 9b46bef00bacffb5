"""The Python interface: the whole analysis, the estimators, and reading an output folder.

See ``docs/python.md``.
"""

from collections.abc import Sequence
from operator import itemgetter
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from bids_conn.analysis.corrections import Result
from bids_conn.analysis.dataset import Dataset
from bids_conn.analysis.permutation import permutation_test
from bids_conn.analysis.study import loading
from bids_conn.data.features import Features
from bids_conn.io.store.model_files import Model, read_models
from bids_conn.io.store.results import SavedAnalysis, read_analysis
from bids_conn.models.bmcp.classifier import BMCP
from bids_conn.models.colouring import EdgeColouring
from bids_conn.models.cpm.estimator import CPM
from bids_conn.models.edge_tests.estimators import Edgewise, NetworkBasedStatistic
from bids_conn.models.edge_tests.tfnbs import ThresholdFreeNBS
from bids_conn.models.filtered.estimators import GaussianProcess, LinearSvm, NaiveBayes
from bids_conn.models.forest.estimator import RandomForest, RandomForestRegressor
from bids_conn.models.infs.estimator import InfiniteFeatureSelection, InfsSvm
from bids_conn.models.lasso.estimator import LassoEnsemble, LassoEnsembleRegressor
from bids_conn.models.logistic.estimator import Logistic
from bids_conn.models.ridge.estimator import Ridge
from bids_conn.reports.group.figures.sheet import house_style
from bids_conn.reports.group.page import report_of
from bids_conn.runtime.machine import granted_megabytes
from bids_conn.settings import StudySettings
from bids_conn.workflows.group.level import analyse
from bids_conn.workflows.group.publishing import Results

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = [
    "BMCP",
    "CPM",
    "Connectomes",
    "Dataset",
    "EdgeColouring",
    "Edgewise",
    "Features",
    "GaussianProcess",
    "InfiniteFeatureSelection",
    "InfsSvm",
    "LassoEnsemble",
    "LassoEnsembleRegressor",
    "LinearSvm",
    "Logistic",
    "Model",
    "NaiveBayes",
    "NetworkBasedStatistic",
    "RandomForest",
    "RandomForestRegressor",
    "Result",
    "Results",
    "Ridge",
    "SavedAnalysis",
    "ThresholdFreeNBS",
    "analyse",
    "draw_figures",
    "load_analysis",
    "load_connectomes",
    "load_models",
    "permutation_test",
]


class Connectomes(NamedTuple):
    """One connectome of a study, as the group level would analyse it.

    Attributes
    ----------
    X : (participants, edges) array
        Joined connectomes follow one another.
    participants : list[str]
        The rows' ids, sorted.
    edges : DataFrame
        ``node_a`` and ``node_b``, one row an edge.
    pairs : (edges, 2) array
        Rows of ``nodes``.
    nodes : DataFrame
        ``name x y z hemisphere network``.
    excluded : DataFrame
        ``kind id reason`` for all that was left out.
    """

    X: np.ndarray
    participants: list[str]
    edges: pd.DataFrame
    pairs: np.ndarray
    nodes: pd.DataFrame
    excluded: pd.DataFrame


def load_connectomes(
    output_dir: str | PathLike[str],
    connectome: str = "func",
    *,
    atlas: str | None = None,
    task: str | None = None,
    session: str | None = None,
    space: str | None = None,
    denoise: str | None = None,
    participants: Sequence[str] = (),
    edges_of: Sequence[str] = (),
    max_missing: float = StudySettings.max_missing,
    logarithm: bool = False,
) -> Connectomes:
    """Read the participant level's output into a participants-by-edges array.

    Runs are pooled, correlations become Fisher's z and streamline counts their logarithm, and the
    missing-node rule applies.

    Parameters
    ----------
    output_dir : str or path
        Where the participant level wrote.
    connectome : str, default="func"
        As for ``--connectome``: a name, or a join such as ``"func+dwi"``.
    atlas, task, session, space, denoise : str, optional
        Which to read, where there are several.
    participants : sequence of str, optional
        Only these, with or without ``sub-``.
    edges_of : sequence of str, optional
        Only the edges that touch these nodes.
    max_missing : float, default=0.05
        A node that more than this share of the participants lack is dropped.
    logarithm : bool, default=False
        Give the matrix logarithm of correlations, as ``--features log`` gives it to a model.

    Returns
    -------
    Connectomes
        With ``X`` of shape (participants, edges).
    """
    settings = StudySettings(
        connectome=(connectome,),
        atlas=(atlas,) if atlas else (),
        task_label=(task,) if task else (),
        session_label=(session,) if session else (),
        space=space,
        denoise=denoise,
        participant_label=tuple(each.removeprefix("sub-") for each in participants),
        edges_of=tuple(edges_of),
        max_missing=max_missing,
        mem=granted_megabytes(),
    )
    (found, *_), ledger = loading.load_connectomes(Dataset.from_output(output_dir), settings)
    values = (found.logarithms if logarithm else found.features()).values.astype(float, copy=False)
    edges = found.edges.astype(str)
    return Connectomes(values, found.roster, edges, found.pairs, found.nodes, ledger.table())


def load_analysis(folder: str | PathLike[str]) -> SavedAnalysis:
    """Read a finished analysis.

    Parameters
    ----------
    folder : str or path
        ``OUTPUT_DIR/group/NAME``.

    Returns
    -------
    SavedAnalysis
    """
    return read_analysis(Path(folder))


def load_models(folder: str | PathLike[str]) -> dict[tuple[str, str, str], Model]:
    """Read an analysis's saved models.

    Parameters
    ----------
    folder : str or path
        ``OUTPUT_DIR/group/NAME``, or its folder ``models``.

    Returns
    -------
    dict of Model
        By connectome, atlas and method.
    """
    name = itemgetter("Connectome", "Atlas", "Method")
    return {name(model.description): model for model in read_models(Path(folder))}


def draw_figures(folder: str | PathLike[str]) -> dict[str, "Figure"]:
    """Draw an analysis's figures, to restyle or save. Nothing is computed again.

    Parameters
    ----------
    folder : str or path
        ``OUTPUT_DIR/group/NAME``.

    Returns
    -------
    dict of matplotlib.figure.Figure
        By the names that their files have in ``figures/``.
    """
    report = report_of(load_analysis(folder))
    with house_style():
        pages = (report, *report.pages.values())
        return {page.stem + own.name: own.figure for page in pages for own in page.plates()}
