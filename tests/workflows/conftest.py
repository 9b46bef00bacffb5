"""Fixtures for the workflows' tests."""

import pytest

from bids_conn.reports.group.page import report_of
from bids_conn.workflows.group import publishing


@pytest.fixture
def without_figures(monkeypatch):
    """Drawing would take most of the time here, and changes no table."""
    monkeypatch.setattr(publishing, "write_report", lambda saved, *_: report_of(saved).verdict)
    monkeypatch.setattr(publishing, "write_index", lambda *_: None)
