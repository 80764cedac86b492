"""Elements as Spark's typed values, and the schema that it infers for them."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from decimal import ROUND_HALF_UP, Context, Decimal
from functools import reduce
from typing import Any

import pyarrow as pa

from tailrace import datatypes as dt
from tailrace.datatypes import Type
from tailrace.formats import datetimes
from tailrace.formats.numbers import REAL
from tailrace.formats.xml import Element

Times = Callable[[Type, str], int | None]
_BLANKS = "".join(map(chr, range(33)))
_ROUNDING = Context(prec=80, rounding=ROUND_HALF_UP)
_WHOLE = re.compile(r"[+-]?[0-9]{1,99}")
_WIDENED = [("BIGINT", "DOUBLE"), ("DATE", "TIMESTAMP")]


class MalformedRecord(Exception):
    """With what was read before it. As in Spark, the rest of the record is not read."""

    partial: Any = None


@dataclass(frozen=True)
class Reader:
    attribute_prefix: str
    value_tag: str
    exclude_attributes: bool
    trims: bool
    null: str | None

    def _members(self, element: Element) -> Iterator[tuple[str, Element | str]]:
        if not self.exclude_attributes:
            yield from ((self.attribute_prefix + k, v) for k, v in element.attributes.items())
        for part in element.content:
            if isinstance(part, Element):
                yield part.name, part
            elif part.strip(_BLANKS):
                yield self.value_tag, part

    def value(self, part: Element | str, kind: Type, times: Times) -> Any:
        if isinstance(part, str):
            return self._scalar(part, kind, times)
        if kind.kind == "struct":
            return self._record(part, kind, times)
        if kind.kind == "map":
            members = self._members(part)
            return list({k: self.value(v, kind.fields[1].type, times) for k, v in members}.items())
        if kind != dt.STRING and any(isinstance(each, Element) for each in part.content):
            raise MalformedRecord
        return self._scalar(_inner_text(part), kind, times)

    def _record(self, element: Element, kind: Type, times: Times) -> dict[str, Any]:
        fields, row = {field.name.lower(): field for field in kind.fields}, dict[str, Any]()
        for name, part in self._members(element):
            if not (field := fields.get(name.lower())):
                continue
            try:
                if field.type.kind == "array":
                    item = self.value(part, field.type.element, times)
                    row.setdefault(field.name, []).append(item)
                else:
                    row[field.name] = self.value(part, field.type, times)
            except MalformedRecord as mismatch:
                mismatch.partial = row if isinstance(part, Element) else {}
                raise
        return row

    def _scalar(self, text: str, kind: Type, times: Times) -> Any:
        text = text.strip(_BLANKS) if self.trims else text
        if text == self.null or (not text and kind != dt.STRING):
            return None
        if (value := times(kind, text) if kind.is_datetime else _converted(text, kind)) is None:
            raise MalformedRecord
        return value

    def schema(self, part: Element | str, is_root: bool = False) -> Any:
        """A type's name, a list of one schema, or a dict of them."""
        if isinstance(part, str):
            text = part.strip(_BLANKS) if self.trims else part
            return "VOID" if text in ("", self.null) else _type_name(text)
        found, spellings = defaultdict(list), dict[str, str]()
        for name, member in self._members(part):
            found[spellings.setdefault(name.lower(), name)].append(self.schema(member))
        fields = {
            name: [reduce(self._common, kinds)] if kinds[1:] else kinds[0]
            for name, kinds in found.items()
        }
        is_plain = not is_root and fields.keys() <= {self.value_tag}
        return fields.get(self.value_tag, "VOID") if is_plain else fields

    def _common(self, a: Any, b: Any) -> Any:
        if a == b or "VOID" in (a, b):
            return b if a == "VOID" else a
        if isinstance(a, list) or isinstance(b, list):
            return [self._common(*(each[0] if isinstance(each, list) else each for each in (a, b)))]
        if isinstance(a, dict) and isinstance(b, dict):
            return {key: self._common(a.get(key, "VOID"), b.get(key, "VOID")) for key in a | b}
        for record, plain in ((a, b), (b, a)):
            if isinstance(record, dict) and self.value_tag in record:
                return self._common(record, {self.value_tag: plain})
        return next((pair[1] for pair in _WIDENED if a in pair and b in pair), "STRING")


def _inner_text(element: Element) -> str:
    """Spark writes the tags of inner elements out again, and escapes nothing."""

    def written(part: Element | str) -> str:
        if isinstance(part, str):
            return part
        attributes = "".join(f' {name}="{value}"' for name, value in part.attributes.items())
        return f"<{part.name}{attributes}>{_inner_text(part)}</{part.name}>"

    return "".join(map(written, element.content))


def _converted(text: str, kind: Type) -> Any:
    if kind.is_integer:
        limit = 1 << dt.INTEGER_BITS[kind.kind] - 1
        return int(text) if _WHOLE.fullmatch(text) and -limit <= int(text) < limit else None
    if kind.is_float:  # Spark takes a number from the start of the text, with or without commas.
        found = re.match(rf"(?a)[+-]?(NaN|Infinity)\Z|{REAL}", text.replace(",", ""))
        return found and float(found[0])
    if kind.kind == "decimal" and re.fullmatch(REAL, digits := text.replace(",", ""), re.ASCII):
        with suppress(ArithmeticError):
            number = _ROUNDING.quantize(Decimal(digits), Decimal(1).scaleb(-kind.scale))
            return number if number.adjusted() < kind.precision - kind.scale else None
    if kind == dt.BOOLEAN:
        return {"true": True, "1": True, "false": False, "0": False}.get(text.lower())
    return text if kind == dt.STRING else None


def _type_name(text: str) -> str:
    if _converted(text, dt.BIGINT) is not None:
        return "BIGINT"
    if re.fullmatch(REAL, text, re.ASCII):
        return "DOUBLE"
    if datetimes.parse(pa.array([text]), dt.TIMESTAMP)[0].is_valid:
        return "DATE" if re.fullmatch(r"\d{4}-\d\d-\d\d", text) else "TIMESTAMP"
    return "BOOLEAN" if text.lower() in ("true", "false") else "STRING"
