"""Kernels are compiled in a copy of the package's top, by new processes."""

import os
import shutil
import subprocess
import sys

import pytest

from bids_conn.kernels import jit
from bids_conn.runtime.source import PACKAGE

INNER = "from bids_conn.kernels.jit import kernel\n@kernel\ndef inner(x):\n    return x + {}\n"
OUTER = (
    "from bids_conn.inner import inner\nfrom bids_conn.kernels.jit import kernel\n"
    "@kernel\ndef outer(x):\n    return 2 * inner(x)\n"
)
CALL = "from bids_conn.outer import outer; print(outer(1), len(outer.stats.cache_misses))"


@pytest.fixture
def package(tmp_path):
    folder = tmp_path / "first" / "bids_conn"
    folder.mkdir(parents=True)
    for source in PACKAGE.glob("*.py"):
        shutil.copy(source, folder)
    for name in ("kernels", "runtime"):
        shutil.copytree(PACKAGE / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    (folder / "inner.py").write_text(INNER.format(1))
    (folder / "outer.py").write_text(OUTER)
    return folder


def call(package, before="", **variables):
    """Return the kernel's result, and whether it had to be compiled."""
    places = {"HOME": str(package / "absent"), "TMPDIR": str(package.parent)}
    environment = {"PATH": os.environ["PATH"], **places, **variables}
    command = [sys.executable, "-B", "-c", before + CALL]
    result, misses = subprocess.check_output(command, cwd=package.parent, env=environment).split()
    return int(result), misses != b"0"


def test_kernels_follow_the_source_and_not_its_place(package, tmp_path):
    assert call(package) == (4, True)
    moved = shutil.copytree(package, tmp_path / "second/bids_conn", copy_function=shutil.copyfile)
    assert call(moved) == (4, False)
    (moved / "inner.py").write_text(INNER.format(2))
    assert call(moved) == (6, True)
    for path in moved.glob("__pycache__/kernels/*/*"):
        path.write_bytes(path.read_bytes()[:50])
    assert call(moved) == (6, True)


def test_with_no_folder_in_the_package_and_no_home(package):
    (package / "__pycache__").touch()  # stops root too, which permissions would not
    assert call(package) == (4, True)
    assert call(package) == (4, False)


@pytest.mark.skipif(not jit.runnable_targets(), reason="needs x86-64 with AVX2")
def test_portable_kernels_are_used_only_where_they_run(package):
    assert call(package, NUMBA_CPU_NAME="x86-64-v3", NUMBA_CPU_FEATURES="") == (4, True)
    assert call(package) == (4, False)
    without_avx2 = (
        "import llvmlite.binding as llvm; features = llvm.get_host_cpu_features(); "
        "features['avx2'] = False; llvm.get_host_cpu_features = lambda: features; "
    )
    assert call(package, without_avx2) == (4, True)
