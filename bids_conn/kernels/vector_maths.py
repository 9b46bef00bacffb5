"""More operations on the vectors of :mod:`.vectors`: float64 maths and look-ups."""

import math
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from bids_conn.kernels.vectors import LANES, Vector, operation

_DOUBLES = ir.VectorType(ir.DoubleType(), LANES)
_SINGLES = ir.VectorType(ir.FloatType(), LANES)
_LONGS = ir.VectorType(ir.IntType(64), LANES)
_INTS = ir.VectorType(ir.IntType(32), LANES)
_MASK = ir.VectorType(ir.IntType(1), LANES)


@operation(lambda number: Vector(types.boolean))
def mask_of(context: Any, builder: Any, result: Any, kinds: Any, values: Any) -> Any:
    """Return the mask whose lane i is bit i of a uint16."""
    return builder.bitcast(context.cast(builder, values[0], kinds[0], types.uint16), _MASK)


@operation(lambda table, places: Vector(types.int32))
def look_up(context: Any, builder: Any, result: Any, kinds: Any, values: Any) -> Any:
    """Return ``table.flat[places]`` of a contiguous int32 array. Bounds are not checked."""
    data = context.make_array(kinds[0])(context, builder, values[0]).data
    pointers = ir.VectorType(data.type, LANES)
    addresses = builder.gep(data, [cgutils.int32_t(0)])
    # llvmlite has no call for a vector of addresses, but prints one correctly.
    addresses.indices, addresses.type = [values[1]], pointers
    kind = ir.FunctionType(_INTS, [pointers, cgutils.int32_t, _MASK, _INTS])
    name = f"llvm.masked.gather.v{LANES}i32.v{LANES}p0"
    gather = cgutils.get_or_insert_function(builder.module, kind, name)
    return builder.call(gather, [addresses, cgutils.int32_t(4), _MASK(1), _INTS(None)])


@operation(lambda vector: types.float64)
def add_up(context: Any, builder: Any, result: Any, kinds: Any, values: Any) -> Any:
    """Return the sum of float64 lanes."""
    kind = ir.FunctionType(_DOUBLES.element, [_DOUBLES.element, _DOUBLES])
    name = f"llvm.vector.reduce.fadd.v{LANES}f64"
    reduce = cgutils.get_or_insert_function(builder.module, kind, name)
    return builder.call(reduce, [_DOUBLES.element(-0.0), values[0]], fastmath=["reassoc"])


def _polynomial(builder: Any, coefficients: list[float], x: Any) -> Any:
    value = x.type(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        product = builder.fmul(value, x, flags=["contract"])
        value = builder.fadd(product, x.type(coefficient), flags=["contract"])
    return value


@operation(lambda vector: Vector(types.float64))
def widen(context: Any, builder: Any, result: Any, kinds: Any, values: Any) -> Any:
    """Return float32 lanes as float64."""
    return builder.fpext(values[0], _DOUBLES)


@operation(lambda vector: Vector(types.float32))
def exp2(context: Any, builder: Any, result: Any, kinds: Any, values: Any) -> Any:
    """Return 2^x as float32, for float64 x up to 0, and never less than 2^-100.

    A series gives the power of the fraction, and the whole part is added to its exponent.
    """
    series = [math.log(2) ** power / math.factorial(power) for power in range(7)]
    x, least = builder.fptrunc(values[0], _SINGLES), _SINGLES(-100.0)
    x = builder.select(builder.fcmp_ordered(">", x, least), x, least)
    rounder = _SINGLES(1.5 * 2**23)  # adding it leaves the nearest integer in the low bits
    strict = ["nsz"]  # with no flag at all, the kernel's would let the sums be reordered
    whole = builder.fadd(x, rounder, flags=strict)
    fraction = builder.fsub(x, builder.fsub(whole, rounder, flags=strict), flags=strict)
    bits = builder.bitcast(_polynomial(builder, series, fraction), _INTS)
    exponent = builder.shl(builder.bitcast(whole, _INTS), _INTS(23))
    return builder.bitcast(builder.add(bits, exponent), _SINGLES)


@operation(lambda vector: vector)
def log2(context: Any, builder: Any, result: Any, kinds: Any, values: Any) -> Any:
    """Return log₂ of positive, finite x, to 1e-13: the exponent, plus the series of 2 artanh."""
    series = [2 / math.log(2) / power for power in range(1, 17, 2)]
    bits = builder.bitcast(values[0], _LONGS)
    above_root_half = builder.sub(bits, builder.bitcast(_DOUBLES(math.sqrt(0.5)), _LONGS))
    exponent = builder.ashr(above_root_half, _LONGS(52))
    rest = builder.bitcast(builder.sub(bits, builder.shl(exponent, _LONGS(52))), _DOUBLES)
    x = builder.fdiv(builder.fsub(rest, _DOUBLES(1.0)), builder.fadd(rest, _DOUBLES(1.0)))
    small = builder.fmul(x, _polynomial(builder, series, builder.fmul(x, x)))
    return builder.fadd(builder.sitofp(exponent, _DOUBLES), small)
