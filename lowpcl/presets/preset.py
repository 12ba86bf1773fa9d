"""A preset is one runtime's rules. Each built-in one is a TOML file in this folder."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cache
from pathlib import Path
from types import MappingProxyType
from typing import Any, TypeAlias

from lowpcl.core import checks
from lowpcl.core.files import PathLike, write_file
from lowpcl.core.tables import Table, Tabular

from .rule import TYPES, Rule, check_rule, rule_from_toml, rule_to_toml
from .toml import FOLDER, check_keys, read_toml

_FORMAT, _VERSION = "lowpcl-preset", 1
_PLAIN_TYPES = ("int32", "int64", "float16", "float32")
# In a file, `version` is the format's. So the runtime's has another key there.
_TEXTS = {
    "name": "name",
    "runtime": "runtime",
    "checked_against": "version",
    "processor": "processor",
    "evidence": "evidence",
}


class NoRule(ValueError):
    """A layer is sound, but this preset cannot compute it."""

    defect = ""  # the runtime's known defect, if that is why


@dataclass(frozen=True, repr=False)
class Preset(Tabular):
    """A runtime's rules by operator, and the version and processor they were checked against.

    A key such as "add/uint8" overrides "add" for that case. `fallback` names the preset that
    runs the operators which this one leaves alone. `runtime` and `evidence` say in words what the
    preset follows and how that is known. The runtime runs files of these `formats`, but `refuses`
    some operators for each type, even where lowpcl can apply its rules.

    >>> chip = Preset("my chip", {"conv2d": Rule("single")}, fallback="tflite-micro")
    >>> chip.rule("conv2d").rounding, chip.rule("fully_connected").rounding
    ('single', 'double')
    """

    name: str
    rules: Mapping[str, Rule] = field(hash=False)
    version: str = ""
    processor: str = ""
    fallback: "str | Preset | None" = None
    runtime: str = ""
    evidence: str = ""
    formats: Sequence[str] = ()
    refuses: Mapping[str, Sequence[str]] | None = field(default=None, hash=False)

    def __post_init__(self) -> None:
        for key, attribute in _TEXTS.items():
            checks.check_instance(key, getattr(self, attribute), str)
        checks.check_instance("rules", self.rules, Mapping)
        for key, rule in self.rules.items():
            check_rule(key, rule)
        if not isinstance(self.fallback, Preset | None):
            checks.check_choice("fallback", self.fallback, PRESETS)
        checks.check_instance("formats", self.formats, list, tuple)
        for name in self.formats:
            checks.check_choice("one of formats", name, ("tflite", "onnx", "gguf"))
        checks.check_instance("refuses", self.refuses or {}, Mapping)
        refuses = {}
        for dtype, operators in (self.refuses or {}).items():
            checks.check_choice("a type in refuses", dtype, (*TYPES, *_PLAIN_TYPES))
            checks.check_instance(f"refuses.{dtype}", operators, list, tuple)
            refuses[dtype] = tuple(operators)
        # Read-only, because plans are kept for each preset.
        self.__dict__.update(
            rules=MappingProxyType(dict(self.rules)),
            formats=tuple(self.formats),
            refuses=MappingProxyType(refuses),
        )

    def __reduce__(self) -> tuple[Any, ...]:
        values = [getattr(self, field.name) for field in fields(self)]
        return Preset, tuple(dict(v) if isinstance(v, Mapping) else v for v in values)

    @property
    def lineage(self) -> "list[Preset]":
        """This preset, its fallback, that one's fallback, and so on."""
        return [self] if self.fallback is None else [self, *as_preset(self.fallback).lineage]

    def would_refuse(self, operator: str, dtype: str) -> bool:
        return any(operator in (p.refuses or {}).get(dtype, ()) for p in self.lineage)

    def find(self, operator: str, *cases: str, ratios: Sequence[float] = ()) -> Rule | None:
        """Each preset of the lineage offers one rule. The first that applies is taken."""
        keys = [*(f"{operator}/{case}" for case in cases), operator]
        for preset in self.lineage:
            offer = next((preset.rules[key] for key in keys if key in preset.rules), None)
            if offer and offer.applies(cases, ratios):
                return offer
        return None

    def rule(self, operator: str, *cases: str, ratios: Sequence[float] = ()) -> Rule:
        """The rule for the first of `cases` that has one, or else the operator's own."""
        rule = self.find(operator, *cases, ratios=ratios)
        if rule and rule.rounding != "none":
            return rule
        problem = f"like is {self.name!r}, which has no rule for {operator}"
        if rule and rule.defect:
            problem += f" here, since {rule.defect}"
        elif rule or self.find(operator):
            problem += " with such operands"
        remedy = "make a Preset that has one"
        # Runtimes of the same files come first.
        formats = set(self.lineage[-1].formats)
        for other in sorted(PRESETS.values(), key=lambda p: formats.isdisjoint(p.formats)):
            offer = other.find(operator, *cases, ratios=ratios)
            if offer and offer.rounding != "none" and not offer.defect:
                remedy = f"use one that has, such as {other.name!r}"
                break
        error = NoRule(f"{problem}; {remedy}")
        error.defect = rule.defect if rule else ""
        raise error

    def save(self, path: PathLike, *, overwrite: bool = False) -> Path:
        """Write a TOML file that `load_preset` and the commands' --like can read."""
        import tomli_w

        text = tomli_w.dumps({"format": _FORMAT, "version": _VERSION, **_to_toml(self)})
        return write_file(path, text.encode(), overwrite)

    def _table(self) -> Table:
        rows = []
        for key, rule in self.rules.items():
            options = [f"{name} {value}" for name, value in rule.options().items()]
            rows.append((key, rule.name, "; ".join(options)))
        if self.fallback is not None:
            rows.append(("others", f"as {as_preset(self.fallback).name}", ""))
        title = ", ".join(filter(None, (self.name, self.version, self.processor)))
        return Table(("operator", "rounding", "details"), rows, title)


Like: TypeAlias = str | Preset


def _to_toml(preset: Preset) -> dict[str, Any]:
    fallback = preset.fallback
    details = {
        **{key: getattr(preset, attribute) for key, attribute in _TEXTS.items()},
        "formats": preset.formats,
        "fallback": _to_toml(fallback) if isinstance(fallback, Preset) else fallback,
        "rules": {key: rule_to_toml(key, rule) for key, rule in preset.rules.items()},
        "refuses": dict(preset.refuses or {}),
    }
    return {"name": preset.name} | {key: value for key, value in details.items() if value}


def _from_toml(table: dict[str, Any]) -> Preset:
    check_keys("the preset", table, "name", (*_TEXTS, "formats", "fallback", "rules", "refuses"))
    given = {_TEXTS.get(key, key): value for key, value in table.items()}
    checks.check_instance("rules", rules := given.get("rules", {}), dict)
    given["rules"] = {key: rule_from_toml(key, entry) for key, entry in rules.items()}
    if isinstance(given.get("fallback"), dict):
        given["fallback"] = _from_toml(given["fallback"])
    return Preset(**given)


def load_preset(path: PathLike) -> Preset:
    """Read a preset's TOML file, such as `Preset.save` writes."""
    try:
        table = read_toml(Path(path))
        checks.check_choice("format", table.pop("format", None), [_FORMAT])
        checks.check_choice("version", table.pop("version", None), [_VERSION])
        return _from_toml(table)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path}: {error}") from None


@cache
def _built_in_names() -> list[str]:
    """The order is that in which runtimes are tried and listed: the commonest first."""
    first = ["tflite-micro", "litert-reference", "litert-optimized", "xnnpack", "onnxruntime"]
    return first + sorted({path.stem for path in FOLDER.glob("*.toml")} - set(first))


@cache
def _built_in(name: str) -> Preset:
    return load_preset(FOLDER / f"{name}.toml")


class _BuiltInPresets(Mapping[str, Preset]):
    """The built-in presets by name. Each file is read at its first use."""

    def __getitem__(self, name: str) -> Preset:
        if name not in self:
            raise KeyError(name)
        return _built_in(name)

    def __contains__(self, name: object) -> bool:
        return name in _built_in_names()

    def __iter__(self) -> Iterator[str]:
        return iter(_built_in_names())

    def __len__(self) -> int:
        return len(_built_in_names())

    def __repr__(self) -> str:
        return f"<presets: {', '.join(self)}>"


PRESETS: Mapping[str, Preset] = _BuiltInPresets()


def as_preset(like: Like) -> Preset:
    if isinstance(like, Preset):
        return like
    if str(like).endswith(".toml"):
        raise ValueError(f"like is {like!r}, a file; pass lowpcl.load_preset({str(like)!r})")
    checks.check_choice("like", like, PRESETS)
    return _built_in(like)
