"""Machine instructions that numba has no name for."""

from typing import Any

from numba import types
from numba.extending import intrinsic


def _bit_count(_context: Any, _bits: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, args: builder.ctpop(args[0])


def _lowest_bit(_context: Any, _bits: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.cttz(args[0], context.get_constant(types.boolean, True))

    return types.int64(types.int64), generate


bit_count = intrinsic(_bit_count)
lowest_bit = intrinsic(_lowest_bit)
