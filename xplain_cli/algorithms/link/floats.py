"""Sixteen float32s as one value in a kernel. LLVM maps them to whatever vectors the processor has.

They take the four arithmetic operators. Offsets count from the start of a contiguous array.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from xplain_cli.algorithms.compiling import inlined
from xplain_cli.algorithms.treeshap.intrinsics import define_operators

WIDTH = 16
_VECTOR, _WHOLE = (ir.VectorType(each, WIDTH) for each in (ir.FloatType(), ir.IntType(32)))


class _Floats(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("xplain_floats")


_floats = _Floats()
register_model(_Floats)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


define_operators(_floats, add="fadd", sub="fsub", mul="fmul", truediv="fdiv")


def _address(context: Any, builder: Any, kind: Any, array: Any, offset: Any) -> Any:
    start = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(start, [offset]), _VECTOR.as_pointer())


def _load(_typing: Any, array: Any, _offset: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, array, *args), align=4)

    return _floats(array, types.int64), generate


def _store(_typing: Any, array: Any, _offset: Any, _value: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        builder.store(args[2], _address(context, builder, array, *args[:2]), align=4)

    return types.none(array, types.int64, _floats), generate


def _in_every_lane(builder: Any, value: Any) -> Any:
    return builder.shuffle_vector(
        builder.insert_element(_VECTOR(None), value, ir.IntType(32)(0)), _VECTOR(None), _WHOLE(None)
    )


def _splat(_typing: Any, _value: Any) -> Any:
    return _floats(types.float32), lambda _, builder, __, args: _in_every_lane(builder, args[0])


def _broadcast(_typing: Any, array: Any, _offset: Any) -> Any:
    """One number from memory, in every lane."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        start = context.make_array(array)(context, builder, args[0]).data
        return _in_every_lane(builder, builder.load(builder.gep(start, [args[1]])))

    return _floats(array, types.int64), generate


def _multiply_add(_typing: Any, _a: Any, _b: Any, _c: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, args: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
        return builder.call(
            cgutils.get_or_insert_function(builder.module, kind, "llvm.fmuladd.v16f32"), args
        )

    return _floats(_floats, _floats, _floats), generate


def _if_less(_typing: Any, _a: Any, _b: Any, _then: Any, _otherwise: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *args[:2]), *args[2:])

    return _floats(*[_floats] * 4), generate


def _lanes_less(_typing: Any, _a: Any, _b: Any) -> Any:
    """A bit for each lane in which a < b."""

    def generate(_: Any, builder: Any, __: Any, args: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered("<", *args), ir.IntType(WIDTH))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(_floats, _floats), generate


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


load, store, splat, broadcast = map(intrinsic, (_load, _store, _splat, _broadcast))
multiply_add, if_less, lanes_less = map(intrinsic, (_multiply_add, _if_less, _lanes_less))
sum_of_lanes, raise_exponent = map(intrinsic, (_sum_of_lanes, _raise_exponent))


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
