"""Reading a stream of bits in numba kernels. A word is an int64 whose highest bit comes first."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from petaudio.audio.kernels.compiled import inlined

# `peek` starts within a byte, so up to 7 of its 64 bits are not the stream's.
PEEKED_BITS = 57

_WORD = ir.IntType(64)


@intrinsic
def _big_endian_word(_: Any, content: Any, byte: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.gep(context.make_array(signature.args[0])(context, builder, args[0]).data, [args[1]])
        return builder.bswap(builder.load(builder.bitcast(address, _WORD.as_pointer()), align=1))

    return types.int64(content, types.intp), generate


@intrinsic
def leading_zeros(_: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ctlz(args[0], ir.Constant(ir.IntType(1), 0))

    return types.int64(types.int64), generate


@inlined
def first_bits(word: int, count: int) -> int:
    """Take the first 0 to 63 bits of a word as an unsigned number."""
    return np.int64(np.uint64(word) >> np.uint64(1) >> np.uint64(63 - count))  # type: ignore[return-value]


@inlined
def peek(content: Any, bit: int) -> int:
    """Read the word at `bit` of contiguous uint8 `content`. Past its end there are zeros, so no position is unsafe."""
    byte = bit >> 3
    if byte + 8 <= content.size:
        return _big_endian_word(content, byte) << (bit & 7)
    if byte >= content.size or content.size < 8:
        return 0
    return _big_endian_word(content, content.size - 8) << (bit - 8 * (content.size - 8))


@inlined
def unsigned(content: Any, bit: int, count: int) -> int:
    return first_bits(peek(content, bit), count)


@inlined
def signed(content: Any, bit: int, count: int) -> int:
    return peek(content, bit) >> (64 - count) if count else 0
