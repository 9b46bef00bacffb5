"""A linear SVM, naive Bayes and a Gaussian process, each behind a filter of edges."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from bids_conn.models.description import TWO_SCANS, Description


def _sentence(classifier: str, test_of_values: str, given: Mapping[str, Any]) -> str:
    test = "Fisher's exact test of their colouring" if given["categorical"] else test_of_values
    return (
        f"{classifier} was trained {given['on']} and tuned by five inner folds, using the edges "
        f"with p < {given['filter_p']:g} in {test} [@chen2015]."
    )


def _describe(name: str, title: str, classifier: str, square_matrices: float) -> Description:
    return Description(
        estimator=f"{__name__}.estimators:{name}",
        title=title,
        sentence=partial(_sentence, classifier, "Welch's t-test"),
        by_target={TWO_SCANS: {"sentence": partial(_sentence, classifier, "the paired t-test")}},
        categories="joined",
        memory=(1, square_matrices),
    )


SVM = _describe("LinearSvm", "linear SVM", "A linear support vector machine", 2)
NAIVE_BAYES = _describe("NaiveBayes", "naive Bayes", "A naive Bayes classifier", 0)
GAUSSIAN_PROCESS = _describe(
    "GaussianProcess", "Gaussian process", "A Gaussian process classifier with a linear kernel", 6
)
