"""Rules of the source that no linter checks."""

import ast
import inspect
import re
import subprocess
import sys

import pytest

from bids_conn import api
from bids_conn.models import base
from bids_conn.models.description import Description
from bids_conn.models.registry import METHODS
from bids_conn.prediction.steps.base import Step
from bids_conn.resampling.exchangeability import Exchangeability
from bids_conn.runtime.source import PACKAGE

TREES = {path: ast.parse(path.read_text()) for path in PACKAGE.rglob("*.py")}
EXTENSION_POINTS = [base.Method, base.ComponentTest, base.Data, base.Batch, base.Outcome]
EXTENSION_POINTS += [Description, Step, Exchangeability]


@pytest.mark.parametrize("name", METHODS)
def test_only_its_package_and_the_registry_name_a_method(name):
    package = PACKAGE.parent.joinpath(*METHODS[name].estimator.split(".")[:3])
    texts = {
        path: [node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)]
        for path, tree in TREES.items()
    }
    texts |= {path: path.read_text().split('"') for path in PACKAGE.rglob("*.html")}
    texts |= {path: path.read_text().split('"') for path in PACKAGE.rglob("*.txt")}
    naming = [path for path in texts if name in texts[path] and not path.is_relative_to(package)]
    assert naming == [PACKAGE / "models" / "registry.py"]


@pytest.mark.parametrize("name", METHODS)
def test_a_method_takes_its_options_and_their_help_gives_its_defaults(name):
    defaults = base.parameters_of(METHODS[name].create({}))
    for option in METHODS[name].options:
        stated = re.search(r"(\S+) unless given", option.help)
        assert defaults[option.field] == (option.read(stated[1]) if stated else None)


def test_the_options_need_no_numerical_library():
    code = "import sys, bids_conn.cli.parser; assert 'numpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    "thing",
    [*(getattr(api, name) for name in api.__all__), *EXTENSION_POINTS],
    ids=lambda t: t.__name__,
)
def test_every_public_parameter_is_documented(thing):
    members = inspect.getmembers(thing, inspect.isfunction) if inspect.isclass(thing) else []
    documented = {"": thing} | {
        name: each
        for name, each in members
        if each.__module__.startswith("bids_conn") and not name.startswith("_")
        if not name.startswith("set_")  # scikit-learn makes these
    }
    for name, each in documented.items():
        own = inspect.getdoc(getattr(thing, name) if name else each) or ""
        entries = re.findall(r"^\s*\**([\w, ]+) : \S", own, re.MULTILINE)
        listed = {word for entry in entries for word in entry.split(", ")}
        assert set(inspect.signature(each).parameters) - {"self"} <= listed, name
