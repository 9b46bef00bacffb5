"""The one way that kernels are compiled, and where their machine code is kept.

numba's own cache cannot be read where it cannot be written, misses a change in another module
that a kernel calls, and has an index that jobs which start together can get wrong. Here a kernel
is one file, named after everything that it depends on, and it appears whole or not at all.
"""

import hashlib
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import llvmlite.binding as llvm
import numba
import numpy as np
from numba.core import caching, compiler, serialize, sigutils

from bids_conn.runtime import folders
from bids_conn.runtime.source import PACKAGE, folders_digest

INSTALLED = PACKAGE / "__pycache__" / "kernels"
_config: Any = numba.config

Function = TypeVar("Function", bound=Callable)

# Sums may be reordered, so that they vectorise. NaN and infinity keep their meaning.
_FAST_MATH = {"reassoc", "contract", "nsz", "arcp"}

_LEVEL_2 = "cx16 sahf popcnt sse3 ssse3 sse4.1 sse4.2"
_LEVEL_3 = f"{_LEVEL_2} avx avx2 bmi bmi2 f16c fma lzcnt movbe xsave"
#: Kinds of processor that portable kernels are made for, best first, with the instructions needed.
PORTABLE_TARGETS = {
    "x86-64-v4": f"{_LEVEL_3} avx512f avx512bw avx512cd avx512dq avx512vl",
    "x86-64-v3": _LEVEL_3,
}


def runnable_targets() -> list[str]:
    """Return the portable targets that this processor can run, best first."""
    try:
        features = llvm.get_host_cpu_features()
    except RuntimeError:
        return []
    return [
        target
        for target, needed in PORTABLE_TARGETS.items()
        if all(map(features.get, needed.split()))
    ]


def adopt_portable_kernels() -> None:
    """Compile for the best portable target that is installed and runs here, if there is one.

    The choice holds for the whole process, since targets pass vectors in different registers.
    """
    if _config.CPU_NAME is None:
        installed = [target for target in runnable_targets() if (INSTALLED / target).is_dir()]
        if installed:
            # Not through the environment, which SLURM would carry to other processors.
            _config.CPU_NAME, _config.CPU_FEATURES = installed[0], ""


class KernelCache(caching.NullCache):
    """The machine code of one function, for each signature and processor."""

    def __init__(self, function: Callable) -> None:
        self._name = f"{function.__module__}.{function.__qualname__}"
        # A kernel can call those in its own folder, in kernels/ and in models/.
        own = Path(function.__code__.co_filename).parent
        self._source = folders_digest(own, PACKAGE / "kernels", PACKAGE / "models")

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Return the compiled function, or None if it must be compiled."""
        target_context.refresh()
        name = self._file(sig, target_context.codegen())
        for folder in _cache_folders():
            try:
                saved = pickle.loads((folder / name).read_bytes())
            except (OSError, EOFError, pickle.UnpicklingError):
                continue
            caching._cache_log("[cache] loaded %s", folder / name)
            return compiler.CompileResult._rebuild(target_context, *saved)
        return None

    def save_overload(self, sig: Any, compiled: Any) -> None:
        """Save in the first folder that takes it. If none does, the next run compiles again."""
        caching._cache_log("[cache] compiled %s%s", self._name, sig)
        if compiled.library.has_dynamic_globals:  # addresses that hold in this process only
            return
        name, content = self._file(sig, compiled.codegen), serialize.dumps(compiled._reduce())
        for folder in _cache_folders():
            with suppress(OSError):
                folders.write_bytes(folder / name, content)
                return

    def _file(self, sig: Any, codegen: Any) -> Path:
        arguments, _ = sigutils.normalize_signature(sig)
        triple, processor, features = codegen.magic_tuple()
        versions = (sys.implementation.cache_tag, numba.__version__, np.__version__)
        checks = (_config.BOUNDSCHECK, int(_config.OPT))
        key = repr((self._source, list(map(str, arguments)), triple, features, versions, checks))
        return Path(processor, f"{self._name}.{hashlib.sha256(key.encode()).hexdigest()[:24]}")


def _cache_folders() -> Iterator[Path]:
    if _config.CACHE_DIR:
        yield Path(_config.CACHE_DIR, "bids-conn")
    yield INSTALLED
    if user := folders.user_cache():
        yield user / "bids-conn" / "kernels"
    if not (user and folders.is_writable(user)) and (temporary := folders.private_temporary()):
        yield temporary / "kernels"


adopt_portable_kernels()


def kernel(function: Function) -> Function:
    """Compile a function on first use, and keep the machine code on disk."""
    compiled = numba.njit(nogil=True, fastmath=_FAST_MATH, error_model="numpy")(function)
    compiled._cache = KernelCache(function)  # type: ignore[attr-defined]
    return cast(Function, compiled)


def borrowing_kernel(function: Function) -> Function:
    """Compile a kernel that allocates nothing, so that it need not count references to arrays."""
    compiled: Any = kernel(function)
    compiled.targetoptions["_nrt"] = False
    return compiled


def inner_kernel(function: Callable) -> Callable[..., Any]:
    """Compile a borrowing kernel that only kernels call. It compiles faster with no wrapper."""
    compiled: Any = borrowing_kernel(function)
    compiled.targetoptions.update(no_cpython_wrapper=True, no_cfunc_wrapper=True)
    return compiled
