"""Whether an accumulator leaves int32. Bounds nearly always rule that out, at no cost."""

from dataclasses import replace

import numpy as np

from lowpcl.core import products
from lowpcl.core.checks import INT32_MAX, INT32_MIN, Array, DType, Tensor
from lowpcl.core.products import Epilogue, Product
from lowpcl.opencl.runtime.calls import Call
from lowpcl.opencl.runtime.views import View


def _on_host(call: Call, operand: Tensor) -> Array:
    if isinstance(operand, np.ndarray):
        return operand
    return call.eager(operand).download(call.read("an operand", operand))


def may_overflow(call: Call, a_dtype: DType, b: Tensor, epilogue: Epilogue) -> bool:
    """False if the types, or else the weights [..., K, N], keep each sum in int32 for any A."""
    if call.varies(epilogue.bias):
        return True
    bias = np.zeros(1, int) if epilogue.bias is None else _on_host(call, epilogue.bias).astype(int)
    term = products.largest_term(a_dtype, b.dtype, epilogue.a_zero_point, epilogue.b_zero_point)
    if epilogue.k * term + np.abs(bias).max(initial=0) <= INT32_MAX:
        return False
    if call.varies(b):
        return True
    centred = _on_host(call, b).astype(np.int16) - np.int16(epilogue.b_zero_point)
    sums = products.extreme_sums(a_dtype, epilogue.a_zero_point, centred) + bias
    return bool(np.any((sums < INT32_MIN) | (sums > INT32_MAX)))


def check_overflow(call: Call, product: Product, a: View) -> None:
    """Raise, now or at this point of each replay. The last resort is to form the sums in numpy."""
    epilogue = replace(product.epilogue, bias=None)

    def check(call: Call, a: View, b: View, bias: View | None = None) -> None:
        if may_overflow(call, a.dtype, b, replace(epilogue, bias=bias)):
            known = replace(epilogue, bias=bias and call.download(bias))
            exact = products.exact_sums(call.download(a), call.download(b), known)
            products.check_accumulators(exact)

    if may_overflow(call, a.dtype, product.b, product.epilogue):
        given = [x for x in (product.b, product.epilogue.bias) if x is not None]
        call.on_host(check, a, *(call.read("b", x) for x in given))
