"""Run the checks and the learning curve."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bids_conn.errors import BidsConnError
from bids_conn.inference import folds
from bids_conn.inference.batches import Arrays, Executor, local_executor
from bids_conn.inference.design import Design
from bids_conn.inference.engine import Engine
from bids_conn.inference.reruns import Rerun, figures, run_reruns
from bids_conn.inference.results import Result
from bids_conn.runtime.progress import showing_progress
from bids_conn.settings import MethodSettings
from bids_conn.workflows.group.plan import Planned
from bids_conn.workflows.group.robustness.checks import Check
from bids_conn.workflows.group.robustness.core import (
    PERMUTATIONS,
    at_one_reference,
    leaders_to_follow,
    plan_core,
)
from bids_conn.workflows.group.robustness.learning import learning_reruns, learning_table
from bids_conn.workflows.group.robustness.table import Checked, robustness_table
from bids_conn.workflows.group.study.ledger import Ledger
from bids_conn.workflows.group.study.loading import Study
from bids_conn.workflows.group.study.size import TooLargeError

logger = logging.getLogger(__name__)


class _CannotRunError(Exception):
    """Its text goes into the report, so it names no file and no person."""


@dataclass
class Checker:
    """Repeats the cheap core of a finished analysis."""

    study: Study
    engine: Engine
    asked: MethodSettings
    core: Sequence[Planned]
    results: Mapping[Planned, Result]

    def tables(self, checks: Sequence[Check], executor: Executor | None) -> dict[str, pd.DataFrame]:
        """Return ``learning``, and ``robustness`` if there are checks."""
        design, engine = self.study.design, self.engine
        core = [at_one_reference(engine, each) for each in self.core]
        models = [each for each in core if each.is_model]
        leaders = leaders_to_follow(self.results, design.target)
        # Colourings cost as much as in the main analysis, so only an adjustment is worth them.
        coloured = [each for each in leaders if each.analysis.colouring]
        leaders = [at_one_reference(engine, each) for each in leaders if each not in coloured]
        outcomes = {check: Checked(len(check.roster)) for check in checks}
        pieces = []
        for check in (each for each in checks if not each.data):
            try:
                own = self._design(check, models[0].analysis.scheme)
            except _CannotRunError as error:
                outcomes[check].obstacle = str(error)
                continue
            followed = leaders + coloured if check.kind == "adjustment" else leaders
            parts = [(models, False) if check.draw else (core, True)]
            # Its folds may be the sites, which this check has left out or leaves unadjusted.
            able = [each for each in followed if each.analysis.scheme != "site" or own.sites.any()]
            parts += [([each], False) for each in able]
            pieces += [(check, p, self._rerun(check, own, p, tested)) for p, tested in parts]
        curve = learning_reruns(design, models, engine.seed)
        found = self._run([*(rerun for *_, rerun in pieces), *curve], executor)
        for (check, planned, _), arrays in zip(pieces, found, strict=False):
            outcomes[check].add(planned, arrays)
        for main in checks[:1]:
            outcomes[main].add(
                coloured, [figures(self.results[p], design.target) for p in coloured]
            )
        for check in (each for each in checks if each.data):
            outcomes[check] = self._on_other_data(check)
        return {
            "robustness": robustness_table(outcomes, self.results, design.target),
            "learning": learning_table(models, curve, found[len(pieces) :]),
        }

    def _run(self, reruns: Sequence[Rerun], executor: Executor | None) -> list[list[Arrays]]:
        costs = np.array([len(each.rows) * (1 + each.permutations / 50) for each in reruns])
        execute = executor or local_executor(min(self.engine.processes, len(reruns)))
        with showing_progress("Checks") as show:
            return run_reruns(
                reruns, execute, self.engine.store, lambda done: show(costs @ done / costs.sum())
            )

    def _design(self, check: Check, scheme: folds.Scheme) -> Design:
        question = self.study.question
        try:
            is_whole = question.narrowed(check.roster, Ledger())[1] == check.roster
        except BidsConnError:
            is_whole = False
        if not is_whole or not (target := question.target(check.roster)).is_complete:
            raise _CannotRunError("too few participants are left")
        for name, values in check.adjustment.columns.items():
            if target.is_determined_by(values[check.roster]):
                raise _CannotRunError(f"{name} determines {question.column}")
        try:
            design = check.adjustment.design(check.roster, question)
            folds.count_folds(design, 2 if isinstance(scheme, int) else scheme)
        except BidsConnError as error:
            logger.info("The check %s is not run. %s", check.name, error)
            raise _CannotRunError("the study does not allow it; the log says why") from error
        return design

    def _rerun(
        self, check: Check, design: Design, planned: Sequence[Planned], is_tested: bool
    ) -> Rerun:
        rows = np.flatnonzero(pd.Index(self.study.rows).isin(check.roster))
        analyses, seed = [each.analysis for each in planned], self.engine.seed
        permutations = min(PERMUTATIONS, self.engine.permutations) if is_tested else 0
        spare = self.engine.spare_bytes if permutations and not check.data else 0
        if check.draw:
            return Rerun(design, analyses, rows, permutations, seed + check.draw)
        scheme, draws = analyses[0].scheme, analyses[0].draws
        train = folds.fixed_training_sets(self.study.design, scheme, seed, draws)
        kept = train.reshape(draws, -1, train.shape[1]).argmin(axis=1)[:, rows]
        own = np.arange(len(rows)) if check.data else rows
        return Rerun(design, analyses, own, permutations, seed, kept, spare)

    def _on_other_data(self, check: Check) -> Checked:
        """Each is read, run here and let go in turn, so that memory holds only one."""
        assert check.data
        try:
            if check.data.obstacle:
                raise _CannotRunError(check.data.obstacle)
            logger.info("Checking the result %s.", check.name)
            connectomes = check.data.load(self.study.roster)
            check = replace(check, roster=connectomes[0].roster)
            if 2 * len(check.roster) < len(self.study.roster):
                raise _CannotRunError("most participants lack those matrices")
            design = self._design(check, self.core[0].analysis.scheme)
            engine = Engine(design, 0, processes=self.engine.processes)
            core = [at_one_reference(engine, p) for p in plan_core(self.asked, connectomes, design)]
        except _CannotRunError as error:
            return Checked(len(check.roster), str(error))
        except TooLargeError:
            return Checked(len(check.roster), "those matrices need a larger --mem")
        except BidsConnError as error:
            logger.info("The check %s is not run. %s", check.name, error)
            return Checked(len(check.roster), "those matrices cannot be used; the log says why")
        outcome = Checked(len(check.roster))
        outcome.add(core, self._run([self._rerun(check, design, core, True)], None)[0])
        return outcome
