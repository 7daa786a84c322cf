"""The C library, for kernels. Addresses are plain integers."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

_INT, _LONG = types.int32, types.int64

open_file = types.ExternalFunction("open", _INT(_LONG, _INT))
close = types.ExternalFunction("close", _INT(_INT))
lseek = types.ExternalFunction("lseek", _LONG(_INT, _LONG, _INT))
pread = types.ExternalFunction("pread", _LONG(_INT, _LONG, _LONG, _LONG))
calloc = types.ExternalFunction("calloc", _LONG(_LONG, _LONG))
realloc = types.ExternalFunction("realloc", _LONG(_LONG, _LONG))
free = types.ExternalFunction("free", types.void(_LONG))
memmove = types.ExternalFunction("memmove", _LONG(_LONG, _LONG, _LONG))
memset = types.ExternalFunction("memset", _LONG(_LONG, _INT, _LONG))


@intrinsic
def call_reader(_: Any, function: Any, address: Any, count: Any, offset: Any) -> Any:
    """Call the C function at an address, which takes the last three arguments of `pread`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(ir.IntType(64), [ir.IntType(64)] * 3)
        return builder.call(builder.inttoptr(args[0], kind.as_pointer()), args[1:])

    return _LONG(_LONG, _LONG, _LONG, _LONG), generate


@intrinsic
def array_at(_: Any, address: Any, count: Any, dtype: Any) -> Any:
    """View `count` values at an address. `numba.carray` needs numba's runtime."""
    kind = types.Array(dtype.instance_type, 1, "C")

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array, item = context.make_array(kind)(context, builder), context.get_data_type(kind.dtype)
        size = context.get_constant(types.intp, context.get_abi_sizeof(item))
        first = builder.inttoptr(args[0], array.data.type)
        context.populate_array(array, data=first, shape=[args[1]], strides=[size], itemsize=size, meminfo=None)
        return array._getvalue()

    return kind(_LONG, types.intp, dtype), generate


@intrinsic
def address_of(_: Any, array: Any) -> Any:
    """Give the address of an array's first element."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = context.make_array(signature.args[0])(context, builder, args[0]).data
        return builder.ptrtoint(first, context.get_value_type(_LONG))

    return _LONG(array), generate
