"""The inner loop of `kernel` as vector code, which numba's own vectoriser cannot find.

It takes 64 lanes at a time through all the steps of a piece, so that their state stays in
registers. With AVX2, a leaf's value is looked up by byte shuffles. Elsewhere it is picked by
comparisons, which LLVM turns into the processor's own vector instructions. Both give the same
integers.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from xplain_cli.algorithms.link.leaf_sets import LANES, LEAF_BITS, PLACES

HAS_AVX2 = "+avx2" in cpu_target.target_context.codegen().magic_tuple()[2].split(",")
# Processors interleave bytes within each half of a vector, so byte i serves row ROW_OF_BYTE[i].
ROW_OF_BYTE = np.arange(32).reshape(2, 2, 8).swapaxes(0, 1).ravel()

_WHOLE, _INDICES = ir.IntType(64), ir.VectorType(ir.IntType(32), 32)
_BYTES, _WORDS = ir.VectorType(ir.IntType(8), 32), ir.VectorType(ir.IntType(16), 16)


def _at(builder: Any, array: Any, kind: Any, *offsets: Any) -> Any:
    for offset in offsets:
        array = builder.gep(array, [_WHOLE(offset) if isinstance(offset, int) else offset])
    return builder.bitcast(array, kind.as_pointer())


def _repeated(builder: Any, value: Any, bits: int) -> Any:
    """The low `bits` of a number, over and over in 32 bytes."""
    kind = ir.VectorType(ir.IntType(bits), 256 // bits)
    one = builder.insert_element(kind(None), builder.trunc(value, kind.element), _WHOLE(0))
    return builder.shuffle_vector(one, one, ir.VectorType(ir.IntType(32), kind.count)(None))


def _by_shuffles(builder: Any, leaf: Any, tables: list[Any]) -> list[Any]:
    shape = ir.FunctionType(_BYTES, [_BYTES, _BYTES])
    shuffle = cgutils.get_or_insert_function(builder.module, shape, "llvm.x86.avx2.pshuf.b")
    # A shuffle reads a byte's low half, or gives 0 if its top bit is set. The high half is a place.
    low = dict(zip(LEAF_BITS.tolist(), PLACES.tolist(), strict=True))
    places = builder.call(shuffle, [_BYTES([low.get(bits, 0) for bits in range(16)] * 2), leaf])
    places = builder.or_(places, builder.lshr(leaf, _BYTES([4] * 32)))
    twice = _INDICES([*range(16)] * 2)
    return [builder.call(shuffle, [builder.shuffle_vector(t, t, twice), places]) for t in tables]


def _by_comparisons(builder: Any, leaf: Any, tables: list[Any]) -> list[Any]:
    planes = [_BYTES(None)] * len(tables)
    for bit, place in zip(LEAF_BITS.tolist(), PLACES.tolist(), strict=True):
        here = builder.sext(builder.icmp_unsigned("==", leaf, _BYTES([bit] * 32)), _BYTES)
        values = (builder.shuffle_vector(t, t, _INDICES([place] * 32)) for t in tables)
        planes = [
            builder.or_(p, builder.and_(here, v)) for p, v in zip(planes, values, strict=True)
        ]
    return planes


def _walk_lanes(builder: Any, look_up: Any, lane: Any, args: list[Any]) -> None:
    plan, idle, size, sets, values, table, start, steps = args
    half = ir.VectorType(ir.IntType(8), 16)
    tables = [builder.load(_at(builder, values, half, table, n), align=1) for n in (0, 16)]
    states = [cgutils.alloca_once_value(builder, _BYTES([255] * 32)) for _ in range(LANES // 32)]
    levels = [cgutils.alloca_once_value(builder, _repeated(builder, start, 16)) for _ in states * 2]

    def planned(step: Any, field: int) -> Any:
        return builder.load(_at(builder, plan, _WHOLE, builder.mul(step, _WHOLE(3)), field))

    def narrow(step: Any) -> None:
        own = planned(step, 0)
        for index, state in enumerate(states):
            allowed = builder.load(_at(builder, sets, _BYTES, own, lane, 32 * index), align=1)
            builder.store(builder.and_(builder.load(state), allowed), state)

    with cgutils.for_range(builder, idle) as loop:
        narrow(loop.index)
    with cgutils.for_range(builder, size, idle) as loop:
        narrow(loop.index)
        line = planned(loop.index, 1)
        to_come = builder.bitcast(_repeated(builder, planned(loop.index, 2), 32), _BYTES)
        planes = [look_up(builder, builder.and_(builder.load(s), to_come), tables) for s in states]
        for index, level in enumerate(levels):
            order = ROW_OF_BYTE.argsort().reshape(2, 16, 1)[index % 2] + [0, 32]
            value = builder.shuffle_vector(*planes[index // 2], _INDICES(order.ravel().tolist()))
            value = builder.bitcast(value, _WORDS)
            total = _at(builder, steps, _WORDS, line, lane, 16 * index)
            change = builder.sub(value, builder.load(level))
            builder.store(builder.add(builder.load(total, align=2), change), total, align=2)
            builder.store(value, level)


def _walk_piece(
    _: Any,
    plan: Any,
    idle: Any,
    size: Any,
    sets: Any,
    tables: Any,
    table: Any,
    start: Any,
    steps: Any,
    avx2: Any,
    lanes: Any,
) -> Any:
    """Follow `size` lines of `plan`, and add each change of leaf value, from `start`, to `steps`.

    The first `idle` lines only narrow the leaves. The piece's values begin at `table` in `tables`.
    """

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        *args, quick, end = (
            context.make_array(kind)(context, builder, value).data
            if isinstance(kind, types.Array)
            else context.cast(builder, value, kind, types.int64)
            for kind, value in zip(signature.args, given, strict=True)
        )
        ways = (_by_shuffles if HAS_AVX2 else _by_comparisons, _by_comparisons)
        with builder.if_else(builder.trunc(quick, ir.IntType(1))) as branches:
            for branch, look_up in zip(branches, ways, strict=True):
                loop = cgutils.for_range_slice(builder, _WHOLE(0), end, _WHOLE(LANES))
                with branch, loop as (lane, _):
                    _walk_lanes(builder, look_up, lane, args)
        return context.get_dummy_value()

    return types.void(plan, idle, size, sets, tables, table, start, steps, avx2, lanes), generate


walk_piece = intrinsic(_walk_piece)
