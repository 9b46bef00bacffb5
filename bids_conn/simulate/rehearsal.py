"""Every method on a tiny study. numba compiles a kernel only when it sees its arguments."""

from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np
from sklearn.base import clone

from bids_conn.analysis.engine import Analysis, Engine
from bids_conn.connectomes.graphs.measures import MEASURES, measure_scan
from bids_conn.connectomes.structural import (
    ASSIGNMENTS,
    Parcellation,
    StreamlineCounter,
    Streamlines,
)
from bids_conn.data.design import Design, Term
from bids_conn.data.features import Features
from bids_conn.models.base import Predictor
from bids_conn.models.forest.bins import LEVELS
from bids_conn.models.forest.estimator import RandomForest
from bids_conn.models.forest.tiles import FEWEST_TILED
from bids_conn.models.registry import METHODS, methods_for
from bids_conn.prediction.steps.sequence import steps_for

_PARTICIPANTS = 40
_NODES = 12
#: Options that take a method through other kernels than its defaults do.
_VARIANTS: tuple[dict[str, object], ...] = (
    {},
    {"top_edges": "auto", "infs_mode": "unsupervised", "subsample": 0.8},
)


def rehearse_method(name: str) -> None:
    """Test and fit a method on each kind of target, with and without confounds and a join."""
    rng = np.random.default_rng(0)
    rows, pairs = np.arange(_PARTICIPANTS), np.column_stack(np.triu_indices(_NODES, 1))
    terms = Term.factor(rows % 2), Term.factor(rows % 3), Term.score(rows / 20)
    blocks = (), (rng.normal(size=len(rows)), rows // 20, rows // 4)
    for term, own, modalities, variant in product(terms, blocks, (1, 2), _VARIANTS):
        design = Design.create(term, *own)
        if not (described := methods_for(design.kind).get(name)):
            continue
        values = rng.normal(size=(len(rows), modalities * len(pairs)))
        values[:, :10] += 3 * term.values[:, None]
        coloured = described.uses_categories(modalities)
        method = described.create({"trees": 5, "categorical": coloured, **variant})
        colouring = ("quantile" if variant else "mixture") if coloured else None
        analysis = Analysis(Features(values, modalities, pairs), method, 3, steps_for(colouring))
        engine = Engine(design, permutations=2)
        engine.evaluate([analysis])
        if isinstance(method, Predictor):
            final = engine.fit_on_everyone(analysis.features, analysis.steps)[1].values
            model = clone(method).fit(final, term.values, engine.design.families)
            model.summarise(final, term.values)
            model.predict(final)


def rehearse_large_forest() -> None:
    """Grow a tree on so many people and edges that their values are binned and tiled."""
    rows = np.arange(2 * LEVELS)
    RandomForest(trees=1).fit(np.tile(rows[:, None], FEWEST_TILED), rows % 2)


def rehearse_streamlines() -> None:
    """Count one streamline by every rule."""
    atlas = Parcellation(np.arange(1, 9).reshape(2, 2, 2), np.eye(4), 8)
    for rule in ASSIGNMENTS:
        StreamlineCounter(atlas, rule).add(Streamlines.pack([np.eye(3)]))


def rehearse_graph_measures() -> None:
    """Measure one small graph in every way."""
    measure_scan(np.arange(1.0, 7), "weights", np.arange(4) // 2, list(MEASURES), [0.8])


REHEARSALS: list[Callable[[], None]] = [
    *(partial(rehearse_method, name) for name in METHODS),
    rehearse_large_forest,
    rehearse_streamlines,
    rehearse_graph_measures,
]
