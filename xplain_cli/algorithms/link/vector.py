"""The inner step of `kernel` in AVX2 instructions, which numba's own vectoriser cannot find."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

LANES = 32
HAS_AVX2 = "+avx2" in cpu_target.target_context.codegen().magic_tuple()[2].split(",")
# Byte i of the sets serves float ROW_OF_BYTE[i], since shifts split 32 bytes into 4 × 8 words.
ROW_OF_BYTE = np.arange(LANES).reshape(4, 8).T.ravel()

_BYTES, _WORDS = ir.VectorType(ir.IntType(8), LANES), ir.VectorType(ir.IntType(32), 8)
_FLOATS = ir.VectorType(ir.FloatType(), 8)


def _advance_lanes(
    _typing: Any, state: Any, own: Any, _to_come: Any, values: Any, last: Any, steps: Any, _at: Any
) -> Any:
    """For 32 lanes: state &= own; value = values[leaf in state & to_come]; steps += the change."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def address(argument: int, kind: Any, offset: Any) -> Any:
            array = context.make_array(signature.args[argument])(context, builder, args[argument])
            return builder.bitcast(builder.gep(array.data, [offset]), kind.as_pointer())

        def call(name: str, kind: Any, *operands: Any) -> Any:
            shape = ir.FunctionType(kind, [operand.type for operand in operands])
            function = cgutils.get_or_insert_function(
                builder.module, shape, f"llvm.x86.avx2.{name}"
            )
            return builder.call(function, operands)

        def place(first: int, nibbles: Any) -> Any:
            """Look up the place of each byte's one bit, counting from `first`; 0 for no bit."""
            table = [first + bits.bit_length() - 1 if bits else 0 for bits in range(16)]
            return call("pshuf.b", _BYTES, _BYTES(table * 2), nibbles)

        if not HAS_AVX2:
            return context.get_dummy_value()
        at, whole = args[6], args[6].type
        allowed = builder.and_(*(builder.load(address(n, _BYTES, at), align=1) for n in (0, 1)))
        builder.store(allowed, address(0, _BYTES, at), align=1)
        one = builder.insert_element(_BYTES(None), args[2], ir.IntType(32)(0))
        everywhere = ir.VectorType(ir.IntType(32), LANES)(None)
        leaf = builder.and_(allowed, builder.shuffle_vector(one, one, everywhere))
        high = builder.lshr(leaf, _BYTES([4] * LANES))
        places = builder.bitcast(builder.or_(place(1, leaf), place(5, high)), _WORDS)
        table = builder.load(address(3, _FLOATS, whole(0)), align=4)
        for part in range(4):
            value = call("permps", _FLOATS, table, builder.lshr(places, _WORDS([8 * part] * 8)))
            before, total = (address(n, _FLOATS, builder.add(at, whole(8 * part))) for n in (4, 5))
            change = builder.fsub(value, builder.load(before, align=4))
            builder.store(builder.fadd(builder.load(total, align=4), change), total, align=4)
            builder.store(value, before, align=4)
        return context.get_dummy_value()

    return types.void(state, own, types.uint8, values, last, steps, types.int64), generate


advance_lanes = intrinsic(_advance_lanes)
