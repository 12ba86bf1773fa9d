"""Operators that users define, outside the package, as numpy functions."""

import inspect
from collections.abc import Callable
from dataclasses import field, make_dataclass
from typing import Any, ClassVar, TypeVar

import numpy as np

from lowpcl.core import checks
from lowpcl.core.checks import Array
from lowpcl.core.steps import Step
from lowpcl.core.values import QArray, QParams, plain
from lowpcl.tools.networks.tensors import TensorInfo
from lowpcl.tools.networks.tflite.schema import add_opcode

from .base import OPERATORS, Operator, broadcasts_samples, several
from .rulebook import Rulebook
from .steps import Formula, elementwise

F = TypeVar("F", bound=Callable[..., Any])
USER_OPERATORS: set[str] = set()  # the names that a file's reader may look for


class _UserOperator(Operator):
    _function: ClassVar[Callable[..., Any]]
    _is_elementwise: ClassVar[bool]

    def _call(self, operands: list[Any], to: QParams | None) -> tuple[Any, ...]:
        function, keywords = type(self)._function, dict(vars(self))
        if "to" in inspect.signature(function).parameters:
            keywords["to"] = to
        results = several(function(*operands, **keywords))
        for y in results:
            checks.check_instance(f"the result of {self.name}", y, QArray, np.ndarray)
        return results

    def infer(self, *operands: TensorInfo, to: QParams | None) -> tuple[TensorInfo, ...]:
        """The function itself shows what it gives, on operands of zeros."""
        blanks = [
            x.holding(np.zeros(x.shape, x.dtype) if x.data is None else x.data) for x in operands
        ]
        with np.errstate(all="ignore"):
            results = self._call(blanks, to)
        if to is not None and getattr(results[0], "params", None) != to:
            raise ValueError(f"{self.name} must give a QArray with the parameters in `to`: {to}")
        return tuple(TensorInfo.of(y.shape, getattr(y, "params", y.dtype)) for y in results)

    def mixes_samples(self, y: TensorInfo, *operands: TensorInfo) -> bool:
        return broadcasts_samples(y, *operands) if self._is_elementwise else not self.by_sample

    def plan(
        self, book: Rulebook, y: TensorInfo | tuple[TensorInfo, ...], *operands: TensorInfo
    ) -> Step:
        described = several(y)

        def stored_results(*stored: Array) -> tuple[Array, ...]:
            given = [x.holding(q.astype(x.dtype)) for x, q in zip(operands, stored, strict=True)]
            return tuple(map(plain, self._call(given, described[0].params)))

        def compute(*stored: Array) -> Array | tuple[Array, ...]:
            results = stored_results(*stored)
            found, wanted = ([(t.shape, t.dtype.name) for t in ts] for ts in (results, described))
            if found != wanted:
                raise ValueError(f"{self.name} gave {found}, where the model has {wanted}")
            return results if isinstance(y, tuple) else results[0]

        if self._is_elementwise and all(x.params and x.params.axis is None for x in operands):
            return elementwise(lambda *stored: stored_results(*stored)[0], *operands)
        return Formula(compute)


def define_operator(
    name: str, *, elementwise: bool = False, by_sample: bool = False
) -> Callable[[F], F]:
    """Decorate a numpy function, to make it an operator of `Model.then` and of the file readers.

    `name` may be that of a file's custom operator. The function gets the operands as QArrays, or
    as arrays where they have no scale, and returns one result or a tuple in the same form. Its
    keyword-only parameters are the options, but for `to`, which gets the result's parameters.

    An `elementwise` function of bytes becomes a table, which the kernels look up. One that works
    `by_sample` along the first axis takes batches, as an element-wise one does.

    >>> from lowpcl import Model, reference
    >>> @define_operator("cube", elementwise=True)
    ... def cube(x, *, to):
    ...     return reference.quantize(reference.dequantize(x) ** 3, to or x.params)
    >>> reference.run(Model.start((1, 3), QParams(1.0)).then("cube"), np.int8([[-2, 3, 9]]))
    array([[ -8,  27, 127]], dtype=int8)
    """
    if not isinstance(name, str):
        raise TypeError(f'name is {name!r}; give the operator one, as in @define_operator("cube")')
    if name in OPERATORS.keys() - USER_OPERATORS:
        raise ValueError(f"name is {name!r}, which is one of lowpcl's operators; choose another")

    def define(function: F) -> F:
        options: list[Any] = []
        for option in inspect.signature(function).parameters.values():
            if option.kind is not option.KEYWORD_ONLY or option.name == "to":
                continue
            if option.name == "name" or hasattr(Operator, option.name):
                raise ValueError(f"{name} has an option {option.name!r}; give it another name")
            is_needed = option.default is option.empty
            options.append((option.name, Any, field() if is_needed else option.default))
        facts = {"name": name, "by_sample": by_sample}
        facts |= {"_function": function, "_is_elementwise": elementwise}
        make_dataclass(
            "Defined", options, bases=(_UserOperator,), namespace=facts, frozen=True, kw_only=True
        )
        USER_OPERATORS.add(name)
        add_opcode(f"CUSTOM {name}", name)
        return function

    return define
