"""A vector of float32 values for numba kernels: 16 with AVX-512, and otherwise 8.

LLVM does not vectorise FFT butterflies by itself, because it cannot prove that their loads and stores do not
overlap. Given this type it emits the widest instructions that the processor has (AVX-512, AVX2, NEON).
Nothing here checks bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.extending import intrinsic, models, overload, register_model

# The features that numba compiles for and keys its cache by. Wider vectors would run out of registers and L1 cache.
_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
LANES = 16 if "+avx512f" in _FEATURES else 8

_INT = ir.IntType(32)
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INTS = ir.VectorType(_INT, LANES)
_DISTANCES = [1 << power for power in range(LANES.bit_length() - 1)]
_CONTRACT = ("contract",)
_BITS_OF_ROOT_HALF = 0x3F3504F3


class LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="petaudio.Lanes")


_lanes = LanesType()


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def _pointer(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    first = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(first, [index]), _VECTOR.as_pointer())


def _call(builder: Any, name: str, *vectors: Any) -> Any:
    function_type = ir.FunctionType(_VECTOR, [_VECTOR] * len(vectors))
    function = cgutils.get_or_insert_function(builder.module, function_type, f"llvm.{name}.v{LANES}f32")
    return builder.call(function, vectors)


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Load `array[index : index + LANES]` of a contiguous float32 array."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_pointer(context, builder, signature.args[0], *args[:2]), align=4)

    return _lanes(array, types.intp), generate


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Store a vector in `array[index : index + LANES]`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _pointer(context, builder, signature.args[0], *args[:2]), align=4)
        return context.get_dummy_value()

    return types.void(array, types.intp, _lanes), generate


@intrinsic
def load_int16(_: Any, array: Any, index: Any) -> Any:
    """Load LANES values of a contiguous int16 array, as floats."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _pointer(context, builder, signature.args[0], *args[:2])
        shorts = builder.bitcast(address, ir.VectorType(ir.IntType(16), LANES).as_pointer())
        return builder.sitofp(builder.load(shorts, align=1), _VECTOR)

    return _lanes(array, types.intp), generate


@intrinsic
def store_streaming(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Store past the cache, at an address that is a multiple of a vector's size. A `fence` must follow the last."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        stored = builder.store(args[2], _pointer(context, builder, signature.args[0], *args[:2]), align=4 * LANES)
        stored.set_metadata("nontemporal", builder.module.add_metadata([_INT(1)]))
        return context.get_dummy_value()

    return types.void(array, types.intp, _lanes), generate


@intrinsic
def fence(_: Any) -> Any:
    """Make this thread's stores visible to the others."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.fence("seq_cst")
        return context.get_dummy_value()

    return types.void(), generate


def _load_several(context: Any, builder: Any, array_type: Any, array: Any, start: Any, stride: Any) -> list[Any]:
    """Load LANES vectors that lie `stride` apart."""
    places = [builder.add(start, builder.mul(stride, stride.type(row))) for row in range(LANES)]
    return [builder.load(_pointer(context, builder, array_type, array, place), align=4) for place in places]


def _exchanged(builder: Any, first: Any, second: Any, distance: int) -> list[Any]:
    """Take two vectors as runs of `distance` lanes, and give one of their even runs and one of their odd runs."""
    even = [lane + LANES - distance if lane & distance else lane for lane in range(LANES)]
    masks = [ir.Constant(_INTS, [lane + shift for lane in even]) for shift in (0, distance)]
    return [builder.shuffle_vector(first, second, mask) for mask in masks]


@intrinsic
def store_transposed(
    _: Any, array: Any, index: Any, gap: Any, source: Any, start: Any, stride: Any, weights: Any
) -> Any:
    """Load LANES vectors `stride` apart in `source`, times `weights`, and store their columns `gap` apart."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rows = [builder.fmul(row, args[6]) for row in _load_several(context, builder, signature.args[3], *args[3:6])]
        for distance in reversed(_DISTANCES):
            for row in range(LANES):
                if not row & distance:
                    rows[row], rows[row + distance] = _exchanged(builder, rows[row], rows[row + distance], distance)
        for row, column in enumerate(rows):
            place = builder.add(args[1], builder.mul(args[2], args[2].type(row)))
            builder.store(column, _pointer(context, builder, signature.args[0], args[0], place), align=4)
        return context.get_dummy_value()

    return types.void(array, types.intp, types.intp, source, types.intp, types.intp, _lanes), generate


@intrinsic
def load_sums(_: Any, array: Any, index: Any) -> Any:
    """Load LANES vectors from `array[index]` on, and give the sum of each in one lane."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rows = _load_several(context, builder, signature.args[0], args[0], args[1], args[1].type(LANES))
        for distance in _DISTANCES:
            pairs = zip(rows[::2], rows[1::2], strict=True)
            rows = [builder.fadd(*_exchanged(builder, first, second, distance)) for first, second in pairs]
        return rows[0]

    return _lanes(array, types.intp), generate


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to bring `array[index]` into the second-level cache. An index out of bounds is harmless."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.bitcast(_pointer(context, builder, signature.args[0], *args), cgutils.voidptr_t)
        function_type = ir.FunctionType(ir.VoidType(), [address.type, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0i8")
        builder.call(function, [address, _INT(0), _INT(2), _INT(1)])
        return context.get_dummy_value()

    return types.void(array, types.intp), generate


@intrinsic
def split_exponent(_: Any, value: Any) -> Any:
    """Split a positive normal number into `m * 2 ** e`, giving `m` from sqrt(1/2) to sqrt(2), and a whole `e`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits, places = builder.bitcast(args[0], _INTS), ir.Constant(_INTS, [23] * LANES)
        exponent = builder.ashr(builder.sub(bits, ir.Constant(_INTS, [_BITS_OF_ROOT_HALF] * LANES)), places)
        mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, places)), _VECTOR)
        return context.make_tuple(builder, signature.return_type, [mantissa, builder.sitofp(exponent, _VECTOR)])

    return types.UniTuple(_lanes, 2)(_lanes), generate


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """Make a vector with `value` in every lane."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.insert_element(ir.Constant(_VECTOR, None), args[0], ir.Constant(_INT, 0))
        return builder.shuffle_vector(first, first, ir.Constant(_INTS, None))

    return _lanes(types.float32), generate


@intrinsic
def where_less(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """Choose lane by lane, as `np.where(left < right, then, otherwise)`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", args[0], args[1]), args[2], args[3])

    return _lanes(_lanes, _lanes, _lanes, _lanes), generate


def _unary(name: str) -> Any:
    @intrinsic
    def apply(_: Any, value: Any) -> Any:
        return _lanes(_lanes), lambda context, builder, signature, args: _call(builder, name, *args)

    return apply


def _binary(emit: Callable[..., Any]) -> Any:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        return _lanes(_lanes, _lanes), lambda context, builder, signature, args: emit(builder, *args)

    return apply


def _define_operator(symbol: Callable[..., Any], instruction: str) -> None:
    apply = _binary(lambda builder, left, right: getattr(builder, instruction)(left, right, flags=_CONTRACT))

    @overload(symbol, strict=False)
    def _(left: Any, right: Any) -> Any:
        return (lambda left, right: apply(left, right)) if left == right == _lanes else None


sqrt = _unary("sqrt")
absolute = _unary("fabs")
copysign = _binary(lambda builder, value, sign: _call(builder, "copysign", value, sign))

_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
