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


class Vector(types.Type):  # type: ignore[misc]
    """Several numbers as one value. It takes the operators given, each by its instruction."""

    def __init__(self, element: Any, size: int, number: Any, **instructions: str) -> None:
        super().__init__(f"xplain_{size}_{number}")
        self.vector, self.number = ir.VectorType(element, size), number
        for name, instruction in instructions.items():
            self._define(getattr(operator, name), instruction)

    def _define(self, function: Any, name: str) -> None:
        type_callable(function)(lambda _: lambda a, b: self if a == b == self else None)
        lower_builtin(function, self, self)(lambda _, to, __, args: getattr(to, name)(*args))

    def address(self, context: Any, builder: Any, kind: Any, array: Any, offset: Any) -> Any:
        start = context.make_array(kind)(context, builder, array).data
        return builder.bitcast(builder.gep(start, [offset]), self.vector.as_pointer())

    def repeated(self, builder: Any, value: Any) -> Any:
        own, places = (ir.VectorType(e, self.vector.count)(None) for e in (value.type, _INDEX))
        return builder.shuffle_vector(builder.insert_element(own, value, _INDEX(0)), own, places)

    def intrinsics(self) -> tuple[Any, Any, Any]:
        """To load a vector, and to fill its lanes with a number or with one from memory."""

        def load(_typing: Any, array: Any, _offset: Any) -> Any:
            def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
                return builder.load(self.address(context, builder, array, *args), align=4)

            return self(array, types.int64), generate

        def splat(_typing: Any, _value: Any) -> Any:
            return self(self.number), lambda _, builder, __, args: self.repeated(builder, args[0])

        def broadcast(_typing: Any, array: Any, _offset: Any) -> Any:
            def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
                start = context.make_array(array)(context, builder, args[0]).data
                return self.repeated(builder, builder.load(builder.gep(start, [args[1]])))

            return self(array, types.int64), generate

        return intrinsic(load), intrinsic(splat), intrinsic(broadcast)


register_model(Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.vector))
_lanes = Vector(
    ir.IntType(64), LANES, types.int64, and_="and_", or_="or_", xor="xor", add="add", mul="mul"
)
_INDEX, _VECTOR = ir.IntType(32), _lanes.vector


def _store(_typing: Any, array: Any, _offset: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        builder.store(args[2], value.address(context, builder, array, *args[:2]), align=4)

    return types.none(array, types.int64, value), generate


def _prefetch(_typing: Any, array: Any, _offset: Any) -> Any:
    """Ask for the cache line at this offset in bytes, which may lie past the array's end."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        start = context.make_array(array)(context, builder, args[0]).data
        address = builder.gep(builder.bitcast(start, cgutils.voidptr_t), [args[1]])
        kind = ir.FunctionType(ir.VoidType(), [address.type, *[_INDEX] * 3])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(function, [address, *map(_INDEX, (0, 2, 1))])  # to read data, into level 2

    return types.none(array, types.int64), generate


def _bit_count(_typing: Any, _bits: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, args: builder.ctpop(args[0])


def _lowest_bit(_typing: Any, _bits: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.cttz(args[0], context.get_constant(types.boolean, True))

    return types.int64(types.int64), generate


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
        loaded = builder.load(_lanes.address(context, builder, array, args[1], args[2]), align=8)
        return builder.add(args[0], builder.and_(loaded, _lanes.repeated(builder, args[3])))

    return _lanes(_lanes, array, types.int64, types.int64), generate


def _scale_lanes(_typing: Any, array: Any, _offset: Any, _factor: Any) -> Any:
    """Multiply array.flat[offset : offset + LANES] by a float, and round towards zero."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        address, floats = _lanes.address(context, builder, array, *args[:2]), _of(ir.DoubleType())
        loaded = builder.sitofp(builder.load(address, align=8), floats)
        scaled = builder.fmul(loaded, _lanes.repeated(builder, args[2]))
        builder.store(builder.fptosi(scaled, _VECTOR), address, align=8)
        return context.get_dummy_value()

    return types.void(array, types.int64, types.float64), generate


load_lanes, all_lanes, _ = _lanes.intrinsics()
store, prefetch, add_lanes, scale_lanes = map(
    intrinsic, (_store, _prefetch, _add_lanes, _scale_lanes)
)
bit_count, lowest_bit = map(intrinsic, (_bit_count, _lowest_bit))
bit_counts, any_bit = map(intrinsic, (_bit_counts, _any_bit))
