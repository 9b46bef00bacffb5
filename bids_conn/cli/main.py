"""The ``bids-conn`` command. Heavy imports come late, so that ``--help`` is instant."""

import atexit
import gc
import logging
import sys
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType

from bids_conn.cli.parser import parse_settings
from bids_conn.cli.terminal import run_command
from bids_conn.runtime.folders import find_writable_folders
from bids_conn.runtime.limits import reading_within
from bids_conn.runtime.machine import granted_cores
from bids_conn.settings import ParticipantSettings

logger = logging.getLogger(__name__)


def run_level(argv: Sequence[str] | None) -> None:
    """Run the level that the arguments name."""
    settings = parse_settings(argv)
    if settings.nprocs > (cores := granted_cores()):
        logger.warning("--nprocs is %d, but this job has %d core(s).", settings.nprocs, cores)
    find_writable_folders(settings.work_dir)
    with reading_within(settings.mem):
        if isinstance(settings, ParticipantSettings):
            _load("bids_conn.workflows.participant.level").run_participant_level(settings)
        else:
            _load("bids_conn.workflows.group.level").run_group_level(settings)


def _load(name: str) -> ModuleType:
    """Import a level. Searching the libraries' objects for garbage would take a second in all."""
    if name not in sys.modules:
        gc.disable()
        try:
            import_module(name)
        finally:
            gc.freeze()
            gc.enable()
        atexit.register(gc.freeze)
    return sys.modules[name]


def main(argv: Sequence[str] | None = None) -> int:
    """Run ``bids-conn``, and return its exit code."""
    return run_command(lambda: run_level(argv))
