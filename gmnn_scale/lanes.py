"""Sixteen fp32 values at once, for numba kernels.

numba vectorises no loop that gathers rows, has no bf16, and cannot prefetch. These few operations
are plain LLVM vectors, so they compile for any processor. An array of uint16 holds bf16 values.
Nothing here checks a bound, and every array must be contiguous.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 16
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_WORDS = ir.VectorType(ir.IntType(32), LANES)
_HALVES = ir.VectorType(ir.IntType(16), LANES)

_Typed = tuple[Any, Callable[..., Any]]  # a signature, and what emits its code


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


@register_model(_Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


_lanes = _Lanes()


def arrays_of(*tensors: torch.Tensor) -> list[np.ndarray]:
    """As a kernel takes them. A result must be contiguous already, or it would go to a copy."""
    plain = (tensor.detach().contiguous() for tensor in tensors)
    return [(t.view(torch.uint16) if t.dtype == torch.bfloat16 else t).numpy() for t in plain]


def _address(context: Any, builder: Any, signature: Any, arguments: Any, of: ir.Type) -> Any:
    """Of the element that the first two arguments name: an array, and a flat index."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), of.as_pointer())


@intrinsic
def zeros(_: Any) -> _Typed:
    return _lanes(), lambda *_: _FLOATS(None)


@intrinsic
def load(_: Any, array: Any, start: Any) -> _Typed:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if array.dtype == types.float32:
            return builder.load(_address(context, builder, signature, arguments, _FLOATS), align=4)
        halves = builder.load(_address(context, builder, signature, arguments, _HALVES), align=2)
        return builder.bitcast(builder.shl(builder.zext(halves, _WORDS), _WORDS(16)), _FLOATS)

    return _lanes(array, types.int64), emit


@intrinsic
def store(_: Any, array: Any, start: Any, values: Any) -> _Typed:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        result = arguments[2]
        if array.dtype != types.float32:  # to the nearest, with ties to even
            bits = builder.bitcast(result, _WORDS)
            is_odd = builder.and_(builder.lshr(bits, _WORDS(16)), _WORDS(1))
            rounded = builder.add(builder.add(bits, _WORDS(0x7FFF)), is_odd)
            result = builder.trunc(builder.lshr(rounded, _WORDS(16)), _HALVES)
        address = _address(context, builder, signature, arguments, result.type)
        builder.store(result, address, align=2)

    return types.void(array, types.int64, _lanes), emit


@intrinsic
def add_scaled(_: Any, total: Any, factor: Any, values: Any) -> _Typed:
    """``total + factor × values``."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(_FLOATS(None), arguments[1], ir.IntType(32)(0))
        factors, fused = builder.shuffle_vector(first, first, _WORDS(None)), ("contract",)
        product = builder.fmul(factors, arguments[2], flags=fused)
        return builder.fadd(arguments[0], product, flags=fused)

    return _lanes(_lanes, types.float32, _lanes), emit


@intrinsic
def where_positive(_: Any, gate: Any, values: Any) -> _Typed:
    """Zero where ``gate`` is 0 or less. A NaN passes, so that divergence shows."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        passes = builder.fcmp_unordered(">", arguments[0], _FLOATS(None))
        return builder.select(passes, arguments[1], _FLOATS(None))

    return _lanes(_lanes, _lanes), emit


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> _Typed:
    """Start reading an element into the second-level cache. A bad index does no harm."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address, word = (
            _address(context, builder, signature, arguments, ir.IntType(8)),
            ir.IntType(32),
        )
        kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, word(0), word(2), word(1)])  # to read, level 2, data

    return types.void(array, types.int64), emit
