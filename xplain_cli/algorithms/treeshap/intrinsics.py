"""Machine instructions that numba has no name for: bit tricks, and vectors of numbers.

Each private function here defines a numba intrinsic. It is given the *types* of the arguments, and
returns a signature and a function that emits the LLVM code. Its docstring says what a kernel gets
by calling the public name, at the end of this file. Offsets count from the start of a contiguous
array.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 8  # 64-bit integers in a vector


class Vector(types.Type):  # type: ignore[misc]
    """A numba type for `size` numbers as one value.

    `element` and `number` are the LLVM and numba types of a lane. Each keyword names a function of
    `operator` that the type supports, and the LLVM instruction for it.
    """

    def __init__(self, element: Any, size: int, number: Any, **instructions: str) -> None:
        super().__init__(f"xplain_{size}_{number}")
        self.vector = ir.VectorType(element, size)
        self.number = number
        for name, instruction in instructions.items():
            self._define(getattr(operator, name), instruction)

    def _define(self, function: Any, name: str) -> None:
        """Make an operator on two of these vectors compile to the instruction of this name."""
        type_callable(function)(lambda _: lambda a, b: self if a == b == self else None)
        lower_builtin(function, self, self)(lambda _, to, __, args: getattr(to, name)(*args))

    def address(self, context: Any, builder: Any, kind: Any, array: Any, offset: Any) -> Any:
        """Emit a pointer to the vector that starts at `offset` in an array of numba type `kind`."""
        start = context.make_array(kind)(context, builder, array).data
        return builder.bitcast(builder.gep(start, [offset]), self.vector.as_pointer())

    def repeated(self, builder: Any, value: Any) -> Any:
        """Emit a vector with `value` in every lane."""
        zeros = ir.VectorType(value.type, self.vector.count)(None)
        first_lane = ir.VectorType(_INDEX, self.vector.count)(None)
        inserted = builder.insert_element(zeros, value, _INDEX(0))
        return builder.shuffle_vector(inserted, zeros, first_lane)

    def intrinsics(self) -> tuple[Any, Any, Any]:
        """Three intrinsics that make a vector of this type.

        `load(array, offset)` reads one from memory. `splat(value)` puts a number in every lane, and
        `broadcast(array, offset)` does so with a number from memory.
        """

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
_INDEX = ir.IntType(32)
_VECTOR = _lanes.vector


def _store(_typing: Any, array: Any, _offset: Any, value: Any) -> Any:
    """Write a vector of any type into an array, from this offset on."""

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
    """The number of set bits in an integer."""
    return types.int64(types.int64), lambda _, builder, __, args: builder.ctpop(args[0])


def _lowest_bit(_typing: Any, _bits: Any) -> Any:
    """The place of the lowest set bit of an integer, which must not be 0."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.cttz(args[0], context.get_constant(types.boolean, True))

    return types.int64(types.int64), generate


def _bit_counts(_typing: Any, _bits: Any) -> Any:
    """The number of set bits in each lane."""

    def generate(_: Any, builder: Any, __: Any, args: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR])
        return builder.call(
            cgutils.get_or_insert_function(builder.module, kind, "llvm.ctpop.v8i64"), args
        )

    return _lanes(_lanes), generate


def _any_bit(_typing: Any, _bits: Any) -> Any:
    """Whether any lane is not 0."""

    def generate(_: Any, builder: Any, __: Any, args: Any) -> Any:
        lanes = builder.bitcast(
            builder.icmp_unsigned("!=", args[0], _VECTOR(None)), ir.IntType(LANES)
        )
        return builder.icmp_unsigned("!=", lanes, lanes.type(0))

    return types.boolean(_lanes), generate


def _add_lanes(_typing: Any, _sums: Any, array: Any, _offset: Any, _mask: Any) -> Any:
    """Return sums + (mask & array.flat[offset : offset + LANES]), for one integer `mask`."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        loaded = builder.load(_lanes.address(context, builder, array, args[1], args[2]), align=8)
        return builder.add(args[0], builder.and_(loaded, _lanes.repeated(builder, args[3])))

    return _lanes(_lanes, array, types.int64, types.int64), generate


def _scale_lanes(_typing: Any, array: Any, _offset: Any, _factor: Any) -> Any:
    """Multiply array.flat[offset : offset + LANES] in place by a float, and round towards zero."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        address = _lanes.address(context, builder, array, *args[:2])
        floats = ir.VectorType(ir.DoubleType(), LANES)
        loaded = builder.sitofp(builder.load(address, align=8), floats)
        scaled = builder.fmul(loaded, _lanes.repeated(builder, args[2]))
        builder.store(builder.fptosi(scaled, _VECTOR), address, align=8)
        return context.get_dummy_value()

    return types.void(array, types.int64, types.float64), generate


load_lanes, all_lanes, _ = _lanes.intrinsics()
store = intrinsic(_store)
prefetch = intrinsic(_prefetch)
add_lanes = intrinsic(_add_lanes)
scale_lanes = intrinsic(_scale_lanes)
bit_count = intrinsic(_bit_count)
lowest_bit = intrinsic(_lowest_bit)
bit_counts = intrinsic(_bit_counts)
any_bit = intrinsic(_any_bit)
