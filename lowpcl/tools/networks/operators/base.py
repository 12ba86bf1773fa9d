"""What every operator provides."""

from collections.abc import Mapping
from dataclasses import MISSING, dataclass, fields
from typing import Any, ClassVar, TypeVar

from lowpcl.core import checks
from lowpcl.core.scaling import clamp_limits
from lowpcl.core.steps import Step
from lowpcl.tools.networks.tensors import TensorInfo

from .rulebook import Rulebook

T = TypeVar("T")
OPERATORS: dict[str, type["Operator"]] = {}


@dataclass(frozen=True)
class Operator:
    """The fields are the options. The parameters of `infer` name the operands.

    `y` is always the result, or a tuple if there are several. In a model, an operand that is a
    constant has `data`.
    """

    name: ClassVar[str]  # a class that sets this can be a layer of a model
    states: ClassVar[int] = 0  # so many last operands are state, and last results its next values
    by_sample: ClassVar[bool] = False  # whether it never mixes samples, whatever its options

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            OPERATORS[cls.name] = cls

    def _set(self, **options: object) -> None:
        """For __post_init__, which checks the options and makes them hashable."""
        self.__dict__.update(options)

    def infer(self, *operands: Any, **to: Any) -> TensorInfo | tuple[TensorInfo, ...]:
        """infer(x, ..., *, to): check the operands, and describe the result.

        `to` has the parameters that the result should get, or is None for the usual ones.
        """
        raise NotImplementedError

    def plan(self, *operands: Any, **unused: Any) -> Step:
        """plan(book, y, x, ...): choose a rule from the Rulebook, and derive all constants.

        The first axes may be longer than `infer` saw them, unless this mixes samples.
        """
        raise NotImplementedError

    def mixes_samples(self, *operands: Any, **unused: Any) -> bool:
        """mixes_samples(y, x, ...): whether a batch, laid along the first axis, would go wrong."""
        return not self.by_sample

    def spelled_out(self, x: TensorInfo) -> dict[str, Any]:
        """The options as a file stores them, with no shorthand, for a first operand x."""
        return dict(vars(self))


def with_defaults(name: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """All the options of the operator with this name."""
    checks.check_choice("operator", name, OPERATORS)
    defaults = {field.name: field.default for field in fields(OPERATORS[name])}
    for option in options:
        checks.check_choice(f"an option of {name}", option, ("to", *defaults))
    complete = {**defaults, **options}
    if missing := [option for option, value in complete.items() if value is MISSING]:
        raise ValueError(f"{name} needs {' and '.join(missing)}; pass that as a keyword")
    return complete


def several(results: T | tuple[T, ...]) -> tuple[T, ...]:
    return results if type(results) is tuple else (results,)  # type: ignore[return-value]


def holding(cases: Mapping[str, object]) -> list[str]:
    """The cases that hold, in their order. A preset takes the first for which it has a rule."""
    return [case for case, holds in cases.items() if holds]


def applied_activation(
    book: Rulebook, operator: str, activation: str | None, y: TensorInfo
) -> str | None:
    """A layer's fused activation, unless it would clamp something and the runtime drops it."""
    clamps = clamp_limits(activation, y.per_tensor) != checks.LIMITS[y.dtype]
    if clamps and book.rule_if_any("fused_activation", operator):
        return None
    return activation


def broadcasts_samples(y: TensorInfo, *operands: TensorInfo) -> bool:
    """mixes_samples for element-wise operators: a batch must reach them all, or none, by rows."""
    for x in operands:
        rows = x.shape[0] if len(x.shape) == len(y.shape) else 0
        if rows != y.shape[0] if x.data is None else rows > 1:
            return True
    return False
