"""Fixtures for every test."""

import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    """The libraries' objects are no garbage, and searching them again and again is slow."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session")
def real_data():
    """The folder of public cohorts and sample files, which cannot ship with the project."""
    folder = os.environ.get("BIDS_CONN_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set BIDS_CONN_DATA to the folder of real cohorts and sample files")
    return Path(folder).absolute()
