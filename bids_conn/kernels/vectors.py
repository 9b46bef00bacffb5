"""Vectors of 16 numbers for kernels, and the arithmetic on them.

The loops of the lasso and the forest are too short for the compiler's own vectoriser. These
vectors are plain LLVM types, which it maps to whatever registers the processor has. They exist
only inside kernels. Arithmetic and comparisons work lane by lane, and a number on the right of an
operator is copied to every lane.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16
_CACHE_LINE = 64
_FLOAT_FLAGS = ("reassoc", "contract", "nsz")
_INT32 = ir.IntType(32)
_DOUBLES = ir.VectorType(ir.DoubleType(), LANES)
_SINGLES = ir.VectorType(ir.FloatType(), LANES)
_LONGS = ir.VectorType(ir.IntType(64), LANES)
_INTS = ir.VectorType(ir.IntType(32), LANES)
_MASK = ir.VectorType(ir.IntType(1), LANES)


def padded(length: int) -> int:
    """Round a length up to whole vectors."""
    return -(-length // LANES) * LANES


def aligned_zeros(*shape: int, dtype: type = np.float32) -> np.ndarray:
    """Return zeros that start on a cache line, so that no vector straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + _CACHE_LINE, dtype=np.uint8)
    start = -raw.ctypes.data % _CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(shape)


class Vector(types.Type):
    """The numba type of ``LANES`` values: floats, integers or boolean."""

    def __init__(self, dtype: types.Type) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, LANES))


def _shuffle(builder: Any, left: Any, right: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(left, right, ir.VectorType(_INT32, len(lanes))(lanes))


def _spread(context: Any, builder: Any, value: Any, kind: Any, vector: Vector) -> Any:
    """Return a vector as it is, and a number in every lane."""
    if isinstance(kind, Vector):
        return value
    empty = context.get_value_type(vector)(ir.Undefined)
    lane = context.cast(builder, value, kind, vector.dtype)
    return _shuffle(builder, builder.insert_element(empty, lane, _INT32(0)), empty, [0] * LANES)


def _address(context: Any, builder: Any, kinds: Any, values: Any, pointee: Any) -> Any:
    """Point at an array's element, given the array and an index that is never negative."""
    array = context.make_array(kinds[0])(context, builder, values[0])
    several = isinstance(kinds[1], types.BaseTuple)
    parts = cgutils.unpack_tuple(builder, values[1]) if several else [values[1]]
    typed = zip(parts, kinds[1] if several else [kinds[1]], strict=True)
    index = [context.cast(builder, part, kind, types.intp) for part, kind in typed]
    pointer = cgutils.get_item_pointer(context, builder, kinds[0], array, index)
    return builder.bitcast(pointer, pointee.as_pointer())


def operation(typer: Callable) -> Callable[[Callable], Any]:
    """Make an operation of a rule for its result's type and a function that emits its code."""

    def define(emit: Callable) -> Any:
        def typed(_: Any, *arguments: Any) -> Any:
            def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
                unpacked = cgutils.unpack_tuple(builder, values[0])
                result = signature.return_type
                return emit(context, builder, result, list(signature.args[0]), unpacked)

            return typer(*arguments)(types.StarArgTuple.from_types(arguments)), generate

        typed.__name__, typed.__doc__ = emit.__name__, emit.__doc__
        return intrinsic(typed)

    return define


@operation(lambda array, index: Vector(array.dtype))
def load(context: Any, builder: Any, result: Any, kinds: Any, values: Any) -> Any:
    """``load(array, index)``: the vector that starts at an element. Bounds are not checked."""
    pointer = _address(context, builder, kinds, values, context.get_value_type(result))
    return builder.load(pointer, align=4)


@operation(lambda array, index, vector: types.none)
def store(context: Any, builder: Any, result: Any, kinds: Any, values: Any) -> Any:
    """``store(array, index, vector)``: write a vector, or a number 16 times, from an element on."""
    vector = _spread(context, builder, values[2], kinds[2], Vector(kinds[0].dtype))
    builder.store(vector, _address(context, builder, kinds, values, vector.type), align=4)
    return context.get_dummy_value()


@operation(lambda array, index: types.none)
def prefetch(context: Any, builder: Any, result: Any, kinds: Any, values: Any) -> Any:
    """``prefetch(array, index)``: start to bring an element into the second-level cache."""
    pointer = _address(context, builder, kinds, values, ir.IntType(8))
    kind = ir.FunctionType(ir.VoidType(), [pointer.type, _INT32, _INT32, _INT32])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [pointer, _INT32(0), _INT32(2), _INT32(1)])
    return context.get_dummy_value()


@operation(lambda value: Vector(types.float32))
def floats(context: Any, builder: Any, result: Any, kinds: Any, values: Any) -> Any:
    """``floats(value)``: a number in every lane, or a vector of integers, as float32."""
    if isinstance(kinds[0], Vector):
        return builder.sitofp(values[0], context.get_value_type(result))
    return _spread(context, builder, values[0], kinds[0], result)


@operation(lambda number: Vector(number))
def filled(context: Any, builder: Any, result: Any, kinds: Any, values: Any) -> Any:
    """``filled(number)``: a number in every lane, in its own type."""
    return _spread(context, builder, values[0], kinds[0], result)


@operation(lambda mask, chosen, other: other)
def where(context: Any, builder: Any, result: Any, kinds: Any, values: Any) -> Any:
    """``where(mask, chosen, other)``: as in numpy; ``other`` must be a vector."""
    chosen = _spread(context, builder, values[1], kinds[1], result)
    return builder.select(values[0], chosen, values[2])


@operation(lambda mask: types.int64)
def bits(context: Any, builder: Any, result: Any, kinds: Any, values: Any) -> Any:
    """``bits(mask)``: an integer whose bit i is lane i."""
    return builder.zext(builder.bitcast(values[0], ir.IntType(LANES)), ir.IntType(64))


@operation(lambda number: types.int64)
def lowest_bit(context: Any, builder: Any, result: Any, kinds: Any, values: Any) -> Any:
    """``lowest_bit(number)``: the position of the lowest set bit of an int64."""
    return builder.cttz(values[0], cgutils.false_bit)


def _fold(builder: Any, vectors: list[Any], combine: Callable) -> list[Any]:
    """Reduce each vector to a number. Vectors share a register as they shrink."""
    count, run = len(vectors), LANES
    while run > 1:
        run //= 2
        if len(vectors) > 1:
            pairs, width = list(zip(vectors[::2], vectors[1::2], strict=True)), 2 * LANES
        else:
            pairs, width = [(vectors[0], vectors[0])], vectors[0].type.count
        low = [lane for lane in range(width) if not lane & run]
        high = [lane + run for lane in low]
        vectors = [combine(_shuffle(builder, *p, low), _shuffle(builder, *p, high)) for p in pairs]
    return [builder.extract_element(vectors[0], _INT32(lane)) for lane in range(count)]


@operation(lambda vector: types.float32)
def total(context: Any, builder: Any, result: Any, kinds: Any, values: Any) -> Any:
    """``total(vector)``: the sum of the lanes."""
    return _fold(builder, values, builder.fadd)[0]


@operation(lambda array, index, *vectors: types.none)
def store_totals(context: Any, builder: Any, result: Any, kinds: Any, values: Any) -> Any:
    """``store_totals(array, index, *vectors)``: write the sums of 2, 4, 8 or 16 vectors."""
    sums = _fold(builder, values[2:], builder.fadd)
    packed = ir.VectorType(ir.FloatType(), len(sums))(ir.Undefined)
    for lane, value in enumerate(sums):
        packed = builder.insert_element(packed, value, _INT32(lane))
    builder.store(packed, _address(context, builder, kinds, values, packed.type), align=4)
    return context.get_dummy_value()


@operation(lambda vector: types.float32)
def greatest(context: Any, builder: Any, result: Any, kinds: Any, values: Any) -> Any:
    """``greatest(vector)``: the largest lane."""
    return _fold(builder, values, lambda a, b: _pick(">")(builder, a, b))[0]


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


@operation(lambda sums, pairs, pair: sums)
def add_pair_products(context: Any, builder: Any, result: Any, kinds: Any, values: Any) -> Any:
    """``add_pair_products(sums, pairs, pair)``: add each lane's inner product with one pair.

    Each int32 holds two int16. The compiler knows this pattern as one instruction.
    """
    halves, wide = (ir.VectorType(ir.IntType(width), 2 * LANES) for width in (16, 32))
    factors = values[1], _spread(context, builder, values[2], kinds[2], result)
    products = builder.mul(*(builder.sext(builder.bitcast(f, halves), wide) for f in factors))
    even, odd = (_shuffle(builder, products, products, [*range(k, 2 * LANES, 2)]) for k in (0, 1))
    return builder.add(values[0], builder.add(even, odd))


@operation(lambda vector: Vector(types.int32))
def integers(context: Any, builder: Any, result: Any, kinds: Any, values: Any) -> Any:
    """Return unsigned bytes as int32."""
    return builder.zext(values[0], _INTS)


@operation(lambda counters, found, wanted, amounts: counters)
def count_bytes(context: Any, builder: Any, result: Any, kinds: Any, values: Any) -> Any:
    """``count_bytes(counters, found, wanted, amounts)``: add amounts where the two are equal.

    All are int32, and each of their four bytes counts by itself.
    """
    as_bytes = ir.VectorType(ir.IntType(8), 4 * LANES)
    counters, found, wanted, amounts = (
        builder.bitcast(_spread(context, builder, value, kind, result), as_bytes)
        for value, kind in zip(values, kinds, strict=True)
    )
    added = builder.select(builder.icmp_unsigned("==", found, wanted), amounts, as_bytes(None))
    return builder.bitcast(builder.add(counters, added), _INTS)


@operation(lambda vector: vector)
def root(context: Any, builder: Any, result: Any, kinds: Any, values: Any) -> Any:
    """Return the square roots of float32 lanes."""
    kind, name = ir.FunctionType(_SINGLES, [_SINGLES]), f"llvm.sqrt.v{LANES}f32"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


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


def _is_float(value: Any) -> bool:
    return isinstance(value.type.element, ir.FloatType | ir.DoubleType)


def _arithmetic(for_floats: str, for_integers: str) -> Callable:
    return lambda builder, a, b: (
        getattr(builder, for_floats)(a, b, flags=_FLOAT_FLAGS)
        if _is_float(a)
        else getattr(builder, for_integers)(a, b)
    )


def _compare(sign: str) -> Callable:
    return lambda builder, a, b: (
        builder.fcmp_ordered(sign, a, b) if _is_float(a) else builder.icmp_signed(sign, a, b)
    )


def _pick(sign: str) -> Callable:
    return lambda builder, a, b: builder.select(_compare(sign)(builder, a, b), a, b)


def _define_binary(function: Callable, emit: Callable, gives_mask: bool = False) -> None:
    def typer(left: Any, right: Any) -> Vector | None:
        if isinstance(left, Vector) and (left == right or isinstance(right, types.Number)):
            return Vector(types.boolean) if gives_mask else left
        return None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        right = _spread(context, builder, values[1], signature.args[1], signature.args[0])
        return emit(builder, values[0], right)

    type_callable(function)(lambda context: typer)
    for right_kind in (Vector, types.Number):
        lower_builtin(function, Vector, right_kind)(lower)


def larger(left: Any, right: Any) -> Any:
    """Return the larger value of each lane."""
    return np.maximum(left, right)


def smaller(left: Any, right: Any) -> Any:
    """Return the smaller value of each lane."""
    return np.minimum(left, right)


for _function, _emit in {
    operator.add: _arithmetic("fadd", "add"),
    operator.iadd: _arithmetic("fadd", "add"),
    operator.sub: _arithmetic("fsub", "sub"),
    operator.mul: _arithmetic("fmul", "mul"),
    operator.truediv: _arithmetic("fdiv", "sdiv"),
    operator.and_: ir.IRBuilder.and_,
    operator.or_: ir.IRBuilder.or_,
    operator.lshift: ir.IRBuilder.shl,
    operator.rshift: ir.IRBuilder.ashr,
    larger: _pick(">"),
    smaller: _pick("<"),
}.items():
    _define_binary(_function, _emit)
for _function, _sign in {operator.gt: ">", operator.ge: ">=", operator.lt: "<"}.items():
    _define_binary(_function, _compare(_sign), gives_mask=True)
