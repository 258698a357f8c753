"""Sixteen float32s, or 64, as one value in a kernel. LLVM maps them to the processor's vectors.

They take the four arithmetic operators. Offsets count from the start of a contiguous array.

Each private function defines a numba intrinsic, as in `treeshap.intrinsics`. Its docstring says
what a kernel gets by calling the public name.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from xplain_cli.algorithms.compiling import inlined
from xplain_cli.algorithms.treeshap.intrinsics import Vector

WIDTH = 16  # lanes in a vector
WIDE = 64  # lanes in a wide vector
_ARITHMETIC = {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}
_floats = Vector(ir.FloatType(), WIDTH, types.float32, **_ARITHMETIC)
_wide = Vector(ir.FloatType(), WIDE, types.float32, **_ARITHMETIC)
_VECTOR = _floats.vector
_WHOLE = ir.VectorType(ir.IntType(32), WIDTH)


def _multiply_add(_typing: Any, a: Any, _b: Any, _c: Any) -> Any:
    """a · b + c in each lane."""

    def generate(_: Any, builder: Any, __: Any, args: Any) -> Any:
        kind = ir.FunctionType(a.vector, [a.vector] * 3)
        name = f"llvm.fmuladd.v{a.vector.count}f32"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)

    return a(a, a, a), generate


def _if_less(_typing: Any, a: Any, _b: Any, _then: Any, _otherwise: Any) -> Any:
    """In each lane, `then` if a < b, and else `otherwise`."""

    def generate(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *args[:2]), *args[2:])

    return a(a, a, a, a), generate


def _lanes_less(_typing: Any, a: Any, _b: Any) -> Any:
    """An integer with a bit set for each lane in which a < b."""

    def generate(_: Any, builder: Any, __: Any, args: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered("<", *args), ir.IntType(a.vector.count))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(a, a), generate


def _quarters(_typing: Any, _value: Any) -> Any:
    """A wide vector as four narrow ones."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = (_WHOLE(list(range(at, at + WIDTH))) for at in range(0, WIDE, WIDTH))
        parts = [builder.shuffle_vector(args[0], args[0], quarter) for quarter in lanes]
        return context.make_tuple(builder, signature.return_type, parts)

    return types.UniTuple(_floats, 4)(_wide), generate


def _sum_of_lanes(_typing: Any, _value: Any) -> Any:
    """The sum of a vector's lanes, added in pairs."""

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
        value, power = (builder.bitcast(argument, _WHOLE) for argument in args)
        return builder.bitcast(
            builder.add(value, builder.shl(power, _WHOLE([23] * WIDTH))), _VECTOR
        )

    return _floats(_floats, _floats), generate


load, splat, broadcast = _floats.intrinsics()
load_wide, splat_wide, broadcast_wide = _wide.intrinsics()
multiply_add = intrinsic(_multiply_add)
if_less = intrinsic(_if_less)
lanes_less = intrinsic(_lanes_less)
quarters = intrinsic(_quarters)
sum_of_lanes = intrinsic(_sum_of_lanes)
raise_exponent = intrinsic(_raise_exponent)


@inlined
def smaller(a: Any, b: Any) -> Any:
    return if_less(a, b, a, b)


@inlined
def larger(a: Any, b: Any) -> Any:
    return if_less(b, a, a, b)


@inlined
def exp(x: Any) -> Any:
    """e^x in each lane, with x clipped to between -30 and 30, since subnormal numbers are slow.

    With n the whole number nearest x / ln 2, this is 2^n times a Taylor series in x − n ln 2.
    """
    x = smaller(larger(x, splat(-30.0)), splat(30.0))
    rounder = splat(1.5 * 2**23)
    # Adding so large a number rounds x / ln 2, and leaves n in the low bits.
    power = multiply_add(x, splat(1.4426950408889634), rounder)
    rest = multiply_add(rounder - power, splat(0.6931471805599453), x)
    series = splat(1 / 720)
    series = multiply_add(multiply_add(series, rest, splat(1 / 120)), rest, splat(1 / 24))
    series = multiply_add(multiply_add(series, rest, splat(1 / 6)), rest, splat(0.5))
    series = multiply_add(multiply_add(series, rest, splat(1.0)), rest, splat(1.0))
    return raise_exponent(series, power)
