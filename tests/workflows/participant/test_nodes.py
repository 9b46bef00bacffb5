"""The nipype workflows of images."""

import re
import tempfile
from functools import partial
from pathlib import Path

import pytest

from bids_conn.errors import UnusableRunError
from bids_conn.workflows.participant.dwi.counting import dwi_workflow
from bids_conn.workflows.participant.func.bold import bold_workflow
from bids_conn.workflows.participant.runner.execution import new_workflow, node, run_in_turn

FIGURES = Path(__file__).parents[3] / "docs" / "figures"


def count_to(stop):
    yield from range(stop)


def add_up(numbers, fault=None):
    if fault:
        raise fault
    return sum(numbers), Path.cwd()


def summing(**options):
    workflow = new_workflow("sum")
    first = node("count", "numbers", partial(count_to, 5))
    workflow.connect(first, "numbers", node("add", "total", partial(add_up, **options)), "numbers")
    return workflow


def test_results_pass_between_nodes_and_leave_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert run_in_turn(summing(), "add") == (10, Path.cwd())
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("fault", [UnusableRunError("x"), OSError(28, "x"), MemoryError()])
def test_a_node_s_exception_keeps_its_class(fault):
    with pytest.raises(type(fault)):
        run_in_turn(summing(fault=fault), "add")


@pytest.mark.parametrize("build", [bold_workflow, dwi_workflow])
def test_the_manual_draws_each_workflow_as_it_is(build):
    workflow = build(None, None)
    drawing = (FIGURES / f"{workflow.name}.svg").read_text()
    drawn = set(re.findall(r"<title>\w*?_?([a-z]+)&#45;&gt;\w*?_?([a-z]+)</title>", drawing))
    assert drawn == {(source.name, target.name) for source, target in workflow._graph.edges}
