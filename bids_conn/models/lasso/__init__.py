"""The ensemble of lasso regression classifiers (Casanova et al. 2012)."""

from collections.abc import Mapping
from typing import Any

from bids_conn.models.description import Description
from bids_conn.option_types import POSITIVE, Choice, Number, Option
from bids_conn.phrases import counted, joined


def _sentence(given: Mapping[str, Any]) -> str:
    penalties = "six values from λmax to a fifth of it"
    if given["lambdas"]:
        penalties = joined(f"{each:g}" for each in given["lambdas"])
    share = f" ({given['subsample']:.0%} of the smaller group)" if given["subsample"] < 1 else ""
    solver = ", solved by glmnet [@friedman2010]" if given["solver"] == "glmnet" else ""
    return (
        f"An ensemble of {counted(given['ensemble_size'], 'lasso regression classifier')} "
        f"[@tibshirani1996; @casanova2012] was trained {given['on']}{solver}. Each member took a "
        f"class-balanced subsample{share} and chose its penalty by five inner folds, among "
        f"{penalties}; an edge's score was its selection frequency."
    )


METHOD = Description(
    estimator=f"{__name__}.estimator:LassoEnsemble",
    title="lasso ensemble",
    sentence=_sentence,
    options=(
        Option("--ensemble-size", "N", "members; 20 unless given.", Number(int, 1, 1000)),
        Option(
            "--subsample",
            "SHARE",
            "the share of the smaller class that a fit draws; 1 unless given.",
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
    cost=(0.002, 1.85, 0.75),
)
