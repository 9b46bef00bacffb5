"""Which method runs on which connectome, under which cross-validation."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from bids_conn.analysis.engine import Analysis
from bids_conn.analysis.study.connectome import Connectome
from bids_conn.data.design import Design, within_people
from bids_conn.data.features import LOGARITHM, MEASURES, Features
from bids_conn.data.linear_model import LinearModel
from bids_conn.errors import DataError, UsageError, listed
from bids_conn.models.base import EdgeTest, Predictor
from bids_conn.models.description import SEVERAL_SCORES, Description
from bids_conn.models.registry import METHODS, methods_for, methods_with
from bids_conn.prediction.folds import Scheme, count_folds
from bids_conn.prediction.steps.sequence import steps_for
from bids_conn.settings import MethodSettings

#: All methods on colourings take the same folds, so that they share them.
_FOLDS_ON_COLOURINGS = 10


class Subject(NamedTuple):
    """A connectome and, under a linear model, one of its tested terms."""

    connectome: Connectome
    term: str | None


@dataclass(frozen=True, eq=False)
class Planned:
    """One analysis, with the names that the tables give it."""

    connectome: Connectome
    method: str
    analysis: Analysis

    @property
    def is_model(self) -> bool:
        """Whether it predicts, as opposed to only testing edges."""
        return isinstance(self.analysis.method, Predictor)

    @property
    def kind(self) -> str:
        """That of its features."""
        return self.analysis.features.kind

    def follows(self, kind: str) -> "tuple[Subject | Planned, str]":
        """Name its findings of one kind in the checks. Every method's single edges are one set."""
        return (self if kind in ("components", MEASURES) else self.subject), kind

    @property
    def subject(self) -> "Subject":
        """What its findings are about."""
        return Subject(self.connectome, self.analysis.term)

    @property
    def key(self) -> dict[str, str | None]:
        """The columns that name it in a table."""
        has_folds = self.is_model and self.analysis.fixed_scores is None
        cv = str(self.analysis.scheme) if has_folds else None
        return {**self.connectome.key, "method": self.method, "cv": cv}


def able_methods(asked: Sequence[str], kind: str) -> dict[str, Description]:
    """Return the methods that take a kind of target, or refuse an asked one that does not."""
    able = methods_for(kind)
    if unable := [name for name in asked if name not in able]:
        needs_several = {*unable} & {*methods_for(SEVERAL_SCORES)}
        remedy = "Give --target several scores, or choose" if needs_several else "Choose"
        raise UsageError(
            f"{listed(unable)} cannot analyse {kind}. {remedy} from: {listed(able, 30)}."
        )
    return able


def plan_analyses(
    settings: MethodSettings, connectomes: Sequence[Connectome], design: Design, by_name: bool
) -> list[Planned]:
    """Return every combination that was asked for, or the defaults for each connectome."""
    chosen = choose_methods(settings, [c.kinds for c in connectomes], design.kind, by_name)
    planned = [
        own
        for connectome, names in zip(connectomes, chosen, strict=True)
        for name in names
        for own in _with_schemes(settings, connectome, name, design)
    ]
    refuse_unused_logarithms(connectomes, planned)
    return planned


def refuse_unused_logarithms(connectomes: Sequence[Connectome], planned: Sequence[Planned]) -> None:
    """Refuse a ``--features log`` that would change nothing."""
    if connectomes[0].feature_kind == LOGARITHM and not any(p.analysis.logarithms for p in planned):
        raise UsageError(
            "--features log is for models that predict from edge values, and none would run. "
            "Tests of edges are always of Fisher's z. Leave it out, or add such a --method."
        )


def plan_derived(
    connectomes: Sequence[Connectome],
    derived: Mapping[str, Callable[[Connectome], Features]],
    like: Analysis,
    design: Design,
) -> list[Planned]:
    """Return the test of each further kind of feature, on each connectome."""
    planned = []
    for (kind, derive), connectome in product(derived.items(), connectomes):
        own, people = derive(connectome), connectome.people
        shape = len(connectome.features().values), own.modalities * len(pd.DataFrame(own.columns))
        if own.values.shape != shape or not np.isfinite(own.values).all():
            raise DataError(f"The features '{kind}' must be finite numbers of the shape {shape}.")
        features = replace(own, values=within_people(own.values, people), people=people, kind=kind)
        planned += plan_tests(connectome, features, like, design)
    return planned


def plan_tests(
    connectome: Connectome, features: Features, like: Analysis, design: Design
) -> list[Planned]:
    """Return each term's test of features that are no edges, harmonised as another analysis is."""
    (name,), steps = methods_with(tests="edges"), steps_for(harmonise=like.harmonise)
    analysis = Analysis(features, METHODS[name].create({}), like.scheme, steps)
    return [Planned(connectome, name, replace(analysis, term=term)) for term in _terms(design)]


def choose_methods(
    settings: MethodSettings, connectomes: Sequence[Sequence[str]], kind: str, by_name: bool
) -> list[list[str]]:
    """Return the methods for each connectome, given what its parts hold and the kind of target.

    Unless the connectomes were chosen ``by_name``, a method that is made for a join gets only that.
    """
    able = able_methods(settings.method, kind)
    has_join = any(len(parts) > 1 for parts in connectomes)
    chosen = []
    for parts in connectomes:
        defaults = [name for name in able if _kind_of(parts) in able[name].default_for]
        names = list(dict.fromkeys(settings.method)) or defaults
        if has_join and not by_name and len(parts) == 1:
            names = [name for name in names if not is_made_for_joins(name)]
        chosen.append(names)
    return chosen


def is_made_for_joins(method: str) -> bool:
    """Tell whether a method runs by default on joined connectomes, and on no others."""
    return METHODS[method].default_for == ("joined",)


def create_method(
    settings: MethodSettings, name: str, kind: str, modalities: int
) -> Predictor | EdgeTest:
    """Return a method with the run's options, for a kind of target and so many joined parts."""
    coloured = METHODS[name].uses_categories(modalities)
    options = {**settings.method_options, "random_state": settings.seed, "categorical": coloured}
    return cast(Predictor | EdgeTest, METHODS[name].given(kind).create(options))


def usual_folds(method: Predictor | EdgeTest, coloured: bool) -> int:
    """Return the number of folds unless ``--cv`` is given."""
    own: int = getattr(method, "default_folds", Predictor.default_folds)
    return _FOLDS_ON_COLOURINGS if coloured else own


def _kind_of(parts: Sequence[str]) -> str:
    if len(parts) > 1:
        return "joined"
    return "morphology" if parts[0] == "morphology" else "single"


def _with_schemes(
    settings: MethodSettings, connectome: Connectome, name: str, design: Design
) -> list[Planned]:
    coloured = METHODS[name].uses_categories(len(connectome.parts))
    method = create_method(settings, name, design.kind, len(connectome.parts))
    features, usual = connectome.features(with_gaps=coloured), usual_folds(method, coloured)
    schemes = read_schemes(settings, design, usual)
    if not isinstance(method, Predictor):
        schemes = schemes[:1]  # it serves only the model of the confounds alone
    steps = steps_for(settings.colouring if coloured else None, settings.harmonise)
    more: dict[str, Any] = {"repeats": settings.repeats, "networks": connectome.network_pairs}
    more["regions"] = connectome.regions
    if isinstance(method, Predictor) and not coloured:
        more["logarithms"] = connectome.logarithms_for(METHODS[name].prefers_logarithms)
    analyses = [
        Analysis(features, method, scheme, steps, term=term, **more)
        for scheme, term in product(schemes, _terms(design))
    ]
    return [Planned(connectome, name, each) for each in analyses]


def read_schemes(settings: MethodSettings, design: Design, usual: int) -> list[Scheme]:
    """Return those of ``--cv``, or else the usual number of folds. Refuse one that cannot work."""
    schemes = [_scheme(text) for text in dict.fromkeys(settings.cv)]
    schemes = schemes or [max(2, min(usual, count_folds(design, "loo")))]
    for scheme in schemes:
        count_folds(design, scheme)
    return schemes


def _terms(design: Design) -> Sequence[str | None]:
    return design.tested if isinstance(design, LinearModel) else [None]


def _scheme(text: str) -> Scheme:
    return "loo" if text == "loo" else "site" if text == "site" else int(text)
