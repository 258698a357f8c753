"""Machine instructions that numba has no name for: bit tricks, and vectors of eight integers."""

import operator
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 8
_of = partial(ir.VectorType, count=LANES)
_VECTOR = _of(ir.IntType(64))


class _Lanes(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("xplain_lanes")


_lanes = _Lanes()
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def define_operators(kind: Any, **instructions: str) -> None:
    """Let two values of a vector type take these operators, each by the name of its instruction."""

    def define(function: Any, name: str) -> None:
        type_callable(function)(lambda _: lambda a, b: kind if a == b == kind else None)
        lower_builtin(function, kind, kind)(lambda _, to, __, args: getattr(to, name)(*args))

    for name, instruction in instructions.items():
        define(getattr(operator, name), instruction)


define_operators(_lanes, and_="and_", or_="or_", xor="xor", add="add", mul="mul")


def _bit_count(_typing: Any, _bits: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, args: builder.ctpop(args[0])


def _lowest_bit(_typing: Any, _bits: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.cttz(args[0], context.get_constant(types.boolean, True))

    return types.int64(types.int64), generate


def _no_lanes(_typing: Any) -> Any:
    return _lanes(), lambda *_: ir.Constant(_VECTOR, [0] * LANES)


def _address(context: Any, builder: Any, kind: Any, array: Any, offset: Any) -> Any:
    start = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(start, [offset]), _VECTOR.as_pointer())


def _repeated(builder: Any, value: Any) -> Any:
    one = builder.insert_element(_of(value.type)(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(one, one, _of(ir.IntType(32))(None))


def _load_lanes(_typing: Any, array: Any, _offset: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, array, *args), align=8)

    return _lanes(array, types.int64), generate


def _all_lanes(_typing: Any, _value: Any) -> Any:
    return _lanes(types.int64), lambda _, builder, __, args: _repeated(builder, args[0])


def _bit_counts(_typing: Any, _bits: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, args: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR])
        return builder.call(
            cgutils.get_or_insert_function(builder.module, kind, "llvm.ctpop.v8i64"), args
        )

    return _lanes(_lanes), generate


def _any_bit(_typing: Any, _bits: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, args: Any) -> Any:
        lanes = builder.bitcast(
            builder.icmp_unsigned("!=", args[0], _VECTOR(None)), ir.IntType(LANES)
        )
        return builder.icmp_unsigned("!=", lanes, lanes.type(0))

    return types.boolean(_lanes), generate


def _add_lanes(_typing: Any, _sums: Any, array: Any, _offset: Any, _mask: Any) -> Any:
    """sums + (mask & array.flat[offset : offset + LANES])"""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        loaded = builder.load(_address(context, builder, array, args[1], args[2]), align=8)
        return builder.add(args[0], builder.and_(loaded, _repeated(builder, args[3])))

    return _lanes(_lanes, array, types.int64, types.int64), generate


def _store_lanes(_typing: Any, _sums: Any, array: Any, _offset: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        builder.store(args[0], _address(context, builder, array, args[1], args[2]), align=8)
        return context.get_dummy_value()

    return types.void(_lanes, array, types.int64), generate


def _scale_lanes(_typing: Any, array: Any, _offset: Any, _factor: Any) -> Any:
    """Multiply array.flat[offset : offset + LANES] by a float, and round towards zero."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        address, floats = _address(context, builder, array, *args[:2]), _of(ir.DoubleType())
        loaded = builder.sitofp(builder.load(address, align=8), floats)
        scaled = builder.fmul(loaded, _repeated(builder, args[2]))
        builder.store(builder.fptosi(scaled, _VECTOR), address, align=8)
        return context.get_dummy_value()

    return types.void(array, types.int64, types.float64), generate


scale_lanes = intrinsic(_scale_lanes)
bit_count = intrinsic(_bit_count)
lowest_bit = intrinsic(_lowest_bit)
no_lanes = intrinsic(_no_lanes)
add_lanes = intrinsic(_add_lanes)
store_lanes = intrinsic(_store_lanes)
load_lanes, all_lanes, bit_counts, any_bit = map(
    intrinsic, (_load_lanes, _all_lanes, _bit_counts, _any_bit)
)
