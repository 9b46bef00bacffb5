"""How long a group analysis will take, and how far it has come."""

import logging
from collections.abc import Sequence

from bids_conn.inference.batches import Executor
from bids_conn.inference.engine import Engine
from bids_conn.inference.results import Result
from bids_conn.inference.timing import Cost, measure_costs
from bids_conn.runtime.progress import duration, showing_progress
from bids_conn.workflows.group.plan import Planned
from bids_conn.workflows.group.robustness.checks import Check

logger = logging.getLogger(__name__)

#: The learning curve's sixteen studies cost about as much as so many whole ones.
_LEARNING_FITS = 8
#: Seconds for what is not timed: starting workers, the report, and a row of ``edges.tsv``.
_STARTING, _REPORT, _A_ROW = 3.0, 3.0, 8e-6


def time_analyses(engine: Engine, planned: Sequence[Planned]) -> list[Cost]:
    """Return the cost of each on this machine."""
    with showing_progress("Timing one fold of each analysis") as show:
        return measure_costs(engine, [each.analysis for each in planned], show)


def announce_time(
    engine: Engine, planned: Sequence[Planned], costs: Sequence[Cost], checks: Sequence[Check]
) -> None:
    """Say how long the rest of the run will take."""
    shared = sum(cost.steps + cost.until(len(engine.labels)) for cost in costs)
    # Which models the checks will repeat is not known yet: about half of those on edge values.
    for each, cost in zip(planned, costs, strict=True):
        if engine.permutations and not each.analysis.colouring:
            fits = (len(checks) + _LEARNING_FITS) / 2 if each.is_model else len(checks)
            shared += fits * cost.real_labels
    rows = sum(each.analysis.features.n_edges for each in planned)
    alone = sum(cost.model for cost in costs) + _REPORT + _A_ROW * rows
    seconds = shared / engine.processes + alone + _STARTING * (engine.processes > 1)
    logger.info(
        "Expected time for %d permutations on %d core(s): roughly %s.",
        *(engine.permutations, engine.processes, duration(seconds)),
    )


def evaluate(
    engine: Engine, planned: Sequence[Planned], costs: Sequence[Cost], executor: Executor | None
) -> dict[Planned, Result]:
    """Run the analyses, showing the share of their time that has passed."""
    analyses = [each.analysis for each in planned]
    for analysis in analyses:
        if step := engine.costly_step(analysis):
            with showing_progress(step.capitalize()) as show:
                engine.fold_stack(analysis, show)
    total = sum(cost.until(len(engine.labels)) for cost in costs) or 1
    what = "Permutations" if engine.permutations else "The real labels"
    with showing_progress(what) as show:
        results = engine.evaluate(
            analyses, executor, lambda done: show(sum(map(Cost.until, costs, done)) / total)
        )
    logger.info("%s: 100%% done.", what)
    return dict(zip(planned, results, strict=True))
