"""A field's default, which a schema gives as JSON."""

from contextlib import suppress
from typing import Any

from tailrace.formats.avro.schemas import AvroType

_BITS = {"int": 31, "long": 63}


def raw_value(shape: AvroType, given: Any) -> Any:
    """As reading would give it. Raises ValueError if it is no value of the type."""
    match shape.kind, given:
        case _, None if shape.is_optional:
            return None
        case "union", _:
            for number, branch in enumerate(shape.parts):
                with suppress(ValueError):
                    return {f"member{number}": raw_value(branch, given)}
        case "boolean", bool():
            return given
        case _, bool():
            pass
        case "int" | "long", int() if -1 <= given >> _BITS[shape.kind] <= 0:
            return given
        case "float" | "double", int() | float() | "NaN" | "Infinity" | "-Infinity":
            return float(str(given))
        case "string", str():
            return given.encode()
        case "enum", str() if given in shape.symbols:
            return given.encode()
        case "bytes" | "fixed", str() if shape.size in (None, len(given)):
            return given.encode("latin-1")
        case "array", list():
            return [raw_value(shape.parts[0], each) for each in given]
        case "map", dict():
            return [raw_value(shape.parts[0], {"key": k, "value": v}) for k, v in given.items()]
        case "record", dict():
            parts = zip((field.name for field in shape.type.fields), shape.parts, strict=True)
            return {name: raw_value(part, given.get(name, part.default)) for name, part in parts}
    raise ValueError(given)
