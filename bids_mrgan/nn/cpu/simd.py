"""A Numba type for 16 float32 lanes, with arithmetic, loads and stores.

LLVM's automatic vectoriser gives up on a scan's nested reductions and calls a scalar `exp`. These explicit vectors
compile to whatever the processor has: one AVX-512 register, two of AVX2 or four of NEON.

Loads and stores check no bounds, and take the last axis of an array to be contiguous. An int16 array holds bfloat16.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, njit, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

from ...compiling import cached_kernel

LANES = 16
LOG2_E = 1.4426950408889634
_ROWS = 6  # of a product at once: more would not fit in AVX2's or NEON's registers

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTS = ir.VectorType(ir.IntType(32), LANES)
_HALVES = ir.VectorType(ir.IntType(16), LANES)

intrinsic: Any = extending.intrinsic  # its annotations do not know that callers omit the first argument
Vector = Any  # what annotations call a value of the type below


class _VectorType(types.Type):
    pass


_vector = _VectorType("float32x16")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


def _ints(values: int | range) -> ir.Constant:
    return ir.Constant(_INTS, [values] * LANES if isinstance(values, int) else list(values))


def _widen(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == _vector:
        return value
    first = builder.insert_element(_FLOATS(None), context.cast(builder, value, kind, types.float32), cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, _ints(0))


def _lanewise(emit: Callable[..., Any]) -> Any:
    """Make a function of two vectors from code that emits its instructions. A scalar argument fills every lane."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *(_widen(context, builder, *pair) for pair in zip(values, signature.args, strict=True)))

    return intrinsic(lambda _, a, b: (_vector(a, b), generate))


def _define(operators: list[Any], instruction: str) -> None:
    # "contract" fuses a product into a sum. Nothing is reordered, so results are repeatable.
    apply = _lanewise(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))
    for symbol in operators:
        overload(symbol)(lambda a, b: (lambda a, b: apply(a, b)) if _vector in (a, b) else None)


_define([operator.add, operator.iadd], "fadd")
_define([operator.sub], "fsub")
_define([operator.mul], "fmul")
_define([operator.truediv], "fdiv")


@_lanewise
def at_least(builder: Any, value: Any, floor: Any) -> Any:
    """The larger of the two. A NaN in `value` stays."""
    return builder.select(builder.fcmp_ordered(">", floor, value), floor, value)


@_lanewise
def pair_sums(builder: Any, a: Any, b: Any) -> Any:
    """Sums of neighbouring lanes: eight from `a`, then eight from `b`."""
    return builder.fadd(*(builder.shuffle_vector(a, b, _ints(range(first, 2 * LANES, 2))) for first in (0, 1)))


@_lanewise
def _add_to_exponent(builder: Any, value: Any, low_bits: Any) -> Any:
    shifted = builder.shl(builder.bitcast(low_bits, _INTS), _ints(23))
    return builder.bitcast(builder.add(builder.bitcast(value, _INTS), shifted), _FLOATS)


@intrinsic
def splat(_: Any, value: Any) -> Any:
    return _vector(value), lambda context, builder, signature, values: _widen(context, builder, values[0], value)


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    row, column = (context.cast(builder, values[i], signature.args[i], types.intp) for i in (1, 2))
    start = builder.gep(
        builder.bitcast(array.data, cgutils.voidptr_t), [builder.mul(row, builder.extract_value(array.strides, 0))]
    )
    return builder.gep(builder.bitcast(start, array.data.type), [column])


@intrinsic
def item(_: Any, array: Any, row: Any, column: Any) -> Any:
    """`array[row, column]` in every lane."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _widen(context, builder, builder.load(_address(context, builder, signature, values)), array.dtype)

    return _vector(array, row, column), generate


@intrinsic
def load(_: Any, array: Any, row: Any, column: Any) -> Any:
    """`array[row, column : column + LANES]`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, signature, values)
        if array.dtype == types.float32:
            return builder.load(builder.bitcast(address, _FLOATS.as_pointer()), align=4)
        halves = builder.load(builder.bitcast(address, _HALVES.as_pointer()), align=2)
        return builder.bitcast(builder.shl(builder.zext(halves, _INTS), _ints(16)), _FLOATS)

    return _vector(array, row, column), generate


@intrinsic
def store(_: Any, array: Any, row: Any, column: Any, value: Any) -> Any:
    """`array[row, column : column + LANES] = value`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        data = values[3] if array.dtype == types.float32 else _to_bfloat16(builder, values[3])
        address = builder.bitcast(_address(context, builder, signature, values), data.type.as_pointer())
        builder.store(data, address, align=array.dtype.bitwidth // 8)

    return types.none(array, row, column, value), generate


def _to_bfloat16(builder: Any, value: Any) -> Any:
    bits = builder.bitcast(value, _INTS)
    # Rounding would carry some NaNs over into zero.
    rounded = builder.select(builder.fcmp_unordered("uno", value, value), bits, builder.add(bits, _ints(0x8000)))
    return builder.trunc(builder.lshr(rounded, _ints(16)), _HALVES)


@intrinsic(prefer_literal=True)
def registers(_: Any, count: Any) -> Any:
    """An uninitialised (count, LANES) array on the stack, which LLVM keeps in registers once loops are unrolled."""
    kind = types.Array(types.float32, 2, "C")

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array = context.make_array(kind)(context, builder)
        memory = cgutils.alloca_once(builder, ir.ArrayType(_FLOATS, count.literal_value))
        shape, strides = (list(map(cgutils.intp_t, pair)) for pair in ((count.literal_value, LANES), (4 * LANES, 4)))
        data = builder.bitcast(memory, array.data.type)
        context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=4, meminfo=None)
        return array._getvalue()

    return kind(count), generate


kernel = cached_kernel(nogil=True, error_model="numpy")  # an entry point
# Without Python wrappers or reference counts, these compile in half the time.
_INTERNAL: Any = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
routine = njit(**_INTERNAL)
inline = njit(**_INTERNAL, forceinline=True)


@inline
def exp2(x: Vector) -> Vector:
    """2**x for x under 127, to a relative 2e-7. It levels off at 2**-100."""
    x = at_least(x, -100.0)
    shifted = x + 12582912.0  # adding 1.5 * 2**23 leaves round(x) in the low bits
    f = x - (shifted - 12582912.0)
    power = 1.0 + f * (0.693146978 + f * (0.240222420 + f * (0.055507338 + f * (0.009671518 + f * 0.001326474))))
    return _add_to_exponent(power, shifted)


@inline
def sigmoid(x: Vector) -> Vector:
    return 1.0 / (1.0 + exp2(at_least(x, -60.0) * -LOG2_E))


@inline
def softplus(x: Vector) -> Vector:
    small = exp2(at_least(x, x * -1.0) * -LOG2_E)
    s = small / (2.0 + small)  # log(1 + small) = 2 atanh(s), and s is at most 1/3
    q = s * s
    return at_least(x, 0.0) + s * (
        2.0 + q * (2 / 3 + q * (2 / 5 + q * (2 / 7 + q * (2 / 9 + q * (2 / 11 + q * 0.19)))))
    )


@inline
def lane_sums(rows: Any) -> Vector:
    """Lane k of the result is the sum of row k of a (LANES, LANES) array, which is overwritten."""
    for i in range(8):
        store(rows, i, 0, pair_sums(load(rows, 2 * i, 0), load(rows, 2 * i + 1, 0)))
    for i in range(4):
        store(rows, i, 0, pair_sums(load(rows, 2 * i, 0), load(rows, 2 * i + 1, 0)))
    return pair_sums(pair_sums(load(rows, 0, 0), load(rows, 1, 0)), pair_sums(load(rows, 2, 0), load(rows, 3, 0)))


@routine
def add_product(out: Any, left: Any, right: Any) -> None:
    """`out += left @ right`. `left` may be transposed; `out` has a multiple of LANES columns."""
    sums = registers(_ROWS)
    last = len(out) - 1
    for top in range(0, len(out), _ROWS):
        for column in range(0, out.shape[1], LANES):
            # Past the end, the last row is worked out several times over.
            for i in range(_ROWS):
                store(sums, i, 0, load(out, min(top + i, last), column))
            for k in range(left.shape[1]):
                factor = load(right, k, column)
                for i in range(_ROWS):
                    store(sums, i, 0, load(sums, i, 0) + left[types.uintp(min(top + i, last)), k] * factor)
            for i in range(_ROWS):
                store(out, min(top + i, last), column, load(sums, i, 0))
