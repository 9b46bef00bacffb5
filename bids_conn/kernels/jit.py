"""The one way that kernels are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

from bids_conn.kernels.cache import KernelCache, adopt_portable_kernels

Function = TypeVar("Function", bound=Callable)

# Sums may be reordered, so that they vectorise. NaN and infinity keep their meaning.
_FAST_MATH = {"reassoc", "contract", "nsz", "arcp"}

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
