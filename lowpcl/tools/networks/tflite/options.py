"""A layer's options as a .tflite file stores them: in a table, or as a custom operator's bytes."""

import struct
from collections.abc import Mapping
from typing import Any

from lowpcl.tools.networks.operators.base import OPERATORS

from .flatbuffer import Guarded, TfliteFile
from .schema import ENUMS, OpcodeRow

_RAW = "custom_options"  # an operator with this option gets the bytes themselves


def table_options(file: TfliteFile, operator: Guarded, row: OpcodeRow) -> dict[str, Any]:
    if not row.table:
        return {}
    table, options = file.options(operator, row.table), {}
    if hasattr(table.table, "WeightsFormat") and table.get("WeightsFormat"):
        raise ValueError("it has shuffled weights, which lowpcl does not read")
    for option, fields in row.fields.items():
        first, *more = (table.value(field) for field in fields.split())
        options[option] = (first, *more) if more else first
        if option in ENUMS:
            options[option] = ENUMS[option].get(first, first)
    if "pot_scale_int16" in options and not operator.get("BuiltinOptionsType"):
        options["pot_scale_int16"] = False  # with no table, runtimes overrule the schema's default
    return options


def table_fields(row: OpcodeRow, options: Mapping[str, Any]) -> dict[str, Any]:
    """The reverse of `table_options`."""
    fields: dict[str, Any] = {}
    for option, names in row.fields.items():
        value = options[option]
        if option in ENUMS:
            value = next(number for number, name in ENUMS[option].items() if name == value)
        fields |= dict(zip(names.split(), value if " " in names else [value], strict=True))
    return fields


def custom_options(operator: Guarded, row: OpcodeRow) -> dict[str, Any]:
    """The bytes are usually a FlexBuffers map. Keys that begin with _ are the converter's notes."""
    from flatbuffers import flexbuffers

    stored = operator.vector("CustomOptions").tobytes()
    if _RAW in OPERATORS[row.operator].__dataclass_fields__:
        return {_RAW: stored}
    if not stored:
        return {}
    try:
        options = flexbuffers.GetRoot(stored).AsMap.Value
    except (struct.error, LookupError, TypeError, ValueError, OverflowError, RecursionError):
        raise ValueError(
            f"its options are no FlexBuffers map; an option named {_RAW} gets their bytes"
        ) from None
    return {key: value for key, value in options.items() if not key.startswith("_")}


def custom_bytes(options: Mapping[str, Any]) -> bytes:
    """The reverse of `custom_options`."""
    from flatbuffers import flexbuffers

    if _RAW in options:
        return bytes(options[_RAW])
    return bytes(flexbuffers.Dumps(dict(options))) if options else b""
