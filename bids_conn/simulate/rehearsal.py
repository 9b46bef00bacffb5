"""Every method on a tiny study. numba compiles a kernel only when it sees its arguments."""

from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np
from sklearn.base import clone

from bids_conn.connectomes.structural import (
    ASSIGNMENTS,
    Parcellation,
    StreamlineCounter,
    Streamlines,
)
from bids_conn.inference.design import Design
from bids_conn.inference.engine import Analysis, Engine
from bids_conn.inference.features import Features
from bids_conn.inference.steps.sequence import steps_for
from bids_conn.inference.targets.two_groups import TwoGroups
from bids_conn.models.base import Method
from bids_conn.models.registry import METHODS

_PARTICIPANTS = 40
_NODES = 12
#: Options that take a method through other kernels than its defaults do.
_VARIANTS: tuple[dict[str, object], ...] = (
    {},
    {"top_edges": "auto", "infs_mode": "unsupervised", "subsample": 0.8},
)


def rehearse_method(name: str) -> None:
    """Test and fit a method on one connectome and on two, with and without confounds."""
    rng = np.random.default_rng(0)
    rows = np.arange(_PARTICIPANTS)
    labels, pairs = rows % 2, np.column_stack(np.triu_indices(_NODES, 1))
    target, described = TwoGroups.from_labels(labels), METHODS[name]
    designs = (
        Design.create(target),
        Design.create(target, rng.normal(size=len(rows)), rows // 20, rows // 4),
    )
    for design, modalities, variant in product(designs, (1, 2), _VARIANTS):
        values = rng.normal(size=(len(rows), modalities * len(pairs)))
        values[:, :10] += 3 * labels[:, None]
        coloured = described.uses_colours(modalities)
        method = described.create({"trees": 5, "categorical": coloured, **variant})
        colouring = ("quantile" if variant else "mixture") if coloured else None
        analysis = Analysis(Features(values, modalities, pairs), method, 3, steps_for(colouring))
        engine = Engine(design, permutations=2)
        engine.evaluate([analysis])
        if isinstance(method, Method):
            final = engine.fit_on_everyone(analysis.features, analysis.steps)[1].values
            model = clone(method).fit(final, target.values, design.families)
            model.summarise(final, target.values)
            model.predict(final)


def rehearse_streamlines() -> None:
    """Count one streamline by every rule."""
    atlas = Parcellation(np.arange(1, 9).reshape(2, 2, 2), np.eye(4), 8)
    for rule in ASSIGNMENTS:
        StreamlineCounter(atlas, rule).add(Streamlines.pack([np.eye(3)]))


REHEARSALS: list[Callable[[], None]] = [
    *(partial(rehearse_method, name) for name in METHODS),
    rehearse_streamlines,
]
