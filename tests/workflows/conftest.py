"""Fixtures for the workflows' tests."""

import pytest

from bids_conn.workflows.group.outputs import publishing


@pytest.fixture
def without_figures(monkeypatch):
    """Drawing would take most of the time here, and changes no table."""
    monkeypatch.setattr(publishing, "write_report", lambda *_: None)
    monkeypatch.setattr(publishing, "write_index", lambda *_: None)
