"""The launcher of a model's products of two computed tensors."""

from lowpcl.core.checks import Tensor
from lowpcl.core.products import Epilogue, Product
from lowpcl.core.values import plain
from lowpcl.opencl.products import dispatch
from lowpcl.opencl.products.epilogue import EpilogueArgs
from lowpcl.opencl.products.weights import Prepared, Weights
from lowpcl.opencl.runtime.calls import Call
from lowpcl.opencl.runtime.views import View
from lowpcl.tools.networks.operators.weighted.transposed_and_batched import BatchedProduct


def batched_product(step: BatchedProduct, call: Call, out: View, a: Tensor, b: Tensor) -> None:
    prepared, b = b if isinstance(b, Prepared) else None, plain(b)
    (*batch, m, n), k = out.shape, a.shape[-1]
    epilogue = Epilogue(k, step.a_zero_point, step.b_zero_point, None, step.stage)
    product = Product(a, b, tuple(batch), m, n, k, epilogue, out.shape)
    weights = Weights(call.eager(b), b, prepared)
    operands = call.matrix("a", a), weights, EpilogueArgs(call, epilogue)
    dispatch.multiply(call, product, "auto", None, *operands, out)
