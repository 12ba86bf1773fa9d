"""The launcher of a model's products of two computed tensors."""

from ...core.checks import Tensor
from ...core.products import Epilogue, Product
from ...operators.composite import BatchedProduct
from ..products import dispatch
from ..products.epilogue import EpilogueArgs
from ..products.weights import Weights
from ..runtime.calls import Call
from ..runtime.views import View


def batched_product(step: BatchedProduct, call: Call, out: View, a: Tensor, b: Tensor) -> None:
    (*batch, m, n), k = out.shape, a.shape[-1]
    epilogue = Epilogue(k, step.a_zero_point, step.b_zero_point, None, step.stage)
    product = Product(a, b, tuple(batch), m, n, k, epilogue, out.shape)
    operands = call.matrix("a", a), Weights(call.eager(b), b), EpilogueArgs(call, epilogue)
    dispatch.multiply(call, product, "auto", None, *operands, out)
