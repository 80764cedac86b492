"""What from_json does with a column. The fast decoders take what they can, and Python the rest."""

import threading
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import compress
from typing import Any, Self

import numpy as np
import pyarrow as pa

from tailrace import datatypes as dt
from tailrace.datatypes import Field, Type
from tailrace.errors import QueryError, excerpt
from tailrace.expressions.decoding import Decoder, Wanted, as_bytes, java_strings
from tailrace.formats.decoding import DecodedPart, Request, merged, undecoded
from tailrace.formats.json import JsonFormat, document, relaxed
from tailrace.formats.json.exact import Converter, TypeMismatch
from tailrace.formats.variant import VariantTooLarge
from tailrace.formats.variant.binary import encode
from tailrace.formats.variant.text import of_document

_USUAL = frozenset(name for name, is_allowed in relaxed.DEFAULTS.items() if is_allowed)


@dataclass(frozen=True, kw_only=True)
class JsonDecoder(Decoder):
    corrupt: Field | None
    """The field that gets the text of a record that does not fit."""
    request: Request
    """The options. It names no fields."""
    allowed: frozenset[str]

    @cached_property
    def _target(self) -> Type:
        return replace(
            self.result, fields=tuple(f for f in self.result.fields if f != self.corrupt)
        )

    def narrowed(self, kind: Type) -> Self:
        # Any field can make a record corrupt. Otherwise a mismatch nulls only its own field.
        if self.may_fail or self.corrupt in kind.fields:
            return self
        request = replace(self.request, finds_mismatches=False)
        return replace(self, result=kind, corrupt=None, request=request)

    def decode(self, records: pa.Array) -> pa.Array:
        return self.select(records, ())[0]

    def select(self, records: pa.Array, wanted: Wanted) -> tuple[pa.Array, np.ndarray | None]:
        parts = self._plain(records := as_bytes(records), wanted)
        if len(rest := undecoded(parts, len(records))):
            values = self._exact(java_strings(records.take(rest)))
            is_kept = np.array([_is_wanted(value, wanted) for value in values])
            column = pa.array(list(compress(values, is_kept)), self.result.arrow())
            parts.append(DecodedPart(rest[is_kept], [column], rest[~is_kept]))
        whole = merged(parts)
        return whole.columns[0], whole.places if len(whole.passed_over) else None

    def _plain(self, records: pa.Array, wanted: Wanted) -> list[DecodedPart]:
        if "allowNonNumericNumbers" not in self.allowed or self.result.contains("variant"):
            return []
        reader = _reader(self.request, self._target, wanted, threading.get_ident())
        if self.result.kind != "struct":
            return reader.decode_plain_values(records)
        parts = reader.decode_plain(records, selects=True)
        return [replace(part, columns=[self._struct(part)]) for part in parts]

    def _struct(self, part: DecodedPart) -> pa.Array:
        columns = list(part.columns)
        if self.corrupt:
            columns.insert(
                self.result.fields.index(self.corrupt), pa.nulls(len(part.places), "utf8")
            )
        return pa.StructArray.from_arrays(columns, type=self.result.arrow())

    def _exact(self, texts: list[str]) -> list[Any]:
        rows = [text if text.strip(" \t\r\n") else None for text in texts]
        roots = [None if text is None else self._root(text) for text in rows]
        converter = _WithVariants(self.request, [(root, self._target) for root in roots])
        return [
            None if text is None else self._converted(converter, text, root)
            for text, root in zip(rows, roots, strict=True)
        ]

    def _root(self, text: str) -> Any:
        """None if the text is not JSON."""
        if text[0] == "{" and "}" not in text:  # It was cut short.
            return None
        if self.allowed != _USUAL or "INF" in text or "+Inf" in text:
            text = relaxed.to_standard_json(text, self.allowed)
        try:
            value = document.parse(text)[0]
        except ValueError:
            return None
        takes_one = self.result.kind == "array" and self.result.element.kind == "struct"
        return [value] if takes_one and isinstance(value, dict) else value

    def _converted(self, converter: Converter, text: str, root: Any) -> Any:
        converter.problems = []
        try:
            is_json = root is not None or text.strip() == "null"
            value = converter.convert(root, self._target) if is_json else None
        except (TypeMismatch, RecursionError):
            value = None
        if value is not None and not converter.problems:
            return value
        if self.may_fail:
            raise QueryError(
                f"[MALFORMED_RECORD_IN_PARSING] {excerpt(text)} does not fit the schema of "
                "from_json. Use the mode PERMISSIVE to get nulls instead."
            )
        if self.result.kind != "struct":
            return value
        return (value or {}) | ({self.corrupt.name: text} if self.corrupt else {})


def _is_wanted(value: Any, wanted: Wanted) -> bool:
    return all(value and value.get(name) in texts for name, texts in wanted)


@lru_cache(64)
def _reader(options: Request, target: Type, wanted: Wanted, _thread: int) -> JsonFormat:
    """A reader learns the records' keys as it goes, so each thread keeps its own."""
    fields = target.fields if target.kind == "struct" else (Field("", target),)
    choices = tuple((Field(name, dt.STRING), texts) for name, texts in wanted)
    return JsonFormat(replace(options, fields=fields, wanted=choices))


class _WithVariants(Converter):
    """A VARIANT keeps JSON's null, so only a missing member is SQL's."""

    def convert(self, value: Any, target: Type) -> Any:
        if target != dt.VARIANT:
            return super().convert(value, target)
        try:
            return encode(of_document(value))
        except (ValueError, VariantTooLarge) as error:
            raise TypeMismatch(str(error)) from None

    def _field(self, parent: dict[str, Any], name: str, target: Type) -> Any:
        return super()._field(parent, name, target) if name in parent else None
