"""The inner loop of `kernel` as vector code, which numba's own vectoriser cannot find.

It takes 64 lanes at a time through all the steps of a piece, so that their state stays in
registers. With AVX2, a leaf's value is looked up by byte shuffles. Elsewhere it is picked by
comparisons, which LLVM turns into the processor's own vector instructions. Both give the same
integers.

The functions here run at compile time, and emit LLVM code through a `builder`. Tests hold the
result to `uncompiled.add_steps`.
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

_WHOLE = ir.IntType(64)
_INDICES = ir.VectorType(ir.IntType(32), 32)
_BYTES = ir.VectorType(ir.IntType(8), 32)
_WORDS = ir.VectorType(ir.IntType(16), 16)


def _at(builder: Any, array: Any, kind: Any, *offsets: Any) -> Any:
    """Emit a pointer of type `kind` to the entry of `array` at the sum of the offsets."""
    for offset in offsets:
        array = builder.gep(array, [_WHOLE(offset) if isinstance(offset, int) else offset])
    return builder.bitcast(array, kind.as_pointer())


def _repeated(builder: Any, value: Any, bits: int) -> Any:
    """Emit the low `bits` of a number, over and over in 32 bytes."""
    kind = ir.VectorType(ir.IntType(bits), 256 // bits)
    inserted = builder.insert_element(kind(None), builder.trunc(value, kind.element), _WHOLE(0))
    return builder.shuffle_vector(
        inserted, inserted, ir.VectorType(ir.IntType(32), kind.count)(None)
    )


def _by_shuffles(builder: Any, leaf: Any, tables: list[Any]) -> list[Any]:
    """Emit each table's byte for 32 lanes' leaves, with AVX2 shuffles.

    A lane of `leaf` has one leaf's bit, or 0. `tables` are the low and high bytes of a piece's
    values.
    """
    shape = ir.FunctionType(_BYTES, [_BYTES, _BYTES])
    shuffle = cgutils.get_or_insert_function(builder.module, shape, "llvm.x86.avx2.pshuf.b")
    # A shuffle reads a byte's low half, or gives 0 if its top bit is set. The high half is a place.
    low = dict(zip(LEAF_BITS.tolist(), PLACES.tolist(), strict=True))
    places = builder.call(shuffle, [_BYTES([low.get(bits, 0) for bits in range(16)] * 2), leaf])
    places = builder.or_(places, builder.lshr(leaf, _BYTES([4] * 32)))
    twice = _INDICES([*range(16)] * 2)
    return [
        builder.call(shuffle, [builder.shuffle_vector(table, table, twice), places])
        for table in tables
    ]


def _by_comparisons(builder: Any, leaf: Any, tables: list[Any]) -> list[Any]:
    """Emit the same as `_by_shuffles` for any processor, by comparing with each leaf's bit."""
    planes = [_BYTES(None)] * len(tables)
    for bit, place in zip(LEAF_BITS.tolist(), PLACES.tolist(), strict=True):
        here = builder.sext(builder.icmp_unsigned("==", leaf, _BYTES([bit] * 32)), _BYTES)
        values = (builder.shuffle_vector(table, table, _INDICES([place] * 32)) for table in tables)
        planes = [
            builder.or_(plane, builder.and_(here, value))
            for plane, value in zip(planes, values, strict=True)
        ]
    return planes


def _walk_lanes(builder: Any, look_up: Any, lane: Any, args: list[Any]) -> None:
    """Emit the loop over a piece's steps, for the `LANES` rows from `lane` on.

    `look_up` is one of the two functions above, and `args` are the first eight of `_walk_piece`.
    """
    plan, idle, size, sets, values, table, start, steps = args
    half = ir.VectorType(ir.IntType(8), 16)
    tables = [
        builder.load(_at(builder, values, half, table, offset), align=1) for offset in (0, 16)
    ]
    # The leaves that each row's values so far allow, 32 rows to a vector.
    states = [cgutils.alloca_once_value(builder, _BYTES([255] * 32)) for _ in range(LANES // 32)]
    # The value of each row's current leaf, 16 rows to a vector.
    levels = [
        cgutils.alloca_once_value(builder, _repeated(builder, start, 16))
        for _ in range(LANES // 16)
    ]

    def planned(step: Any, field: int) -> Any:
        return builder.load(_at(builder, plan, _WHOLE, builder.mul(step, _WHOLE(3)), field))

    def narrow(step: Any) -> None:
        sets_start = planned(step, 0)
        for index, state in enumerate(states):
            allowed = builder.load(
                _at(builder, sets, _BYTES, sets_start, lane, 32 * index), align=1
            )
            builder.store(builder.and_(builder.load(state), allowed), state)

    with cgutils.for_range(builder, idle) as loop:
        narrow(loop.index)
    with cgutils.for_range(builder, size, idle) as loop:
        narrow(loop.index)
        line = planned(loop.index, 1)
        to_come = builder.bitcast(_repeated(builder, planned(loop.index, 2), 32), _BYTES)
        planes = [
            look_up(builder, builder.and_(builder.load(lanes_state), to_come), tables)
            for lanes_state in states
        ]
        for index, level in enumerate(levels):
            # Interleave the low and high bytes of 16 rows into 16-bit values.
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
    `sets` is (slots, lanes) bytes, and `steps` is (players, lanes) 16-bit integers.
    `kernel.TreeScratch` describes the plan.
    """

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        """Emit the loop over the lanes twice, once for each way to look up leaves."""
        *args, use_avx2, end = (
            context.make_array(kind)(context, builder, value).data
            if isinstance(kind, types.Array)
            else context.cast(builder, value, kind, types.int64)
            for kind, value in zip(signature.args, given, strict=True)
        )
        ways = (_by_shuffles if HAS_AVX2 else _by_comparisons, _by_comparisons)
        with builder.if_else(builder.trunc(use_avx2, ir.IntType(1))) as branches:
            for branch, look_up in zip(branches, ways, strict=True):
                loop = cgutils.for_range_slice(builder, _WHOLE(0), end, _WHOLE(LANES))
                with branch, loop as (lane, _):
                    _walk_lanes(builder, look_up, lane, args)
        return context.get_dummy_value()

    return types.void(plan, idle, size, sets, tables, table, start, steps, avx2, lanes), generate


walk_piece = intrinsic(_walk_piece)
