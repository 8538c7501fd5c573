"""Vectors of floats for Numba.

LLVM vectorises a loop only when it is long, and keeps its running sums in memory. Rows of a graph
layer are short, so the kernels spell out their vectors. A vector has any number of lanes that is
known at compile time, and LLVM spreads it over as many registers as it needs.
"""

import operator
from collections.abc import Callable
from math import factorial
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from gnnrun.ops.cpu.target import LANES

Vector: TypeAlias = Any
Pointer: TypeAlias = Any

DRAWS = 16  # random numbers that come from one key

_intrinsic: Callable[..., Any] = intrinsic
_F32, _I32 = ir.FloatType(), ir.IntType(32)


def _round_up_lanes(lanes: int) -> int:
    """Return the next power of two. LLVM would scalarize any other width across a loop."""
    return 1 << (lanes - 1).bit_length()


class VectorType(types.Type):
    def __init__(self, lanes: int, bits: int = 32) -> None:
        self.lanes, self.bits = lanes, bits
        super().__init__(name=f"float{bits}x{lanes}")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        element = _F32 if vector.bits == 32 else ir.DoubleType()
        super().__init__(manager, vector, ir.VectorType(element, _round_up_lanes(vector.lanes)))


# What an instruction's argument may be, besides a Numba type that it is cast to.
AS_IS = "as it is"
CONSTANT = "an integer that is known at compile time"
WITH_LANES = "a vector, paired with the number of its lanes that are in use"
FLOATS, INDEX = types.CPointer(types.float32), types.int64


def define_instruction(result: Any, *dtypes: Any) -> Callable[[Callable[..., Any]], Any]:
    """Turn a function that emits LLVM, ``(builder, *values)``, into one that kernels call.

    ``result`` is a type, or a function that gives it from the arguments' types and constants.
    """

    def wrap_emitter(emit: Callable[..., Any]) -> Any:
        def resolve_signature(context: Any, *arguments: Any) -> Any:
            pairs = zip(arguments, dtypes, strict=True)
            resolved = [
                argument.literal_value if dtype is CONSTANT else argument
                for argument, dtype in pairs
            ]

            def generate_ir(context: Any, builder: Any, _: Any, packed: Any) -> Any:
                values = cgutils.unpack_tuple(builder, packed[0])
                for position, dtype in enumerate(dtypes):
                    if dtype is CONSTANT:
                        values[position] = resolved[position]
                    elif dtype is WITH_LANES:
                        values[position] = values[position], resolved[position].lanes
                    elif dtype is not AS_IS:
                        values[position] = context.cast(
                            builder, values[position], resolved[position], dtype
                        )
                value = emit(builder, *values)
                return context.get_dummy_value() if value is None else value

            returned = result if isinstance(result, types.Type) else result(*resolved)
            return returned(types.StarArgTuple.from_types(arguments)), generate_ir

        resolve_signature.__name__, resolve_signature.__doc__ = emit.__name__, emit.__doc__
        return _intrinsic(prefer_literal=True)(resolve_signature)

    return wrap_emitter


def get_first_type(first: Any, *_: Any) -> Any:
    return first


def get_vector_type(*arguments: Any) -> VectorType:
    return VectorType(arguments[-1])


def call_llvm(builder: Any, name: str, result: Any, *values: Any, **options: Any) -> Any:
    dtype = ir.FunctionType(result, [value.type for value in values])
    function = cgutils.get_or_insert_function(builder.module, dtype, f"llvm.{name}")
    return builder.call(function, values, **options)


def _shuffle_lanes(builder: Any, vector: Any, lanes: list[int], other: Any = None) -> Any:
    """Return the ``lanes`` of ``vector`` concatenated with ``other``, which defaults to zeros."""
    other = ir.Constant(vector.type, None) if other is None else other
    return builder.shuffle_vector(vector, other, ir.VectorType(_I32, len(lanes))(lanes))


def pad_vector(builder: Any, exact: Any) -> Any:
    lanes = exact.type.count
    return _shuffle_lanes(
        builder, exact, [min(lane, lanes) for lane in range(_round_up_lanes(lanes))]
    )


def trim_vector(builder: Any, vector: Any, lanes: int) -> Any:
    return _shuffle_lanes(builder, vector, list(range(lanes)))


def repeat_scalar(builder: Any, value: Any, lanes: int) -> Any:
    single = builder.insert_element(ir.VectorType(value.type, 1)(None), value, _I32(0))
    return _shuffle_lanes(builder, single, [0] * _round_up_lanes(lanes))


def _make_constant(dtype: Any, value: float) -> Any:
    return ir.Constant(dtype, [value] * dtype.count)


def _emit_fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return call_llvm(builder, f"fmuladd.v{a.type.count}f32", a.type, a, b, c)


@define_instruction(get_vector_type, types.float32, CONSTANT)
def broadcast_scalar(builder: Any, value: Any, lanes: int) -> Any:
    return repeat_scalar(builder, value, lanes)


@define_instruction(lambda vector, times: VectorType(vector.lanes * times), WITH_LANES, CONSTANT)
def repeat_interleave(builder: Any, argument: tuple[Any, int], times: int) -> Any:
    """Repeat each head's value once for each of its columns."""
    vector, heads = argument
    return _shuffle_lanes(
        builder, vector, [min(k // times, heads - 1) for k in range(_round_up_lanes(heads * times))]
    )


@define_instruction(lambda vector, times: VectorType(vector.lanes * times), WITH_LANES, CONSTANT)
def repeat_vector(builder: Any, argument: tuple[Any, int], times: int) -> Any:
    """Repeat a row that several heads share, once for each head."""
    vector, dim = argument
    if times == 1:
        return vector
    return _shuffle_lanes(builder, vector, [k % dim for k in range(_round_up_lanes(dim * times))])


@define_instruction(get_vector_type, WITH_LANES, AS_IS, CONSTANT)
def compute_head_dots(builder: Any, argument: tuple[Any, int], b: Any, heads: int) -> Any:
    """Split two vectors into ``heads`` equal parts, and return each part's dot product."""
    a, width = argument
    dim, zero_lane, head_indices = width // heads, a.type.count, range(_round_up_lanes(heads))
    step, sums = min(LANES, _round_up_lanes(dim)), None
    for start in range(0, dim, step):  # leaves ``step`` partial sums for each head
        positions = [(h, d) for h in head_indices for d in range(start, start + step)]
        lanes = [h * dim + d if h < heads and d < dim else zero_lane for h, d in positions]
        left, right = _shuffle_lanes(builder, a, lanes), _shuffle_lanes(builder, b, lanes)
        sums = builder.fmul(left, right) if sums is None else _emit_fma(builder, left, right, sums)
    while step > 1:  # halves them, for all heads at once
        step //= 2
        lower = [2 * step * h + d for h in head_indices for d in range(step)]
        upper = [lane + step for lane in lower]
        sums = builder.fadd(
            _shuffle_lanes(builder, sums, lower), _shuffle_lanes(builder, sums, upper)
        )
    return sums


@define_instruction(get_first_type, AS_IS, AS_IS, AS_IS)
def multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """Return a * b + c."""
    return _emit_fma(builder, a, b, c)


@define_instruction(get_first_type, AS_IS, AS_IS)
def take_maximum(builder: Any, a: Any, b: Any) -> Any:
    """Return the elementwise maximum, which is ``b`` where either is NaN."""
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@define_instruction(get_first_type, AS_IS, AS_IS, AS_IS)
def select_if_positive(builder: Any, test: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", test, _make_constant(test.type, 0.0)), a, b)


@define_instruction(types.float32, AS_IS)
def reduce_sum(builder: Any, vector: Any) -> Any:
    name = f"vector.reduce.fadd.v{vector.type.count}f32"
    return call_llvm(builder, name, _F32, _F32(-0.0), vector, fastmath=("reassoc",))


@define_instruction(types.float32, AS_IS)
def reduce_max(builder: Any, vector: Any) -> Any:
    return call_llvm(builder, f"vector.reduce.fmax.v{vector.type.count}f32", _F32, vector)


@define_instruction(lambda vector: VectorType(vector.lanes, 64), AS_IS)
def to_float64(builder: Any, vector: Any) -> Any:
    return builder.fpext(vector, ir.VectorType(ir.DoubleType(), vector.type.count))


@define_instruction(lambda vector: VectorType(vector.lanes), AS_IS)
def to_float32(builder: Any, vector: Any) -> Any:
    return builder.fptrunc(vector, ir.VectorType(_F32, vector.type.count))


@define_instruction(get_first_type, AS_IS)
def compute_exp(builder: Any, x: Any) -> Any:
    """Return exp(x) for x <= 0, to float32 rounding. Below -60 it is 0, to avoid slow denormals."""
    floats, ints = x.type, ir.VectorType(_I32, x.type.count)
    shift = _make_constant(
        floats, 1.5 * 2**23
    )  # adding it rounds to an integer, left in the low bits
    shifted = _emit_fma(builder, x, _make_constant(floats, 1.4426950408889634), shift)
    power = builder.fsub(shifted, shift)
    remainder = _emit_fma(
        builder, power, _make_constant(floats, -0.693359375), x
    )  # ln 2, in two parts
    remainder = _emit_fma(builder, power, _make_constant(floats, 2.12194440e-4), remainder)
    series = _make_constant(floats, 1 / factorial(6))
    for term in reversed(range(6)):
        series = _emit_fma(builder, series, remainder, _make_constant(floats, 1 / factorial(term)))
    biased = builder.add(builder.bitcast(shifted, ints), _make_constant(ints, 127))
    result = builder.fmul(
        series, builder.bitcast(builder.shl(biased, _make_constant(ints, 23)), floats)
    )
    is_tiny = builder.fcmp_ordered("<", x, _make_constant(floats, -60.0))
    return builder.select(is_tiny, _make_constant(floats, 0.0), result)


@define_instruction(get_vector_type, INDEX, INDEX, INDEX, CONSTANT)
def draw_uniform(builder: Any, seed: Any, counter: Any, first: Any, lanes: int) -> Any:
    """Return counter-based random numbers in (0, 1], which a backward pass can regenerate.

    A counter has `DRAWS` numbers, and those of ``counter + DRAWS`` follow them. The vector starts
    at number ``first`` of these, so that the numbers don't depend on its width.
    """
    lanes, step = _round_up_lanes(lanes), 0x61C88647
    floats, ints = ir.VectorType(_F32, lanes), ir.VectorType(_I32, lanes)
    first, starts = builder.trunc(first, _I32), []
    for counter_offset in (0, DRAWS):
        key = builder.add(builder.add(seed, counter), seed.type(counter_offset))
        key = builder.mul(key, seed.type(0x2545F4914F6CDD1D))
        key = builder.trunc(builder.xor(key, builder.lshr(key, seed.type(32))), _I32)
        start = builder.add(key, builder.mul(builder.sub(first, _I32(counter_offset)), _I32(step)))
        starts.append(repeat_scalar(builder, start, lanes))
    lane, left = ints(list(range(lanes))), builder.sub(_I32(DRAWS), first)
    has_first_key = builder.icmp_signed("<", lane, repeat_scalar(builder, left, lanes))
    steps = builder.mul(lane, _make_constant(ints, step))
    bits = builder.add(builder.select(has_first_key, *starts), steps)
    for shift, factor in ((16, 0x21F0AAAD), (15, 0x735A2D97)):
        mixed = builder.xor(bits, builder.lshr(bits, _make_constant(ints, shift)))
        bits = builder.mul(mixed, _make_constant(ints, factor))
    mantissa = builder.sitofp(builder.lshr(bits, _make_constant(ints, 8)), floats)
    return _emit_fma(
        builder, mantissa, _make_constant(floats, 2.0**-24), _make_constant(floats, 2.0**-24)
    )


def _define_operator(function: Any, name: str) -> None:
    @type_callable(function)
    def infer_result_type(context: Any) -> Any:
        return lambda a, b: a if isinstance(a, VectorType) and a == b else None

    @lower_builtin(function, VectorType, VectorType)
    def emit_operator(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return getattr(builder, name)(*values)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
