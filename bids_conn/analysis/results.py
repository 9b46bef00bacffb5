"""What an analysis found: as the engine leaves it, and as tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from bids_conn.analysis.corrections import Result
from bids_conn.analysis.plan import Planned, Subject
from bids_conn.analysis.study.connectome import Connectome
from bids_conn.analysis.study.loading import Study
from bids_conn.data.design import Design
from bids_conn.data.features import Features
from bids_conn.errors import suggest
from bids_conn.io.store.model_files import Model
from bids_conn.io.store.results import SavedAnalysis

#: By :meth:`Planned.follows`: ``checks_survived`` and ``checks_run``, indexed by each finding's
#: position among its tests.
Survival = Mapping[tuple[Subject | Planned, str], pd.DataFrame]


@dataclass(frozen=True, eq=False)
class GroupResult:
    """The result of training models or of applying them. Applying leaves the later fields empty."""

    study: Study
    #: The settings, versions and inputs, as ``settings.json`` gives them.
    provenance: Mapping[str, Any]
    #: Each analysis's. Their scores are of everyone on the study's roster.
    results: Mapping[Planned, Result]
    models: Sequence[Model] = ()
    #: For each connectome, the edges as their own test saw them.
    edges: Mapping[Connectome, Features] = field(default_factory=dict)
    #: Where people have two rows, what their mean adds to each of those.
    levels: Mapping[Connectome, np.ndarray] = field(default_factory=dict)
    #: Where a step makes categories of a connectome: everyone's values before it, and after.
    categories: Mapping[Connectome, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)
    #: For each cross-validation scheme, the held-out scores of the confounds alone.
    confounds_alone: Mapping[str, np.ndarray] = field(default_factory=dict)
    #: The effect size that makes an edge a finding 80% of the time. NaN if no size does, and None
    #: if single edges were not tested.
    detectable: float | None = None
    #: Each further kind of feature as it was tested, with its result.
    derived: Mapping[Planned, tuple[Features, Result]] = field(default_factory=dict)
    #: The design of each analysis as it was tested: under a linear model, that of one term.
    designs: Mapping[Planned, Design] = field(default_factory=dict)
    #: Finished tables by name: those of balance, quality, robustness and the learning curve.
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    survival: Survival = field(default_factory=dict)

    def term_of(self, planned: Planned) -> str:
        """Return the name of what an analysis tests."""
        return planned.analysis.term or self.study.variable.column


@dataclass(frozen=True, repr=False, eq=False)
class Results(SavedAnalysis):
    """An analysis's settings, tables and models. Each table is an attribute, such as ``edges``."""

    models: Sequence[Model] = ()

    def __getattr__(self, name: str) -> pd.DataFrame:
        tables: dict[str, pd.DataFrame] = vars(self).get("tables", {})
        if name not in tables:
            raise AttributeError(f"The results have no table '{name}'. {suggest(name, tables)}")
        return tables[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.tables]
