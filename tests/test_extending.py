"""A new method is one module and one line. It is added to a copy of the package."""

import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from bids_conn.api import load_connectomes
from bids_conn.cli.main import main
from bids_conn.runtime.source import PACKAGE
from tests.workflows.group.small_study import group_arguments, import_study

TOY = """
from bids_conn.models.base import Method, Outcome
from bids_conn.models.description import Description
from bids_conn.option_types import Number, Option
import numpy as np

METHOD = Description(
    estimator=f"{__name__}:NearestMean",
    title="nearest mean",
    sentence="Means were compared {on}, with a gain of {gain} [@haufe2014].",
    options=(Option("--gain", "N", "multiplies the scores.", Number(int, 1)),),
    columns={"rising_share": "edges that rise"},
)


class NearestMean(Method):
    def __init__(self, gain=1, random_state=None):
        self.gain, self.random_state = gain, random_state

    def _line(self, values, labels):
        low, high = values[labels == 0].mean(axis=0), values[labels == 1].mean(axis=0)
        return self.gain * (high - low), -self.gain * (high - low) @ (high + low) / 2

    def bind(self, data):
        def solve(batch):
            scores = np.zeros(batch.train.shape)
            edge_scores = np.zeros((len(batch.labels), data.values.shape[1]))
            for row, fold in np.ndindex(batch.seeds.shape):
                train = batch.train[row, fold]
                weights, offset = self._line(data.values[train], batch.labels[row, train])
                scores[row, fold] = data.values @ weights + offset
                edge_scores[row] += np.abs(weights)
            return Outcome(scores, edge_scores, {})

        return solve

    def _fit(self, values, labels, families, rng):
        self.coef_, self.intercept_ = self._line(values, labels)

    def _score(self, values):
        return values @ self.coef_ + self.intercept_

    def summarise(self, values, labels):
        return {"rising_share": float(np.mean(self.coef_ > 0))}
"""


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """Return a function that runs a module of the package that has the toy."""
    package = tmp_path_factory.mktemp("extended") / "bids_conn"
    shutil.copytree(PACKAGE, package)
    (package / "models" / "toy.py").write_text(TOY)
    registry = package / "models" / "registry.py"
    registry.write_text(registry.read_text().replace('"cpm",\n', '"cpm",\n    "toy": "toy",\n'))

    def run(*arguments):
        command = [sys.executable, "-m", *map(str, arguments)]
        environment = os.environ | {"PYTHONPATH": str(package.parent)}
        return subprocess.check_output(command, cwd=package.parent, env=environment, text=True)

    return run


def test_it_is_among_the_options(python):
    assert re.search(r"--gain N\s+toy: multiplies the scores", python("bids_conn", "--help"))
    inputs = json.loads(python("bids_conn.cli.platforms.boutiques"))["inputs"]
    by_id = {each["id"]: each for each in inputs}
    assert "toy" in by_id["method"]["value-choices"] and by_id["gain"]["integer"]


def test_it_is_tested_reported_saved_and_applied(python, tmp_path):
    group = ["bids_conn", *group_arguments(import_study(tmp_path), "a")]
    python(*group, "--method", "toy", "--gain", 7, "--permutations", 19)
    folder = tmp_path / "out" / "group" / "a"
    page = (folder / "report.html").read_text()
    assert ": nearest mean" in page and "edges that rise:" in page
    methods = (folder / "methods.md").read_text()
    assert re.search(
        r"Means were compared on the \w+ connectome, with a gain of 7 \(Haufe et al. 2014\)",
        methods,
    )
    (saved,) = folder.glob("models/*_toy.npz")
    assert json.loads(saved.with_suffix(".json").read_text())["Parameters"]["gain"] == 7

    python(*group, "--apply-model", folder, "--analysis-name", "b", "--permutations", 19)
    scores = pd.read_csv(folder.with_name("b") / "predictions.tsv", sep="\t")["score"]
    connectome = json.loads(saved.with_suffix(".json").read_text())["Connectome"]
    values = load_connectomes(tmp_path / "out", connectome).X
    with np.load(saved) as arrays:
        expected = values @ arrays["classifier.coef_"] + arrays["classifier.intercept_"]
    np.testing.assert_allclose(scores, expected)

    # An installation without the method still draws its results.
    assert main([*group[1:], "--report-only"]) == 0
    assert "toy was run on" in (folder / "methods.md").read_text()
