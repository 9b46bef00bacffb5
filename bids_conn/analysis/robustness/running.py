"""Run the checks and the learning curve."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bids_conn.analysis.corrections import Result
from bids_conn.analysis.engine import Engine
from bids_conn.analysis.plan import Planned
from bids_conn.analysis.results import Survival
from bids_conn.analysis.robustness.checks import Check
from bids_conn.analysis.robustness.reruns import (
    Rerun,
    as_repeated,
    figures,
    learning_reruns,
    learning_table,
    reference_models,
    repeated_models,
    repeated_tests,
    run_reruns,
)
from bids_conn.analysis.robustness.survival import CheckOutcome, Obstacle, judge_checks
from bids_conn.analysis.study.adjustment import DeterminedError
from bids_conn.analysis.study.connectome import Connectome
from bids_conn.analysis.study.inclusion import TooLargeError
from bids_conn.analysis.study.ledger import Ledger
from bids_conn.analysis.study.loading import Study, load_other_connectomes
from bids_conn.analysis.study.model_design import TooFewError, build_design
from bids_conn.data.design import Design
from bids_conn.data.features import EDGES
from bids_conn.errors import BidsConnError
from bids_conn.prediction import folds
from bids_conn.resampling.batches import Arrays, Executor, local_executor
from bids_conn.runtime.progress import showing_progress

logger = logging.getLogger(__name__)
_FAILED = Obstacle("it failed; the log says why", "failed")


class _CannotRunError(Exception):
    """Its arguments are those of an :class:`Obstacle`."""


@dataclass
class Checker:
    """Repeats a finished analysis, without its permutations."""

    study: Study
    engine: Engine
    results: Mapping[Planned, Result]

    def run(
        self, checks: Sequence[Check], executor: Executor | None
    ) -> tuple[dict[str, pd.DataFrame], Survival]:
        """Return ``learning`` and ``robustness``, and the checks that each finding survives."""
        try:
            return self._run(checks, executor)
        except Exception as error:  # whatever it is, it must not cost the main result
            logger.warning("The checks failed: %r", error)
            self.study.ledger.note(
                "The checks of robustness failed, and the log says why. The same command tries "
                "them again, without repeating the permutations."
            )
            return {}, {}

    def _run(
        self, checks: Sequence[Check], executor: Executor | None
    ) -> tuple[dict[str, pd.DataFrame], Survival]:
        design, results = self.study.design, self.results
        repeated = [*repeated_models(results, design), *repeated_tests(list(results))]
        # Categories cost as much as in the main analysis, so only an adjustment is worth them.
        costly = {each: each for each in repeated if each.analysis.on_categories}
        quick = {p: as_repeated(self.engine, p) for p in repeated if p not in costly}
        outcomes = {check: CheckOutcome(self._people(check)) for check in checks}
        pieces = []
        for check in (each for each in checks if not each.data):
            wanted = quick | costly if check.kind == "adjustment" else quick
            try:
                pieces += [(check, *piece) for piece in self._reruns(check, wanted)]
            except _CannotRunError as error:
                outcomes[check].obstacle = Obstacle(*error.args)
        models = [quick[each] for each in reference_models(results, design)]
        curve = learning_reruns(design, models, self.engine.seed) if models else []
        found = self._execute([*(rerun for *_, rerun in pieces), *curve], executor)
        tables = {"learning": learning_table(models, curve, found[len(pieces) :])}
        if not checks:
            return tables, {}
        for (check, planned, _), arrays in zip(pieces, found, strict=False):
            _record(outcomes[check], planned, arrays)
        if outcomes[checks[0]].obstacle:
            raise RuntimeError("The unchanged study could not be run again.")
        for each in costly:
            outcomes[checks[0]].found[each] = each.connectome, figures(results[each], design)
        for check in (each for each in checks if each.data and quick):
            outcomes[check] = self._on_other_data(check, [p for p in quick if p.kind == EDGES])
        tables["robustness"], survival = judge_checks(
            outcomes, results, design, self.study.variable.column
        )
        return tables, survival

    def _people(self, check: Check) -> int:
        return len(self.study.variable.first_scans(check.roster))

    def _execute(
        self, reruns: Sequence[Rerun], executor: Executor | None
    ) -> list[list[Arrays] | None]:
        if not reruns:
            return []
        costs = np.array([len(each.rows) * len(each.analyses) for each in reruns])
        execute = executor or local_executor(min(self.engine.processes, len(reruns)))
        with showing_progress("Checks") as show:
            return run_reruns(
                reruns, execute, self.engine.store, lambda done: show(costs @ done / costs.sum())
            )

    def _reruns(
        self, check: Check, wanted: Mapping[Planned, Planned]
    ) -> list[tuple[dict[Planned, Planned], Rerun]]:
        """Return a rerun for each cross-validation scheme, given each analysis as it is to run."""
        design, by_scheme = self._design(check), defaultdict[folds.Scheme, dict](dict)
        schemes = {each.analysis.scheme for each in wanted if each.is_model}
        if schemes == {"site"} and not design.sites.any():
            raise _CannotRunError("no site would be left to train on")
        for main, own in wanted.items():
            scheme = own.analysis.scheme
            can_differ = own.is_model and isinstance(scheme, int)
            # Its folds may be the sites, which this check has left out or leaves unadjusted.
            lacks_folds = own.is_model and scheme == "site" and not design.sites.any()
            if not lacks_folds and (can_differ or not check.draw):
                by_scheme[scheme][main] = own
        return [(own, self._rerun(check, design, own.values())) for own in by_scheme.values()]

    def _design(self, check: Check) -> Design:
        variable = self.study.variable
        try:
            narrowed, roster = variable.narrowed(check.roster, Ledger())
            is_whole = roster == check.roster and narrowed.tested_levels == variable.tested_levels
        except BidsConnError:
            is_whole = False
        if not is_whole:
            raise _CannotRunError("too few participants are left", "too_few")
        try:
            # The statistic stays the one whose threshold is known.
            may_permute = self.study.design.shuffled is not None
            design = build_design(narrowed, check.adjustment, check.roster, may_permute)
            folds.count_folds(design, 2)
        except DeterminedError as error:
            note = f"{error.column} determines {variable.title}"
            raise _CannotRunError(note, "determines") from error
        except TooFewError as error:
            raise _CannotRunError("too few participants are left", "too_few") from error
        except BidsConnError as error:
            logger.info("The check %s is not run. %s", check.name, error)
            raise _CannotRunError("the study does not allow it; the log says why") from error
        return design

    def _rerun(self, check: Check, design: Design, planned: Iterable[Planned]) -> Rerun:
        rows = np.flatnonzero(pd.Index(self.study.rows).isin(check.roster))
        analyses, seed = [each.analysis for each in planned], self.engine.seed
        if check.draw:
            return Rerun(design, analyses, rows, seed + check.draw)
        scheme, draws = analyses[0].scheme, analyses[0].draws
        train = folds.fixed_training_sets(self.study.design, scheme, seed, draws)
        kept = train.reshape(draws, -1, train.shape[1]).argmin(axis=1)[:, rows]
        return Rerun(design, analyses, np.arange(len(rows)) if check.data else rows, seed, kept)

    def _on_other_data(self, check: Check, repeated: Sequence[Planned]) -> CheckOutcome:
        """Each is read, run here and let go in turn, so that memory holds only one."""
        assert check.data
        try:
            if check.data.obstacle:
                raise _CannotRunError(check.data.obstacle)
            logger.info("Checking the result %s.", check.name)
            connectomes = load_other_connectomes(self.study, check.data.settings, check.roster)
            check = replace(check, roster=connectomes[0].roster)
            if 2 * len(check.roster) < len(self.study.roster):
                raise _CannotRunError("most participants lack those matrices")
            engine = Engine(self._design(check), 0, processes=self.engine.processes)
            moved = {p: own for p in repeated if (own := _moved(p, connectomes))}
            pieces = self._reruns(check, {p: as_repeated(engine, moved[p]) for p in moved})
        except _CannotRunError as error:
            return CheckOutcome(self._people(check), Obstacle(*error.args))
        except TooLargeError:
            return CheckOutcome(self._people(check), Obstacle("those matrices need a larger --mem"))
        except BidsConnError as error:
            logger.info("The check %s is not run. %s", check.name, error)
            obstacle = Obstacle("those matrices cannot be used; the log says why")
            return CheckOutcome(self._people(check), obstacle)
        outcome = CheckOutcome(self._people(check))
        for planned, rerun in pieces:
            _record(outcome, planned, self._execute([rerun], None)[0])
        return outcome


def _record(
    outcome: CheckOutcome, planned: Mapping[Planned, Planned], found: Sequence[Arrays] | None
) -> None:
    if found is None:
        outcome.obstacle, outcome.found = _FAILED, {}
    elif not outcome.obstacle:
        for (main, own), arrays in zip(planned.items(), found, strict=True):
            outcome.found[main] = own.connectome, arrays


def _moved(planned: Planned, connectomes: Sequence[Connectome]) -> Planned | None:
    """Return it on another connectome of the same name, on the same atlas if any is."""
    alike = [each for each in connectomes if each.name == planned.connectome.name]
    if not alike:
        return None
    other = min(alike, key=lambda each: each.atlas != planned.connectome.atlas)
    networks = planned.analysis.networks and other.network_pairs
    regions = planned.analysis.regions and other.regions
    logarithms = planned.analysis.logarithms and other.logarithms
    analysis = replace(planned.analysis, features=other.features(), logarithms=logarithms)
    analysis = replace(analysis, networks=networks, regions=regions)
    return Planned(other, planned.method, analysis)
