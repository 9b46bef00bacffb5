"""The one evaluation engine: analyses in; tested accuracies and edges out.

It draws the label vectors that all analyses share, fits what is costly and label-free once a
fold, and hands the rest to an executor in batches.
"""

import logging
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import joblib
import numpy as np

from bids_conn.analysis.corrections import Result
from bids_conn.analysis.evidence import Evidence, Resampled, correct, with_overall_test
from bids_conn.association.networks import NetworkPairs
from bids_conn.association.regions import Regions
from bids_conn.association.score_test import fit_null_model
from bids_conn.association.tests import (
    LargestChiSquare,
    LargestComponent,
    LargestT,
    Pools,
)
from bids_conn.data.design import Design
from bids_conn.data.features import Features
from bids_conn.data.linear_model import LinearModel, as_linear_model
from bids_conn.models.adapter import Wrapper
from bids_conn.models.base import ComponentTest, EdgeTest, Predictor, parameters_of
from bids_conn.prediction import folds
from bids_conn.prediction.crossvalidation import CrossValidation, FixedSplit, held_out_baselines
from bids_conn.prediction.steps.base import Step
from bids_conn.prediction.steps.confounds import ComBat, Regression
from bids_conn.prediction.steps.sequence import Colouring, Memory, fit_steps, steps_for
from bids_conn.prediction.targets import Target, target_for
from bids_conn.resampling.batches import (
    SPARE_BYTES,
    Arrays,
    Computation,
    Executor,
    Reporter,
    Statistics,
    Store,
    digest,
    local_executor,
    run_computations,
)
from bids_conn.resampling.mobility import ImmobileLabelsError, cannot_move
from bids_conn.resampling.sign_flips import draw_flips
from bids_conn.runtime.processes import one_thread

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Analysis:
    """One method on one connectome."""

    features: Features
    method: Predictor | EdgeTest
    scheme: folds.Scheme = 5
    steps: Sequence[Step] = steps_for()
    #: The outputs of a method that was fitted on other people. Then there is one fixed split,
    #: in which everyone here is held out, and nothing is fitted.
    fixed_scores: np.ndarray | None = None
    #: How many draws of the folds are averaged, where they can be drawn in more than one way.
    repeats: int = 1
    #: For a test of single edges: the pairs of networks, and the regions, to test too.
    networks: NetworkPairs | None = None
    regions: Regions | None = None
    #: Which of a linear model's tested terms.
    term: str | None = None
    #: The matrix logarithms that a model is fitted on. Its edges are still those of ``features``.
    logarithms: Features | None = None

    @property
    def inputs(self) -> Features:
        """What a model is fitted on."""
        return self.logarithms or self.features

    @property
    def tests_single_edges(self) -> bool:
        """Whether its method is the edges' own test and nothing more."""
        return isinstance(self.method, EdgeTest) and not isinstance(self.method, ComponentTest)

    @property
    def draws(self) -> int:
        """How often the folds are drawn."""
        return folds.count_draws(self.scheme, self.repeats)

    @property
    def on_categories(self) -> bool:
        """Whether its method works on categories, which a step makes or has made of the values."""
        return self.features.values.dtype == np.int8 or any(s.gives_categories for s in self.steps)

    @property
    def colouring(self) -> str | None:
        """``mixture`` or ``quantile`` for a method that works on colourings."""
        return next((step.kind for step in self.steps if isinstance(step, Colouring)), None)

    @property
    def harmonise(self) -> str:
        """``combat`` or ``regress``."""
        return "combat" if any(isinstance(step, ComBat) for step in self.steps) else "regress"

    def count_folds(self, design: Design) -> int | None:
        """Return the number of outer folds of a model; None if it was fitted on other people."""
        return folds.count_folds(design, self.scheme) if self.fixed_scores is None else None

    def target(self, design: Design) -> Target:
        """Return the target on which its predictions are scored."""
        is_external, target = self.fixed_scores is not None, target_for(design)
        return target.at_new_sites(is_external) if is_external or self.scheme == "site" else target


@dataclass
class Engine:
    """Evaluates analyses of one set of participants."""

    design: Design
    permutations: int = 1000
    seed: int = 0
    processes: int = 1
    store: Store = field(default_factory=dict[str, Arrays])
    #: What each process may keep between batches. It changes the time, and no result.
    spare_bytes: float = SPARE_BYTES
    #: For a design that flips signs: (1 + permutations, n) codes that it shares with others.
    flips: np.ndarray | None = None
    #: The costly steps that were fitted on everyone.
    memory: Memory = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        design = self.design
        blocks = design.sites, design.families, design.flips_signs
        self._setting = digest(
            design.kind, design.term.values, design.covariates, *blocks, self.seed
        )
        if isinstance(design, LinearModel):
            self._setting = digest(
                self._setting,
                design.matrix,
                design.columns,
                design.resampling,
                design.owners,
                dict(design.attendance),
            )
        if self.flips is None and design.flips_signs:
            self.flips = draw_flips(design.families, self.permutations, self.seed)
        #: What the features' own tests take: the flips, or else the permuted labels.
        self.resamples = self.labels if self.flips is None else self.flips
        self.release()

    def release(self) -> None:
        """Let go of all that was made of the features. The labels stay."""
        self.memory = {}
        self._models: dict[str, Design] = {}
        self._fold_stacks: dict[str, np.ndarray] = {}
        self._needs: dict[Analysis, list[Computation]] = {}

    @cached_property
    def labels(self) -> np.ndarray:
        """(1 + permutations, n): the target's real values, then the permuted ones."""
        with one_thread():
            labels = self.design.draw_labels(self.permutations, self.seed)
            shuffled = self.design.shuffled
            is_stuck = shuffled and cannot_move(labels, shuffled.confounds.terms)
        if is_stuck:
            raise ImmobileLabelsError(
                "The permutations keep repeating the real labels, so no effect could be "
                "significant. Either the study is too small, or the confounds, sites and families "
                "together determine the labels. Add participants, or adjust for less."
            )
        return labels

    def labels_of(self, computation: Computation) -> np.ndarray:
        """Return the label vectors on which a computation runs."""
        is_test = isinstance(computation, LargestT | LargestComponent)
        return self.resamples if is_test else self.labels

    def evaluate(
        self,
        analyses: Sequence[Analysis],
        executor: Executor | None = None,
        progress: Reporter = lambda done: None,
    ) -> list[Result]:
        """Test every analysis.

        ``p_fwer`` of a prediction corrects for all the models, and that of an edge or a
        component for every edge, connectome and method, and that of a pair of networks for every
        pair. Each other kind of feature is a family too, and ``overall`` allows for all the
        families. ``progress`` is told how many label vectors each analysis has finished.
        """
        return with_overall_test(correct(self.resample(analyses, executor, progress)))

    def resample(
        self,
        analyses: Sequence[Analysis],
        executor: Executor | None = None,
        progress: Reporter = lambda done: None,
    ) -> list[Evidence]:
        """Run every analysis on every label vector, and correct nothing yet."""
        needs = self.needs(analyses)
        wanted = {each.fingerprint: each for need in needs for each in need}
        foreign = any(_is_foreign(analysis.method) for analysis in analyses)
        execute = executor or local_executor(self.processes, fresh=foreign)
        leading = [list(wanted).index(need[0].fingerprint) for need in needs]

        def report(done: Sequence[float]) -> None:
            progress([done[position] for position in leading])

        labels = [*map(self.labels_of, wanted.values())]
        ran = run_computations([*wanted.values()], labels, execute, self.store, report)
        found, evidence = dict(zip(wanted, ran, strict=True)), []
        for analysis, need in zip(analyses, needs, strict=True):
            tests = [
                Resampled.create(wanted[own.fingerprint], found[own.fingerprint], analysis.features)
                for own in need
            ]
            if isinstance(analysis.method, Predictor):
                target, n_folds = analysis.target(self.design), analysis.count_folds(self.design)
                evidence.append(Evidence(tests, target, n_folds))
            else:
                evidence.append(Evidence(tests))
        return evidence

    def predict(self, analysis: Analysis) -> Result:
        """Return how well a model predicts the real labels, and test none of its edges."""
        assert isinstance(analysis.method, Predictor)
        validation = self._cross_validation(analysis, analysis.method)
        real = validation.run(self.labels[:1], 0, {})
        found = Statistics({name: rows[0] for name, rows in real.items()}, {})
        test = Resampled.create(validation, found, analysis.features)
        return correct([Evidence([test], validation.target, analysis.count_folds(self.design))])[0]

    def needs(self, analyses: Sequence[Analysis]) -> list[list[Computation]]:
        """Return what must run for each analysis. Costly steps are fitted now, if they are not."""
        for analysis in analyses:
            if analysis not in self._needs:
                self._needs[analysis] = self._computations(analysis)
        # Where the edges' own test runs in full, that serves the models too.
        serving = {self._name(a, "t"): self._needs[a][0] for a in analyses if a.tests_single_edges}
        return [[serving.get(each.fingerprint, each) for each in self._needs[a]] for a in analyses]

    def costly_step(self, analysis: Analysis) -> str | None:
        """Return the name of a model's last step that is worth fitting only once in each fold."""
        features, confounds = analysis.features, self.design.confounds
        names = [s.costly for s in analysis.steps if s.costly and s.is_needed(features, confounds)]
        is_fitted = isinstance(analysis.method, Predictor) and analysis.fixed_scores is None
        return names[-1] if names and is_fitted else None

    def confounds_alone(
        self, method: Predictor | None, scheme: folds.Scheme, draws: int = 1
    ) -> np.ndarray:
        """Return the held-out scores of the confounds alone, in the run's own folds.

        A classifier is given them. A score needs none: its baseline is set against its mean.
        """
        design, target = self.design, target_for(self.design)
        train = folds.fixed_training_sets(design, scheme, self.seed, draws)
        if method is None:
            return held_out_baselines(target.values, design.confounds, train)
        scores = np.zeros((len(target.values), *target.output_shape))
        # A site's indicator says nothing of a site that training never saw.
        terms = design.confounds.covariates if scheme == "site" else design.confounds.terms
        if terms.size:
            unadjusted = CrossValidation(
                method, target, scheme, self.seed, 1, terms, (), train, "", draws
            )
            with one_thread():
                scores = unadjusted.run(design.term.values[None], 0, {})["scores"][0]
        return scores

    def fit_on_everyone(
        self, features: Features, steps: Sequence[Step]
    ) -> tuple[list[Step], Features]:
        """Return the steps fitted on all participants, and the features after them."""
        confounds, everyone = self.design.confounds, np.ones(len(features.values), dtype=bool)
        with one_thread():
            return fit_steps(steps, features, confounds, everyone, self.processes, self.memory)

    def tested_features(self, features: Features, steps: Sequence[Step]) -> Features:
        """Return features as their own test gets them. That removes the confounds itself."""
        return self.fit_on_everyone(features, [s for s in steps if s.defines_edges])[1]

    def tested_design(self, analysis: Analysis) -> Design:
        """Return the design as an analysis tests it: one term, with what it pools over features."""
        design = self.design
        if not (isinstance(design, LinearModel) or design.flips_signs):
            return design
        if (name := self._name(analysis)) not in self._models:
            values = self.tested_features(analysis.features, analysis.steps).values
            model = (
                design.only(str(analysis.term))
                if isinstance(design, LinearModel)
                else as_linear_model(design)
            )
            self._models[name] = _with_null_model(model, values)
        return self._models[name]

    def reported_design(self, analysis: Analysis) -> Design:
        """Return the design whose effect sizes an analysis reports."""
        return self.design if self.design.flips_signs else self.tested_design(analysis)

    def _computations(self, analysis: Analysis) -> list[Computation]:
        """Return what must run: for a model, its cross-validation and the edges' own test."""
        method, features = analysis.method, analysis.features
        if (scores := analysis.fixed_scores) is not None:
            return [FixedSplit(analysis.target(self.design), scores, digest(scores))]
        if isinstance(method, ComponentTest):
            if features.pairs is None:
                raise ValueError("A test of components needs each edge's pair of nodes.")
            name = self._name(analysis, _identity(method))
            return [LargestComponent(self._t_test(analysis), features.pairs, method, name)]
        if not isinstance(method, Predictor):
            return [self._in_full(analysis)]
        validation = self._cross_validation(analysis, method)
        if not analysis.on_categories:
            return [validation, self._t_test(analysis)]
        colours = self.fit_on_everyone(features, analysis.steps)[1].values
        name = self._name(analysis, "chi-square")
        return [validation, LargestChiSquare(colours, len(colours) // self.design.n_people, name)]

    def _t_test(self, analysis: Analysis) -> LargestT:
        features = analysis.features
        values = self.tested_features(features, analysis.steps).values
        design, further = self.tested_design(analysis), []
        if features.covariate is not None:
            further.append((design.with_covariate(features.covariate), values))
        if features.normalised is not None:
            further.append((design, features.normalised))
        return LargestT(
            design,
            values,
            features.modalities,
            self._name(analysis, "t"),
            self.spare_bytes,
            further=[(_with_null_model(*own), own[1]) for own in further],
        )

    def _in_full(self, analysis: Analysis) -> LargestT:
        """Return the edges' own test with the uncorrected p, and those of networks and regions."""
        test, networks, regions = self._t_test(analysis), analysis.networks, analysis.regions
        name = digest(test.fingerprint, "in full", networks and networks.of_edge, bool(regions))
        # As they came: a step may turn the zeros of an absent connection into other values.
        pools = Pools.create(analysis.features.values, test.modalities)
        return replace(test, pools=pools, networks=networks, regions=regions, fingerprint=name)

    def _cross_validation(self, analysis: Analysis, method: Predictor) -> CrossValidation:
        design, features, scheme = self.design, analysis.features, analysis.scheme
        train = folds.fixed_training_sets(design, scheme, self.seed, analysis.draws)
        steps = [step for step in analysis.steps if step.is_needed(features, design.confounds)]
        absorbs = method.absorbs_confounds and isinstance(scheme, int)
        is_absorbed = all(absorbs and isinstance(step, Regression) for step in steps)
        name = _identity(method), scheme, analysis.draws, analysis.inputs.fingerprint
        is_stacked = self.costly_step(analysis)
        return CrossValidation(
            method=method,
            target=analysis.target(design),
            scheme=scheme,
            seed=self.seed,
            n_edges=features.n_edges,
            values=self.fold_stack(analysis) if is_stacked else analysis.inputs.values,
            steps=steps,
            fixed_train=None if is_absorbed and not method.needs_fixed_folds else train,
            fingerprint=self._name(analysis, *name),
            draws=analysis.draws,
            spare_bytes=self.spare_bytes,
            edges=features.values if analysis.logarithms else None,
        )

    def fold_stack(
        self, analysis: Analysis, progress: Callable[[float], None] = lambda share: None
    ) -> np.ndarray:
        """Return (sets, n, columns): everyone's rows after each fold's steps. Each fold is kept."""
        sets = folds.fixed_training_sets(self.design, analysis.scheme, self.seed, analysis.draws)
        name = self._name(analysis, "folds", analysis.scheme, analysis.draws)

        def transform(fold: int, train: np.ndarray) -> np.ndarray:
            if (saved := self.store.get(f"{name}-{fold}")) is None:
                after = fit_steps(analysis.steps, analysis.features, self.design.confounds, train)
                values = after[1].values
                saved = {"values": values if analysis.on_categories else values.astype(np.float32)}
                self.store[f"{name}-{fold}"] = saved
            return saved["values"]

        if name not in self._fold_stacks:
            logger.info(
                "Fitting the %s in each of %d folds.", self.costly_step(analysis), len(sets)
            )
            n, columns = analysis.features.values.shape
            if analysis.on_categories:
                stack = np.empty((len(sets), n, analysis.features.n_edges), np.int8)
            else:
                stack = np.empty((len(sets), n, columns), np.float32)
            # Threads will do: the mixtures and LAPACK release the interpreter's lock.
            threads = joblib.Parallel(self.processes, backend="threading", return_as="generator")
            with one_thread():
                calls = (joblib.delayed(transform)(*each) for each in enumerate(sets))
                for fold, values in enumerate(threads(calls)):
                    stack[fold] = values
                    progress((fold + 1) / len(sets))
            self._fold_stacks[name] = stack
        return self._fold_stacks[name]

    def _name(self, analysis: Analysis, *content: object) -> str:
        steps = [digest(step) for step in analysis.steps]
        return digest(self._setting, analysis.features.fingerprint, steps, analysis.term, *content)


def _with_null_model(design: Design, values: np.ndarray) -> Design:
    with one_thread():
        return fit_null_model(design, values) if isinstance(design, LinearModel) else design


def _is_foreign(method: object) -> bool:
    """Tell whether it runs the user's code, which may have changed since the last call."""
    return isinstance(method, Wrapper) or not type(method).__module__.startswith("bids_conn.")


def _identity(method: Predictor | EdgeTest) -> object:
    """Return what decides a method's results. For the user's code that cannot be known."""
    return uuid.uuid4() if _is_foreign(method) else (type(method).__name__, parameters_of(method))
