"""Pointers for Numba, and vector loads and stores. Nothing here checks bounds."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gnnrun.ops.cpu.simd import (
    AS_IS,
    CONSTANT,
    FLOATS,
    INDEX,
    WITH_LANES,
    VectorType,
    call_llvm,
    define_instruction,
    get_first_type,
    get_vector_type,
    pad_vector,
    repeat_scalar,
    trim_vector,
)
from gnnrun.ops.cpu.target import LANES

CACHE_LINE = 16  # floats in a cache line

_intrinsic: Callable[..., Any] = intrinsic
_I32 = ir.IntType(32)
_REGISTER = ir.VectorType(ir.FloatType(), LANES)


@_intrinsic
def get_pointer(context: Any, array: Any) -> Any:
    """Return a pointer to a contiguous array, which avoids reference counting in inner loops."""

    def generate_ir(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return context.make_array(array)(context, builder, values[0]).data

    return (types.CPointer(array.dtype)(array), generate_ir) if array.layout == "C" else None


@define_instruction(get_first_type, AS_IS, INDEX)
def shift_pointer(builder: Any, start: Any, count: Any) -> Any:
    """Return the pointer to ``start[count]``."""
    return builder.gep(start, [count])


@_intrinsic
def call_routine(context: Any, address: Any, *arguments: Any) -> Any:
    """Run the routine at ``address``, which takes pointers and int64s and returns nothing."""

    def generate_ir(context: Any, builder: Any, _: Any, packed: Any) -> Any:
        values = cgutils.unpack_tuple(builder, packed[1])
        for position, dtype in enumerate(arguments):
            if not isinstance(dtype, types.CPointer):
                values[position] = context.cast(builder, values[position], dtype, INDEX)
        routine = ir.FunctionType(ir.VoidType(), [value.type for value in values])
        builder.call(builder.inttoptr(packed[0], routine.as_pointer()), values)
        return context.get_dummy_value()

    return types.none(INDEX, types.StarArgTuple.from_types(arguments)), generate_ir


def _get_address(builder: Any, start: Any, index: Any, vector: Any) -> Any:
    return builder.bitcast(builder.gep(start, [index]), vector.as_pointer())


@define_instruction(get_vector_type, FLOATS, INDEX, CONSTANT)
def load_vector(builder: Any, start: Any, index: Any, lanes: int) -> Any:
    vector = ir.VectorType(ir.FloatType(), lanes)
    return pad_vector(builder, builder.load(_get_address(builder, start, index, vector), align=4))


@define_instruction(types.none, FLOATS, INDEX, WITH_LANES)
def store_vector(builder: Any, start: Any, index: Any, sized_vector: tuple[Any, int]) -> None:
    vector = trim_vector(builder, *sized_vector)
    builder.store(vector, _get_address(builder, start, index, vector.type), align=4)


def _make_lane_mask(builder: Any, count: Any) -> Any:
    lanes = ir.VectorType(_I32, LANES)(list(range(LANES)))
    return builder.icmp_signed(
        "<", lanes, repeat_scalar(builder, builder.trunc(count, _I32), LANES)
    )


@define_instruction(VectorType(LANES), FLOATS, INDEX, INDEX)
def load_masked(builder: Any, start: Any, index: Any, count: Any) -> Any:
    """Load at most ``count`` floats into one register, and zero the other lanes.

    Only a row's last vector is masked, since masks are slow on all but AVX-512.
    """
    address = _get_address(builder, start, index, _REGISTER)
    result = cgutils.alloca_once(builder, _REGISTER)
    with builder.if_else(builder.icmp_signed(">=", count, count.type(LANES)), True) as (
        full,
        partial,
    ):
        with full:
            builder.store(builder.load(address, align=4), result)
        with partial:
            values = address, _I32(4), _make_lane_mask(builder, count), _REGISTER(None)
            name = f"masked.load.v{LANES}f32.p0"
            builder.store(call_llvm(builder, name, _REGISTER, *values), result)
    return builder.load(result)


@define_instruction(types.none, FLOATS, INDEX, INDEX, AS_IS)
def store_masked(builder: Any, start: Any, index: Any, count: Any, vector: Any) -> None:
    address = _get_address(builder, start, index, _REGISTER)
    with builder.if_else(builder.icmp_signed(">=", count, count.type(LANES)), True) as (
        full,
        partial,
    ):
        with full:
            builder.store(vector, address, align=4)
        with partial:
            values = vector, address, _I32(4), _make_lane_mask(builder, count)
            call_llvm(builder, f"masked.store.v{LANES}f32.p0", ir.VoidType(), *values)


@define_instruction(VectorType(LANES), AS_IS, INDEX)
def mask_lanes(builder: Any, vector: Any, count: Any) -> Any:
    """Return ``vector`` with the lanes from ``count`` on set to zero."""
    return builder.select(_make_lane_mask(builder, count), vector, _REGISTER(None))


@define_instruction(types.none, FLOATS, INDEX, CONSTANT)
def prefetch_floats(builder: Any, start: Any, index: Any, count: int) -> None:
    """Prefetch ``count`` floats into the cache. An invalid address is harmless."""
    offsets = list(range(0, count, CACHE_LINE))
    if count > CACHE_LINE and count % CACHE_LINE:  # such rows start anywhere in a line
        offsets.append(count - 1)
    for offset in offsets:
        address = builder.gep(start, [builder.add(index, index.type(offset))])
        address = builder.bitcast(address, cgutils.voidptr_t)
        call_llvm(builder, "prefetch.p0", ir.VoidType(), address, _I32(0), _I32(3), _I32(1))


@define_instruction(types.none)
def disable_unrolling(builder: Any) -> None:
    """Emit empty inline assembly, which keeps LLVM from unrolling the enclosing loop.

    A loop over a node's edges is short, so an unrolled one only has more branches to mispredict.
    """
    builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)
