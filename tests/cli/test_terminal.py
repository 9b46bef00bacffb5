import errno
import os
import subprocess
import sys
import tempfile
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import pytest

from bids_conn.cli.terminal import run_command
from bids_conn.runtime import folders
from bids_conn.runtime.environment import find_writable_folders


@pytest.mark.parametrize(
    ("fault", "code", "said"),
    [
        (OSError(errno.ENOSPC, "No space", "a.tsv"), 74, "a.tsv: No space. Free space"),
        (OSError(errno.EROFS, "Read-only", "out"), 73, "can be written to"),
        (OSError(errno.ENOENT, "Absent", "a.tsv"), 66, "Check the path"),
        (MemoryError(), 75, "more memory"),
        (BrokenProcessPool(), 75, "was killed"),
        (KeyboardInterrupt(), 130, "Finished work is kept"),
    ],
)
def test_faults_become_exit_codes(capsys, fault, code, said):
    def fail():
        raise fault

    assert run_command(fail) == code
    assert said in capsys.readouterr().err


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_log_on_a_full_disk_leaves_the_exit_code():
    with Path("/dev/full").open("w") as full:
        assert subprocess.call([sys.executable, "-m", "bids_conn"], stderr=full) == 64


@pytest.fixture
def homeless(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path / "absent")})
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path / f"bids-conn-{os.getuid()}"


def test_an_absent_home_is_replaced(homeless, tmp_path):
    find_writable_folders(tmp_path / "work")
    assert Path.home() == Path(os.environ["MPLCONFIGDIR"]).parent == homeless
    assert not (tmp_path / "work").exists()


def test_a_temporary_folder_that_others_can_write_to_is_not_used(homeless):
    homeless.mkdir()
    homeless.chmod(0o777)
    assert folders.private_temporary() is None
