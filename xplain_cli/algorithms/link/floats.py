"""Sixteen float32s, or 64, as one value in a kernel. LLVM maps them to the processor's vectors.

They take the four arithmetic operators. Offsets count from the start of a contiguous array.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from xplain_cli.algorithms.compiling import inlined
from xplain_cli.algorithms.treeshap.intrinsics import Vector

WIDTH, WIDE = 16, 64
_floats, _wide = (
    Vector(ir.FloatType(), size, types.float32, add="fadd", sub="fsub", mul="fmul", truediv="fdiv")
    for size in (WIDTH, WIDE)
)
_VECTOR, _WHOLE = _floats.vector, ir.VectorType(ir.IntType(32), WIDTH)


def _multiply_add(_typing: Any, a: Any, _b: Any, _c: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, args: Any) -> Any:
        kind, name = ir.FunctionType(a.vector, [a.vector] * 3), f"llvm.fmuladd.v{a.vector.count}f32"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)

    return a(a, a, a), generate


def _if_less(_typing: Any, a: Any, _b: Any, _then: Any, _otherwise: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *args[:2]), *args[2:])

    return a(a, a, a, a), generate


def _lanes_less(_typing: Any, a: Any, _b: Any) -> Any:
    """A bit for each lane in which a < b."""

    def generate(_: Any, builder: Any, __: Any, args: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered("<", *args), ir.IntType(a.vector.count))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(a, a), generate


def _quarters(_typing: Any, _value: Any) -> Any:
    """A wide vector as four narrow ones."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = (_WHOLE(list(range(at, at + WIDTH))) for at in range(0, WIDE, WIDTH))
        parts = [builder.shuffle_vector(args[0], args[0], each) for each in lanes]
        return context.make_tuple(builder, signature.return_type, parts)

    return types.UniTuple(_floats, 4)(_wide), generate


def _sum_of_lanes(_typing: Any, _value: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, args: Any) -> Any:
        value = args[0]
        for half in (8, 4, 2, 1):
            swapped = _WHOLE([lane ^ half for lane in range(WIDTH)])
            value = builder.fadd(value, builder.shuffle_vector(value, value, swapped))
        return builder.extract_element(value, ir.IntType(32)(0))

    return types.float32(_floats), generate


def _raise_exponent(_typing: Any, _value: Any, _power: Any) -> Any:
    """Add the low bits of `power` to the exponent of `value`."""

    def generate(_: Any, builder: Any, __: Any, args: Any) -> Any:
        value, power = (builder.bitcast(each, _WHOLE) for each in args)
        return builder.bitcast(
            builder.add(value, builder.shl(power, _WHOLE([23] * WIDTH))), _VECTOR
        )

    return _floats(_floats, _floats), generate


load, splat, broadcast = _floats.intrinsics()
load_wide, splat_wide, broadcast_wide = _wide.intrinsics()
multiply_add, if_less, lanes_less = map(intrinsic, (_multiply_add, _if_less, _lanes_less))
quarters, sum_of_lanes, raise_exponent = map(intrinsic, (_quarters, _sum_of_lanes, _raise_exponent))


@inlined
def smaller(a: Any, b: Any) -> Any:
    return if_less(a, b, a, b)


@inlined
def larger(a: Any, b: Any) -> Any:
    return if_less(b, a, a, b)


@inlined
def exp(x: Any) -> Any:
    """For x between -30 and 30, and held there beyond. Subnormal numbers would be slow."""
    x, rounder = smaller(larger(x, splat(-30.0)), splat(30.0)), splat(1.5 * 2**23)
    power = multiply_add(x, splat(1.4426950408889634), rounder)
    rest, series = multiply_add(rounder - power, splat(0.6931471805599453), x), splat(1 / 720)
    series = multiply_add(multiply_add(series, rest, splat(1 / 120)), rest, splat(1 / 24))
    series = multiply_add(multiply_add(series, rest, splat(1 / 6)), rest, splat(0.5))
    series = multiply_add(multiply_add(series, rest, splat(1.0)), rest, splat(1.0))
    return raise_exponent(series, power)
