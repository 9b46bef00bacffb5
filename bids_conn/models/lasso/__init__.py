"""The ensemble of lasso regression classifiers (Casanova et al. 2012)."""

from collections.abc import Mapping
from typing import Any

from bids_conn.models.description import CLASSES, SCORE, Description
from bids_conn.option_types import POSITIVE, Choice, Number, Option
from bids_conn.phrases import counted, joined


def _penalties(given: Mapping[str, Any]) -> str:
    if given["lambdas"]:
        return joined(f"{penalty:g}" for penalty in given["lambdas"])
    return (
        "six values from λmax to a fifth of it (with over 256 participants, going no lower once "
        "the inner squared error had risen and exceeded the empty model's)"
    )


def _opening(given: Mapping[str, Any], member: str) -> str:
    solver = ", solved by glmnet [@friedman2010]" if given["solver"] == "glmnet" else ""
    return (
        f"An ensemble of {counted(given['ensemble_size'], member)} "
        f"[@tibshirani1996; @casanova2012] was trained {given['on']}{solver}."
    )


def _sentence(given: Mapping[str, Any]) -> str:
    share = f" ({given['subsample']:.0%} of the smaller group)" if given["subsample"] < 1 else ""
    return (
        f"{_opening(given, 'lasso regression classifier')} Each member took a class-balanced "
        f"subsample{share} and chose its penalty by five inner folds, among {_penalties(given)}; "
        "an edge's score was its selection frequency."
    )


def _sentence_for_scores(given: Mapping[str, Any]) -> str:
    share = (
        f"took {given['subsample']:.0%} of a training set and " if given["subsample"] < 1 else ""
    )
    return (
        f"{_opening(given, 'lasso regression')} Each member {share}chose its penalty by the "
        f"squared error of five inner folds, among {_penalties(given)}; an edge's score was its "
        "selection frequency."
    )


METHOD = Description(
    estimator=f"{__name__}.estimator:LassoEnsemble",
    title="lasso ensemble",
    sentence=_sentence,
    targets=(*CLASSES, SCORE),
    by_target={
        SCORE: {
            "estimator": f"{__name__}.estimator:LassoEnsembleRegressor",
            "sentence": _sentence_for_scores,
            "default_for": (),
        }
    },
    options=(
        Option("--ensemble-size", "N", "members; 20 unless given.", Number(int, 1, 1000)),
        Option(
            "--subsample",
            "SHARE",
            "the share of the smaller class, or of everyone, that a fit draws; 1 unless given.",
            Number(float, 0, 1, above_least=True),
        ),
        Option("--lambdas", "VALUE…", "fixed penalties, not a grid scaled to the data.", POSITIVE),
        Option(
            "--solver",
            "NAME",
            "native unless given; glmnet is the slow reference.",
            Choice(["native", "glmnet"]),
        ),
    ),
    default_for=("single",),
    memory=(0.9, 2),
)
