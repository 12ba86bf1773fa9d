"""The result of an identification: the candidates that fit, and the nearest misses."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lowpcl.core.scaling import MULTIPLIER_FORMS, SCALING_ROUNDINGS, make_stage, real_multiplier
from lowpcl.core.stages import Stage
from lowpcl.core.tables import Table, Tabular
from lowpcl.core.values import QParams
from lowpcl.presets import Like, Preset, Rule
from lowpcl.presets.rule import choices
from lowpcl.tools.diagnose.sentences import distinct, one_of
from lowpcl.viz.wording import counted

_MOST_FITS, _MOST_MISSES = 10, 6  # rows on display


class Example(NamedTuple):
    at: tuple[int, ...]
    acc: int | None
    observed: int
    predicted: int

    def __str__(self) -> str:
        acc = "" if self.acc is None else f" acc {self.acc}"
        return f"{list(self.at)}{acc} gives {self.predicted}, observed {self.observed}"


class Candidate(NamedTuple):
    """A rounding rule, a way to form the multiplier and perhaps a fault, with how it fared."""

    rounding: str
    multiplier: str
    stage: Stage | None = None
    fault: str = ""
    detail: str = ""
    leftover: str = ""  # the rounding of leftover channels
    presets: tuple[str, ...] = ()
    wrong: int = 0  # how many observed values it misses
    largest: int = 0  # and by how much at most
    examples: tuple[Example, ...] = ()
    rule: Rule | None = None  # with which a preset does the same, if any can

    @property
    def key(self) -> tuple[str, ...]:
        """What stays the same from one set of scales to the next."""
        return self.rounding, self.multiplier, self.fault, self.detail


def rules(
    a_scale: Any, b_scale: Any, to: QParams, low: int | None = None, high: int | None = None
) -> Iterator[Candidate]:
    """Every rounding rule, with every way to form the multiplier."""
    reals = {form: real_multiplier(a_scale, b_scale, to.scale, form) for form in MULTIPLIER_FORMS}
    for rounding in SCALING_ROUNDINGS:
        for form, real in reals.items():
            stage = make_stage(real, rounding, to, low, high)
            yield Candidate(rounding, form, stage, rule=Rule(rounding, form))


def name_forms(candidates: Iterable[Candidate]) -> str:
    forms = distinct(c.multiplier for c in candidates)
    return "any" if set(forms) == set(MULTIPLIER_FORMS) else ", ".join(forms)


class Scope(NamedTuple):
    """Where the best fit's rule goes in a preset, and what that preset does elsewhere."""

    keys: tuple[str, ...] | None = None  # None for every layer with weights
    fallback: Like = "tflite-micro"
    others: Mapping[str, Rule] | None = None  # rules that were fitted to further operators
    evidence: str = ""


@dataclass(frozen=True, repr=False)
class Identification(Tabular):
    """`fits` are the candidates that give every observed value. `misses` come nearest first."""

    count: int
    fits: tuple[Candidate, ...]
    misses: tuple[Candidate, ...]
    advice: str = ""  # for when nothing fits
    scope: Scope = field(default=Scope(), compare=False)

    @property
    def preset(self) -> Preset:
        """The best fit, ready to be a `like`. Its `evidence` says what was tested, and what not."""
        best = next((c.rule for c in self.fits if c.rule), None)
        if best is None:
            why = f"no rule can say {one_of(self.faults)}" if self.faults else "no rule fits"
            raise ValueError(f"there is no preset, as {why}; print the identification to see more")
        keys, fallback, others, evidence = self.scope
        if keys is None:
            keys = tuple(key for key, allowed in choices().items() if allowed.weights)
        rules = {**dict.fromkeys(keys, best), **(others or {})}
        for key in [key for key in rules if choices()[key.partition("/")[0]].weights]:
            rules[f"{key}/int16"] = Rule("fallback")  # no probe has such a result
        if not evidence:
            evidence = f"fitted to {counted(self.count, 'value')}, with no test of other layers"
        return Preset("identified", rules, fallback=fallback, evidence=evidence)

    @property
    def matches(self) -> list[Stage]:
        """The stages that give every byte, with no fault."""
        plain = (c for c in self.fits if not c.fault)
        return list(distinct(c.stage for c in plain if c.stage and c.stage.rounding == c.rounding))

    @property
    def roundings(self) -> tuple[str, ...]:
        return distinct(c.rounding for c in self.fits if c.rounding)

    @property
    def presets(self) -> tuple[str, ...]:
        return distinct(label.split()[0] for c in self.fits for label in c.presets)

    @property
    def faults(self) -> tuple[str, ...]:
        """The faults that explain the values. Empty if a plain rule does."""
        names = distinct(c.fault for c in self.fits)
        return () if "" in names else names

    @property
    def ambiguous(self) -> bool:
        """Whether candidates fit that other data might tell apart."""
        return len({(c.rounding, c.stage, c.fault, c.detail) for c in self.fits}) > 1

    @property
    def verdict(self) -> str:
        values = f"all {self.count} values" if self.count != 1 else "the one value"
        if not self.fits:
            return f"No candidate fits {values}. {self.advice}".strip()
        if self.faults:
            found = f"No plain rule fits {values}, but this does: {one_of(self.faults)}."
        elif self.roundings:
            plain = one_of(c.rounding for c in self.fits if not c.fault)
            found = f"Rounding {plain} fits {values}."
        else:
            found = f"The exact sums fit {values}."
        if self.ambiguous:
            found += (
                "\nThe data cannot separate the candidates that fit. Try more data, or a probe."
            )
        return found

    def _table(self) -> Table:
        rows: list[tuple[object, ...]] = []
        for candidates, most in ((self.fits, _MOST_FITS), (self.misses, _MOST_MISSES)):
            groups: dict[Any, list[Candidate]] = {}
            for c in candidates:  # forms of the multiplier that fare alike share a row
                groups.setdefault((c.rounding, c.fault, c.detail, c.wrong), []).append(c)
            for (rounding, fault, detail, wrong), group in list(groups.items())[:most]:
                presets = ", ".join(distinct(label for c in group for label in c.presets))
                fault = ": ".join(filter(None, (fault, detail)))
                count = f"{wrong}, by up to {group[0].largest}" if wrong else "none"
                example = group[0].examples[0] if wrong else ""
                rows.append((count, rounding, name_forms(group), fault, presets, example))
            if candidates is self.fits and len(groups) > most:
                rows.append(("none", f"and {len(groups) - most} more", "", "", "", ""))
        header = ("wrong", "rounding", "multiplier", "fault", "presets", "example")
        used = [i for i in range(len(header)) if any(row[i] for row in rows)]
        return Table([header[i] for i in used], [[r[i] for i in used] for r in rows], self.verdict)
