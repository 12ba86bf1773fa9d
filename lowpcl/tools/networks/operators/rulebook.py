"""A preset as one layer consults it."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import TypeVar

from lowpcl.core.steps import Split
from lowpcl.presets.preset import Like, NoRule, Preset, as_preset
from lowpcl.presets.rule import TYPES, Rule

T = TypeVar("T")


class Rulebook:
    """Keeps a record of what the layer took from the preset."""

    def __init__(self, like: Like, *cases: str) -> None:
        self.preset = as_preset(like)
        self.cases = cases  # those that only the layer's place in a model shows
        self.taken: list[Rule] = []
        self.defects: list[str] = []  # the runtime's known defects that this layer meets
        self.refusals: list[str] = []  # why it would refuse the layer, though its rules apply
        self.together = 1  # cutting a batch changes no byte at multiples of so many samples
        self._asked: list[tuple[tuple[str, ...], Sequence[float], Rule | None]] = []
        self._decided: list[tuple[Callable[[Preset], object], object]] = []

    def _find(self, operator: str, *cases: str, ratios: Sequence[float] = ()) -> Rule | None:
        question = (operator, *self.cases, *cases)
        offer = self.preset.find(*question, ratios=ratios)
        self._asked.append((question, ratios, offer))
        return offer

    def decide(self, question: Callable[[Preset], T]) -> T:
        """For what depends on more of the preset than one rule."""
        answer = question(self.preset)
        self._decided.append((question, answer))
        return answer

    def holds_for(self, preset: Preset) -> bool:
        """Whether another preset answers all that was asked alike, and so gives the same step."""
        if any(question(preset) != answer for question, answer in self._decided):
            return False
        return all(preset.find(*q, ratios=ratios) == offer for q, ratios, offer in self._asked)

    def rule(self, operator: str, *cases: str, ratios: Sequence[float] = ()) -> Rule:
        """A defect is recorded even if it leaves the result undefined, so that this raises."""
        offer = self._find(operator, *cases, ratios=ratios)
        if offer and offer.defect:
            self.defects.append(offer.defect)
        for dtype, case in itertools.product(set(cases) & set(TYPES), cases):
            if self.preset.would_refuse(f"{operator}/{case}", dtype):
                self.refusals.append(f"it has no {dtype} {operator} for the case {case!r}")
        rule = self.preset.rule(operator, *self.cases, *cases, ratios=ratios)
        self.taken.append(rule)
        return rule

    def rule_if_any(self, operator: str, *cases: str) -> Rule | None:
        """For what only some runtimes do."""
        if self._find(operator, *cases) is None:
            return None
        return self.rule(operator, *cases)

    def narrow_accumulator(self, operator: str, *cases: str) -> Rule | None:
        """The rule of a layer with weights, if it holds sums in less than an int32."""

        def narrow(preset: Preset) -> Rule | None:
            rule = preset.find(operator, *cases)
            return rule if rule and rule.accumulator < 32 else None

        if rule := self.decide(narrow):
            self.taken.append(rule)
        return rule

    def refuse_narrow_accumulator(self, operator: str, layers: str) -> None:
        """For integer sums that lowpcl cannot hold to a chip's width."""
        if rule := self.narrow_accumulator(operator):
            raise NoRule(
                f"like is {self.preset.name!r}, whose {operator} has an accumulator of "
                f"{rule.accumulator} bits, which lowpcl cannot apply to {layers}; "
                "quantize the model statically, or leave the accumulator at 32 bits"
            )

    def keep_together(self, samples: int) -> None:
        self.together = math.lcm(self.together, samples)


def split_by(book: Rulebook, rule: Rule, run: int, make: Callable[[str], T]) -> Split[T]:
    """`rule.split`, for a layer of a model."""
    if rule.leftover is not None:
        book.keep_together(rule.group)  # a run may cover the whole batch
    return rule.split(run, make)
