"""JSON Schema, as the types of columns and back."""

import json
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote

from tailrace import datatypes as dt
from tailrace.datatypes import Field, Type
from tailrace.datatypes.ddl import MAX_DEPTH
from tailrace.formats.avro.schemas import MOST_FIELDS, InvalidSchema

_PLAIN = {"integer": dt.BIGINT, "number": dt.DOUBLE, "boolean": dt.BOOLEAN}
_FORMATS = {"date-time": dt.TIMESTAMP, "date": dt.DATE}
_IMPLIED = {"properties": "object", "items": "array"}
_OF_VALUES = {bool: "boolean", int: "integer", float: "number", str: "string", type(None): "null"}
Schema = dict[str, Any]


class JsonSchema:
    def __init__(self, text: str, references: Mapping[str, str]) -> None:
        try:
            self._documents = {name: json.loads(own) for name, own in references.items()}
            self._documents[""] = json.loads(text)
        except (ValueError, RecursionError):
            raise InvalidSchema("is not valid JSON") from None
        self._count = 0

    def type(self) -> Type:
        """A value that may have several types, or any, or that holds itself, is its JSON text."""
        self._count = 0
        try:
            return self._type(self._documents[""], "", ())
        except (AttributeError, LookupError, TypeError, ValueError, RecursionError):
            raise InvalidSchema("is not a valid JSON Schema, or refers to what it lacks") from None

    def require_fit(self, kind: Type) -> None:
        """That values of the type have the names and types that the schema asks for."""
        self.type()
        if problem := self._misfit(self._documents[""], "", kind, "the row"):
            raise InvalidSchema(problem)

    def _type(self, schema: Any, document: str, around: tuple[int, ...]) -> Type:
        self._count += 1
        if self._count > MOST_FIELDS:
            raise InvalidSchema(f"has over {MOST_FIELDS:,} fields")
        forms = [each for each in self._forms(schema, document) if each[0] != "null"]
        kinds = {name for name, _, _ in forms}
        if kinds == {"integer", "number"}:
            return dt.DOUBLE
        ids = {id(own) for _, own, _ in forms}
        if len(kinds) != 1 or ids & set(around) or len(around) > MAX_DEPTH - 2:
            return dt.STRING
        (name, own, document), around = forms[0], (*around, *ids)
        if name == "array" and len(forms) == 1 and isinstance(own.get("items"), dict):
            return dt.array_of(self._type(own["items"], document, around))
        if name == "object":
            return self._object(forms, around)
        if name == "string" and len(forms) == 1:
            is_bytes = own.get("contentEncoding") == "base64" or own.get("connect.type") == "bytes"
            return dt.BINARY if is_bytes else _FORMATS.get(own.get("format", ""), dt.STRING)
        return _PLAIN.get(name, dt.STRING)

    def _object(self, forms: list[tuple[str, Schema, str]], around: tuple[int, ...]) -> Type:
        fields: dict[str, Field] = {}
        for _, own, document in forms:
            for name, inner in own.get("properties", {}).items():
                found = Field(name, self._type(inner, document, around))
                if fields.setdefault(name.lower(), found).type != found.type:
                    fields[name.lower()] = Field(name, dt.STRING)
        if fields:
            return dt.struct_of(fields.values())
        if isinstance(values := forms[0][1].get("additionalProperties"), dict) and values:
            return dt.map_of(dt.STRING, self._type(values, forms[0][2], around))
        return dt.STRING

    def _forms(self, schema: Any, document: str) -> Iterator[tuple[str, Schema, str]]:
        """Each JSON type that it names, with the part that names it, and that part's document."""
        if not isinstance(schema, dict):
            return
        if isinstance(reference := schema.get("$ref"), str):
            yield from self._forms(*self._target(reference, document))
        for part in (each for key in ("allOf", "anyOf", "oneOf") for each in schema.get(key, ())):
            yield from self._forms(part, document)
        listed = schema.get("enum", [schema["const"]] if "const" in schema else [])
        implied = [kind for key, kind in _IMPLIED.items() if key in schema]
        named = schema.get("type") or implied or {_OF_VALUES.get(type(v), "") for v in listed}
        for name in [named] if isinstance(named, str) else named:
            yield name, schema, document

    def _target(self, reference: str, document: str) -> tuple[Any, str]:
        name, _, pointer = reference.partition("#")
        found = self._documents[document := name or document]
        for step in pointer.split("/")[1:]:
            key = unquote(step).replace("~1", "/").replace("~0", "~")
            found = found[int(key) if isinstance(found, list) else key]
        return found, document

    def _misfit(self, schema: Any, document: str, kind: Type, path: str) -> str | None:
        written = schema_for(kind)["type"]
        allowed = {written, "number"} if written == "integer" else {written}
        if kind == dt.VOID or not (forms := list(self._forms(schema, document))):
            return None
        if not (fitting := [each for each in forms if each[0] in allowed]):
            return f"has {path} as {' or '.join(name for name, _, _ in forms)}, not {written}"
        if len(fitting) > 1:  # Only a row's values could tell which of them it has to fit.
            return None
        _, own, document = fitting[0]
        if kind.kind != "struct":
            inner = own.get("items" if kind.kind == "array" else "additionalProperties")
            return (
                self._misfit(inner, document, kind.fields[-1].type, path) if kind.fields else None
            )
        if lacking := sorted(set(own.get("required", ())) - {each.name for each in kind.fields}):
            return f"requires {lacking[0]} in {path}"
        for field in kind.fields:
            inner = own.get("properties", {}).get(field.name, own.get("additionalProperties"))
            if inner is False and "patternProperties" not in own:
                return f"has no {field.name} in {path}"
            if problem := self._misfit(inner, document, field.type, field.name):
                return problem
        return None


def schema_for(kind: Type) -> Schema:
    """Of what `to_json` writes. Objects are closed, so that adding a column is compatible."""

    def nullable(own: Type) -> Schema:
        return (found := schema_for(own)) | {"type": [found["type"], "null"]}

    if kind.kind == "struct":
        fields = {each.name: nullable(each.type) for each in kind.fields}
        return {"type": "object", "properties": fields, "additionalProperties": False}
    if kind.kind == "map":
        return {"type": "object", "additionalProperties": nullable(kind.fields[1].type)}
    if kind.kind == "array":
        return {"type": "array", "items": nullable(kind.element)}
    if kind.is_numeric or kind == dt.BOOLEAN:
        return {
            "type": "integer" if kind.is_integer else "number" if kind.is_numeric else "boolean"
        }
    if kind == dt.BINARY:
        return {"type": "string", "contentEncoding": "base64"}
    named = next((name for name, own in _FORMATS.items() if own == kind), None)
    return {"type": "string", **({"format": named} if named else {})}
